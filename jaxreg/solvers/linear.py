"""Small pieces of linear algebra that the iterative solvers share, traced or on NumPy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.objective.arrays import Array, divide, dot, lift, namespace, while_loop


def cholesky(matrix: Array, noise: Array = 0.0) -> tuple[Array, Array]:
    """The factor of a positive semi-definite matrix scaled to a unit diagonal, and that scaling.

    A ridge just above the rounding error (or `noise`) lets singular matrices through.
    """
    xp, diagonal = namespace(matrix), matrix.diagonal()
    scale = xp.where(diagonal > 0, diagonal, 1) ** -0.5
    ridge = xp.maximum(noise, (8 + len(matrix) / 4) * xp.finfo(matrix.dtype).eps)
    scaled = matrix * scale
    scaled *= scale[:, None]
    if xp is jnp:
        scaled = jnp.fill_diagonal(scaled, 1 + ridge, inplace=False)
        return jax.lax.linalg.cholesky(scaled, symmetrize_input=False), scale
    for _ in range(8):
        np.fill_diagonal(scaled, 1 + ridge)
        try:
            return np.linalg.cholesky(scaled), scale
        except np.linalg.LinAlgError:
            ridge *= 100
    return np.eye(len(matrix)), scale


def positive_solver(matrix: Array) -> Callable[[Array], Array]:
    """A function that solves with this positive semi-definite matrix."""
    factor, scale = cholesky(matrix)
    substitute: Any = jax.scipy.linalg.cho_solve
    if namespace(matrix) is np:
        from scipy.linalg import cho_solve

        substitute = partial(cho_solve, check_finite=False)
    return lambda right: scale * substitute((factor.T, False), scale * right)


def best_mix(curvature: Array, slope: Array) -> Array:
    """Anderson acceleration: the multiples of past steps whose sum lowers J the most.

    `curvature` (…, k, k) holds each step's product with the change in the residual that each
    caused, and `slope` its product with the residual now. On a quadratic this is exact, as in
    conjugate gradients. Steps that add nothing new, or curve the wrong way, get 0.
    """
    xp, count = namespace(curvature), slope.shape[-1]
    system = xp.concatenate([curvature + curvature.mT, -2 * slope[..., None]], axis=-1)
    least = xp.finfo(slope.dtype).eps ** 0.6 * abs(system.diagonal(axis1=-2, axis2=-1))

    # Gauss-Jordan by hand, because a call to LAPACK would break up a compiled loop around it.
    def eliminate(state: tuple[Array, Array]) -> tuple[Array, Array]:
        i, system = state
        pivot = system[..., i, i]
        row = system[..., i, None, :] / lift(xp.where(pivot > least[..., i], pivot, np.inf))
        own = xp.arange(count)[:, None] == i
        return i + 1, xp.where(own, row, system - system[..., i, None] * row)

    return while_loop(lambda state: state[0] < count, eliminate, (0, system))[1][..., -1]


def largest_eigenvalue(matrix: Array) -> Array:
    """A bound a little above the largest eigenvalue of a positive semi-definite matrix."""
    xp = namespace(matrix)

    def multiply(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return state[0] + 1, dot(divide(state[1], xp.linalg.norm(state[1])), matrix)

    start = xp.cos(xp.arange(len(matrix), dtype=matrix.dtype) ** 2)  # no structure to miss by
    return 1.1 * xp.linalg.norm(while_loop(lambda state: state[0] < 24, multiply, (0, start))[1])


def times(theta: Array, gram: Array) -> Array:
    """θ·G, where G acts on each output of θ (…, outputs, n) alike, or on all of them at once."""
    return dot(theta.reshape(-1, len(gram)), gram).reshape(theta.shape)
