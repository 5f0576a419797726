"""One fold and target of a problem, in the kernels' terms."""

from typing import NamedTuple

import numpy as np

from jaxreg.objective.regularisers import Entrywise, Grouped
from jaxreg.solvers import rowwise
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.sequential.design import Design, of_gram
from jaxreg.solvers.sequential.state import FEATURE, PENALTY, Floats, Records


class Task(NamedTuple):
    """Features and terms of the penalty are (1 + n), bias first."""

    features: Records
    penalty: Records
    weights: Floats  # (m,)
    y: Floats  # (columns, m)
    offset: Floats
    start: Floats  # (K, 1 + n): the bias-only model, within the bounds
    gradient: Floats  # at the bias-only model
    gradient_scale: float
    unit: float
    base_curvature: float

    @property
    def has_bias(self) -> bool:
        return bool(self.penalty["upper"][0] > 0)


def tasks_of(
    problem: Problem, fold: int, shared: Design | None, *, by_rows: bool
) -> tuple[Design, list[Task]]:
    """One for each target: on the `shared` rows, or else on a root of the fold's Gram matrix."""
    base, scaling = baseline(problem, fold), problem.cells.scaling(fold)
    penalty = _penalty(problem, fold, with_bias=problem.intercept and shared is not None)
    features, start = np.zeros(1 + problem.n, FEATURE), np.zeros_like(base.gradient)
    features["column"] = np.arange(1 + problem.n)
    start[...] = np.clip(0, penalty["lower"], penalty["upper"])
    if shared is None:  # whose columns are z already, and whose bias is known
        design, y = of_gram(problem, fold, by_rows=by_rows)
        weights, offset, features["gain"] = np.ones(y.shape[-1]), np.zeros_like(y), 1
    else:
        design, weights, start[..., 0] = shared, problem.shares(fold)[shared.rows], base.bias
        y, offset = (rowwise.rows_last(part, shared.rows) for part in (problem.y, problem.offset))
        features["gain"][1:] = gain = scaling.gain
        features["shift"] = np.append(-1, (scaling.centre - design.origin) * gain)
    scales = base.gradient_scale, base.unit, np.maximum(base.curvature, 1e-300)
    fields = zip(y, offset, start, base.gradient, *scales, strict=True)
    return design, [Task(features, penalty, weights, *own) for own in fields]


def _penalty(problem: Problem, fold: int, *, with_bias: bool) -> Records:
    reg, penalty = problem.penalty(fold, 1.0), np.zeros(1 + problem.n, PENALTY)
    edge, terms = np.inf if with_bias else 0, penalty[1:]
    penalty[0] = 0, 0, -edge, edge, 1, 0
    terms["lower"], terms["upper"] = reg.lower, reg.upper
    terms["spread"] = problem.cells.scaling(fold).spread
    if isinstance(reg, Grouped):
        terms["l1"], terms["group"] = reg.thresholds, 1 + reg.groups
    else:
        assert isinstance(reg, Entrywise)
        terms["l1"], terms["l2"] = reg.l1, reg.l2
    return penalty
