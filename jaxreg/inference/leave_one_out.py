"""Leave-one-out predictions without refitting: one Newton step away from the fit on all rows.

For ridge regression on fixed features that step is exact. For other models it is the approximation
of Rad and Maleki (2020), taken on the active set. `selection.left_out` checks it by refits.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxreg.inference.hessian import sensitivities
from jaxreg.objective.arrays import divide
from jaxreg.runtime import sizes
from jaxreg.solvers import rowwise
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.plan import Plan
from jaxreg.solvers.problem import Path, Problem
from jaxreg.solvers.projection import whitened
from jaxreg.solvers.spectral.ridge import Decomposition

SMOOTH_GAP = 0.6  # in log λ, across which leverages are interpolated
FEW_ROWS = 2000  # among which one feature entering changes the leverages too much to interpolate
LEAST_SLACK = 1e-7  # of 1 − leverage, below which the fit interpolates the row
MOST_ROUNDING = 1e-3  # of a leverage: unlike scales overstate the condition number
SHORT_STEP = 0.1  # in units of η: one Newton step of this length is off by about its square
MOST_BIAS_REFITS = 32  # more rows than this cannot each have a large part in one bias


class LeftOut(NamedTuple):
    """Each row as the fit without it sees it, for some λ. An exact step needs only `eta`."""

    eta: np.ndarray  # (L, targets, outputs, rows)
    step: np.ndarray | None = None  # to there, from the fit on all rows
    leverage: np.ndarray | None = None  # (L, targets, rows)


Shortcut = Callable[[slice], LeftOut]  # of a slice of the path


def leave_one_out(plan: Plan, lams: np.ndarray, path: Path) -> Shortcut:
    problem = plan.problem
    if plan.problem.is_ridge:
        return partial(_exact, plan.ridge.final, lams)
    if problem.reg.ridge and not problem.tall:
        projection = whitened(plan.ridge.final, problem, lams[-1] / problem.cells.weights[0])
        return _approximate(projection.problem, problem, lams, path)
    return _approximate(problem, problem, lams, path)


def without_rows(problem: Problem, positions: np.ndarray) -> Problem:
    """With a fold for each of these positions among the final fit's rows, that lacks that row."""
    folds = [np.delete(problem.folds[0], position) for position in positions]
    return replace(problem, folds=folds, held_out=[np.zeros(0, int)] * len(folds))


def bias_left_out(problem: Problem) -> np.ndarray:
    """The bias-only model's η for each row left out: by formula, a short step, or a refit."""
    rows, plain = problem.folds[0], baseline(problem, 0)
    y, shares = rowwise.rows_last(problem.y, rows), problem.shares(0)[rows]
    eta = rowwise.predictors(problem, rows, plain.as_path())
    gradients = rowwise.per_row("slopes", problem.loss, eta, y) * shares * problem.intercept
    if problem.loss.link == "softmax":
        odds = np.exp(eta - eta.max(axis=2, keepdims=True))
        return np.log(odds / odds.sum(axis=2, keepdims=True) * (1 - shares) + gradients)
    curvatures = np.einsum("ltkkr->ltkr", rowwise.per_row("curvatures", problem.loss, eta, y))
    curvatures = curvatures * shares
    steps = divide(gradients, curvatures.sum(axis=-1, keepdims=True) - curvatures)
    lengths = (abs(steps[0]) / plain.unit[:, None, None]).max(axis=(0, 1))
    far = np.flatnonzero(lengths > SHORT_STEP)
    if len(far) and not problem.loss.quadratic:
        far = far[np.argsort(-lengths[far])[:MOST_BIAS_REFITS]]
        refits = without_rows(problem, far)
        for fold, position in enumerate(far):
            steps[0, ..., position] = baseline(refits, fold).bias - plain.bias
    return eta + steps


def _exact(decomposition: Decomposition, lams: np.ndarray, piece: slice) -> LeftOut:
    problem, rows = decomposition.problem, decomposition.problem.folds[0]
    ridges = lams[piece] / decomposition.weight
    spectrum = decomposition.spectrum(ridges[-1])
    kept = spectrum.values > spectrum.noise
    values, penalised = spectrum.values[kept], spectrum.penalised[kept]
    along = spectrum.pulls[:, kept] / values**0.5  # y's part along each direction
    # What λ withholds of each direction, over λ: as such it has a limit at λ = 0.
    withheld = penalised / (values + ridges[:, None] * penalised)
    shares = problem.weights[rows] / decomposition.weight
    condition = (values.max(initial=0) / values.min(initial=1)) ** 0.5
    rounding = 1e-8 + 1e3 * np.finfo(float).eps * condition  # of a leverage
    errors = np.empty((len(ridges), problem.targets, len(rows)))
    for chunk in sizes.row_slices(len(rows), len(values)):
        basis, y = decomposition.row_basis(spectrum, chunk)
        basis = basis[:, kept] / values**0.5
        beyond = 1 - shares[chunk] * problem.intercept - np.einsum("ij,ij->i", basis, basis)
        # A row that least squares fits exactly has nothing beyond the span, and λ cancels.
        spanned = beyond < min(rounding, MOST_ROUNDING)
        factor = np.where(spanned, 1, ridges[:, None])
        amounts = (withheld[:, None] * along).reshape(len(ridges) * problem.targets, -1)
        residuals = (amounts @ basis.T).reshape(len(ridges), problem.targets, -1) * factor[:, None]
        residuals += ~spanned * (y.T - along @ basis.T)
        slack = withheld @ basis.T**2 * factor + ~spanned * beyond
        errors[..., chunk] = divide(residuals, (slack * shares[chunk] ** 0.5)[:, None])
    return LeftOut(rowwise.rows_last(problem.y, rows) - errors[:, :, None])


def _approximate(projected: Problem, problem: Problem, lams: np.ndarray, path: Path) -> Shortcut:
    rows, k = problem.folds[0], problem.outputs
    y = rowwise.rows_last(problem.y, rows)
    plain = rowwise.predictors(problem, rows, baseline(problem, 0).as_path())
    gap = SMOOTH_GAP if problem.reg.smooth or len(rows) > FEW_ROWS else 0
    gap *= np.clip(len(rows) / (10 * k * problem.n), 1, 25) ** 0.5  # small leverages matter less
    logs, anchors = np.log(lams), sizes.anchors(lams, gap, len(lams)).tolist()

    def sensitivities_at(index: int) -> np.ndarray:
        problem.job.advance()
        fit = path.at([index])
        eta = rowwise.predictors(problem, rows, fit)
        curvatures = rowwise.per_row("curvatures", problem.loss, eta, y)[0]
        return np.array(
            [
                sensitivities(projected, own, lams[index], coefs if projected is problem else None)
                for own, coefs in zip(curvatures, fit.coefs[0], strict=True)
            ]
        )

    large = len(rows) * projected.n > sizes.THREADED
    found = problem.job.each(sensitivities_at, anchors, parallel=large)
    known = dict(zip(anchors, found, strict=True))

    def interpolated(index: int) -> np.ndarray:
        if index in known:
            return known[index]
        after = np.searchsorted(anchors, index)
        low, high = anchors[after - 1], anchors[after]
        share = (logs[index] - logs[low]) / (logs[high] - logs[low])
        first, second = known[low], known[high]
        return first + share * (second - first) if k > 1 else first * divide(second, first) ** share

    def left_out(piece: slice) -> LeftOut:
        fitted = rowwise.predictors(problem, rows, path.at(piece))
        step, leverage = _newton_step(
            np.array([interpolated(index) for index in range(len(lams))[piece]]),
            rowwise.per_row("slopes", problem.loss, fitted, y),
            rowwise.per_row("curvatures", problem.loss, fitted, y),
        )
        # A row that the fit interpolates leaves no trace of what the others would predict.
        eta = np.where(leverage[:, :, None] > 1 - LEAST_SLACK, plain, fitted + step)
        return LeftOut(eta, eta - fitted, leverage)

    return left_out


def _newton_step(
    sensitivity: np.ndarray, slopes: np.ndarray, curvatures: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's step in η when its own loss leaves J, by Woodbury's identity, and its leverage."""
    k = slopes.shape[2]
    if k == 1:
        leverage = sensitivity[:, :, 0] * curvatures[:, :, 0]
        return sensitivity[:, :, 0] * slopes / (1 - leverage), leverage[:, :, 0]
    sensitivity, slopes, curvatures = (
        np.moveaxis(part, -1, 2) for part in (sensitivity, slopes, curvatures)
    )
    inverses = np.linalg.inv((1 + 1e-12) * np.eye(k) - sensitivity @ curvatures)
    step = (inverses @ (sensitivity @ slopes[..., None]))[..., 0]
    return np.moveaxis(step, 2, -1), 1 - 1 / abs(inverses).max(axis=(3, 4))
