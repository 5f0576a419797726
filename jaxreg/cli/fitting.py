"""The commands `fit` and `compare`."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

import jaxreg
from jaxreg.cli.arguments import read_arguments
from jaxreg.cli.options import SweepOptions
from jaxreg.cli.output import check_outputs, print_json, save_picture
from jaxreg.data.frame import AbstractFrame
from jaxreg.results.sweep import Sweep

JSON_ATTRIBUTES = (
    *("best_lam", "lam_1se", "feature_names", "coef", "intercept", "test_loss", "test_score"),
    *("metrics", "rows", "diagnosis", "on_edge", "cv_exact", "lams", "coefs", "intercepts"),
    *("train_loss", "cv_loss", "cv_score", "cv_se", "optimality", "converged", "status"),
    *("degrees_of_freedom", "standard_errors"),
)
SHOWN_COEFFICIENTS = 40
MAX_LABELS = 10


def run_fit(given: SweepOptions, *, save: Path | None, plot: Path | None, as_json: bool) -> None:
    check_outputs([given.file], data=save, plot=plot)
    X, y, options = read_arguments(given)
    fit = jaxreg.sweep(X, y, **options)
    if plot:
        save_picture(plot, (8, 8), lambda figure: _draw(fit, figure))
    if save:
        fit.save(save)
    if as_json:
        print_json(as_record(fit))
    else:
        print(fit.summary(limit=SHOWN_COEFFICIENTS))
    _hint_at_classes(X, given)


def run_compare(
    given: SweepOptions, *, save: Path | None, plot: Path | None, as_json: bool
) -> None:
    check_outputs([given.file], data=save, plot=plot)
    X, y, options = read_arguments(given)
    comparison = jaxreg.compare(X, y, **options)
    if plot:
        save_picture(plot, (8, 4.5), lambda figure: comparison.plot(ax=figure.subplots()))
    if save:
        comparison.fits[comparison.best].save(save)
    if as_json:
        print_json({"best": comparison.best, "methods": comparison.records()})
    else:
        print(comparison)
    _hint_at_classes(X, given)


def as_record(fit: Sweep) -> dict[str, Any]:
    record = {name: getattr(fit, name) for name in JSON_ATTRIBUTES}
    return record | {"classes": fit.model.classes, "target_names": fit.model.target_names}


def _draw(fit: Sweep, figure: Any) -> None:
    """The errors against λ, above the coefficients' paths if there is a single target."""
    if fit.model.many_targets:
        fit.plot(ax=figure.subplots())
    else:
        errors, paths = figure.subplots(2)
        fit.plot(ax=errors)
        fit.plot_path(ax=paths)


def _hint_at_classes(X: AbstractFrame, given: SweepOptions) -> None:
    if given.loss not in (None, "squared"):
        return
    for name in given.target:
        column = X.column(X.position(name))
        values = np.unique(column.numbers()[~column.gaps])
        if 2 <= len(values) <= min(MAX_LABELS, len(X) / 3) and (values == values.round()).all():
            print(
                f"hint: {column.title} has only {len(values)} different values. "
                "If they are class labels, use --loss logistic",
                file=sys.stderr,
            )
