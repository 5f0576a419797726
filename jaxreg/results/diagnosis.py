"""Where a path overfits and where it underfits."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxreg.results.metrics import as_error, error_label, metric_label
from jaxreg.results.report import number, printable

if TYPE_CHECKING:
    from jaxreg.results.sweep import Sweep

WIDE_GAP = 0.2  # the share of the validation loss that training rows do not show
POOR_FIT = 0.25  # the share of the bias-only loss that remains in training
MEASUREMENT_LOSSES = ("squared", "huber")  # for which that share can be near zero
CLEARLY_WORSE = 1.1  # a ratio of validation losses, where no standard error says more
NO_GAIN = 0.99  # a share of the bias-only loss that is as good as all of it


class Sides(NamedTuple):
    """Positions in `lams`, by rising λ, around the ones that validate as well as the best."""

    overfit: np.ndarray
    good: np.ndarray
    underfit: np.ndarray


def usable_by_lam(fit: Sweep) -> np.ndarray:
    """Positions of the converged λ, rising. One target's choice counts though another failed."""
    order = np.argsort(fit.lams)
    return order[fit.converged[order] | np.isin(order, fit.best_index)]


def sides(fit: Sweep) -> Sides:
    """Divide the converged λ of a cross-validated sweep with one target."""
    assert fit.cv_score is not None
    assert fit.cv_se is not None
    order = usable_by_lam(fit)
    scores = np.nan_to_num(fit.cv_score[order], nan=-np.inf)
    margin = np.nan_to_num(fit.cv_se[order[scores.argmax()]])
    good = np.flatnonzero(scores >= scores.max() - margin)
    if fit.score_name:
        # A score can be blind to either side: AUC does not see how sure the predictions are.
        assert fit.cv_loss is not None
        losses = np.nan_to_num(fit.cv_loss[order], nan=np.inf)
        close = np.flatnonzero(losses - losses.min() <= (CLEARLY_WORSE - 1) * abs(losses.min()))
        good = both if len(both := np.intersect1d(good, close)) else close
    return Sides(*np.split(order, [good[0], good[-1] + 1]))


def diagnose(fit: Sweep) -> str:
    """One sentence a line. With several targets, each line starts with its target's name."""
    if fit.cv_loss is None:
        return "No rows were held out for validation, so overfitting cannot be seen: pass cv."
    if not fit.model.many_targets:
        return "\n".join(_sentences(fit))
    return "\n".join(
        f"{printable(name)}: {sentence}"
        for target, name in enumerate(fit.model.target_labels)
        for sentence in _sentences(fit.for_target(target))
    )


def verdict(train: float, held_out: float, baseline: float, *, loss: str, where: str) -> str:
    """Judge one model by its training and validation loss, and the bias-only model's."""
    errors = [number(as_error(value, loss)) for value in (train, held_out, baseline)]
    evidence = (
        f"{where}, {error_label(loss)} is {errors[0]} in training "
        f"and {errors[1]} in validation ({errors[2]} for the bias alone)."
    )
    if _overfits(train, held_out, baseline):
        return (
            f"Overfits: {evidence} More rows should narrow the gap, "
            "as would a larger λ or fewer features."
        )
    evidence += " The two are close, so more rows will help little."
    if train <= POOR_FIT * baseline:
        return f"Fits well: {evidence}"
    # Classes and counts are random by nature, so even their true model keeps most of the loss.
    if loss.startswith(MEASUREMENT_LOSSES) or held_out >= NO_GAIN * baseline:
        return (
            f"Underfits, unless the rest is noise: {evidence} "
            "More features, a higher degree or a smaller λ may."
        )
    return f"Generalises: {evidence} Only trying a richer model can show if there is more to gain."


def _overfits(train: float, held_out: float, baseline: float) -> bool:
    """By a wide gap, or by doing clearly worse on held-out rows than the bias alone."""
    gap = held_out - train
    # Between two nearly perfect fits, a gap means nothing.
    return gap > 1e-6 * baseline and (
        gap > WIDE_GAP * held_out or held_out > CLEARLY_WORSE * baseline
    )


def _sentences(fit: Sweep) -> list[str]:
    train, held_out = fit.metrics["train"]["loss"], fit.metrics["cv"]["loss"]
    if len(usable_by_lam(fit)) == 1:
        where = f"at λ = {number(fit.best_lam)}"
        return [verdict(train.value, *held_out, loss=fit.model.loss, where=where)]
    overfit, good, underfit = sides(fit)
    sentences = [
        _overfitting(fit, overfit, good[0]),
        f"Underfits for λ ≥ {number(fit.lams[underfit[0]])}: {_errors(fit, underfit[-1])}."
        if len(underfit)
        else f"No λ of this grid clearly underfits: {_errors(fit, good[-1])}.",
    ]
    if fit.score_name and fit.best_index not in good:
        score, error = metric_label(fit.score_name), error_label(fit.model.loss)
        side = "overfits" if fit.best_index in overfit else "underfits"
        sentences.append(f"The λ that {score} chose {side}. Without a score, {error} chooses.")
    if held_out.value > CLEARLY_WORSE * held_out.baseline:
        sentences.append("In validation the chosen model does worse than the bias alone.")
    elif held_out.value >= NO_GAIN * held_out.baseline:
        sentences.append("In validation the chosen model gains under 1% on the bias alone.")
    # No λ lies below 0, and none does more than leave only the bias.
    largest = fit.best_lam == fit.lams.max()
    if fit.on_edge and (train.value < NO_GAIN * train.baseline if largest else fit.best_lam > 0):
        end = "largest" if largest else "smallest"
        sentences.append(f"The chosen λ is the grid's {end}, so a better one may lie beyond it.")
    return sentences


def _overfitting(fit: Sweep, overfit: np.ndarray, smallest: int) -> str:
    """Without a side that overfits, the `smallest` good λ is the grid's, and may still do so."""
    assert fit.cv_loss is not None
    if len(overfit):
        return f"Overfits for λ ≤ {number(fit.lams[overfit[-1]])}: {_errors(fit, overfit[0])}."
    baseline = fit.metrics["cv"]["loss"].baseline
    if _overfits(fit.train_loss[smallest], fit.cv_loss[smallest], baseline):
        return (
            f"Overfits, but no λ of this grid validates clearly better: {_errors(fit, smallest)}."
        )
    return f"No λ of this grid clearly overfits: {_errors(fit, smallest)}."


def _errors(fit: Sweep, index: int) -> str:
    assert fit.cv_loss is not None
    loss = fit.model.loss
    train, held_out = (number(as_error(j[index], loss)) for j in (fit.train_loss, fit.cv_loss))
    words = (
        f"at {number(fit.lams[index])}, {error_label(loss)} is {train} in training "
        f"and {held_out} in validation"
    )
    if fit.score_name and fit.cv_score is not None:
        words += f" ({metric_label(fit.score_name)} {number(fit.cv_score[index])})"
    return words
