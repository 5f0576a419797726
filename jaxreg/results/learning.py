"""What `learning_curve` returns: the errors of one model as its training set grows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxreg.results.diagnosis import verdict
from jaxreg.results.metrics import as_error, error_label
from jaxreg.results.report import AbstractResult, Report, Table, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LearningCurve(AbstractResult):
    """J₀ at a fixed `lam`, for each of the mean training `sizes`, averaged over any targets.

    The losses are NaN at a size where some fold has no model. `baseline_loss` is the
    validation loss of the bias alone.
    """

    sizes: np.ndarray
    train_loss: np.ndarray
    cv_loss: np.ndarray
    cv_se: np.ndarray
    baseline_loss: float
    lam: float | np.ndarray
    loss: str

    @property
    def diagnosis(self) -> str:
        """Whether the model overfits or underfits at the largest size, and what would help."""
        last = np.flatnonzero(np.isfinite(self.cv_loss))[-1]
        losses = self.train_loss[last], self.cv_loss[last], self.baseline_loss
        return verdict(*losses, loss=self.loss, where=f"with {self.sizes[last]:,} rows")

    def summary(self) -> Report:
        errors = as_error(np.column_stack([self.train_loss, self.cv_loss]), self.loss)
        rows = [
            [f"{size:,}", *(pair if np.isfinite(pair).all() else ["no model", ""])]
            for size, pair in zip(self.sizes, errors, strict=True)
        ]
        return Report(
            f"The {error_label(self.loss)} by number of training rows, at {self.lam_label}",
            Table(["rows", "training", "validation"], rows),
            self.diagnosis,
        )

    @property
    def lam_label(self) -> str:
        return "each target's λ" if np.ndim(self.lam) else f"λ = {number(float(self.lam))}"

    def to_frame(self, *, backend: str = "pandas") -> Any:
        """The curve as a "pandas", "polars" or "pyarrow" table."""
        from jaxreg.results.frames import frame

        losses = {name: getattr(self, name) for name in ("train_loss", "cv_loss", "cv_se")}
        return frame({"size": self.sizes, **losses}, backend)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the training and validation error against the number of training rows."""
        from jaxreg.results.plots import plot_learning_curve

        return plot_learning_curve(self, ax)
