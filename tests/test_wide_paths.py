"""L1 paths on many features, where each fold works on a few coefficients of its own."""

import fuzz
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from problems import Case, draw
from sklearn.preprocessing import scale

LOSSES = ["squared", "logistic", "softmax", "poisson", "gamma", "tweedie", "huber"]


def wide(seed, loss, penalty="l1", chance=0.0):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(60, 300)) + rng.normal(size=(60, 1))
    return draw(rng, Z, loss, penalty, chance)


@pytest.mark.parametrize("penalty", ["l1", "net", "group"])
@pytest.mark.parametrize(("seed", "loss"), list(enumerate(LOSSES)))
def test_every_fit_is_optimal_on_all_columns(seed, loss, penalty):
    case = wide(seed, loss, penalty, chance=0.4)
    fit = case.sweep(cv=3)
    assert fit.converged.all()
    assert case.violations(fit).max() < 2e-6


@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
@pytest.mark.parametrize("sparse", [False, True])
def test_each_fold_is_the_optimal_fit_to_its_own_rows(loss, sparse):
    case, folds, lams = wide(0, loss), np.arange(60) % 3, np.geomspace(50, 1, 50)
    fit = case.sweep(scipy.sparse.csr_array(case.X) if sparse else case.X, cv=folds, lams=lams)
    losses = []
    for fold in range(3):
        pair = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        alone = case.sweep(cv=[pair], lams=lams)
        rows = Case(case.X[pair[0]], case.y[pair[0]], loss, "l1", case.options, None)
        assert rows.violations(alone).max() < 2e-6
        losses.append(alone.cv_loss)
    assert_allclose(fit.cv_loss, np.mean(losses, axis=0), rtol=1e-4)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_feature_that_no_rule_foresees_still_enters(loss):
    """Feature 1 has no pull until feature 0 is in, and then it gains far faster than λ falls."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 600))
    signal, X[:, 0] = X[:, 0].copy(), X[:, 0] + 2 * X[:, 1]
    y = signal if loss == "squared" else 1 * (signal > 0)
    case = Case(X, y, loss, "l1", {}, None)
    fit = case.sweep(cv=None, n_lams=30)
    assert fit.coef[1] < 0
    assert case.violations(fit).max() < 2e-6


def test_bounds_that_exclude_zero_and_free_features():
    case = wide(1, "poisson")
    lower, upper, factors = np.full(300, -0.1), np.full(300, np.inf), np.ones(300)
    lower[7], upper[8], factors[9] = 0.05, -0.02, 0
    case.options |= {"bounds": (lower, upper), "penalty_factors": factors}
    assert case.violations(case.sweep(cv=3)).max() < 2e-6


def test_a_block_that_both_misses_a_feature_and_overflows_ends():
    rng, m, n = np.random.default_rng(0), 600, 200
    X = rng.normal(size=(m, n))
    X[:, 1] = 0.436 * X[:, 1] - 0.9 * X[:, 0]  # pulled only once the free feature 0 has moved
    y = 1.0 * rng.poisson(np.exp(2 + (X[:, 0] + 0.9 * X[:, 1]) / 2))
    X[:, 2], X[0] = 0, np.arange(n) == 2  # row 0 has a feature to itself, and no curvature
    pull = scale(X[:, 0]) @ y
    y[0] = round(0.55 * pull / m**0.5)
    options = {"offset": -12.0 * (np.arange(m) == 0), "penalty_factors": 1.0 * (np.arange(n) > 0)}
    case = Case(X, y, "poisson", "l1", options, None)
    fit = case.sweep(cv=None, lams=1.2 * pull * np.array([1, 0.92, 0.85, 0.79]))
    assert case.violations(fit).max() < 2e-6


def test_a_constant_column_in_a_group_that_is_in():
    case = wide(0, "squared", "group")
    case.X[:, 1::2] = 3
    assert case.violations(case.sweep(cv=3, n_lams=20)).max() < 2e-6


@pytest.mark.parametrize("intercept", [False, True])
def test_sparse_columns_that_lie_far_from_zero(intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1500)) * (rng.random((200, 1500)) < 0.05)
    X[:, :40] += np.linspace(1, 3, 40)
    y = 4 + 5 * X[:, 100:110].sum(axis=1) + X[:, 0]
    case = Case(X, y, "squared", "l1", {"intercept": intercept}, None)
    fit = case.sweep(scipy.sparse.csr_array(X), cv=None, n_lams=60)
    assert case.violations(fit).max() < 2e-6


def test_twin_groups_without_a_bias():
    case = fuzz.problem(24)[0]
    fit = case.sweep(n_lams=10, cv=3)
    assert fit.converged.all()
    assert case.violations(fit).max() < 2e-6
