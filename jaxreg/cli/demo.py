"""The command `demo`: a polynomial that overfits, and the penalty that cures it."""

from pathlib import Path
from typing import Any

import numpy as np

import jaxreg
from jaxreg.cli.fitting import as_record
from jaxreg.cli.output import check_outputs, print_json, save_picture
from jaxreg.results.report import Report, Table, number
from jaxreg.results.sweep import Sweep

DEGREE, NOISE = 12, 0.2
# Each point's set, in a pattern that spreads every set over the whole range.
PARTS = np.resize(["train", "cv", "test"], 40)
LABELS = {"train": "learning", "cv": "cross-validation", "test": "test"}


def truth(x: np.ndarray) -> np.ndarray:
    return np.sin(np.pi * x)


def run_demo(*, seed: int, plot: Path | None, as_json: bool) -> None:
    check_outputs([], plot=plot)
    random = np.random.default_rng(seed)
    x = np.linspace(-1, 1, len(PARTS)) + random.uniform(-0.02, 0.02, len(PARTS))
    y = truth(x) + random.normal(0, NOISE, len(PARTS))
    split = {
        "cv": [(np.flatnonzero(PARTS == "train"), np.flatnonzero(PARTS == "cv"))],
        "test": PARTS == "test",
    }
    free = jaxreg.sweep(x, y, degree=DEGREE, lams=0, **split)
    ridge = jaxreg.sweep(x, y, degree=DEGREE, **split)

    if plot:
        save_picture(plot, (12.5, 4.6), lambda figure: _draw(figure, x, y, free, ridge))
    if as_json:
        print_json({"unregularised": as_record(free), "regularised": as_record(ridge)})
    else:
        print(_report(free, ridge, plot))


def _report(free: Sweep, ridge: Sweep, plot: Path | None) -> Report:
    sizes = {part: np.count_nonzero(part == PARTS) for part in LABELS}
    rows = [
        [name, fit.best_lam, *(fit.metrics[part]["rmse"].value for part in LABELS)]
        for name, fit in [("unregularised", free), ("regularised", ridge)]
    ]
    return Report(
        f"A polynomial of degree {DEGREE}, fitted to sin(πx) plus noise of size {NOISE}",
        f"{sizes['train']} points fit {len(ridge.lams)} values of λ, {sizes['cv']} more choose "
        f"among them, and the last {sizes['test']} test that choice.",
        Table(["RMSE", "λ", *LABELS.values()], rows),
        ridge.diagnosis,
        f"The picture is in {plot}",
    )


def _draw(figure: Any, x: np.ndarray, y: np.ndarray, free: Sweep, ridge: Sweep) -> None:
    curves, errors = figure.subplots(1, 2)
    grid = np.linspace(x.min(), x.max(), 600)
    chosen = f"regularised, λ = {number(ridge.best_lam)}"
    curves.plot(grid, truth(grid), color="0.7", linewidth=4, label="true function")
    curves.plot(grid, free.predict(grid), color="tab:orange", label="unregularised")
    curves.plot(grid, ridge.predict(grid), color="tab:green", linewidth=2, label=chosen)
    for (part, label), marker, face in zip(LABELS.items(), "oo^", ("0.15", "w", "w"), strict=True):
        points = x[part == PARTS], y[part == PARTS]
        curves.plot(*points, marker, color="0.15", markerfacecolor=face, markersize=5, label=label)
    curves.set(xlabel="x", ylabel="y", ylim=(-2, 2))
    curves.legend(
        loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize="small"
    )
    ridge.plot(ax=errors)
