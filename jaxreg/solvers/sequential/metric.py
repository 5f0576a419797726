"""What stands for J's Hessian in a step: its diagonal, or the Cholesky factor of an earlier one.

The factor makes steps few, and the diagonal makes them cheap. A lane takes whichever costs less for
its face, and renews a factor once the extra steps have cost as much as renewing it.
"""

from jaxreg.solvers.sequential import cholesky, hessian
from jaxreg.solvers.sequential.columns import column_cost
from jaxreg.solvers.sequential.compilation import kernel
from jaxreg.solvers.sequential.state import (
    NOW,
    Columns,
    Floats,
    Integers,
    Lane,
    Model,
    Record,
    Records,
    Scratch,
)
from jaxreg.solvers.sequential.vectors import copy, fill

# Costs, in the multiply-adds of a product with X.
ROW_COST = 20  # of the loss's derivatives, for one row and output
SLOT_COST = 100  # of a step's bookkeeping, for one slot
BLOCKED = 0.4  # of one multiply-add in a Hessian or its factor, which reuse what they load

FRESH_STEPS = 2  # that a fit takes with a fresh factor
FITS_PER_FACTOR = 8  # that one Hessian serves, about
LEAST_CURVATURE = 1e-12  # of a slot, relative to the bias-only model's
# Of many correlated features that are pulled, few will stay: only the strongest join a factor.
ENTERING_SHARE = 0.2  # of the largest residual
LEAST_ENTERING = 4  # that may join at a fit's first step; more do as the factor and the steps grow


@kernel
def update(
    X: Columns, model: Model, lane: Lane, idle: bool, scratch: Scratch
) -> None:
    """Bring the metric up to date with the face. If `idle`, no step's cost depends on it."""
    state, strength = lane.state, lane.fits[lane.state.index].strength
    size, step_cost, hessian_cost = _costs(X, lane.features, lane.face, lane.theta[NOW], state.size)
    step_cost += ROW_COST * lane.eta.size * (not model.quadratic)
    hessian_cost += size * lane.eta.size
    factor_cost = BLOCKED * size * size * size / 6

    by_factor = (FRESH_STEPS + 1) * (step_cost + 2 * size * size)
    by_factor += (hessian_cost + factor_cost) / FITS_PER_FACTOR
    state.diagonal_steps = max(state.diagonal_steps, state.steps)
    by_diagonal = 2**model.k[3] * state.diagonal_steps * step_cost * (1.5 if state.factored else 1)
    was_factored = state.factored
    state.factored = by_factor < by_diagonal and size <= len(lane.order) and not model.grouped
    if not state.factored:
        _empty(lane.face, state)
        if was_factored or state.steps == 0:
            hessian.find_diagonal(X, lane, scratch.curvature, model.coupled, scratch.vectors)
        return

    if state.steps >= FRESH_STEPS - 1 and not idle:
        state.hessian_debt += (step_cost + 2 * size * size) * (not model.quadratic)
        state.factor_debt += step_cost + 2 * size * size
    if not was_factored or state.hessian_debt > (hessian_cost + factor_cost) * 2**model.k[0]:
        _empty(lane.face, state)
        state.hessian_debt, state.secants = 0.0, 0
        state.count[4] += 1  # KNOB
        for output in range(len(lane.lagged)):
            copy(lane.lagged[output], scratch.curvature[output])
    for position in range(state.size - 1, -1, -1):
        own = lane.face[lane.order[position]]
        if own.low == own.high:
            release(lane, position, scratch.sums)

    first = state.size
    most = int((LEAST_ENTERING * 2**model.k[6] + state.size // 8) * (1 + state.steps))
    _admit(lane.penalty, lane.face, lane.theta[NOW], state, lane.order, most, scratch.slots)
    order = lane.order[: state.size]
    if first < state.size:
        hessian.add_rows(X, lane, first, model.coupled, scratch.vectors)

    has_drifted = state.factor_damping != state.damping
    if state.factor_strength != strength:
        for slot in order:
            has_drifted |= lane.penalty[slot].l2 > 0
    if first == 0 or state.damping > state.factor_damping or (
        has_drifted and state.factor_debt >= factor_cost
    ):
        first, state.factor_debt = 0, 0.0
        state.factor_strength, state.factor_damping = strength, state.damping
    for position in range(first, state.size):
        term, own = lane.penalty[order[position]], cholesky.row(lane.factor, position)
        copy(own, cholesky.row(lane.hessian, position))
        own[position] += state.factor_strength * term.l2 + _ridge(term, state, state.factor_damping)
    cholesky.extend(lane.factor, first, state.size)


@kernel
def release(lane: Lane, position: int, rotations: Floats) -> None:
    """Take a slot out of the factor."""
    state = lane.state
    cholesky.delete(lane.hessian, lane.factor, position, state.size, rotations)
    state.size -= 1
    state.count[5] += 1  # KNOB
    lane.face[lane.order[position]].position = -1
    for later in range(position, state.size):
        lane.order[later] = lane.order[later + 1]
        lane.face[lane.order[later]].position = later


@kernel
def solve_diagonal(
    penalty: Records, face: Records, state: Record, grouped: bool, right: Floats, sums: Floats
) -> None:
    """In place. A group's own direction is free of the penalty's curvature (Sherman-Morrison)."""
    along, loose = sums[0][: len(face)], sums[1][: len(face)]
    if grouped:
        fill(along, 0.0)
        fill(loose, 0.0)
    for slot in range(len(face)):
        term, own = penalty[slot], face[slot]
        diagonal = own.diagonal + _ridge(term, state, state.damping)
        inverse = 1 / (diagonal + own.curvature) if own.low < own.high else 0.0
        right[slot] *= inverse
        if grouped:
            along[term.group] += own.direction * right[slot]
            loose[term.group] += own.direction * own.direction * diagonal * inverse
    for slot in range(len(face) if grouped else 0):
        term, own = penalty[slot], face[slot]
        if own.direction != 0 and own.low < own.high:
            whole = own.diagonal + _ridge(term, state, state.damping) + own.curvature
            share = along[term.group] / loose[term.group]
            right[slot] += own.curvature / whole * own.direction * share


@kernel
def _ridge(term: Record, state: Record, damping: float) -> float:
    return (LEAST_CURVATURE + damping) * state.base_curvature * term.spread * term.spread


@kernel
def _empty(face: Records, state: Record) -> None:
    for slot in range(len(face) if state.size else 0):
        face[slot].position = -1
    state.size = 0


@kernel
def _admit(
    penalty: Records,
    face: Records,
    theta: Floats,
    state: Record,
    order: Integers,
    most: int,
    waiting: Integers,
) -> None:
    """Give places in the factor to the face's interior, and to the `most` strongest on its edges."""
    count = 0
    for slot in range(len(face)):
        own = face[slot]
        if own.position < 0 and own.low < theta[slot] < own.high:
            own.position, order[state.size] = state.size, slot
            state.size += 1
        elif own.position < 0 and own.low < own.high:
            waiting[count] = slot
            count += 1
    least = 0.0
    for _ in range(min(count, most, len(order) - state.size)):
        best, strongest = 0, 0.0
        for i in range(count):
            force = abs(face[waiting[i]].residual) / penalty[waiting[i]].spread
            if force > strongest:
                best, strongest = i, force
        if strongest <= least:
            break
        face[waiting[best]].position, order[state.size] = state.size, waiting[best]
        state.size += 1
        count -= 1
        waiting[best], least = waiting[count], max(least, ENTERING_SHARE * strongest)


@kernel
def _costs(
    X: Columns, features: Records, face: Records, theta: Floats, held: int
) -> tuple[int, float, float]:
    """The size that a factor would have, and the costs of a step's products and of the Hessian."""
    inside = waiting = on_face = working = 0
    for slot in range(len(face)):
        own, cost = face[slot], column_cost(X, features[slot].column)
        working += cost + SLOT_COST
        if own.low < theta[slot] < own.high:
            inside += 1
            on_face += cost
        elif own.low < own.high:
            waiting += 1
    size = inside + min(waiting, LEAST_ENTERING + held // 8)
    return size, 1.0 * (working + on_face), BLOCKED * size * on_face / 2
