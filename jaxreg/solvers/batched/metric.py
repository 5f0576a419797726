"""Hessians, prepared to serve Newton steps: one for many lanes and strengths, or one each.

A Hessian is (c, 1 + n, c, 1 + n): c is the number of outputs, or 1 where one matrix stands for
each. Its relative error is `noise`, and `spread` (1 + n) is the features' largest among the lanes
that will use it.
"""

from typing import NamedTuple

import numpy as np

from jaxreg.objective.arrays import Array, divide, dot, lift, namespace
from jaxreg.objective.regularisers import Regulariser
from jaxreg.solvers.linear import diagonal_of, solve_each, times, whitening

MAX_COUPLED = 640  # coefficients up to which a sweep gives softmax its exact Hessian


class Spectral(NamedTuple):
    """For a smooth penalty: a basis in which its Hessian is `shares` and the loss's the rest."""

    curvature: Array  # the rows' mean
    basis: Array
    shares: Array
    strength: Array

    def solve(self, residual: Array, strength: Array) -> Array:
        xp = namespace(residual)
        ratio = xp.where(self.strength > 0, divide(strength, self.strength), 1)
        stiffness = xp.maximum(1 + lift(ratio - 1) * self.shares, 1e-12)
        along = times(residual, self.basis).reshape(*residual.shape[:-2], -1, len(self.basis))
        return times(along / stiffness, self.basis.T).reshape(residual.shape)


class PerClass(NamedTuple):
    """For L2 softmax too large to couple: each class's own inverse, at one strength.

    Near separation each class has its own few uncertain rows, which one shared matrix misses: on
    MNIST that takes five times the steps.
    """

    curvature: Array
    inverses: Array  # (classes, 1 + n, 1 + n)

    def solve(self, residual: Array, strength: Array) -> Array:
        step = (residual.swapaxes(0, 1).astype(self.inverses.dtype) @ self.inverses).swapaxes(0, 1)
        return step - step.mean(axis=1, keepdims=True, dtype=residual.dtype)


class Direct(NamedTuple):
    """For the L2 penalty where every lane has a Hessian of its own."""

    curvature: Array
    matrices: Array  # (lanes, p, p)
    penalty: Array  # (lanes, p) its diagonal, at unit strength

    def solve(self, residual: Array, strength: Array) -> Array:
        right, extra = residual.reshape(len(residual), -1, 1), strength[:, None] * self.penalty
        return solve_each(self.matrices.copy(), right, extra).reshape(residual.shape)


class Eliminated(NamedTuple):
    """For a kinked penalty, which must never see the bias. p is c·n."""

    curvature: Array
    gram: Array  # (p, p) the Hessian once the bias has been eliminated
    lever: Array  # (c, p) how the best bias follows the coefficients
    bias_inverse: Array  # (c, c)


Metric = Spectral | PerClass | Direct | Eliminated


def metric_of(
    hessian: Array, reg: Regulariser, theta: Array, spread: Array, noise: float, *, softmax: bool
) -> Metric:
    """With an axis of lanes on the arguments, each lane gets its own."""
    xp, lanes, (c, size) = namespace(hessian), hessian.shape[:-4], hessian.shape[-2:]
    matrix, curvature = _regular(hessian, spread, noise, softmax=softmax and c > 1)
    if not reg.smooth:
        blocks = matrix.reshape(hessian.shape)
        corner, edge = blocks[..., :, 0, :, 0], blocks[..., :, 0, :, 1:].reshape(*lanes, c, -1)
        # A class's curvature can vanish, and an absent bias has none.
        corner = corner + xp.eye(c, dtype=corner.dtype) * lift(
            1 - spread[..., 0] + (1e-14 * curvature + 1e-30)
        )
        bias_inverse = xp.linalg.inv(corner) * lift(spread[..., 0])
        lever = dot(bias_inverse, edge)
        gram = blocks[..., :, 1:, :, 1:].reshape(*lanes, edge.shape[-1], -1) - dot(edge.mT, lever)
        return Eliminated(curvature, gram, lever, bias_inverse)
    if lanes:
        unit = np.tile(np.append(0, 2 * reg.factors), (*lanes, c))
        return Direct(curvature, matrix, unit)
    penalty = reg.hessian(theta[:c, 1:]).reshape(c, size - 1, c, size - 1)
    penalty = xp.pad(penalty, 2 * [(0, 0), (1, 0)]).reshape(matrix.shape)
    # Whitening first keeps the eigenvalues in [0, 1], whatever the features' scales.
    white = whitening(matrix + penalty, noise)
    shares, vectors = xp.linalg.eigh(dot(dot(white, penalty), white.T))
    return Spectral(curvature, dot(white.T, vectors), xp.clip(shares, 0, 1), reg.strength)


def class_inverse(hessian: np.ndarray, l2: np.ndarray, spread: np.ndarray, noise: float) -> Array:
    """One of `PerClass.inverses`, in float32 where that is as good, for it is read every step."""
    matrix = _regular(hessian, spread, noise, softmax=False)[0] + np.diag(np.append(0, l2))
    white = whitening(matrix, noise).astype(np.float32 if noise > 1e-9 else np.float64)
    return white.T @ white


def _regular(hessian: Array, spread: Array, noise: float, *, softmax: bool) -> tuple[Array, Array]:
    """The Hessian as a square matrix that any lane can step with, and the rows' mean curvature.

    A NumPy Hessian is used up.
    """
    xp, (c, size) = namespace(hessian), hessian.shape[-2:]
    curvature, first = (
        diagonal_of(hessian[..., :, 0, :, 0]).mean(-1),
        xp.arange(c * size) % size == 0,
    )
    matrix = hessian.reshape(*hessian.shape[:-4], c * size, -1)
    if softmax:  # it is singular along an equal change to every class's bias
        matrix = matrix + xp.outer(first, first) * lift(curvature / c)
    spread = xp.tile(spread, c)
    if xp is not np or not spread.all():
        matrix = matrix * ((spread > 0)[..., None] & (spread > 0)[..., None, :])
    # A feature that is constant here may vary in another lane's rows.
    diagonal = diagonal_of(matrix)
    extra = xp.where(diagonal > 0, noise * diagonal, lift(curvature, 1) * spread**2)
    if xp is not np:
        return matrix + xp.diag(extra), curvature
    matrix[..., np.arange(c * size), np.arange(c * size)] += extra
    return matrix, curvature
