"""Small pieces of linear algebra that the iterative solvers share, traced or on NumPy."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.objective.arrays import Array, divide, dot, namespace

BATCHED = 40  # unknowns up to which one call for all systems beats Cholesky's method for each


def jitter(matrix: Array) -> float:
    """A relative ridge just above the rounding error, which lets singular matrices through."""
    return (8 + matrix.shape[-1] / 4) * float(np.finfo(matrix.dtype).eps)


def cholesky(matrix: Array, noise: float = 0.0, *, overwrite: bool = False) -> Array:
    """The lower factor of a positive semi-definite matrix whose relative error may be `noise`."""
    xp, diagonal, ridge = namespace(matrix), matrix.diagonal(), max(noise, jitter(matrix))
    diagonal = xp.where(diagonal > 0, diagonal, 1)
    if xp is jnp:
        matrix = jnp.fill_diagonal(matrix, diagonal * (1 + ridge), inplace=False)
        return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    matrix = matrix if overwrite else matrix.copy()
    for _ in range(8):
        np.fill_diagonal(matrix, diagonal * (1 + ridge))
        try:
            return np.linalg.cholesky(matrix.T)  # in LAPACK's order, which saves a slow copy
        except np.linalg.LinAlgError:
            ridge *= 100
    return np.diag(diagonal**0.5)


def positive_solver(matrix: Array, *, overwrite: bool = False) -> Callable[[Array], Array]:
    """A function that solves with this positive semi-definite matrix."""
    upper = cholesky(matrix, overwrite=overwrite).T
    if namespace(matrix) is jnp:
        return partial(jax.scipy.linalg.cho_solve, (upper, False))
    from scipy.linalg.blas import dtrsv

    return lambda right: dtrsv(upper, dtrsv(upper, right, trans=1))


def solve_lower(factor: np.ndarray, right: np.ndarray) -> np.ndarray:
    """By halves, which leaves nearly all the work to matrix products and needs no SciPy."""
    if len(factor) <= BATCHED:
        return np.linalg.solve(factor, right)
    half = len(factor) // 2
    first = solve_lower(factor[:half, :half], right[:half])
    rest = solve_lower(factor[half:, half:], right[half:] - factor[half:, :half] @ first)
    return np.concatenate([first, rest])


def invert_lower(factor: Array) -> Array:
    if namespace(factor) is jnp:
        identity = jnp.eye(len(factor), dtype=factor.dtype)
        return jax.scipy.linalg.solve_triangular(factor, identity, lower=True)
    from scipy.linalg.lapack import dtrtri

    return dtrtri(factor.T)[0].T


def whitening(matrix: Array, noise: float) -> Array:
    """W with W·matrix·Wᵀ = I."""
    xp, diagonal = namespace(matrix), matrix.diagonal()
    scale = xp.where(diagonal > 0, diagonal, 1) ** -0.5
    return invert_lower(cholesky(matrix * xp.outer(scale, scale), noise, overwrite=True)) * scale


def largest_eigenvalue(matrix: Array) -> Array:
    """A bound a little above the largest eigenvalue of a positive semi-definite matrix."""

    def multiply(_: Array, vector: Array) -> Array:
        return dot(divide(vector, jnp.linalg.norm(vector)), matrix)

    start = jnp.cos(jnp.arange(len(matrix), dtype=matrix.dtype) ** 2)  # no structure to miss by
    return 1.1 * jnp.linalg.norm(jax.lax.fori_loop(0, 24, multiply, start))


def times(theta: Array, matrix: Array) -> Array:
    """θ·M, where M acts on each output of θ (…, outputs, n) alike, or on all of them at once.

    M may have an axis of lanes, like θ.
    """
    lanes = theta.shape[:-2] if matrix.ndim > 2 else ()
    return dot(theta.reshape(*lanes, -1, matrix.shape[-2]), matrix).reshape(*theta.shape[:-1], -1)


def diagonal_of(matrix: Array) -> Array:
    return matrix.diagonal(axis1=-2, axis2=-1)


def solve_each(matrices: np.ndarray, right: np.ndarray, extra: Array = 0.0) -> np.ndarray:
    """Many positive semi-definite systems, which are overwritten; `extra` joins the diagonals."""
    size = right.shape[-2]
    own, diagonal = np.arange(size), diagonal_of(matrices) + extra
    matrices[..., own, own] = np.where(diagonal > 0, diagonal * (1 + jitter(matrices)), 1)
    if size <= BATCHED:
        return np.linalg.solve(matrices, right)
    return np.array(list(map(solve_positive, matrices, right)))


def solve_positive(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """In one call to LAPACK, unless rounding has left the matrix indefinite."""
    from scipy.linalg.lapack import dposv

    _, solution, failed = dposv(matrix.T, right, lower=True)
    return positive_solver(matrix)(right.ravel()).reshape(right.shape) if failed else solution
