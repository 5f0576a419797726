"""The chosen model's figures on the training, held-out and test rows, beside the bias's."""

from typing import Any

import numpy as np

from jaxreg.results.sweep import Figure
from jaxreg.selection.choose import at
from jaxreg.selection.predictions import Predictions, bias_only, estimate, over_folds, predicted
from jaxreg.selection.study import Fit, Study
from jaxreg.selection.validation import Validation
from jaxreg.solvers.baseline import baseline


def chosen_fit(fit: Fit, best: np.ndarray) -> Fit:
    return fit._replace(path=fit.path.chosen(best))


def figures(study: Study, validation: Validation, best: np.ndarray) -> dict[str, dict[str, Figure]]:
    final, split = validation.final, study.split
    fits = chosen_fit(final, best), bias_only(final)

    def on(rows: np.ndarray) -> list[tuple[Predictions, ...]]:
        """For the figures of classes."""
        return (
            [tuple(_at_best(predicted(fit, rows), 0 * best) for fit in fits)]
            if study.loss.classifies
            else []
        )

    losses = at(validation.train_loss, best), baseline(final.problem, 0).loss
    parts = {"train": _figures(study, losses, on(split.fitted))}
    if validation.loss is not None:
        held_out = [(_at_best(path, best), plain) for path, plain in validation.held_out]
        parts["cv"] = _figures(study, (at(validation.loss, best), validation.baseline), held_out)
    if study.options.test is not None:
        on_test = [estimate(study, "loss", predicted(fit, split.test)).value[0] for fit in fits]
        parts["test"] = _figures(study, on_test, on(split.test))
    return parts


def _figures(study: Study, losses: Any, sets: list[Any]) -> dict[str, Figure]:
    pairs = {"loss": losses}
    if study.loss.quadratic:
        pairs["rmse"] = [(2 * loss) ** 0.5 for loss in losses]
        pairs["r2"] = [1 - loss / np.where(losses[1] > 0, losses[1], np.nan) for loss in losses]
    if study.loss.classifies:
        pairs |= {metric: _pooled(study, metric, sets) for metric in ("accuracy", "auc")}
    return {name: Figure(*map(study.per_target, pair)) for name, pair in pairs.items()}


def _pooled(study: Study, metric: str, sets: list[Any]) -> list[np.ndarray]:
    """The model's figure and the baseline's, over one or more sets of rows."""
    weights = np.array([study.weight_of(model.rows) for model, _ in sets])
    return [
        over_folds([estimate(study, metric, predictions) for predictions in side], weights).value[0]
        for side in zip(*sets, strict=True)
    ]


def _at_best(predictions: Predictions, best: np.ndarray) -> Predictions:
    by_index = {index: predictions.eta(slice(index, index + 1)) for index in set(best.tolist())}
    eta = np.stack([by_index[index][:, target] for target, index in enumerate(best)], axis=1)
    return Predictions(predictions.rows, 1, eta.__getitem__)
