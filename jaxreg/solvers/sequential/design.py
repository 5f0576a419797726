"""X as the kernels read it, and each fold's view of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxreg.engine import sizes
from jaxreg.engine.baseline import baseline
from jaxreg.engine.problem import Problem
from jaxreg.objective.regularisers import Entrywise, Grouped
from jaxreg.solvers.linear import cholesky
from jaxreg.solvers.sequential.columns import SPARSE_COST
from jaxreg.solvers.sequential.state import FEATURE, PENALTY, Columns, Floats, Records

LANE_WIDTH = 16  # dense columns are padded to a multiple of this, which vector loops take whole
SAMPLE = 200  # rows that tell whether a dense X is mostly zeros


@dataclass(frozen=True)
class Design:
    """[0, X − origin], transposed: a NumPy array or a SciPy CSR array of 1 + n rows."""

    transposed: Any
    origin: Floats

    @property
    def columns(self) -> Columns:
        held = self.transposed
        if isinstance(held, np.ndarray):
            starts = np.arange(len(held) + 1) * held.shape[1]
            return Columns(held.ravel(), np.zeros(0, np.uint32), starts, held.shape[1])
        rows = held.indices.astype(np.int32, copy=False).view(np.uint32)
        return Columns(held.data, rows, held.indptr.astype(np.int64), held.shape[1])

    @property
    def cost(self) -> int:
        """Of a product with all of it."""
        held = self.transposed
        return held.size if isinstance(held, np.ndarray) else SPARSE_COST * held.nnz

    def sums(self, amounts: Floats) -> Floats:
        """(…, 1 + n) from (…, m)."""
        flat = amounts.reshape(-1, amounts.shape[-1])
        return (flat @ self.transposed.T).reshape(*amounts.shape[:-1], -1)


def of_rows(problem: Problem) -> Design:
    """One copy of X for all folds. Dense X that is mostly one value a column is held sparse."""
    X, (m, n) = problem.X, problem.X.shape
    if X.sparse:
        return _sparse(X.values, X.shift)
    fitted = problem.folds[0]
    sample = X.values[fitted[:: len(fitted) // SAMPLE + 1]]
    if X.entries > sizes.THREADED and (sample != sample[0]).mean() < 2 / SPARSE_COST:
        usual = np.median(sample, axis=0)
        if (sample != usual).mean() < 0.6 / SPARSE_COST:
            return _sparse(X.less(usual), usual)

    # The centre of the fold that varies least is near every fold's, in that fold's own units.
    scalings = [problem.cells.scaling(fold) for fold in range(len(problem.folds))]
    spreads = np.array([scaling.spread * scaling.scale for scaling in scalings])
    calmest = np.where(spreads > 0, spreads, np.inf).argmin(axis=0)
    origin = np.array([scaling.centre for scaling in scalings])[calmest, np.arange(n)]
    transposed = _zeros(n, m)

    def fill(rows: slice) -> None:
        np.subtract(X.values[rows].T, origin[:, None], out=transposed[1:, rows])

    pieces = sizes.slices(m, max(sizes.CHUNK // 32 // n, 64))
    list(problem.job.each(fill, pieces, parallel=X.entries > 5 * sizes.THREADED))
    return Design(transposed, origin)


def of_gram(problem: Problem, fold: int) -> tuple[Design, Floats]:
    """For squared loss: n rows with the fold's Gram matrix, and their y (targets, outputs, n)."""
    from scipy.linalg import solve_triangular

    n, gradient = problem.n, baseline(problem, fold).gradient[..., 1:]
    lower = cholesky(problem.cells.gram(fold), overwrite=True)
    y = solve_triangular(lower, -gradient.reshape(-1, n).T, lower=True, check_finite=False)
    transposed = _zeros(n, n)
    transposed[1:, :n] = lower
    return Design(transposed, np.zeros(n)), y.T.reshape(gradient.shape)


def features_of(problem: Problem, fold: int, design: Design | None) -> Records:
    """(1 + n) features, for the fold's z from this design. Without one, the columns are z."""
    scaling, features = problem.cells.scaling(fold), np.zeros(1 + problem.n, FEATURE)
    features["column"] = np.arange(1 + problem.n)
    features["gain"][1:] = scaling.gain if design else 1
    if design:
        features["shift"][0] = -1
        features["shift"][1:] = (scaling.centre - design.origin) * scaling.gain
    return features


def penalty_of(problem: Problem, fold: int, *, with_bias: bool) -> Records:
    """(1 + n) terms on the fold's z."""
    reg, penalty = problem.penalty(fold, 1.0), np.zeros(1 + problem.n, PENALTY)
    edge, terms = np.inf if with_bias else 0, penalty[1:]
    penalty[0] = 0, 0, -edge, edge, 1, 0
    terms["lower"], terms["upper"] = reg.lower, reg.upper
    terms["spread"] = problem.cells.scaling(fold).spread
    if isinstance(reg, Grouped):
        terms["l1"], terms["group"] = reg.thresholds, 1 + reg.groups
    else:
        assert isinstance(reg, Entrywise)
        terms["l1"], terms["l2"] = reg.l1, reg.l2
    return penalty


def _zeros(n: int, m: int) -> Floats:
    return np.zeros((1 + n, -(-m // LANE_WIDTH) * LANE_WIDTH))


def _sparse(values: Any, origin: Floats) -> Design:
    import scipy.sparse

    by_column = scipy.sparse.csc_array(values, dtype=np.float64)
    parts = by_column.data, by_column.indices, np.append(0, by_column.indptr).astype(np.int32)
    return Design(scipy.sparse.csr_array(parts, (1 + len(origin), values.shape[0])), origin)
