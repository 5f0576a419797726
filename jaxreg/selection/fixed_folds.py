"""One split, for the functions that run several sweeps on it."""

from numbers import Real
from typing import Any

from jaxreg.data.dataset import Dataset
from jaxreg.selection.options import Options
from jaxreg.selection.splits import Split, split_rows
from jaxreg.selection.study import read_data


def fix_folds(X: Any, y: Any, options: dict[str, Any]) -> tuple[Dataset, Split, dict[str, Any]]:
    """The data, its split, and options that give that split to every sweep."""
    settings = Options.given(options)
    if settings.cv is None:
        raise ValueError("this needs held-out rows to validate on, so cv cannot be None")
    data = read_data(X, y, settings)
    split = split_rows(data, settings)
    if isinstance(settings.cv, Real | str):
        return data, split, options
    # A splitter may shuffle anew at each call, and an iterator can be read only once.
    pairs = [(data.kept[train], data.kept[held_out]) for train, held_out in split.folds]
    return data, split, options | {"cv": pairs}
