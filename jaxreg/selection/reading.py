"""From the user's X, y and options to checked data."""

from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxreg.data.dataset import Dataset, prepare
from jaxreg.data.hosts import ALONE, Hosts
from jaxreg.objective.losses import as_loss
from jaxreg.selection.options import Options

DATA_OPTIONS = (
    "weights",
    "offset",
    "groups",
    "time",
    "columns",
    "exclude",
    "categorical",
    "missing",
)


def hosts_of(X: Any, options: Options) -> Hosts:
    """An array that spans several processes says by itself that they share the work."""
    spans = isinstance(X, jax.Array) and not X.is_fully_addressable
    if options.distributed and not jax.distributed.is_initialized():
        raise ValueError("distributed=True needs jax.distributed.initialize() in every process")
    return Hosts(distributed=spans or options.distributed)


def open_data(X: Any, y: Any, options: Options, also: Any = None) -> Any:
    """X, or its table if it names a file. The columns that the options name mark the header."""
    if not isinstance(X, str | PathLike):
        return X
    from jaxreg.data.files import label_uses, read_file

    def names(*values: Any) -> list[str]:
        lists = (value if isinstance(value, list | tuple) else [value] for value in values)
        return list({name for entries in lists for name in entries if isinstance(name, str)})

    if isinstance(y, list | tuple) and len(set(map(str, y))) < len(y):
        y = None  # labels, not names
    categorical = (
        []
        if options.categorical is None
        else np.ravel(np.array(options.categorical, object)).tolist()
    )
    named = (getattr(options, name) for name in DATA_OPTIONS if name != "missing")
    uses = label_uses(
        classes=names(y) if as_loss(options.loss).classifies else [],
        groups=names(options.groups),
        categorical=categorical,
        drops=options.missing == "drop",
    )
    return read_file(
        Path(X),
        wanted=names(y, also, categorical, *named),
        uses=uses,
        decimal=options.decimal,
        encoding=options.encoding,
    )


def read_data(X: Any, y: Any, options: Options, hosts: Hosts = ALONE) -> Dataset:
    given = {name: getattr(options, name) for name in DATA_OPTIONS}
    classify = as_loss(options.loss).classifies
    return prepare(open_data(X, y, options), y, classify=classify, hosts=hosts, **given)
