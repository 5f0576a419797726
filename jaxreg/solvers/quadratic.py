"""Minimise a quadratic plus a kinked penalty: the lasso, and each Newton step for other losses.

A compiled first-order descent finds the support, and usually the answer. Where it is slow, or its
answer cannot be shown to be near the optimum, exact steps finish the work.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.objective.arrays import Array, divide, like, namespace, while_loop
from jaxreg.objective.regularisers import Entrywise, Regulariser
from jaxreg.solvers import coordinate, proximal, support
from jaxreg.solvers.certificate import STEP_LIMIT, violation
from jaxreg.solvers.linear import times

MAX_TURNS = 40


class Goal(NamedTuple):
    spread: Array  # (n,) as in `violation`
    residual: Array  # the largest residual allowed, on features of unit variance
    variance: Array  # of η, weighted by curvature: the unit of the remaining step


class Point(NamedTuple):
    theta: Array
    gradient: Array  # of the quadratic
    settled: Array  # within the goal, and shown to be near the optimum


def descend(
    gram: Array, reg: Regulariser, theta: Array, gradient: Array, goal: Goal, *, serial: bool
) -> Point:
    """The first-order descent. `serial` allows scalar loops, which suit one lane on one core."""
    if not (serial and isinstance(reg, Entrywise)):
        excess = partial(_excess, reg, goal)
        theta, gradient = proximal.descend(gram, reg, theta, gradient, partial(excess, True))
        return Point(theta, gradient, excess(False, theta, gradient) <= 1)
    row_reg = _tiled(reg, len(gram))
    row_goal = goal._replace(spread=jnp.tile(goal.spread, len(gram) // len(goal.spread)))

    def row(theta: Array, gradient: Array) -> tuple[Array, ...]:
        excess = partial(_excess, row_reg, row_goal)
        end = coordinate.descend(gram, row_reg, theta, gradient, partial(excess, True))
        return end[0], end[1], excess(False, *end[:2])

    theta, gradient, excess = _each_row(row, gram, theta, gradient)
    return Point(theta, gradient, excess <= 1)


def settle(
    gram: Array, reg: Regulariser, point: Point, goal: Goal, again: Callable[[Array, Array], Point]
) -> Point:
    """Alternate exact steps with the descent (`again`) until the point has settled."""

    def turn(state: tuple[Point, Array]) -> tuple[Point, Array]:
        theta, gradient, _ = state[0]
        if isinstance(reg, Entrywise):
            exact = partial(support.finish, gram, _tiled(reg, len(gram)))
            theta, gradient, left = _each_row(exact, gram, theta, gradient)
        else:
            theta, gradient, left = like(theta, proximal.finish(gram, reg, theta, gradient))
        residual = reg.residual(theta, gradient, goal.spread**2)
        small = violation(residual, goal.spread, goal.residual) <= 1
        point = Point(theta, gradient, small & (left <= STEP_LIMIT**2 * goal.variance))
        if namespace(theta) is np:
            return point if point.settled else again(theta, gradient), state[1] + 1
        return jax.lax.cond(point.settled, lambda: point, lambda: again(theta, gradient)), state[1] + 1

    return while_loop(lambda state: ~state[0].settled & (state[1] < MAX_TURNS), turn, (point, 0))[0]


def minimise(
    gram: Array, reg: Regulariser, theta: Array, gradient: Array, goal: Goal, *, serial: bool
) -> Point:
    """Both, traced. Starting with the exact step leaves only one descent to compile."""
    again = partial(descend, gram, reg, goal=goal, serial=serial)
    return settle(gram, reg, Point(theta, gradient, jnp.array(False)), goal, again)


class Trail(NamedTuple):
    """The last two solutions on a path, the latest first, from which the next is foreseen."""

    thetas: Array
    strengths: Array

    def then(self, theta: Array, strength: Array) -> "Trail":
        xp = namespace(theta, self.thetas)
        return Trail(xp.stack([theta, self.thetas[0]]), xp.stack([strength, self.strengths[0]]))


@partial(jax.jit, static_argnames="serial")
def descend_path(
    gram: Array,
    yx: Array,
    reg: Regulariser,
    goal: Goal,
    strengths: Array,
    count: Array,
    trail: Trail,
    *,
    serial: bool,
) -> tuple[Point, Array]:
    """Descend on ½θGθ − θ·yx + penalty at the first `count` of some falling strengths.

    Also gives how many were done, since one after another they stop at the first unsettled one.
    """

    def fit(trail: Trail, strength: Array) -> Point:
        (last, before), (at, earlier) = trail
        # The lasso's path is a straight line for as long as its support stands.
        ahead = last + jnp.clip(divide(strength - at, at - earlier), 0, 4) * (last - before)
        theta = reg.clip(jnp.where(ahead * last > 0, ahead, 0))
        lane = replace(reg, strength=strength)
        return descend(gram, lane, theta, times(theta, gram) - yx, goal, serial=serial)

    if not serial:
        return jax.vmap(partial(fit, trail))(strengths), count

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        i, points, trail, _ = state
        point = fit(trail, strengths[i])
        points = jax.tree.map(lambda all, one: all.at[i].set(one), points, point)
        return i + 1, points, trail.then(point.theta, strengths[i]), point.settled

    blank = jnp.zeros((len(strengths), *yx.shape), yx.dtype)
    start = (0, Point(blank, blank, jnp.zeros(len(strengths), bool)), trail, True)
    done, points, _, _ = jax.lax.while_loop(lambda s: (s[0] < count) & s[3], advance, start)
    return points, done


@partial(jax.jit, static_argnames="serial")
def descend_lanes(
    gram: Array, reg: Regulariser, lanes: tuple[Any, ...], count: Array, *, serial: bool
) -> Point:
    """Descend for the first `count` lanes of (strength, lower, upper, θ, gradient, goal)."""

    def fit(strength: Array, lower: Array, upper: Array, *rest: Any) -> Point:
        lane = replace(reg, strength=strength, lower=lower, upper=upper)
        return descend(gram, lane, *rest, serial=serial)

    if not serial:
        return jax.vmap(fit)(*lanes)

    def advance(i: Array, points: Point) -> Point:
        point = fit(*jax.tree.map(lambda all: all[i], lanes))
        return jax.tree.map(lambda all, one: all.at[i].set(one), points, point)

    return jax.lax.fori_loop(0, count, advance, Point(*lanes[3:5], lanes[0] < 0))


def _excess(reg: Regulariser, goal: Goal, hopeful: bool, theta: Array, gradient: Array) -> Array:
    """The residual, or a bound on the remaining step, over what is allowed: whichever is more.

    If `hopeful`, a bound that more descent will not bring within reach is left to an exact step.
    """
    residual = reg.residual(theta, gradient, goal.spread**2)
    excess = violation(residual, goal.spread, goal.residual)
    # The duality gap: shrinking the dual point by `pull` makes it feasible.
    pull = reg.pull(residual).max() if reg.selects else jnp.inf
    gap = jnp.where(pull < 1, 2 * pull * reg.value(theta) / goal.variance + pull**2, jnp.inf)
    gap = jnp.where(goal.variance < jnp.inf, gap / STEP_LIMIT**2, 0)
    return jnp.maximum(excess, jnp.where(gap < 1e3 * excess, gap, 0) if hopeful else gap)


def _tiled(reg: Entrywise, size: int) -> Entrywise:
    """For all the outputs that one Gram matrix couples, as one long row."""
    n = len(reg.factors)
    return reg if size == n else reg.take(np.arange(size) % n)


def _each_row(work: Any, gram: Array, theta: Array, gradient: Array) -> tuple[Array, ...]:
    """Outputs that share a Gram matrix are independent under an entrywise penalty."""
    rows = theta.reshape(-1, 1, len(gram)), gradient.reshape(-1, 1, len(gram))
    if namespace(theta) is jnp and len(rows[0]) > 1:
        ends = jax.lax.map(lambda row: work(*row), rows)
    else:
        ends = [namespace(theta).stack(part) for part in zip(*map(work, *rows), strict=True)]
    return ends[0].reshape(theta.shape), ends[1].reshape(theta.shape), ends[2].max()
