"""How much lower a fit's training loss could fall if λ fell to 0: its Newton decrement.

Neither a plateau nor a rise of the held-out loss shows that the best λ is past, because a direction
of small variance comes in many decades later. The gradient along that direction does show it.
"""

import numpy as np

from jaxreg.objective.arrays import divide
from jaxreg.runtime import sizes
from jaxreg.solvers import rowwise
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.problem import Path, Problem
from jaxreg.solvers.spectral.spectrum import rounding_of

JITTER = 1e-13  # the variance below which a correlation matrix holds only rounding
# A step this many times the largest gradient runs along a direction that the matrix may hide.
# Exactly dependent columns, such as a category's, have no gradient there and so cost nothing more.
LONG_STEP = 30.0
RANK_MARGIN = 8.0  # singular values within this many roundings of zero are zero


def affordable(problem: Problem) -> bool:
    """Whether the decrement costs little beside the path."""
    if problem.cells.has_gram:
        return True
    if problem.tall:
        return problem.n <= (sizes.SPARSE_ORDER if problem.X.sparse else sizes.EXACT_ORDER)
    return problem.m * problem.n <= sizes.CHUNK and not problem.job.hosts.many


def mean_curvature(problem: Problem, eta: np.ndarray) -> np.ndarray:
    """Of the final fit's rows and the outputs, for each target, from η on all rows."""
    shares, y = problem.shares(0), rowwise.rows_last(problem.y, slice(None))
    curvatures = rowwise.per_row("curvatures", problem.loss, np.where(shares > 0, eta, 0), y)
    return problem.job.hosts.total(np.einsum("ltkkr,r->t", curvatures, shares)) / problem.outputs


def headroom(problem: Problem, fit: Path, *, local: bool) -> np.ndarray:
    """gᵀH⁻¹g/2 for each target of the final fold's `fit`, a path of one λ.

    H is taken as the Gram matrix times the rows' mean curvature: at the fit if `local`, else at the
    bias-only model, which leaves out what separable classes gain by mere growth of θ.
    """
    cells, plain = problem.cells, baseline(problem, 0)
    scaling, curvature = cells.scaling(0), plain.curvature
    theta, unit = fit.coefs[0] * scaling.scale, divide(1.0, scaling.spread)
    reg = problem.penalty(0, 0.0)

    def feasible(gradient: np.ndarray) -> np.ndarray:
        """As (n, targets · outputs), on features of unit variance."""
        return (reg.feasible(theta, gradient) * unit).reshape(-1, problem.n).T

    def gain(products: np.ndarray) -> np.ndarray:
        return abs(products.sum(axis=0)).reshape(problem.targets, -1).sum(axis=1) / (2 * curvature)

    gram = cells.gram(0) if problem.tall else None
    if gram is not None and problem.loss.quadratic:
        gradient = feasible(theta @ gram + plain.gradient[..., 1:])
    else:
        eta = rowwise.predictors(problem, np.arange(len(problem.y)), fit)
        gradient = feasible(rowwise.gradients(problem, 0, eta)[0, ..., 1:])
        curvature = mean_curvature(problem, eta) if local else curvature
    if gram is not None:
        step = np.linalg.solve(gram * np.outer(unit, unit) + JITTER * np.eye(problem.n), gradient)
        longest = abs(step).max(axis=0).reshape(problem.targets, -1).max(axis=1)
        if (longest <= LONG_STEP * plain.gradient_scale).all():
            return gain(gradient * step)

    # A root of the Gram matrix has twice its digits.
    root, y = cells.triangle(0) if problem.tall else cells.rows(0, problem.folds[0])
    root = np.asarray(root)
    if problem.loss.quadratic:
        gradient = feasible((theta @ root.T - y.T.reshape(*theta.shape[:2], -1)) @ root)
    _, values, directions = np.linalg.svd(root * unit, full_matrices=False)
    rounding = rounding_of(scaling.centre * scaling.gain, scaling.spread) * problem.n**0.5
    seen = values > RANK_MARGIN * rounding
    return gain((directions[seen] @ gradient / values[seen, None]) ** 2)
