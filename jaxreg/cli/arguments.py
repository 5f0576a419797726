"""Turns the command line's words into the data and the keyword arguments of `sweep`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jaxreg.cli.options import SweepOptions, Texts, split_lists
from jaxreg.data.files import label_uses, read_file
from jaxreg.data.frame import AbstractFrame
from jaxreg.data.spelling import as_number
from jaxreg.objective.labelled import Labelled
from jaxreg.objective.losses import Huber, Tweedie
from jaxreg.objective.penalties import ElasticNet, GroupLasso

UNCHANGED = (
    *("weights", "offset", "groups", "time", "missing", "unseen", "degree", "components"),
    *("standardize", "intercept", "inference", "tol", "n_lams", "select", "score", "seed"),
    *("device", "progress"),
)
# Options that belong to one loss or penalty.
OWNERS = {
    "power": ("loss", "tweedie"),
    "delta": ("loss", "huber"),
    "l1_ratio": ("penalty", "elastic-net"),
    "feature_groups": ("penalty", "group-lasso"),
    "joint": ("penalty", "group-lasso"),
}


def read_arguments(given: SweepOptions) -> tuple[AbstractFrame, Any, dict[str, Any]]:
    """X, y and the options that were given."""
    for name, (kind, owner) in OWNERS.items():
        if getattr(given, name) not in (None, []) and getattr(given, kind) != owner:
            raise ValueError(f"--{name.replace('_', '-')} needs --{kind} {owner}")
    columns, exclude, categorical = map(
        split_lists, (given.columns, given.exclude, given.categorical)
    )
    fold_column = given.cv if given.cv not in ("loo", "none") and _is_name(given.cv) else None
    test_column = given.test if _is_name(given.test) else None
    splitting = [name for name in (fold_column, test_column) if name]
    roles = [name for name in (given.weights, given.offset, given.groups, given.time) if name]
    X = read_file(
        given.file,
        wanted=[*given.target, *columns, *exclude, *categorical, *splitting, *roles],
        uses=label_uses(
            classes=given.target if given.loss == "logistic" else [],
            groups=[name for name in (given.groups, fold_column) if name],
            categorical=categorical,
            drops=given.missing == "drop",
        ),
        decimal=given.decimal,
        encoding=given.encoding,
    )
    y = given.target[0] if len(given.target) == 1 else given.target
    options = {name: getattr(given, name) for name in UNCHANGED} | {
        "columns": columns or None,
        "exclude": exclude + splitting or None,
        "categorical": categorical or None,
        "loss": _loss(given),
        "penalty": _penalty(given),
        "lams": [_number("lams", entry) for entry in split_lists(given.lams)] or None,
        "test": _test_mask(X, test_column) if test_column else given.test and float(given.test),
    }
    options = {name: value for name, value in options.items() if value is not None}
    if given.frequency:
        if not given.inference:
            raise ValueError("--frequency needs --inference")
        options["inference"] = "frequency"
    if given.cv is not None:
        options["cv"] = _fold_ids(X, fold_column) if fold_column else _cv(given.cv)
    return X, y, options | _per_feature_options(given)


def _is_name(word: str | None) -> bool:
    return word is not None and as_number(word) is None


def _number(option: str, word: str) -> float:
    try:
        return float(word)
    except ValueError:
        raise ValueError(f"--{option} needs a number, not {word!r}") from None


def _loss(given: SweepOptions) -> Any:
    if given.loss == "tweedie":
        if given.power is None:
            raise ValueError("--loss tweedie needs --power, from 1 (Poisson) to 2 (gamma)")
        return Tweedie(given.power)
    if given.loss == "huber":
        if given.delta is None:
            raise ValueError("--loss huber needs --delta, in the units of the target")
        return Huber(given.delta)
    return given.loss


def _penalty(given: SweepOptions) -> Any:
    if given.penalty == "elastic-net":
        return ElasticNet() if given.l1_ratio is None else ElasticNet(given.l1_ratio)
    if given.penalty == "group-lasso":
        groups = given.feature_groups and _labelled("feature-groups", given.feature_groups, str)
        return GroupLasso(groups or None, joint=bool(given.joint))
    return given.penalty


def _cv(word: str) -> int | float | str | None:
    if word in ("loo", "none"):
        return None if word == "none" else word
    return int(word) if word.isdigit() else float(word)


def _fold_ids(X: AbstractFrame, name: str) -> np.ndarray:
    column = X.column(X.position(name))
    column.refuse_gaps("--cv needs every row's fold")
    return column.levels()[1]


def _test_mask(X: AbstractFrame, name: str) -> np.ndarray:
    column = X.column(X.position(name))
    marks = column.numbers("; --test needs 0 and 1, or false and true")
    if (wrong := ~np.isin(marks, (0, 1))).any():
        raise ValueError(f"{column.place(wrong.argmax())} must be 0 or 1, for --test")
    return marks == 1


def _per_feature_options(given: SweepOptions) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if given.penalty_factors:
        number = partial(_number, "penalty-factors")
        options["penalty_factors"] = _labelled("penalty-factors", given.penalty_factors, number)
    if given.bounds:
        options["bounds"] = tuple(
            _labelled("bounds", given.bounds, partial(_bound, end)) for end in (0, 1)
        )
    return options


def _labelled(option: str, entries: Texts, read: Callable[[str], Any]) -> Labelled:
    """From entries NAME=VALUE, after at most one VALUE for all other features."""
    pairs = [entry.rpartition("=") for entry in split_lists(entries)]
    if not all(name for name, _, _ in pairs[1:]):
        raise ValueError(f"--{option} takes NAME=VALUE entries, after at most one VALUE for all")
    values = {name: read(word) for name, _, word in pairs}
    rest = values.pop("", None)
    return Labelled(tuple(values), tuple(values.values()), rest=rest)


def _bound(end: int, word: str) -> float:
    lower, colon, upper = word.partition(":")
    if not colon:
        raise ValueError(f"--bounds needs LOW:HIGH, such as 0:inf, not {word!r}")
    return _number("bounds", (lower or "-inf", upper or "inf")[end])
