"""Checks that a user's loss or penalty is what the certificate takes it for.

They probe a few points, so they catch mistakes and prove nothing. Under a trace they pass.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.objective.arrays import Array, is_traced
from jaxreg.objective.losses import AbstractLoss, Loss
from jaxreg.objective.penalties import AbstractPenalty, Penalty

SLACK = 1e-3  # relative: room for float32, and for a proximal map that is found by iteration
SIZES = (0.01, 1.0, 100.0)  # of the probes, since the coefficients' units are unknown
STEPS = (0.03, 0.5)  # of the proximal map, as shares of a probe's size


def check_penalty(penalty: AbstractPenalty, n: int, classes: int) -> None:
    """`classes` is the number of coefficients that a feature has."""
    if not isinstance(penalty, Penalty):
        return
    shape = (2, n) if classes == 1 else (2, n, classes)
    probes = np.multiply.outer(SIZES, np.random.default_rng(0).normal(size=shape))
    faults = _probe(penalty.value, penalty.prox, probes)
    if is_traced(faults):
        return
    if faults[0]:
        raise ValueError("this Penalty is not convex, so no fit could be certified")
    if faults[1]:
        raise ValueError(
            "this Penalty's prox does not belong to its value: prox(theta, step) must minimise "
            "‖u − theta‖²/2 + step·value(u). Check its factors"
        )


def check_loss(loss: AbstractLoss, eta: Array, y: Array, scale: Array) -> None:
    """At η and y (outputs, rows). `scale` is a typical curvature, to judge rounding by."""
    if isinstance(loss, Loss) and _least_curvature(loss, eta, y) < -SLACK * scale:
        raise ValueError("this Loss is not convex in eta, so no fit could be certified")


@jax.jit
def _least_curvature(loss: AbstractLoss, eta: Array, y: Array) -> Array:
    return loss.curvatures(eta, y).min()


@partial(jax.jit, static_argnums=(0, 1))
def _probe(value: Any, prox: Any, probes: Array) -> Array:
    """Whether R bulges above a chord, and whether prox does better with a wrong step."""

    def exceeds(a: Array, b: Array) -> Array:
        return a > b + SLACK * abs(b)

    def one(pair: Array, size: Array, share: Array) -> Array:
        theta, step = pair[0], size * share
        ends = (0 * theta, pair[1])
        bulges = [exceeds(value((theta + e) / 2), (value(theta) + value(e)) / 2) for e in ends]
        if prox is None:
            return jnp.array([jnp.array(bulges).any(), False])

        def objective(multiple: Array) -> Array:
            u = prox(theta, multiple * step)
            return ((u - theta) ** 2).sum() / 2 + step * value(u)

        own, *rivals = jax.lax.map(objective, jnp.array([1, 0.5, 2], theta.dtype))
        beaten = jnp.isfinite(own) & exceeds(own, jnp.array(rivals).min())
        return jnp.array([jnp.array(bulges).any(), beaten])

    sizes, shares = (jnp.array(values, probes.dtype) for values in (SIZES, STEPS))
    by_size = jax.vmap(jax.vmap(one, (None, None, 0)), (0, 0, None))
    return by_size(probes, sizes, shares).any(axis=(0, 1))
