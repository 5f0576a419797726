"""What `sweep` returns: the path over λ, its held-out errors and the chosen model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from jaxreg.objective.arrays import Array
from jaxreg.results.model import Model


class Figure(NamedTuple):
    """A metric of the chosen model beside the bias-only model's, on the same rows."""

    value: Any
    baseline: Any


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Sweep:
    """A model fitted at each of L values of λ, and the choice among them.

    Arrays over the path have L first, and several targets add a last axis. Losses are J₀,
    without the penalty. Everything about cross-validation is None after `cv=None`.
    """

    lams: np.ndarray
    coefs: np.ndarray
    intercepts: np.ndarray
    train_loss: np.ndarray
    cv_loss: np.ndarray | None
    cv_score: np.ndarray | None
    cv_se: np.ndarray | None
    optimality: np.ndarray
    converged: np.ndarray
    status: np.ndarray
    best_index: int | np.ndarray
    one_se_index: int | np.ndarray
    test_loss: float | np.ndarray | None
    test_score: float | np.ndarray | None
    model: Model
    scales: np.ndarray
    metrics: dict[str, dict[str, Figure]]
    score_name: str | None
    select: str
    cv_name: str | None
    cv_exact: bool
    on_edge: bool | np.ndarray
    rows: dict[str, int]
    inference: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None

    @property
    def best_lam(self) -> Any:
        """The chosen λ, or one for each target."""
        return self.lams[self.best_index]

    @property
    def lam_1se(self) -> Any:
        """The largest λ whose score is within one standard error of the best."""
        return self.lams[self.one_se_index]

    @property
    def coef(self) -> np.ndarray:
        return self.model.coef

    @property
    def intercept(self) -> Any:
        return self.model.intercept

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.model.feature_names

    @property
    def degrees_of_freedom(self) -> np.ndarray | None:
        """The effective degrees of freedom at each λ. None unless the penalty is L2."""
        return self._inferred[0]

    @property
    def standard_errors(self) -> np.ndarray | None:
        """The standard errors of `model.theta`. None unless the penalty is L2."""
        return self._inferred[1]

    @cached_property
    def _inferred(self) -> tuple[np.ndarray, np.ndarray] | tuple[None, None]:
        return self.inference() if self.inference else (None, None)

    def model_at(self, lam: float | None) -> Model:
        """The model at one λ of the grid, for every target. None gives the chosen model."""
        if lam is None:
            return self.model
        if not isinstance(lam, int | float | np.number):
            raise ValueError(f"lam must be one number from `lams`, not {lam!r}")
        index = np.abs(self.lams - lam).argmin()
        nearest = float(self.lams[index])
        if not np.isclose(nearest, lam, rtol=1e-9, atol=0):
            raise ValueError(
                f"lam={lam} is not on the fitted grid, where the nearest is {nearest}: "
                f"pass one of `lams`, or sweep again with lams={lam}"
            )
        if not self.converged[index]:
            raise ValueError(f"there is no model at lam={lam}: its status is {self.status[index]}")
        theta = np.concatenate([self.intercepts[index][None], self.coefs[index]])
        return replace(self.model, lam=nearest, theta=theta)

    def predict(self, X: Any, *, lam: float | None = None, offset: Any = None) -> Array:
        """Labels for classes, else the mean of y, at the chosen λ or another of the grid."""
        return self.model_at(lam).predict(X, offset=offset)

    def predict_proba(self, X: Any, *, lam: float | None = None, offset: Any = None) -> Array:
        """The probability of each class, at the chosen λ or another of the grid."""
        return self.model_at(lam).predict_proba(X, offset=offset)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the chosen model to a file that `jaxreg.load` reads."""
        self.model.save(path)
