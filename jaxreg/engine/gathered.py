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
from jaxreg.engine.problem import Problem
from jaxreg.objective.arrays import divide, lift
from jaxreg.objective.regularisers import Entrywise
from jaxreg.solvers import active_set, newton
from jaxreg.solvers.certificate import STEP_LIMIT, Goal, likely_slack
from jaxreg.solvers.linear import diagonal_of
from jaxreg.solvers.newton import Lane
from jaxreg.solvers.supports import Supports

MOST_STEPS = 12
RIDGE = 1e-6  # above a float32 Hessian's rounding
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
        self.Z, fields = (
            np.zeros((*self.slots.shape, len(problem.y))),
            np.zeros((4, *self.slots.shape)),
        )
        for i, fold in enumerate(folds):
            own = self.slots[i]
            self.Z[i, own], fields[:, i, own] = _gather(problem, fold, chosen[i].nonzero()[1])
        self.places = np.repeat(np.arange(len(folds)), lams.shape[1])
        self.folds = np.array(folds)[self.places]
        self.factors, *rest = fields.reshape(4, len(folds), 1, -1)[:, self.places]
        bases = [baseline(problem, fold) for fold in folds]
        units = np.array([(base.gradient_scale[0], base.unit[0]) for base in bases])[self.places]
        self.lanes = Lane(problem.strength(self.folds, lams.ravel()), *rest, *units.T)
        # A λ that only fills up its fold's block takes no steps.
        self.wanted = np.diff(lams, prepend=np.inf).ravel() < 0

    def solve(self, starts: list[np.ndarray]) -> Ends:
        lanes, tol, reg, count = self.lanes, self.problem.tol, self._penalty(...), len(self.places)
        theta = np.zeros((len(starts), len(starts[0]), *self.slots.shape[1:]))
        for own, slots, start in zip(theta, self.slots, starts, strict=True):
            own[:, slots] = start
        theta = reg.clip(theta.reshape(count, 1, -1))
        hessians, short = np.zeros((count, theta.shape[2], theta.shape[2])), self.Z.astype("f")
        slack, limit, settled = np.ones(count), np.zeros(count), np.zeros(count, bool)
        for step in range(MOST_STEPS + 1):
            eta = self._times(theta, self.Z)
            slopes = self.losses.slopes(eta, self.folds)[1]
            gradient = self._times(slopes, self.Z.mT).reshape(theta.shape)
            residual = reg.residual(theta, gradient, None)
            optimality = lanes.violation(residual)
            left = np.vecdot(residual[:, 0], divide(residual[:, 0], diagonal_of(hessians)))
            near = settled | (likely_slack(slack) * left < limit) | (optimality < 1e-12)
            converged = (optimality <= tol) & near
            going = np.flatnonzero(~converged & self.wanted & (optimality < 10))
            if step == MOST_STEPS or not len(going):
                break
            if len(stale := going[(optimality[going] > FRESH) | (step == 0)]):
                bends = self.losses.bends(eta, self.folds, newton.caution(lanes, optimality))[stale]
                for lane, own in zip(stale.tolist(), bends.astype("f"), strict=True):
                    hessians[lane] = _hessian(short[self.places[lane]], own)
                curvature = np.einsum("liir->l", bends) / bends.shape[1]
                limit[stale] = curvature * (STEP_LIMIT * lanes.unit[stale]) ** 2
            aim = np.maximum(np.minimum(optimality, 0.01) / 300, np.minimum(tol, optimality) / 4)
            goal = Goal(
                lanes.spread[going, 0], (aim * lanes.gradient_scale)[going], limit[going] + np.inf
            )
            own = hessians if len(going) == count else hessians[going]
            end = active_set.minimise(
                Supports(own), self._penalty(going), theta[going], gradient[going], goal, most=20
            )
            move = (end.theta - theta[going])[:, 0]
            decrement = np.vecdot(move, (end.gradient - gradient[going])[:, 0])
            stiff = np.vecdot(move**2, diagonal_of(own))
            slack[going] = np.maximum(slack[going], divide(stiff, decrement))
            settled[going] = (decrement <= limit[going]) & (optimality[going] <= tol) & end.settled
            theta[going] = end.theta
        shape = len(starts), len(starts[0])
        by_fold = theta.reshape(*shape, *self.slots.shape[1:])
        return Ends(
            [own[:, slots] for own, slots in zip(by_fold, self.slots, strict=True)],
            optimality.reshape(shape),
            converged.reshape(shape),
            slopes.reshape(*shape, *slopes.shape[1:]),
        )

    def _penalty(self, which: object) -> Entrywise:
        lanes, reg = self.lanes, self.problem.reg
        assert isinstance(reg, Entrywise)
        return replace(
            reg,
            strength=lift(lanes.strength[which]),
            factors=self.factors[which],
            lower=lanes.lower[which],
            upper=lanes.upper[which],
        )

    def _times(self, vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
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
