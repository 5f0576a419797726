"""X as a SciPy matrix. Centring is applied to the products, so that it never fills in."""

from typing import Any

import numpy as np
import scipy.sparse

from jaxreg.data.sparse import entrywise
from jaxreg.matrix import sparse_algebra as sparse
from jaxreg.matrix.dense import Matrix
from jaxreg.matrix.scaling import Scaling
from jaxreg.runtime import sizes
from jaxreg.runtime.job import Job
from jaxreg.runtime.lazy import lazy


class SparseMatrix(Matrix):
    """X = `near` + `shift` in every row. The shift holds the means that would cancel."""

    sparse = True
    affords_copies = True

    def __init__(self, near: Any, shift: np.ndarray, job: Job) -> None:
        super().__init__(near, job)
        self.shift, self._shifted = shift, shift.any()

    @classmethod
    def of(cls, values: Any, fitted: np.ndarray, job: Job) -> "SparseMatrix":
        shift = job.hosts.stack(sparse.far_means(values[fitted], np.ones(len(fitted))))
        shift = np.nan_to_num(shift[0])  # any process's serves, if it has rows to fit
        return cls(sparse.shifted(values, shift), shift, job)

    @property
    def entries(self) -> int:
        return self.values.nnz + self.shape[0]

    def rows(self, rows: Any) -> np.ndarray:
        self.job.advance()
        return self._by_row[rows].toarray() + self.shift

    def root(self, rows: np.ndarray, shares: np.ndarray, scaling: Scaling) -> Any:
        if len(rows) * self.shape[1] <= sizes.CHUNK:
            return super().root(rows, shares, scaling)
        centred = sparse.Centred.of(self._by_row[rows], shares, scaling.centre - self.shift)
        return centred * scaling.gain

    def columns(self, columns: np.ndarray) -> Matrix:
        return SparseMatrix(self._by_column[:, columns], self.shift[columns], self.job)

    def times(self, coefs: np.ndarray, rows: np.ndarray | None, centre: Any = None) -> np.ndarray:
        block = self.values if rows is None else self._by_row[rows]
        found = (block @ coefs.T.astype(block.dtype, order="C", copy=False)).T
        if centre is None and not self._shifted:
            return found
        return found + (coefs @ self._beyond(centre))[:, None].astype(found.dtype)

    def sums(self, amounts: np.ndarray, centre: Any = None) -> np.ndarray:
        found = (self._transposed @ amounts.T.astype(self.values.dtype, order="C", copy=False)).T
        if centre is None and not self._shifted:
            return found
        return found + amounts.sum(axis=1, keepdims=True) * self._beyond(centre)

    def squares(self, amounts: np.ndarray, centre: np.ndarray) -> np.ndarray:
        found = (self._squared @ amounts.T.astype(self.values.dtype)).T
        return found + amounts.sum(axis=1, keepdims=True) * self._beyond(centre) ** 2

    def for_rows(self, used: np.ndarray) -> tuple[Matrix, Matrix]:
        """Without the other rows' entries; and in float32, whose vectors stay in the cache."""
        whole = self._by_column
        kept = used[whole.indices]
        starts = np.append(0, kept.cumsum())[whole.indptr].astype(whole.indptr.dtype)
        exact = scipy.sparse.csc_array((whole.data[kept], whole.indices[kept], starts), self.shape)
        sizes_fit = 1e-12 < abs(exact.data).max(initial=0) < 1e12  # also when squared
        rough = entrywise(np.float32, exact) if sizes_fit else exact
        return SparseMatrix(exact, self.shift, self.job), SparseMatrix(rough, self.shift, self.job)

    def origin_near(self, centre: np.ndarray) -> np.ndarray:
        return self.shift

    def _conditioned(self, rows: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> Any:
        if self.values.nnz > 4 * sparse.CROWDED * np.prod(self.shape):  # hardly larger, and faster
            return np.column_stack([np.ones(len(rows)), (self.rows(rows) - centre) / scale])
        block = sparse.scaled(self._by_row[rows], 1 / scale)
        return scipy.sparse.hstack([scipy.sparse.csr_array(np.ones((len(rows), 1))), block], "csr")

    def _moments_of(self, rows: np.ndarray, y: np.ndarray, weights: np.ndarray, gram: bool) -> Any:
        self.job.advance()
        moments = sparse.moments_of(self._by_row[rows], y, weights, gram=gram)
        return moments._replace(x_mean=moments.x_mean + self.shift)

    def _beyond(self, centre: Any) -> np.ndarray:
        return self.shift if centre is None else self.shift - centre

    @lazy
    def _by_row(self) -> Any:
        return self.values.tocsr()

    @lazy
    def _by_column(self) -> Any:
        return self.values.tocsc()

    @lazy
    def _squared(self) -> Any:
        return entrywise(np.square, self._transposed)

    @lazy
    def _transposed(self) -> Any:
        return self.values.T
