"""The automatic grid of λ, before `search` extends it."""

import numpy as np

from jaxreg.objective.regularisers import Entrywise
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.plan import Plan
from jaxreg.solvers.problem import Problem

RIDGE_MARGIN = 1e3  # beyond the extreme eigenvalues, where the fit has stopped changing


def automatic_grid(plan: Plan, count: int) -> np.ndarray:
    """`count` falling values, from the bias-only model to one that is hardly penalised."""
    tops = plan.tops
    if np.isfinite(tops).all():
        tops = tops[tops > 0] if tops.any() else np.ones(1)
        # A hair above, so that rounding lets no coefficient in at the top.
        top, bottom = tops.max() * (1 + 1e-12), _sparse_bottom(plan.problem, tops.min())
    else:
        largest, least = plan.extent()
        top, bottom = largest * RIDGE_MARGIN, least / RIDGE_MARGIN
    return np.geomspace(top, bottom, count)


def _sparse_bottom(problem: Problem, top: float) -> float:
    reg, scaling = problem.reg, problem.cells.scaling(0)
    depth = 1e-3 if problem.n < max(problem.m, problem.cells.weights[0]) else 1e-2
    penalised = scaling.alive & (reg.factors > 0)
    if not penalised.any():
        return top * depth
    spread, factors = scaling.spread[penalised], reg.factors[penalised]
    # A feature of small scale, or under a heavy factor, comes in that much later.
    bottom = top * min(depth, 0.1 * (spread / factors).min() / (spread / factors).max())
    if isinstance(reg, Entrywise) and reg.square > 0:
        # The top follows the scale of y, but how much the L2 share shrinks does not.
        curvature = problem.cells.weights[0] * max(baseline(problem, 0).curvature.min(), 1e-12)
        bottom = min(bottom, depth * curvature * (spread**2 / factors).min() / reg.square)
    return bottom
