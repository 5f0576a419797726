"""Effective degrees of freedom and standard errors under the L2 penalty.

With H the Hessian of J₀ and A that of J, θ has the covariance φ·A⁻¹HA⁻¹/m. All of it is taken along
the design's spectrum. θ has no part outside that, so dependent columns get the pseudo-inverse, and
nearly dependent ones lose no digits.
"""

from typing import NamedTuple

import numpy as np

from jaxreg.inference.hessian import Basis, inverse_root
from jaxreg.objective.links import mean_of
from jaxreg.solvers import rowwise
from jaxreg.solvers.plan import Plan
from jaxreg.solvers.problem import Path, Problem

LEAST_FREEDOM = 1e-6  # fewer residual degrees of freedom than this are rounding
MOST_UNRESOLVED = 1e-2  # of the trace of A⁻¹A, lost to the jitter, beyond which A is singular
SURE_FEATURES = 200  # below which the most accurate spectrum costs too little to avoid


class Inference(NamedTuple):
    freedom: np.ndarray  # (L, targets), not counting the bias
    errors: np.ndarray  # (targets, outputs, 1 + n) at each target's chosen λ
    note: str | None  # why some errors are NaN


class Directions(NamedTuple):
    """The r directions in θ that the rows can see, orthogonal under the Gram matrix and R."""

    on_z: np.ndarray  # (r, n)
    values: np.ndarray  # the Gram matrix along each
    penalised: np.ndarray
    to_user: np.ndarray  # (1 + n, 1 + r): from the bias on z and the directions, to θ


def infer(
    plan: Plan, lams: np.ndarray, path: Path, best: np.ndarray, *, rows: int, frequency: bool
) -> Inference:
    """Weights are the precisions of `rows` observations, or with `frequency`, counts of them."""
    problem, weight = plan.problem, plan.problem.cells.weights[0]
    directions = _directions(plan, lams[-1])
    if problem.is_ridge:
        freedom, variances = _by_spectrum(problem, directions, lams, best)
    else:
        freedom, variances = _by_hessian(problem, directions, lams, path, best, frequency)
    note = None
    if np.isnan(variances).any():
        note = "the loss is flat along some coefficients at this λ, so no row pins them down"
    if problem.loss.dispersion in ("estimated", None):
        used = freedom[best, np.arange(len(best))] + problem.intercept
        observations = weight if frequency else rows
        left = np.where(observations - used > LEAST_FREEDOM, observations - used, np.nan)
        if problem.loss.dispersion:
            variances *= (_pearson(problem, path.chosen(best)) / left)[:, None, None]
        if np.isnan(left).any():
            variances[np.isnan(left)] = np.nan
            counted = f"weights that add up to {weight:.4g}" if frequency else f"{rows:,} rows"
            note = (
                f"the fit uses {used.max():.4g} degrees of freedom, "
                f"so {counted} leave none to estimate the noise from"
            )
    return Inference(freedom, (variances / weight) ** 0.5, note)


def _directions(plan: Plan, least_lam: float) -> Directions:
    problem, design = plan.problem, plan.ridge.final
    quick = problem.is_ridge and problem.n >= SURE_FEATURES
    spectrum = design.spectrum(least_lam / design.weight if quick else -np.inf)
    seen = spectrum.values > spectrum.noise
    on_z = spectrum.combine(np.eye(len(seen))[seen])
    to_user = np.zeros((1 + problem.n, 1 + len(on_z)))
    to_user[0, 0] = problem.intercept
    to_user[1:, 1:] = (on_z * design.scaling.gain).T
    to_user[0, 1:] = -design.scaling.centre @ to_user[1:, 1:]
    return Directions(on_z, spectrum.values[seen], spectrum.penalised[seen], to_user)


def _by_spectrum(
    problem: Problem, directions: Directions, lams: np.ndarray, best: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The degrees of freedom and the diagonal of A⁻¹HA⁻¹, where H and A are both diagonal."""
    _, values, penalised, to_user = directions
    penalised_values = values + lams[:, None] / problem.cells.weights[0] * penalised
    freedom = (values / penalised_values).sum(axis=1)
    along = np.column_stack([np.ones(len(best)), values / penalised_values[best] ** 2])
    return np.tile(freedom[:, None], problem.targets), (along @ to_user.T**2)[:, None]


def _by_hessian(
    problem: Problem,
    directions: Directions,
    lams: np.ndarray,
    path: Path,
    best: np.ndarray,
    frequency: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The same for any loss. One that is no likelihood has its gradients' scatter in place of H."""
    basis = Basis(problem, np.arange(problem.n), directions.on_z)
    contrasts = _contrasts(problem.outputs)
    count = contrasts.shape[1]
    to_user = np.kron(contrasts, directions.to_user)
    free = np.tile(np.append(problem.intercept, np.ones(basis.size - 1, bool)), count)
    penalty = np.tile(np.append(0, directions.penalised), count) / problem.cells.weights[0]
    counts = 1 if frequency else problem.weights[problem.folds[0]]

    freedom = np.zeros(path.status.shape)
    variances = np.zeros((problem.targets, problem.outputs, 1 + problem.n))
    for index, lam in enumerate(lams):
        problem.job.advance()
        for target, (slopes, curvatures) in enumerate(_derivatives(problem, path.at([index]))):
            hessian = basis.gram(np.einsum("ka,klr,lb->abr", contrasts, curvatures, contrasts))
            total = hessian + np.diag(lam * penalty)
            root = inverse_root(total, free)
            inverse = root.T @ root
            freedom[index, target] = (inverse * hessian).sum() - problem.intercept * count
            if index != best[target]:
                continue
            if problem.loss.dispersion is None:
                hessian = basis.gram(slopes[:, None] * slopes * counts)
            influence = to_user @ inverse
            variances[target].flat = (influence @ hessian * influence).sum(axis=1)
            if free.sum() - (root @ total * root).sum() > MOST_UNRESOLVED:
                variances[target] = np.nan
    return freedom, variances


def _contrasts(outputs: int) -> np.ndarray:
    """Orthonormal columns that sum to zero: softmax cannot see a shift common to its classes."""
    return np.linalg.eigh(np.eye(outputs) - 1 / outputs)[1][:, 1:] if outputs > 1 else np.eye(1)


def _derivatives(problem: Problem, fit: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each target, the rows' gradients and expected curvatures in η, at a path of one λ."""
    loss, rows = problem.loss, problem.folds[0]
    eta, y = rowwise.predictors(problem, rows, fit), rowwise.rows_last(problem.y, rows)
    # A likelihood's expected curvature is the one at y's mean, as in glm and statsmodels.
    expected = mean_of(eta[0], loss.link) if loss.link == "log" and loss.dispersion else y
    slopes = rowwise.per_row("slopes", loss, eta, y)[0]
    if loss.quadratic:
        return [(target, np.ones((1, 1, len(rows)))) for target in slopes]
    return list(zip(slopes, rowwise.per_row("curvatures", loss, eta, expected)[0], strict=True))


def _pearson(problem: Problem, fit: Path) -> np.ndarray:
    """Each target's weighted sum of squared Pearson residuals."""
    squares = [slopes[0] ** 2 / curvature[0, 0] for slopes, curvature in _derivatives(problem, fit)]
    return problem.job.hosts.total(np.array(squares) @ problem.weights[problem.folds[0]])
