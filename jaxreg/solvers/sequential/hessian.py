"""The loss's Hessian in θ, from each row's `curvature` c (K, m) in η.

A row's Hessian is diag(c). If the outputs are coupled, it is less c·cᵀ over the row's weight.
"""

from jaxreg.solvers.sequential import cholesky
from jaxreg.solvers.sequential.columns import four_products, load, tile_length, weighted_square
from jaxreg.solvers.sequential.compilation import kernel
from jaxreg.solvers.sequential.state import INVERSE, Columns, Floats, Lane
from jaxreg.solvers.sequential.vectors import fill, total, triple_dot


@kernel
def add_rows(X: Columns, lane: Lane, first: int, coupled: bool, vectors: Floats) -> None:
    """The lagged Hessian's rows from `first` on, four at a time."""
    features, order, size = lane.features, lane.order, lane.state.size
    fill(lane.hessian[first * (first + 1) // 2 : size * (size + 1) // 2], 0.0)
    for start in range(0, X.length, tile_length(X)):
        length = min(tile_length(X), X.length - start)
        for top in range(first, size, 4):
            count = min(4, size - top)
            for k in range(count):
                feature, z = features[order[top + k]], vectors[4 + k][:length]
                load(X, feature, start, z)
                _multiply(z, z, lane.lagged[feature.output][start:])
            for output in range(len(lane.lagged)):
                coupling = vectors[8][:length]
                if coupled:
                    _multiply(coupling, lane.lagged[output][start:], lane.weights[INVERSE][start:])
                for k in range(count):
                    same = 1.0 * (features[order[top + k]].output == output)
                    vectors[k][-1] = _couple(vectors[k], vectors[4 + k], same, coupled, coupling)
                for q in range(top + count):
                    feature = features[order[q]]
                    if feature.output == output:
                        products = four_products(X, feature, start, vectors)
                        for k in range(max(q - top, 0), count):
                            entry = feature.gain * products[k] - feature.shift * vectors[k][-1]
                            cholesky.row(lane.hessian, top + k)[q] += entry


@kernel
def _multiply(result: Floats, a: Floats, b: Floats) -> None:
    for i in range(len(result)):
        result[i] = a[i] * b[i]


@kernel
def _couple(result: Floats, weighted: Floats, same: float, coupled: bool, coupling: Floats) -> float:
    """From a feature times its own output's curvature, to that between two outputs; and its sum."""
    whole = 0.0
    for i in range(len(coupling)):
        entry = weighted[i] * (same - coupling[i] if coupled else same)
        result[i] = entry
        whole += entry
    return whole


@kernel
def find_diagonal(
    X: Columns, lane: Lane, curvature: Floats, coupled: bool, vectors: Floats
) -> None:
    features, own, whole = lane.features, vectors[0][: X.length], 0.0
    for slot in range(len(features)):
        output = features[slot].output
        if slot == 0 or output > features[slot - 1].output:
            _multiply(own, curvature[output], lane.weights[INVERSE])
            whole = _couple(own, curvature[output], 1.0, coupled, own)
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
def along(curvature: Floats, coupled: bool, weights: Floats, move: Floats, shared: Floats) -> float:
    """The loss's second derivative along a move in η. `shared` is room for m numbers."""
    result = 0.0
    for output in range(len(move)):
        result += triple_dot(move[output], move[output], curvature[output])
    if coupled:
        fill(shared, 0.0)
        for output in range(len(move)):
            own, change = curvature[output], move[output]
            for i in range(len(shared)):
                shared[i] += own[i] * change[i]
        result -= triple_dot(shared, shared, weights[INVERSE])
    return max(result, 0.0)
