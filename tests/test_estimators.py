"""The scikit-learn faces."""

import pickle
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, r2_score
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


@pytest.mark.parametrize(
    ("estimator", "y", "metric"),
    [
        (RegularizedRegressor(lams=1, cv=None), Y, r2_score),
        (RegularizedClassifier(lams=1, cv=None), np.where(Y > 140, "a", "b"), accuracy_score),
    ],
)
def test_score_takes_what_fit_takes(estimator, y, metric):
    offset, weights = X[:, 3] / 50, X[:, 0]
    estimator.fit(X[:, 2:3], y, weights, offset=offset)
    expected = metric(y, estimator.predict(X[:, 2:3], offset=offset), sample_weight=weights)
    assert estimator.score(X[:, 2:3], y, weights, offset=offset) == expected
    with pytest.raises(ValueError, match="fitted with an offset"):
        estimator.score(X[:, 2:3], y)
    table = pd.DataFrame({"bmi": X[:, 2], "y": y, "w": weights, "o": offset})
    assert_allclose(estimator.fit(table, "y", "w", offset="o").score(table, "y", "w"), expected)


def test_an_offset_is_routed_to_score():
    estimator, offset = RegularizedRegressor(lams=5, cv=None, standardize=False), X[:, 3]
    with config_context(enable_metadata_routing=True):
        estimator.set_fit_request(offset=True).set_score_request(offset=True)
        scores = cross_val_score(estimator, X[:, :3], Y, cv=2, params={"offset": offset})
    peer = Ridge(5).fit(X[221:, :3], (Y - offset)[221:])
    assert_allclose(scores[0], r2_score(Y[:221], peer.predict(X[:221, :3]) + offset[:221]))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["town", "signal"]),
        ({"columns": ["signal", "noise", "town"]}, ["town", "signal"]),
        ({"exclude": "signal"}, ["town"]),
        ({"degree": 2}, ["town", "signal"]),
    ],
)
def test_select_from_model_selects_columns(options, expected):
    noise, signal = np.random.default_rng(0).normal(size=(2, 300))
    town = np.array(["Bern", "Chur", "Thun"])[np.arange(300) % 3]
    table = pd.DataFrame({"town": town, "noise": noise, "signal": signal})
    estimator = RegularizedRegressor(penalty="l1", lams=150, cv=None, **options)
    selector = SelectFromModel(estimator).set_output(transform="pandas")
    assert list(selector.fit_transform(table, signal + 4 * (town == "Bern"))) == expected
    assert_array_equal(selector.estimator_.coef_, selector.estimator_.model_.coef)


def test_selectors_follow_x_and_not_the_order_of_columns():
    selector = SelectFromModel(RegularizedRegressor(lams=1, cv=None, columns=[2, 1, 0]))
    assert_array_equal(selector.fit(X[:, :3], X[:, 0]).get_support(), [True, False, False])
