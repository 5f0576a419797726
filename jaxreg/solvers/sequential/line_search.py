"""How far to go along a step, and what to do if that proves too far."""

import math

from jaxreg.solvers.sequential import face, hessian
from jaxreg.solvers.sequential.columns import times
from jaxreg.solvers.sequential.compilation import kernel
from jaxreg.solvers.sequential.state import (
    BEFORE,
    NOW,
    SHARE,
    Columns,
    Floats,
    Lane,
    Model,
    Record,
    Scratch,
)
from jaxreg.solvers.sequential.vectors import add, clear, copy, dot, fill, triple_dot

LONGEST_STEP = 2.0  # as a root mean square in η's unit, where the loss's curvature may change
SUFFICIENT = 0.1  # of the fall in J that a linear loss would give
NEARLY_WHOLE = 0.6  # a step that ends on an edge is taken whole if its best length is above this
MOST_HALVINGS = 40
# Levenberg-Marquardt damping, relative to the bias-only model's curvature. It rises after a step
# that went too far, and falls after any other.
LEAST_DAMPING, DAMPING_RATE = 1e-5, 4.0


@kernel
def take_step(
    X: Columns, model: Model, lane: Lane, step: Floats, on_edge: bool, scratch: Scratch
) -> None:
    """Minimise J's quadratic model along the step, with the rows' present curvature."""
    state, w, strength = lane.state, len(step), lane.fits[lane.state.index].strength
    penalty, edges, theta, gradient = lane.penalty, lane.face, lane.theta[NOW], lane.gradient[NOW]
    trial, amounts, radial = scratch.trial[:w], scratch.amounts[:w], scratch.sums[0]
    row_step, shared = scratch.row_step, scratch.vectors[0][: X.length]

    if state.factored:  # conjugate gradients have the change in η already
        clear(row_step)
        times(X, lane.features, step, row_step, scratch.slots)
    curvature = hessian.along(scratch.curvature, model.coupled, lane.weights, row_step, shared)
    face.times_curvature(penalty, edges, model.grouped, step, amounts, radial)
    length = max(-face.slope(edges, step), 0.0) / max(curvature + dot(step, amounts), 1e-300)
    if on_edge and length > NEARLY_WHOLE:
        length = 1.0
    if not model.quadratic:
        square = 0.0
        for output in range(len(row_step)):
            square += triple_dot(row_step[output], row_step[output], lane.weights[SHARE])
        length = min(length, LONGEST_STEP * state.unit * math.sqrt(len(row_step) / square))

    for _ in range(MOST_HALVINGS):
        met = face.project(penalty, edges, model.grouped, theta, length, step, trial, radial)
        state.descent = face.linear_change(
            penalty, strength, model.grouped, theta, gradient, trial, scratch.sums
        )
        moved, share, second = row_step, length, length * length * curvature
        if met:  # only the few columns that were stopped need another product
            moved, share = scratch.row_trial, 1.0
            for slot in range(w):
                value = trial[slot]
                stopped = value == edges[slot].low or value == edges[slot].high or value == 0
                amounts[slot] = value - theta[slot] - length * step[slot] if stopped else 0.0
            for output in range(len(moved)):
                fill(moved[output], 0.0)
                add(moved[output], length, row_step[output])
            times(X, lane.features, amounts, moved, scratch.slots)
            second = hessian.along(scratch.curvature, model.coupled, lane.weights, moved, shared)
        if not (met or model.grouped) or _falls_enough(state.descent, second):
            break
        length /= 2
        if model.grouped:  # which have no active-set method to stop a step that nothing bounds
            _damp(state)

    state.steps += 1
    if not -math.inf < state.descent < 0:
        state.descent = 0.0
        _damp(state)
        return
    for output in range(len(moved)):
        add(lane.eta[output], share, moved[output])
    copy(lane.theta[BEFORE], theta[:w])
    copy(lane.gradient[BEFORE], gradient[:w])
    copy(theta, trial)


@kernel
def retreats(state: Record, fit: Record, thetas: Floats, gradients: Floats) -> bool:
    """If the last move went too far, go back to about where J's slope along it is zero.

    The gradients at its two ends give J's change by the trapezoid rule, so J is never computed.
    """
    theta, before, curvature = thetas[NOW], thetas[BEFORE], 0.0
    if state.descent < 0:
        for slot in range(state.slots):
            change = gradients[NOW, slot] - gradients[BEFORE, slot]
            curvature += (theta[slot] - before[slot]) * change
        if _falls_enough(state.descent, curvature):
            state.damping /= DAMPING_RATE if state.damping > LEAST_DAMPING**2 else math.inf
            return False
        share = -state.descent / curvature
        share = min(share, 0.5) if share > 0.1 else 0.1
        for slot in range(state.slots):
            theta[slot] = before[slot] + share * (theta[slot] - before[slot])
        state.descent *= share
        _damp(state)
    elif state.steps == 0 and state.known > 1 and not fit.optimality < 1:
        copy(theta, before[: state.slots])  # the prediction is worse than the bias-only model
    else:
        return False
    state.hessian_debt, state.secants, state.steps = math.inf, 0, state.steps + 1
    return True


@kernel
def _damp(state: Record) -> None:
    state.damping = min(max(DAMPING_RATE * state.damping, LEAST_DAMPING), 1.0)


@kernel
def _falls_enough(descent: float, curvature: float) -> bool:
    return descent + curvature / 2 <= SUFFICIENT * descent
