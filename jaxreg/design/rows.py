"""The sums over rows that Newton's method needs. Chunks and devices add them up."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.objective.arrays import Array, dot
from jaxreg.objective.losses import AbstractLoss


class Rows(NamedTuple):
    X: Array  # (rows, n)
    y: Array  # (columns, rows)
    offset: Array  # (columns, rows)
    weights: Array  # (folds, rows): each fold's sum to 1 over all chunks, and 0 where held out


class View(NamedTuple):
    """How a lane sees the rows: through its fold's weights, and as z = (x − shift)·gain."""

    fold: Array
    shift: Array
    gain: Array


def predictors(X: Array, views: View, thetas: Array) -> Array:
    """η (lanes, outputs, rows). The map goes on θ, so that X is never copied for a fold."""
    coefs = thetas[..., 1:] * views.gain[:, None]
    bias = thetas[..., :1] - (coefs * views.shift[:, None]).sum(axis=-1, keepdims=True)
    products = dot(coefs.reshape(-1, coefs.shape[-1]).astype(X.dtype), X.T)
    return products.reshape(*coefs.shape[:2], -1) + bias.astype(X.dtype)


def mean_loss(loss: AbstractLoss, eta: Array, y: Array, weights: Array) -> Array:
    """J₀ of one lane. A row of no weight may lie anywhere, and must not overflow."""
    return (weights * loss.rows(jnp.where(weights > 0, eta, 0), y)).sum()


@partial(jax.jit, static_argnames="valued")
def loss_and_gradient(
    rows: Rows, loss: AbstractLoss, views: View, thetas: Array, *, valued: bool
) -> tuple[Array, Array]:
    """Each lane's share of J₀ and of its gradient. Without `valued`, the costly J₀ is −inf."""

    def total(thetas: Array) -> tuple[Array, Array]:
        eta = predictors(rows.X, views, thetas) + rows.offset
        losses = jax.vmap(partial(mean_loss, loss), (0, None, 0))(
            eta, rows.y, rows.weights[views.fold]
        )
        return losses.sum(), losses.astype(thetas.dtype)

    gradients, losses = jax.grad(total, has_aux=True)(thetas)
    return losses if valued else jnp.full_like(losses, -jnp.inf), gradients


@partial(jax.jit, static_argnames="coupled")
def hessian(
    rows: Rows, loss: AbstractLoss, view: View, theta: Array, floor: Array, *, coupled: bool
) -> Array:
    """One lane's share of J₀'s Hessian, (c, 1 + n, c, 1 + n), with `floor` added to each row's.

    c is the number of outputs if they are `coupled`, else 1, with their mean curvature.
    """
    dtype, weights = rows.X.dtype, rows.weights[view.fold]
    Z = (rows.X - view.shift.astype(dtype)) * view.gain.astype(dtype)
    Z = jnp.concatenate([jnp.ones((len(Z), 1), dtype), Z], axis=1)
    eta = jnp.where(weights > 0, dot(theta.astype(dtype), Z.T) + rows.offset, 0)
    curvatures = loss.curvatures(eta, rows.y)
    if len(theta) == 1 or not coupled:
        # Softmax has one direction without curvature. A loss that is not convex gets none.
        directions = len(theta) - (loss.link == "softmax")
        curvatures = jnp.maximum(jnp.trace(curvatures) / directions, 0)[None, None]
    c = len(curvatures)
    curvatures = weights * (curvatures + floor.astype(dtype) * jnp.eye(c, dtype=dtype)[..., None])
    blocks = jax.lax.map(lambda h: dot(Z.T * h, Z), curvatures.reshape(c * c, -1))
    return blocks.reshape(c, c, *blocks.shape[1:]).transpose(0, 2, 1, 3).astype(theta.dtype)
