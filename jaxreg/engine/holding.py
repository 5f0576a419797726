"""Which `Matrix` holds the features."""

import numpy as np

from jaxreg.data.streamed import Shards, Streamed, Values, platform_of
from jaxreg.design.sparse import is_sparse
from jaxreg.engine.device_matrix import DeviceMatrix
from jaxreg.engine.job import Job
from jaxreg.engine.matrix import Matrix


def hold(values: Values, fitted: np.ndarray, job: Job) -> Matrix:
    """`fitted` are the rows to fit: the test rows must shape nothing."""
    if is_sparse(values):
        from jaxreg.engine.sparse_matrix import SparseMatrix

        return SparseMatrix.of(values, fitted, job)
    if isinstance(values, Shards):
        if platform_of(values.parts[0]) == job.device.platform:
            return DeviceMatrix(values, job)
        values = Streamed(values.shape, values.__getitem__)
    return Matrix(values, job) if job.on_cpu else DeviceMatrix(values, job)
