"""Where the next fit starts: on a polynomial through the latest solutions."""

import math

from jaxreg.solvers.sequential import face
from jaxreg.solvers.sequential.compilation import kernel
from jaxreg.solvers.sequential.state import (
    BEFORE,
    HISTORY,
    LATEST,
    NOW,
    Floats,
    Lane,
    Model,
    Record,
)
from jaxreg.solvers.sequential.vectors import add, copy, fill

MOST_GAIN = 70.0  # the sum of the weights' sizes; more means that the grid is too uneven


@kernel
def remember_solution(model: Model, state: Record, strength: float, theta: Floats) -> None:
    """The present point becomes the latest in the history."""
    now, latest, kinked = theta[NOW][: state.slots], theta[LATEST], False
    for slot in range(len(now)):
        kinked |= (now[slot] == 0) != (latest[slot] == 0)
    for age in range(HISTORY - 1, 0, -1):
        copy(theta[LATEST + age], theta[LATEST + age - 1][: len(now)])
        state.abscissae[age] = state.abscissae[age - 1]
    copy(latest, now)
    state.abscissae[0] = _abscissa(model, strength)
    # A curve through a kink predicts worse than a line does.
    state.known = min(state.known + 1, 2 if kinked else HISTORY)


@kernel
def extrapolate(model: Model, lane: Lane, step: Floats, weights: Floats, radial: Floats) -> None:
    """From the latest solution to the fit under way, within the face that it had."""
    state, theta = lane.state, lane.theta
    at, count = _abscissa(model, lane.fits[state.index].strength), state.known
    while not _lagrange(state, at, weights[:count]) <= MOST_GAIN:
        count -= 1
    latest = theta[LATEST][: len(step)]
    fill(step, 0.0)
    for age in range(1, count):
        add(step, weights[age], theta[LATEST + age][: len(step)])
        add(step, -weights[age], latest)
    copy(theta[BEFORE], latest)
    face.project(lane.penalty, lane.face, model.grouped, latest, 1.0, step, theta[NOW], radial)


@kernel
def _abscissa(model: Model, strength: float) -> float:
    """The lasso's path is straight in λ between kinks. Others are smoother in its logarithm."""
    return strength if model.quadratic and not model.smooth else math.log(strength)


@kernel
def _lagrange(state: Record, at: float, weights: Floats) -> float:
    """Fill in the latest solutions' weights, and give the sum of their sizes."""
    gain, nodes = 0.0, state.abscissae
    for i in range(len(weights)):
        weights[i] = 1.0
        for j in range(len(weights)):
            if j != i:
                weights[i] *= (at - nodes[j]) / (nodes[i] - nodes[j])
        gain += abs(weights[i])
    return gain
