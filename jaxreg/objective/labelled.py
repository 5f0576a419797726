"""Values that come with labels, as a dict's or a pandas Series's do."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Labelled:
    """Hashable, so that a penalty that holds one can be a static argument of `jit`."""

    labels: tuple[Any, ...]
    values: tuple[Any, ...]
    ordered: bool = False  # a Series is a sequence too, which a dict is not
    rest: Any = None  # the value for whatever is not named, if not the option's default


def as_labelled(given: Any) -> Labelled | None:
    """None for anything that has no labels."""
    if isinstance(given, Labelled):
        return given
    if not hasattr(given, "items"):
        return None
    pairs = list(given.items())
    labels, values = (tuple(pair[side] for pair in pairs) for side in (0, 1))
    return Labelled(labels, values, ordered=not isinstance(given, Mapping))
