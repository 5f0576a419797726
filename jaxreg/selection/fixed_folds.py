"""One split, for the functions that run several sweeps on it."""

from numbers import Real
from typing import Any

from jaxreg.data.dataset import Dataset
from jaxreg.selection.options import Options
from jaxreg.selection.reading import hosts_of, open_data, read_data
from jaxreg.selection.splits import Split, split_rows


def fix_folds(
    X: Any, y: Any, options: dict[str, Any]
) -> tuple[Any, Dataset, Split, dict[str, Any]]:
    """X with any file read, the data, its split, and options that give every sweep that split."""
    settings = Options.given(options)
    if settings.cv is None:
        raise ValueError("this needs held-out rows to validate on, so cv cannot be None")
    hosts_of(X, settings).refuse("this function", "call sweep")
    X = open_data(X, y, settings)
    data = read_data(X, y, settings)
    split = split_rows(data, settings)
    if not isinstance(settings.cv, Real | str):
        # A splitter may shuffle anew at each call, and an iterator can be read only once.
        pairs = [(data.kept[train], data.kept[held_out]) for train, held_out in split.folds]
        options = options | {"cv": pairs}
    return X, data, split, options
