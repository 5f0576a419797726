"""Whole paths satisfy the optimality conditions, for every loss and penalty and on hard input."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import LOSSES, make, thetas, violation
from sklearn.datasets import load_iris

import jaxreg
from jaxreg import ConvergenceWarning

PENALTIES = {"l2": 0, "l1": 1, "net": 0.3, "group": None}


def check_path(X, y, loss, penalty, n_lams=20, cv=3, lams=None, limit=2e-6, **options):
    groups = np.arange(X.shape[1]) // 2 if penalty == "group" else None
    ratio = PENALTIES[penalty]
    chosen = jaxreg.ElasticNet(ratio) if groups is None else jaxreg.GroupLasso(groups)
    fit = jaxreg.sweep(
        X, y, loss=LOSSES[loss], penalty=chosen, n_lams=n_lams, cv=cv, lams=lams, **options
    )
    assert fit.converged.all()
    assert fit.optimality.max() <= 1e-6
    for theta, lam in zip(thetas(fit), fit.lams, strict=True):
        assert violation(theta, X, y, lam, loss, ratio, groups, **options) < limit
    return fit


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_and_penalty(loss, penalty):
    fit = check_path(*make(loss), loss, penalty)
    if penalty != "l2":
        assert not fit.coefs[0].any()
        assert fit.coefs[1].any()


OPTIONS = {
    "weights": {"weights": np.arange(60) % 4 / 2, "standardize": False},
    "offset": {"offset": np.sin(np.arange(60)), "intercept": False},
    "factors": {"penalty_factors": np.array([0, 0, 1, 1, 3, 3, 0.5, 0.5])},
    "signs": {"bounds": (0, np.inf)},
}


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("penalty", ["l2", "l1", "group"])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_every_option(loss, penalty, options):
    check_path(*make(loss), loss, penalty, **OPTIONS[options])


@pytest.mark.parametrize("penalty", ["l2", "net"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_bounds_that_exclude_zero(loss, penalty):
    bounds = (
        np.array([-0.1, 0.05, -1, -1, -1, -1, -1, -1]),
        np.array([0.1, 1, 1, 1, -0.02, 1, 1, 1]),
    )
    check_path(*make(loss), loss, penalty, bounds=bounds)
    check_path(*make(loss), loss, penalty, bounds=bounds, lams=[1, 0])


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_hundred_features_a_row(loss, penalty):
    check_path(*make(loss, m=24, n=2400), loss, penalty)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_wide_softmax_with_free_features(penalty):
    factors = np.append(0, np.ones(199))
    check_path(*make("softmax", m=45, n=200), "softmax", penalty, penalty_factors=factors)


def hard(kind, loss):
    X, y = make(loss, m=200)
    rng = np.random.default_rng(5)
    if kind == "correlated":
        X = X[:, :1] + 0.03 * (X - X.mean(axis=0)) / X.std(axis=0)
    elif kind == "duplicated":
        X[:, 4:] = X[:, :4]
    elif kind == "polynomial":
        X = jaxreg.polynomial(2 + X[:, 0] / 3, 10)
    elif kind == "scales":
        X = X * np.geomspace(1e-6, 1e6, 8)
    elif kind == "separable":
        y = 1.0 * (X[:, 0] + 0.01 * rng.normal(size=200) > X[:, 0].mean())
    elif kind == "rare":
        y = 1.0 * (np.argsort(np.argsort(X[:, 0] + rng.normal(size=200))) < 4)
    return X, y


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("penalty", ["l2", "l1", "group"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(
    "kind", ["correlated", "duplicated", "polynomial", "scales", "separable", "rare"]
)
def test_hard_input(kind, loss, penalty, standardize):
    check_path(*hard(kind, loss), loss, penalty, standardize=standardize)


def test_float32_passes_and_chunks_certify_in_float64():
    check_path(*make("logistic", m=20_000, n=64), "logistic", "l1", cv=5)
    check_path(*make("logistic", m=20_000, n=64), "logistic", "l2", cv=5, n_lams=100)


def test_duplicated_features_on_a_large_support():
    X, y = make("logistic", m=200, n=90)
    X[:, 80:] = X[:, :10]
    check_path(X, y, "logistic", "l1")


def test_softmax_too_large_for_its_own_hessian():
    check_path(*make("softmax", m=600, n=230), "softmax", "l2", lams=np.geomspace(1e3, 1, 10))


def test_no_optimum_is_reported_and_never_chosen():
    x, y = np.array([-2, -1, 1, 2]), np.array([0, 0, 1, 1])
    with pytest.warns(ConvergenceWarning, match="no_optimum"):
        fit = jaxreg.sweep(x, y, loss="logistic", lams=[0, 1], cv=None, standardize=False)
    assert list(fit.status) == ["no_optimum", "converged"]
    assert_allclose(fit.model.theta, [0, 1.006594], atol=1e-5)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_one_separating_level_is_no_optimum_too(penalty):
    X, y = make("logistic", m=200)
    X[:, 7] = (y == 1) & (np.arange(200) < 8)
    with pytest.warns(ConvergenceWarning, match="no_optimum"):
        fit = jaxreg.sweep(X, y, loss="logistic", penalty=penalty, lams=[1, 1e-4, 0], cv=None)
    assert list(fit.converged) == [True, True, False]
    with pytest.raises(ValueError, match=r"no λ converged.*no_optimum"):
        jaxreg.sweep(X, y, loss="logistic", penalty=penalty, penalty_factors=np.arange(8) < 7)


def test_one_separable_class_of_three_is_no_optimum():
    with pytest.raises(ValueError, match="no_optimum"):
        jaxreg.sweep(*load_iris(return_X_y=True), loss="logistic", components=1, lams=0)


def soft_threshold(theta, step):
    return jnp.sign(theta) * jnp.maximum(abs(theta) - step, 0)


def log_loss(eta, y):
    return jnp.logaddexp(0, eta) - y * eta


@pytest.mark.parametrize(
    ("loss", "built_in", "own"),
    [
        ("logistic", {"penalty": "l1"}, {"penalty": "l1", "loss": jaxreg.Loss(log_loss, "logit")}),
        (
            "squared",
            {"penalty": "l1"},
            {"penalty": jaxreg.Penalty(lambda t: abs(t).sum(), soft_threshold)},
        ),
        (
            "poisson",
            {"penalty": "l1"},
            {"penalty": jaxreg.Penalty(lambda t: abs(t).sum(), soft_threshold)},
        ),
        ("squared", {}, {"penalty": jaxreg.Penalty(lambda t: (t**2).sum())}),
        ("softmax", {}, {"penalty": jaxreg.Penalty(lambda t: (t**2).sum())}),
    ],
)
def test_a_users_loss_or_penalty_gets_the_same_sweep(loss, built_in, own):
    X, y = make(loss)
    common = {"loss": LOSSES[loss], "n_lams": 20, "cv": np.arange(60) % 3, "tol": 1e-9}
    expected, fit = jaxreg.sweep(X, y, **common | built_in), jaxreg.sweep(X, y, **common | own)
    assert_allclose(fit.lams, expected.lams, rtol=1e-6)
    assert_allclose(thetas(fit), thetas(expected), atol=1e-5)
    assert_allclose(fit.cv_loss, expected.cv_loss, rtol=1e-5)


def test_a_smoothing_penalty_solves_its_normal_equation():
    X, y = make()
    penalty = jaxreg.Penalty(lambda theta: (jnp.diff(theta) ** 2).sum())
    fit = jaxreg.sweep(X, y, penalty=penalty, lams=[500, 5], standardize=False, tol=1e-10)
    centred, steps = X - X.mean(axis=0), np.diff(np.eye(8), axis=0)
    for coef, lam in zip(fit.coefs, fit.lams, strict=True):
        expected = np.linalg.solve(centred.T @ centred + lam * steps.T @ steps, centred.T @ y)
        assert_allclose(coef, expected, rtol=1e-7)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_joint_groups_drop_a_feature_for_all_targets(loss):
    X, y = make(loss)
    Y = np.column_stack([y, np.roll(y, 1) + y])
    fit = jaxreg.sweep(X, Y, loss=loss, penalty=jaxreg.GroupLasso(joint=True), n_lams=20, cv=3)
    assert fit.best_lam[0] == fit.best_lam[1]
    if loss == "squared":
        assert_allclose(fit.chosen("train_loss"), ((fit.predict(X) - Y) ** 2).mean(axis=0) / 2)
    assert ((fit.coefs[..., 0] == 0) == (fit.coefs[..., 1] == 0)).all()
    for theta, lam in zip(thetas(fit), fit.lams, strict=True):
        assert violation(theta, X, Y, lam, loss, groups=np.arange(8)) < 5e-6


def test_the_lasso_resolves_what_the_gram_matrix_cannot():
    rng = np.random.default_rng(0)
    X, hidden = rng.normal(size=(1000, 300)), rng.normal(size=1000)
    y, plain = hidden + 0.1 * rng.normal(size=1000), X.copy()
    X[:, 1], plain[:, 1] = X[:, 0] + 3e-7 * hidden, hidden
    fit = jaxreg.sweep(X, y, penalty="l1", lams=[1e-5, 1e-9], cv=None)
    least = np.linalg.lstsq(np.column_stack([np.ones(1000), plain]), y)[1][0] / 2000
    assert fit.converged.all()
    assert fit.train_loss[1] == pytest.approx(least, rel=1e-3)
