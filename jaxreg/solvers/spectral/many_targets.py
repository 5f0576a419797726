"""Ridge for many targets, scored and certified in the eigenbasis.

Forming a fold's coefficients, their gradients and their held-out loss would each cost
L·targets·n². Here only the final fit's coefficients do.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from jaxreg.objective.arrays import divide
from jaxreg.runtime import sizes
from jaxreg.solvers.certificate import CONVERGED
from jaxreg.solvers.problem import Path

if TYPE_CHECKING:
    from jaxreg.solvers.spectral.ridge import Decomposition

LEAST = 16  # targets for which this pays


def path(decomposition: Decomposition, lams: np.ndarray) -> Path | None:
    """With losses and a bound on the optimality; None if either needs more digits than this has."""
    problem, ridges = decomposition.problem, lams / decomposition.weight
    spectrum = decomposition.quick if problem.cells.has_gram and lams[-1] > 0 else None
    if spectrum is None or ridges[-1] < spectrum.reach:
        return None
    # θ = (gains·pulls) @ directions.
    (directions,), pulls, scaling = spectrum.basis, spectrum.pulls, decomposition.scaling
    gains = 1 / (spectrum.values + ridges[:, None])

    # The residual is what the decomposition misses of the Gram matrix and of Zᵀy.
    weighted, per_spread = directions * decomposition.factors, divide(1.0, scaling.spread)
    missed = np.linalg.norm(
        directions @ decomposition.gram - spectrum.values[:, None] * weighted, axis=0
    )
    optimality = (gains**2 @ pulls.T**2) ** 0.5 * (missed * per_spread).max()
    optimality += (abs(pulls @ weighted - decomposition.yx) * per_spread).max(axis=1)
    optimality /= decomposition.baseline.gradient_scale
    train = decomposition.baseline.loss - (gains - gains**2 * spectrum.values / 2) @ pulls.T**2
    if (optimality > problem.tol).any() or (train < 1e-4 * decomposition.baseline.loss).any():
        return None

    to_user, status = directions * scaling.gain, np.full(optimality.shape, CONVERGED)
    if problem.job.hosts.any(len(problem.held_out[decomposition.fold])):
        held_out = _held_out_loss(decomposition, gains, pulls, to_user)
        return Path(np.zeros(0), np.zeros(0), optimality, status, train, held_out)
    coefs = np.empty((len(lams), problem.targets, 1, problem.n))
    for at, gain in zip(coefs, gains, strict=True):
        problem.job.advance()
        np.matmul(pulls, gain[:, None] * to_user, out=at[:, 0])
    intercepts = decomposition.baseline.bias[:, 0] - gains * (to_user @ scaling.centre) @ pulls.T
    return Path(coefs, intercepts[..., None], optimality, status, train)


def _held_out_loss(
    decomposition: Decomposition, gains: np.ndarray, pulls: np.ndarray, to_user: np.ndarray
) -> np.ndarray:
    held = decomposition.problem.cells.held_out(decomposition.fold)
    shift = gains * (to_user @ (held.x_mean - decomposition.scaling.centre)) @ pulls.T
    bias = held.y_mean - decomposition.baseline.bias[:, 0] - shift
    error = held.yy + held.weight * bias**2 - 2 * gains @ (pulls * (held.yx @ to_user.T)).T

    # The gains are smooth in λ, so a few curves span them all to rounding.
    left, values, right = np.linalg.svd(gains / gains[-1], full_matrices=False)
    kept = values > 1e-13 * values[0]
    mixes, curves = left[:, kept] * values[kept], right[kept] * gains[-1]
    scatter = to_user @ held.xx @ to_user.T
    for piece in sizes.row_slices(len(pulls), 4 * curves.size):
        decomposition.problem.job.advance()
        amounts = pulls[piece, None] * curves
        products = (amounts.reshape(-1, len(scatter)) @ scatter).reshape(amounts.shape) @ amounts.mT
        error[:, piece] += np.vecdot(mixes @ products, mixes).T
    return error / (2 * held.weight)
