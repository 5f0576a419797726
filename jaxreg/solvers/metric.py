"""One Hessian, prepared to serve Newton steps for many lanes and strengths."""

from typing import NamedTuple

from jaxreg.objective.arrays import Array, divide, dot, lift, namespace
from jaxreg.objective.regularisers import Regulariser
from jaxreg.solvers.linear import cholesky, times

MAX_COUPLED = 640  # coefficients up to which a sweep gives softmax its exact Hessian


class Metric(NamedTuple):
    """With c outputs coupled (all, or 1 where each output gets the same matrix) and p = c·n."""

    gram: Array  # (p, p) the Hessian once the bias has been eliminated
    lever: Array  # (c, p) how the best bias follows the coefficients
    corner: Array  # (c, c) the bias's own Hessian
    bias_inverse: Array
    curvature: Array  # the rows' mean
    covariance: Array  # (1 + n, 1 + n) for lengths in η
    softmax: bool  # η then means nothing but its differences between outputs
    # For a smooth penalty, a basis in which the Hessian is 1 − shares and the penalty's is shares.
    basis: Array = None
    shares: Array = None
    strength: Array = None

    def solve(self, residual: Array, length: Array, strength: Array) -> Array:
        """The Newton step with the loss's curvature over `length`, at another strength."""
        xp = namespace(residual)
        ratio = xp.where(self.strength > 0, divide(strength, self.strength), 1)
        stiffness = (1 - self.shares) / lift(length) + lift(ratio) * self.shares
        along = times(residual, self.basis).reshape(*residual.shape[:-2], -1, len(self.basis))
        return times(along / xp.maximum(stiffness, 1e-12), self.basis.T).reshape(residual.shape)

    def stiffness(self, move: Array) -> Array:
        """The Hessian along a move: the coefficients' part, plus the bias's from its best."""
        coefs, c = move[..., 1:], len(self.corner)
        bias = move[..., 0].reshape(-1, c) + dot(coefs.reshape(-1, len(self.gram)), self.lever.T)
        extra = (bias * dot(bias, self.corner)).reshape(move.shape[:-1]).sum(axis=-1)
        return (coefs * times(coefs, self.gram)).sum(axis=(-2, -1)) + extra

    def mean_square(self, move: Array) -> Array:
        if self.softmax:
            move = move - move.mean(axis=-2, keepdims=True)
        return (move * times(move, self.covariance)).sum(axis=-1).mean(axis=-1)


def metric_of(
    hessian: Array, reg: Regulariser, theta: Array, spread: Array, noise: float, *, softmax: bool
) -> Metric:
    """From J₀'s Hessian (c, 1 + n, c, 1 + n) at θ, whose relative error is `noise`.

    `spread` (1 + n) is the features' largest among the lanes that will use it.
    """
    xp, c, n = namespace(hessian), len(hessian), hessian.shape[1] - 1
    mean = xp.einsum("aiaj->ij", hessian) / c
    curvature = mean[0, 0]
    # Softmax's Hessian is singular along equal changes to every class.
    corner = hessian[:, 0, :, 0] + (softmax and c > 1) * curvature / c
    white = _whitening(corner, noise)
    bias_inverse = dot(white.T, white) * spread[0]
    edge = hessian[:, 0, :, 1:].reshape(c, c * n)
    lever = dot(bias_inverse, edge)
    gram = hessian[:, 1:, :, 1:].reshape(c * n, c * n) - dot(edge.T, lever)
    # A feature that is constant here may vary in another lane's rows.
    stand_in = xp.tile(curvature * spread[1:] ** 2, c)
    gram += xp.diag(xp.where(gram.diagonal() > 0, noise * gram.diagonal(), stand_in))
    metric = Metric(gram, lever, corner, bias_inverse, curvature, divide(mean, curvature), softmax)
    if not reg.smooth:
        return metric
    penalty = reg.hessian(theta[:c, 1:])
    # Whitening first keeps the eigenvalues in [0, 1], whatever the features' scales.
    white = _whitening(gram + penalty, noise)
    shares, vectors = xp.linalg.eigh(dot(dot(white, penalty), white.T))
    basis, shares = dot(white.T, vectors), xp.clip(shares, 0, 1)
    return metric._replace(basis=basis, shares=shares, strength=reg.strength)


def _whitening(matrix: Array, noise: float) -> Array:
    """W with W·matrix·Wᵀ = I."""
    xp, diagonal = namespace(matrix), matrix.diagonal()
    scale = xp.where(diagonal > 0, diagonal, 1) ** -0.5
    return xp.linalg.inv(cholesky(matrix * xp.outer(scale, scale), noise)) * scale
