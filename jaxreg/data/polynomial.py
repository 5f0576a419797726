"""Monomials of the columns of X."""

import math
from itertools import combinations_with_replacement

import jax.numpy as jnp
import numpy as np

from jaxreg.data.sparse import is_sparse
from jaxreg.objective.arrays import Array


def count_monomials(n: int, degree: int) -> int:
    return math.comb(n + degree, degree) - 1


def monomials(n: int, degree: int) -> list[tuple[int, ...]]:
    """The column numbers that each monomial multiplies, by rising degree."""
    return [
        columns
        for power in range(1, degree + 1)
        for columns in combinations_with_replacement(range(n), power)
    ]


def polynomial(X: Array, degree: int) -> Array:
    """Every monomial of degree 1 to `degree` in the columns of X: a, b, a², ab, b², ….

    A one-dimensional X is one column. JAX and sparse arrays stay so, and the rest become NumPy's.
    """
    if isinstance(degree, bool) or not isinstance(degree, int | np.integer) or degree < 1:
        raise ValueError(f"degree must be a whole number of at least 1, not {degree!r}")
    if is_sparse(X):
        import scipy.sparse

        blocks = _by_degree(scipy.sparse.csc_array(X, dtype=float), degree)
        return scipy.sparse.hstack(blocks, "csc").tocsr()
    xp = jnp if isinstance(X, jnp.ndarray) else np
    X = xp.asarray(X)
    if not xp.issubdtype(X.dtype, xp.floating):
        X = X.astype(float)  # powers of integers would overflow
    if X.ndim not in (1, 2):
        raise ValueError(f"X must have one or two dimensions, but its shape is {X.shape}")
    return xp.concatenate(_by_degree(X[:, None] if X.ndim == 1 else X, degree), axis=1)


def _by_degree(X: Array, degree: int) -> list[Array]:
    blocks, first = [X], np.arange(X.shape[1])
    for _ in range(degree - 1):
        # Each column multiplies the last degree's monomials that hold no earlier column.
        first, rest = np.nonzero(np.arange(X.shape[1])[:, None] <= first)
        blocks.append(X[:, first] * blocks[-1][:, rest])
    return blocks
