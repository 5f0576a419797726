"""Which `Matrix` holds the features."""

import numpy as np

from jaxreg.data.sparse import is_sparse
from jaxreg.data.streamed import Shards, Streamed, Values, platform_of
from jaxreg.matrix.dense import Matrix
from jaxreg.matrix.device import DeviceMatrix
from jaxreg.runtime.job import Job


def hold(values: Values, fitted: np.ndarray, job: Job) -> Matrix:
    """`fitted` are the rows to fit."""
    if isinstance(values, Shards):
        if platform_of(values.parts[0]) == job.device.platform:
            return DeviceMatrix(values, job)
        values = Streamed(values.shape, values.__getitem__)
    if is_sparse(values):
        from jaxreg.matrix.sparse import SparseMatrix

        return SparseMatrix.of(values, fitted, job)
    return Matrix(values, job) if job.on_cpu else DeviceMatrix(values, job)
