"""Fit a grid on every fold, and score each fit on the rows that it did not see."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from jaxreg.engine import rowwise, sizes
from jaxreg.engine.baseline import baseline
from jaxreg.engine.leave_one_out import bias_left_out, leave_one_out
from jaxreg.engine.problem import Path
from jaxreg.selection.scores import Estimate, mean_and_error
from jaxreg.selection.study import Fit, Study


class Predictions(NamedTuple):
    """Of some rows, for any slice of the path: never all at once, which may not fit in memory."""

    rows: np.ndarray
    length: int
    eta: Callable[[slice], np.ndarray]
    of_rows: Callable[[np.ndarray], "Predictions"] | None = None  # if fewer rows cost less


@dataclass(frozen=True)
class Validation:
    """Arrays are (L, targets). The held-out figures are None without cross-validation."""

    lams: np.ndarray
    final: Fit
    optimality: np.ndarray
    status: np.ndarray
    loss: np.ndarray | None
    score: Estimate | None
    baseline: np.ndarray | None  # the bias-only model's held-out loss
    held_out: list[tuple[Predictions, Predictions]]  # for classes: the path's and the baseline's


def validate(study: Study, lams: np.ndarray) -> Validation:
    split, score = study.split, study.options.score
    over_rows = split.single or split.by_row
    worst: list[tuple[np.ndarray, np.ndarray]] = []
    parts, pooled, kept = [], [], []

    def assess(predictions: Predictions, plain: Predictions, known: Any = (None, None)) -> None:
        error = over_rows and score is None
        loss, base = known
        loss = loss or estimate(study, "loss", predictions, error=error)
        base = base or estimate(study, "loss", plain)
        chosen_by = Estimate(-loss.value, loss.error)
        if score is not None:
            chosen_by = estimate(study, score, predictions, error=over_rows)
        parts.append((study.weight_of(predictions.rows), loss, chosen_by, base))
        if study.loss.classifies:
            kept.append((predictions, plain))

    for fitted in study.fits(lams, losses_suffice=score is None and not over_rows):
        fit = study.apart(fitted)
        if not worst:
            final, final_path = fit, fitted.path
        worst.append((fit.path.optimality, fit.path.status))
        rows = fit.problem.held_out[fit.fold]
        if len(rows) and split.by_row:
            pooled.append(rowwise.predictors(fit.problem, rows, fit.path))
        elif study.data.hosts.any(len(rows)):
            plain = bias_only(fit)
            known = [None if over_rows else loss_by_moments(f, held_out=True) for f in (fit, plain)]
            assess(predicted(fit, rows), predicted(plain, rows), known)
    if split.by_row:
        if pooled:
            eta = np.concatenate(pooled, axis=-1).__getitem__
        else:
            eta = partial(_like, final.path, leave_one_out(study.plan, lams, final_path))
        left_out = Predictions(split.path, 1, bias_left_out(final.problem).__getitem__)
        # Its accuracy and AUC stay those of all rows: leaving one out always tips it the wrong way.
        known = [None, estimate(study, "loss", left_out)]
        assess(
            Predictions(split.path, len(lams), eta), predicted(bias_only(final), split.path), known
        )

    optimality, status = (np.max(field, axis=0) for field in zip(*worst, strict=True))
    if not parts:
        return Validation(lams, final, optimality, status, None, None, None, [])
    weights, *fields = zip(*parts, strict=True)
    loss, chosen_by, base = (over_folds(field, np.array(weights)) for field in fields)
    return Validation(lams, final, optimality, status, loss.value, chosen_by, base.value[0], kept)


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


def _like(path: Path, eta: Callable[[slice], np.ndarray], piece: slice) -> np.ndarray:
    return eta(piece).reshape(*path.intercepts[piece].shape, -1)


def bias_only(fit: Fit) -> Fit:
    return fit._replace(path=baseline(fit.problem, fit.fold).as_path())


def estimate(
    study: Study, metric: Any, predictions: Predictions, *, error: bool = False
) -> Estimate:
    """`metric` is "loss" or a `score`. The standard error is computed only if asked for."""
    problem, scorer, (rows, length, _, of_rows) = study.problem, study.scorer, predictions
    numbers = sizes.CHUNK // 4 // (problem.targets * problem.outputs)  # of η, for each output
    parts = [predictions]
    if of_rows and len(rows) and scorer.is_mean(metric):  # then the rows are read only once
        most = max(numbers // length, min(problem.n, 20_000), 1000)
        most = 2 ** (most.bit_length() - 1)  # which needs no padding
        parts = [of_rows(rows[start : start + most]) for start in range(0, len(rows), most)]
    pieces = sizes.slices(
        length,
        max(
            numbers // max(len(parts[0].rows), 1),
            problem.n // 8 // (problem.targets * problem.outputs),
        ),
    )

    def score(task: tuple[Predictions, slice]) -> Any:
        problem.job.advance()
        part, piece = task
        y, weights = (
            rowwise.rows_last(study.data.y[..., None], part.rows),
            problem.weights[part.rows],
        )
        measure = scorer.tally if scorer.is_mean(metric) else scorer.whole
        return measure(metric, part.eta(piece), y, weights, error=error)

    found = list(
        problem.job.each(score, list(product(parts, pieces)), parallel=not callable(metric))
    )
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
        error, size = moments.squared_error(
            part.coefs.reshape(count, -1, fit.problem.n), part.intercepts.reshape(count, -1)
        )
        if (error < 1e-5 * size).any():
            return None
        losses.append(error.reshape(part.intercepts.shape).sum(axis=2) / (2 * moments.weight))
    return Estimate(np.concatenate(losses), np.zeros(path.status.shape))
