"""What lets one piece of code run traced in JAX and, on a CPU, directly on NumPy's BLAS."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

# A NumPy array, a JAX array or a tracer. Their stubs have no common type worth checking.
Array: TypeAlias = Any
State = TypeVar("State")


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, else `numpy`."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):
            return jnp
    return np


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def dot(a: Array, b: Array) -> Array:
    """`a @ b` at full precision. On a GPU, JAX's default rounds float32 products to 10 bits."""
    return jnp.matmul(a, b, precision="highest") if namespace(a, b) is jnp else a @ b


def divide(a: Array, b: Array) -> Array:
    """`a / b`, and 0 where b is 0, without a NaN in the value or its derivative."""
    xp = namespace(a, b)
    if xp is np and np.all(b):
        return a / b
    return a * xp.where(b != 0, 1 / xp.where(b != 0, b, 1), 0)


def safe_sqrt(a: Array) -> Array:
    """The root of `max(a, 0)`, with derivative 0 where that is 0."""
    xp = namespace(a)
    return xp.where(a <= 0, 0, xp.sqrt(xp.where(a <= 0, 1, a)))


def while_loop(
    going: Callable[[State], Array], step: Callable[[State], State], state: State
) -> State:
    """`lax.while_loop`, or Python's where the state holds no JAX array."""
    if namespace(*jax.tree.leaves(state)) is jnp:
        return jax.lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state


def like(model: Array, value: Array) -> Array:
    """A compiled function's result, as NumPy's if its input was."""
    return value if namespace(model) is jnp else jax.tree.map(np.asarray, value)


def lift(value: Array, axes: int = 2) -> Array:
    """One value per lane, with axes added so that it multiplies each lane's array."""
    return namespace(value).asarray(value)[(..., *[None] * axes)]
