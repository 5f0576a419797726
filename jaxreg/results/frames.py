"""Results as data frames, in long form: one row for each combination of labels."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np

from jaxreg.data.checks import check_choice

if TYPE_CHECKING:
    from jaxreg.results.sweep import Sweep


def frame(columns: Mapping[str, Any], backend: str) -> Any:
    check_choice("backend", backend, ("pandas", "polars", "pyarrow"))
    return nw.from_dict(columns, backend=import_module(backend)).to_native()


def long_frame(axes: Mapping[str, Any], values: Mapping[str, Any], backend: str) -> Any:
    """Label arrays by their `axes`. An array may lack the last axes, and None is left out."""
    shape = tuple(map(len, axes.values()))
    positions = np.indices(shape).reshape(len(shape), -1)
    columns = {
        name: np.asarray(labels)[position]
        for (name, labels), position in zip(axes.items(), positions, strict=True)
    }
    for name, array in values.items():
        if array is not None:
            columns[name] = np.asarray(array)[tuple(positions[: np.ndim(array)])]
    return frame(columns, backend)


def sweep_frame(fit: Sweep, table: str, backend: str) -> Any:
    check_choice("table", table, ("coefficients", "path", "coefficient_path"))
    outputs = fit.model.output_labels
    scales = fit.scales.reshape(-1, *[1] * len(outputs))
    axes: dict[str, Any]
    values: dict[str, Any]
    if table == "coefficients":
        axes = {"feature": ("(bias)", *fit.feature_names), **outputs}
        no_bias = np.full_like(fit.model.theta[:1], np.nan)
        values = {
            "coef": fit.model.theta,
            "standardized": np.concatenate([no_bias, fit.coef * scales]),
            "standard_error": fit.standard_errors,
        }
    elif table == "coefficient_path":
        axes = {"lam": fit.lams, "feature": fit.feature_names, **outputs}
        values = {"coef": fit.coefs, "standardized": fit.coefs * scales}
    else:
        axes = {"lam": fit.lams} | ({"target": outputs["target"]} if "target" in outputs else {})
        used = fit.coefs.any(axis=2) if "class" in outputs else fit.coefs != 0
        names = "train_loss cv_loss cv_score cv_se degrees_of_freedom optimality converged status"
        values = {"nonzero": used.sum(axis=1)} | {n: getattr(fit, n) for n in names.split()}
    return long_frame(axes, values, backend)
