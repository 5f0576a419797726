"""The options that commands share. `sweep`'s have its names, and its defaults if left out."""

import csv
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from typer import Argument, Option


def _option(help: str, metavar: str | None = None) -> Any:
    return Option(help=help, metavar=metavar, show_default=False)


File: TypeAlias = Annotated[Path, Argument(help="A CSV, TSV or Parquet file with named columns.")]
Plot: TypeAlias = Annotated[Path | None, Option(help="Save a picture: .png, .svg or .pdf.")]
Json: TypeAlias = Annotated[bool, Option("--json", help="Print the results as JSON.")]
Unseen: TypeAlias = Annotated[
    Literal["error", "ignore"] | None,
    _option("A new level at prediction: error, or ignore it.", "HOW"),
]
Decimal: TypeAlias = Annotated[
    Literal["point", "comma"] | None,
    _option("The decimal mark, point or comma, if the file leaves it open.", "MARK"),
]
Encoding: TypeAlias = Annotated[str, _option("If not UTF-8: cp1252, utf-16, …", "NAME")]
Texts: TypeAlias = list[str] | None


@dataclass(frozen=True)
class SweepOptions:
    file: File
    target: Annotated[
        list[str], Option(metavar="COLUMN", help="What to predict. Repeat it for several.")
    ]

    columns: Annotated[Texts, _option("Use only these features.", "A,B")] = None
    exclude: Annotated[Texts, _option("Leave these out.", "A,B")] = None
    categorical: Annotated[Texts, _option("Treat these as categories.", "A,B")] = None
    weights: Annotated[str | None, _option("Each row's weight.", "COLUMN")] = None
    offset: Annotated[str | None, _option("Added to the predictor.", "COLUMN")] = None
    missing: Annotated[
        Literal["error", "drop", "mean"] | None,
        _option("Numeric gaps: error (default), drop or mean.", "HOW"),
    ] = None
    unseen: Unseen = None
    degree: Annotated[int | None, _option("Form monomials up to this.", "N")] = None
    components: Annotated[int | None, _option("Principal components.", "N")] = None

    loss: Annotated[
        Literal["squared", "logistic", "binomial", "poisson", "gamma", "tweedie", "huber"] | None,
        _option("squared (default), logistic, binomial, poisson, gamma, tweedie or huber.", "NAME"),
    ] = None
    power: Annotated[float | None, _option("Of tweedie, from 1 to 2.", "X")] = None
    delta: Annotated[float | None, _option("Of huber, in the target's units.", "X")] = None
    penalty: Annotated[
        Literal["l2", "l1", "elastic-net", "group-lasso"] | None,
        _option("l2 (default), l1, elastic-net or group-lasso.", "NAME"),
    ] = None
    l1_ratio: Annotated[float | None, _option("Of elastic-net (0.5).", "X")] = None
    feature_groups: Annotated[
        Texts, _option("Of group-lasso. Otherwise each column is a group.", "A=G,B=G")
    ] = None
    joint: Annotated[bool | None, _option("Of group-lasso: span all targets.")] = None
    penalty_factors: Annotated[
        Texts, _option("0 frees a feature, and inf excludes it.", "A=X,B=X")
    ] = None
    bounds: Annotated[
        Texts, _option("On all coefficients, as 0:inf, or some, as age=-1:1.", "LOW:HIGH")
    ] = None
    standardize: Annotated[bool | None, _option("Penalise at unit variance (on).")] = None
    intercept: Annotated[bool | None, _option("Fit a bias (on).")] = None
    inference: Annotated[bool | None, _option("Of l2: also give standard errors.")] = None
    frequency: Annotated[
        bool | None, _option("Of --inference: weights count rows, and are not precisions.")
    ] = None
    tol: Annotated[float | None, _option("Largest optimality residual.", "X")] = None

    lams: Annotated[Texts, _option("Values of λ, else an automatic grid.", "X,Y")] = None
    n_lams: Annotated[int | None, _option("The automatic grid's size (100).", "N")] = None
    cv: Annotated[
        str | None,
        _option("Folds (5), a fraction, loo, none, or a column of fold ids.", "HOW"),
    ] = None
    test: Annotated[
        str | None, _option("Rows to test on: a fraction, or a column of 0 and 1.", "HOW")
    ] = None
    groups: Annotated[str | None, _option("Never split these groups.", "COLUMN")] = None
    time: Annotated[str | None, _option("Validate on later rows.", "COLUMN")] = None
    select: Annotated[Literal["min", "1se"] | None, _option("min (default) or 1se.", "RULE")] = None
    score: Annotated[
        str | None,
        _option("Choose by accuracy, auc, mae or a scikit-learn scorer, not the loss.", "NAME"),
    ] = None
    seed: Annotated[int | None, _option("Of the shuffle (0).", "N")] = None

    decimal: Decimal = None
    encoding: Encoding = "utf-8"
    device: Annotated[Literal["cpu", "gpu"] | None, Option(help="Where to compute.")] = None
    progress: Annotated[bool | None, Option(help="Show a bar (on a terminal).")] = None


def with_sweep_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of `SweepOptions` in place of the command's first parameter."""

    @wraps(command)
    def spread(**values: Any) -> None:
        given = {field.name: values.pop(field.name) for field in fields(SweepOptions)}
        command(SweepOptions(**given), **values)

    _, *own = inspect.signature(command).parameters.values()
    parameters = [*inspect.signature(SweepOptions).parameters.values(), *own]
    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread


def split_lists(values: Texts) -> list[str]:
    """The entries of a repeated or comma-separated option. Quotes protect a comma, as in CSV."""
    return [entry for row in csv.reader(values or [], skipinitialspace=True) for entry in row]
