"""What `sweep` returns: the path over λ, its held-out errors and the chosen model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxreg.data.checks import listed
from jaxreg.objective.arrays import Array
from jaxreg.results.diagnosis import diagnose
from jaxreg.results.model import Model
from jaxreg.results.report import AbstractResult, Report
from jaxreg.results.summary import summarize_sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The fields that have a last axis of targets, where there are several.
BY_TARGET = (
    *("coefs", "intercepts", "train_loss", "cv_loss", "cv_score", "cv_se"),
    *("best_index", "one_se_index", "test_loss", "test_score", "on_edge"),
    *("degrees_of_freedom", "standard_errors"),
)


class Figure(NamedTuple):
    """A metric of the chosen model beside the bias-only model's, on the same rows."""

    value: Any
    baseline: Any


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Sweep(AbstractResult):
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
    degrees_of_freedom: np.ndarray | None = None  # these two need `inference=True`
    standard_errors: np.ndarray | None = None
    inference_note: str | None = None  # why some standard errors are NaN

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
    def diagnosis(self) -> str:
        """Where the path overfits and where it underfits, in words."""
        return diagnose(self)

    def chosen(self, name: str) -> np.ndarray:
        """The value of "train_loss", "cv_loss", "cv_score" or "cv_se" at the chosen λ."""
        return np.take_along_axis(getattr(self, name), np.array([self.best_index]), axis=0)[0]

    def for_target(self, target: int | str) -> Sweep:
        """The sweep of one of several targets, by name or position."""
        if not self.model.many_targets:
            raise ValueError(f"cannot pick target {target!r}: this sweep has only one")
        names = self.model.target_labels
        if target not in (*names, *range(len(names))):
            raise ValueError(f"there is no target {target!r} among {listed(names)}")
        index = names.index(target) if isinstance(target, str) else target
        pick = partial(_of_target, index)
        model = replace(
            self.model, theta=pick(self.model.theta), lam=pick(self.model.lam), target_names=None
        )
        if precision := model.precision:
            tolerance = pick(precision.tolerance)
            model = replace(model, precision=precision._replace(tolerance=tolerance))
        metrics = {
            part: {name: Figure(*map(pick, figure)) for name, figure in figures.items()}
            for part, figures in self.metrics.items()
        }
        fields = {name: pick(getattr(self, name)) for name in BY_TARGET}
        return replace(self, model=model, metrics=metrics, **fields)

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

    def summary(self, *, limit: int | None = 20) -> Report:
        """What printing shows: at most `limit` coefficients and targets, or all for None."""
        return summarize_sweep(self, limit)

    def to_frame(self, table: str = "coefficients", *, backend: str = "pandas") -> Any:
        """The "coefficients", "path" or "coefficient_path", for "pandas", "polars" or "pyarrow"."""
        from jaxreg.results.frames import sweep_frame

        return sweep_frame(self, table, backend)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the training and validation error against λ, or the `score` if one chose λ."""
        from jaxreg.results.path_plots import plot_errors, plot_targets

        if not self.model.many_targets:
            return plot_errors(self, ax)
        if len(self.best_lam) == 1:
            return plot_errors(self.for_target(0), ax)
        return plot_targets(self, ax)

    def plot_path(self, *, label: object = None, ax: Axes | None = None) -> Axes:
        """Draw the standardised coefficients against λ, for the class `label` if given."""
        from jaxreg.results.path_plots import plot_path

        return plot_path(self, label, ax)

    def plot_curve(
        self, X: Any, y: Any, *, lam: float | None = None, ax: Axes | None = None
    ) -> Axes:
        """Draw the points of X and y, and the curve of a model of one numeric column."""
        from jaxreg.results.plots import plot_curve

        return plot_curve(self.model_at(lam), X, y, ax)


def _of_target(target: int, value: Any) -> Any:
    return np.take(value, target, axis=-1) if np.ndim(value) else value
