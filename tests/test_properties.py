"""What must hold for every loss, penalty, option and way of holding X."""

from dataclasses import replace
from itertools import product

import fuzz
import numpy as np
import pytest
from holdings import HOLDINGS, hold
from numpy.testing import assert_allclose, assert_array_equal
from oracle import LOSSES, thetas
from problems import PENALTIES, draw

import jaxreg

M, N = 96, 8
FOLDS = np.arange(M) % 3
TABLE = list(product(LOSSES, PENALTIES))


@pytest.fixture(params=range(len(TABLE)), ids=["-".join(entry) for entry in TABLE])
def case(request):
    rng = np.random.default_rng(request.param)
    Z = (rng.normal(size=(M, N)) + rng.normal(size=(M, 1)) / 2) * (rng.random((M, N)) < 0.6)
    drawn = draw(rng, Z, *TABLE[request.param], chance=0.3)
    return replace(drawn, X=Z * rng.uniform(0.5, 3, N))


@pytest.fixture
def sweep(request, tmp_path_factory, monkeypatch):
    """Each test gives each case another holding."""
    turn = request.node.callspec.params["case"] + len(request.node.originalname)
    how = ["dense", *HOLDINGS][turn % (1 + len(HOLDINGS))]

    def on_given_folds(case, **options):
        with monkeypatch.context() as patch:
            X = hold(how, case.X, tmp_path_factory.mktemp("held"), patch)
            return case.sweep(X, **{"cv": FOLDS, "n_lams": 6, "tol": 1e-8} | options)

    return on_given_folds


def assert_same(fit, X, other, other_X):
    assert fit.best_index == other.best_index
    assert_allclose(fit.lams, other.lams, rtol=1e-6)
    assert_allclose(fit.cv_loss, other.cv_loss, rtol=1e-5)
    offset = {"offset": 0} if fit.model.uses_offset else {}
    found, expected = (
        (f.predict if f.model.classes is None else f.predict_proba)(rows, **offset)
        for f, rows in ((fit, X), (other, other_X))
    )
    assert_allclose(found, expected, atol=1e-5)


def test_fits_are_optimal_and_equal_single_fits(case, sweep):
    fit = sweep(case)
    assert case.violations(fit).max() < 2e-8
    for theta, lam in list(zip(thetas(fit), fit.lams, strict=True))[1::3]:
        single = case.sweep(lams=lam, cv=None, tol=1e-8)
        gap = theta - single.model.theta
        gap = gap[0] + case.X @ gap[1:]
        assert_allclose(np.ptp(gap, axis=1) if case.loss == "softmax" else gap, 0, atol=1e-4)
        assert_allclose(single.train_loss, fit.train_loss[fit.lams == lam], rtol=1e-6)


def test_weights_are_repeated_rows_in_any_order(case, sweep):
    counts = np.tile([0, 1, 2, 1], M // 4)
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(M), counts))
    weights = counts * case.options.get("weights", 1)
    assert_same(
        sweep(case, weights=weights), case.X, sweep(case.rows(rows), cv=FOLDS[rows]), case.X
    )


def test_the_order_of_columns_changes_nothing(case, sweep):
    shuffled = case.columns(np.random.default_rng(0).permutation(N))
    assert_same(sweep(case), case.X, sweep(shuffled), shuffled.X)


def test_standardising_forgets_units_and_origins(case, sweep):
    origins = np.arange(N) * 100.0 * case.options.get("intercept", True)
    moved = replace(case, X=(case.X + origins) * np.geomspace(1e-9, 1e9, N))
    assert_same(sweep(case, standardize=True), case.X, sweep(moved, standardize=True), moved.X)


def test_test_rows_change_only_their_own_figures(case, sweep, tmp_path):
    test = np.arange(M) % 4 == 0
    y = np.where(test, case.y.max(), case.y)
    changed = replace(case, X=np.where(test[:, None], 2 * case.X + 1, case.X), y=y)
    fit, other = sweep(case, test=test, cv=3), sweep(changed, test=test, cv=3)
    for name in ("lams", "coefs", "intercepts", "train_loss", "cv_loss", "cv_se", "best_lam"):
        assert_allclose(getattr(fit, name), getattr(other, name), rtol=1e-12, atol=1e-14)
    assert fit.test_loss != other.test_loss

    fit.save(tmp_path / "model.npz")
    offset = case.options.get("offset")
    loaded = jaxreg.load(tmp_path / "model.npz").predict(case.X, offset=offset)
    assert_array_equal(loaded, fit.predict(case.X, offset=offset))


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_twins_within_a_fold_share_equally(loss):
    rng = np.random.default_rng(0)
    case = draw(rng, rng.normal(size=(M, N)), loss, "l1", chance=0)
    case.X[:, 7] = np.where(FOLDS == 0, case.X[:, 7], 5 - 3 * case.X[:, 0])
    shuffled = case.columns(np.arange(N)[::-1])
    assert_same(case.sweep(cv=FOLDS), case.X, shuffled.sweep(cv=FOLDS), shuffled.X)
    inside = case.rows(FOLDS > 0)
    fit = inside.sweep(cv=None)
    assert fit.coef[0]
    assert_allclose(fit.coefs[:, 0], -3 * fit.coefs[:, 7])
    assert inside.violations(fit).max() < 2e-6


@pytest.mark.parametrize(
    "seed", [1450, 1973], ids=["tweedie with η far below a zero", "signed groups of unlike scales"]
)
def test_hard_random_problems_converge(seed):
    case, _, _ = fuzz.problem(seed)
    rows = np.arange(len(case.y))
    fit = case.sweep(n_lams=10, cv=3 if len(rows) < 100 else [(rows[rows % 5 > 0], rows[::5])])
    assert fit.converged.all()
