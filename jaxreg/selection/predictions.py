"""A fit's predictions on some rows, and their scores, a chunk at a time."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from jaxreg.runtime import sizes
from jaxreg.selection.scores import Estimate, mean_and_error
from jaxreg.selection.study import Fit, Study
from jaxreg.solvers import rowwise
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.problem import Path


class Predictions(NamedTuple):
    """Of some rows, for any slice of the path: never all at once, which may not fit in memory."""

    rows: np.ndarray
    length: int
    eta: Callable[[slice], np.ndarray]
    of_rows: Callable[[np.ndarray], "Predictions"] | None = None  # if fewer rows cost less


def over_folds(estimates: Any, weights: np.ndarray) -> Estimate:
    """The weighted mean over the folds in which a metric exists, and its standard error."""
    if len(estimates) == 1:
        return estimates[0]
    values = np.stack([estimate.value for estimate in estimates], axis=-1)
    known = ~np.isnan(values).all(axis=0).any(axis=0)
    known |= not known.any()
    return mean_and_error(values[..., known], weights[known] / weights[known].sum())


def predicted(fit: Fit, rows: np.ndarray) -> Predictions:
    return Predictions(
        rows, len(fit.path.status), partial(_eta, fit, rows), partial(predicted, fit)
    )


def _eta(fit: Fit, rows: np.ndarray, piece: slice) -> np.ndarray:
    return rowwise.predictors(fit.problem, rows, fit.path.at(piece))


def picked(stretches: list[Predictions], index: np.ndarray) -> Predictions:
    """Of the same rows, at these positions along the stretches of a path laid end to end."""
    places = [(part, own) for part in stretches for own in range(part.length)]

    def eta(piece: slice) -> np.ndarray:
        chosen = (places[position] for position in index[piece])
        return np.concatenate([part.eta(slice(own, own + 1)) for part, own in chosen])

    return Predictions(stretches[0].rows, len(index), eta)


def bias_only(fit: Fit) -> Fit:
    return fit._replace(path=baseline(fit.problem, fit.fold).as_path())


def estimate(
    study: Study, metric: Any, predictions: Predictions, *, error: bool = False
) -> Estimate:
    """`metric` is "loss" or a `score`. The standard error is computed only if asked for."""
    problem, scorer, (rows, length, _, of_rows) = study.problem, study.scorer, predictions
    outputs = problem.targets * problem.outputs
    numbers = sizes.CHUNK // 4 // outputs  # of η, for each output
    parts = [predictions]
    if of_rows and len(rows) and scorer.is_mean(metric):  # then the rows are read only once
        most = max(numbers // length, min(problem.n, 20_000), 1000)
        most = 2 ** (most.bit_length() - 1)  # which needs no padding
        parts = [of_rows(rows[start : start + most]) for start in range(0, len(rows), most)]
    longest = len(parts[0].rows)
    if not scorer.is_mean(metric):  # each slice then adds up over the processes
        longest = int(problem.job.hosts.stack(longest).max())
    # Each slice reads its rows again, so wide rows get longer slices.
    pieces = sizes.slices(length, max(numbers // max(longest, 1), problem.n // 8 // outputs))

    def score(task: tuple[Predictions, slice]) -> Any:
        problem.job.advance()
        part, piece = task
        y = rowwise.rows_last(study.data.y[..., None], part.rows)
        measure = scorer.tally if scorer.is_mean(metric) else scorer.whole
        return measure(metric, part.eta(piece), y, problem.weights[part.rows], error=error)

    tasks = list(product(parts, pieces))
    found = list(problem.job.each(score, tasks, parallel=not callable(metric)))
    joined = [
        [np.concatenate(field) for field in zip(*found[start : start + len(pieces)], strict=True)]
        for start in range(0, len(found), len(pieces))
    ]
    if not scorer.is_mean(metric):
        return Estimate(*joined[0])
    weights = np.array([problem.weights[part.rows].sum() for part in parts])
    return scorer.mean(np.array(joined), weights, len(rows))


def loss_by_moments(fit: Fit, *, held_out: bool) -> Estimate | None:
    """Squared loss without a pass over the rows, unless too many of its digits cancel."""
    cells, path = fit.problem.cells, fit.path
    if (known := path.held_out_loss if held_out else path.train_loss) is not None:
        return Estimate(known, 0 * known)
    if not cells.has_gram:
        return None
    moments, losses = (cells.held_out if held_out else cells.training)(fit.fold), []
    for piece in sizes.row_slices(len(path.coefs), path.coefs[0].size):
        part: Path = path.at(piece)
        count = len(part.coefs)
        coefs = part.coefs.reshape(count, -1, fit.problem.n)
        intercepts = part.intercepts.reshape(count, -1)
        error, size = moments.squared_error(coefs, intercepts)
        if (error < 1e-5 * size).any():
            if fit.problem.X.in_memory or fit.problem.X.sparse:
                return None
            # The factors keep those digits, and serve every fold from one more reading.
            centre = np.concatenate([moments.x_mean, moments.y_mean])
            factor = cells.factor(fit.fold, centre, held_out=held_out)
            error = moments.squared_error_by(factor, coefs, intercepts)
        losses.append(error.reshape(part.intercepts.shape).sum(axis=2) / (2 * moments.weight))
    return Estimate(np.concatenate(losses), np.zeros(path.status.shape))
