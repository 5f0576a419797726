"""Effective degrees of freedom and standard errors under the L2 penalty."""

import numpy as np

from jaxreg.engine import rowwise
from jaxreg.engine.curvature import Curvature
from jaxreg.engine.plan import Plan
from jaxreg.engine.problem import Path
from jaxreg.objective.arrays import divide
from jaxreg.objective.links import mean_of


def infer(
    plan: Plan, lams: np.ndarray, path: Path, best: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The degrees of freedom (L, targets), not counting the bias, and the standard errors
    (targets, outputs, 1 + n) at each target's `best` λ."""
    return (_by_spectrum if plan.problem.is_ridge else _by_hessian)(plan, lams, path, best)


def _by_spectrum(
    plan: Plan, lams: np.ndarray, path: Path, best: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    problem, decomposition = plan.problem, plan.ridge.final
    rows, ridges = problem.folds[0], lams / decomposition.weight
    spectrum = decomposition.spectrum(-np.inf if problem.n < 200 else ridges[-1])
    stiffness = spectrum.values + ridges[:, None] * spectrum.penalised
    freedom = divide(spectrum.values, stiffness).sum(axis=1)
    directions = spectrum.combine(np.eye(len(spectrum.values))) * decomposition.scaling.gain
    directions = np.column_stack([-directions @ decomposition.scaling.centre, directions])
    variances = divide(spectrum.values, stiffness[best] ** 2) @ directions**2
    variances[:, 0] += problem.intercept

    chosen = path.chosen(best)
    residuals = rowwise.predictors(problem, rows, chosen) - rowwise.rows_last(problem.y, rows)
    squares = problem.job.hosts.total(residuals[0, :, 0] ** 2 @ problem.weights[rows])
    dispersion = _dispersion(squares, decomposition.weight, freedom[best] + problem.intercept)
    errors = (variances * dispersion[:, None] / decomposition.weight) ** 0.5
    return np.tile(freedom[:, None], problem.targets), errors[:, None]


def _by_hessian(
    plan: Plan, lams: np.ndarray, path: Path, best: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    problem, loss, k = plan.problem, plan.problem.loss, plan.problem.outputs
    curvature, rows = Curvature(problem), problem.folds[0]
    y, scaling = rowwise.rows_last(problem.y, rows), curvature.scaling
    freedom, errors = np.zeros(path.status.shape), np.zeros((problem.targets, k, 1 + problem.n))
    for index, lam in enumerate(lams):
        problem.job.advance()
        eta = rowwise.predictors(problem, rows, path.at([index]))
        # A likelihood's expected curvature is the one at y's mean, as in glm and statsmodels.
        expected = mean_of(eta[0], loss.link) if loss.link == "log" and loss.dispersion else y
        bends = rowwise.per_row("curvatures", loss, eta, expected)[0]
        for target, bend in enumerate(bends):
            columns, hessian, white = curvature.whitened(bend, lam, None)
            inverse = white.T @ white
            used = (inverse * hessian).sum()
            freedom[index, target] = used - problem.intercept * max(k - 1, 1)
            if index != best[target]:
                continue
            slopes = rowwise.per_row("slopes", loss, eta, y)[0, target]
            if loss.dispersion is None:  # no likelihood, so the rows' own scatter: a sandwich
                hessian = curvature.gram(slopes[:, None] * slopes, columns)
            elif loss.dispersion == "estimated":
                squares = problem.job.hosts.total(
                    slopes[0] ** 2 / bend[0, 0] @ problem.weights[rows]
                )
                hessian = hessian * _dispersion(squares, curvature.weight, used)
            to_user = np.diag(np.append(1, scaling.gain[columns]))
            to_user[0, 1:] = -(scaling.centre * scaling.gain)[columns]
            influence = np.kron(np.eye(k) - (k > 1) / k, to_user) @ inverse
            variances = (influence @ hessian * influence).sum(axis=1) / curvature.weight
            errors[target][:, np.append(0, 1 + columns)] = variances.reshape(k, -1) ** 0.5
    return freedom, errors


def _dispersion(squares: np.ndarray, weight: float, used: np.ndarray) -> np.ndarray:
    """NaN where the fit leaves no degrees of freedom to estimate it from."""
    return squares / np.where(weight - used > 1e-6, weight - used, np.nan)
