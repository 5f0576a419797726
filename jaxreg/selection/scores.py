"""Metrics of predictions on some rows, with their standard errors over those rows."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxreg.data.checks import check_choice
from jaxreg.engine import rowwise
from jaxreg.objective.links import mean_of
from jaxreg.objective.losses import AbstractLoss

JACKKNIFE_PARTS = 10


class Estimate(NamedTuple):
    value: np.ndarray  # (L, targets)
    error: np.ndarray


@dataclass(frozen=True)
class Scorer:
    """η is (L, targets, outputs, rows), and y is (targets, columns, rows)."""

    loss: AbstractLoss
    classes: np.ndarray | None

    def check(self, score: Any, weights: np.ndarray) -> None:
        if callable(score):
            parameters = inspect.signature(score).parameters
            takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
            if np.ptp(weights[weights > 0]) and not (takes_any or "sample_weight" in parameters):
                raise ValueError("with weights, a score function must take sample_weight")
        elif score is not None:
            check_choice("score", score, ("accuracy", "auc", "mae"))
            if (score == "mae") == self.loss.classifies:
                raise ValueError(f"score={score!r} does not suit the {self.loss.name} loss")

    def estimate(
        self, metric: Any, eta: np.ndarray, y: np.ndarray, weights: np.ndarray, *, error: bool
    ) -> Estimate:
        """`metric` is "loss" or a `score`. The standard error is computed only if asked for."""
        shares = weights / weights.sum()
        if metric == "auc" or callable(metric):
            whole = _auc if metric == "auc" else self._applying(metric)
            value = whole(eta, y, weights)
            return Estimate(value, _jackknife(whole, eta, y, weights) if error else 0 * value)
        rows = self._per_row(metric, eta, y)
        return mean_and_error(rows, shares) if error else Estimate(rows @ shares, 0 * rows[..., 0])

    def _per_row(self, metric: str, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        if metric == "loss":
            return rowwise.per_row("rows", self.loss, eta, y)
        if metric == "accuracy":
            return (self._predictions(eta) == y).mean(axis=2)
        return -abs(self._predictions(eta) - y).mean(axis=2)

    def _predictions(self, eta: np.ndarray) -> np.ndarray:
        if self.loss.link == "softmax":
            return eta.argmax(axis=2, keepdims=True)
        return eta > 0 if self.loss.classifies else mean_of(eta, self.loss.link)

    def _applying(self, score: Callable[..., float]) -> Callable[..., np.ndarray]:
        def as_given(values: np.ndarray) -> np.ndarray:
            values = values[0] if len(values) == 1 else values.T
            return values if self.classes is None else self.classes[values.astype(int)]

        def whole(eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
            extra = {"sample_weight": weights} if np.ptp(weights) else {}
            truths = [as_given(target) for target in y]
            return np.array(
                [
                    [float(score(t, as_given(p), **extra)) for t, p in zip(truths, at, strict=True)]
                    for at in self._predictions(eta)
                ]
            )

        return whole


def mean_and_error(values: np.ndarray, shares: np.ndarray) -> Estimate:
    """The weighted mean over the last axis, and its standard error."""
    mean = values @ shares
    variance = (values - mean[..., None]) ** 2 @ shares
    return Estimate(mean, (variance / max(len(shares) - 1, 1)) ** 0.5)


def _auc(eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The area under the ROC curve, or its mean over each class against the rest; else NaN."""
    if eta.shape[2] == 1:
        scores, positive = eta, y == 1
    else:
        scores = mean_of(eta.swapaxes(2, 3), "softmax").swapaxes(2, 3)
        positive = y == np.arange(eta.shape[2])[:, None]
    areas, known = np.zeros(scores.shape[:3]), positive.any(axis=2) & ~positive.all(axis=2)
    for index in np.ndindex(areas.shape):
        if known[index[1:]]:
            ranks, ups = np.unique(scores[index], return_inverse=True)[1], positive[index[1:]]
            up, down = np.bincount(ranks, weights * ups), np.bincount(ranks, weights * ~ups)
            areas[index] = up @ (down.cumsum() - down / 2) / (up.sum() * down.sum())
    return areas.sum(axis=2) / np.where(known.any(axis=1), known.sum(axis=1), np.nan)


def _jackknife(
    whole: Callable[..., np.ndarray], eta: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The standard error of a metric that is no mean over rows, by leaving out parts of them."""
    count = min(JACKKNIFE_PARTS, len(weights))
    if count < 3:
        return np.zeros(eta.shape[:2])
    parts = np.argsort(np.argsort(y[0, 0], kind="stable")) % count
    kept = [parts != part for part in range(count)]
    values = np.ma.masked_invalid([whole(eta[..., k], y[..., k], weights[k]) for k in kept])
    return (values.std(axis=0) * (count - 1) ** 0.5).filled(0)
