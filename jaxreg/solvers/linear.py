"""Small pieces of linear algebra that the iterative solvers share."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jaxreg.objective.arrays import Array, divide, dot


def cholesky(matrix: Array, noise: Array = 0.0) -> tuple[Array, Array]:
    """The factor of a positive semi-definite matrix scaled to a unit diagonal, and that scaling.

    A ridge just above the rounding error (or `noise`) lets singular matrices through.
    """
    diagonal = matrix.diagonal()
    scale = jax.lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
    ridge = jnp.maximum(noise, (8 + len(matrix) / 4) * jnp.finfo(matrix.dtype).eps)
    scaled = jnp.where(
        jnp.eye(len(matrix), dtype=bool), 1 + ridge, matrix * jnp.outer(scale, scale)
    )
    return jax.lax.linalg.cholesky(scaled, symmetrize_input=False), scale


def solve_positive(matrix: Array, right: Array) -> Array:
    factor, scale = cholesky(matrix)
    half = solve_triangular(factor, scale * right, lower=True)
    return scale * solve_triangular(factor, half, lower=True, trans=1)


def best_mix(steps: Array, responses: Array, residual: Array) -> Array:
    """Anderson acceleration: the multiples of past steps whose sum lowers J the most.

    `responses` are the changes in the residual that the steps caused. On a quadratic this is
    exact, as in conjugate gradients. Steps that add nothing new, or curve the wrong way, get 0.
    """
    curvature = (steps[:, None] * responses).sum(axis=-1)
    system = jnp.column_stack([(curvature + curvature.T) / 2, -(steps * residual).sum(axis=-1)])
    least = jnp.finfo(steps.dtype).eps ** 0.6 * abs(curvature.diagonal())

    # Gauss-Jordan by hand, because a call to LAPACK would break up the loop around it.
    def eliminate(i: Array, system: Array) -> Array:
        pivot = system[i, i]
        row = system[i] * divide(1.0, jnp.where(pivot > least[i], pivot, 0))
        return (system - system[:, i, None] * row).at[i].set(row)

    return jax.lax.fori_loop(0, len(steps), eliminate, system)[:, -1]


def largest_eigenvalue(matrix: Array) -> Array:
    """A bound a little above the largest eigenvalue of a positive semi-definite matrix."""

    def multiply(_: Array, vector: Array) -> Array:
        return dot(divide(vector, jnp.linalg.norm(vector)), matrix)

    start = jnp.cos(jnp.arange(len(matrix), dtype=matrix.dtype) ** 2)  # no structure to miss by
    return 1.1 * jnp.linalg.norm(jax.lax.fori_loop(0, 24, multiply, start))
