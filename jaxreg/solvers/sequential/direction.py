"""The quasi-Newton step on the face: L-BFGS (Nocedal, 1980), started from the lane's factor."""

from jaxreg.solvers.sequential import cholesky, metric
from jaxreg.solvers.sequential.compilation import kernel
from jaxreg.solvers.sequential.face import slope, times_curvature
from jaxreg.solvers.sequential.state import (
    BEFORE,
    MEMORY,
    NOW,
    Floats,
    Integers,
    Lane,
    Record,
    Scratch,
)
from jaxreg.solvers.sequential.vectors import add, dot, fill


@kernel
def find(lane: Lane, grouped: bool, step: Floats, scratch: Scratch) -> bool:
    """Fill in the step, and say whether it ends on an edge of the face."""
    state, face = lane.state, lane.face
    while True:
        for slot in range(len(step)):
            step[slot] = -face[slot].residual
        _first_loop(lane.secants, state.secants, step, scratch.multipliers)
        _solve_factored(lane.factor, lane.order[: state.size], step, scratch.amounts)
        _second_loop(lane.secants, state.secants, step, scratch.multipliers)
        for slot in range(len(step)):
            own, value = face[slot], lane.theta[NOW][slot]
            blocked = grouped and value == (own.high if step[slot] > 0 else own.low)
            step[slot] *= own.position >= 0 and not blocked
        if state.secants == 0 or slope(face, step) < 0:
            break
        state.secants = 0  # they were learnt on another face
    return not grouped and _follow_edges(lane, step, scratch)


@kernel
def _follow_edges(lane: Lane, step: Floats, scratch: Scratch) -> bool:
    """The active-set method: go as far as the first edge, hold what met it, and solve again."""
    state, face, theta = lane.state, lane.face, lane.theta[NOW]
    gone, left, met = scratch.trial[: len(step)], 1.0, False  # `left` of the residual
    fill(gone, 0.0)
    while True:
        length, first = 1.0, -1
        for slot in lane.order[: state.size]:
            room = _room(face[slot], theta[slot], gone[slot], step[slot])
            if room < length:
                length, first = room, slot
        if first < 0:
            add(step, 1.0, gone)
            return met
        for position in range(state.size - 1, -1, -1):
            slot = lane.order[position]
            own = face[slot]
            if slot == first or _room(own, theta[slot], gone[slot], step[slot]) <= length:
                edge = own.high if step[slot] > 0 else own.low
                gone[slot] = edge - theta[slot]
                metric.release(lane, position, scratch.sums)
            else:
                gone[slot] += length * step[slot]
        left, met = left * (1 - length), True
        for slot in range(len(step)):
            step[slot] = -left * face[slot].residual
        _solve_factored(lane.factor, lane.order[: state.size], step, scratch.amounts)


@kernel
def _room(own: Record, value: float, gone: float, step: float) -> float:
    """The share of a step that a coefficient can take before it meets an edge."""
    edge = own.high if step > 0 else own.low
    return max((edge - value - gone) / step, 0.0) if step != 0 else 1.0


@kernel
def _solve_factored(factor: Floats, order: Integers, right: Floats, packed: Floats) -> None:
    for position in range(len(order)):
        packed[position] = right[order[position]]
    cholesky.solve(factor, packed[: len(order)])
    fill(right, 0.0)
    for position in range(len(order)):
        right[order[position]] = packed[position]


@kernel
def remember_secant(lane: Lane, grouped: bool, radial: Floats) -> None:
    """The last step, and the change in J's gradient along it."""
    state, w = lane.state, lane.state.slots
    pair = lane.secants[state.secants % MEMORY]
    move, change = pair[0][:w], pair[1][:w]
    theta, gradient = lane.theta, lane.gradient
    for slot in range(w):
        move[slot] = theta[NOW, slot] - theta[BEFORE, slot]
    times_curvature(lane.penalty, lane.face, grouped, move, change, radial)
    for slot in range(w):
        change[slot] += gradient[NOW, slot] - gradient[BEFORE, slot]
    state.secants = state.secants + 1 if dot(move, change) > 0 else 0


@kernel
def _first_loop(secants: Floats, count: int, step: Floats, multipliers: Floats) -> None:
    for age in range(min(count, MEMORY)):
        pair = secants[(count - 1 - age) % MEMORY]
        move, change = pair[0][: len(step)], pair[1][: len(step)]
        multipliers[0, age] = dot(move, change)
        multipliers[1, age] = dot(move, step) / multipliers[0, age]
        add(step, -multipliers[1, age], change)


@kernel
def _second_loop(secants: Floats, count: int, step: Floats, multipliers: Floats) -> None:
    for age in range(min(count, MEMORY) - 1, -1, -1):
        pair = secants[(count - 1 - age) % MEMORY]
        move, change = pair[0][: len(step)], pair[1][: len(step)]
        add(step, multipliers[1, age] - dot(change, step) / multipliers[0, age], move)
