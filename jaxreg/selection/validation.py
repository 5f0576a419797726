"""Fit a grid on every fold, and score each fit on the rows that it did not see."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jaxreg.engine import rowwise
from jaxreg.engine.leave_one_out import bias_left_out, leave_one_out
from jaxreg.engine.problem import Path
from jaxreg.selection.predictions import (
    Predictions,
    bias_only,
    estimate,
    loss_by_moments,
    over_folds,
    predicted,
)
from jaxreg.selection.scores import Estimate
from jaxreg.selection.study import Fit, Study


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
        left_out = Predictions(split.fitted, 1, bias_left_out(final.problem).__getitem__)
        # Its accuracy and AUC stay those of all rows: leaving one out always tips it the wrong way.
        known = [None, estimate(study, "loss", left_out)]
        assess(
            Predictions(split.fitted, len(lams), eta),
            predicted(bias_only(final), split.fitted),
            known,
        )

    optimality, status = (np.max(field, axis=0) for field in zip(*worst, strict=True))
    if not parts:
        return Validation(lams, final, optimality, status, None, None, None, [])
    weights, *fields = zip(*parts, strict=True)
    loss, chosen_by, base = (over_folds(field, np.array(weights)) for field in fields)
    return Validation(lams, final, optimality, status, loss.value, chosen_by, base.value[0], kept)


def _like(path: Path, eta: Callable[[slice], np.ndarray], piece: slice) -> np.ndarray:
    return eta(piece).reshape(*path.intercepts[piece].shape, -1)
