"""The derivative of any fit, from the fixed point θ = prox(θ − t·∇J₀(θ)) that defines it."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.objective.arrays import Array, dot
from jaxreg.solvers.batched.single import Outcome, Single
from jaxreg.solvers.linear import positive_solver

MAX_DENSE = 600  # unknowns up to which the linear system is factorised


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def differentiable(solver: Callable[..., Outcome], fit: Single, *settings: Array) -> Outcome:
    return solver(fit, *settings)


@differentiable.defjvp
def _jvp(
    solver: Callable[..., Outcome], primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Outcome, Outcome]:
    outcome = differentiable(solver, *primals)
    fit, theta = primals[0], outcome.theta
    steps = _steps(fit, theta)
    push = jax.jvp(lambda fit: _prox(fit, _descent(fit, theta, steps), steps), (fit,), tangents[:1])
    unchanged = np.zeros((), jax.dtypes.float0)
    change = _settle(fit, theta, steps, push[1])
    return outcome, Outcome(change, jnp.zeros_like(outcome.optimality), unchanged, unchanged)


def remaining_step(fit: Single, theta: Array) -> Array:
    """The root mean square in η of Newton's step from θ."""
    steps = _steps(fit, theta)
    move = _settle(fit, theta, steps, _prox(fit, _descent(fit, theta, steps), steps) - theta)
    if fit.loss.link == "softmax":
        move -= move.mean(axis=0)
    return dot(fit.eta(move) ** 2, fit.shares).mean() ** 0.5


def _steps(fit: Single, theta: Array) -> Array:
    """Any steps have the same fixed point; these keep its Jacobian well scaled."""
    eta = jnp.where(fit.shares > 0, fit.eta(theta) + fit.offset, 0)
    curvature = dot(jnp.trace(fit.loss.curvatures(eta, fit.y)), fit.shares)
    pooled = fit.reg.pool(fit.spread[1:] ** 2)
    stiffness = jnp.append(1, pooled) * curvature
    return jax.lax.stop_gradient(1 / jnp.where(stiffness > 0, stiffness, 1))


def _descent(fit: Single, theta: Array, steps: Array) -> Array:
    def smooth(theta: Array) -> Array:
        return fit.mean_loss(theta) + (fit.reg.value(theta[:, 1:]) if fit.reg.smooth else 0)

    return theta - steps * jax.grad(smooth)(theta)


def _prox(fit: Single, theta: Array, steps: Array) -> Array:
    if fit.reg.smooth:
        coefs = jnp.where(fit.reg.lower < fit.reg.upper, theta[:, 1:], 0)
    else:
        coefs = fit.reg.prox(theta[:, 1:], steps[1:])
    return jnp.column_stack([theta[:, 0] * fit.spread[0], coefs])


def _settle(fit: Single, theta: Array, steps: Array, push: Array) -> Array:
    """Solve d = P·A·d + push, where A and P are the Jacobians of the descent and of the prox.

    With d = push + P·u it becomes (P − P·A·P)·u = P·A·push, which over the root of the steps is
    symmetric and positive semi-definite.
    """
    root = steps**0.5
    inner, descent = jax.linearize(lambda theta: _descent(fit, theta, steps), theta)
    prox = jax.linearize(lambda theta: _prox(fit, theta, steps), inner)[1]

    def system(u: Array) -> Array:
        kept = prox(u.reshape(theta.shape) * root)
        return ((kept - prox(descent(kept))) / root).ravel()

    def solve(system: Callable[[Array], Array], right: Array) -> Array:
        if theta.size > MAX_DENSE:
            tol = jnp.finfo(theta.dtype).eps ** 0.75
            return jax.scipy.sparse.linalg.cg(system, right, tol=tol, maxiter=4 * theta.size)[0]
        return positive_solver(jax.vmap(system)(jnp.eye(theta.size, dtype=theta.dtype)))(right)

    right = (prox(descent(push)) / root).ravel()
    u = jax.lax.custom_linear_solve(system, right, solve, symmetric=True)
    return push + prox(u.reshape(theta.shape) * root)
