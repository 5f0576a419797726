"""What is computed row by row outside the solvers: predictions, losses and the certificate."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxreg.matrix.dense import Matrix
from jaxreg.objective.arrays import Array
from jaxreg.objective.losses import AbstractLoss
from jaxreg.runtime import sizes
from jaxreg.solvers.batched import rows as sums
from jaxreg.solvers.certificate import violation
from jaxreg.solvers.problem import Path, Problem


def predictors(problem: Problem, rows: np.ndarray, path: Path) -> np.ndarray:
    """η (L, targets, outputs, rows), with the offset."""
    X, coefs = problem.X, path.coefs.reshape(-1, problem.n)
    if X.in_memory and len(coefs) > 10 and np.count_nonzero(coefs[-1]) < problem.n / 10:
        columns = np.flatnonzero(coefs.any(axis=0))
        if 0 < len(columns) < problem.n / 5:
            X, coefs = Matrix(X.values[np.ix_(rows, columns)], X.job), coefs[:, columns]
    eta = X.times(coefs, rows if X is problem.X else None)
    eta = eta.reshape(*path.intercepts.shape, len(rows))
    eta += path.intercepts[..., None]
    if problem.offset.any():
        eta += rows_last(problem.offset, rows)
    return eta


def rows_last(values: np.ndarray, rows: Any) -> np.ndarray:
    """Some rows of y or the offset, as (targets, columns, rows)."""
    return np.ascontiguousarray(values[rows].transpose(1, 2, 0))


def per_row(what: str, loss: AbstractLoss, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The loss's "rows", "slopes" or "curvatures" for η (L, targets, outputs, rows)."""
    if loss.quadratic and what != "curvatures":
        return loss.rows(eta, y) if what == "rows" else eta - y
    count, rows = len(eta), eta.shape[-1]
    lanes = count if count % 50 == 0 or (count == 1 and rows > 4096) else sizes.padded(count, 4)
    shape = (lanes, *eta.shape[1:3], sizes.padded(rows, 4))
    values = _per_row(loss, sizes.pad(eta, shape), sizes.pad(y, shape[-1:], 1), what=what)
    return np.asarray(values)[:count, ..., :rows]


@partial(jax.jit, static_argnames="what")
def _per_row(loss: AbstractLoss, eta: Array, y: Array, *, what: str) -> Array:
    return jax.vmap(jax.vmap(getattr(loss, what)), (0, None))(eta, y)


class Losses:
    """The loss's derivatives on all rows, for up to so many `lanes`, each in one of these folds."""

    def __init__(self, problem: Problem, folds: range, lanes: int) -> None:
        self.problem, self.first, self.lanes, self.m = problem, folds[0], lanes, len(problem.y)
        rows = np.arange(sizes.padded(self.m, 4 if self.m < 10_000 else 64)) % self.m
        y, offset = (rows_last(part, rows)[0] for part in (problem.y, problem.offset))
        shares = sizes.pad(np.array([problem.shares(fold) for fold in folds]), rows.shape)
        self.targets = jax.device_put(sums.Targets(y, offset, shares))

    def slopes(
        self, eta: np.ndarray, folds: np.ndarray, *, valued: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """J₀ if `valued`, and its gradient in η (lanes, outputs, m)."""
        losses, slopes = map(np.asarray, sums.lane_slopes(*self._padded(eta, folds), valued))
        return losses[: len(eta)], slopes[: len(eta), :, : self.m]

    def bends(self, eta: np.ndarray, folds: np.ndarray, cautions: np.ndarray) -> np.ndarray:
        bends = sums.lane_bends(*self._padded(eta, folds), sizes.pad(cautions, (self.lanes,)))
        return np.asarray(bends)[: len(eta), ..., : self.m]

    def _padded(self, eta: np.ndarray, folds: np.ndarray) -> tuple[Any, ...]:
        self.problem.job.advance()
        eta = sizes.pad(eta, (self.lanes, eta.shape[1], self.targets.y.shape[-1]))
        return eta, self.targets, self.problem.loss, sizes.pad(folds - self.first, (self.lanes,))


def weighted_slopes(problem: Problem, fold: int, eta: np.ndarray) -> np.ndarray:
    """J₀'s gradient in η, from η on all m rows."""
    shares, y = problem.shares(fold), rows_last(problem.y, slice(None))
    return per_row("slopes", problem.loss, np.where(shares > 0, eta, 0), y) * shares


def gradients(problem: Problem, fold: int, eta: np.ndarray) -> np.ndarray:
    """J₀'s gradient (L, targets, outputs, 1 + n) on z."""
    return problem.design(fold).sums(weighted_slopes(problem, fold, eta))


def residuals(
    problem: Problem, fold: int, lams: np.ndarray, theta: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """The optimality residuals of θ (L, targets, outputs, n) on z, given J₀'s gradient."""
    reg = problem.penalty(fold, problem.strength(fold, lams)[:, None, None, None])
    return reg.residual(theta, gradient, problem.cells.scaling(fold).spread ** 2)


def optimality(
    problem: Problem, fold: int, residual: np.ndarray, gradient: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """The certificate, from the coefficients' residual and the gradient that holds the bias's."""
    bias = abs(gradient[..., 0]).max(axis=-1) * problem.intercept / scale
    return np.maximum(bias, violation(residual, problem.cells.scaling(fold).spread, scale))
