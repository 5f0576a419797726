"""The automatic grid of λ."""

import numpy as np

from jaxreg.engine.plan import Plan

RIDGE_MARGIN = 1e3  # beyond the extreme eigenvalues, where the fit has stopped changing
DEEPER = 1e-2  # how much further the grid falls when its last λ wins
MOST_DEEPENINGS = 2


def automatic_grid(plan: Plan, count: int) -> np.ndarray:
    """`count` falling values, from the bias-only model to one that is hardly penalised."""
    tops = plan.tops
    if np.isfinite(tops).all():
        tops = tops[tops > 0] if tops.any() else np.ones(1)
        depth = 1e-3 if plan.problem.n < len(plan.problem.folds[0]) else 1e-2
        # A hair above, so that rounding lets no coefficient in at the top.
        top, bottom = tops.max() * (1 + 1e-12), tops.min() * depth
    else:
        largest, least = plan.extent()
        top, bottom = largest * RIDGE_MARGIN, least / RIDGE_MARGIN
    return np.geomspace(top, bottom, count)


def still_falling(loss: np.ndarray, baseline: np.ndarray, best: np.ndarray) -> bool:
    """Whether the last λ won, for any target, while the held-out loss (L, targets) still fell."""
    before = loss[-1 - max(len(loss) // 20, 1)] if len(loss) > 1 else loss[-1]
    gain = before - loss[-1]
    return bool(((best == len(loss) - 1) & (gain > 1e-3 * abs(before) + 1e-12 * baseline)).any())


def deeper(lams: np.ndarray) -> np.ndarray:
    return np.geomspace(lams[0], lams[-1] * DEEPER, len(lams))
