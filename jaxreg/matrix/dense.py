"""X behind one interface, so that no solver knows how it is held. Rows are this process's own."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxreg.data.checks import physical_memory
from jaxreg.data.streamed import Streamed, Values, blocks, mapped
from jaxreg.matrix.moments import Moments, merge, moments_of
from jaxreg.matrix.scaling import Scaling
from jaxreg.runtime import sizes
from jaxreg.runtime.job import Job


class Piece(NamedTuple):
    """Some rows for Newton's passes, and what makes their [1, (x − centre)/scale]."""

    rows: np.ndarray
    length: int  # with padding
    make: Callable[[], Any]


class Matrix:
    """Dense rows on the host: in memory, or read as they are needed."""

    sparse = False
    compiled = False  # whether its products run in JAX

    def __init__(self, values: Values, job: Job) -> None:
        self.values, self.job, self.shape = values, job, values.shape

    @property
    def in_memory(self) -> bool:
        """Whether it is one NumPy array, all of whose rows are here."""
        return isinstance(self.values, np.ndarray) and not (self.compiled or self.job.hosts.many)

    @property
    def entries(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def affords_copies(self) -> bool:
        """Whether Newton's passes may keep it centred, in float64 and in float32."""
        room = sizes.STREAMED_COPY if isinstance(self.values, Streamed) else physical_memory() / 3
        return 12 * self.entries < room

    def most_lanes(self, outputs: int) -> int:
        """That one pass has the memory for."""
        return max(8 * sizes.CHUNK // (sizes.PASS_ROWS * outputs), 1)

    def rows(self, rows: Any) -> np.ndarray:
        """A dense float64 copy of these row numbers."""
        self.job.advance()
        return np.asarray(self.values[rows], np.float64)

    def root(self, rows: np.ndarray, shares: np.ndarray, scaling: Scaling) -> Any:
        """√share·z for these rows."""
        Z, even = np.empty((len(rows), self.shape[1])), not np.ptp(shares)

        def fill(piece: slice) -> None:
            np.subtract(self.rows(rows[piece]), scaling.centre, out=Z[piece])
            Z[piece] *= scaling.gain * (shares[0] if even else shares[piece, None]) ** 0.5

        pieces = sizes.row_slices(len(rows), 16 * Z.shape[1])
        list(self.job.each(fill, pieces, parallel=Z.size > 5 * sizes.THREADED))
        return Z

    def less(self, usual: np.ndarray) -> Any:
        """X less each column's `usual` value, as a SciPy matrix."""
        import scipy.sparse

        parts = [scipy.sparse.csr_array(block - usual) for _, block in blocks(self.values)]
        return scipy.sparse.vstack(parts, "csr")

    def columns(self, columns: np.ndarray) -> "Matrix":
        def taken(rows: np.ndarray) -> np.ndarray:
            # `take` is the quicker, but first copies all of an array that is in Fortran's order.
            return rows.take(columns, axis=1) if rows.flags.c_contiguous else rows[:, columns]

        return Matrix(mapped(self.values, taken, len(columns)), self.job)

    def projected(self, directions: np.ndarray, centre: np.ndarray) -> "Matrix":
        """(X − centre)·directionsᵀ."""
        if isinstance(self.values, Streamed) and not self.compiled:
            values = mapped(self.values, lambda X: (X - centre) @ directions.T, len(directions))
            return Matrix(values, self.job)
        found = self.times(directions, np.arange(self.shape[0]), centre)
        return Matrix(np.ascontiguousarray(found.T), self.job)

    def times(self, coefs: np.ndarray, rows: np.ndarray | None, centre: Any = None) -> np.ndarray:
        """coefs·(X − centre)ᵀ on these rising row numbers, or on all."""
        count = self.shape[0] if rows is None else len(rows)
        found = np.empty((len(coefs), count))
        for piece in sizes.row_slices(count, self.shape[1]):
            block = self.values[piece if rows is None else _as_slice(rows[piece])]
            np.matmul(coefs, (block if centre is None else block - centre).T, out=found[:, piece])
        return found

    def sums(self, amounts: np.ndarray, centre: Any = None) -> np.ndarray:
        """amounts·(X − centre)."""
        if self.in_memory and centre is None and self.values.dtype == amounts.dtype:
            return amounts @ self.values
        found = np.zeros((len(amounts), self.shape[1]))
        for piece in sizes.row_slices(*self.shape):
            block = self.values[piece]
            found += amounts[:, piece] @ (block if centre is None else block - centre)
        return found

    def squares(self, amounts: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """amounts·(X − centre)², or about that: it only conditions a solver."""
        pieces = sizes.row_slices(*self.shape)
        return sum(amounts[:, piece] @ (self.values[piece] - centre) ** 2 for piece in pieces)  # type: ignore[return-value]

    def for_rows(self, used: np.ndarray) -> tuple["Matrix", "Matrix"]:
        """Itself for products that ignore all other rows: exactly, and as fast as may be."""
        return self, self

    def moments(
        self, cells: list[np.ndarray], y: np.ndarray, weights: np.ndarray, *, gram: bool
    ) -> list[Moments]:
        """Of each set of rows. Sets take turns, so that a file is read once, from end to end."""

        def summarise(task: tuple[int, np.ndarray]) -> Moments:
            return self._moments_of(task[1], y[task[1]], weights[task[1]], gram)

        width, order = self.entries // self.shape[0] + y.shape[1], self.shape[1] * gram
        tasks = [
            (c, rows) for c, cell in enumerate(cells) for rows in sizes.chunks(cell, width, order)
        ]
        tasks.sort(key=lambda task: task[1][0])
        parts: dict[int, Moments] = {}
        results = self.job.each(summarise, tasks, parallel=self.entries > sizes.THREADED)
        for (cell, _), part in zip(tasks, results, strict=True):
            parts[cell] = merge([parts[cell], part]) if cell in parts else part
        return [parts[cell] for cell in range(len(cells))]

    def origin_near(self, centre: np.ndarray) -> np.ndarray:
        """What `pieces` can subtract from every row, in place of this centre."""
        return centre

    def pieces(self, used: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> list[Piece]:
        # The length follows the rows alone, so that a growing working set compiles nothing.
        count = -(-len(used) // sizes.PASS_ROWS)
        count += count % 2 * (len(used) > 2000)  # so two threads finish together
        spans = sizes.slices(len(used), -(-len(used) // count))
        length = sizes.padded(spans[0].stop, steps=4 if len(spans) == 1 else 64)

        def make(span: slice) -> Any:
            return self._conditioned(np.resize(used[span], length), centre, scale)

        return [Piece(used[span], length, partial(make, span)) for span in spans]

    def each(self, work: Callable[[Any], Any], items: Any) -> Iterable[Any]:
        """`work` on each piece, with several under way at a time."""
        return self.job.each(work, items)

    def _conditioned(self, rows: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> Any:
        X = np.empty((len(rows), 1 + self.shape[1]))
        X[:, 0] = 1
        np.subtract(self.values[rows], centre, out=X[:, 1:])
        X[:, 1:] /= scale
        return X

    def _moments_of(self, rows: np.ndarray, y: np.ndarray, weights: np.ndarray, gram: bool) -> Any:
        return moments_of(self.rows(rows), y, weights, gram=gram)


def _as_slice(rows: np.ndarray) -> Any:
    """Consecutive rows need no copy."""
    consecutive = len(rows) == rows[-1] - rows[0] + 1 and (np.diff(rows) == 1).all()
    return slice(rows[0], rows[-1] + 1) if consecutive else rows
