"""`sweep` as scikit-learn estimators."""

import sys
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from jaxreg.data.frame import as_frame, is_table
from jaxreg.results.model import Model
from jaxreg.selection.sweep import sweep


@dataclass(kw_only=True, eq=False, repr=False)
class AbstractRegularized(BaseEstimator):
    """The options of `sweep`. Its `score` is `scoring` here, where `score` is a method."""

    loss: Any = "squared"
    penalty: Any = "l2"
    lams: Any = None
    n_lams: int = 100
    cv: Any = 5
    test: Any = None
    select: str = "min"
    scoring: Any = None
    columns: Any = None
    exclude: Any = None
    categorical: Any = None
    missing: str = "error"
    unseen: str = "error"
    degree: int = 1
    components: int | None = None
    standardize: bool = True
    intercept: bool = True
    penalty_factors: Any = None
    bounds: Any = None
    inference: bool | str = False
    tol: float | None = None
    seed: int = 0
    progress: bool | None = None
    device: str | None = None
    distributed: bool = False

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> Self:
        """Run the sweep. With a data frame, the last four may be names of its columns."""
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None")
        if is_table(X):
            validate_data(self, X, skip_check_array=True)
        else:
            X = validate_data(self, X, ensure_min_samples=2, **self._array_checks())
            y = np.asanyarray(y)
            sample_weight = None if sample_weight is None else np.asanyarray(sample_weight)
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        options["score"] = options.pop("scoring")
        if (options["loss"] == "logistic") != is_classifier(self):
            raise ValueError(
                f"{type(self).__name__} cannot take loss={self.loss!r}: "
                "RegularizedClassifier is for the logistic loss, RegularizedRegressor for the rest"
            )
        by_row = {"weights": sample_weight, "offset": offset, "groups": groups, "time": time}
        self.sweep_ = sweep(X, self._target(y), **options, **by_row)
        self._column_names = as_frame("X", X).names if is_table(X) else None
        return self

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Labels from a classifier, and the mean of y from a regressor."""
        return self.model_.predict(self._rows(X), offset=offset)

    @property
    def model_(self) -> Model:
        check_is_fitted(self)
        return self.sweep_.model

    @property
    def lam_(self) -> Any:
        return self.model_.lam

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each column of X, the norm of the standardised coefficients that it has a part in."""
        coef = self.model_.coef
        squares = (coef.reshape(len(coef), -1) ** 2).sum(axis=1) * self.sweep_.scales**2
        totals, positions = np.zeros(self.n_features_in_), self._positions()
        for square, columns in zip(squares, self.model_.features.columns_used, strict=True):
            totals[positions[list(columns)]] += square
        return totals**0.5

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "sweep_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "mean"
        tags.input_tags.sparse = True
        return tags

    def _coef(self) -> np.ndarray:
        """For `coef_` alone, which has one value for each feature.

        scikit-learn's selectors read it as one for each column of X, and turn to
        `feature_importances_` only if it is missing. So from them it is hidden where those differ.
        """
        coef, reader = self.model_.coef, sys._getframe(2).f_globals.get("__name__", "")
        if reader.startswith("sklearn.feature_selection") and not (
            len(coef) == self.n_features_in_
            and np.array_equal(self._positions(), np.arange(len(coef)))
        ):
            raise AttributeError("coef_ does not follow X's columns: use feature_importances_")
        return coef.T

    def _positions(self) -> np.ndarray:
        """Where in X the model's columns are."""
        features = self.model_.features
        if self._column_names is None:
            return np.array(features.chosen)
        positions = {name: position for position, name in enumerate(self._column_names)}
        return np.array([positions[name] for name in features.column_names])

    def _score(self, metric: Any, X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
        """As in `fit`, y and the weights may be names of a data frame's columns."""
        y, sample_weight = (_named_column(X, given) for given in (y, sample_weight))
        return metric(y, self.predict(X, offset=offset), sample_weight=sample_weight)

    def _target(self, y: Any) -> Any:
        return y

    def _rows(self, X: Any) -> Any:
        """A data frame goes to the model as it is, to be matched by name."""
        if is_table(X):
            return X
        return validate_data(self, X, reset=False, **self._array_checks())

    def _array_checks(self) -> dict[str, Any]:
        # jaxreg looks for gaps itself, and can say in which row and column they are.
        dtype = "numeric" if self.categorical is None else None
        return {"dtype": dtype, "ensure_all_finite": False, "accept_sparse": True}


def _named_column(X: Any, given: Any) -> Any:
    if not isinstance(given, str):
        return given
    frame = as_frame("X", X)
    return np.array(frame.column(frame.position(given)).values.tolist())


@dataclass(kw_only=True, eq=False, repr=False)
class RegularizedRegressor(RegressorMixin, AbstractRegularized):
    """Regression with λ chosen by cross-validation. It takes the options of `jaxreg.sweep`.

    `fit` sets `lam_`, `coef_` ([targets,] features), `intercept_`, `model_` and `sweep_`.
    """

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """R². It needs the rows' `offset` where `predict` does."""
        return self._score(r2_score, X, y, sample_weight, offset)

    @property
    def coef_(self) -> np.ndarray:
        return self._coef()

    @property
    def intercept_(self) -> Any:
        return self.model_.intercept

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class RegularizedClassifier(ClassifierMixin, AbstractRegularized):
    """Logistic regression with λ chosen by cross-validation, with the options of `jaxreg.sweep`.

    `fit` sets `lam_`, `classes_`, `coef_` (1 or classes, features), `intercept_`, `model_`
    and `sweep_`.
    """

    loss: Any = "logistic"

    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The probability of each of `classes_`."""
        return self.model_.predict_proba(self._rows(X), offset=offset)

    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The log-odds of the second of two classes, else one linear predictor per class."""
        return self.model_.linear_predictor(self._rows(X), offset=offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Accuracy. It needs the rows' `offset` where `predict` does."""
        return self._score(accuracy_score, X, y, sample_weight, offset)

    @property
    def classes_(self) -> np.ndarray | None:
        return self.model_.classes

    @property
    def coef_(self) -> np.ndarray:
        return np.atleast_2d(self._coef())

    @property
    def intercept_(self) -> np.ndarray:
        return np.atleast_1d(self.model_.intercept)

    def _target(self, y: Any) -> Any:
        return y if np.ndim(y) < 2 else column_or_1d(y, warn=True)
