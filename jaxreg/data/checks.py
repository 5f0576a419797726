"""Small checks that several entry points share."""

import difflib
from collections.abc import Iterable, Sequence
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np
import psutil

from jaxreg.data.container import memory_limit
from jaxreg.data.sparse import is_sparse


def finite_array(name: str, value: Any) -> np.ndarray:
    """`value` as a float64 array, or a ValueError that names the first bad entry."""
    try:
        array = np.asarray(value).astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers, not {value!r:.60}") from error
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        place = f"{name}{list(index)}" if index else name
        raise ValueError(f"{place} is {array[index]}, but must be a finite number")
    return array


def all_finite(matrix: Any) -> bool:
    """Whether every entry is finite. One product finds out, unless its sums overflow."""
    if is_sparse(matrix):
        return bool(np.isfinite(matrix.data).all())
    with np.errstate(all="ignore"):
        sums = matrix @ np.ones(matrix.shape[1], matrix.dtype)
    return bool(np.isfinite(sums).all() or np.isfinite(matrix).all())


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {listed(choices)}, not {value!r}")


def check_whole(name: str, value: Any, least: int, most: float = np.inf) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        limit = f"of at least {least}" if most == np.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {limit}, not {value!r}")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")


def check_tol(tol: Any) -> None:
    if tol is not None and not (isinstance(tol, Real) and 0 < float(tol) < 1):
        raise ValueError(f"tol must lie between 0 and 1, not {tol!r}")


def check_known(options: Iterable[str], known: Sequence[str]) -> None:
    for name in set(options) - set(known):
        raise ValueError(f"unknown option {name!r}: {suggestion(name, known)}")


@cache
def physical_memory() -> int:
    """In bytes: the machine's, or as much of it as this process's container may use."""
    total = psutil.virtual_memory().total
    return min(total, memory_limit() or total)


def refuse_beyond_memory(needed: int, what: str) -> None:
    if needed > physical_memory():
        raise ValueError(
            f"{what} needs {_gigabytes(needed)} GB of memory; "
            f"this process can use {_gigabytes(physical_memory())} GB"
        )


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.2g}" if size < 9e9 else f"{size // 10**9:,}"


def listed(items: Iterable[object], limit: int = 8) -> str:
    """The first few items, quoted, for a message."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def suggestion(name: str, known: Sequence[str]) -> str:
    """The end of a message about a `name` that is not among the `known` ones."""
    by_lower_case = {other.lower(): other for other in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.8)
    return f"did you mean {by_lower_case[close[0]]!r}?" if close else f"there are {listed(known)}"
