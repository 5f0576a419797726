"""Coordinate descent for an entrywise penalty, compiled to one scalar loop."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from jaxreg.objective.arrays import Array, divide
from jaxreg.objective.regularisers import Entrywise
from jaxreg.solvers.linear import best_mix

EPOCHS = 5


def descend(
    gram: Array, reg: Entrywise, theta: Array, gradient: Array, excess: Callable[..., Array]
) -> tuple[Array, Array, Array]:
    """Descend until `excess(θ, gradient)` is at most 1, or an exact step would get there sooner.

    θ and the quadratic's gradient are (1, n). They come back with their `excess`.
    """

    def advance(loop: tuple[Array, ...]) -> tuple[Array, ...]:
        state, first, _, rounds, _ = loop
        latest = excess(state[:1], state[1:])
        first = jnp.where(rounds == 0, latest, first)
        support = (state[0] != 0).sum()
        price = 12 + support**2 / (30 * len(gram))  # of an exact step, in rounds
        forecast = latest * (latest / first) ** (price / jnp.maximum(rounds, 1))
        going = (latest > 1) & ((rounds < 4) | ((forecast < 1) & (rounds < 3 * price)))
        state = jax.lax.cond(going, lambda: _round(gram, reg, state), lambda: state)
        return state, first, latest, rounds + 1, going

    @jax.jit
    def loop(state: Array) -> tuple[Array, Array]:
        zero = jnp.zeros((), state.dtype)
        end = jax.lax.while_loop(lambda loop: loop[4], advance, (state, zero, zero, 0, True))
        return end[0], end[2]

    # Compiled as one kernel, the scalar loop runs at the speed of C.
    end = loop(jnp.concatenate([theta, gradient]))
    state, left = set_xla_metadata(end, xla_cpu_small_call="true", inlineable="false")
    return state[:1], state[1:], left


def _round(gram: Array, reg: Entrywise, state: Array) -> Array:
    """A few epochs over the coordinates that are not at rest, then their best combination."""
    curvature, l1 = gram.diagonal(), reg.l1
    inverse = divide(1.0, curvature + reg.l2)
    live = (state[0] != 0) | (reg.residual(state[:1], state[1:], curvature)[0] != 0)

    def note(j: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        return found[0].at[found[1]].set(j), found[1] + live[j]

    order, count = jax.lax.fori_loop(0, len(live), note, (jnp.zeros(len(live), int), 0))

    def update(i: Array, state: Array) -> Array:
        j = order[i]
        old, slope = state[0, j], state[1, j]
        target = curvature[j] * old - slope
        new = (target - jnp.clip(target, -l1[j], l1[j])) * inverse[j]
        new = jnp.clip(new, reg.lower[j], reg.upper[j])
        return state.at[1].add((new - old) * gram[j]).at[0, j].set(new)

    def epoch(state: Array, _: None) -> tuple[Array, Array]:
        moved = jax.lax.fori_loop(0, count, update, state)
        return moved, moved - state

    state, changes = jax.lax.scan(epoch, state, length=EPOCHS)
    theta, gradient, steps = state[:1], state[1:], changes[:, 0]
    responses = changes[:, 1] + reg.l2 * steps
    slope = reg.slope(theta, gradient)
    mix = best_mix((steps[:, None] * responses).sum(axis=-1), (steps * slope).sum(axis=-1))
    move = (mix[:, None, None] * changes).sum(axis=0)
    inside = (theta + move[0] == reg.clip(theta + move[0])).all()
    return state + jnp.where(inside & (reg.change(theta, gradient, *move) < 0), move, 0)
