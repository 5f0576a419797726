"""`compare`, against scikit-learn's fits on the same folds."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.decomposition import PCA
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxreg

X, Y = (array[:60] for array in load_diabetes(return_X_y=True, scaled=False))
FOLDS = list(KFold(5, shuffle=True, random_state=0).split(X))


def cv_loss(*steps, X=X):
    predictions = cross_val_predict(make_pipeline(StandardScaler(), *steps), X, Y, cv=FOLDS)
    return ((predictions - Y) ** 2).mean() / 2


def test_every_method_matches_scikit_learn():
    comparison = jaxreg.compare(X, Y, columns=[2, 8], cv=iter(FOLDS))
    by_size = [cv_loss(PCA(size), LinearRegression()) for size in range(1, 11)]
    expected = {
        "no penalty": cv_loss(LinearRegression()),
        "chosen columns": cv_loss(LinearRegression(), X=X[:, [2, 8]]),
        "PCA": min(by_size),
        "ridge": cv_loss(Ridge(comparison.fits["ridge"].best_lam)),
        "lasso": cv_loss(Lasso(comparison.fits["lasso"].best_lam / (2 * 48), tol=1e-10)),
    }
    table = comparison.to_frame()
    assert table["method"].tolist() == list(expected)
    assert_allclose(table["cv_loss"], list(expected.values()), rtol=1e-5)
    assert table["size"].tolist()[:4] == [10, 2, 1 + np.argmin(by_size), 10]
    assert comparison.best == min(expected, key=expected.get)
    assert all(f"{np.sqrt(2 * loss):.4g}" in str(comparison) for loss in expected.values())


def test_an_unseeded_splitter_is_asked_once():
    fits = jaxreg.compare(X, Y, lams=0, components=10, cv=KFold(5, shuffle=True)).fits
    assert_allclose([fit.cv_loss for fit in fits.values()], [fits["ridge"].cv_loss] * 4, rtol=1e-4)


def test_chosen_columns_drop_the_same_rows_as_the_rest():
    gappy = X.copy()
    gappy[:7, 0] = np.nan
    comparison = jaxreg.compare(gappy, Y, columns=[2, 8], missing="drop", test=0.2)
    alone = jaxreg.sweep(X[7:], Y[7:], columns=[2, 8], lams=0, test=0.2)
    assert_allclose(comparison.fits["chosen columns"].cv_loss, alone.cv_loss)
    assert_allclose(comparison.fits["chosen columns"].test_loss, alone.test_loss)


def test_test_rows_have_no_say():
    test = np.arange(60) < 15
    first, second = (jaxreg.compare(X, y, test=test) for y in (Y, np.where(test, X[:, 0], Y)))
    assert (first.best, first.components) == (second.best, second.components)
    assert first.to_frame()["cv_loss"].equals(second.to_frame()["cv_loss"])


def test_a_method_without_an_optimum_says_so():
    separable = np.where(X[:, 2] > np.median(X[:, 2]), "heavy", "light")
    comparison = jaxreg.compare(X, separable, loss="logistic", lams=[10, 1], components=1)
    assert list(comparison.failures) == ["no penalty"]
    assert "no_optimum" in str(comparison)
    records = json.loads(json.dumps(comparison.records(), allow_nan=False))
    assert records[0]["cv_loss"] is None
    assert records[-1]["cv_loss"] < np.log(2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "l1"}, "takes no penalty"),
        ({"cv": None}, "cv cannot be None"),
        ({"columns": [10]}, "no column 10"),
        ({"components": [2, 11]}, "from 1 to the 10 features"),
        ({"components": 0.5}, "whole numbers"),
        ({"lambdas": 1}, "unknown option 'lambdas'"),
    ],
)
def test_bad_options_are_errors(options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.compare(X, Y, **options)


def test_the_best_method_does_not_depend_on_a_targets_unit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 20))
    Y = np.column_stack(
        [3 * X[:, 0] + rng.normal(size=40), X.sum(axis=1) + rng.normal(size=40) / 9]
    )
    options = {"lams": 10.0 ** np.arange(8, -5, -0.5), "components": [5, 20]}
    results = [jaxreg.compare(X, Y * units, **options) for units in ([1000, 1], [1, 1000])]
    assert results[0].best == results[1].best
