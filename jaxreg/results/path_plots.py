"""Pictures against λ: the errors and the coefficients."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jaxreg.results import canvas
from jaxreg.results.diagnosis import sides, usable_by_lam
from jaxreg.results.metrics import as_error, error_bars, error_label, metric_label
from jaxreg.results.report import number
from jaxreg.results.sweep import Sweep

NAMED_LINES = 10  # matplotlib's cycle has ten colours


def plot_errors(fit: Sweep, ax: Axes | None) -> Axes:
    ax = canvas.axes(ax)
    order = usable_by_lam(fit)
    lams, loss = fit.lams[order], fit.model.loss
    canvas.lam_axis(ax, lams)
    if fit.score_name and fit.cv_score is not None and fit.cv_se is not None:
        canvas.draw_validation(ax, lams, fit.cv_score[order], fit.cv_se[order])
        ax.set_ylabel(f"{canvas.literal(metric_label(fit.score_name))} (higher is better)")
    else:
        errors = as_error(fit.train_loss[order], loss)
        canvas.draw_training(ax, lams, errors)
        if fit.cv_loss is not None and fit.cv_se is not None:
            errors = as_error(fit.cv_loss[order], loss)
            spread = error_bars(fit.cv_loss[order], fit.cv_se[order], loss)
            canvas.draw_validation(ax, lams, errors, spread)
        canvas.fit_scale(ax, "y", errors)
        ax.set_ylabel(error_label(loss))
    if fit.cv_name:
        _mark_sides(ax, fit)
    _mark_choice(ax, fit)
    canvas.top_legend(ax)
    return ax


def plot_targets(fit: Sweep, ax: Axes | None) -> Axes:
    """Every target's error over its bias-only error, so that their units do not matter."""
    ax = canvas.axes(ax)
    order = usable_by_lam(fit)
    canvas.lam_axis(ax, fit.lams[order])
    part, losses = ("train", fit.train_loss) if fit.cv_loss is None else ("cv", fit.cv_loss)
    loss, names = fit.model.loss, fit.model.target_labels
    baseline = as_error(fit.metrics[part]["loss"].baseline, loss)
    errors = as_error(losses, loss) / np.where(baseline > 0, baseline, 1)
    if len(names) <= NAMED_LINES:
        canvas.side_legend(ax, ax.plot(fit.lams[order], errors[order]), names, "target")
    else:
        _draw_faintly(ax, fit.lams[order], errors[order])
    ax.plot(fit.best_lam, errors[fit.best_index, range(len(names))], "ko", markersize=4)
    canvas.fit_scale(ax, "y", errors[order])
    rows = "training" if part == "train" else "validation"
    ax.set_ylabel(f"{rows} {error_label(loss)}, relative to the bias alone")
    ax.set_title("A dot marks each target's chosen λ", fontsize="small")
    return ax


def plot_path(fit: Sweep, label: object, ax: Axes | None) -> Axes:
    order = usable_by_lam(fit)
    lams, coefs = fit.lams[order], fit.coefs[order]
    meaning = "standardised coefficient"
    if label is not None:
        classes = fit.model.output_labels.get("class", ())
        if str(label) not in classes:
            raise ValueError(
                f"label must name a class with coefficients of its own, one of {list(classes)}, "
                f"not {label!r}"
            )
        coefs = coefs[:, :, classes.index(str(label))]
        meaning += f" of class {canvas.literal(str(label))}"
    if coefs.ndim > 2:
        coefs = np.linalg.norm(coefs.reshape(*coefs.shape[:2], -1), axis=2)
        meaning = "norm of the standardised coefficients"
    coefs = coefs * fit.scales

    # Name the features that matter most in the chosen model, then the first to join them.
    chosen = np.abs(lams - np.median(fit.best_lam)).argmin()
    ranked = np.lexsort((-np.count_nonzero(coefs, axis=0), -np.abs(coefs[chosen])))
    ranked = ranked[coefs.any(axis=0)[ranked]]
    named = sorted(ranked[:NAMED_LINES], key=lambda j: -coefs[chosen, j])

    ax = canvas.axes(ax)
    canvas.lam_axis(ax, lams)
    ax.axhline(0, color=canvas.GUIDE, linewidth=0.5)
    _draw_faintly(ax, lams, coefs[:, ranked[NAMED_LINES:]])
    lines = ax.plot(lams, coefs[:, named], marker="o" if len(lams) == 1 else "")
    reach = np.abs(coefs[chosen]).max()
    if 0 < 30 * reach < np.abs(coefs).max():
        # Unpenalised polynomial coefficients dwarf the chosen ones.
        ax.set_yscale("symlog", linthresh=10 ** np.round(np.log10(reach)), linscale=2)
    ax.set_ylabel(meaning)
    if not fit.model.many_targets:
        _mark_choice(ax, fit)
    guides, notes = ax.get_legend_handles_labels()
    names = [fit.feature_names[j] for j in named]
    title = f"{len(named)} largest of {coefs.shape[1]:,}" if len(named) < len(ranked) else ""
    canvas.side_legend(ax, [*lines, *guides], [*names, *notes], title)
    return ax


def _draw_faintly(ax: Axes, lams: np.ndarray, columns: np.ndarray) -> None:
    """One collection, because thousands of separate lines take seconds to draw."""
    lines = [np.column_stack([lams, column]) for column in columns.T]
    ax.add_collection(LineCollection(lines, colors="0.75", linewidths=0.6, zorder=1))
    ax.autoscale_view()


def _mark_choice(ax: Axes, fit: Sweep) -> None:
    guide = partial(ax.axvline, color=canvas.GUIDE, linewidth=1)
    guide(fit.best_lam, linestyle="--", label=f"chosen λ = {number(fit.best_lam)}")
    if fit.cv_name and fit.lam_1se != fit.best_lam:
        guide(fit.lam_1se, linestyle=":", label=f"one-s.e. λ = {number(fit.lam_1se)}")


def _mark_sides(ax: Axes, fit: Sweep) -> None:
    overfit, good, underfit = (fit.lams[side] for side in sides(fit))
    ax.set_ymargin(0.1)
    write = partial(ax.text, va="top", transform=ax.transAxes)
    if len(overfit):
        ax.axvspan(overfit[0], good[0], color=canvas.OVERFIT, alpha=0.1, linewidth=0)
        write(0.03, 0.98, "overfits", color="chocolate")
    if len(underfit):
        ax.axvspan(good[-1], underfit[-1], color=canvas.UNDERFIT, alpha=0.12, linewidth=0)
        write(0.97, 0.98, "underfits", color=canvas.UNDERFIT, ha="right")
