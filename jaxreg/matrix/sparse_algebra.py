"""Sparse rows, centred without filling them in. SciPy is imported only when one arrives."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxreg.data.sparse import entrywise
from jaxreg.matrix.moments import Moments, centred, weighted_mean

CROWDED = 0.04  # the density from which BLAS multiplies faster, on a few dense rows at a time


def scaled(matrix: Any, columns: np.ndarray) -> Any:
    """A CSR matrix with each column times its factor."""
    return entrywise(lambda data: data * columns[matrix.indices], matrix)


def shifted(matrix: Any, shift: np.ndarray) -> Any:
    """A CSR matrix less `shift` in every row, which fills in the columns where that is not 0."""
    if not shift.any():
        return matrix
    return matrix - type(matrix)(np.ones((matrix.shape[0], 1))) @ type(matrix)(shift[None])


def far_means(matrix: Any, weights: np.ndarray) -> np.ndarray:
    """The mean of each column where it outweighs the spread, else 0.

    Only these cancel when they are centred after a product, and they are over half full anyway.
    """
    means = weights @ matrix / weights.sum()
    far = 2 * means**2 > weights @ entrywise(np.square, matrix) / weights.sum()
    means[~far] = 0
    if far.any():
        means[far] = weighted_mean(matrix[:, far].toarray(), weights)
    return means


def product(left: Any, right: Any) -> np.ndarray:
    """leftᵀ·right as a dense matrix."""
    if left.nnz < CROWDED * np.prod(left.shape):
        return (left.T @ right).toarray()
    same, length = left is right, max(2**21 // left.shape[1], 256)
    left, right, total = left.tocsr(), right.tocsr(), np.zeros((left.shape[1], right.shape[1]))
    for start in range(0, left.shape[0], length):
        block = left[start : start + length].toarray()
        total += block.T @ (block if same else right[start : start + length].toarray())
    return total


def weighted_gram(X: Any, bends: np.ndarray) -> np.ndarray:
    """As `rows.weighted_gram`."""
    if len(bends) == 1:
        half = X * np.maximum(bends[0, 0], 0)[:, None] ** 0.5
        return product(half, half)[None, :, None]
    return np.array([[product(X, X * bend[:, None]) for bend in row] for row in bends]).swapaxes(
        1, 2
    )


@dataclass(frozen=True)
class Centred:
    """entries − left·rightᵀ, with the few operations that spectral solvers ask of an array."""

    entries: Any
    left: np.ndarray
    right: np.ndarray

    __array_ufunc__ = None  # so that `array @ self` comes here
    ndim, dtype = 2, np.dtype(np.float64)

    @classmethod
    def of(cls, entries: Any, weights: np.ndarray, centre: np.ndarray) -> "Centred":
        """√w·(entries − centre), for CSR rows."""
        roots = weights**0.5
        by_row = np.repeat(roots, np.diff(entries.indptr))
        return cls(entrywise(lambda data: data * by_row, entries), roots, centre)

    @property
    def shape(self) -> tuple[int, int]:
        return self.entries.shape

    @property
    def T(self) -> "Centred":
        return Centred(self.entries.T, self.right, self.left)

    def __mul__(self, columns: np.ndarray) -> "Centred":
        return Centred(scaled(self.entries, columns), self.left, self.right * columns)

    def __truediv__(self, columns: np.ndarray) -> "Centred":
        return self * (1 / columns)

    def __rmatmul__(self, dense: np.ndarray) -> np.ndarray:
        return dense @ self.entries - (dense @ self.left)[..., None] * self.right

    def __matmul__(self, other: "Centred") -> np.ndarray:
        total = product(self.entries.T, other.entries)
        total -= np.outer(self.left, self.right @ other)
        total -= np.outer(self.entries @ other.left, other.right)
        return total

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.entries.toarray() - np.outer(self.left, self.right)


def moments_of(X: Any, y: np.ndarray, weights: np.ndarray, *, gram: bool) -> Moments:
    """As `moments.moments_of`, for CSR rows."""
    weight, shift, y_mean = weights.sum(), far_means(X, weights), weighted_mean(y, weights)
    x_mean = np.where(shift != 0, shift, _column_sums(X, weights) / weight)
    Z, y = Centred.of(shifted(X, shift), weights, x_mean - shift), centred(y, weights, y_mean)
    if gram:
        xx = product(Z.entries, Z.entries) - weight * np.outer(Z.right, Z.right)
    else:
        xx = entrywise(np.square, Z.entries).sum(axis=0) - weight * Z.right**2
    return Moments(weight, x_mean, y_mean, xx, y.T @ Z, (y * y).sum(axis=0))


def _column_sums(matrix: Any, weights: np.ndarray) -> np.ndarray:
    """Pairwise. Summed in a row, indicators drift enough to hide that they add up to a constant."""
    columns, sums = matrix.tocsc(), np.zeros(matrix.shape[1])
    filled = np.flatnonzero(np.diff(columns.indptr))
    sums[filled] = np.add.reduceat(columns.data * weights[columns.indices], columns.indptr[filled])
    return sums
