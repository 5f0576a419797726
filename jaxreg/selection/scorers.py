"""scikit-learn's metrics, scorers and scorer names as a `score`.

scikit-learn is slow to import, so that happens only once the user has asked for one of them.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from jaxreg.data.checks import suggestion
from jaxreg.objective.links import mean_of

OWN_SCORES = ("accuracy", "auc", "mae")
# scikit-learn's naming convention, in "Metrics and scoring" of its user guide.
LOWER_IS_BETTER = ("_error", "_loss", "_deviance")


class EstimatorScore:
    """A `scorer(estimator, X, y)`, which decides for itself what it asks the estimator for."""

    def __init__(self, name: str, scorer: Callable[..., float], classes: np.ndarray | None) -> None:
        self.__name__, self._scorer, self._classes = name, scorer, classes

    def __call__(self, y: np.ndarray, eta: np.ndarray, link: str, **weights: np.ndarray) -> float:
        """For one fit's η (outputs, rows), and y (rows,) with any classes as their positions."""
        eta = eta.T if link == "softmax" else eta[0]
        if not np.isfinite(mean_of(eta, link)).all():  # a λ that failed must not end the sweep
            return np.nan
        y = y if self._classes is None else self._classes[y.astype(int)]
        stand_in = _stand_in(classifies=self._classes is not None)(eta, link, self._classes)
        try:
            return float(self._scorer(stand_in, _HeldOutRows(), y, **weights))
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(
                f"the score {self.__name__} cannot be taken from this model's predictions"
                f"{' with weights' if weights else ''}: {error}"
            ) from error


def as_score(score: Any, classes: np.ndarray | None) -> Any:
    """What a user's `score=` stands for: None, one of `OWN_SCORES`, f(y, predictions) or an
    `EstimatorScore`."""
    if score is None or (isinstance(score, str) and score in OWN_SCORES):
        return score
    if isinstance(score, str):
        return _from_name(score, classes)
    if not callable(score):
        raise ValueError(f"score must be one name, function or scorer, not {score!r}")
    metric, keywords = (score.func, score.keywords) if isinstance(score, partial) else (score, {})
    if inspect.isfunction(metric) and (metric.__module__ or "").startswith("sklearn.metrics"):
        return _from_metric(metric, keywords, classes)
    if _required_arguments(score) == 3:
        return EstimatorScore(getattr(score, "__name__", repr(score)), score, classes)
    return score


def refuse_error_measure(score: Callable[..., float], y: np.ndarray, values: np.ndarray) -> None:
    """A function that gives a path these `values`, and y itself 0, would choose the worst λ."""
    if not 0 < values.min() < values.max():
        return
    perfect = None
    with suppress(ArithmeticError, ValueError):  # as from 1/error, which points the right way
        perfect = score(y, y)
    if perfect == 0:
        raise ValueError(
            "the score function gives 0 for perfect predictions and more for others, but the "
            "highest score wins: return its negative"
        )


def _from_name(name: str, classes: np.ndarray | None) -> EstimatorScore:
    from sklearn.metrics import get_scorer, get_scorer_names

    if name not in get_scorer_names():
        known = [*OWN_SCORES, *(other for other in get_scorer_names() if other not in OWN_SCORES)]
        raise ValueError(f"unknown score {name!r}: {suggestion(name, known)}")
    return EstimatorScore(name, get_scorer(name), _with_a_positive(classes))


def _from_metric(
    metric: Callable[..., float], keywords: dict[str, Any], classes: np.ndarray | None
) -> EstimatorScore:
    from sklearn.metrics import make_scorer

    name, parameters = metric.__name__, list(inspect.signature(metric).parameters)
    method = "predict"
    if classes is not None:
        if not keywords.keys() & {"pos_label", "labels"}:
            classes = _with_a_positive(classes)
        if parameters[1] in ("y_proba", "y_prob") or "log_loss" in name:
            method = "predict_proba"
        elif parameters[1] in ("y_score", "pred_decision"):
            # With more classes, only probabilities can be compared from row to row.
            by_margin = len(classes) == 2 or parameters[1] == "pred_decision"  # type: ignore[arg-type]
            method = "decision_function" if by_margin else "predict_proba"
        if method != "predict" and "labels" in parameters:  # a fold may lack a rare class
            keywords = {"labels": classes} | keywords
    lower = name.endswith(LOWER_IS_BETTER)
    scorer = make_scorer(metric, response_method=method, greater_is_better=not lower, **keywords)
    return EstimatorScore(f"neg_{name}" if lower else name, scorer, classes)


def _with_a_positive(classes: np.ndarray | None) -> np.ndarray | None:
    """scikit-learn's positive class is 1. Of two others it is the second, as in the model."""
    lacks_one = classes is not None and len(classes) == 2 and 1 not in classes.tolist()
    return np.arange(2) if lacks_one else classes


def _required_arguments(function: Callable[..., Any]) -> int:
    return sum(
        p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD and p.name != "sample_weight"
        for p in inspect.signature(function).parameters.values()
    )


class _HeldOutRows:
    """Stands for X, which a scorer can only hand back to the estimator."""


@cache
def _stand_in(*, classifies: bool) -> type:
    """The type of an estimator that answers from predictions that are already made."""
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

    class Predictions(BaseEstimator):
        def __init__(self, eta: np.ndarray, link: str, classes: Any) -> None:
            self.eta, self.link, self.classes = eta, link, classes
            self.classes_ = classes

    class PredictedMeans(RegressorMixin, Predictions):
        def predict(self, X: _HeldOutRows) -> np.ndarray:
            return mean_of(self.eta, self.link)

    class PredictedClasses(ClassifierMixin, Predictions):
        def decision_function(self, X: _HeldOutRows) -> np.ndarray:
            return self.eta

        def predict_proba(self, X: _HeldOutRows) -> np.ndarray:
            return mean_of(self._by_class(), self.link)

        def predict(self, X: _HeldOutRows) -> np.ndarray:
            return self.classes_[self._by_class().argmax(axis=1)]

        def _by_class(self) -> np.ndarray:
            return self.eta if self.eta.ndim == 2 else np.column_stack([-self.eta, self.eta])

    return PredictedClasses if classifies else PredictedMeans
