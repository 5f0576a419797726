"""Losses and metrics in the form that people read."""

import re
from typing import Any

import numpy as np

METRIC_LABELS = {"rmse": "RMSE", "r2": "R²", "auc": "AUC", "mae": "−MAE"}
PART_LABELS = {"train": "training", "cv": "validation", "test": "test"}


def metric_label(metric: str) -> str:
    return METRIC_LABELS.get(metric, metric)


def power_of_loss(score: str | None) -> float:
    """The power of the squared loss that has a score's units: 0 for a score that has none."""
    if score is None or re.search(r"(?<!root_)mean_squared_error|deviance", score):
        return 1.0
    in_units_of_y = (
        r"^mae$|(mean|median)_absolute_error|root_mean_squared_error|max_error|pinball_l"
    )
    return 0.5 if re.search(in_units_of_y, score) else 0.0


def error_label(loss: str) -> str:
    return {"squared": "RMSE", "logistic": "log-loss"}.get(loss, "loss")


def as_error(values: Any, loss: str) -> Any:
    """J₀ as what `error_label` names. For squared loss it is half the mean square."""
    return np.sqrt(2 * np.maximum(values, 0)) if loss == "squared" else values


def error_bars(values: np.ndarray, se: np.ndarray, loss: str) -> np.ndarray:
    """How far `values ± se` reach below and above, on the scale of `as_error`."""
    return np.abs(as_error(np.stack([values - se, values + se]), loss) - as_error(values, loss))
