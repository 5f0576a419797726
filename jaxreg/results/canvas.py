"""The colours, axes and legends that the pictures share."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from jaxreg.results.report import printable

COLORS = {"train": "tab:blue", "cv": "tab:green", "test": "tab:purple"}
OVERFIT, UNDERFIT, GUIDE = "tab:orange", "slategrey", "0.25"


def axes(ax: Axes | None) -> Axes:
    """The user's axes, or those of a new figure."""
    if ax is None:
        _, ax = plt.subplots(figsize=(7.5, 4.5), layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(name: str, width: int = 40) -> str:
    """A user's name, shortened to fit and never typeset as mathematics."""
    name = printable(name)
    return (name if len(name) <= width else name[: width - 1] + "…").replace("$", r"\$")


def lam_axis(ax: Axes, lams: np.ndarray) -> None:
    """Put λ on a logarithmic x axis, with a short linear stretch to reach λ = 0."""
    ax.set_xlabel("λ")
    ax.set_xmargin(0.02)
    ax.update_datalim(np.column_stack([lams, lams]), updatey=False)  # there may be no line to draw
    decades = np.log10(lams[lams > 0])
    if len(decades) == len(lams):
        ax.set_xscale("log")
    elif len(decades):
        stretch = max(0.5, np.ptp(decades) / 8)
        ax.set_xscale("symlog", linthresh=10 ** np.floor(decades.min()), linscale=stretch)


def fit_scale(ax: Axes, axis: str, values: np.ndarray) -> None:
    """Go logarithmic where one wild error would flatten all the others."""
    values = values[np.isfinite(values)]
    if len(values) and values.min() > 0 and values.max() > 30 * values.min():
        # An exact fit's training error would stretch the axis down to rounding.
        lowest = max(getattr(ax.dataLim, f"minpos{axis}"), values.min() / 20)
        highest = getattr(ax.dataLim, f"{axis}max")
        margin = (highest / lowest) ** 0.08
        ax.set(**{f"{axis}scale": "log", f"{axis}lim": (lowest / margin, highest * margin)})


def draw_training(ax: Axes, x: np.ndarray, errors: np.ndarray) -> None:
    ax.plot(x, errors, ".-", color=COLORS["train"], markersize=_dot(x), label="training")


def draw_validation(ax: Axes, x: np.ndarray, errors: np.ndarray, spread: np.ndarray) -> None:
    ax.errorbar(
        x,
        errors,
        spread,
        fmt=".-",
        color=COLORS["cv"],
        markersize=_dot(x),
        elinewidth=0.5,
        label="validation ± s.e.",
    )


def _dot(x: np.ndarray) -> int:
    return 4 if len(x) > 20 else 10


def side_legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], title: str = "") -> None:
    """A legend of the user's names, beside the axes. It keeps names that start with `_`."""
    ax.legend(
        handles,
        [literal(name, 28) for name in names],
        title=title,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        fontsize="small",
        title_fontsize="small",
    )


def top_legend(ax: Axes) -> None:
    """One row above the axes, where it hides no curve."""
    ax.legend(
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=5,
        frameon=False,
        fontsize="small",
        columnspacing=1.2,
    )
