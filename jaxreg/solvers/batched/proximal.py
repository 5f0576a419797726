"""Accelerated proximal gradient, and Newton's method on its fixed point, for any penalty.

All of it is matrix products, so lanes batch well: this is also the GPU's method for the lasso.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxreg.objective.arrays import Array, divide
from jaxreg.objective.regularisers import Regulariser
from jaxreg.solvers.linear import largest_eigenvalue, times

STEPS_PER_CHECK = 10


def safe_steps(gram: Array, reg: Regulariser) -> Array:
    """For each feature, the longest step with which a proximal step always descends."""
    n = len(reg.factors)
    curvature = reg.pool(gram.diagonal().reshape(-1, n).max(axis=0))
    curvature = jnp.where(curvature > 0, curvature, 1)
    scale = jnp.tile(curvature**-0.5, len(gram) // n)
    return 1 / (curvature * jnp.maximum(largest_eigenvalue(gram * jnp.outer(scale, scale)), 1))


def descend(
    gram: Array, reg: Regulariser, theta: Array, gradient: Array, excess: Callable[..., Array]
) -> tuple[Array, Array]:
    """FISTA with restarts, until `excess(θ, gradient)` is at most 1 or Newton's method is due."""
    steps = safe_steps(gram, reg)

    def step(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        theta, gradient, moved, response, age = state
        momentum = age / (age + 3)
        ahead = theta + momentum * moved
        new = reg.prox(ahead - steps * (gradient + momentum * response), steps)
        moved = new - theta
        response = times(moved, gram)
        uphill = ((ahead - new) * moved / steps).sum() > 0
        return new, gradient + response, moved, response, jnp.where(uphill, 0, age + 1)

    def unfinished(loop: tuple[Array, Array]) -> Array:
        state, taken = loop
        return (excess(*state[:2]) > 1) & (taken < 200 + len(gram))

    def advance(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        return jax.lax.fori_loop(0, STEPS_PER_CHECK, step, loop[0]), loop[1] + STEPS_PER_CHECK

    still = jnp.zeros_like(theta)
    start = (theta, gradient, still, still, jnp.zeros((), theta.dtype))
    return jax.lax.while_loop(unfinished, advance, (start, 0))[0][:2]


@jax.jit
def finish(
    gram: Array, reg: Regulariser, theta: Array, gradient: Array
) -> tuple[Array, Array, Array]:
    """Semi-smooth Newton steps; also the last one's squared length in the Gram matrix's norm."""
    steps, eps = safe_steps(gram, reg), jnp.finfo(theta.dtype).eps

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        theta, gradient, _, _, turn = state

        def mapped(move: Array) -> Array:
            return reg.prox(theta + move - steps * (gradient + times(move, gram)), steps)

        def change(point: Array) -> Array:
            move = point - theta
            return (move * (gradient + times(move, gram) / 2)).sum() + reg.value(point) - value

        still, value = jnp.zeros_like(theta), reg.value(theta)
        jacobian = jax.jacfwd(mapped)(still).reshape(theta.size, theta.size)
        system = (1 + 64 * eps) * jnp.eye(theta.size, dtype=theta.dtype) - jacobian
        move = jnp.linalg.solve(system, (mapped(still) - theta).ravel()).reshape(theta.shape)
        move = jnp.where(jnp.isfinite(move).all(), move, 0)
        lengths = jnp.append(0.3 ** jnp.arange(15), 0).astype(theta.dtype)
        trials = jax.vmap(lambda length: mapped(length * move))(lengths)
        # Near the optimum the changes are rounding, and the whole step is the right one.
        best = jax.vmap(change)(trials).at[0].add(-16 * eps * abs(value)).argmin()
        length = (move * times(move, gram)).sum()
        going = divide(length, abs(value)) > eps
        return trials[best], gradient + times(trials[best] - theta, gram), length, going, turn + 1

    start = (theta, gradient, jnp.zeros((), theta.dtype), True, 0)
    return jax.lax.while_loop(lambda state: state[3] & (state[4] < 8), advance, start)[:3]
