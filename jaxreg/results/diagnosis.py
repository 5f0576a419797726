"""Where a path overfits and where it underfits."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxreg.results.errors import as_error, error_label, metric_label
from jaxreg.results.report import number, printable

if TYPE_CHECKING:
    from jaxreg.results.sweep import Sweep


class Sides(NamedTuple):
    """Positions in `lams`, by rising λ, around the ones within a standard error of the best."""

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


def _sentences(fit: Sweep) -> list[str]:
    overfit, good, underfit = sides(fit)
    sentences = []
    if len(overfit) + len(good) + len(underfit) == 1:
        sentences.append(f"One λ cannot show which side it is on: {_errors(fit, good[0])}.")
    else:
        sentences.append(
            f"Overfits for λ ≤ {number(fit.lams[overfit[-1]])}: {_errors(fit, overfit[0])}."
            if len(overfit)
            else f"No λ of this grid clearly overfits: {_errors(fit, good[0])}."
        )
        sentences.append(
            f"Underfits for λ ≥ {number(fit.lams[underfit[0]])}: {_errors(fit, underfit[-1])}."
            if len(underfit)
            else f"No λ of this grid clearly underfits: {_errors(fit, good[-1])}."
        )
    loss = fit.metrics["cv"]["loss"]
    if loss.value >= 0.99 * loss.baseline:
        sentences.append(
            "On validation rows the chosen model gains under 1% on the bias alone: "
            "these features say little about y."
        )
    elif fit.on_edge and fit.best_lam > 0:
        end = "largest" if fit.best_lam == fit.lams.max() else "smallest"
        sentences.append(f"The chosen λ is the grid's {end}, so a better one may lie beyond it.")
    return sentences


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
