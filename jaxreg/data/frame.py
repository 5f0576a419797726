"""One view of whatever holds the user's columns: an array, a data frame or a dict."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxreg.data.checks import refuse_beyond_memory, suggestion
from jaxreg.data.column import Column


class AbstractFrame(ABC):
    def __init__(self, title: str, shape: tuple[int, int], names: Iterable[object] | None) -> None:
        self.title = title
        self.shape = shape
        self.names = None if names is None else tuple(map(str, names))
        self._positions = {name: position for position, name in enumerate(self.names or ())}
        if self.names and len(self._positions) < len(self.names):
            name, count = Counter(self.names).most_common(1)[0]
            raise ValueError(f"{title} has {count} columns named {name!r}: rename all but one")

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def column(self, position: int) -> Column: ...

    def numbers(self, positions: Sequence[int]) -> np.ndarray | None:
        """These columns as one unchecked float matrix, if that can be had in one step."""
        return None

    def position(self, key: object) -> int:
        """Where the column with this name, or this number, is."""
        if isinstance(key, int | np.integer) and not isinstance(key, bool):
            if not -self.shape[1] <= key < self.shape[1]:
                raise ValueError(f"{self.title} has {self.shape[1]} columns, so no column {key}")
            return int(key) % self.shape[1]
        if not isinstance(key, str):
            raise ValueError(f"a column is given by its name or its number, not by {key!r}")
        if self.names is None:
            raise ValueError(f"{self.title} has no column names, so no column {key!r}")
        if key not in self._positions:
            raise ValueError(f"{self.title} has no column {key!r}; {suggestion(key, self.names)}")
        return self._positions[key]

    def positions(self, keys: Any) -> list[int]:
        """Where these columns are. `keys` is None, one key or several."""
        if keys is None:
            return []
        return [self.position(key) for key in np.array(keys, dtype=object).reshape(-1)]

    def _title_of(self, position: int) -> str:
        if self.names is not None:
            return f"column {self.names[position]!r}"
        return self.title if self.shape[1] == 1 else f"{self.title}, column {position}"


class ArrayFrame(AbstractFrame):
    def __init__(self, title: str, array: np.ndarray) -> None:
        if array.ndim not in (1, 2):
            raise ValueError(
                f"{title} must have one or two dimensions, but its shape is {array.shape}"
            )
        self._array = array[:, None] if array.ndim == 1 else array
        super().__init__(title, (len(array), self._array.shape[1]), None)

    def column(self, position: int) -> Column:
        return Column.of(self._title_of(position), self._array[:, position])

    def numbers(self, positions: Sequence[int]) -> np.ndarray | None:
        return None if np.ma.isMaskedArray(self._array) else _floats(self._array, positions)


class ColumnsFrame(AbstractFrame):
    """Named columns held one by one, from a dict or a file."""

    def __init__(
        self, title: str, names: Iterable[object], columns: Iterable[Any], *, first_row: int = 0
    ) -> None:
        self._arrays = [_as_array(title, values) for values in columns]
        self._first_row = first_row
        shapes = {array.shape for array in self._arrays} or {(0,)}
        if len(shapes) > 1 or len(min(shapes)) != 1:
            raise ValueError(
                f"each column of {title} must be a sequence of the same length, "
                f"but their shapes are {sorted(shapes)}"
            )
        super().__init__(title, (min(shapes)[0], len(self._arrays)), names)

    def column(self, position: int) -> Column:
        title = self._title_of(position)
        return Column.of(title, self._arrays[position], first_row=self._first_row)


class SeriesFrame(AbstractFrame):
    """A single pandas, polars or Arrow column."""

    def __init__(self, title: str, series: Any) -> None:
        self._series = series
        super().__init__(title, (len(series), 1), [series.name] if series.name else None)

    def column(self, position: int) -> Column:
        return _read_series(self._title_of(position), self._series)


class NarwhalsFrame(AbstractFrame):
    """A pandas, polars or Arrow table."""

    def __init__(self, title: str, table: Any) -> None:
        self._table, self._labels = table, table.columns
        super().__init__(title, table.shape, self._labels)

    def column(self, position: int) -> Column:
        series = self._table.get_column(self._labels[position])
        return _read_series(self._title_of(position), series)

    def numbers(self, positions: Sequence[int]) -> np.ndarray | None:
        whole = list(positions) == list(range(self.shape[1]))
        table = self._table if whole else self._table[:, list(positions)]
        if not all(dtype.is_numeric() for dtype in table.schema.values()):
            return None
        return _floats(np.asarray(table.to_native()), range(len(positions)))


def as_frame(title: str, data: Any) -> AbstractFrame:
    """`title` is what messages call the data. One-dimensional data is one column."""
    if isinstance(data, AbstractFrame):
        return data
    if isinstance(data, Mapping):
        return ColumnsFrame(title, data.keys(), data.values())
    if isinstance(data, np.ndarray | jax.Array | list | tuple | range):
        return ArrayFrame(title, _as_array(title, data))
    if type(data).__module__.startswith("scipy.sparse"):
        refuse_beyond_memory(
            8 * math.prod(data.shape), f"{title} is sparse and is fitted densely, which"
        )
        return ArrayFrame(title, data.toarray())

    import narwhals as nw

    try:
        table = nw.from_native(data, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{title} repeats a column name: {' '.join(str(error).split())}") from None
    if isinstance(table, nw.Series):
        return SeriesFrame(title, table)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    if isinstance(table, nw.DataFrame):
        return NarwhalsFrame(title, table)
    return ArrayFrame(title, _as_array(title, data))


def _read_series(title: str, series: Any) -> Column:
    import narwhals as nw

    if series.dtype.is_numeric():
        return Column.of(title, series.to_numpy())  # its gaps arrive as NaN
    values = np.ma.masked_array(series.to_numpy(), series.is_null().to_numpy())
    is_categorical = series.dtype in (nw.Categorical, nw.Enum)
    return replace(Column.of(title, values), is_categorical=is_categorical)


def _as_array(title: str, data: Any) -> np.ndarray:
    if np.ma.isMaskedArray(data):
        return data
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"the rows of {title} differ in length") from error
    # NumPy turns the numbers in a list into text if anything else in it is text.
    return np.array(data, dtype=object) if array.dtype.kind == "U" and array is not data else array


def _floats(array: np.ndarray, positions: Sequence[int]) -> np.ndarray | None:
    if array.dtype.kind not in "biuf":
        return None
    if list(positions) != list(range(array.shape[1])):
        array = array[:, positions]
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)
