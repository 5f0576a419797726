"""The exact minimum of a quadratic plus an entrywise penalty, by Newton steps on its support.

Each turn lets in the coordinates that break the optimality conditions, solves on the support, and
drops those that reach zero or a bound. From a neighbouring λ that takes one or two turns, however
correlated the features are, where coordinate descent takes hundreds of epochs. J never rises.
"""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxreg.objective.arrays import Array, divide, namespace, while_loop
from jaxreg.objective.regularisers import Entrywise
from jaxreg.solvers.batched.supports import Supports
from jaxreg.solvers.certificate import STEP_LIMIT, Goal, Point
from jaxreg.solvers.linear import diagonal_of, jitter, times


class _Turn(NamedTuple):
    theta: Array
    gradient: Array
    residual: Array
    barred: Array  # coordinates that may not enter in this turn
    done: Array
    count: Array


def minimise(
    system: Supports,
    reg: Entrywise,
    theta: Array,
    gradient: Array,
    goal: Goal,
    most: int | None = None,
) -> Point:
    """From θ (…, outputs, n), where the quadratic has this gradient, in at `most` so many turns."""
    gram = system.gram
    xp, shape, size = namespace(theta, gram), theta.shape, gram.shape[-1]
    # Outputs that the Gram matrix couples form one long row; otherwise each is a row of its own.
    columns = np.arange(size) % shape[-1] if size > shape[-1] else slice(None)
    reg, rows = reg.take(columns), (*shape[:-2], -1, size)
    reg = replace(reg, strength=reg.strength + xp.zeros((*shape[:-2], 1, 1), theta.dtype))
    allowed = (goal.spread[..., columns] * xp.asarray(goal.residual)[..., None])[..., None, :]
    limit = xp.asarray(STEP_LIMIT**2 * goal.variance)[..., None, None]
    l1, l2, curvature = reg.l1, reg.l2, diagonal_of(gram)[..., None, :]
    floor, ceiling = xp.where(l1 > 0, 0, -np.inf), xp.where(l1 > 0, 0, np.inf)
    floor, ceiling = xp.maximum(reg.lower, floor), xp.minimum(reg.upper, ceiling)

    def advance(turn: _Turn) -> _Turn:
        theta, gradient, residual = turn[:3]
        entering = (abs(residual) > allowed) & ~turn.barred
        side = xp.where(theta == 0, -residual * entering, theta)
        lower, upper = xp.where(side < 0, reg.lower, floor), xp.where(side > 0, reg.upper, ceiling)
        free = (entering | ((lower < theta) & (theta < upper))) & ~turn.done
        step = -system.solve(l2, free, residual, limit == np.inf)

        aim = theta + step
        clipped = (aim < lower) | (aim > upper)
        if xp is np and not clipped.any():
            new, response, bold = aim, times(step, gram), True
        else:
            new, response, bold = _along_walls(gram, reg, theta, gradient, step, lower, upper)
        gradient = gradient + response
        residual = reg.residual(new, gradient, curvature)
        whole = ~clipped.any(axis=-1, keepdims=True)
        # The ridge that keeps a singular support solvable leaves this much of the step untaken.
        left = jitter(gram) * (curvature * step**2).sum(axis=-1, keepdims=True)
        done = whole & (left <= limit) & (abs(residual) <= allowed).all(axis=-1, keepdims=True)
        # What ran into a wall sits out a turn, and until a step gains much, so does the rest.
        stopped = clipped & (new == xp.where(step > 0, upper, lower))
        barred = ~whole & (stopped | ~(free | bold))
        return _Turn(new, gradient, residual, barred, turn.done | done, turn.count + 1)

    theta, gradient = theta.reshape(rows), gradient.reshape(rows)
    most = most or xp.where(xp.any(goal.final), 50 + 2 * size, 30 + size // 4)
    nobody = xp.zeros(theta.shape, bool)
    residual = reg.residual(theta, gradient, curvature)
    # An interpolated start has many tiny coordinates, each of which would take a turn to drop.
    stray = (l1 > 0) & (theta * residual > (curvature + l2) * theta**2) & (abs(residual) > allowed)
    if xp is jnp or stray.any():
        tidy = reg.clip(xp.where(stray, 0, theta))
        theta, gradient = tidy, gradient + times(tidy - theta, gram)
        residual = reg.residual(theta, gradient, curvature)
    done = (abs(residual) <= allowed).all(axis=-1, keepdims=True)
    if xp is np and done.any():
        done &= system.decrement(residual) <= limit
    start = _Turn(theta, gradient, residual, nobody, done & (xp is np), 0)
    end = while_loop(lambda turn: ~turn.done.all() & (turn.count < most), advance, start)
    return Point(end.theta.reshape(shape), end.gradient.reshape(shape), end.done.all(axis=(-2, -1)))


def _along_walls(
    gram: Array, reg: Entrywise, theta: Array, gradient: Array, step: Array, *walls: Array
) -> tuple[Array, Array, Array]:
    """The best of a few points on the clipped step, the gradient's change, and if it was the end.

    Stopping at the first wall always descends; going on along the walls usually gains more.
    """
    xp = namespace(theta, gram)
    wall = xp.where(step > 0, walls[1], walls[0])
    reach = xp.where(step != 0, divide(wall - theta, step), np.inf)
    first = xp.minimum(reach.min(axis=-1, keepdims=True), 1)
    shares = xp.asarray([1, 0.4, 0], theta.dtype).reshape(-1, *[1] * theta.ndim)
    lengths = xp.maximum(first, shares)
    trials = xp.where(lengths >= reach, wall, theta + lengths * step)
    moves = trials - theta
    responses = times(moves, gram)
    # J's change term by term, so that nothing large cancels.
    changes = moves * (gradient + responses / 2 + reg.l2 * (theta + moves / 2))
    changes = (changes + reg.l1 * (abs(trials) - abs(theta))).sum(axis=-1, keepdims=True)
    bold = changes[0] < xp.minimum(changes[2] / 2, 0)
    half = ~bold & (changes[1] < changes[2])

    def pick(options: Array) -> Array:
        return xp.where(bold, options[0], xp.where(half, options[1], options[2]))

    return pick(trials), pick(responses), bold
