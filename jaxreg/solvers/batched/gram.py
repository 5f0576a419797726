"""Squared loss with a kinked penalty, on each fold's Gram matrix."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jaxreg.objective.arrays import divide, lift
from jaxreg.runtime import sizes
from jaxreg.solvers import rowwise
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.batched.kinked import Kinked
from jaxreg.solvers.certificate import Goal, Point, status_of, violation
from jaxreg.solvers.linear import times
from jaxreg.solvers.problem import Path, Problem, join

WIDTH = 20  # lanes of proximal gradient steps


class GramPath:
    def __init__(self, problem: Problem) -> None:
        sizes.refuse_beyond(problem.n, "this fit", "use fewer features")
        self.problem = problem
        self.parallel = problem.n > 150 or not problem.reg.entrywise

    def fit(self, lams: np.ndarray) -> Iterator[Path]:
        job, folds = self.problem.job, range(len(self.problem.folds))
        return job.each(lambda fold: self._fit_fold(fold, lams), folds, parallel=self.parallel)

    def _fit_fold(self, fold: int, lams: np.ndarray) -> Path:
        problem = self.problem
        scaling, base = problem.cells.scaling(fold), baseline(problem, fold)
        gram, per_lam = problem.cells.gram(fold), problem.strength(fold)
        reg = problem.penalty(fold, 1.0)
        solver = Kinked(gram, reg, WIDTH, problem)

        def fit_target(target: int) -> Path:
            yx, scale = -base.gradient[target, :, 1:], base.gradient_scale[target]
            goal = Goal(scaling.spread, 0.9 * problem.tol * scale, base.unit[target] ** 2)
            before = np.zeros(1), reg.clip(np.zeros((1, *yx.shape)))
            descent = _Descent(solver, yx, goal, *before)
            theta, settled = descent.in_blocks(lams * per_lam)
            theta = theta[:, None]
            residual = rowwise.residuals(problem, fold, lams, theta, _response(theta, gram) - yx)
            optimality = violation(residual, scaling.spread, scale)
            status = status_of(optimality, problem.tol, settled[:, None])
            return Path(*scaling.to_user(theta, base.bias[target]), optimality, status)

        paths = problem.job.each(fit_target, range(problem.targets), parallel=self.parallel)
        return join(list(paths), axis=1)


@dataclass(frozen=True)
class _Descent:
    """Minimises ½θGθ − θ·yx + penalty at falling strengths: each θ, and whether it has settled."""

    solver: Kinked
    yx: np.ndarray
    goal: Goal
    earlier: np.ndarray  # the last strengths of the path so far
    thetas: np.ndarray  # and its fits there

    def in_blocks(self, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For any penalty. Each block starts on the line through the last two fits."""
        solver, first = self.solver, len(self.earlier)
        strengths, done = np.concatenate([self.earlier, strengths]), first
        thetas = sizes.pad(self.thetas, (len(strengths), *self.yx.shape))
        settled = np.zeros(len(strengths), bool)
        while done < len(strengths):
            last, back = done - 1, max(done - 2, 0)
            block = slice(done, done + (_lookahead(thetas[last]) if solver.exact else solver.width))
            gone, due = strengths[back] - strengths[last], strengths[last] - strengths[block]
            share = lift(np.clip(divide(due, max(gone, 0)), 0, 8))
            ahead = thetas[last] + share * (thetas[last] - thetas[back])
            start = solver.reg.clip(np.where(ahead * thetas[last] > 0, ahead, 0))
            thetas[block], _, settled[block] = self._solve(strengths[block], start)
            solver.job.advance(len(start))
            done = block.stop
        return thetas[first:], settled[first:]

    def _solve(self, strengths: np.ndarray, start: np.ndarray) -> Point:
        solver, (spread, residual, variance), ones = self.solver, self.goal, np.ones(len(start))
        goals = Goal(ones[:, None] * spread, ones * residual, ones * variance)
        lanes = replace(solver.reg, strength=lift(strengths))
        return solver(lanes, start, times(start, solver.gram) - self.yx, goals)


def _response(thetas: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """θ·G along a path, which may use few of the features."""
    used = thetas.reshape(-1, len(gram)).any(axis=0)
    return times(thetas[..., used], gram[used]) if 0 < used.mean() < 0.7 else times(thetas, gram)


def _lookahead(theta: np.ndarray) -> int:
    """Lanes further from their start take more turns, which matters once a turn's solve does."""
    support = np.count_nonzero(theta)
    return 50 if theta.size <= 24 else 8 if support < 24 else 3 if support < 80 else 1
