"""The exact minimum over the support, for an entrywise penalty.

On NumPy it factorises only the support; traced, it masks the rest.
"""

import numpy as np

from jaxreg.objective.arrays import Array, divide, dot, namespace, while_loop
from jaxreg.objective.regularisers import Entrywise
from jaxreg.solvers.linear import positive_solver


def finish(gram: Array, reg: Entrywise, theta: Array, gradient: Array) -> tuple[Array, Array, Array]:
    """Newton steps that drop each coordinate as it reaches zero or a bound.

    θ and the quadratic's gradient are (1, n). They come back with the squared length, in the
    Gram matrix's norm, of the step that rounding has left.
    """
    if namespace(theta, gram) is not np:
        return _descend(gram, reg, theta, gradient)
    index = np.flatnonzero(_walls(reg, theta)[2])
    if not len(index):
        return theta, gradient, np.zeros(())
    rows, part = gram[index], theta[:, index]
    end, _, left = _descend(rows.take(index, axis=1), reg.take(index), part, gradient[:, index])
    theta = theta.copy()
    theta[:, index] = end
    return theta, gradient + (end - part) @ rows, left


def _walls(reg: Entrywise, theta: Array) -> tuple[Array, Array, Array]:
    """The box in which the penalty is smooth, and the coordinates strictly inside it."""
    xp, kinked = namespace(theta), reg.l1 > 0
    lower = xp.where(kinked & (theta >= 0), xp.maximum(reg.lower, 0), reg.lower)
    upper = xp.where(kinked & (theta <= 0), xp.minimum(reg.upper, 0), reg.upper)
    return lower, upper, ((lower < theta) & (theta < upper))[0]


def _descend(gram: Array, reg: Entrywise, theta: Array, gradient: Array) -> tuple[Array, ...]:
    xp = namespace(theta, gram)
    hessian = gram + xp.diag(reg.l2)

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        theta, gradient, _, _, turn = state
        lower, upper, inside = _walls(reg, theta)
        solve = positive_solver(hessian * xp.outer(inside, inside))
        step = -solve(reg.slope(theta, gradient)[0] * inside)

        wall = xp.where(step > 0, upper, lower)
        reach = xp.where(step != 0, divide(wall - theta, step), np.inf)
        first = xp.minimum(reach.min(), 1)
        # Stopping at the first wall always descends; going on along the walls usually gains more.
        lengths = xp.maximum(first, xp.asarray([0, 0.25, 0.5, 1], theta.dtype))[:, None]
        trials = xp.where(lengths >= reach, wall, theta + lengths * step)
        responses = dot(trials - theta, gram)
        changes = reg.change(theta, gradient, (trials - theta)[:, None], responses[:, None])
        best, valid = changes.argmin(), xp.isfinite(changes).all()
        theta = xp.where(valid, trials[best], theta)
        gradient = xp.where(valid, gradient + responses[best], gradient)
        slope = reg.slope(theta, gradient)[0] * inside
        left = xp.where(valid, abs(dot(slope, solve(slope))), np.inf)
        return theta, gradient, left, valid & (first < 1), turn + 1

    start = (theta, gradient, xp.zeros((), theta.dtype), True, 0)
    return while_loop(lambda state: state[3] & (state[4] <= len(gram)), advance, start)[:3]
