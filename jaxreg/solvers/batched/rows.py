"""The sums over rows that Newton's method needs. Chunks and devices add them up.

The products run wherever X is: on NumPy's BLAS, or traced. The loss's part is always compiled.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.data.sparse import is_sparse
from jaxreg.matrix import sparse_algebra as sparse
from jaxreg.objective.arrays import Array, divide, dot, like, namespace
from jaxreg.objective.losses import AbstractLoss


class Targets(NamedTuple):
    y: Array  # (columns, rows)
    offset: Array  # (columns, rows)
    weights: Array  # (folds, rows): each fold's sum to 1 over all chunks, and 0 where held out


def mean_loss(loss: AbstractLoss, eta: Array, y: Array, weights: Array) -> Array:
    """J₀ of one lane. A row of no weight may lie anywhere, and must not overflow."""
    return (weights * loss.rows(jnp.where(weights > 0, eta, 0), y)).sum()


def loss_and_gradient(
    X: Array, targets: Targets, loss: AbstractLoss, folds: Array, thetas: Array, *, valued: bool
) -> tuple[Array, Array]:
    """Each lane's share of J₀ and of its gradient, for X led by a column of ones.

    `folds` may be longer than `thetas`, so that fewer lanes reuse the compiled code. Without
    `valued`, J₀ is not computed, for it costs more than its gradient.
    """
    xp, (lanes, outputs, n) = namespace(X), thetas.shape
    eta = dot(thetas.reshape(-1, n), X.T).reshape(lanes, outputs, -1)
    if lanes < len(folds):
        eta = xp.concatenate([eta, xp.zeros((len(folds) - lanes, *eta.shape[1:]), eta.dtype)])
    losses, slopes = like(X, lane_slopes(eta, targets, loss, folds, valued))
    return losses[:lanes], dot(slopes[:lanes].reshape(-1, X.shape[0]), X).reshape(thetas.shape)


@jax.jit
def lane_slopes(
    eta: Array, targets: Targets, loss: AbstractLoss, folds: Array, valued: Array
) -> tuple[Array, Array]:
    """Each lane's J₀, if `valued`, and its gradient in η."""

    def lane(eta: Array, weights: Array) -> Array:
        return mean_loss(loss, eta + targets.offset, targets.y, weights)

    def losses() -> Array:
        return jax.vmap(lane)(eta, targets.weights[folds])

    slopes = jax.vmap(jax.grad(lane))(eta, targets.weights[folds])
    return jax.lax.cond(valued, losses, lambda: jnp.zeros(len(eta), eta.dtype)), slopes


def hessian(
    X: Array,
    targets: Targets,
    loss: AbstractLoss,
    fold: Array,
    theta: Array,
    caution: Array,
    *,
    form: str,
) -> Array:
    """One lane's share of J₀'s Hessian, raised as `newton.caution` says.

    The outputs are "coupled"; or one "shared" matrix has their mean curvature; or "each" has its
    own, which gives (outputs, n, 1, n).
    """
    bends = like(X, _bends(dot(theta, X.T), targets, loss, fold, caution, form=form))
    if form == "each":
        return namespace(X).concatenate([weighted_gram(X, bend[None]) for bend in bends])
    return weighted_gram(X, bends)


@partial(jax.jit, static_argnames="form")
def _bends(
    eta: Array, targets: Targets, loss: AbstractLoss, fold: Array, caution: Array, *, form: str
) -> Array:
    weights = targets.weights[fold]
    eta = jnp.where(weights > 0, eta + targets.offset, 0)
    bends = loss.curvatures(eta, targets.y)
    if loss.link == "identity":
        # A robust loss is straight at most rows. Far from the optimum, its chords guide better.
        chords = divide(loss.slopes(eta, targets.y), eta - targets.y) * jnp.eye(len(eta))[..., None]
        bends = bends + caution[1] * jnp.maximum(jnp.where(bends > 0, 0, chords), 0)
    if form == "shared":  # softmax has one direction without curvature
        bends = jnp.trace(bends)[None, None] / (len(eta) - (loss.link == "softmax"))
    bends = (weights * (bends + caution[0] * jnp.eye(len(bends))[..., None])).astype(eta.dtype)
    return jnp.diagonal(bends).T[:, None] if form == "each" else bends


@jax.jit
def lane_bends(
    eta: Array, targets: Targets, loss: AbstractLoss, folds: Array, cautions: Array
) -> Array:
    """What `hessian` weighs the rows by, for many lanes: (lanes, outputs, outputs, rows)."""
    each = jax.vmap(partial(_bends, form="coupled"), (0, None, None, 0, 1))
    bends = each(eta, targets, loss, folds, cautions)
    return bends if eta.shape[1] > 1 else jnp.maximum(bends, 0)


def weighted_grams(X: np.ndarray, bends: np.ndarray) -> np.ndarray:
    """`weighted_gram` for many lanes, on NumPy. Products of columns serve all of them at once."""
    (lanes, k, _, m), n = bends.shape, X.shape[1]
    first, second = np.triu_indices(k)
    flat = bends[:, first, second].reshape(-1, m) if k > 1 else bends[:, 0, 0]
    if (k == 1 and lanes < 5) or is_sparse(X):
        return np.array([weighted_gram(X, lane) for lane in bends])
    columns, grams = np.ascontiguousarray(X.T), np.empty((len(flat), n, n), X.dtype)
    products = np.empty_like(columns)
    for j in range(n):
        np.multiply(columns[j], columns[j:], out=products[j:])
        grams[:, j, j:] = grams[:, j:, j] = flat @ products[j:].T
    pairs = np.zeros((k, k), int)
    pairs[first, second] = pairs[second, first] = range(len(first))
    grams = grams.reshape(lanes, -1, n, n)
    return (grams[:, pairs] if k > 1 else grams[:, None]).swapaxes(2, 3)


def weighted_gram(X: Array, bends: Array) -> Array:
    """Σ bendᵢ ⊗ xᵢᵀxᵢ as (c, n, c, n), for bends (c, c, rows)."""
    if is_sparse(X):
        return sparse.weighted_gram(X, bends)
    xp = namespace(X, bends)
    if len(bends) == 1:
        half = X * xp.sqrt(xp.maximum(bends[0, 0], 0))[:, None]  # a loss not convex gets none
        return dot(half.T, half)[None, :, None]
    spread = ((row.T[..., None] * X[:, None]).reshape(len(X), -1) for row in bends)
    return xp.stack([dot(X.T, part) for part in spread]).reshape(2 * (len(bends), X.shape[1]))
