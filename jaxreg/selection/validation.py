"""Fit a grid on every fold, and score each fit on the rows that it did not see."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from jaxreg.inference.leave_one_out import bias_left_out
from jaxreg.selection.choose import choose
from jaxreg.selection.left_out import LeaveOneOut
from jaxreg.selection.predictions import (
    Predictions,
    bias_only,
    estimate,
    loss_by_moments,
    over_folds,
    picked,
    predicted,
)
from jaxreg.selection.scores import Estimate
from jaxreg.selection.study import Fit, Study
from jaxreg.solvers import rowwise
from jaxreg.solvers.certificate import CONVERGED
from jaxreg.solvers.problem import join


@dataclass(frozen=True)
class Validation:
    """Arrays are (L, targets). The held-out figures are None without cross-validation."""

    lams: np.ndarray
    final: Fit
    optimality: np.ndarray
    status: np.ndarray
    train_loss: np.ndarray
    loss: np.ndarray | None
    score: Estimate | None
    baseline: np.ndarray | None  # the bias-only model's held-out loss
    held_out: list[tuple[Predictions, Predictions]]  # for classes: the path's and the baseline's

    def at(self, index: np.ndarray) -> "Validation":
        """At some of its λ."""
        return replace(
            self,
            lams=self.lams[index],
            final=self.final._replace(path=self.final.path.at(index)),
            optimality=self.optimality[index],
            status=self.status[index],
            train_loss=self.train_loss[index],
            loss=None if self.loss is None else self.loss[index],
            score=self.score and Estimate(*(part[index] for part in self.score)),
            held_out=[(picked([path], index), plain) for path, plain in self.held_out],
        )


def joined(upper: Validation, lower: Validation) -> Validation:
    """Two stretches of one grid."""

    def both(first: Any, second: Any) -> Any:
        return None if first is None else np.concatenate([first, second])

    lams = both(upper.lams, lower.lams)
    return replace(
        upper,
        lams=lams,
        final=upper.final._replace(path=join([upper.final.path, lower.final.path], axis=0)),
        optimality=both(upper.optimality, lower.optimality),
        status=both(upper.status, lower.status),
        train_loss=both(upper.train_loss, lower.train_loss),
        loss=both(upper.loss, lower.loss),
        score=upper.score and lower.score and Estimate(*map(both, upper.score, lower.score)),
        held_out=[
            (picked([first, second], np.arange(len(lams))), plain)
            for (first, plain), (second, _) in zip(upper.held_out, lower.held_out, strict=True)
        ],
    )


def indices(study: Study, validation: Validation) -> tuple[np.ndarray, ...]:
    """For each target, the best λ and the one-standard-error λ."""
    usable = validation.status == CONVERGED
    if validation.score is None:
        return (len(usable) - 1 - usable[::-1].argmax(axis=0),) * 2
    if np.isnan(validation.score.value).all(axis=0).any() and usable.any():
        raise ValueError("the score is NaN for every λ; AUC needs both classes in held-out rows")
    score, error = validation.score
    if study.penalty.joint:  # the targets share one λ, chosen by their mean
        score, error = (0 * usable + part.mean(axis=1, keepdims=True) for part in (score, error))
    return choose(score, error, usable)


def validate(study: Study, lams: np.ndarray, rival: np.ndarray | float = np.inf) -> Validation:
    """`rival` is each target's least held-out loss at any λ that were validated before."""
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
        eta: Callable[[slice], np.ndarray]
        if pooled:
            eta = np.concatenate(pooled, axis=-1).__getitem__
        else:
            checked = LeaveOneOut(study, lams, final_path, rival)
            eta = checked.eta
            worst.append((checked.optimality, checked.status))
        left_out = Predictions(split.fitted, 1, bias_left_out(final.problem).__getitem__)
        # Its accuracy and AUC stay those of all rows: leaving one out always tips it the wrong way.
        known = [None, estimate(study, "loss", left_out)]
        assess(
            Predictions(split.fitted, len(lams), eta),
            predicted(bias_only(final), split.fitted),
            known,
        )

    optimality, status = (reduce(np.maximum, field) for field in zip(*worst, strict=True))
    train = loss_by_moments(final, held_out=False)
    train = train or estimate(study, "loss", predicted(final, split.fitted))
    fits = lams, final, optimality, status, train.value
    if not parts:
        return Validation(*fits, None, None, None, [])
    weights, *fields = zip(*parts, strict=True)
    loss, chosen_by, base = (over_folds(field, np.array(weights)) for field in fields)
    return Validation(*fits, loss.value, chosen_by, base.value[0], kept)
