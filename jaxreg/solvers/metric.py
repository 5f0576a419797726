"""One Hessian, prepared to serve Newton steps for many lanes and strengths."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jaxreg.objective.arrays import Array, divide, dot
from jaxreg.objective.regularisers import Entrywise, Regulariser
from jaxreg.solvers.linear import cholesky
from jaxreg.solvers.proximal import times

MAX_COUPLED = 640  # coefficients up to which a sweep gives softmax its exact Hessian


class Metric(NamedTuple):
    """With c outputs coupled (all, or 1 where each output gets the same matrix) and p = c·n."""

    gram: Array  # (p, p) the Hessian once the bias has been eliminated
    lever: Array  # (c, p) how the best bias follows the coefficients
    bias_inverse: Array  # (c, c)
    curvature: Array  # the rows' mean
    covariance: Array  # (1 + n, 1 + n) for lengths in η
    centring: Array  # 1 if η means nothing but its differences between outputs
    # For a smooth penalty, a basis in which the Hessian is 1 − shares and the penalty's is shares.
    basis: Array
    shares: Array
    strength: Array

    def solve(self, residual: Array, length: Array, strength: Array) -> Array:
        """The Newton step with the loss's curvature over `length`, at another strength."""
        ratio = jnp.where(self.strength > 0, divide(strength, self.strength), 1)
        stiffness = (1 - self.shares) / length + ratio * self.shares
        flat = residual.reshape(-1, len(self.basis))
        scaled = dot(flat, self.basis) / jnp.maximum(stiffness, 1e-12)
        return dot(scaled, self.basis.T).reshape(residual.shape)

    def mean_square(self, move: Array) -> Array:
        move = move - self.centring * move.mean(axis=0)
        return (move * times(move, self.covariance)).sum() / len(move)


@partial(jax.jit, static_argnames="softmax")
def metric_of(
    hessian: Array, reg: Regulariser, theta: Array, spread: Array, noise: Array, *, softmax: bool
) -> Metric:
    """From J₀'s Hessian (c, 1 + n, c, 1 + n) at θ, whose relative error is `noise`.

    `spread` (1 + n) is the features' largest among the lanes that will use it.
    """
    c, n = len(hessian), hessian.shape[1] - 1
    mean = jnp.einsum("aiaj->ij", hessian) / c
    curvature = mean[0, 0]
    # Softmax's Hessian is singular along equal changes to every class.
    corner = hessian[:, 0, :, 0] + (softmax and c > 1) * curvature / c
    bias_inverse = _whitening(corner, noise)
    bias_inverse = dot(bias_inverse.T, bias_inverse) * spread[0]
    edge = hessian[:, 0, :, 1:].reshape(c, c * n)
    lever = dot(bias_inverse, edge)
    gram = hessian[:, 1:, :, 1:].reshape(c * n, c * n) - dot(edge.T, lever)
    # A feature that is constant here may vary in another lane's rows.
    stand_in = jnp.tile(curvature * spread[1:] ** 2, c)
    gram += jnp.diag(jnp.where(gram.diagonal() > 0, noise * gram.diagonal(), stand_in))

    basis = shares = jnp.zeros(0, gram.dtype)
    if reg.smooth:
        if isinstance(reg, Entrywise):
            penalty = jnp.diag(jnp.tile(reg.l2, c))
        else:
            penalty = jax.hessian(reg.value)(theta[:, 1:]).reshape(c * n, c * n)
        # Whitening first keeps the eigenvalues in [0, 1], whatever the features' scales.
        white = _whitening(gram + penalty, noise)
        shares, vectors = jnp.linalg.eigh(dot(dot(white, penalty), white.T))
        basis, shares = dot(white.T, vectors), jnp.clip(shares, 0, 1)
    covariance, centring = divide(mean, curvature), jnp.asarray(softmax, gram.dtype)
    strength = jnp.asarray(reg.strength, gram.dtype)
    return Metric(
        gram, lever, bias_inverse, curvature, covariance, centring, basis, shares, strength
    )


def _whitening(matrix: Array, noise: Array) -> Array:
    """W with W·matrix·Wᵀ = I."""
    factor, scale = cholesky(matrix, noise)
    return solve_triangular(factor, jnp.diag(scale), lower=True)
