"""The chosen λ against brute force: a refit for each row left out, and a far longer grid."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import LOSSES, make, predict, ridge
from scipy.special import expit

import jaxreg
from jaxreg.selection import left_out, search

ROWS = 110  # more than leave-one-out refits without asking


def draw(seed, kind, loss, n):
    """X and y of one awkward kind."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROWS, n))
    signal, hidden = X[:, :3] @ [1, -0.7, 0.5], rng.uniform(-1, 1, ROWS)
    if kind == "noise":
        signal *= 0
    elif kind == "strong":
        signal *= 30
    elif kind == "heavy":
        X = np.exp(2 * X)
    elif kind == "rare":
        X[:, 3:] = rng.random((ROWS, n - 3)) < 0.02
        signal += 2 * X[:, 3:8].sum(axis=1)
    elif kind == "twins":
        X[:, 1], signal = X[:, 0] + 10 ** -rng.uniform(3, 4) * hidden, 4 * hidden
    elif kind == "powers":
        X[:, :3], signal = (20 + hidden[:, None]) ** [1, 2, 3], 6 * hidden - 10 * hidden**3
    if loss == "logistic":
        return X, rng.random(ROWS) < expit(signal)
    if loss == "poisson":
        return X, rng.poisson(np.exp(signal / 2))
    return X, signal + 0.5 * rng.normal(size=ROWS)


def case(seed, kind, loss, n, penalty, extra=None):
    X, y = draw(seed, kind, loss, n)
    rng, options = np.random.default_rng(seed), {"loss": LOSSES[loss], "penalty": penalty}
    if extra == "gaps":
        X[rng.random(X.shape) < 0.1] = np.nan
    if extra == "targets":
        y = np.column_stack([rng.normal(size=ROWS), y])
    options |= {
        "gaps": {"missing": "mean"},
        "weights": {"weights": rng.lognormal(size=ROWS)},
        "components": {"components": 5},
        "raw": {"standardize": False},
        "mae": {"score": "mae"},
        "bounds": {"bounds": (0, np.inf)},
    }.get(extra, {})
    return X, y, options


def spy(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


def assert_as_refits(fit, refits):
    """By the score, which is the negated loss unless one is given."""
    there = np.take_along_axis(refits.cv_score, np.array([fit.best_index]), axis=0)[0]
    assert_allclose(fit.chosen("cv_score"), there, rtol=0.04)
    assert_allclose(there.mean(), refits.chosen("cv_score").mean(), rtol=0.03)
    assert_allclose(fit.cv_loss, refits.cv_loss, rtol=0.25)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "model",
    [
        ("noise", "squared", 150, "l1"),
        ("heavy", "squared", 8, "l1", "weights"),
        ("heavy", "squared", 8, "l2", "gaps"),
        ("heavy", "squared", 8, "l2", "mae"),
        ("heavy", "squared", 8, "l2", "targets"),
        ("heavy", "squared", 8, jaxreg.GroupLasso(joint=True), "targets"),
        ("plain", "squared", 150, "l2", "components"),
        ("plain", "squared", 40, "l2", "bounds"),
        ("rare", "squared", 40, jaxreg.ElasticNet(0.5), "raw"),
        ("heavy", "poisson", 8, "l2"),
        ("strong", "logistic", 8, "l2"),
    ],
    ids=str,
)
def test_leave_one_out_chooses_as_refits_do(model, seed):
    X, y, options = case(seed, *model)
    fit = jaxreg.sweep(X, y, cv="loo", n_lams=8, **options)
    assert_as_refits(fit, jaxreg.sweep(X, y, cv=np.arange(ROWS), lams=fit.lams, **options))


def test_leave_one_out_finds_nothing_in_wide_noise():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(300, 3000)), rng.normal(size=300)
    fit = jaxreg.sweep(X, y, penalty="l1", cv="loo")
    assert abs(fit.metrics["cv"]["r2"].value) < 0.05
    rows = np.arange(300)
    refits = jaxreg.sweep(X, y, penalty="l1", lams=fit.best_lam, cv=rows)
    assert fit.chosen("cv_loss") == pytest.approx(refits.cv_loss[0], rel=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_a_row_that_is_left_out_does_not_set_its_own_scale(seed):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(size=(120, 4))
    y = np.log(X).sum(axis=1) + rng.normal(size=120)
    fit = jaxreg.sweep(X, y, degree=3, cv="loo")
    X = np.asarray(jaxreg.polynomial(X, 3), float)

    def by_refits(lam):
        thetas = (ridge(np.delete(X, i, 0), np.delete(y, i), lam, None, True) for i in range(120))
        return np.mean([(predict(theta, X[i]) - y[i]) ** 2 / 2 for i, theta in enumerate(thetas)])

    assert fit.chosen("cv_loss") == pytest.approx(by_refits(fit.best_lam), rel=0.03)
    assert by_refits(fit.best_lam) < 1.03 * min(map(by_refits, fit.lams[::8]))


def test_the_bias_alone_is_refitted_without_a_row_that_dominates_it():
    X, y = make("poisson", m=ROWS)
    y[0] = 5000
    fit = jaxreg.sweep(X, y, loss="poisson", cv="loo", lams=1e9)
    others = (y.sum() - y) / (ROWS - 1)
    expected = np.mean(y * np.log(np.maximum(y, 1) / others) - y + others)
    assert fit.metrics["cv"]["loss"].baseline == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("loss", "penalty"), [("squared", "l2"), ("squared", "l1"), ("logistic", "l2")]
)
def test_tall_well_behaved_data_is_fitted_once(loss, penalty, monkeypatch):
    refits = spy(monkeypatch, left_out, "without_rows")
    grids = spy(monkeypatch, search, "validate")
    X, y = make(loss, m=3000)
    X = np.column_stack([X, np.eye(3)[np.arange(3000) % 3]])
    jaxreg.sweep(X, y, loss=loss, penalty=penalty, cv="loo", n_lams=20)
    assert (len(refits), len(grids)) == (0, 1)


def dates(start, step=1.0):
    u = np.linspace(-1, 1, 40)
    y = 5 + u - 2 * u**3 + 0.1 * np.random.default_rng(0).normal(size=40)
    return start + step * np.arange(40), u, y


@pytest.mark.parametrize("cv", [5, "loo", None])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize("origin", [(45352,), (1.7e9, 86400), (1985,)])
def test_the_grid_reaches_a_polynomial_of_dates(origin, penalty, cv):
    x, u, y = dates(*origin)
    fit = jaxreg.sweep(x, y, degree=3, penalty=penalty, cv=cv)
    centred, loss = jaxreg.sweep(u, y, degree=3, lams=0, cv=cv), "cv_loss" if cv else "train_loss"
    assert fit.chosen(loss) < 1.02 * centred.chosen(loss)
    assert len(fit.lams) == 100
    assert (np.diff(fit.lams) < 0).all()


def test_the_grid_goes_on_past_a_rise():
    rng = np.random.default_rng(0)
    X, difference = rng.normal(size=(200, 62)), rng.normal(size=200)
    X[:, 1], y = X[:, 0] + 1e-5 * difference, difference + 0.25 * rng.normal(size=200)
    for penalty in ("l2", "l1"):
        fit = jaxreg.sweep(X, y, penalty=penalty)
        assert fit.cv_loss[: fit.best_index].max() > 1.2 * fit.cv_loss[0]
        assert fit.chosen("cv_loss") < 1.02 * jaxreg.sweep(X, y, lams=0).chosen("cv_loss")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "model",
    [
        ("twins", "squared", 40, "l1", "weights"),
        ("twins", "squared", 8, jaxreg.ElasticNet(0.5), "targets"),
        ("twins", "squared", 8, "l1", "mae"),
        ("twins", "logistic", 8, "l1"),
        ("powers", "poisson", 8, "l1"),
        ("powers", "squared", 8, "l2", "raw"),
        ("strong", "squared", 150, "l1"),
        ("strong", "squared", 8, "l1", "gaps"),
        ("heavy", "squared", 8, "l1", "components"),
        ("noise", "squared", 8, "l1"),
    ],
    ids=str,
)
def test_no_longer_grid_does_better(model, seed):
    X, y, options = case(seed, *model)
    fit = jaxreg.sweep(X, y, **options)
    lams = fit.lams[0] * np.geomspace(100, 1e-22 if model[3] == "l2" else 1e-9, 100)
    with warnings.catch_warnings(action="ignore", category=jaxreg.ConvergenceWarning):
        longer = jaxreg.sweep(X, y, lams=lams, **options)
    assert np.all(-fit.chosen("cv_score") < -1.02 * longer.chosen("cv_score"))
    assert len(fit.lams) == 100


def test_an_extended_grid_is_a_sweep_of_its_own_values():
    X, y = draw(0, "twins", "logistic", 8)
    options = {"loss": "logistic", "penalty": "l1", "test": 0.2, "select": "1se"}
    fit = jaxreg.sweep(X, y, n_lams=20, **options)
    again = jaxreg.sweep(X, y, lams=fit.lams, **options)
    assert fit.lams[-1] < 1e-4 * fit.lams[0]
    assert np.diff(np.log(fit.lams)).min() > 2 * np.diff(np.log(fit.lams)).mean()
    for name in ("train_loss", "cv_loss", "cv_se", "best_lam", "test_loss"):
        assert_allclose(getattr(fit, name), getattr(again, name), rtol=1e-2)
    for name, figure in fit.metrics["cv"].items():
        assert_allclose(figure, again.metrics["cv"][name], rtol=1e-2)


def test_the_functions_around_sweep_reach_as_far():
    x, u, y = dates(45352)
    best = jaxreg.sweep(u, y, degree=3, lams=0).chosen("cv_loss")
    fits = jaxreg.compare(x, y, degree=3).fits
    assert max(fits[method].chosen("cv_loss") for method in ("ridge", "lasso")) < 1.02 * best
    assert jaxreg.learning_curve(x, y, degree=3, sizes=[1.0]).cv_loss[0] < 1.02 * best


@pytest.mark.parametrize("start", [45352, 1985])
def test_tune_takes_groups_whose_lams_lie_far_apart(start):
    x, _, y = dates(start)
    X = np.column_stack([x, x**2, x**3, np.random.default_rng(1).normal(size=(40, 15))])
    model = jaxreg.tune(X, y, feature_groups=np.arange(18) > 2)
    tuned = jaxreg.sweep(X, y, lams=1, penalty_factors=np.repeat(model.lam, [3, 15]))
    assert tuned.chosen("cv_loss") < 1.1 * jaxreg.sweep(X[:, :3], y, lams=0).chosen("cv_loss")


def test_a_better_fit_that_float64_cannot_certify_is_not_dropped_in_silence():
    u = np.linspace(-1, 1, 40)
    y = 5 + u - 2 * u**3 + np.random.default_rng(0).normal(0, 0.1, 40)
    with pytest.warns(jaxreg.ConvergenceWarning, match="centre the columns"):
        jaxreg.sweep(1.7e9 + 3600 * np.arange(40), y, degree=3)
