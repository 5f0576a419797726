"""How a lane solves for its step: by the factor of an earlier Hessian, or by conjugate gradients.

A factor makes a step cheap, but must be built and kept up. A lane takes whichever costs less for
its face, and renews a factor once the extra steps have cost as much as renewing it.
"""

from typing import NamedTuple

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
from jaxreg.solvers.sequential.vectors import copy

# Measured costs, in the multiply-adds of a product with dense X.
ROW_COST = 20  # of the loss's derivatives, for one row and output
ROW_LOOP_COST = 3  # of one loop over the rows, for the same
SLOT_COST = 100  # of a step's bookkeeping, for one slot
UNKNOWN_COST = 40  # the same for a product of conjugate gradients
ENTRY_COST = 20  # and for two entries of a Hessian or its factor
BLOCKED = 0.4  # of one multiply-add in a Hessian or its factor, which reuse what they load
# Shorter columns cost about as much as these. Counting them alike also lets a small weighted fit
# take the very steps of one on repeated rows.
FEW_ROWS = 64

STEPS_PER_FIT = 3  # about, counting the check of the last
FITS_PER_HESSIAN = 4
RELUCTANCE = 1.3  # to give up a factor that is already built

LEAST_CURVATURE = 1e-12  # of a slot, relative to the bias-only model's
# Of many correlated features that are pulled, few will stay. So a step lets in only the strongest:
ENTERING_SHARE = 0.025  # those with this share of the largest residual,
LEAST_ENTERING = 8  # and this many, an eighth of the factor's size more, and more at each step


class Costs(NamedTuple):
    size: int  # of a factor of the face
    step: float  # its two products and its derivatives
    product: float  # of conjugate gradients
    hessian: float
    factor: float


@kernel
def update(X: Columns, model: Model, lane: Lane, small: bool, scratch: Scratch) -> None:
    """Choose for the present face, and prepare. If the residual is `small`, nothing is renewed."""
    state, costs = lane.state, _costs(X, model, lane)
    factored_step, renewal = costs.step + 2 * costs.size * costs.size, costs.hessian + costs.factor
    if model.grouped:  # the norms' curvature changes at every step
        factored_step += costs.factor
    by_factor = STEPS_PER_FIT * factored_step + renewal / FITS_PER_HESSIAN
    state.usual_products = max(state.usual_products, state.products)
    by_products = STEPS_PER_FIT * costs.step + state.usual_products * costs.product
    was_factored = state.factored
    state.factored = by_factor < by_products * (RELUCTANCE if was_factored else 1.0)
    state.factored &= costs.size <= len(lane.order)
    if not state.factored:
        _empty(lane.face, state)
        if (was_factored or state.steps == 0) and model.scaled:
            hessian.find_diagonal(X, lane, scratch.curvature, model.coupled, scratch.vectors)
        for slot in range(0 if model.scaled else len(lane.face)):
            factor = lane.penalty[slot].l2 / 2  # the bias has none, and counts as 1
            lane.face[slot].diagonal = state.base_curvature * (factor if factor > 0 else 1.0)
        return

    if state.steps > 0 and not small:  # a fresh factor would have finished the fit by now
        state.hessian_debt += 0.0 if model.quadratic else factored_step
        state.factor_debt += factored_step
    if not was_factored or state.hessian_debt > renewal:
        _empty(lane.face, state)
        state.hessian_debt, state.secants = 0.0, 0
        for output in range(len(lane.lagged)):
            copy(lane.lagged[output], scratch.curvature[output])
    for position in range(state.size - 1, -1, -1):
        own = lane.face[lane.order[position]]
        if own.low == own.high:
            release(lane, position, scratch.sums)
    first = state.size
    _admit(lane, model.grouped, scratch.slots)
    if first < state.size:
        hessian.add_rows(X, lane, first, model.coupled, scratch)
    if model.grouped:
        _factorise_groups(lane)
    else:
        _factorise(lane, first, state.factor_debt >= costs.factor)


@kernel
def release(lane: Lane, position: int, rotations: Floats) -> None:
    """Take a slot out of the factor."""
    state, order = lane.state, lane.order
    cholesky.delete(lane.hessian, lane.factor, position, state.size, rotations)
    state.size -= 1
    lane.face[order[position]].position = -1
    for later in range(position, state.size):
        order[later] = order[later + 1]
        lane.face[order[later]].position = later


@kernel
def ridge(term: Record, state: Record, damping: float) -> float:
    return (LEAST_CURVATURE + damping) * state.base_curvature * term.spread * term.spread


@kernel
def _factorise(lane: Lane, first: int, affordable: bool) -> None:
    """The rows from `first` on, or all of them if the diagonal has changed enough since."""
    state, strength = lane.state, lane.fits[lane.state.index].strength
    has_drifted = state.factor_damping != state.damping
    for position in range(state.size if state.factor_strength != strength else 0):
        has_drifted |= lane.penalty[lane.order[position]].l2 > 0
    if first == 0 or state.damping > state.factor_damping or (has_drifted and affordable):
        first, state.factor_debt = 0, 0.0
        state.factor_strength, state.factor_damping = strength, state.damping
    for position in range(first, state.size):
        term, own = lane.penalty[lane.order[position]], cholesky.row(lane.factor, position)
        copy(own, cholesky.row(lane.hessian, position))
        own[position] += state.factor_strength * term.l2 + ridge(term, state, state.factor_damping)
    cholesky.extend(lane.factor, first, state.size)


@kernel
def _factorise_groups(lane: Lane) -> None:
    """With the norms' present curvature, which lies across each group's direction."""
    state, order = lane.state, lane.order
    for p in range(state.size):
        term, own, row = lane.penalty[order[p]], lane.face[order[p]], cholesky.row(lane.factor, p)
        copy(row, cholesky.row(lane.hessian, p))
        for q in range(p):
            if lane.penalty[order[q]].group == term.group:
                row[q] -= own.curvature * own.direction * lane.face[order[q]].direction
        row[p] += own.curvature * (1 - own.direction**2) + ridge(term, state, state.damping)
    cholesky.extend(lane.factor, 0, state.size)


@kernel
def _empty(face: Records, state: Record) -> None:
    for slot in range(len(face) if state.size else 0):
        face[slot].position = -1
    state.size = 0


@kernel
def _admit(lane: Lane, whole: bool, queue: Integers) -> None:
    """Give places in the factor to the `whole` face, or to its interior and the strongest rest."""
    state, penalty, face, order = lane.state, lane.penalty, lane.face, lane.order
    waiting, least, most = 0, 0.0, _most_entering(state.size) * (1 + state.steps)
    for slot in range(len(face)):
        own = face[slot]
        if own.position < 0 and _is_inside(own, lane.theta[NOW][slot], whole):
            own.position, order[state.size] = state.size, slot
            state.size += 1
        elif own.position < 0 and own.low < own.high:
            queue[waiting] = slot
            waiting += 1
    for _ in range(min(most, len(order) - state.size)):
        best, strongest = 0, 0.0
        for i in range(waiting):
            force = abs(face[queue[i]].residual) / penalty[queue[i]].spread
            if force > strongest:
                best, strongest = i, force
        if strongest <= least:
            break
        face[queue[best]].position, order[state.size] = state.size, queue[best]
        state.size += 1
        waiting -= 1
        queue[best], least = queue[waiting], max(least, ENTERING_SHARE * strongest)


@kernel
def _is_inside(own: Record, value: float, with_edges: bool) -> bool:
    return own.low < own.high if with_edges else own.low < value < own.high


@kernel
def _most_entering(size: int) -> int:
    return LEAST_ENTERING + size // 8


@kernel
def _costs(X: Columns, model: Model, lane: Lane) -> Costs:
    inside = waiting = on_face = working = 0
    theta, rows = lane.theta[NOW], len(lane.eta) * max(X.length, FEW_ROWS)
    for slot in range(len(lane.face)):
        own, cost = lane.face[slot], column_cost(X, lane.features[slot].column)
        cost = cost if X.length > FEW_ROWS else FEW_ROWS
        working += cost + SLOT_COST
        if _is_inside(own, theta[slot], model.grouped or own.position >= 0):
            inside += 1
            on_face += cost
        elif own.low < own.high:
            waiting += 1
    size = inside + min(waiting, _most_entering(inside))
    return Costs(
        size,
        1.0 * (working + on_face + (0 if model.quadratic else ROW_COST * rows)),
        2.0 * (on_face + ROW_LOOP_COST * rows) + UNKNOWN_COST * size,
        size * (BLOCKED * on_face / 2 + ROW_LOOP_COST * rows + ENTRY_COST * size),
        size * size * (BLOCKED * size / 6 + ENTRY_COST),
    )
