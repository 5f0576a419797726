"""The lanes that one thread advances together, a round at a time."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.objective.arrays import Array, divide
from jaxreg.objective.losses import AbstractLoss
from jaxreg.runtime import sizes
from jaxreg.runtime.job import Job
from jaxreg.solvers.sequential import state as layout
from jaxreg.solvers.sequential.design import Design
from jaxreg.solvers.sequential.iteration import advance
from jaxreg.solvers.sequential.state import (
    HISTORY,
    LATEST,
    MEMORY,
    SHARE,
    Floats,
    Lane,
    Model,
    Scratch,
)
from jaxreg.solvers.sequential.walk import Walk

# What the lanes guess that a fit takes without a factor, until they have tried.
SMOOTH_STEPS, KINKED_STEPS = 2, 20


def run(
    design: Design,
    walks: list[Walk],
    loss: AbstractLoss,
    model: Model,
    *,
    capacity: int,
    screened: bool,
    job: Job,
) -> None:
    """Take every walk to its end. `capacity` is the order of the largest factor."""
    lanes = _lasting(walks, design.length, model, capacity)
    derivatives = _derivatives(walks, loss, lanes)
    found = (_read_only(lanes.eta.view()),) * 2  # a block's first round does not look at them
    while any(walk.done < len(walk.fits) for walk in walks):
        lanes, scratch = _for_block(lanes, walks, design.length, screened=screened)
        for number, walk in enumerate(walks):
            walk.write(lanes, number)
        X = design.columns(lanes.features["column"].ravel())
        while advance(X, model, lanes, *(derivatives() if model.quadratic else found), scratch):
            job.advance()
            found = derivatives()
        done = sum(walk.done for walk in walks)
        sums = _checks(design, lanes) if screened else [None] * len(walks)
        for number, walk in enumerate(walks):
            walk.read(lanes, number, sums[number])
        job.advance(sum(walk.done for walk in walks) - done)


def _checks(design: Design, lanes: Lane) -> Floats:
    """Every column times the rows' gradients over the strength: (lanes, fits, K, 1 + n)."""
    gradients, strengths = lanes.row_gradients, lanes.fits["strength"]
    # With a bias they all but sum to zero. Once they do, the columns need no centring.
    has_bias = lanes.features["column"][:, :1] == 0
    gradients -= (gradients.sum(axis=-1) * has_bias[..., None])[..., None] * lanes.weights[
        :, None, None, 0, : gradients.shape[-1]
    ]
    gradients /= np.where(strengths > 0, strengths, 1)[..., None, None]
    return design.sums(gradients)


def _derivatives(
    walks: list[Walk], loss: AbstractLoss, lanes: Lane
) -> Callable[[], tuple[Floats, Floats]]:
    """What gives the rows' derivatives at the lanes' present η."""
    weights = np.ascontiguousarray(lanes.weights[:, None, SHARE])
    y, offset = (
        sizes.pad(np.array([getattr(walk.task, name) for walk in walks]), weights.shape[2:], fill)
        for name, fill in (("y", 1.0), ("offset", 0.0))
    )
    if loss.quadratic:
        at_zero = _read_only(weights * (offset - y)), _read_only(weights + np.zeros_like(y))
        return lambda: at_zero
    data = jax.device_put((y, offset if offset.any() else None, weights))
    if loss.link == "softmax":
        own_class = _read_only(weights * (np.arange(lanes.eta.shape[1])[:, None] == y))
        return lambda: (np.asarray(_row_derivatives(loss, *data, lanes.eta)[0]), own_class)
    return lambda: tuple(map(np.asarray, _row_derivatives(loss, *data, lanes.eta)))


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, 0, 0, 0))
def _row_derivatives(
    loss: AbstractLoss, y: Array, offset: Array, weights: Array, eta: Array
) -> tuple[Array, ...]:
    eta = eta if offset is None else eta + offset
    eta = jnp.where(weights > 0, eta, 0)  # a row of no weight may lie anywhere, and overflow
    if loss.link == "softmax":
        return (weights * loss.slopes(eta, y),)
    first, second = jax.jvp(lambda eta: loss.slopes(eta, y), (eta,), (jnp.ones_like(eta),))
    return weights * first, weights * jnp.maximum(second, 0)


def _read_only(array: Floats) -> Floats:
    """As JAX's results are, so that one compiled kernel serves both."""
    array.flags.writeable = False
    return array


def _lasting(walks: list[Walk], m: int, model: Model, capacity: int) -> Lane:
    """The lanes' arrays that outlast a block."""
    count, outputs, length = len(walks), len(walks[0].task.start), sizes.padded(m, 8)
    state = np.zeros(count, layout.STATE)
    for name in ("gradient_scale", "unit", "base_curvature"):
        state[name] = [getattr(walk.task, name) for walk in walks]
    state["diagonal_steps"] = SMOOTH_STEPS if model.smooth else KINKED_STEPS
    shares = sizes.pad(np.array([walk.task.weights for walk in walks]), (length,))
    triangle = capacity * (capacity + 1) // 2
    return Lane(*[None] * len(Lane._fields))._replace(  # type: ignore[arg-type]
        state=state,
        weights=np.stack([shares, divide(1.0, shares)], axis=1),
        eta=_aligned((count, outputs, length)),
        lagged=np.empty((count, outputs, m)),
        hessian=np.empty((count, triangle)),
        factor=np.empty((count, triangle)),
        order=np.empty((count, capacity), np.int64),
    )


def _for_block(lanes: Lane, walks: list[Walk], m: int, *, screened: bool) -> tuple[Lane, Scratch]:
    """With room for the walks' working sets and their next fits."""
    count, outputs, _ = lanes.eta.shape
    w, fits = max(len(walk.members) for walk in walks), max(len(walk.block) for walk in walks)
    lanes = lanes._replace(
        fits=np.zeros((count, fits), layout.FIT),
        features=np.zeros((count, max(w, 1)), layout.FEATURE),
        penalty=np.empty((count, w), layout.PENALTY),
        face=np.empty((count, w), layout.FACE),
        theta=np.empty((count, LATEST + HISTORY, w)),
        gradient=np.empty((count, 2, w)),
        secants=np.empty((count, MEMORY, 2, w)),
        solutions=np.empty((count, fits, w)),
        row_gradients=np.zeros((count, fits, outputs * screened, m)),
    )
    scratch = Scratch(
        *np.empty((3, w)),
        sums=np.empty((2, w)),
        slots=np.empty(w, np.int64),
        row_gradient=np.empty((outputs, m)),
        curvature=np.empty((outputs, m)),
        row_step=np.empty((outputs, m)),
        row_trial=np.empty((outputs, m)),
        vectors=np.zeros((9, m + 8)),
        multipliers=np.empty((2, MEMORY)),
    )
    return lanes, scratch


def _aligned(shape: tuple[int, ...]) -> Floats:
    """Zeros on a boundary of 64 bytes, which JAX reads where they lie."""
    size = int(np.prod(shape))
    room = np.zeros(size + 8)
    return room[-room.ctypes.data // 8 % 8 :][:size].reshape(shape)
