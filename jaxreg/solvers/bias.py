"""The bias-only model, which every path leaves from and every certificate is measured against."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.design.rows import mean_loss
from jaxreg.objective.arrays import Array, divide, dot
from jaxreg.objective.links import predictor_of
from jaxreg.objective.losses import AbstractLoss


class Baseline(NamedTuple):
    bias: Array  # (outputs,)
    loss: Array
    slopes: Array  # (outputs, rows), times the rows' weights
    slope: Array  # their root mean square
    curvature: Array  # the rows' mean
    unit: Array  # of η


def fit_baseline(
    loss: AbstractLoss, y: Array, offset: Array, shares: Array, intercept: Array, outputs: int
) -> Baseline:
    """For weights that sum to 1. Without an intercept the bias is 0."""
    unit = _eta_unit(loss, y - offset, shares)
    bias = jnp.where(intercept, _best_bias(loss, y, offset, shares, outputs, unit), 0)
    eta = jnp.where(shares > 0, bias[:, None] + offset, 0)
    slopes = loss.slopes(eta, y)
    curvature = (shares * jnp.trace(loss.curvatures(eta, y))).sum() / outputs
    # Where the bias alone fits perfectly the slopes are rounding, and no scale to judge by.
    rounding = curvature * (1e-3 * (loss.link != "identity") + 1e-5 * abs(bias).max())
    slope = jnp.maximum((shares * slopes**2).sum() ** 0.5, rounding)
    return Baseline(bias, mean_loss(loss, eta, y, shares), shares * slopes, slope, curvature, unit)


def _best_bias(
    loss: AbstractLoss, y: Array, offset: Array, weights: Array, outputs: int, unit: Array
) -> Array:
    if loss.link == "softmax":
        shares = dot((jnp.arange(outputs)[:, None] == y).astype(y.dtype), weights)
        return predictor_of(shares, loss.link)

    def slope(bias: Array) -> Array:
        return jax.grad(lambda b: mean_loss(loss, b[:, None] + offset, y, weights))(bias)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        bias, low, high, reach, _, turn = state
        gradient, curvature = jax.jvp(slope, (bias,), (jnp.ones_like(bias),))
        low, high = jnp.where(gradient < 0, bias, low), jnp.where(gradient > 0, bias, high)
        move = jnp.where(curvature > 0, -divide(gradient, curvature), -jnp.sign(gradient) * reach)
        new = bias + jnp.clip(move, -reach, reach)
        new = jnp.where((low <= new) & (new <= high), new, (low + high) / 2)
        moving = abs(new - bias) > 4 * jnp.finfo(bias.dtype).eps * (abs(bias) + unit)
        return new, low, high, 2 * reach, moving.any(), turn + 1

    # Newton's method inside a bracket. The start is already exact for a likelihood with no offset.
    bias = predictor_of(dot(y, weights), loss.link) - dot(offset, weights)
    edge = jnp.full_like(bias, jnp.inf)
    start = (bias, -edge, edge, unit, True, 0)
    return jax.lax.while_loop(lambda state: state[4] & (state[5] < 60), step, start)[0]


def _eta_unit(loss: AbstractLoss, y: Array, weights: Array) -> Array:
    """sd(y) where η is in the units of y, else 1."""
    if loss.link != "identity":
        return jnp.ones((), y.dtype)
    mean = dot(y, weights)[:, None]
    sd = dot((y - mean) ** 2, weights).mean() ** 0.5
    size = jnp.maximum(sd, jnp.finfo(y.dtype).eps ** 0.5 * abs(mean).max())
    return jnp.where(size > 0, size, 1)
