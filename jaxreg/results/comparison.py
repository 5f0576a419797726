"""What `compare` returns: the remedies for overfitting, side by side."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxreg.results.metrics import PART_LABELS, as_error, error_label, metric_label, power_of_loss
from jaxreg.results.report import AbstractResult, Report, Table, counted
from jaxreg.results.summary import describe_rows
from jaxreg.results.sweep import Sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def standing(fit: Sweep) -> tuple[float, float]:
    """The validation score and its standard error, averaged over targets in no one's units."""
    power = power_of_loss(fit.score_name) * fit.model.many_targets
    plain = np.asarray(fit.metrics["cv"]["loss"].baseline)
    unit = np.where(plain > 0, plain, 1) ** power
    return np.mean(fit.chosen("cv_score") / unit), np.mean(fit.chosen("cv_se") / unit)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(AbstractResult):
    """One `Sweep` for each method, all on the same folds.

    `methods` has every name in order. Each is a key of `fits`, or of `failures`, which says
    why it has no model. `components` is the size chosen for "PCA".
    """

    methods: tuple[str, ...]
    fits: dict[str, Sweep]
    failures: dict[str, str]
    components: int | None

    @property
    def best(self) -> str:
        """The method with the best validation score. Test rows have no say."""
        return max(self.fits, key=lambda method: standing(self.fits[method])[0])

    def records(self) -> list[dict[str, Any]]:
        """Each method's figures as plain values, averaged over targets; None where it has none."""
        names = ("train_loss", "cv_loss", "cv_score", "cv_se")
        blank = dict.fromkeys(("best_lam", "size", *names, "test_loss", "test_score"))
        records = []
        for method in self.methods:
            figures = {}
            if fit := self.fits.get(method):
                figures = {name: fit.chosen(name).mean().item() for name in names}
                used = int(fit.coef.reshape(len(fit.coef), -1).any(axis=1).sum())
                figures["size"] = self.components if method == "PCA" else used
                figures["best_lam"] = np.median(fit.best_lam).item()
                for name in ("test_loss", "test_score"):
                    if (value := getattr(fit, name)) is not None:
                        figures[name] = np.mean(value).item()
            failure = self.failures.get(method)
            records.append({"method": method, **blank, **figures, "failure": failure})
        return records

    def summary(self) -> Report:
        fit = self.fits[self.best]
        loss = fit.model.loss
        header = ["method", "λ", "size", *(PART_LABELS[part] for part in fit.metrics)]
        scored = [part for part in fit.metrics if part != "train" and fit.score_name]
        header += [f"{PART_LABELS[part]} {metric_label(str(fit.score_name))}" for part in scored]
        rows = []
        for record in self.records():
            errors = [record[f"{part}_loss"] for part in fit.metrics]
            cells = ["–"] * (len(header) - 1)
            if not record["failure"]:
                cells = [record["best_lam"], record["size"], *as_error(np.array(errors), loss)]
                cells += [record[f"{part}_score"] for part in scored]
            rows.append([record["method"], *cells])
        baselines = [np.mean(figures["loss"].baseline) for figures in fit.metrics.values()]
        rows.append(["bias only", "", 0, *as_error(np.array(baselines), loss), *[""] * len(scored)])
        return Report(
            f"The {error_label(loss)} of each method, validated by {fit.cv_name}",
            describe_rows(fit),
            Table(header, rows),
            "\n".join(self._notes(fit)),
        )

    def to_frame(self, *, backend: str = "pandas") -> Any:
        """`records` as a "pandas", "polars" or "pyarrow" table."""
        from jaxreg.results.frames import frame

        records = self.records()
        return frame({name: [record[name] for record in records] for name in records[0]}, backend)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw each method's training, validation and test error."""
        from jaxreg.results.plots import plot_comparison

        return plot_comparison(self, ax)

    def _notes(self, best: Sweep) -> list[str]:
        floor = np.subtract(*standing(best))
        close = [
            method
            for method, fit in self.fits.items()
            if fit is not best and standing(fit)[0] >= floor
        ]
        ties = f" Within one standard error of it: {', '.join(close)}." if close else ""
        notes = [f"Best in validation: {self.best}.{ties}"]
        notes += [f"No model for '{method}': {why}" for method, why in self.failures.items()]
        notes.append("Size counts the features in use, or PCA's components.")
        if best.model.many_targets:
            targets = counted(len(best.best_lam), "target")
            notes.append(f"Losses are averaged over {targets}, and λ is their median.")
        return notes
