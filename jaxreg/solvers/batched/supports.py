"""Solves with one Gram matrix on many supports."""

from functools import cached_property

import jax.numpy as jnp
import numpy as np

from jaxreg.objective.arrays import Array, namespace
from jaxreg.solvers.batched.nearby import Nearby
from jaxreg.solvers.linear import (
    BATCHED,
    cholesky,
    invert_lower,
    jitter,
    positive_solver,
    solve_each,
    solve_positive,
    times,
)

LARGE = 300  # coordinates from which a support is too costly to factorise at every turn
SHARING = 12  # lanes beyond which the whole matrix's inverse pays


class Supports:
    """NumPy factorises only the free coordinates. Traced, the rest are masked."""

    def __init__(self, gram: Array) -> None:
        self.gram, self._nearby = gram, Nearby(gram)

    def solve(self, l2: Array, free: Array, right: Array, rough: Array) -> Array:
        """Each row's x with (G + diag(l2))·x = right on its free coordinates, and 0 elsewhere.

        Large `rough` rows may be solved a little less exactly.
        """
        gram = self.gram
        if namespace(gram, free) is jnp:

            def masked(l2: Array, free: Array, right: Array) -> Array:
                return positive_solver((gram + jnp.diag(l2)) * jnp.outer(free, free))(right * free)

            return jnp.vectorize(masked, signature="(n),(n),(n)->(n)")(l2, free, right)

        shape, n = right.shape, gram.shape[-1]
        l2, free, right = (part.reshape(-1, n) for part in (l2 + 0 * right, free, right * free))
        if gram.ndim > 2:  # each lane's own
            return _each(gram, l2, free, right).reshape(shape)
        solution = np.zeros(right.shape)
        large = (free.sum(axis=1) > LARGE) & np.broadcast_to(rough, (*shape[:-1], 1)).ravel()
        if large.any() and not l2.any():
            solution[large] = list(map(self._nearby.solve, free[large], right[large]))
            free = free & ~large[:, None]
        if len(free) > SHARING and not l2.any():
            # A support that holds most coordinates is quicker to solve by what it lacks.
            full = np.flatnonzero(free.sum(axis=1) > max(n // 2, 24))
            if len(full) and self._inverse is not None:
                loose = right[full] @ self._inverse
                loose -= _each(self._inverse, None, ~free[full], loose) @ self._inverse
                solution[full] = loose * free[full]
                free = free & ~np.isin(np.arange(len(free)), full)[:, None]
        return (solution + _each(gram, l2, free, right)).reshape(shape)

    def decrement(self, residual: Array) -> Array:
        """A bound on Newton's decrement over any support, or inf where none comes cheaply."""
        if self.gram.ndim > 2 or residual[..., 0].size <= SHARING or self._inverse is None:
            return np.inf
        return (times(residual, self._inverse) * residual).sum(axis=-1, keepdims=True)

    @cached_property
    def _inverse(self) -> np.ndarray | None:
        """None unless the matrix is well-conditioned."""
        half = invert_lower(cholesky(self.gram))
        inverse = half.T @ half
        return inverse if (inverse.diagonal() * self.gram.diagonal()).max() < 1e5 else None


def _each(matrix: np.ndarray, l2: np.ndarray | None, free: np.ndarray, right: np.ndarray) -> Array:
    """Factorise each row's own block of the matrix, or of its own matrix."""
    counts, solution, n = free.sum(axis=1), np.zeros(right.shape), matrix.shape[-1]
    lanes = np.flatnonzero((counts > 0) & (counts <= BATCHED))
    if len(lanes) > 2:
        size = counts[lanes].max()
        index = np.argsort(~free[lanes], axis=1, kind="stable")[:, :size]
        where, used = (lanes[:, None], index), np.arange(size) < counts[lanes, None]
        starts = (index + lanes[:, None] * n * (matrix.ndim > 2)) * n
        blocks = matrix.ravel().take(starts[..., None] + index[:, None])
        blocks *= used[..., None] & used[:, None]
        extra = 0.0 if l2 is None else l2[where]
        solution[where] = solve_each(blocks, (right[where] * used)[..., None], extra)[..., 0]
        counts[lanes] = 0
    for lane in np.flatnonzero(counts).tolist():
        index = free[lane].nonzero()[0]
        block = (matrix[lane] if matrix.ndim > 2 else matrix).take(index, 0).take(index, 1)
        diagonal = block.ravel()[:: len(index) + 1]
        if l2 is not None:
            diagonal += l2[lane, index]
        diagonal *= 1 + jitter(block)
        solution[lane, index] = solve_positive(block, right[lane, index])
    return solution
