"""Implicit derivatives of `solve`, against central differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import A_Y, LOSSES, A, make

import jaxreg

pytestmark = pytest.mark.usefixtures("x64")


def test_worked_example():
    def slope(penalty):
        return jax.grad(lambda lam: jaxreg.solve(A, A_Y, lam, penalty=penalty).theta[1])

    assert slope("l2")(1.0) == pytest.approx(-7 / 36)
    assert jax.grad(slope("l2"))(1.0) == pytest.approx(14 / 216)
    assert_allclose(jax.jit(jax.vmap(slope("l1")))(jnp.array([1.0, 20])), [-0.1, 0], atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "model"),
    [
        ("squared", {"standardize": True}),
        ("squared", {"penalty": "l1", "bounds": (-0.2, np.inf), "standardize": True}),
        ("poisson", {"penalty": jaxreg.ElasticNet(0.5)}),
        ("softmax", {}),
        ("logistic", {"penalty": jaxreg.GroupLasso(np.arange(8) // 2)}),
    ],
)
def test_every_input_forward_and_reverse(loss, model):
    X, y = make(loss)
    rng = np.random.default_rng(1)
    point = {
        "X": X,
        "lam": 6.0,
        "weights": rng.uniform(0.5, 2, 60),
        "factors": np.arange(1.0, 5) / 2,
    }
    if LOSSES[loss] != "logistic":
        point["y"] = y + 0.5
    direction = {name: rng.normal(size=np.shape(value)) for name, value in point.items()}

    @jax.jit
    def fitted(p):
        options = {"weights": p["weights"], "penalty_factors": jnp.repeat(p["factors"], 2), **model}
        solution = jaxreg.solve(
            p["X"], p.get("y", y), p["lam"], loss=LOSSES[loss], tol=1e-11, **options
        )
        return jnp.sin(solution.theta).sum()

    def moved(step):
        return fitted({name: point[name] + step * direction[name] for name in point})

    expected = float(moved(1e-6) - moved(-1e-6)) / 2e-6
    gradient = jax.grad(fitted)(point)
    assert sum(np.vdot(gradient[k], direction[k]) for k in point) == pytest.approx(
        expected, rel=1e-5
    )
    assert jax.jvp(fitted, (point,), (direction,))[1] == pytest.approx(expected, rel=1e-5)


def test_a_weight_of_zero_has_a_derivative():
    def slope(weight):
        return jaxreg.solve(
            A, A_Y, 1, weights=jnp.array([1, 2, weight, 3]), standardize=True
        ).theta[1]

    assert_allclose(jax.grad(slope)(0.0), (slope(1e-7) - slope(0.0)) / 1e-7, rtol=1e-5)


@pytest.mark.parametrize("n", [100, 700])
def test_wide_lasso_moves_only_its_support(n):
    X, y = make(m=20, n=n)

    def theta(lam):
        return jaxreg.solve(X, y, lam, penalty="l1", tol=1e-11).theta

    value, slope = jax.jvp(theta, (8.0,), (1.0,))
    assert 3 < np.count_nonzero(value) <= 20
    assert (slope[value == 0] == 0).all()
    assert_allclose(slope, (theta(8 + 1e-4) - theta(8 - 1e-4)) / 2e-4, rtol=1e-4)
