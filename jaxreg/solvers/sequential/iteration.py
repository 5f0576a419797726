"""One round: each lane takes in the loss's derivatives, and moves to its next point."""

import math

from jaxreg.solvers.sequential import (
    conjugate,
    direction,
    face,
    hessian,
    line_search,
    metric,
    prediction,
)
from jaxreg.solvers.sequential.columns import sums, times
from jaxreg.solvers.sequential.compilation import entry_point, kernel
from jaxreg.solvers.sequential.state import (
    NOW,
    Columns,
    Floats,
    Lane,
    Model,
    Record,
    Records,
    Scratch,
)
from jaxreg.solvers.sequential.vectors import add, clear, copy

MOST_STEPS, MOST_PRODUCTS = 200, 5000  # for one fit, before it is left to the fallback
# A quadratic loss needs no new derivatives, so it goes on for up to so many multiply-adds: about a
# tenth of a second, after which Ctrl-C is heard.
LONGEST_ROUND = 500_000_000
# Without a factor, how many times longer than its diagonal suggests the remaining step may be.
DIAGONAL_MARGIN = 1e3


@entry_point
def advance(
    X: Columns, model: Model, lanes: Lane, first: Floats, second: Floats, scratch: Scratch
) -> int:
    """Give the number of lanes that have fits left.

    `first` and `second` (lanes, K, m) are the loss's derivatives in η, times the rows' weights.
    """
    busy = 0
    for number in range(len(lanes.state)):
        state = lanes.state[number]
        w = state.slots
        lane = Lane(
            state,
            lanes.fits[number],
            lanes.features[number][:w],
            lanes.penalty[number][:w],
            lanes.face[number][:w],
            lanes.theta[number],
            lanes.gradient[number],
            lanes.secants[number],
            lanes.weights[number],
            lanes.eta[number],
            lanes.lagged[number],
            lanes.hessian[number],
            lanes.factor[number],
            lanes.order[number],
            lanes.solutions[number],
            lanes.row_gradients[number],
        )
        repeats = 1 + model.quadratic * LONGEST_ROUND // (X.length * (1 + w) * len(lanes.state))
        while repeats and state.index < state.stop:
            if state.steps >= 0:
                _take_derivatives(model, first[number], second[number], lane.eta, scratch)
            if state.steps < 0 or _iterate(X, model, lane, scratch):
                _restart(X, model, lane, scratch)
            repeats -= 1
        busy += state.index < state.stop
    return busy


@kernel
def _iterate(X: Columns, model: Model, lane: Lane, scratch: Scratch) -> bool:
    """Take a step from the present point, unless it is a solution or the last step went too far.

    True means that η has not followed θ.
    """
    state, fit, w = lane.state, lane.fits[lane.state.index], lane.state.slots
    theta, gradient, step = lane.theta[NOW][:w], lane.gradient[NOW][:w], scratch.step[:w]
    sums(X, lane.features, scratch.row_gradient, gradient, scratch.slots)
    if model.grouped:
        face.group_residuals(lane.penalty, fit, state, theta, gradient, lane.face, scratch.sums)
    else:
        face.entry_residuals(lane.penalty, fit, theta, gradient, lane.face)
    small = face.measure(lane.penalty, fit, state, theta, lane.face)
    exhausted = state.steps >= MOST_STEPS or state.products >= MOST_PRODUCTS
    if not (small or exhausted) and line_search.retreats(state, fit, lane.theta, lane.gradient):
        return True
    if state.factored and state.descent < 0:
        direction.remember_secant(lane, model.grouped, scratch.sums[0])

    metric.update(X, model, lane, small, scratch)
    on_edge = state.factored and direction.find(lane, model.grouped, step, scratch)
    fit.settled = small and (
        fit.optimality <= face.ROUNDING
        or _decrement(state, lane.face, lane.penalty, step)
        <= hessian.mean(scratch.curvature, model.coupled, lane.weights)
        * (fit.step_limit * state.unit) ** 2
    )
    ended = fit.settled or exhausted or not fit.optimality < math.inf
    if not (state.factored or ended):
        conjugate.solve(X, model, lane, step, scratch)
    if not ended:
        line_search.take_step(X, model, lane, step, on_edge, scratch)
        return False

    copy(lane.solutions[state.index], theta)
    for output in range(lane.row_gradients.shape[1]):
        copy(lane.row_gradients[state.index][output], scratch.row_gradient[output])
    # The step that proved convergence is paid for, and makes a better point to predict from.
    if fit.settled and state.factored and fit.step_limit < math.inf:
        radial = scratch.sums[0]
        face.project(lane.penalty, lane.face, model.grouped, theta, 1.0, step, theta, radial)
    state.known *= fit.settled
    prediction.remember_solution(model, state, fit.strength, lane.theta)
    if not state.factored:
        state.usual_products = (3 * state.usual_products + state.products + 3) // 4
    state.index, state.steps = state.index + 1, -1
    return state.index < state.stop


@kernel
def _restart(X: Columns, model: Model, lane: Lane, scratch: Scratch) -> None:
    """Go to the start of a fit if one is due, and find η afresh, so that no rounding adds up."""
    state = lane.state
    if state.steps < 0:
        state.steps, state.descent, state.secants, state.products = 0, 0.0, 0, 0
        if state.known:
            step, weights = scratch.step[: state.slots], scratch.multipliers[0]
            prediction.extrapolate(model, lane, step, weights, scratch.sums[0])
    clear(lane.eta)
    times(X, lane.features, lane.theta[NOW], lane.eta, scratch.slots)


@kernel
def _take_derivatives(
    model: Model, first: Floats, second: Floats, eta: Floats, scratch: Scratch
) -> None:
    for output in range(len(eta)):
        gradient, curvature = scratch.row_gradient[output], scratch.curvature[output]
        slopes, bends, at = first[output], second[output], eta[output]
        for i in range(len(gradient)):
            gradient[i] = slopes[i] + bends[i] * at[i] if model.quadratic else slopes[i]
        for i in range(len(curvature)):
            curvature[i] = bends[i]
        if model.coupled:
            add(curvature, 1.0, gradient)


@kernel
def _decrement(state: Record, face: Records, penalty: Records, step: Floats) -> float:
    """Newton's decrement: the remaining step's squared length under the Hessian, or about that."""
    result = 0.0
    for slot in range(len(face)):
        own, term = face[slot], penalty[slot]
        if state.factored:
            result -= own.residual * step[slot]
        elif own.residual != 0:
            least = own.curvature if term.l2 > 0 else 0.0  # which the L2 share guarantees
            if term.l1 > 0 or term.l2 == 0:
                least += own.diagonal / DIAGONAL_MARGIN
            result += own.residual * own.residual / least
    return result
