"""Minimise a quadratic plus a kinked penalty: the lasso, and each Newton step for other losses.

A cheap first-order descent finds the support. Where that is slow, or its answer cannot be shown
to be near the optimum, an exact step finishes the work.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.objective.arrays import Array, divide
from jaxreg.objective.regularisers import Entrywise, Regulariser
from jaxreg.solvers import coordinate, proximal
from jaxreg.solvers.certificate import STEP_LIMIT, violation
from jaxreg.solvers.proximal import times

MAX_TURNS = 40


class Goal(NamedTuple):
    spread: Array  # (n,) as in `violation`
    residual: Array  # the largest residual allowed, on features of unit variance
    variance: Array  # of η, weighted by curvature: the unit of the remaining step


def minimise(
    gram: Array, reg: Regulariser, theta: Array, gradient: Array, goal: Goal, *, serial: bool
) -> tuple[Array, Array, Array]:
    """From θ, where the quadratic has this gradient: the optimum, its gradient, and `settled`.

    `serial` allows scalar loops and branches, which suit one lane on one core.
    """
    if isinstance(reg, Entrywise) and len(theta) > 1:
        return _entrywise_outputs(gram, reg, theta, gradient, goal, serial=serial)
    descend: Any = proximal.descend
    finish: Any = proximal.finish
    if isinstance(reg, Entrywise):
        finish = partial(coordinate.finish, sizes=_support_sizes(len(gram), serial))
        descend = coordinate.descend if serial else descend

    def measure(theta: Array, gradient: Array) -> tuple[Array, Array]:
        """The residual and a bound on the remaining step, each over what is allowed."""
        residual = reg.residual(theta, gradient, goal.spread**2)
        # The duality gap: shrinking the dual point by `pull` makes it feasible.
        pull = reg.pull(residual).max() if reg.selects else jnp.inf
        gap = jnp.where(pull < 1, 2 * pull * reg.value(theta) + pull**2 * goal.variance, jnp.inf)
        return violation(residual, goal.spread, goal.residual), gap / limit

    def excess(theta: Array, gradient: Array) -> Array:
        # A little more descent is cheaper than an exact step, if it proves the bound.
        residual, gap = measure(theta, gradient)
        return jnp.maximum(residual, jnp.where(gap < 1e3 * residual, gap, 0))

    def turn(state: tuple[Array, ...]) -> tuple[Array, ...]:
        theta, gradient, _, _, turns = state
        theta, gradient = descend(gram, reg, theta, gradient, excess)

        def unproven(inner: tuple[Array, ...]) -> Array:
            return inner[3] & (jnp.maximum(*measure(*inner[:2])) > 1)

        # A loop of one turn at most: under `vmap`, unlike `cond`, it is skipped if no lane needs it.
        theta, gradient, length, proven = jax.lax.while_loop(
            unproven,
            lambda inner: (*finish(gram, reg, *inner[:2]), False),
            (theta, gradient, jnp.zeros((), theta.dtype), True),
        )
        settled = proven | (length <= limit)
        return theta, gradient, settled, settled & ~(measure(theta, gradient)[0] > 1), turns + 1

    limit = STEP_LIMIT**2 * goal.variance
    start = (theta, gradient, False, False, 0)
    return jax.lax.while_loop(lambda state: ~state[3] & (state[4] < MAX_TURNS), turn, start)[:3]


class Trail(NamedTuple):
    """The last two solutions on a path, the latest first, from which the next is foreseen."""

    thetas: Array
    strengths: Array


@partial(jax.jit, static_argnames="serial")
def follow_path(
    gram: Array,
    yx: Array,
    reg: Regulariser,
    strengths: Array,
    goal: Goal,
    trail: Trail,
    *,
    serial: bool,
) -> tuple[Array, Array]:
    """Minimise ½θGθ − θ·yx + penalty at falling strengths: each θ, and whether it has settled."""

    def fit(trail: Trail, strength: Array) -> tuple[Trail, tuple[Array, Array]]:
        (last, before), (at, earlier) = trail
        # The lasso's path is a straight line for as long as its support stands.
        ahead = last + jnp.clip(divide(strength - at, at - earlier), 0, 4) * (last - before)
        theta = reg.clip(jnp.where(ahead * last > 0, ahead, 0))
        lane = replace(reg, strength=strength)
        gradient = times(theta, gram) - yx
        theta, _, settled = minimise(gram, lane, theta, gradient, goal, serial=serial)
        return Trail(jnp.stack([theta, last]), jnp.stack([strength, at])), (theta, settled)

    if serial:
        return jax.lax.scan(fit, trail, strengths)[1]
    return jax.vmap(partial(fit, trail))(strengths)[1]


def _entrywise_outputs(
    gram: Array, reg: Entrywise, theta: Array, gradient: Array, goal: Goal, *, serial: bool
) -> tuple[Array, Array, Array]:
    """Several outputs as one long row, or as independent rows where the Gram matrix is shared."""
    repeat = partial(jnp.tile, reps=len(gram) // theta.shape[1])
    reg = replace(
        reg, factors=repeat(reg.factors), lower=repeat(reg.lower), upper=repeat(reg.upper)
    )
    goal = goal._replace(spread=repeat(goal.spread))
    rows = theta.reshape(-1, 1, len(gram)), gradient.reshape(-1, 1, len(gram))
    ends = jax.lax.map(lambda row: minimise(gram, reg, row[0], row[1], goal, serial=serial), rows)
    return ends[0].reshape(theta.shape), ends[1].reshape(theta.shape), ends[2].all()


def _support_sizes(n: int, serial: bool) -> tuple[int, ...]:
    smaller = (64, 160, 256, 384, 512, 768, 1280, 2048) if serial else ()
    return (*(size for size in smaller if size < 0.9 * n), n)
