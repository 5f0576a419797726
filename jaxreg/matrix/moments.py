"""Row moments of X and y: all that squared loss needs, and mergeable across chunks and folds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreg.objective.arrays import Array, divide, dot, namespace


class Moments(NamedTuple):
    """Weighted sums of products about the rows' own means."""

    weight: Array
    x_mean: Array  # (n,)
    y_mean: Array  # (targets,)
    xx: Array  # (n, n), or only its diagonal where X is wide
    yx: Array  # (targets, n)
    yy: Array  # (targets,)

    @classmethod
    def empty(cls, n: int, targets: int, *, gram: bool) -> "Moments":
        shapes = (), n, targets, (n, n) if gram else n, (targets, n), targets
        return cls(*map(np.zeros, shapes))

    @property
    def x_squares(self) -> Array:
        return self.xx.diagonal() if self.xx.ndim == 2 else self.xx

    def about_origin(self) -> "Moments":
        """The sums about zero, for a model with no bias."""
        xp, root = namespace(self.xx), self.weight**0.5
        means = _products(root * self.x_mean[None], root * self.y_mean[None], self.xx.ndim == 2)
        sums = (own + shift for own, shift in zip(self[3:], means, strict=True))
        return Moments(self.weight, xp.zeros_like(self.x_mean), xp.zeros_like(self.y_mean), *sums)

    def squared_error(self, coefs: Array, intercepts: Array) -> tuple[Array, Array]:
        """Σw·(y − η)² for coefs (…, targets, n), and the size of the terms that cancelled in it."""
        flat = coefs.reshape(-1, coefs.shape[-1])
        products = dot(flat, self.xx).reshape(coefs.shape) - 2 * self.yx
        xp = namespace(products)
        bias = self.y_mean - intercepts - dot(coefs, self.x_mean)
        error = self.yy + xp.einsum("...j,...j", products, coefs) + self.weight * bias**2
        return error, self.yy + xp.einsum("...j,...j,j", coefs, coefs, self.x_squares)

    def squared_error_by(self, factor: Array, coefs: Array, intercepts: Array) -> Array:
        """The same without cancelling, from a root of the scatter of [X y] about these means."""
        n, bias = len(self.x_mean), self.y_mean - intercepts - coefs @ self.x_mean
        misses = coefs @ factor[:, :n].T - factor[:, n:].T
        return (misses**2).sum(axis=-1) + self.weight * bias**2


def weighted_mean(rows: Array, weights: Array) -> Array:
    """The mean of each column, exact for a constant one, so that centring leaves it zero."""
    xp = namespace(rows, weights)
    mean, sample = divide(dot(weights, rows), weights.sum()), rows[weights.argmax()]
    # A sum of many equal values drifts, but their distances from one of them do not.
    doubtful = abs(mean - sample) <= len(rows) * xp.finfo(mean.dtype).eps * abs(sample)
    if xp is not np:
        return xp.where(doubtful, sample + divide(dot(weights, rows - sample), weights.sum()), mean)
    if (doubtful := np.flatnonzero(doubtful & (mean != sample))).size:
        distances = rows[:, doubtful] - sample[doubtful]
        mean[doubtful] = sample[doubtful] + divide(weights @ distances, weights.sum())
    return mean


def centred(rows: Array, weights: Array, mean: Array) -> Array:
    """√w·(rows − mean). A NumPy array is overwritten, which saves two copies a chunk."""
    rows -= mean
    if namespace(weights) is not np or (weights != 1).any():
        rows *= weights[:, None] ** 0.5
    return rows


def moments_of(X: Array, y: Array, weights: Array, *, gram: bool) -> Moments:
    """The moments of one chunk of rows, which is used up."""
    x_mean, y_mean = weighted_mean(X, weights), weighted_mean(y, weights)
    X, y = centred(X, weights, x_mean), centred(y, weights, y_mean)
    return Moments(weights.sum(), x_mean, y_mean, *_products(X, y, gram))


def merge(parts: Sequence[Moments]) -> Moments:
    """The moments of the union: each part's own, plus the scatter of the parts' means."""
    if len(parts) == 1:
        return parts[0]
    xp = namespace(parts[0].xx)
    weights, x_means, y_means = (xp.stack([part[i] for part in parts]) for i in range(3))
    return merged(weights, x_means, y_means, [part[3:] for part in parts])


def merged(weights: Array, x_means: Array, y_means: Array, sums: Sequence[Any]) -> Moments:
    """From the parts' weights and means, and `sums` that add up to their (xx, yx, yy)."""
    *means, xx, yx, yy = moments_of(x_means, y_means, weights, gram=sums[0][0].ndim == 2)
    for part in sums:
        xx += part[0]
        yx += part[1]
        yy += part[2]
    return Moments(means[0], means[1], means[2], xx, yx, yy)


def _products(X: Array, y: Array, gram: bool) -> tuple[Array, Array, Array]:
    xp = namespace(X)
    xx = dot(X.T, X) if gram else xp.einsum("ij,ij->j", X, X)
    return xx, dot(y.T, X), (y * y).sum(axis=0)
