"""The minimum of ½‖R·d‖² + g·d + penalty(θ + d), however singular RᵀR is.

Proximal point steps of growing length, each found by semi-smooth Newton on its dual (Li, Sun and
Toh, 2018). The dual has one unknown for each row of R, and lets any number of features in or out
at a step, where an active set would take them one by one. It runs on NumPy, for one lane.
"""

from collections.abc import Callable

import numpy as np

from jaxreg.objective.regularisers import Regulariser
from jaxreg.solvers.certificate import STEP_LIMIT, Goal, Point, violation
from jaxreg.solvers.linear import solve_positive

FIRST_REACH, LAST_REACH = 1e2, 1e10  # of a proximal step, over the inverse of the diagonal
MAX_TURNS = 40
MAX_NEWTON = 25  # steps in a turn


def root_of(gram: np.ndarray) -> np.ndarray:
    """An R with RᵀR = gram, and as many rows as its rank."""
    from scipy.linalg.lapack import dpstrf

    lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    factor, order, rank, _ = dpstrf(gram / np.outer(lengths, lengths), overwrite_a=True)
    root = np.zeros((max(rank, 1), len(gram)))
    root[:rank, order - 1] = np.triu(factor[:rank])
    return root * np.where(lengths < np.inf, lengths, 0)


def minimise(
    root: np.ndarray,
    reg: Regulariser,
    theta: np.ndarray,
    gradient: np.ndarray,
    goal: Goal,
    pause: Callable[[], None],
) -> Point:
    """From θ (outputs, n), where the quadratic has this gradient. R acts on θ's entries in a row."""
    diagonal = np.einsum("ij,ij->j", root, root).reshape(theta.shape).max(axis=0)
    diagonal = reg.pool(np.maximum(diagonal, 1e-12 * diagonal.max() * (diagonal == 0)))
    diagonal = np.where(diagonal > 0, diagonal, 1)

    def excess(theta: np.ndarray, gradient: np.ndarray) -> float:
        return violation(reg.residual(theta, gradient, None), goal.spread, goal.residual)

    reach, missed = FIRST_REACH, excess(theta, gradient)
    for _ in range(MAX_TURNS):
        if missed <= 1 and not goal.final:
            break
        pause()
        new, solved = _proximal_step(root, reg, theta, gradient, reach / diagonal)
        moved = root @ (new - theta).ravel()
        # A small residual can hide a long way along a flat valley, which only a long step shows.
        if (
            missed <= 1
            and reach >= LAST_REACH / 100
            and moved @ moved <= STEP_LIMIT**2 * goal.variance
        ):
            return Point(theta, gradient, True)
        slope = gradient + (moved @ root).reshape(theta.shape)
        if not solved and not excess(new, slope) < missed:
            reach /= 5
            continue
        if missed > 1 or moved @ moved > STEP_LIMIT**2 * goal.variance:
            theta, gradient, missed = new, slope, excess(new, slope)
        reach = min(reach * (1000 if missed <= 1 else 10 if solved else 1), LAST_REACH)
    return Point(theta, gradient, missed <= 1 and not goal.final)


def _proximal_step(
    root: np.ndarray, reg: Regulariser, theta: np.ndarray, gradient: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, bool]:
    """The minimum with ‖d‖²/2·steps added, where the dual is R·d; and whether it was reached."""
    dual, aim = np.zeros(len(root)), theta - steps * gradient
    point = reg.prox(aim, steps)
    for _ in range(MAX_NEWTON):
        move = point - theta
        slope = dual - root @ move.ravel()
        if slope @ slope <= 0.01 * np.vdot(move, move / steps):
            return point, True
        change = -solve_positive(_dual_hessian(root, reg, point, steps), slope)
        push = (change @ root).reshape(theta.shape)
        # The dual is convex, so its slope along the step rises; its value would cancel.
        low, high, length, first = 0.0, 1.0, 1.0, slope @ change
        for _ in range(30):
            point = reg.prox(aim - length * steps * push, steps)
            rise = (dual + length * change) @ change - np.vdot(push, point - theta)
            if rise <= -0.1 * first and (length == 1 or rise >= 0.5 * first):
                break
            low, high = (low, length) if rise > 0 else (length, high)
            length = (low * high) ** 0.5 if low else high / 8
        dual, aim = dual + length * change, aim - length * steps * push
    return point, False


def _dual_hessian(
    root: np.ndarray, reg: Regulariser, point: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """I + R·J·steps·Rᵀ, where J is the Jacobian of the proximal map that gave this point."""
    free = reg.inside(point)
    columns = np.flatnonzero(free.any(axis=0))
    if not len(columns):
        return np.eye(len(root))
    rows = root.reshape(len(root), *point.shape).take(columns, axis=2)
    rows *= free[:, columns] * steps[columns] ** 0.5
    bending = reg.take(columns).bending(point[:, columns])
    # J has the eigenvalues 1 and 1/(1 + step·steepest), so its root is as simple.
    shrink = 1 - (1 + steps[columns] * bending.steepest) ** -0.5
    if shrink.any():
        rows -= bending.times(rows) * (shrink / np.where(shrink > 0, bending.steepest, 1))
    rows = rows.reshape(len(root), -1)
    return rows @ rows.T + np.eye(len(root))
