"""What the readers of text and Parquet files have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from jaxreg.data.column import Column

FIRST_ROW = 1  # as messages count a file's rows


class Written(NamedTuple):
    """A column exactly as its file holds it, to be copied to another."""

    cells: list[str | None]
    type: Any = "VARCHAR"  # DuckDB's, which turns the cells back into their values
    zone: str | None = None  # of times, which Parquet itself holds in UTC

    def typed_if_exact(self) -> "Written":
        """Text as integers or floats, if those are spelt the same: not 004000, nor 1.50."""
        cells = {cell for cell in self.cells if cell is not None and self.type == "VARCHAR"}
        for kind, dtype in (("BIGINT", np.int64), ("DOUBLE", np.float64)):
            with suppress(ValueError, OverflowError):
                if cells and all(str(dtype(cell)) == cell for cell in cells):
                    return self._replace(type=kind)
        return self

    def values(self) -> list[Any]:
        """Integers, floats and booleans as Python's. Text holds every other type exactly."""
        kind = str(self.type)
        if kind in ("FLOAT", "DOUBLE"):
            return [cell and float(cell) for cell in self.cells]
        if kind == "BOOLEAN" or kind.endswith(("INT", "INTEGER")):
            return [cell and json.loads(cell) for cell in self.cells]
        return self.cells


class AbstractSource(ABC):
    """A file's columns, each loaded when it is asked for."""

    names: list[str]
    length: int
    index: Collection[str] = ()  # the columns that hold pandas' row labels

    @abstractmethod
    def column(self, position: int, title: str) -> Column: ...

    @abstractmethod
    def written(self, position: int) -> Written: ...

    def numbers(self, positions: Sequence[int]) -> Iterator[np.ndarray] | None:
        """These columns as floats with NaN for gaps, if that needs no look at their values."""
        return None

    @staticmethod
    def as_column(title: str, values: np.ndarray) -> Column:
        return Column.of(title, values, first_row=FIRST_ROW)
