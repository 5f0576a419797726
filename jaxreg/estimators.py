"""`sweep` as scikit-learn estimators."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from jaxreg.data.frame import is_table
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

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "sweep_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "mean"
        tags.input_tags.sparse = True
        return tags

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


@dataclass(kw_only=True, eq=False, repr=False)
class RegularizedRegressor(RegressorMixin, AbstractRegularized):
    """Regression with λ chosen by cross-validation. It takes the options of `jaxreg.sweep`.

    `fit` sets `lam_`, `coef_` ([targets,] features), `intercept_`, `model_` and `sweep_`.
    """

    @property
    def coef_(self) -> np.ndarray:
        return self.model_.coef.T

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

    @property
    def classes_(self) -> np.ndarray | None:
        return self.model_.classes

    @property
    def coef_(self) -> np.ndarray:
        return np.atleast_2d(self.model_.coef.T)

    @property
    def intercept_(self) -> np.ndarray:
        return np.atleast_1d(self.model_.intercept)

    def _target(self, y: Any) -> Any:
        return y if np.ndim(y) < 2 else column_or_1d(y, warn=True)
