"""The penalty as a step meets it: J's residual, the face on which J is smooth, and its edges."""

import math

from jaxreg.solvers.sequential.compilation import kernel
from jaxreg.solvers.sequential.state import Floats, Record, Records
from jaxreg.solvers.sequential.vectors import clear, fill

ROUNDING = 1e-13  # an optimality that leaves no step to take
# A group's curvature is infinite at zero. One that enters is given that of so small a norm,
# relative to a gradient step.
ENTERING_NORM = 1e-4


@kernel
def entry_residuals(
    penalty: Records, fit: Record, theta: Floats, gradient: Floats, face: Records
) -> None:
    """For the elastic net, whose face keeps each coefficient's sign."""
    for slot in range(len(face)):
        term, own, value = penalty[slot], face[slot], theta[slot]
        l1, l2 = fit.strength * term.l1, fit.strength * term.l2
        derivative = gradient[slot] + l2 * value
        derivative += math.copysign(l1, value) if value != 0 else -min(max(derivative, -l1), l1)
        side = value if value != 0 else -derivative
        own.low = max(term.lower, 0.0) if l1 > 0 and side >= 0 else term.lower
        own.high = min(term.upper, 0.0) if l1 > 0 and side <= 0 else term.upper
        own.residual, own.curvature = _feasible(term, value, derivative), l2


@kernel
def group_residuals(
    penalty: Records,
    fit: Record,
    state: Record,
    theta: Floats,
    gradient: Floats,
    face: Records,
    squares: Floats,
) -> None:
    """For the group lasso, whose face is the groups that are not zero or are about to leave it."""
    of_theta, of_gradient, of_spread = squares[0], squares[1], squares[2]
    clear(squares)
    for slot in range(len(face)):
        term = penalty[slot]
        derivative = _feasible(term, theta[slot], gradient[slot])
        of_theta[term.group] += theta[slot] * theta[slot]
        of_spread[term.group] += term.spread * term.spread
        of_gradient[term.group] += derivative * derivative
    for slot in range(len(face)):
        term, own, value = penalty[slot], face[slot], theta[slot]
        l1, norm = fit.strength * term.l1, math.sqrt(of_theta[term.group])
        force = math.sqrt(of_gradient[term.group])
        own.low, own.high = term.lower, term.upper
        if l1 == 0 or norm != 0:
            own.direction = value / norm if l1 > 0 else 0.0
            own.curvature = l1 / norm if l1 > 0 else 0.0
            own.residual = _feasible(term, value, gradient[slot] + l1 * own.direction)
        elif not force <= l1:  # or NaN, which must reach the residual
            own.direction = -_feasible(term, value, gradient[slot]) / force
            own.curvature = state.base_curvature * of_spread[term.group] / ENTERING_NORM
            own.residual = (l1 - force) * own.direction
        else:
            own.residual = own.low = own.high = own.direction = own.curvature = 0.0


@kernel
def _feasible(term: Record, value: float, derivative: float) -> float:
    blocked = (value <= term.lower and derivative > 0) or (value >= term.upper and derivative < 0)
    return 0.0 if blocked else derivative


@kernel
def measure(penalty: Records, fit: Record, state: Record, theta: Floats, face: Records) -> bool:
    """Note the optimality, and say if it is small. What has no cause to move leaves the face.

    Far down a path the penalty itself is below `tol`, so residuals must be small beside it too.
    """
    worst, small, share = 0.0, True, math.sqrt(fit.tol) * fit.strength
    for slot in range(len(face)):
        term, own = penalty[slot], face[slot]
        size, unit = abs(own.residual), state.gradient_scale * term.spread
        if not size <= worst * unit:
            worst = size / unit if worst == worst else worst  # NaN stays
        if term.l1 > 0:
            small &= size <= max(share * term.l1, ROUNDING * unit)
        if size <= ROUNDING * unit and not own.low < theta[slot] < own.high:
            own.low = own.high = theta[slot]
            own.residual = 0.0
    fit.optimality = worst
    return small and worst <= fit.tol


@kernel
def slope(face: Records, step: Floats) -> float:
    """J's derivative along a step on the face."""
    result = 0.0
    for slot in range(len(face)):
        result += face[slot].residual * step[slot]
    return result


@kernel
def project(
    penalty: Records,
    face: Records,
    grouped: bool,
    theta: Floats,
    length: float,
    step: Floats,
    trial: Floats,
    radial: Floats,
) -> bool:
    """trial = θ + length·step, stopped at the face's edges; and whether it met any."""
    met = False
    for slot in range(len(face)):
        own, move = face[slot], length * step[slot]
        below, above = own.low - theta[slot], own.high - theta[slot]
        trial[slot] = (
            own.low if move <= below else own.high if move >= above else theta[slot] + move
        )
        met |= move < below or move > above
    if grouped:  # a group stops at zero if it would pass it
        fill(radial[: len(face)], 0.0)
        for slot in range(len(face)):
            radial[penalty[slot].group] += face[slot].direction * trial[slot]
        for slot in range(len(face)):
            if radial[penalty[slot].group] < 0:
                trial[slot], met = 0.0, True
    return met


@kernel
def times_curvature(
    penalty: Records, face: Records, grouped: bool, move: Floats, result: Floats, radial: Floats
) -> None:
    """The penalty's Hessian times a move. A group's norm does not curve along its own direction."""
    for slot in range(len(face)):
        result[slot] = face[slot].curvature * move[slot]
    if grouped:
        fill(radial[: len(face)], 0.0)
        for slot in range(len(face)):
            radial[penalty[slot].group] += face[slot].direction * result[slot]
        for slot in range(len(face)):
            result[slot] -= face[slot].direction * radial[penalty[slot].group]


@kernel
def linear_change(
    penalty: Records,
    strength: float,
    grouped: bool,
    theta: Floats,
    gradient: Floats,
    trial: Floats,
    squares: Floats,
) -> float:
    """J's change from θ to the trial, were the loss linear. Term by term, little cancels."""
    change, before, after = 0.0, squares[0][: len(penalty)], squares[1][: len(penalty)]
    if grouped:
        fill(before, 0.0)
        fill(after, 0.0)
        for slot in range(len(penalty)):
            before[penalty[slot].group] += theta[slot] * theta[slot]
            after[penalty[slot].group] += trial[slot] * trial[slot]
    for slot in range(len(penalty)):
        term, old, new = penalty[slot], theta[slot], trial[slot]
        if new != old:
            norms = abs(old) + abs(new)
            if grouped:
                norms = math.sqrt(before[term.group]) + math.sqrt(after[term.group])
            derivative = strength * (old + new) * (term.l1 / norms + term.l2 / 2)
            change += (new - old) * (gradient[slot] + derivative)
    return change
