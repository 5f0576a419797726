"""Pictures of a fitted curve, a comparison, a learning curve and gradient descent's cost."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxreg.data.dataset import prepare
from jaxreg.data.frame import as_frame
from jaxreg.results import canvas
from jaxreg.results.comparison import Comparison
from jaxreg.results.learning import LearningCurve
from jaxreg.results.metrics import PART_LABELS, as_error, error_bars, error_label
from jaxreg.results.model import Model
from jaxreg.results.report import number


def plot_curve(model: Model, X: Any, y: Any, ax: Axes | None) -> Axes:
    features = model.features
    if len(features.chosen) > 1 or features.levels or model.uses_offset or model.many_targets:
        raise ValueError(
            "plot_curve needs a model of one numeric column and one target, without an offset"
        )
    name = features.column_names[0]
    by_name = features.input_names and as_frame("X", X).names
    column = name if by_name else features.chosen[0]
    data = prepare(X, y, classify=model.classes is not None, columns=column, missing="drop")
    x = data.table.values[:, 0]
    grid = np.linspace(x.min(), x.max(), 400)
    of_column = replace(model, features=replace(features, n_inputs=1, chosen=(0,)))

    ax = canvas.axes(ax)
    ax.set_xlabel(canvas.literal(name))
    target = canvas.literal(data.target_names[0]) if data.target_names else "y"
    if model.classes is None or data.classes is None:
        ax.plot(x, data.y[:, 0], "o", color=canvas.GUIDE, markersize=3, alpha=0.6, label="data")
        # Limits follow the points, because an overfitted curve swings far beyond them.
        ax.set_ymargin(0.15)
        ax.set_ylim(ax.get_ylim())
        label = f"λ = {number(np.median(model.lam))}"
        ax.plot(grid, of_column.predict(grid), color=canvas.COLORS["cv"], linewidth=2, label=label)
        ax.set_ylabel(target)
        canvas.top_legend(ax)
        return ax

    lines = ax.plot(grid, of_column.predict_proba(grid), linewidth=2)
    labels = data.classes[data.y[:, 0].astype(int)]
    for position, (line, label) in enumerate(zip(lines, model.classes, strict=True)):
        rug = x[labels == label]
        ax.plot(rug, np.full(len(rug), -0.04 * (1 + position)), "|", color=line.get_color())
    ax.set(ylabel="probability", yticks=np.linspace(0, 1, 6))
    canvas.side_legend(ax, lines, [str(label) for label in model.classes], target)
    return ax


def plot_comparison(comparison: Comparison, ax: Axes | None) -> Axes:
    ax = canvas.axes(ax)
    best = comparison.fits[comparison.best]
    loss, records = best.model.loss, comparison.records()
    positions = np.arange(len(records))
    losses = {
        part: np.array([record[f"{part}_loss"] for record in records], dtype=float)
        for part in best.metrics
    }
    shifts = 0.18 * (np.arange(len(losses)) - (len(losses) - 1) / 2)
    for (part, values), shift, marker in zip(losses.items(), shifts, "osD", strict=False):
        label, spread = PART_LABELS[part], None
        if part == "cv" and not best.score_name:  # otherwise cv_se belongs to the score
            se = np.array([record["cv_se"] for record in records], dtype=float)
            label, spread = f"{label} ± s.e.", error_bars(values, se, loss)
        errors, color = as_error(values, loss), canvas.COLORS[part]
        ax.errorbar(errors, positions + shift, xerr=spread, fmt=marker, color=color, label=label)
    baseline = as_error(np.mean(best.metrics["cv"]["loss"].baseline), loss)
    ax.axvline(baseline, color=canvas.GUIDE, linestyle=":", linewidth=1, label="bias only")
    for position, record in enumerate(records):
        if record["failure"]:
            ax.text(0.02, position, "no model", va="center", transform=ax.get_yaxis_transform())
    winner = comparison.methods.index(comparison.best)
    ax.axhspan(winner - 0.45, winner + 0.45, color=canvas.COLORS["cv"], alpha=0.1, linewidth=0)
    ax.set_yticks(positions, comparison.methods)
    ax.set(ylim=(len(records) - 0.5, -0.5), xlabel=error_label(loss))
    canvas.fit_scale(ax, "x", as_error(losses["cv"], loss))
    canvas.top_legend(ax)
    return ax


def plot_learning_curve(curve: LearningCurve, ax: Axes | None) -> Axes:
    ax = canvas.axes(ax)
    train, held_out = as_error(np.stack([curve.train_loss, curve.cv_loss]), curve.loss)
    spread = error_bars(curve.cv_loss, curve.cv_se, curve.loss)
    baseline = as_error(curve.baseline_loss, curve.loss)
    canvas.draw_training(ax, curve.sizes, train)
    canvas.draw_validation(ax, curve.sizes, held_out, spread)
    ax.axhline(baseline, color=canvas.GUIDE, linestyle=":", linewidth=1, label="bias only")
    ax.set(xlabel=f"training rows, at {curve.lam_label}", ylabel=error_label(curve.loss))
    canvas.fit_scale(ax, "y", held_out)
    canvas.top_legend(ax)
    return ax


def plot_costs(solution: Any, *, ax: Axes | None = None) -> Axes:
    """Draw J at each step of `gradient_descent`: one line, or one for each lane of a `vmap`."""
    if getattr(solution, "costs", None) is None:
        raise ValueError("plot_costs needs a result of gradient_descent, which records its costs")
    costs = np.asarray(solution.costs, dtype=np.float64)
    ax = canvas.axes(ax)
    ax.plot(costs.reshape(-1, costs.shape[-1]).T)
    ax.set(xlabel="step", ylabel="cost J")
    canvas.fit_scale(ax, "y", costs)
    return ax
