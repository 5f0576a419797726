"""The pure functions: cost, gradient, the normal equation, gradient descent and solve."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from oracle import A_Y, LOSSES, A, make, ridge, violation
from scipy.special import expit, log_softmax

import jaxreg
from jaxreg import ConvergenceWarning
from jaxreg.objective.losses import Logistic

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(("loss", "mean"), [("squared", lambda eta: eta), ("logistic", expit)])
def test_gradient_is_the_analytic_one(loss, mean):
    X, y = make(loss)
    theta, ones = np.linspace(-0.4, 0.5, 9), np.column_stack([np.ones(60), X])
    plain = ones.T @ (mean(ones @ theta) - y) / 60
    expected = plain + 3 / 60 * np.diag([0] + [1] * 8) @ theta
    assert_allclose(jaxreg.gradient(theta, X, y, 3, loss=loss), expected, rtol=1e-12)
    assert_allclose(jax.grad(jaxreg.cost)(theta, X, y, 3, loss=loss), expected, rtol=1e-12)

    theta[[2, 5]] = 0
    plain, hold = ones.T @ (mean(ones @ theta) - y) / 60, 3 / 120 * (np.arange(9) > 0)
    least = np.where(theta == 0, plain - np.clip(plain, -hold, hold), plain + hold * np.sign(theta))
    assert_allclose(jaxreg.gradient(theta, X, y, 3, loss=loss, penalty="l1"), least, atol=1e-13)


@pytest.mark.parametrize(
    ("penalty", "value"),
    [("l2", 4), ("l1", 2), (jaxreg.ElasticNet(0.5), (2 + 2) / 1.5), (jaxreg.GroupLasso([0]), 2)],
)
def test_cost_leaves_the_bias_unpenalised(penalty, value):
    residuals = 7 - 2 * A[:, 0] - A_Y
    expected = residuals @ residuals / 8 + 3 / 8 * value
    assert jaxreg.cost([7, -2], A, A_Y, 3, penalty=penalty) == pytest.approx(expected)


def test_cost_takes_any_labels():
    X, y = make("softmax")
    theta = np.cos(np.arange(27.0)).reshape(9, 3)
    expected = -log_softmax(theta[0] + X @ theta[1:], axis=1)[np.arange(60), y].mean()
    for labels in (y, y + 1, np.array(["a", "b", "c"])[y]):
        assert float(jaxreg.cost(theta, X, labels, 0, loss="logistic")) == pytest.approx(expected)


def test_float32_cannot_carry_a_column_far_from_zero():
    X, y = make()
    with jax.enable_x64(False), pytest.warns(ConvergenceWarning, match="ill_conditioned"):
        assert np.isnan(jaxreg.normal_equation(X + 1e7, y, 1).theta).all()


def test_logistic_loss_is_sound_at_any_logit():
    eta, y = jnp.array([[0.0, -1000, 1000]]), jnp.ones((1, 3))
    assert_allclose(Logistic().rows(eta, y), [np.log(2), 1000, 0])
    assert_allclose(Logistic().slopes(eta, y), [[-0.5, -1, 0]])
    assert_allclose(Logistic().curvatures(eta, y), [[[0.25, 0, 0]]])


@pytest.mark.parametrize("solver", [jaxreg.normal_equation, jaxreg.solve])
@pytest.mark.parametrize(("m", "n"), [(60, 8), (12, 30), (20, 300)])
def test_ridge_over_a_grid_with_repeated_columns(solver, m, n):
    X, y = make(m=m, n=n)
    X[:, -1], weights, lams = X[:, 0], np.arange(m) % 3 + 0.0, jnp.array([1e-3, 1, 1e4])
    fits = jax.jit(jax.vmap(lambda lam: solver(X, y, lam, weights=weights, standardize=True)))(lams)
    assert (fits.status == "converged").all()
    for theta, lam in zip(fits.theta, lams, strict=True):
        assert_allclose(theta, ridge(X, y, float(lam), weights, True), rtol=1e-7, atol=1e-10)


def test_solve_at_zero_is_the_limit_from_above():
    X, y = make()
    X[:, 7], X[:, 6] = 1000 * X[:, 0], X[:, 1] + X[:, 2]
    assert_allclose(jaxreg.solve(X, y, 0).theta, ridge(X, y, 0), rtol=1e-6)
    with pytest.warns(ConvergenceWarning, match="ill_conditioned"):
        assert np.isnan(jaxreg.normal_equation(X, y, 0).theta).all()


@pytest.mark.parametrize("solver", [jaxreg.normal_equation, jaxreg.solve])
def test_float32_is_right_or_nan(solver):
    x = np.linspace(0, 1, 40)
    X, y = jaxreg.polynomial(x, 9).astype(np.float32), np.sin(6 * x).astype(np.float32)
    lams = np.geomspace(1e-14, 10, 30)
    with jax.enable_x64(False):
        fits = jax.vmap(lambda lam: solver(X, y, lam))(lams)
    theta, good = np.asarray(fits.theta), np.asarray(fits.converged)
    assert theta.dtype == np.float32
    assert good[lams > 1e-2].all()
    assert np.isnan(theta[~good]).all()
    for found, lam in zip(theta[good], lams[good], strict=True):
        exact = ridge(X.astype(float), y.astype(float), lam)
        assert np.linalg.norm(found - exact) < 0.01 * np.linalg.norm(exact)


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
def test_float32_products_keep_their_digits_on_a_gpu():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 256)).astype(np.float32), rng.normal(size=2000).astype(np.float32)
    exact = ridge(X.astype(float), y.astype(float), 1)
    with jax.enable_x64(False):
        batched = jax.vmap(lambda lam: jaxreg.solve(X, y, lam).theta)(jnp.ones(2))
        for theta in (
            jaxreg.normal_equation(X, y, 1).theta,
            batched[1],
            jaxreg.solve(X, y, 1).theta,
        ):
            assert np.linalg.norm(theta - exact) < 2e-5 * np.linalg.norm(exact)
        found = jax.jit(jaxreg.sweep(X, y, lams=1, cv=None, standardize=False).predict)(X)
    expected = exact[0] + X @ exact[1:]
    assert np.linalg.norm(found - expected) < 2e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("loss", "ratio"),
    [
        ("squared", 1),
        ("logistic", 0),
        ("logistic", 0.5),
        ("softmax", 1),
        ("gamma", 0),
        ("huber", 1),
    ],
)
def test_solve_is_optimal_and_reproduces_the_sweep(loss, ratio):
    X, y = make(loss)
    options = {"weights": 1.0 + np.arange(60) % 3, "penalty_factors": np.arange(8) / 3}
    model = {"loss": LOSSES[loss], "penalty": jaxreg.ElasticNet(ratio), "standardize": True}
    fit = jaxreg.sweep(X, y, lams=[30, 10, 3], tol=1e-9, **model, **options)
    solution = jaxreg.solve(X, y, fit.best_lam, **model, **options)
    assert solution.status == "converged"
    assert violation(np.asarray(solution.theta), X, y, fit.best_lam, loss, ratio, **options) < 1e-7
    assert_allclose(solution.theta, fit.model.theta, atol=1e-5)


def test_solve_wide_lasso_and_groups():
    X, y = make(m=30, n=400)
    theta = np.asarray(jaxreg.solve(X, y, 2.0, penalty="l1").theta)
    assert violation(theta, X, y, 2.0, l1_ratio=1, standardize=False) < 1e-6
    groups = np.arange(40) // 4
    theta = np.asarray(jaxreg.solve(X[:, :40], y, 20.0, penalty=jaxreg.GroupLasso(groups)).theta)
    assert violation(theta, X[:, :40], y, 20.0, groups=groups, standardize=False) < 1e-6


def test_many_targets_each_with_its_own_lam():
    X, y = make()
    Y = np.column_stack([y, X[:, 4] - y])
    theta = jaxreg.solve(X, Y, np.array([1.0, 50])).theta
    assert_allclose(theta.T, [ridge(X, Y[:, 0], 1), ridge(X, Y[:, 1], 50)], rtol=1e-9)


def test_separable_classes_have_no_optimum_without_a_penalty():
    x, y = np.array([-2.0, -1, 1, 2]), np.array([0, 0, 1, 1])
    with pytest.warns(ConvergenceWarning, match="no_optimum"):
        assert str(jaxreg.solve(x, y, 0, loss="logistic").status) == "no_optimum"
    assert_allclose(jaxreg.solve(x, y, 1, loss="logistic").theta, [0, 1.006594], atol=1e-6)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("ratio", [0, 1])
def test_gradient_descent_reaches_the_optimum(loss, ratio):
    X, y = make(loss)
    model = {"loss": loss, "penalty": jaxreg.ElasticNet(ratio)}
    lams = jnp.array([2.0, 20])
    fits = jax.jit(jax.vmap(lambda lam: jaxreg.gradient_descent(X, y, lam, **model)))(lams)
    assert fits.converged.all()
    assert (np.diff(fits.costs) <= 1e-14).all()
    for theta, lam in zip(np.asarray(fits.theta), lams, strict=True):
        assert violation(theta, X, y, float(lam), loss, ratio, standardize=False) < 1e-6


def test_each_step_shrinks_then_descends():
    def after(steps):
        with pytest.warns(ConvergenceWarning, match="stalled"):
            return jaxreg.gradient_descent(A, A_Y, 2, learning_rate=0.1, steps=steps)

    first, second = after(1), after(2)
    assert first.shrink_rate == pytest.approx(jaxreg.shrink_rate(0.1, 2, 4)) == 0.95
    shrunk = first.theta * np.array([1, 0.95])
    assert_allclose(second.theta, shrunk - 0.1 * jaxreg.gradient(first.theta, A, A_Y, 0))


def test_gradient_descent_says_what_went_wrong():
    with pytest.warns(ConvergenceWarning, match="diverged.*lower learning_rate"):
        assert jaxreg.gradient_descent(A, A_Y, 1, learning_rate=5.0).status == "diverged"
    with pytest.warns(ConvergenceWarning, match=r"shrink rate .* 0\.25, outside"):
        assert jaxreg.gradient_descent(A, A_Y, 30, learning_rate=0.1).converged
    assert 0.5 <= jaxreg.gradient_descent(A, A_Y, 300).shrink_rate < 1
    with pytest.raises(ValueError, match="adaptive"):
        jaxreg.gradient_descent(A, A_Y, 1, penalty="l1", optimizer=optax.adam(0.1))


@pytest.mark.parametrize("optimizer", [optax.sgd(0.05, momentum=0.9), optax.lbfgs()])
def test_any_optax_optimizer(optimizer):
    solution = jaxreg.gradient_descent(A, A_Y, 1, optimizer=optimizer, key=jax.random.key(3))
    assert_allclose(solution.theta, [5 / 4, 7 / 6], rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((A, A_Y, -1), {}, "lam is -1"),
        ((A, A_Y[:3], 1), {}, r"\(4, 1\) and \(3,\)"),
        ((A * np.nan, A_Y, 1), {}, "X"),
        ((A, A_Y, [1, 2]), {}, "vmap"),
        ((A, A_Y, 1), {"weights": [1, -1, 1, 1]}, r"weights\[1\] is -1"),
        ((A, -A_Y, 1), {"loss": "poisson"}, r"y\[0\] is -1"),
        ((A, A_Y, 1), {"standardise": True}, "did you mean 'standardize'"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.solve(*arguments, **options)


def test_bad_traced_input_gives_nan():
    solution = jax.jit(jaxreg.solve)(A, A_Y, -0.5)
    assert np.isnan(solution.theta).all()
    assert not solution.converged
