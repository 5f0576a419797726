"""Which `Matrix` holds the features."""

import numpy as np

from jaxreg.data.streamed import Shards, Streamed, Values, platform_of
from jaxreg.design.sparse import is_sparse
from jaxreg.engine import sizes
from jaxreg.engine.device_matrix import DeviceMatrix
from jaxreg.engine.job import Job
from jaxreg.engine.matrix import Matrix

RARE = 0.1  # the share of unusual entries below which a dense X is treated as sparse


def hold(values: Values, fitted: np.ndarray, job: Job, *, selecting: bool) -> Matrix:
    """`fitted` are the rows to fit; `selecting`, that Newton's method will pick features."""
    if isinstance(values, Shards):
        if platform_of(values.parts[0]) == job.device.platform:
            return DeviceMatrix(values, job)
        values = Streamed(values.shape, values.__getitem__)
    if is_sparse(values):
        from jaxreg.engine.sparse_matrix import SparseMatrix

        return SparseMatrix.of(values, fitted, job)
    if not job.on_cpu:
        return DeviceMatrix(values, job)
    matrix = Matrix(values, job)
    if selecting and matrix.in_memory and min(len(fitted), matrix.shape[1]) > sizes.SPARSE_ORDER:
        # Indicators and counts, even standardised ones, have one value in most rows.
        sample = matrix.rows(fitted[:: len(fitted) // 100 + 1])
        if (sample != (usual := np.median(sample, axis=0))).mean() < RARE:
            from jaxreg.engine.sparse_matrix import SparseMatrix

            return SparseMatrix.around(values, usual, job)
    return matrix
