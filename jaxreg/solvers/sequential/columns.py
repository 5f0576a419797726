"""Products with a lane's working set of z, from X's dense or sparse columns."""

import numpy as np

from jaxreg.runtime.sizes import SPARSE_COST
from jaxreg.solvers.sequential.compilation import kernel, view
from jaxreg.solvers.sequential.state import Columns, Floats, Integers, Record, Records
from jaxreg.solvers.sequential.vectors import Four, add_four, eight_dots, fill, four_dots, total

TILE = 512  # dense rows at a time, so that four vectors of them stay in the first-level cache


@kernel
def tile_length(X: Columns) -> int:
    return X.length if len(X.rows) else TILE


@kernel
def column_cost(X: Columns, column: int) -> int:
    return SPARSE_COST * (X.starts[column + 1] - X.starts[column]) if len(X.rows) else X.length


@kernel
def times(X: Columns, features: Records, theta: Floats, eta: Floats, slots: Integers) -> None:
    """η += z·θ, for η (K, m). `slots` is room for a list."""
    count, shift = 0, 0.0
    for slot in range(len(features)):
        feature, value = features[slot], theta[slot]
        own = eta[feature.output]
        if value != 0 and len(X.rows):
            _scatter(X, feature, value * feature.gain, own)
        slots[count] = slot
        count += value != 0
        shift += value * feature.shift
        if slot + 1 == len(features) or features[slot + 1].output > feature.output:
            for i in range(X.length if shift != 0 else 0):
                own[i] -= shift
            shift = 0.0
    for start in range(0, 0 if len(X.rows) else X.length, TILE):
        first = 0
        while first < count:
            (a, b, c, d), distinct = _next_four(features, slots[first:count])
            multiples = (
                theta[a] * features[a].gain,
                theta[b] * features[b].gain * (distinct > 1),
                theta[c] * features[c].gain * (distinct > 2),
                theta[d] * features[d].gain * (distinct > 3),
            )
            add_four(
                eta[features[a].output][start:],
                multiples,
                _tile(X, features[a], start),
                _tile(X, features[b], start),
                _tile(X, features[c], start),
                _tile(X, features[d], start),
            )
            first += distinct


@kernel
def sums(X: Columns, features: Records, amounts: Floats, result: Floats, slots: Integers) -> None:
    """result = zᵀ·amounts, for amounts (K, m). `slots` is room for a list."""
    count, whole = len(features), 0.0
    for slot in range(count):
        feature = features[slot]
        own = amounts[feature.output]
        if slot == 0 or feature.output > features[slot - 1].output:
            whole = total(own[: X.length])
        product = feature.gain * _gather(X, feature, own) if len(X.rows) else 0.0
        slots[slot], result[slot] = slot, product - feature.shift * whole
    for start in range(0, 0 if len(X.rows) else X.length, TILE):
        first = 0
        while first < count:
            (a, b, c, d), distinct = _next_four(features, slots[first:count])
            products = four_dots(
                amounts[features[a].output][start : min(start + TILE, X.length)],
                _tile(X, features[a], start),
                _tile(X, features[b], start),
                _tile(X, features[c], start),
                _tile(X, features[d], start),
            )
            for i in range(distinct):
                result[first + i] += features[first + i].gain * products[i]
            first += distinct


@kernel
def load(X: Columns, feature: Record, start: int, z: Floats) -> None:
    """One feature on the tile of rows from `start`."""
    if len(X.rows):
        fill(z, -feature.shift)
        _scatter(X, feature, feature.gain, z)
        return
    x = _tile(X, feature, start)
    for i in range(len(z)):
        z[i] = feature.gain * x[i] - feature.shift


@kernel
def eight_products(
    X: Columns, one: Record, other: Record, start: int, vectors: Floats
) -> tuple[Four, Four]:
    """Two columns of X, on the tile of rows from `start`, each times the first four vectors."""
    if len(X.rows):
        return _gather_four(X, one, vectors), _gather_four(X, other, vectors)
    return eight_dots(_tile(X, one, start), _tile(X, other, start), vectors)


@kernel
def _gather_four(X: Columns, feature: Record, vectors: Floats) -> Four:
    a, b, c, d = vectors[0], vectors[1], vectors[2], vectors[3]
    xa = xb = xc = xd = 0.0
    for entry in _entries(X, feature):
        x, i = X.values[entry], X.rows[entry]
        xa += x * a[i]
        xb += x * b[i]
        xc += x * c[i]
        xd += x * d[i]
    return xa, xb, xc, xd


@kernel
def weighted_square(X: Columns, feature: Record, weights: Floats, whole: float) -> float:
    """Σ weightᵢ·zᵢ², where `whole` is the weights' sum."""
    first = second = 0.0
    if len(X.rows):
        for entry in _entries(X, feature):
            weighted = weights[X.rows[entry]] * X.values[entry]
            first += weighted
            second += weighted * X.values[entry]
    else:
        x = X.values[X.starts[feature.column] :]
        for i in range(X.length):
            first += weights[i] * x[i]
            second += weights[i] * x[i] * x[i]
    gain, shift = feature.gain, feature.shift
    return gain * (gain * second - 2 * shift * first) + shift * shift * whole


@kernel
def _entries(X: Columns, feature: Record) -> range:
    # Unsigned, or every access would test for a negative index.
    return range(np.uint64(X.starts[feature.column]), np.uint64(X.starts[feature.column + 1]))


@kernel
def _gather(X: Columns, feature: Record, vector: Floats) -> float:
    result = 0.0
    for entry in _entries(X, feature):
        result += X.values[entry] * vector[X.rows[entry]]
    return result


@kernel
def _scatter(X: Columns, feature: Record, multiple: float, vector: Floats) -> None:
    for entry in _entries(X, feature):
        vector[X.rows[entry]] += multiple * X.values[entry]


@view
def _tile(X: Columns, feature: Record, start: int) -> Floats:
    first = X.starts[feature.column]
    return X.values[first + start : first + min(start + TILE, X.length)]


@kernel
def _next_four(features: Records, slots: Integers) -> tuple[tuple[int, int, int, int], int]:
    """The first four slots, and how many share an output. The last of those stands for the rest."""
    last = min(3, len(slots) - 1)
    while features[slots[last]].output != features[slots[0]].output:
        last -= 1
    return (slots[0], slots[min(1, last)], slots[min(2, last)], slots[last]), last + 1
