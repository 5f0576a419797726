"""The bias-only model, which every path leaves from and every certificate is measured against."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.objective.arrays import Array, divide, like, namespace, while_loop
from jaxreg.objective.links import predictor_of
from jaxreg.objective.losses import AbstractLoss


class BiasFit(NamedTuple):
    bias: Array  # (outputs,)
    loss: Array
    slopes: Array  # (outputs, rows), times the rows' weights
    slope: Array  # their root mean square
    curvature: Array  # the rows' mean
    unit: Array  # of η


Total = Callable[[Array], Array]  # adds up a sum over the processes that hold the rows


def _alone(part: Array) -> Array:
    return part


def has_optimum(
    loss: AbstractLoss, y: Array, shares: Array, outputs: int, total: Total = _alone
) -> Array:
    """Not if a class is absent or every count is zero: the bias then runs to infinity."""
    if loss.link == "softmax":
        return (
            total(((namespace(y).arange(outputs)[:, None] == y) * shares).sum(axis=1)) > 0
        ).all()
    above, below = (total((side * shares).sum(axis=1)) > 0 for side in (y > 0, y < 1))
    return ((above | (loss.link == "identity")) & (below | (loss.link != "logit"))).all()


def fit_bias(
    loss: AbstractLoss,
    y: Array,
    offset: Array,
    shares: Array,
    intercept: Array,
    outputs: int,
    total: Total = _alone,
) -> BiasFit:
    """For y and offset (columns, rows) and weights that sum to 1. Without an intercept it is 0."""

    def mean(values: Array) -> Array:
        return total((values * shares).sum(axis=1))

    xp, unit = namespace(y, offset, shares), _eta_unit(loss, y - offset, mean, intercept)
    means = (xp.arange(outputs)[:, None] == y) if loss.link == "softmax" else y
    # For a likelihood with no offset this is the answer already.
    bias = predictor_of(mean(means), loss.link) - _offset_level(loss, offset, mean)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        """Newton's method inside a bracket."""
        bias, low, high, reach, turn = state[1:6]
        value, slopes, square, curvature = like(bias, _expand(loss, bias, y, offset, shares))
        found = total(value), slopes, total(square), total(curvature)
        gradient, curvature = total(slopes.sum(axis=1)), found[3]
        low, high = xp.where(gradient < 0, bias, low), xp.where(gradient > 0, bias, high)
        move = xp.where(curvature > 0, -divide(gradient, curvature), -xp.sign(gradient) * reach)
        new = bias + xp.clip(move, -reach, reach)
        new = xp.where((low <= new) & (new <= high), new, (low + high) / 2)
        moving = (abs(new - bias) > 64 * xp.finfo(bias.dtype).eps * (abs(bias) + unit)).any()
        moving &= (turn < 60) & (intercept > 0) & (loss.link != "softmax")
        return moving, xp.where(moving, new, bias), low, high, 2 * reach, turn + 1, found

    edge, zero = xp.full_like(bias, np.inf), xp.zeros((), bias.dtype)
    blank = (zero, xp.zeros((outputs, len(shares)), bias.dtype), zero, 0 * bias)
    end = while_loop(lambda s: s[0], step, (True, bias * intercept, -edge, edge, unit, 0, blank))
    bias, (value, slopes, square, curvature) = end[1], end[-1]
    if loss.link == "identity":  # a robust loss may have no row where it curves
        curvature = xp.maximum(curvature, 0.1 * square**0.5 / unit)
    # Where the bias alone fits perfectly the slopes are rounding, and no scale to judge by.
    rounding = curvature.mean() * (1e-3 * (loss.link != "identity") + 1e-5 * abs(bias).max())
    return BiasFit(bias, value, slopes, xp.maximum(square**0.5, rounding), curvature.mean(), unit)


@jax.jit
def _expand(loss: AbstractLoss, bias: Array, y: Array, offset: Array, shares: Array) -> tuple:
    """J₀, the weighted slopes, their mean square, and each output's mean curvature."""
    eta = jnp.where(shares > 0, bias[:, None] + offset, 0)
    slopes, bends = loss.slopes(eta, y), jnp.diagonal(loss.curvatures(eta, y)).T
    value, square = (shares * loss.rows(eta, y)).sum(), (shares * slopes**2).sum()
    return value, shares * slopes, square, (shares * bends).sum(axis=1)


def _offset_level(loss: AbstractLoss, offset: Array, mean: Callable[[Array], Array]) -> Array:
    """The constant that has about the offset's effect on the mean of y.

    Under the log link that is no plain mean, which a few tiny exposures drag far down: from there,
    Newton's method would come back by only 1 a step.
    """
    level = mean(offset)
    if loss.link != "log":
        return level
    xp = namespace(level)
    largest = 0.9 * xp.log(xp.finfo(level.dtype).max)  # of an exponent, with room for the sum
    return level + xp.log(mean(xp.exp(xp.minimum(offset - level[:, None], largest))))


def _eta_unit(
    loss: AbstractLoss, y: Array, mean: Callable[[Array], Array], intercept: Array
) -> Array:
    """Where η is in the units of y, its spread about the bias; else 1."""
    xp = namespace(y)
    if loss.link != "identity":
        return xp.ones((), y.dtype)
    level = mean(y)[:, None] * intercept
    sd, xp = mean((y - level) ** 2).mean() ** 0.5, namespace(level)
    size = xp.maximum(sd, xp.finfo(y.dtype).eps ** 0.5 * abs(level).max())
    return xp.where(size > 0, size, 1)
