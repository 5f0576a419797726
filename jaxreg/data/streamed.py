"""Matrices that are never whole in memory: their rows are read, or made, when they are needed."""

import mmap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxreg.data.checks import physical_memory
from jaxreg.data.sparse import is_sparse

LARGE = 2**27  # bytes beyond which what is on disk stays there
BLOCK = 2**21  # numbers that are read at a time

# A NumPy array, a SciPy CSR array or a `Streamed`. Each has a shape, and gives rows by index.
Values: TypeAlias = Any


class Streamed:
    def __init__(self, shape: tuple[int, ...], read: Callable[[Any], np.ndarray]) -> None:
        self.shape, self._read = shape, read

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return self._read(rows)


class Shards(Streamed):
    """This process's rows of a JAX array, left on their devices. Indexing copies to the host."""

    def __init__(self, array: jax.Array) -> None:
        self.parts = local_parts(array)
        self.edges = np.cumsum([0, *map(len, self.parts)])
        self.shape = (int(self.edges[-1]), *array.shape[1:])

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        rows = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        block = np.empty((len(rows), *self.shape[1:]))
        owners = np.searchsorted(self.edges, rows, side="right") - 1
        with on_shards():
            for owner in np.unique(owners):
                block[owners == owner] = self.parts[owner][
                    rows[owners == owner] - self.edges[owner]
                ]
        return block


@contextmanager
def on_shards() -> Iterator[None]:
    """For work on single devices, in float64, whatever mesh the user has set."""
    with jax.enable_x64(True), jax.set_mesh(None):
        yield


def local_parts(array: jax.Array) -> list[jax.Array]:
    """The shards that this process holds, in the order of their rows."""
    shards = {shard.index[0].start or 0: shard.data for shard in array.addressable_shards}
    parts = [shards[start] for start in sorted(shards)]
    if parts[0].shape[1:] != array.shape[1:]:
        raise ValueError("a sharded array must be split by rows alone, as by PartitionSpec('rows')")
    return parts


def platform_of(array: Any) -> str:
    return next(iter(array.devices())).platform


def is_on_disk(array: Any) -> bool:
    """Whether this is a large `numpy.memmap`, or a view of one."""
    owner = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, mmap.mmap) and array.nbytes > LARGE


def blocks(values: Values) -> Iterator[tuple[slice, Any]]:
    """All the rows, in order, some at a time."""
    m, n = values.shape
    length = max(m if is_sparse(values) else BLOCK // max(n, 1), 1)
    for start in range(0, max(m, 1), length):
        rows = slice(start, min(start + length, m))
        yield rows, values[rows]


def mapped(values: Values, function: Callable[[Any], Any], width: int) -> Values:
    """`function` of the rows, which makes `width` columns: now if there is room, else on demand."""
    shape = values.shape[0], width
    fits = is_sparse(values) or 8 * shape[0] * width < physical_memory() / 8
    if fits and not isinstance(values, Streamed):
        return function(values)
    return loaded_if_small(Streamed(shape, lambda rows: function(values[rows])))


def taken(values: Values, kept: np.ndarray) -> Values:
    if not isinstance(values, Streamed):
        return values[kept]
    return Streamed((len(kept), values.shape[1]), lambda rows: values[kept[rows]])


def loaded_if_small(values: Streamed) -> Values:
    if 8 * np.prod(values.shape) > LARGE:
        return values
    return np.concatenate([block for _, block in blocks(values)])


def from_columns(columns: Iterable[np.ndarray], shape: tuple[int, int], *, on_disk: bool) -> Values:
    """A float64 matrix, in memory or in a temporary file that goes when the matrix does."""
    if not on_disk:
        matrix = np.empty(shape, order="F")
        for index, column in enumerate(columns):
            matrix[:, index] = column
        return matrix
    with TemporaryFile() as file:
        file.writelines(np.ascontiguousarray(column, np.float64).data for column in columns)
        file.flush()
        stored = np.asarray(np.memmap(file, np.float64, "r", shape=shape, order="F"))
    return Streamed(
        shape, lambda rows: stored[rows] if isinstance(rows, slice) else _gather(stored, rows)
    )


def _gather(stored: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Column by column, as they lie in the file."""
    return stored.T.take(rows, axis=1).T
