"""What lets one piece of code run traced in JAX and, on a CPU, directly on NumPy's BLAS."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

# A NumPy array, a JAX array or a tracer. Their stubs have no common type worth checking.
Array: TypeAlias = Any


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, else `numpy`."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def dot(a: Array, b: Array) -> Array:
    """`a @ b` at full precision. On a GPU, JAX's default rounds float32 products to 10 bits."""
    return jnp.matmul(a, b, precision="highest") if namespace(a, b) is jnp else a @ b


def divide(a: Array, b: Array) -> Array:
    """`a / b`, and 0 where b is 0, without a NaN in the value or its derivative."""
    xp = namespace(a, b)
    return a * xp.where(b != 0, 1 / xp.where(b != 0, b, 1), 0)


def safe_sqrt(a: Array) -> Array:
    """The root of `max(a, 0)`, with derivative 0 where that is 0."""
    xp = namespace(a)
    return xp.where(a <= 0, 0, xp.sqrt(xp.where(a <= 0, 1, a)))
