"""The minimum of ½‖R·d‖² + g·d + penalty(θ + d), however singular RᵀR is.

Proximal point steps of growing length, each found by semi-smooth Newton on its dual (Li, Sun and
Toh, 2018). The dual has one unknown for each row of R, and lets any number of features in or out
at a step, where an active set would take them one by one. It runs on NumPy, for one lane.
"""

from collections.abc import Callable

import numpy as np

from jaxreg.objective.arrays import divide, safe_sqrt
from jaxreg.objective.regularisers import Regulariser, group_sums
from jaxreg.solvers.certificate import Goal, Point, violation
from jaxreg.solvers.linear import solve_positive

FIRST_REACH, LAST_REACH = 1e2, 1e10  # of a proximal step, over the inverse of the diagonal
MAX_TURNS = 20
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
    """From θ (outputs, n), where the quadratic has this gradient. R acts on all θ's entries."""
    diagonal = np.einsum("ij,ij->j", root, root).reshape(theta.shape).max(axis=0)
    # A dual this near leaves every residual well within the goal.
    near = (0.3 * goal.residual) ** 2 / max(divide(diagonal, goal.spread**2).max(), 1e-300)
    diagonal = np.where(
        diagonal > 0, diagonal, np.where(goal.spread > 0, 1e-12 * goal.spread**2, 1)
    )

    def excess(theta: np.ndarray, gradient: np.ndarray) -> float:
        return violation(reg.residual(theta, gradient, None), goal.spread, goal.residual)

    reach, missed = FIRST_REACH, excess(theta, gradient)
    for _ in range(MAX_TURNS):
        if missed <= 1:
            break
        pause()
        new, solved = _proximal_step(root, reg, theta, gradient, reach / diagonal, reach, near)
        slope = gradient + (root @ (new - theta).ravel() @ root).reshape(theta.shape)
        if not (left := excess(new, slope)) < missed and not solved:
            reach /= 5
        elif reach == LAST_REACH and left > 0.9 * missed:  # no minimum, or none within reach
            break
        else:
            theta, gradient, missed = new, slope, left
            reach = min(reach * (10 if solved else 1), LAST_REACH)
    return Point(theta, gradient, missed <= 1)


def _proximal_step(
    root: np.ndarray,
    reg: Regulariser,
    theta: np.ndarray,
    gradient: np.ndarray,
    steps: np.ndarray,
    reach: float,
    near: float,
) -> tuple[np.ndarray, bool]:
    """The minimum with ‖d‖²/2·steps added, where the dual is R·d; and whether it was reached."""
    dual, aim = np.zeros(len(root)), theta - steps * gradient
    point = reg.prox(aim, steps)
    for _ in range(MAX_NEWTON):
        move = point - theta
        slope, length = dual - root @ move.ravel(), np.vdot(move, move / steps)
        if slope @ slope <= max(min(near, 0.01 * length), 0.1 * length / reach, 1e-4 * near):
            return point, True
        change = -solve_positive(_dual_hessian(root, reg, point, steps), slope)
        push = (change @ root).reshape(theta.shape)
        # The dual is convex, so its slope along the step rises; its value would cancel.
        low, high, share, first = 0.0, 1.0, 1.0, slope @ change
        for _ in range(16):
            point = reg.prox(aim - share * steps * push, steps)
            rise = (dual + share * change) @ change - np.vdot(push, point - theta)
            if rise <= -0.3 * first and (share == 1 or rise >= 0.5 * first):
                break
            low, high = (low, share) if rise > 0 else (share, high)
            share = (
                (low * high) ** 0.5 if low else high * np.clip(first / (first - rise), 0.01, 0.5)
            )
        dual, aim = dual + share * change, aim - share * steps * push
    return point, False


def _dual_hessian(
    root: np.ndarray, reg: Regulariser, point: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """I + R·J·steps·Rᵀ, where J is the Jacobian of the proximal map that gave this point."""
    free = reg.inside(point)
    columns = np.flatnonzero(free.any(axis=0))
    if not len(columns):
        return np.eye(len(root))
    part, point, steps = reg.take(columns), point[:, columns], steps[columns]
    across, along, groups = part.bending(point)
    gains = free[:, columns] / (1 / steps + across)
    rows = root.reshape(len(root), *free.shape).take(columns, axis=2)
    half = (rows * gains**0.5).reshape(len(root), -1)
    hessian = half @ half.T + np.eye(len(root))
    if along is not None:  # a group is free along its own direction (Sherman and Morrison)
        weights = safe_sqrt(divide(across, group_sums(along**2 * gains / steps, groups)))
        leaders = np.unique(groups, return_index=True)[1]
        half = group_sums(rows * (gains * along * weights), groups)[:, 0, leaders]
        hessian += half @ half.T
    return hessian
