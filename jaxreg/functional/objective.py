"""The cost J and its gradient."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.functional.inputs import Inputs, Mapped, read_inputs
from jaxreg.objective.arrays import Array
from jaxreg.solvers.batched.single import Single


def cost(theta: Any, X: Any, y: Any, lam: Any, **options: Any) -> Array:
    """J(θ) = J₀(θ) + (λ/2m)·R(θ₁…θₙ), summed over the targets if there are several.

    The options are `loss`, `penalty`, `weights`, `offset`, `penalty_factors`, `intercept` and
    `standardize` (False here), as in `sweep`.
    """
    return _cost(*_read(theta, X, y, lam, options))


def gradient(theta: Any, X: Any, y: Any, lam: Any, **options: Any) -> Array:
    """`jax.grad` of `cost`; where the penalty has a kink, the subgradient of least norm."""
    return _gradient(*_read(theta, X, y, lam, options))


def total_cost(fit: Single, theta: Array) -> Array:
    return fit.mean_loss(theta) + fit.reg.value(theta[:, 1:])


def _read(theta: Any, X: Any, y: Any, lam: Any, options: dict[str, Any]) -> tuple[Inputs, Array]:
    if options.get("loss") == "logistic" and np.ndim(theta) > np.ndim(y):
        options = {"classes": np.shape(theta)[1]} | options
    inputs = read_inputs(X, y, lam, options)
    return inputs, inputs.private(theta, X)


def _poison(inputs: Inputs) -> Array:
    return jnp.where(inputs.valid.all() & ~inputs.blurred, 0, jnp.nan).astype(inputs.X.dtype)


def _scales(mapped: Mapped) -> Array:
    return jnp.append(mapped.fit.spread[0], mapped.scaling.scale)


@jax.jit
def _cost(inputs: Inputs, thetas: Array) -> Array:
    def one(mapped: Mapped, theta: Array) -> Array:
        theta = theta * _scales(mapped)
        excluded = (theta[:, 1:] != mapped.fit.reg.clip(theta[:, 1:])).any()
        return total_cost(mapped.fit, theta) + jnp.where(excluded, jnp.inf, 0)

    return inputs.each_target(one, thetas, centre=False).sum() + _poison(inputs)


@jax.jit
def _gradient(inputs: Inputs, thetas: Array) -> Array:
    def one(mapped: Mapped, theta: Array) -> Array:
        fit, theta = mapped.fit, theta * _scales(mapped)
        slope = jax.grad(fit.mean_loss)(theta)
        coefs = fit.reg.residual(theta[:, 1:], slope[:, 1:], fit.spread[1:] ** 2)
        return slope.at[:, 1:].set(coefs) * _scales(mapped)

    return inputs.public(inputs.each_target(one, thetas, centre=False)) + _poison(inputs)
