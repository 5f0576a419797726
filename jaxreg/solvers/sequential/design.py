"""X as the kernels read it: by column, less an origin, and led by an empty column for the bias."""

import threading
from typing import Any

import numpy as np

from jaxreg.matrix.dense import Matrix
from jaxreg.runtime import sizes
from jaxreg.runtime.lazy import lazy
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.linear import cholesky, solve_lower
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.sequential.state import Columns, Floats, Integers, aligned

VECTOR = 16  # rows are padded to a multiple of this, which vector loops take whole
SAMPLE = 200  # rows that tell whether a dense X is mostly one value a column
FAR = 1e6  # spreads from zero, at which a column must be centred before a product with it
CACHED = 500_000  # sparse entries that stay in the cache
COPIED = 2**16  # numbers that are transposed at a time, so that they stay in the cache


class Design:
    """Some `rows` of dense X. A column is copied when a lane first needs it, for all folds."""

    def __init__(self, X: Matrix, rows: Integers, origin: Floats, *, far: bool = False) -> None:
        self.X, self.rows, self.origin, self._far = X, rows, origin, far
        self.length = _padded(len(rows))
        self.cost = len(rows) * len(origin)  # of a product with all of it
        self._store, self._held = np.zeros((1, self.length)), 1
        self._places, self._lock = np.append(0, np.full(len(origin), -1)), threading.Lock()

    beyond_cache = False  # whether a fold is better off with a copy of its own rows

    def on(self, rows: Integers) -> "Design":
        return Design(self.X, rows, self.origin, far=self._far)

    def columns(self, wanted: Integers) -> Columns:
        """With at least these, where the bias's is 0."""
        with self._lock:
            if len(new := wanted[self._places[wanted] < 0]):
                self._copy(np.unique(new))
            starts = self._places * self.length
            return Columns(self._store.ravel(), np.zeros(0, np.uint32), starts, self.length)

    def sums(self, amounts: Floats) -> Floats:
        """amounts·X: (…, n) from (…, length). With a bias, each of the amounts must sum to zero."""
        flat = amounts.reshape(-1, self.length)[:, : len(self.rows)]
        if len(self.rows) < self.X.shape[0]:
            flat, own = np.zeros((len(flat), self.X.shape[0])), flat
            flat[:, self.rows] = own
        sums = self.X.sums(flat, self.origin if self._far else None)
        return sums.reshape(*amounts.shape[:-1], -1)

    def _copy(self, new: Integers) -> None:
        X, first, end = self.X, self._held, self._held + len(new)
        if end > len(self._store):  # a thread that is under way keeps the old store
            grown = aligned((min(2 * end, len(self._places)), self.length))
            grown[:first], self._store = self._store[:first], grown
        values = (X if len(new) == X.shape[1] else X.columns(new - 1)).values
        store, origin = self._store[first:end], self.origin[new - 1, None]

        def fill(piece: slice) -> None:
            rows = piece if len(self.rows) == X.shape[0] else self.rows[piece]
            np.subtract(values[rows].T, origin, out=store[:, piece])

        pieces = sizes.slices(len(self.rows), max(COPIED // len(new), 4 * VECTOR))
        list(X.job.each(fill, pieces, parallel=store.size > 5 * sizes.THREADED))
        self._places[new], self._held = np.arange(first, end), end


class SparseDesign(Design):
    """X is `entries` plus the origin in every row."""

    def __init__(self, entries: Any, rows: Integers, origin: Floats) -> None:
        self._entries, self.rows, self.origin = entries.tocsr(), rows, origin
        self.length = _padded(len(rows))
        self.cost = sizes.SPARSE_COST * int(np.diff(self._entries.indptr)[rows].sum())
        self.beyond_cache = self.cost > sizes.SPARSE_COST * CACHED

    def on(self, rows: Integers) -> Design:
        return SparseDesign(self._entries, rows, self.origin)

    def columns(self, wanted: Integers) -> Columns:
        """Beyond the cache they are packed together: reading in a row takes half the time."""
        if not self.beyond_cache:
            return self._all
        kept = np.flatnonzero(np.bincount(wanted)[1:])
        return self._all if len(kept) == len(self.origin) else self._packed(kept)

    def sums(self, amounts: Floats) -> Floats:
        found = amounts.reshape(-1, self.length)[:, : len(self.rows)] @ self._by_column
        found = np.ascontiguousarray(found).reshape(*amounts.shape[:-1], -1)
        if self.origin.any():
            found += amounts.sum(axis=-1, keepdims=True) * self.origin
        return found

    def _packed(self, kept: Integers | slice) -> Columns:
        part = self._by_column if isinstance(kept, slice) else self._by_column[:, kept]
        counts = np.zeros(2 + len(self.origin), np.int64)
        counts[2:][kept] = np.diff(part.indptr)
        # Row numbers mark the columns as sparse, so there must be some.
        rows = part.indices.astype(np.int32, copy=False) if part.nnz else np.zeros(1, np.int32)
        return Columns(part.data, rows.view(np.uint32), counts.cumsum(), self.length)

    @lazy
    def _all(self) -> Columns:
        return self._packed(slice(None))

    @lazy
    def _by_column(self) -> Any:
        whole = len(self.rows) == self._entries.shape[0]
        entries = self._entries if whole else self._entries[self.rows]
        return entries.tocsc().astype(np.float64, copy=False)


def of_rows(problem: Problem) -> Design:
    """Indicators and counts, even standardised, have one value in most rows, and go sparse."""
    X, used = problem.X, np.zeros(len(problem.y), bool)
    for rows in problem.folds:
        used[rows] = True
    fitted = np.flatnonzero(used)
    if X.sparse:
        return SparseDesign(X.values, fitted, X.shift)  # type: ignore[attr-defined]
    if X.in_memory and X.entries > sizes.THREADED:
        sample = X.values[fitted[:: len(fitted) // SAMPLE + 1]][:, :: problem.n // SAMPLE + 1]
        if (sample != np.median(sample, axis=0)).mean() < 0.5 / sizes.SPARSE_COST:
            usual = np.median(X.values[fitted[:: len(fitted) // 31 + 1]], axis=0).astype(float)
            return SparseDesign(X.less(usual), fitted, usual)

    # The centre of the fold that varies least is near every fold's, in that fold's own units.
    scalings = [problem.cells.scaling(fold) for fold in range(len(problem.folds))]
    spreads = np.array([scaling.spread * scaling.scale for scaling in scalings])
    spreads[spreads == 0] = np.inf
    calmest = spreads.argmin(axis=0), np.arange(problem.n)
    origin = np.array([scaling.centre for scaling in scalings])[calmest]
    return Design(X, fitted, origin, far=bool((abs(origin) > FAR * spreads[calmest]).any()))


def of_gram(problem: Problem, fold: int, *, by_rows: bool) -> tuple[Design, Floats]:
    """For squared loss: about n rows of z with the fold's Gram matrix, and their y.

    The Cholesky factor is quick. A QR decomposition `by_rows` has twice its digits.
    """
    n, gradient = problem.n, baseline(problem, fold).gradient[..., 1:]
    if by_rows:
        root, y = problem.cells.triangle(fold)
    else:
        root = cholesky(problem.cells.gram(fold), overwrite=True).T
        y = solve_lower(root.T, -gradient.reshape(-1, n).T)
    design = Design(Matrix(root, problem.job), np.arange(len(root)), np.zeros(n))
    return design, y.T.reshape(*gradient.shape[:2], -1)


def _padded(m: int) -> int:
    return -(-m // VECTOR) * VECTOR
