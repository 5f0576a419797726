"""One view of whatever holds the user's columns: an array, a data frame, a dict or a file."""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxreg.data import streamed
from jaxreg.data.checks import suggestion
from jaxreg.data.column import Column, is_narrow_float, refuse_complex
from jaxreg.data.metadata import pandas_index
from jaxreg.data.sparse import is_sparse
from jaxreg.data.spelling import tidy
from jaxreg.data.streamed import Shards, Streamed, Values, is_on_disk, mapped, platform_of


class AbstractFrame(ABC):
    first_row = 0  # as messages count them
    on_disk = False  # too large to copy into memory
    is_matrix = True  # and not a single column without a second axis
    index: frozenset[int] = frozenset()  # the columns that hold pandas' row labels: no features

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

    def numbers(self, positions: Sequence[int]) -> Values | None:
        """These columns as one unchecked float matrix, if that can be had in one step."""
        return None

    def position(self, key: object) -> int:
        """Where the column with this name, or this number, is."""
        if isinstance(key, int | np.integer) and not isinstance(key, bool):
            return self._numbered(int(key))
        if not isinstance(key, str):
            raise ValueError(f"a column is given by its name or its number, not by {key!r}")
        if self.names is None:
            raise ValueError(f"{self.title} has no column names, so no column {key!r}")
        if key in self._positions:
            return self._positions[key]
        if len(alike := self._tidy_positions.get(tidy(key), [])) != 1:
            raise ValueError(f"{self.title} has no column {key!r}; {suggestion(key, self.names)}")
        return alike[0]

    def _numbered(self, key: int) -> int:
        labelled, width = self._positions.get(str(key)), self.shape[1]
        if not -width <= key < width:
            if labelled is None:
                raise ValueError(f"{self.title} has {width} columns, so no column {key}")
            return labelled
        if self.names and labelled not in (None, key % width):
            raise ValueError(
                f"column {key} is ambiguous: {self.title} has a column with that label, and "
                f"another at that position. Give its name as text: {str(key)!r} for the label, "
                f"or {self.names[key]!r} for the position"
            )
        return key % width

    @cached_property
    def _tidy_positions(self) -> dict[str, list[int]]:
        """A text file's names are tidied, and its model must find them in a frame too."""
        positions: dict[str, list[int]] = {}
        for name, position in self._positions.items():
            positions.setdefault(tidy(name), []).append(position)
        return positions

    def positions(self, keys: Any) -> list[int]:
        """Where these columns are. `keys` is None, one key or several."""
        if keys is None:
            return []
        return [self.position(key) for key in np.array(keys, dtype=object).reshape(-1)]

    def title_of(self, position: int) -> str:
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
        self.on_disk, self.is_matrix = is_on_disk(array), array.ndim == 2

    def column(self, position: int) -> Column:
        return Column.of(self.title_of(position), self._array[:, position])

    def numbers(self, positions: Sequence[int]) -> Values | None:
        array = self._array
        if np.ma.isMaskedArray(array) or not _is_real(array.dtype):
            return None
        if self.on_disk:
            return Streamed(
                (len(array), len(positions)), lambda rows: _floats(array[rows], positions)
            )
        return _floats(array, positions)


class SparseFrame(AbstractFrame):
    def __init__(self, title: str, matrix: Any) -> None:
        import scipy.sparse

        refuse_complex(title, matrix)
        self.is_matrix = matrix.ndim == 2
        matrix = matrix.reshape((-1, 1)) if matrix.ndim == 1 else matrix
        self._matrix = scipy.sparse.csr_array(matrix, dtype=np.float64)
        if not self._matrix.has_canonical_format:
            self._matrix = self._matrix.copy()  # the user's arrays stay as they are
            self._matrix.sum_duplicates()
        super().__init__(title, matrix.shape, None)

    def column(self, position: int) -> Column:
        return Column.of(self.title_of(position), self._matrix[:, [position]].toarray()[:, 0])

    def numbers(self, positions: Sequence[int]) -> Values:
        return self._matrix if _all_of(positions, self.shape[1]) else self._matrix[:, positions]


class ShardedFrame(AbstractFrame):
    """This process's rows of a JAX array that is on an accelerator, or on several devices."""

    def __init__(self, title: str, array: jax.Array) -> None:
        refuse_complex(title, array)
        self._shards = Shards(array)
        super().__init__(title, (self._shards.shape[0], array.shape[1]), None)

    def column(self, position: int) -> Column:
        with streamed.on_shards():
            values = np.concatenate([part[:, position] for part in self._shards.parts])
        return Column.of(self.title_of(position), values)

    def numbers(self, positions: Sequence[int]) -> Values:
        if _all_of(positions, self.shape[1]):
            return self._shards
        return mapped(self._shards, lambda block: block[:, positions], len(positions))


class ColumnsFrame(AbstractFrame):
    """A dict of columns, or the fields of a structured array."""

    is_matrix = False

    def __init__(self, title: str, names: Iterable[object], columns: Iterable[Any]) -> None:
        self._columns = [_as_series_or_array(title, values) for values in columns]
        shapes = {column.shape for column in self._columns} or {(0,)}
        if len(shapes) > 1 or len(min(shapes)) != 1:
            raise ValueError(
                f"each column of {title} must be a sequence of the same length, "
                f"but their shapes are {sorted(shapes)}"
            )
        super().__init__(title, (min(shapes)[0], len(self._columns)), names)

    def column(self, position: int) -> Column:
        values = self._columns[position]
        read = Column.of if isinstance(values, np.ndarray) else _read_series
        return read(self.title_of(position), values)


class SeriesFrame(AbstractFrame):
    """A single pandas, polars or Arrow column."""

    is_matrix = False

    def __init__(self, title: str, series: Any) -> None:
        self._series = series
        super().__init__(title, (len(series), 1), [series.name] if series.name else None)

    def column(self, position: int) -> Column:
        return _read_series(self.title_of(position), self._series)


class NarwhalsFrame(AbstractFrame):
    """A pandas, polars or Arrow table."""

    def __init__(self, title: str, table: Any) -> None:
        self._table, self._labels = table, table.columns
        super().__init__(title, table.shape, self._labels)
        if table.implementation.is_pyarrow():
            index = pandas_index(table.to_native().schema.metadata)
            self.index = frozenset(j for j, name in enumerate(self._labels) if name in index)

    def column(self, position: int) -> Column:
        series = self._table.get_column(self._labels[position])
        return _read_series(self.title_of(position), series)

    def numbers(self, positions: Sequence[int]) -> np.ndarray | None:
        whole = _all_of(positions, self.shape[1])
        table = self._table if whole else self._table[:, list(positions)]
        if not all(dtype.is_numeric() for dtype in table.schema.values()):
            return None
        return _floats(np.asarray(table.to_native()), range(len(positions)))


def as_frame(title: str, data: Any) -> AbstractFrame:
    """`title` is what messages call the data. One-dimensional data is one column."""
    if isinstance(data, AbstractFrame):
        return data
    if is_sparse(data):  # first, since one kind is a dict too
        return SparseFrame(title, data)
    if isinstance(data, Mapping):
        return ColumnsFrame(title, data.keys(), data.values())
    if isinstance(data, np.ndarray) and (fields := data.dtype.names):
        return ColumnsFrame(title, fields, (data[field] for field in fields))
    features = title == "X" and isinstance(data, jax.Array) and data.ndim == 2
    if features and (len(data.sharding.device_set) > 1 or platform_of(data) != "cpu"):
        return ShardedFrame(title, data)
    if isinstance(data, np.ndarray | jax.Array | list | tuple | range):
        return ArrayFrame(title, _as_array(title, data))

    import narwhals as nw

    try:
        table = nw.from_native(_in_usual_type(data), allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{title} repeats a column name: {' '.join(str(error).split())}") from None
    if isinstance(table, nw.Series):
        return SeriesFrame(title, table)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    if isinstance(table, nw.DataFrame):
        return NarwhalsFrame(title, table)
    return ArrayFrame(title, _as_array(title, data))


def is_table(data: Any) -> bool:
    """Whether this holds named columns, which a conversion to a plain array would lose."""
    from narwhals.dependencies import is_into_dataframe

    arrow = sys.modules.get("pyarrow")
    is_batch = arrow is not None and isinstance(data, arrow.RecordBatch)
    has_fields = isinstance(data, np.ndarray) and data.dtype.names is not None
    return is_batch or has_fields or is_into_dataframe(data)


def _in_usual_type(data: Any) -> Any:
    """Arrow's and pandas' other containers, as the table or series that narwhals knows."""
    if arrow := sys.modules.get("pyarrow"):
        if isinstance(data, arrow.RecordBatch | arrow.RecordBatchReader):
            return arrow.table(data)
        if isinstance(data, arrow.Array):
            return arrow.chunked_array([data])
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.api.extensions.ExtensionArray | pandas.Index):
        return pandas.Series(data)
    return data


def _as_series_or_array(title: str, data: Any) -> Any:
    """A series keeps its type, which may say that it is categorical."""
    if not isinstance(data, np.ndarray | jax.Array | list | tuple | range):
        import narwhals as nw

        series = nw.from_native(_in_usual_type(data), allow_series=True, pass_through=True)
        if isinstance(series, nw.Series):
            return series
    return _as_array(title, data)


def _read_series(title: str, series: Any) -> Column:
    import narwhals as nw

    if (dtype := series.dtype).is_integer() and series.null_count():  # floats would round long ids
        gaps = series.is_null().to_numpy()
        return Column.of(title, np.ma.masked_array(series.fill_null(0).to_numpy(), gaps))
    if dtype.is_numeric():
        return Column.of(title, series.to_numpy())  # its gaps arrive as NaN
    values = series.to_numpy()
    if values.dtype != object or dtype not in (nw.String, nw.Object):  # else the gaps are plain
        values = np.ma.masked_array(values, series.is_null().to_numpy())
    is_categorical = dtype in (nw.Categorical, nw.Enum)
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


def _all_of(positions: Sequence[int], count: int) -> bool:
    return list(positions) == list(range(count))


def _is_real(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" or is_narrow_float(dtype)


def _floats(array: np.ndarray, positions: Sequence[int]) -> Any:
    if not _is_real(array.dtype):
        return None
    if not _all_of(positions, array.shape[1]):
        array = array[:, positions]
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)
