"""L1 paths on many features, where each fold works on a few coefficients of its own."""

import numpy as np
import pytest
import scipy.sparse
from jaxreg.engine import few_features
from numpy.testing import assert_allclose
from problems import Case, draw
from sklearn.preprocessing import scale

OTHER_LOSSES = ["logistic", "softmax", "poisson", "gamma", "tweedie", "huber"]


def wide(seed, loss, penalty="l1", chance=0.0):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(60, 300)) + rng.normal(size=(60, 1))
    return draw(rng, Z, loss, penalty, chance)


@pytest.fixture
def fits_kept(monkeypatch):
    """How far down the grid each fold got, before another method took over."""
    counts, finish = [], few_features.FewFeatures._finish

    def counted(self, walk):
        counts.append(walk.done)
        return finish(self, walk)

    monkeypatch.setattr(few_features.FewFeatures, "_finish", counted)
    return counts


@pytest.mark.parametrize("penalty", ["l1", "net"])
@pytest.mark.parametrize(("seed", "loss"), list(enumerate(OTHER_LOSSES)))
def test_every_fit_is_optimal_on_all_columns(seed, loss, penalty, fits_kept):
    case = wide(seed, loss, penalty, chance=0.4)
    fit = case.sweep(cv=3)
    assert fit.converged.all()
    assert case.violations(fit).max() < 2e-6
    assert min(fits_kept) > 10


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
@pytest.mark.parametrize(
    ("limits", "sparse"),
    [
        ({}, False),
        ({"HEAVY": 0}, False),
        ({"HEAVY": 0, "MOST_WORK": 30_000}, False),
        ({"HEAVY": 0, "MOST_SPARSE_WORK": 30_000}, True),
        ({"NEAR_ENTRY": 9, "SPARE": 1}, False),
    ],
    ids=["together", "threads", "handed on", "sparse", "many misses"],
)
def test_folds_agree_with_another_method(loss, limits, sparse, monkeypatch, fits_kept):
    case, options = wide(0, loss), {"cv": np.arange(60) % 3, "lams": np.geomspace(50, 1, 50)}
    with monkeypatch.context() as patch:
        patch.setattr(few_features, "suits", lambda *_, **__: False)
        expected = case.sweep(**options)
    for name, value in limits.items():
        monkeypatch.setattr(few_features, name, value)
    fit = case.sweep(scipy.sparse.csr_array(case.X) if sparse else case.X, **options)
    assert_allclose(fit.coefs, expected.coefs, atol=1e-3)
    assert_allclose(fit.cv_loss, expected.cv_loss, rtol=1e-4)
    handed_on = any("WORK" in name for name in limits)
    assert 0 < max(fits_kept) < 50 if handed_on else min(fits_kept) == 50


def test_a_fold_that_strays_is_finished_by_another_method(monkeypatch, fits_kept):
    monkeypatch.setattr("jaxreg.engine.gathered.MOST_STEPS", 1)
    case = wide(0, "logistic")
    fit = case.sweep(cv=None)
    assert fits_kept[0] < 100
    assert fit.converged.all()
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
