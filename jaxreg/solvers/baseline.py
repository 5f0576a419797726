"""Each fold's bias-only model: where paths start, and what certificates and scores compare with."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from jaxreg.objective.promises import check_loss
from jaxreg.runtime import sizes
from jaxreg.solvers import rowwise
from jaxreg.solvers.bias import fit_bias, has_optimum
from jaxreg.solvers.certificate import gradient_scale
from jaxreg.solvers.problem import Path, Problem


class Baseline(NamedTuple):
    """Every field has an axis of targets first."""

    bias: np.ndarray  # (targets, outputs)
    loss: np.ndarray
    gradient: np.ndarray  # (targets, outputs, 1 + n) on z
    gradient_scale: np.ndarray
    curvature: np.ndarray  # the rows' mean
    unit: np.ndarray  # of η

    def as_path(self) -> Path:
        zero = np.zeros((1, len(self.bias)))
        return Path(np.zeros_like(self.gradient[None, ..., 1:]), self.bias[None], zero, zero)


_known: WeakKeyDictionary[Problem, dict[int, Baseline]] = WeakKeyDictionary()


def baseline(problem: Problem, fold: int) -> Baseline:
    known = _known.setdefault(problem, {})
    if fold not in known:
        fit = _from_moments if problem.loss.quadratic else _from_rows
        bias, loss, gradient, slope, curvature, unit = fit(problem, fold)
        scale = gradient_scale(gradient[..., 1:], problem.cells.scaling(fold).spread, slope)
        known[fold] = Baseline(bias, loss, gradient, scale, curvature, unit)
    return known[fold]


def _from_moments(problem: Problem, fold: int) -> tuple[np.ndarray, ...]:
    moments, shape = problem.cells.diagonal(fold), (problem.targets, problem.outputs)
    if not problem.intercept:
        moments = moments.about_origin()
    variance = moments.yy.reshape(shape) / moments.weight
    slopes = -moments.yx.reshape(*shape, -1) * (problem.cells.scaling(fold).gain / moments.weight)
    gradient = np.concatenate([np.zeros((*shape, 1)), slopes], axis=-1)
    sd, ones = variance.mean(axis=1) ** 0.5, np.ones(problem.targets)
    unit = np.where(sd > 0, sd, 1)
    return moments.y_mean.reshape(shape), variance.sum(axis=1) / 2, gradient, sd, ones, unit


def _from_rows(problem: Problem, fold: int) -> tuple[np.ndarray, ...]:
    m, total = len(problem.y), problem.job.hosts.total
    rows = np.arange(sizes.padded(m, 4)) % m
    y, offset = rowwise.rows_last(problem.y, rows), rowwise.rows_last(problem.offset, rows)
    shares = sizes.pad(problem.shares(fold), rows.shape)
    if problem.intercept and not all(
        has_optimum(problem.loss, t, shares, problem.outputs, total) for t in y
    ):
        raise ValueError(
            "y has one value in all the training rows of a fit, so the "
            f"{problem.loss.name} loss has no optimum there: choose other folds"
        )
    fitted = [
        fit_bias(problem.loss, *target, shares, problem.intercept, problem.outputs, total)
        for target in zip(y, offset, strict=True)
    ]
    bias, loss, slopes, *rest = map(np.array, zip(*fitted, strict=True))
    if not np.isfinite(loss).all():
        cause = "y lies outside its range"
        if problem.offset.any():
            cause += ", or the offset is too large. That adds to η, so an exposure needs its log"
        raise ValueError(f"the {problem.loss.name} loss is not finite for the bias alone: {cause}")
    for fit, target, own_offset in zip(fitted, y, offset, strict=True):
        check_loss(problem.loss, fit.bias[:, None] + own_offset, target, fit.slope / fit.unit)
    gradient = problem.design(fold).sums(slopes[..., :m])
    return bias, loss, gradient, *rest
