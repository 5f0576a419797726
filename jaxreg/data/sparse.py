"""Sparse input, without importing SciPy."""

from typing import Any


def is_sparse(matrix: Any) -> bool:
    return hasattr(type(matrix), "tocsr")


def entrywise(function: Any, matrix: Any) -> Any:
    """A function that keeps zero at zero, of a dense or a compressed matrix."""
    if not is_sparse(matrix):
        return function(matrix)
    return type(matrix)((function(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
