"""Leave-one-out predictions without refitting: one Newton step away from each row's own fit.

For ridge regression that step is exact. For other models it is the approximation of Rad and
Maleki (2020), taken on the features that the penalty has let in.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from jaxreg.engine import rowwise, sizes
from jaxreg.engine.baseline import baseline
from jaxreg.engine.curvature import Curvature
from jaxreg.engine.plan import Plan
from jaxreg.engine.problem import Path, Problem
from jaxreg.engine.projection import whitened
from jaxreg.engine.ridge import Decomposition
from jaxreg.objective.arrays import divide

SMOOTH_GAP = 0.6  # in log λ, across which leverages are interpolated
LEAST_SLACK = 1e-7  # of 1 − leverage


def leave_one_out(plan: Plan, lams: np.ndarray, path: Path) -> Callable[[slice], np.ndarray]:
    """For a slice of the path, η (L, targets, outputs, rows) of each row when it is left out."""
    problem = plan.problem
    if plan.problem.is_ridge:
        return partial(_exact, plan.ridge.final, lams)
    if problem.reg.ridge and not problem.tall:
        projection = whitened(plan.ridge.final, problem, lams[-1] / problem.cells.weights[0])
        return _approximate(projection.problem, problem, lams, path)
    return _approximate(problem, problem, lams, path)


def bias_left_out(problem: Problem) -> np.ndarray:
    """The same for the bias-only model: exact for squared loss and softmax, else one step."""
    rows = problem.folds[0]
    y, shares = rowwise.rows_last(problem.y, rows), problem.shares(0)[rows]
    eta = rowwise.predictors(problem, rows, baseline(problem, 0).as_path())
    pulls = rowwise.per_row("slopes", problem.loss, eta, y) * shares * problem.intercept
    if problem.loss.link == "softmax":
        odds = np.exp(eta - eta.max(axis=2, keepdims=True))
        return np.log(odds / odds.sum(axis=2, keepdims=True) * (1 - shares) + pulls)
    bends = np.einsum("ltkkr->ltkr", rowwise.per_row("curvatures", problem.loss, eta, y)) * shares
    return eta + divide(pulls, bends.sum(axis=-1, keepdims=True) - bends)


def _exact(decomposition: Decomposition, lams: np.ndarray, piece: slice) -> np.ndarray:
    problem, rows = decomposition.problem, decomposition.problem.folds[0]
    ridges = lams[piece] / decomposition.weight
    spectrum = decomposition.spectrum(ridges[-1])
    kept = spectrum.values > spectrum.noise
    values, penalised = spectrum.values[kept], spectrum.penalised[kept]
    along = spectrum.pulls[:, kept] / values**0.5  # y's part along each direction
    # What λ withholds of each direction, over λ: as such it has a limit at λ = 0.
    withheld = penalised / (values + ridges[:, None] * penalised)
    shares = problem.weights[rows] / decomposition.weight
    errors = np.empty((len(ridges), problem.targets, len(rows)))
    for chunk in sizes.row_slices(len(rows), len(values)):
        basis, y = decomposition.row_basis(spectrum, chunk)
        basis = basis[:, kept] / values**0.5
        beyond = 1 - shares[chunk] * problem.intercept - np.einsum("ij,ij->i", basis, basis)
        # A row that least squares fits exactly has nothing beyond the span, and λ cancels.
        spanned = (
            beyond
            < 1e-8
            + 1e3 * np.finfo(float).eps * (values.max(initial=0) / values.min(initial=1)) ** 0.5
        )
        factor = np.where(spanned, 1, ridges[:, None])
        amounts = (withheld[:, None] * along).reshape(len(ridges) * problem.targets, -1)
        residuals = (amounts @ basis.T).reshape(len(ridges), problem.targets, -1) * factor[:, None]
        residuals += ~spanned * (y.T - along @ basis.T)
        slack = withheld @ basis.T**2 * factor + ~spanned * beyond
        errors[..., chunk] = divide(residuals, (slack * shares[chunk] ** 0.5)[:, None])
    return rowwise.rows_last(problem.y, rows) - errors[:, :, None]


def _approximate(
    projected: Problem, problem: Problem, lams: np.ndarray, path: Path
) -> Callable[[slice], np.ndarray]:
    rows, k = problem.folds[0], problem.outputs
    y, curvature = rowwise.rows_last(problem.y, rows), Curvature(projected)
    plain = rowwise.predictors(problem, rows, baseline(problem, 0).as_path())
    # Leverages change slowly, unless one feature coming in is much among so few rows.
    gap = SMOOTH_GAP if problem.reg.smooth or len(rows) > 2000 else 0
    gap *= np.clip(len(rows) / (10 * k * problem.n), 1, 25) ** 0.5  # small ones matter less
    logs, anchors = np.log(lams), sizes.anchors(lams, gap, len(lams)).tolist()

    def leverages_at(index: int) -> np.ndarray:
        problem.job.advance()
        at = path.at([index])
        bends = rowwise.per_row(
            "curvatures", problem.loss, rowwise.predictors(problem, rows, at), y
        )
        return np.array(
            [
                curvature.leverages(bend, lams[index], coefs if projected is problem else None)
                for bend, coefs in zip(bends[0], at.coefs[0], strict=True)
            ]
        )

    large = len(rows) * projected.n > sizes.THREADED
    leverages = dict(
        zip(anchors, problem.job.each(leverages_at, anchors, parallel=large), strict=True)
    )

    def interpolated(index: int) -> np.ndarray:
        if index in anchors:
            return leverages[index]
        after = np.searchsorted(anchors, index)
        low, high = anchors[after - 1], anchors[after]
        share = (logs[index] - logs[low]) / (logs[high] - logs[low])
        first, second = leverages[low], leverages[high]
        return first + share * (second - first) if k > 1 else first * divide(second, first) ** share

    def eta(piece: slice) -> np.ndarray:
        fitted = rowwise.predictors(problem, rows, path.at(piece))
        slopes = rowwise.per_row("slopes", problem.loss, fitted, y)
        bends = rowwise.per_row("curvatures", problem.loss, fitted, y)
        reach = np.array([interpolated(index) for index in range(len(lams))[piece]])
        if k == 1:
            slack = 1 - reach[:, :, 0] * bends[:, :, 0]
            moves, lone = reach[:, :, 0] * slopes / slack, slack < LEAST_SLACK
        else:
            reach, bends = np.moveaxis(reach, -1, 2), np.moveaxis(bends, -1, 2)
            right = reach @ np.moveaxis(slopes, -1, 2)[..., None]
            inverses = np.linalg.inv((1 + 1e-12) * np.eye(k) - reach @ bends)
            moves = np.moveaxis((inverses @ right)[..., 0], 2, -1)
            lone = (abs(inverses).max(axis=(3, 4)) > 1 / LEAST_SLACK)[:, :, None]
        # A row that the fit interpolates leaves no trace of what the others would predict.
        return np.where(lone, plain, fitted + moves)

    return eta
