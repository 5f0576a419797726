"""What printing a `Sweep` or a `Model` shows."""

from __future__ import annotations

from collections import Counter
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from jaxreg.results.metrics import PART_LABELS, error_label, metric_label
from jaxreg.results.report import Report, Table, counted, number

if TYPE_CHECKING:
    from jaxreg.results.model import Model
    from jaxreg.results.sweep import Sweep

MAX_OUTPUTS = 6  # columns of coefficients that fit on a line


def summarize_model(model: Model, limit: int | None) -> Report:
    _check_limit(limit)
    shown = _first_numbers(np.atleast_1d(model.lam), limit)
    return Report(_title(model), f"λ = {shown}", *_coefficients(model, limit))


def summarize_sweep(fit: Sweep, limit: int | None) -> Report:
    _check_limit(limit)
    if fit.model.many_targets:
        errors = _errors_by_target(fit, limit)
    else:
        errors = [_errors(fit), fit.diagnosis]
    return Report(
        _title(fit.model),
        f"{describe_rows(fit)}\n{_choice(fit)}\n{_caveats(fit)}".rstrip(),
        *errors,
        *_coefficients(fit.model, limit, fit.scales, fit.standard_errors),
        _inference(fit, limit),
    )


def describe_rows(fit: Sweep) -> str:
    uses = {"validation": "for validation", "test": "for the test", "dropped": "dropped for gaps"}
    counts = (f", {fit.rows[part]:,} {use}" for part, use in uses.items() if fit.rows.get(part))
    return f"Rows: {fit.rows['fitted']:,} fitted{''.join(counts)}."


def _check_limit(limit: object) -> None:
    if limit is not None and not (isinstance(limit, int) and limit >= 0):
        raise ValueError(f"limit must be a number of rows, or None for all, not {limit!r}")


def _title(model: Model) -> str:
    sizes = [counted(len(model.coef), "feature")]
    if model.classes is not None:
        sizes.append(f"{len(model.classes)} classes")
    if model.many_targets:
        sizes.append(counted(model.theta.shape[-1], "target"))
    loss = model.loss[:1].upper() + model.loss[1:]
    return f"{loss} loss, {model.penalty} penalty: {', '.join(sizes)}"


def _choice(fit: Sweep) -> str:
    many = fit.model.many_targets
    lam = "Each target's λ" if many else f"λ = {number(fit.best_lam)}"
    if len(fit.lams) == 1:
        scored = f", validated by {fit.cv_name}" if fit.cv_name else ""
        return f"λ = {number(fit.lams[0])}{scored}."
    if fit.cv_name is None:
        return f"{lam} is the smallest of {len(fit.lams)} that converged."
    metric = metric_label(fit.score_name) if fit.score_name else error_label(fit.model.loss)
    best = f"the best of {len(fit.lams)} values, by {metric} on {fit.cv_name}"
    if fit.select == "1se":
        return f"{lam} is the largest within one standard error of {best}."
    simplest = "" if many else f"\nThe one-standard-error λ is {number(fit.lam_1se)}."
    return f"{lam} is {best}.{simplest}"


def _caveats(fit: Sweep) -> str:
    sentences = []
    if not fit.converged.all():
        statuses = Counter(fit.status[~fit.converged].tolist())
        causes = ", ".join(f"{count} {status}" for status, count in statuses.items())
        sentences.append(f"Some λ did not converge and could not be chosen: {causes}.")
    if fit.cv_name and not fit.cv_exact:
        sentences.append("Validation is approximate: only doubtful rows were refitted.")
    return "\n".join(sentences)


def shown_metrics(fit: Sweep) -> dict[str, str]:
    """The label of each metric to show. RMSE says all that squared loss does."""
    labels = {metric: metric_label(metric) for metric in fit.metrics["train"]}
    if "rmse" in labels:
        del labels["loss"]
    else:
        labels["loss"] = error_label(fit.model.loss)
    return labels


def _errors(fit: Sweep) -> Table:
    labels = shown_metrics(fit)
    header = ["", *(cell for label in labels.values() for cell in (label, "(bias only)"))]
    rows = []
    for part, figures in fit.metrics.items():
        row = [PART_LABELS[part]]
        for metric in labels:
            value, baseline = figures.get(metric, (np.nan, np.nan))
            # R² of the bias alone is zero but for rounding.
            baseline = round(baseline, 4) if metric == "r2" else baseline
            row += ["", ""] if np.isnan(value) else [number(value), f"({number(baseline)})"]
        rows.append(row)
    return Table(header, rows)


def _errors_by_target(fit: Sweep, limit: int | None) -> list[str | Table]:
    metric, label = next(iter(shown_metrics(fit).items()))
    names = fit.model.target_labels
    header = ["target", "λ", *(f"{PART_LABELS[part]} {label}" for part in fit.metrics)]
    figures = [figures[metric] for figures in fit.metrics.values()]
    rows = [
        [name, fit.best_lam[t], *(f"{number(v[t])} ({number(bias[t])})" for v, bias in figures)]
        for t, name in enumerate(names[:limit])
    ]
    notes = ["In brackets: the bias alone."]
    if len(rows) < len(names):
        notes.append(f"Only the first {len(rows)} of {len(names):,} targets are shown.")
    if on_edge := int(np.sum(fit.on_edge)):
        notes.append(f"For {counted(on_edge, 'target')} the chosen λ is an end of the grid.")
    return [Table(header, rows), " ".join(notes)]


def _first_numbers(values: np.ndarray, limit: int | None) -> str:
    return ", ".join(map(number, values[:limit])) + (", …" if limit and len(values) > limit else "")


def _inference(fit: Sweep, limit: int | None) -> str:
    if fit.degrees_of_freedom is None or limit == 0:
        return ""
    shown = _first_numbers(fit.chosen("degrees_of_freedom").ravel(), limit)
    sentences = [f"Effective degrees of freedom: {shown}."]
    if fit.model.output_labels:
        sentences.append("Standard errors are in brackets.")
    if fit.inference_note and np.isnan(np.asarray(fit.standard_errors)).any():
        sentences.append(f"A standard error of nan does not exist: {fit.inference_note}.")
    return " ".join(sentences)


def _coefficients(
    model: Model,
    limit: int | None,
    scales: np.ndarray | None = None,
    errors: np.ndarray | None = None,
) -> list[str | Table]:
    """The bias and the coefficients: all in their own order, or else the largest first."""
    if limit == 0:
        return []
    theta = model.theta.reshape(len(model.theta), -1)
    n = len(model.coef)
    outputs = [" of ".join(names) for names in product(*model.output_labels.values())]
    standardized = theta[1:] if scales is None else theta[1:] * scales[:, None]
    sizes = np.linalg.norm(standardized, axis=1)
    used = np.count_nonzero(theta[1:].any(axis=1))

    notes = [f"{used:,} of {n:,} coefficients are not zero."] if used < n else []
    if model.link == "logit" and model.classes is not None:
        notes.append(f"Coefficients raise the log-odds of {model.classes.tolist()[1]!r}.")
    shown = np.arange(n)
    if limit is not None and n > limit:
        shown = np.argsort(-sizes, kind="stable")[: min(limit, used)]
        if len(shown) < used:
            notes.append(f"The table has the {len(shown)} largest of {n:,}.")
    if limit is not None and len(outputs) > MAX_OUTPUTS:
        notes.append(f"Only the first {MAX_OUTPUTS} of {len(outputs):,} columns are shown.")
        theta, outputs = theta[:, :MAX_OUTPUTS], outputs[:MAX_OUTPUTS]

    names = model.feature_names
    rows = [["(bias)", *theta[0]], *([names[j], *theta[1 + j]] for j in shown)]
    if model.output_labels:
        header = ["feature", *outputs]
    elif scales is None:
        header = ["feature", "coefficient"]
    else:
        header = ["feature", "coefficient", "standardised"]
        rows = [[*row, z] for row, z in zip(rows, ["", *standardized[shown, 0]], strict=True)]
    if errors is not None:
        errors = errors.reshape(1 + n, -1)[np.append(0, 1 + shown), : theta.shape[1]]
        if model.output_labels:
            for row, values, own in zip(rows, theta[np.append(0, 1 + shown)], errors, strict=True):
                row[1:] = map("{} ({})".format, map(number, values), map(number, own))
        else:
            header.append("standard error")
            rows = [[*row, error] for row, error in zip(rows, errors[:, 0], strict=True)]
    return [Table(header, rows), " ".join(notes)]
