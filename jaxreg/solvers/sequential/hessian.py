"""The loss's Hessian in θ, from each row's `curvature` c (K, m) in η.

A row's Hessian is diag(c). If the outputs are coupled, it is less c·cᵀ over the row's weight.
"""

from jaxreg.solvers.sequential import cholesky
from jaxreg.solvers.sequential.columns import eight_products, load, tile_length, weighted_square
from jaxreg.solvers.sequential.compilation import kernel, shared
from jaxreg.solvers.sequential.state import INVERSE, Columns, Floats, Integers, Lane, Scratch
from jaxreg.solvers.sequential.vectors import add, fill, total, triple_dot


@kernel
def add_rows(X: Columns, lane: Lane, first: int, coupled: bool, scratch: Scratch) -> None:
    """The lagged Hessian's rows from `first` on, four at a time."""
    features, order, size, vectors = lane.features, lane.order, lane.state.size, scratch.vectors
    fill(lane.hessian[first * (first + 1) // 2 : size * (size + 1) // 2], 0.0)
    for output in range(len(lane.lagged)):
        # The Hessian's columns that belong to this output.
        columns, count = scratch.slots, 0
        for q in range(size):
            columns[count] = q
            count += features[order[q]].output == output
        for start in range(0, X.length if count else 0, tile_length(X)):
            length = min(tile_length(X), X.length - start)
            coupling = vectors[4][:length]
            if coupled:
                _multiply(coupling, lane.lagged[output][start:], lane.weights[INVERSE][start:])
            for top in range(max(first, columns[0]), size, 4):
                rows = min(4, size - top)
                for k in range(rows):
                    feature = features[order[top + k]]
                    load(X, feature, start, vectors[k][:length])
                    own, same = (
                        lane.lagged[feature.output][start:],
                        1.0 * (feature.output == output),
                    )
                    vectors[k][-1] = _couple(vectors[k], own, same, coupled, coupling)
                _add_products(X, lane, top, rows, columns[:count], start, vectors)


@kernel
def _add_products(
    X: Columns, lane: Lane, top: int, rows: int, columns: Integers, start: int, vectors: Floats
) -> None:
    """To the Hessian's rows from `top`, whose weighted features and their sums are `vectors`."""
    for index in range(0, len(columns), 2):
        if columns[index] >= top + rows:
            return
        pair = min(2, len(columns) - index)
        one = lane.features[lane.order[columns[index]]]
        other = lane.features[lane.order[columns[index + pair - 1]]]
        products = eight_products(X, one, other, start, vectors)
        for j in range(pair):
            q = columns[index + j]
            feature = lane.features[lane.order[q]]
            for k in range(max(q - top, 0), rows):
                entry = feature.gain * products[j][k] - feature.shift * vectors[k][-1]
                cholesky.row(lane.hessian, top + k)[q] += entry


@shared
def _multiply(result: Floats, a: Floats, b: Floats) -> None:
    for i in range(len(result)):
        result[i] = a[i] * b[i]


@shared
def _couple(z: Floats, curvature: Floats, same: float, coupled: bool, coupling: Floats) -> float:
    """Multiply z by the rows' second derivatives in its own output and another; give its sum."""
    whole = 0.0
    for i in range(len(coupling)):
        entry = z[i] * curvature[i] * (same - coupling[i] if coupled else same)
        z[i] = entry
        whole += entry
    return whole


@kernel
def find_diagonal(
    X: Columns, lane: Lane, curvature: Floats, coupled: bool, vectors: Floats
) -> None:
    features, whole = lane.features, 0.0
    own, coupling = vectors[0][: X.length], vectors[1][: X.length]
    for slot in range(len(features)):
        output = features[slot].output
        if slot == 0 or output > features[slot - 1].output:
            _multiply(coupling, curvature[output], lane.weights[INVERSE])
            fill(own, 1.0)
            whole = _couple(own, curvature[output], 1.0, coupled, coupling)
        lane.face[slot].diagonal = max(weighted_square(X, features[slot], own, whole), 0.0)


@kernel
def mean(curvature: Floats, coupled: bool, weights: Floats) -> float:
    """The second derivative in η, over the rows and outputs."""
    result = 0.0
    for output in range(len(curvature)):
        own = curvature[output]
        result += total(own) - (triple_dot(own, own, weights[INVERSE]) if coupled else 0.0)
    return result / len(curvature)


@kernel
def along(curvature: Floats, coupled: bool, weights: Floats, move: Floats, common: Floats) -> float:
    """The loss's second derivative along a move in η. `common` is room for m numbers."""
    result = 0.0
    for output in range(len(move)):
        result += triple_dot(move[output], move[output], curvature[output])
    if coupled:
        fill(common, 0.0)
        for output in range(len(move)):
            own, change = curvature[output], move[output]
            for i in range(len(common)):
                common[i] += own[i] * change[i]
        result -= triple_dot(common, common, weights[INVERSE])
    return max(result, 0.0)


@kernel
def weigh(scratch: Scratch, coupled: bool, weights: Floats) -> None:
    """The change in the rows' gradients that the move in `row_trial` makes, to first order."""
    result, curvature, common = scratch.row_gradient, scratch.curvature, scratch.vectors[0]
    for output in range(len(result)):
        _multiply(result[output], curvature[output], scratch.row_trial[output])
    if coupled:
        fill(common, 0.0)
        for output in range(len(result)):
            add(common, 1.0, result[output])
        _multiply(common[: result.shape[1]], common, weights[INVERSE])
        for output in range(len(result)):
            own, change = curvature[output], result[output]
            for i in range(len(change)):
                change[i] -= own[i] * common[i]
