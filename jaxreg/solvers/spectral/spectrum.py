"""Ridge regression: one decomposition serves every λ and every target.

All of it is per unit weight: the Gram matrix is ZᵀZ/m, `ridge` is λ/m, and a root is any matrix
with rootᵀ·root equal to that Gram matrix, such as the weighted rows or their triangular factor.
"""

from typing import NamedTuple

from jaxreg.objective.arrays import Array, divide, dot, namespace, safe_sqrt


class Spectrum(NamedTuple):
    """Directions in θ that are orthogonal both under the Gram matrix and under the penalty."""

    values: Array  # (r,) the Gram matrix along each direction
    penalised: Array  # (r,) the penalty along it: 1, or 0 for a free feature
    pulls: Array  # (targets, r) the product of Zᵀy/m with it
    basis: tuple[Array, ...]  # their product is the directions, (r, n)
    noise: Array  # values below this are rounding
    reach: Array  # the least `ridge` that it serves accurately

    def coefficients(self, ridges: Array) -> Array:
        """θ (ridges, targets, n)."""
        gains = divide(1.0, self.values + ridges[:, None] * self.penalised)
        flat = self.combine((gains[:, None] * self.pulls).reshape(-1, len(self.values)))
        return flat.reshape(len(ridges), len(self.pulls), -1)

    def combine(self, amounts: Array) -> Array:
        for matrix in self.basis:
            amounts = dot(amounts, matrix)
        return amounts


def of_gram(gram: Array, yx: Array, factors: Array) -> Spectrum:
    """The fast way for tall data. It squares the condition number; factors must be positive."""
    xp, gain = namespace(gram), factors**-0.5
    values, vectors = xp.linalg.eigh(gram * xp.outer(gain, gain))
    directions = vectors.T * gain
    return _of_eigenvalues(values, dot(yx, directions.T), (directions,))


def kernel_of(root: Array, factors: Array) -> Array:
    """The rows' products with each other, which stand in for the Gram matrix of wide data."""
    scaled = root if (factors == 1).all() else root * factors**-0.5
    return dot(scaled, scaled.T)


def of_kernel(kernel: Array, root: Array, y: Array, factors: Array) -> Spectrum:
    """`of_gram` for wide data. y is (rows, targets)."""
    xp, plain = namespace(root), bool((factors == 1).all())
    values, vectors = xp.linalg.eigh(kernel)
    lengths = safe_sqrt(xp.maximum(values, xp.finfo(root.dtype).eps * values[-1]))
    basis = divide(vectors, lengths).T, root if plain else root / factors
    return _of_eigenvalues(values, dot(y.T, vectors) * lengths, basis)


def _of_eigenvalues(values: Array, pulls: Array, basis: tuple[Array, ...]) -> Spectrum:
    xp = namespace(values)
    values, rounding = xp.maximum(values, 0), xp.finfo(values.dtype).eps * values[-1]
    noise, reach = 4 * len(values) ** 0.5 * rounding, 4e6 * rounding - values[0]
    return Spectrum(values, xp.ones_like(values), pulls, basis, noise, reach)


class Truncated(NamedTuple):
    """A root with orthogonal rows, of which those that were only rounding are zero."""

    root: Array
    y: Array  # (rows, targets) rotated with it
    null: Array  # in the zeroed rows, the directions in θ that the data cannot see
    clear: Array  # whether the rank is beyond doubt


def rounding_of(centre: Array, spread: Array) -> Array:
    """The relative error of centred columns: a value far from zero was rounded coarsely."""
    xp = namespace(centre)
    distance = xp.minimum(divide(abs(centre), spread).max() / 2, 1e4)
    return xp.finfo(centre.dtype).eps * xp.maximum(distance, 1)


def truncate(root: Array, y: Array, rounding: Array) -> Truncated:
    """Find the rank on columns of unit length, whose entries have the relative error `rounding`."""
    xp = namespace(root)
    lengths = xp.linalg.norm(root, axis=0)
    lengths = xp.where(lengths > 0, lengths, 1)
    left, values, right = xp.linalg.svd(root / lengths, full_matrices=False)
    noise = 8 * rounding * root.shape[1] ** 0.5
    kept = (values > noise)[:, None]
    clear = ~((values > noise) & (values < 100 * noise)).any()
    null = xp.where(kept, 0, right)
    # A feature that takes part in no dependence must not seem to, once scales magnify rounding.
    involved = xp.linalg.norm(null, axis=0) > rounding**0.6
    root = kept * values[:, None] * right * lengths
    return Truncated(root, kept * dot(left.T, y), null * involved / lengths, clear)


def drowns(penalty: Array, spread: Array, rounding: Array) -> Array:
    """Whether a diagonal penalty (…, n) outweighs anything that `truncate` could have cut off."""
    heavy = penalty >= 1e9 * len(spread) * (rounding * spread) ** 2
    return (heavy | (penalty == 0)).all(axis=-1) & (heavy & (spread > 0)).any(axis=-1)


def of_root(truncated: Truncated, factors: Array) -> Spectrum:
    """Twice the digits of `of_gram`, and features may be free. Its shapes depend on the rank."""
    xp, free = namespace(truncated.root), factors == 0
    kept = abs(truncated.root).max(axis=1) > 0
    root, y = truncated.root[kept], truncated.y[kept]

    # The free features are fitted first, and the penalised ones to what they leave.
    lengths = xp.linalg.norm(root[:, free], axis=0)
    left, values, right = xp.linalg.svd(divide(root[:, free], lengths))
    rank = (values > 1e-13).sum()
    first = xp.zeros((rank, len(factors)))
    first[:, free] = divide(right[:rank] / values[:rank, None], lengths)
    seen, rest = left[:, :rank].T, left[:, rank:].T

    gain = divide(1.0, factors**0.5)
    scaled = dot(rest, root) * gain
    left, values, right = xp.linalg.svd(scaled, full_matrices=False)
    second = right * gain
    second -= dot(dot(second, dot(seen, root).T), first)
    directions = xp.concatenate([first, second])
    rounding = xp.finfo(root.dtype).eps * values.max(initial=0)
    return Spectrum(
        xp.concatenate([xp.ones(rank), values**2]),
        xp.concatenate([xp.zeros(rank), xp.ones(len(values))]),
        xp.concatenate([dot(seen, y), dot(left.T, dot(rest, y)) * values[:, None]]).T,
        (directions,),
        0.0,
        (4e6 * rounding) ** 2 - values.min(initial=xp.inf) ** 2,
    )


def anchored(truncated: Truncated, factors: Array) -> Array:
    """A square root of full rank with the same solution for every λ ≥ 0.

    Along a direction that the data cannot see, only the penalty decides. The rows that say so
    replace the zeroed ones, which makes λ = 0 the limit from above.
    """
    xp, root = namespace(truncated.root), truncated.root
    lengths = xp.linalg.norm(root, axis=0)
    lengths = xp.where(lengths > 0, lengths, 1)
    weights = xp.maximum(factors, 1e-12 * xp.where(factors.max() > 0, factors.max(), 1))
    conditions = (truncated.null * weights / lengths)[::-1]
    basis = xp.linalg.qr(conditions.T)[0].T[::-1]
    return xp.where((truncated.null != 0).any(axis=1, keepdims=True), basis * lengths, root)


def solve_stacked(root: Array, y: Array, penalty: Array) -> Array:
    """θ (targets, n) for one diagonal `penalty`, by QR: sure at any scale, but one λ at a time."""
    xp, n = namespace(root, penalty), len(penalty)
    stacked = xp.concatenate([root, xp.diag(penalty**0.5)])
    lengths = xp.linalg.norm(stacked, axis=0)
    stacked, y = stacked / lengths, xp.concatenate([y, xp.zeros((n, y.shape[1]), y.dtype)])
    factor = xp.linalg.qr(xp.concatenate([stacked, y], axis=1), mode="r")[:n]
    theta = xp.linalg.solve(factor[:, :n], factor[:, n:])
    # A coefficient that its penalty all but removes is lost in the others' rounding until refined.
    left = xp.linalg.solve(factor[:, :n].T, dot(stacked.T, y - dot(stacked, theta)))
    return (theta + xp.linalg.solve(factor[:, :n], left)).T / lengths
