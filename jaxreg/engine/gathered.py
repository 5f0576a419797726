"""Proximal Newton for several folds at once, each on a few coefficients of its own.

Every lane has its own Hessian, so a near start needs two steps, and there is no line search: a lane
that strays is left to a surer method. The bias is one more coefficient, with no penalty.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxreg.engine import rowwise
from jaxreg.engine.baseline import baseline
from jaxreg.engine.block import take
from jaxreg.engine.kinked import TURNS
from jaxreg.engine.problem import Problem
from jaxreg.objective.arrays import divide
from jaxreg.objective.regularisers import Entrywise
from jaxreg.solvers import active_set, newton
from jaxreg.solvers.certificate import STEP_LIMIT, Goal, likely_slack
from jaxreg.solvers.linear import diagonal_of
from jaxreg.solvers.newton import Lane
from jaxreg.solvers.supports import Supports

MOST_STEPS = 12
RIDGE = 1e-6  # above a float32 Hessian's rounding
ROUNDING = 1e-12  # an optimality that leaves no step to take
FRESH = 1e-4  # the optimality below which a lane keeps its Hessian


class Ends(NamedTuple):
    """Each field is led by an axis of folds and one of λ."""

    thetas: list[np.ndarray]  # (L, count) on the chosen coefficients
    optimality: np.ndarray
    converged: np.ndarray
    slopes: np.ndarray  # (…, outputs, m) J₀'s gradient in η


class Gathered:
    """`chosen` marks each fold's coefficients: (outputs, 1 + n). `lams` are (folds, L).

    Each output has the same number of slots, and spare ones are held at zero.
    """

    def __init__(
        self,
        losses: rowwise.Losses,
        folds: Sequence[int],
        chosen: list[np.ndarray],
        lams: np.ndarray,
    ) -> None:
        problem = self.problem = losses.problem
        counts = np.array([mask.sum(axis=1) for mask in chosen])
        self.losses, self.slots = losses, np.arange(counts.max()) < counts[..., None]
        self.Z = np.zeros((*self.slots.shape, len(problem.y)))
        fields = np.zeros((4, *self.slots.shape))
        for i, fold in enumerate(folds):
            own = self.slots[i]
            self.Z[i, own], fields[:, i, own] = _gather(problem, fold, chosen[i].nonzero()[1])
        # A lane is a fold and a λ. Its θ is one row, over all outputs' slots.
        self.shape, self.owners = lams.shape, np.repeat(np.arange(len(folds)), lams.shape[1])
        self.folds = np.array(folds)[self.owners]
        factors, lower, upper, spread = fields.reshape(4, len(folds), 1, -1)[:, self.owners]
        bases = [baseline(problem, fold) for fold in folds]
        units = np.array([(base.gradient_scale[0], base.unit[0]) for base in bases])[self.owners]
        self.lanes = Lane(
            problem.strength(self.folds, lams.ravel()), lower, upper, spread, *units.T
        )
        self.reg = replace(self.lanes.bind(problem.reg), factors=factors)
        # A λ that only fills up its fold's block takes no steps.
        self.wanted = np.diff(lams, prepend=np.inf).ravel() < 0

    def solve(self, starts: list[np.ndarray]) -> Ends:
        """From each fold's θ (L, count) on its chosen coefficients."""
        lanes, tol = self.lanes, self.problem.tol
        by_fold = np.zeros((*self.shape, *self.slots.shape[1:]))
        for own, slots, start in zip(by_fold, self.slots, starts, strict=True):
            own[:, slots] = start
        theta = by_fold.reshape(len(self.folds), 1, -1)  # a view
        theta[:], models = self.reg.clip(theta), _Models(self)
        for step in range(MOST_STEPS + 1):
            eta = _times(theta, self.Z)
            slopes = self.losses.slopes(eta, self.folds)[1]
            gradient = _times(slopes, self.Z.mT).reshape(theta.shape)
            residual = self.reg.residual(theta, gradient, None)
            optimality = lanes.violation(residual)
            converged = (optimality <= tol) & (models.near(residual) | (optimality < ROUNDING))
            going = np.flatnonzero(~converged & self.wanted & (optimality < 10))
            if step == MOST_STEPS or not len(going):
                break
            if len(stale := going[(optimality[going] > FRESH) | (step == 0)]):
                bends = self.losses.bends(eta, self.folds, newton.caution(lanes, optimality))
                models.renew(stale, bends[stale])
            theta[going] = models.minimise(going, theta[going], gradient[going], optimality[going])
        return Ends(
            [own[:, slots] for own, slots in zip(by_fold, self.slots, strict=True)],
            optimality.reshape(self.shape),
            converged.reshape(self.shape),
            slopes.reshape(*self.shape, *slopes.shape[1:]),
        )


class _Models:
    """Each lane's quadratic model, and what its steps have shown of the step that remains."""

    def __init__(self, block: Gathered) -> None:
        count, size = len(block.folds), block.slots[0].size
        self.block, self.Z = block, block.Z.astype(np.float32)
        self.hessians, self.limit = np.zeros((count, size, size)), np.zeros(count)
        self.slack, self.settled = np.ones(count), np.zeros(count, bool)

    def near(self, residual: np.ndarray) -> np.ndarray:
        left = np.vecdot(residual[:, 0], divide(residual[:, 0], diagonal_of(self.hessians)))
        return self.settled | (likely_slack(self.slack) * left < self.limit)

    def renew(self, which: np.ndarray, bends: np.ndarray) -> None:
        for lane, own in zip(which.tolist(), bends.astype(np.float32), strict=True):
            self.hessians[lane] = _hessian(self.Z[self.block.owners[lane]], own)
        curvature = np.einsum("liir->l", bends) / bends.shape[1]
        self.limit[which] = curvature * (STEP_LIMIT * self.block.lanes.unit[which]) ** 2

    def minimise(
        self, which: np.ndarray, theta: np.ndarray, gradient: np.ndarray, optimality: np.ndarray
    ) -> np.ndarray:
        lanes, reg, tol = take(self.block.lanes, which), self.block.reg, self.block.problem.tol
        reg = replace(lanes.bind(reg), factors=reg.factors[which])
        assert isinstance(reg, Entrywise)
        aim = np.maximum(np.minimum(optimality, 0.01) / 300, np.minimum(tol, optimality) / 4)
        goal = Goal(lanes.spread[:, 0], aim * lanes.gradient_scale, aim + np.inf)
        hessians = self.hessians if len(which) == len(self.limit) else self.hessians[which]
        end = active_set.minimise(Supports(hessians), reg, theta, gradient, goal, most=TURNS)

        move = (end.theta - theta)[:, 0]
        decrement = np.vecdot(move, (end.gradient - gradient)[:, 0])
        slack = divide(np.vecdot(move**2, diagonal_of(hessians)), decrement)
        self.slack[which] = np.maximum(self.slack[which], slack)
        self.settled[which] = end.settled & (optimality <= tol) & (decrement <= self.limit[which])
        return end.theta


def _times(vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Each lane's vector for each output, times its fold's matrix for that output."""
    folds, outputs, length, _ = matrices.shape
    found = vectors.reshape(folds, -1, outputs, length).swapaxes(1, 2) @ matrices
    return found.swapaxes(1, 2).reshape(len(vectors), outputs, -1)


def _gather(problem: Problem, fold: int, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """These columns of [1 z], as rows; and their factors, bounds and spreads."""
    columns, bias = np.maximum(places - 1, 0), places == 0
    scaling = problem.cells.scaling(fold).take(columns)
    reg = problem.reg.take(columns).at(1.0, scaling.scale, scaling.alive)
    Z = problem.X.columns(columns).rows(slice(None)) - scaling.centre
    Z *= scaling.gain
    fields = np.array([reg.factors, reg.lower, reg.upper, scaling.spread])
    edge = np.inf if problem.intercept else 0
    Z[:, bias], fields.T[bias] = 1, (0, -edge, edge, problem.intercept)
    Z[problem.shares(fold) == 0] = 0  # other rows may hold anything, and overflow float32
    return Z.T, fields


def _hessian(Z: np.ndarray, bends: np.ndarray) -> np.ndarray:
    """For Z (outputs, slots, m), whose rows differ from output to output."""
    if len(Z) == 1:
        half = Z[0] * bends[0] ** 0.5
        hessian = half @ half.T
    else:
        size = Z.shape[0] * Z.shape[1]
        bent = (Z * bends[:, :, None]).reshape(len(Z), size, -1)
        hessian = (Z @ bent.mT).reshape(size, size)
    hessian.ravel()[:: len(hessian) + 1] *= 1 + RIDGE
    return hessian
