"""Coordinate descent and the exact step on its support, for an entrywise penalty.

θ and the gradient of the quadratic are (1, n) here.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from jaxreg.objective.arrays import Array, divide, dot
from jaxreg.objective.regularisers import Entrywise
from jaxreg.solvers.linear import best_mix, solve_positive

EPOCHS = 5


def descend(
    gram: Array, reg: Entrywise, theta: Array, gradient: Array, excess: Callable[..., Array]
) -> tuple[Array, Array]:
    """Descend until `excess(θ, gradient)` is at most 1, or an exact step would get there sooner."""

    def promising(state: tuple[Array, ...]) -> Array:
        theta, _, first, latest, rounds = state
        price = 3 + (theta != 0).sum() / 55  # of an exact step, in rounds
        forecast = latest * (latest / first) ** (price / jnp.maximum(rounds, 1))
        return (latest > 1) & ((rounds < price / 3) | ((forecast < 1) & (rounds < 3 * price)))

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        theta, gradient = _round(gram, reg, *state[:2])
        return theta, gradient, state[2], excess(theta, gradient), state[4] + 1

    @jax.jit
    def loop(theta: Array, gradient: Array) -> Array:
        first = excess(theta, gradient)
        end = jax.lax.while_loop(promising, advance, (theta, gradient, first, first, 0))
        return jnp.stack(end[:2])

    # Compiled as one kernel, the scalar loop runs at the speed of C.
    end = set_xla_metadata(loop(theta, gradient), xla_cpu_small_call="true", inlineable="false")
    return end[0], end[1]


def _round(gram: Array, reg: Entrywise, theta: Array, gradient: Array) -> tuple[Array, Array]:
    """A few epochs over the coordinates that are not at rest, then their best combination."""
    curvature = gram.diagonal()
    inverse = divide(1.0, curvature + reg.l2)
    l1 = reg.l1

    def update(j: Array, state: Array) -> Array:
        old, slope = state[0, j], state[1, j]
        target = curvature[j] * old - slope
        new = (target - jnp.clip(target, -l1[j], l1[j])) * inverse[j]
        new = jnp.clip(new, reg.lower[j], reg.upper[j])
        return state.at[1].add((new - old) * gram[j]).at[0, j].set(new)

    order, count = _positions(((theta != 0) | (reg.residual(theta, gradient, curvature) != 0))[0])

    def epoch(state: Array, _: None) -> tuple[Array, Array]:
        moved = jax.lax.fori_loop(0, count, lambda i, state: update(order[i], state), state)
        return moved, moved - state

    state, changes = jax.lax.scan(epoch, jnp.concatenate([theta, gradient]), length=EPOCHS)
    theta, gradient = state[:1], state[1:]
    steps, responses = changes[:, 0], changes[:, 1]
    slope = gradient + reg.l2 * theta + l1 * jnp.sign(theta)
    mix = best_mix(steps, responses + reg.l2 * steps, slope[0])
    step, response = (mix[:, None, None] * changes).sum(axis=0)
    mixed = theta + step
    better = (_change(reg, theta, gradient, step, response) < 0) & (mixed == reg.clip(mixed)).all()
    return jnp.where(better, mixed, theta), jnp.where(better, gradient + response, gradient)


def finish(
    gram: Array, reg: Entrywise, theta: Array, gradient: Array, *, sizes: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    """Minimise exactly over the support, dropping coordinates that reach zero or a bound.

    Also gives the last step's squared length in the Gram matrix's norm. `sizes` are the padded
    sizes of support to compile for; the last is n.
    """

    def newton(size: int, order: Array, count: Array, slope: Array) -> Array:
        index, used = order[:size], jnp.arange(size) < count
        block = gram[index][:, index] + jnp.diag(reg.l2[index])
        block = jnp.where(used[:, None] & used, block, 0)
        step = solve_positive(block, jnp.where(used, -slope[index], 0))
        return jnp.zeros_like(slope).at[index].add(step)

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        theta, gradient, _, _, turn = state
        kinked = reg.l1 > 0
        lower = jnp.where(kinked & (theta >= 0), jnp.maximum(reg.lower, 0), reg.lower)
        upper = jnp.where(kinked & (theta <= 0), jnp.minimum(reg.upper, 0), reg.upper)
        inside = ((lower < theta) & (theta < upper))[0]
        order, count = jnp.argsort(~inside), inside.sum()
        slope = (gradient + reg.l2 * theta + reg.l1 * jnp.sign(theta))[0]
        branch = (count > jnp.array(sizes)).sum()
        step = jax.lax.switch(branch, [partial(newton, s) for s in sizes], order, count, slope)

        wall = jnp.where(step > 0, upper, lower)
        reach = jnp.where(step != 0, divide(wall - theta, step), jnp.inf)
        first = jnp.minimum(reach.min(), 1)
        # Stopping at the first wall always descends; going on along the walls usually gains more.
        lengths = jnp.maximum(first, jnp.array([0, 0.25, 0.5, 1], theta.dtype))[:, None]
        trials = jnp.where(lengths >= reach, wall, theta + lengths * step)
        responses = dot(trials - theta, gram)
        changes = _change(reg, theta, gradient, (trials - theta)[:, None], responses[:, None])
        best = changes.argmin()
        valid = jnp.isfinite(changes).all()
        return (
            jnp.where(valid, trials[best], theta),
            jnp.where(valid, gradient + responses[best], gradient),
            jnp.where(valid, abs((slope * step).sum()), jnp.inf),
            valid & (first < 1),
            turn + 1,
        )

    start = (theta, gradient, jnp.zeros((), theta.dtype), True, 0)
    return jax.lax.while_loop(lambda state: state[3] & (state[4] < len(gram)), advance, start)[:3]


def _positions(mask: Array) -> tuple[Array, Array]:
    """The positions where `mask` holds, first in an array of fixed size, and their number."""

    def note(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        order, count = state
        return order.at[count].set(j), count + mask[j]

    return jax.lax.fori_loop(0, len(mask), note, (jnp.zeros(len(mask), int), 0))


def _change(reg: Entrywise, theta: Array, gradient: Array, step: Array, response: Array) -> Array:
    """The change in J over `step`, term by term so that nothing large cancels."""
    smooth = step * (gradient + response / 2 + reg.l2 * (theta + step / 2))
    return (smooth + reg.l1 * (abs(theta + step) - abs(theta))).sum(axis=(-2, -1))
