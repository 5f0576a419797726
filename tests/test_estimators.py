"""The scikit-learn faces."""

import pickle
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxreg
from jaxreg import RegularizedClassifier, RegularizedRegressor
from jaxreg.selection.options import Options

X, Y = load_diabetes(return_X_y=True, scaled=False)


@parametrize_with_checks([RegularizedRegressor(), RegularizedClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_parameters_are_the_options_of_sweep():
    defaults = {field.name: field.default for field in fields(Options)}
    defaults["scoring"] = defaults.pop("score")
    for name in ("weights", "offset", "groups", "time", "decimal", "encoding"):
        del defaults[name]
    assert RegularizedRegressor().get_params() == defaults


def test_regressor_is_laid_out_like_ridge():
    targets, weights = np.column_stack([Y, np.log(Y)]), X[:, 0]
    ours = RegularizedRegressor(lams=50, standardize=False).fit(X, targets, weights)
    theirs = Ridge(alpha=50).fit(X, targets, weights)
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-6)
    assert_allclose(ours.intercept_, theirs.intercept_)


@pytest.mark.parametrize("rows", [slice(50, None), slice(None)], ids=["two", "three"])
def test_classifier_is_laid_out_like_logistic_regression(rows):
    flowers, kinds = (array[rows] for array in load_iris(return_X_y=True))
    ours = RegularizedClassifier(lams=1, standardize=False, tol=1e-9).fit(flowers, kinds)
    theirs = LogisticRegression(solver="newton-cg", tol=1e-12).fit(flowers, kinds)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5, strict=True)
    assert_allclose(ours.decision_function(flowers), theirs.decision_function(flowers), atol=1e-4)
    assert_allclose(ours.predict_proba(flowers), theirs.predict_proba(flowers), atol=1e-5)


def test_grid_search_of_a_pipeline_in_two_processes():
    def search(estimator, parameter, **options):
        grid = {f"{type(estimator).__name__.lower()}__{parameter}": [1000, 10]}
        return GridSearchCV(make_pipeline(StandardScaler(), estimator), grid, **options).fit(X, Y)

    ours = search(RegularizedRegressor(cv=None), "lams", n_jobs=2)
    theirs = search(Ridge(), "alpha")
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.parametrize(
    ("splitter", "groups"), [(GroupKFold(3), np.arange(442) % 17), (TimeSeriesSplit(3), None)]
)
def test_splitters(splitter, groups):
    estimator = RegularizedRegressor(lams=5, standardize=False, cv=splitter)
    estimator.fit(X, Y, groups=groups)
    scoring = "neg_mean_squared_error"
    scores = cross_val_score(Ridge(5), X, Y, cv=splitter, groups=groups, scoring=scoring)
    sizes = [len(rows) for _, rows in splitter.split(X, Y, groups)]
    assert_allclose(estimator.sweep_.cv_loss, -np.average(scores, weights=sizes) / 2)


def test_frames_keep_their_categories_and_match_by_name():
    table = pd.DataFrame({"bmi": X[:, 2], "sex": np.where(X[:, 1] > 1, "b", "a"), "age": X[:, 0]})
    estimator = clone(RegularizedRegressor(scoring="mae")).fit(table, Y, sample_weight="age")
    estimator = pickle.loads(pickle.dumps(estimator))
    fit = jaxreg.sweep(table[["bmi", "sex"]], Y, weights=X[:, 0], score="mae")
    assert estimator.lam_ == fit.best_lam
    assert_array_equal(estimator.predict(table[["sex", "bmi"]]), fit.predict(table))


@pytest.mark.parametrize(
    "estimator", [RegularizedRegressor(loss="logistic"), RegularizedClassifier(loss="squared")]
)
def test_the_loss_must_suit_the_estimator(estimator):
    with pytest.raises(ValueError, match="cannot take loss="):
        estimator.fit(X, Y > 140)
