"""Newton's step without its matrix: conjugate gradients on the face that a proximal step finds.

θ is (outputs, 1 + n), bias first. Faces change size at every step, so this runs on NumPy.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxreg.objective.regularisers import Regulariser

Product = Callable[[np.ndarray], np.ndarray]


class Step(NamedTuple):
    trial: np.ndarray
    decrement: float  # the step's squared length under the Hessian
    slack: float  # how many times longer it is than the diagonal alone would make it
    solved: bool


def proximal_point(
    reg: Regulariser, theta: np.ndarray, gradient: np.ndarray, diagonal: np.ndarray
) -> np.ndarray:
    """The minimum of J if the Hessian were its diagonal."""
    point = theta - gradient / diagonal
    point[:, 1:] = reg.prox(point[:, 1:], 1 / diagonal[..., 1:])
    return point


def newton_step(
    hessian: Product,
    diagonal: np.ndarray,
    reg: Regulariser,
    theta: np.ndarray,
    gradient: np.ndarray,
    *,
    movable: np.ndarray,
    damping: float,
    allowed: np.ndarray,
    most: int,
) -> Step:
    """A semi-smooth Newton step, with at `most` so many products to bring residuals to `allowed`.

    `damping` adds that multiple of the diagonal. Much of it leaves a short proximal gradient
    step, which must descend.
    """
    target = proximal_point(reg, theta, gradient * movable, (1 + damping) * diagonal)
    coefs, free = target[:, 1:], np.broadcast_to(movable, theta.shape).copy()
    free[:, 1:] &= reg.inside(coefs)
    bending = reg.bending(coefs)

    def product(move: np.ndarray) -> np.ndarray:
        response = hessian(move) + damping * diagonal * move
        response[:, 1:] += bending.times(move[:, 1:])
        return response * free

    # What leaves the face goes to its kink or bound, and the rest is solved for around that.
    forced, slope = (target - theta) * ~free, gradient.copy()
    slope[:, 1:] = reg.residual(coefs, gradient[:, 1:], None) + bending.times(theta[:, 1:] - coefs)
    right = -slope * free - (product(forced) if forced.any() else 0)
    full = (1 + damping) * diagonal * np.ones_like(theta)
    full[:, 1:] += bending.diagonal
    move, left = _conjugate_gradients(product, right, 1 / full, allowed, most)

    trial = np.where(free, theta + move, target)
    trial[:, 1:] = reg.stop_at_kinks(coefs, trial[:, 1:])
    decrement = np.vdot(move, right - left)
    slack = np.vdot(move, full * move) / decrement if decrement > 0 else 1.0
    solved = bool((abs(left) <= allowed).all())
    return Step(trial, decrement + np.vdot(forced, full * forced), slack, solved)


def _conjugate_gradients(
    product: Product, right: np.ndarray, inverse: np.ndarray, allowed: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """The solution, and what is left of `right`. `inverse` is a diagonal preconditioner."""
    solution, left = np.zeros_like(right), right.copy()
    direction = inverse * left
    energy = np.vdot(left, direction)
    for _ in range(most):
        response = product(direction)
        curvature = np.vdot(direction, response)
        if not curvature > 0:
            break
        solution += energy / curvature * direction
        left -= energy / curvature * response
        if (abs(left) <= allowed).all():
            break
        guess = inverse * left
        before, energy = energy, np.vdot(left, guess)
        direction *= energy / before
        direction += guess
    return solution, left
