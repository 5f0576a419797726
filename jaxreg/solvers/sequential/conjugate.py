"""Newton's step on the face without a factor, by preconditioned conjugate gradients."""

import math

from jaxreg.solvers.sequential import hessian
from jaxreg.solvers.sequential.columns import sums, times
from jaxreg.solvers.sequential.compilation import kernel
from jaxreg.solvers.sequential.metric import ridge
from jaxreg.solvers.sequential.state import NOW, Columns, Floats, Lane, Model, Records, Scratch
from jaxreg.solvers.sequential.vectors import add, clear, dot, fill

# The share of the residual that a step leaves. The face and the curvature are about to change, so
# solving further would be wasted.
FORCING = 0.01
WITHIN_TOL = 0.8  # a last step aims this far, so that the loss's own curvature does not spoil it
MOST_PRODUCTS = 200

RESIDUAL, INVERSE, STIFFNESS, MOVE, SEARCH, RESPONSE = range(6)  # rows of `Scratch.packed`


@kernel
def solve(X: Columns, model: Model, lane: Lane, step: Floats, scratch: Scratch) -> None:
    """Fill in the step, and its change in η."""
    fit, size, packed = lane.fits[lane.state.index], _pack(lane, scratch), scratch.packed
    features, unknowns = scratch.features[:size], scratch.unknowns[:size]
    residual, inverse = packed[RESIDUAL][:size], packed[INVERSE][:size]
    stiffness, move = packed[STIFFNESS][:size], packed[MOVE][:size]
    search, response = packed[SEARCH][:size], packed[RESPONSE][:size]
    goal = max(FORCING * fit.optimality, min(WITHIN_TOL * fit.tol, fit.optimality / 2))
    energy = math.inf
    fill(move, 0.0)
    fill(search, 0.0)
    clear(scratch.row_step)

    for turn in range(MOST_PRODUCTS):
        for i in range(size):
            response[i] = inverse[i] * residual[i]
        if model.grouped:
            _free_directions(unknowns, inverse, stiffness, response, scratch.sums)
        before, energy = energy, dot(residual, response)
        for i in range(size):
            search[i] = response[i] + energy / before * search[i]

        clear(scratch.row_trial)
        times(X, features, search, scratch.row_trial, scratch.slots)
        hessian.weigh(scratch, model.coupled, lane.weights)
        sums(X, features, scratch.row_gradient, response, scratch.slots)
        for i in range(size):
            response[i] += stiffness[i] * search[i]
        if model.grouped:
            _relax_directions(unknowns, stiffness, search, response, scratch.sums[0])
        lane.state.products += 1

        curvature = dot(search, response)
        length = energy / curvature if curvature > 0 else 1.0 * (turn == 0)
        for output in range(len(scratch.row_step)):
            add(scratch.row_step[output], length, scratch.row_trial[output])
        worst = beyond = 0.0
        for i in range(size):
            own = unknowns[i]
            move[i] += length * search[i]
            residual[i] -= length * response[i]
            excess = max(max(own.low - move[i], move[i] - own.high), 0.0)
            beyond += excess * excess * own.diagonal
            worst = max(worst, abs(residual[i]) * own.per_unit)
        # What has passed an edge will be stopped there. Once that outweighs the last gain, the
        # face is too wrong to go on with.
        if worst <= goal or not beyond < length * energy:
            break

    fill(step, 0.0)
    for i in range(size):
        step[unknowns[i].slot] = move[i]


@kernel
def _pack(lane: Lane, scratch: Scratch) -> int:
    """Gather the face's slots, and count them."""
    state, size, packed = lane.state, 0, scratch.packed
    for slot in range(state.slots):
        own, term, value = lane.face[slot], lane.penalty[slot], lane.theta[NOW][slot]
        if own.low < own.high:
            scratch.features[size], new = lane.features[slot], scratch.unknowns[size]
            new.slot, new.group, new.direction = slot, term.group, own.direction
            new.low, new.high, new.diagonal = own.low - value, own.high - value, own.diagonal
            new.per_unit = 1 / (state.gradient_scale * term.spread)
            stiffness = own.curvature + ridge(term, state, state.damping)
            packed[RESIDUAL][size], packed[STIFFNESS][size] = -own.residual, stiffness
            packed[INVERSE][size] = 1 / (own.diagonal + stiffness)
            size += 1
    return size


@kernel
def _free_directions(
    unknowns: Records, inverse: Floats, stiffness: Floats, scaled: Floats, by_group: Floats
) -> None:
    """Mend the scaling for groups, whose norms do not curve along θ (Sherman and Morrison)."""
    along, loose = by_group[0], by_group[1]
    clear(by_group)
    for i in range(len(unknowns)):
        own = unknowns[i]
        along[own.group] += own.direction * scaled[i]
        loose[own.group] += own.direction**2 * max(1 - stiffness[i] * inverse[i], 1e-14)
    for i in range(len(unknowns)):
        own = unknowns[i]
        if own.direction != 0:
            share = along[own.group] / loose[own.group]
            scaled[i] += stiffness[i] * inverse[i] * own.direction * share


@kernel
def _relax_directions(
    unknowns: Records, stiffness: Floats, move: Floats, response: Floats, radial: Floats
) -> None:
    """The same for the product with the Hessian."""
    fill(radial, 0.0)
    for i in range(len(unknowns)):
        radial[unknowns[i].group] += unknowns[i].direction * stiffness[i] * move[i]
    for i in range(len(unknowns)):
        response[i] -= unknowns[i].direction * radial[unknowns[i].group]
