"""Metrics of predictions on some rows, with their standard errors over those rows."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxreg.data.hosts import Hosts
from jaxreg.objective.links import mean_of
from jaxreg.objective.losses import AbstractLoss
from jaxreg.selection.scorers import EstimatorScore, refuse_error_measure
from jaxreg.solvers import rowwise

JACKKNIFE_PARTS = 10
AUC_BINS = 4096  # that each of several processes proposes


class Estimate(NamedTuple):
    value: np.ndarray  # (L, targets)
    error: np.ndarray


@dataclass(frozen=True)
class Scorer:
    """η is (L, targets, outputs, rows), and y is (targets, columns, rows)."""

    loss: AbstractLoss
    classes: np.ndarray | None
    hosts: Hosts

    def check(self, score: Any, weights: np.ndarray) -> None:
        """`score` comes from `as_score`."""
        if callable(score):
            self.hosts.refuse("a score function", 'use "accuracy", "auc" or "mae"')
            parameters = inspect.signature(score).parameters
            takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
            if np.ptp(weights[weights > 0]) and not (takes_any or "sample_weight" in parameters):
                raise ValueError("with weights, a score function must take sample_weight")
        elif score is not None and (score == "mae") == self.loss.classifies:
            raise ValueError(f"score={score!r} does not suit the {self.loss.name} loss")

    @staticmethod
    def is_mean(metric: Any) -> bool:
        """Whether "loss" or a `score` is a mean over the rows, so that chunks can be tallied."""
        return metric != "auc" and not callable(metric)

    def tally(
        self, metric: str, eta: np.ndarray, y: np.ndarray, weights: np.ndarray, *, error: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean over these rows, and the variance if the `error` is wanted."""
        values, shares = self._per_row(metric, eta, y), weights / weights.sum()
        mean = values @ shares
        return mean, (values - mean[..., None]) ** 2 @ shares if error else np.zeros_like(mean)

    def mean(self, tallies: np.ndarray, weights: np.ndarray, count: int) -> Estimate:
        """From (chunks, 2, L, targets) tallies of this process's `count` rows."""
        total, (means, variances) = self.hosts.total, np.moveaxis(tallies, 0, -1)
        shares = weights / total(weights.sum())
        mean = total(means @ shares)
        variance = total((variances + (means - mean[..., None]) ** 2) @ shares)
        return Estimate(mean, (variance / max(total(count) - 1, 1)) ** 0.5)

    def whole(
        self, metric: Any, eta: np.ndarray, y: np.ndarray, weights: np.ndarray, *, error: bool
    ) -> Estimate:
        """A metric that needs all the rows at once."""
        whole = partial(_auc, self.hosts) if metric == "auc" else self._applying(metric)
        value = whole(eta, y, weights)
        if not error:
            return Estimate(value, 0 * value)
        count = min(JACKKNIFE_PARTS, self.hosts.total(len(weights)))
        return Estimate(value, _jackknife(whole, eta, y, weights, count))

    def _per_row(self, metric: str, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        if metric == "loss":
            return rowwise.per_row("rows", self.loss, eta, y)
        if metric == "accuracy":
            return (self._predictions(eta) == y).mean(axis=2)
        return -abs(self._predictions(eta) - y).mean(axis=2)

    def _predictions(self, eta: np.ndarray) -> np.ndarray:
        if self.loss.link == "softmax":
            return eta.argmax(axis=-2, keepdims=True)
        return eta > 0 if self.loss.classifies else mean_of(eta, self.loss.link)

    def _applying(self, score: Callable[..., float]) -> Callable[..., np.ndarray]:
        def as_given(values: np.ndarray) -> np.ndarray:
            return values if self.classes is None else self.classes[values.astype(int)]

        def one(eta: np.ndarray, y: np.ndarray, **extra: np.ndarray) -> float:
            if isinstance(score, EstimatorScore):
                return score(y[0], eta, self.loss.link, **extra)
            return float(score(as_given(y[0]), as_given(self._predictions(eta)[0]), **extra))

        def whole(eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
            extra = {"sample_weight": weights} if np.ptp(weights) else {}
            values = np.array(
                [[one(*target, **extra) for target in zip(at, y, strict=True)] for at in eta]
            )
            if not isinstance(score, EstimatorScore):
                refuse_error_measure(partial(score, **extra), as_given(y[0, 0]), values[:, 0])
            return values

        return whole


def mean_and_error(values: np.ndarray, shares: np.ndarray) -> Estimate:
    """The weighted mean over the last axis, and its standard error."""
    mean = values @ shares
    variance = (values - mean[..., None]) ** 2 @ shares
    return Estimate(mean, (variance / max(len(shares) - 1, 1)) ** 0.5)


def _auc(hosts: Hosts, eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The area under the ROC curve, or its mean over each class against the rest; else NaN."""
    if eta.shape[2] == 1:
        scores, positive = eta, y == 1
    else:
        scores = mean_of(eta.swapaxes(2, 3), "softmax").swapaxes(2, 3)
        positive = y == np.arange(eta.shape[2])[:, None]
    areas = np.zeros(scores.shape[:3])
    known = hosts.total(positive.any(axis=2)) & hosts.total(~positive.all(axis=2))
    for index in np.ndindex(areas.shape):
        if known[index[1:]]:
            (ranks, count), ups = _ranks(hosts, scores[index]), positive[index[1:]]
            up, down = (
                hosts.total(1.0 * np.bincount(ranks, weights * side, count)) for side in (ups, ~ups)
            )
            areas[index] = up @ (down.cumsum() - down / 2) / (up.sum() * down.sum())
    return areas.sum(axis=2) / np.where(known.any(axis=1), known.sum(axis=1), np.nan)


def _ranks(hosts: Hosts, scores: np.ndarray) -> tuple[np.ndarray, int]:
    """Each score's rank, and how many there are. Processes share bins, so that no row travels."""
    if not hosts.many:
        distinct, ranks = np.unique(scores, return_inverse=True)
        return ranks, len(distinct)
    ordered = np.sort(scores) if len(scores) else np.zeros(1)
    own = ordered[np.linspace(0, len(ordered) - 1, AUC_BINS).astype(int)]
    edges = np.unique(hosts.stack(own))
    return np.searchsorted(edges, scores), len(edges) + 1


def _jackknife(
    whole: Callable[..., np.ndarray],
    eta: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    count: int,
) -> np.ndarray:
    """The standard error of a metric that is no mean over rows, by leaving out parts of them."""
    if count < 3:
        return np.zeros(eta.shape[:2])
    parts = np.argsort(np.argsort(y[0, 0], kind="stable")) % count
    kept = [parts != part for part in range(count)]
    values = np.ma.masked_invalid([whole(eta[..., k], y[..., k], weights[k]) for k in kept])
    return (values.std(axis=0) * (count - 1) ** 0.5).filled(0)
