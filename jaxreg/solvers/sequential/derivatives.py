"""The loss's derivatives at each row of each lane: the one place where the method meets a loss."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.objective.arrays import Array
from jaxreg.objective.losses import AbstractLoss
from jaxreg.runtime import sizes
from jaxreg.solvers.sequential.state import Floats
from jaxreg.solvers.sequential.tasks import Task

Pair = tuple[Floats, Floats]  # the first and the second, (lanes, K, m), times the rows' weights


class RowDerivatives:
    """At `eta`, which the kernels change in place."""

    def __init__(self, loss: AbstractLoss, tasks: list[Task], weights: Floats, eta: Floats) -> None:
        self._loss, self._eta, weights = loss, eta, weights[:, None]
        y = sizes.pad(np.array([task.y for task in tasks]), eta.shape[2:])
        offset = sizes.pad(np.array([task.offset for task in tasks]), eta.shape[2:])
        if loss.quadratic:  # those at η = 0 give all others
            self.before_any = _read_only(weights * (offset - y)), _read_only(weights + 0 * y)
            return
        self._data = jax.device_put((y, offset if offset.any() else None, weights.copy()))
        unread = _read_only(eta.view())  # for a block's first round, which only finds η
        self.before_any = unread, unread
        if loss.link == "softmax":
            # A class's curvature is its gradient, plus the weight if it is y.
            self._own_class = _read_only(weights * (np.arange(eta.shape[1])[:, None] == y))

    def at_present(self) -> Pair:
        if self._loss.quadratic:
            return self.before_any
        first, second = _derivatives(self._loss, *self._data, self._eta)
        return np.asarray(first), self._own_class if second is None else np.asarray(second)


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, 0, 0, 0))
def _derivatives(
    loss: AbstractLoss, y: Array, offset: Array, weights: Array, eta: Array
) -> tuple[Array, Array]:
    eta = eta if offset is None else eta + offset

    def weighted(values: Array) -> Array:
        return jnp.where(weights > 0, weights * values, 0)  # a row of no weight may even be NaN

    if loss.link == "softmax":
        return weighted(loss.slopes(eta, y)), None
    first, second = jax.jvp(lambda eta: loss.slopes(eta, y), (eta,), (jnp.ones_like(eta),))
    return weighted(first), weighted(jnp.maximum(second, 0))


def _read_only(array: Floats) -> Floats:
    """As JAX's results are, so that one compiled kernel serves both."""
    array.flags.writeable = False
    return array
