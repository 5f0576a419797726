"""What is given per feature and has labels is matched by them: one rule for every entry point."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from jaxreg.data.checks import listed, suggestion
from jaxreg.data.features import Features
from jaxreg.objective.labelled import Labelled, as_labelled
from jaxreg.objective.penalties import AbstractPenalty, GroupLasso


@dataclass(frozen=True)
class Names:
    """What a label may name: a feature, or a column, which stands for all its levels."""

    features: Sequence[str]
    sources: np.ndarray  # each feature's position in `chosen`; products come after those
    chosen: Sequence[str]  # the columns that are fitted
    columns: Sequence[str]  # all of X's
    given: bool  # False where X has no names, and they are x0, x1, …

    @classmethod
    def of(cls, features: Features) -> Self:
        columns = features.input_names or _numbered(features.n_inputs)
        given = features.input_names is not None
        return cls(features.names, features.sources, features.column_names, columns, given)

    @classmethod
    def of_columns(cls, names: Sequence[str] | None, n: int) -> Self:
        """Where each column is one feature."""
        columns = names or _numbered(n)
        return cls(columns, np.arange(n), columns, columns, names is not None)


def has_labels(penalty: AbstractPenalty, factors: Any, bounds: Any) -> bool:
    """Whether `match_options` has anything to do. Naming a million features takes seconds."""
    ends = bounds if isinstance(bounds, tuple | list) else [bounds]
    return any(map(as_labelled, [getattr(penalty, "groups", None), factors, *ends]))


def match_options(
    penalty: AbstractPenalty, factors: Any, bounds: Any, names: Names
) -> tuple[AbstractPenalty, Any, Any]:
    """The penalty, the penalty factors and the bounds, each in the features' order."""
    if isinstance(penalty, GroupLasso):
        # A column that is not named is a group of its own, under a label that is no user's.
        tokens = [object() for _ in range(names.sources.max() + 1)]
        own = [tokens[source] for source in names.sources]
        penalty = replace(penalty, groups=by_feature("GroupLasso", penalty.groups, names, own))
    n = len(names.features)
    factors = by_feature("penalty_factors", factors, names, [1.0] * n)
    bounds = _as_pair(bounds)
    if isinstance(bounds, tuple | list) and len(bounds) == 2:
        ends = zip(bounds, (-np.inf, np.inf), strict=True)
        bounds = [by_feature("bounds", end, names, [default] * n) for end, default in ends]
    return penalty, factors, bounds


def by_feature(option: str, given: Any, names: Names, defaults: Sequence[Any] | None = None) -> Any:
    """One value for each feature if `given` has labels, and otherwise `given` itself.

    A feature's own name outranks its column's. Without `defaults`, every feature must be named.
    """
    labelled = as_labelled(given)
    if labelled is None:
        return given
    if _goes_by_position(labelled, names):
        return list(labelled.values)
    named = _by_name(option, labelled, names)
    values = []
    for j, (feature, source) in enumerate(zip(names.features, names.sources, strict=True)):
        column = names.chosen[source] if source < len(names.chosen) else None
        value = named.get(feature, named.get(column, labelled.rest))
        if value is None and defaults is None:
            raise ValueError(f"{option} has no value for the feature {feature!r}")
        values.append(defaults[j] if value is None and defaults else value)
    return values


def bias_first(theta: Any, names: Names) -> Any:
    """A labelled θ in the features' order. Its bias has the one label that is no feature's."""
    labelled = as_labelled(theta)
    if labelled is None or np.ndim(theta) > 1:
        return theta
    features = set(names.features)
    others = [label for label in labelled.labels if str(label) not in features]
    if labelled.ordered and (_is_counted(labelled) or (not names.given and len(others) > 1)):
        return theta
    if len(others) != 1:
        raise ValueError(
            f"theta must name X's columns and one bias, but {len(others)} of its labels are no "
            f"column: {listed(others)}"
        )
    coefs = dict(zip(labelled.labels, labelled.values, strict=True))
    return [coefs.pop(others[0]), *by_feature("theta", coefs, names)]


def by_target(given: Any, y: Any) -> Any:
    """A table in the targets' order, if it has just their names. y is a table, or their names."""
    if len(labels := _labels_of(given)) < 2:
        return given
    names = y if isinstance(y, list | tuple) else _labels_of(y)
    if len(labels) != len(names) or {*map(str, labels)} != {*map(str, names)}:
        return given
    by_text = {str(label): label for label in labels}
    return np.column_stack([given[by_text[str(name)]] for name in names])


def _labels_of(table: Any) -> list[Any]:
    return list(getattr(table, "column_names", None) or getattr(table, "columns", []))


def _numbered(n: int) -> list[str]:
    return [f"x{j}" for j in range(n)]


def _is_counted(labelled: Labelled) -> bool:
    return labelled.labels == tuple(range(len(labelled.labels)))


def _goes_by_position(labelled: Labelled, names: Names) -> bool:
    """A Series does, as rows to predict do, if either side has no names."""
    known = {*names.features, *names.columns}
    matched = [str(label) in known for label in labelled.labels]
    if not labelled.ordered or all(matched):
        return False
    are_text = all(isinstance(label, str) for label in labelled.labels)
    return _is_counted(labelled) or (are_text and not (names.given or any(matched)))


def _by_name(option: str, labelled: Labelled, names: Names) -> dict[str | None, Any]:
    """A column of X that is not fitted may be named too: it has no coefficient to affect."""
    keys = [
        f"x{label}" if isinstance(label, Integral) and not names.given else str(label)
        for label in labelled.labels
    ]
    known, counts = {*names.features, *names.columns}, Counter(keys)
    for key, label, value in zip(keys, labelled.labels, labelled.values, strict=True):
        if key not in known:
            advice = suggestion(key, names.features)
            advice = advice if names.given else f"X has no column names, so {advice}"
            raise ValueError(f"{option} names {label!r}, which is no feature; {advice}")
        if counts[key] > 1:
            raise ValueError(f"{option} names {label!r} more than once")
        if np.ndim(value):
            raise ValueError(f"{option} needs one value for {label!r}, not {value!r}")
    return dict(zip(keys, labelled.values, strict=True))


def _as_pair(bounds: Any) -> Any:
    """From {name: (lower, upper)} to (lower, upper), each with those labels."""
    labelled = as_labelled(bounds)
    if labelled is None or (labelled.ordered and not any(map(np.ndim, labelled.values))):
        return bounds
    for label, value in zip(labelled.labels, labelled.values, strict=True):
        if np.shape(np.asarray(value, object)) != (2,):
            raise ValueError(f"bounds needs a pair (lower, upper) for {label!r}, not {value!r}")
    return [
        replace(labelled, values=tuple(list(pair)[end] for pair in labelled.values))
        for end in (0, 1)
    ]
