"""Squared loss with a kinked penalty, on each fold's Gram matrix."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxreg.engine import rowwise, sizes
from jaxreg.engine.baseline import baseline
from jaxreg.engine.kinked import Kinked
from jaxreg.engine.problem import Path, Problem, Warm, join
from jaxreg.objective.arrays import divide, lift
from jaxreg.objective.regularisers import Regulariser
from jaxreg.solvers import homotopy
from jaxreg.solvers.certificate import Goal, Point, status_of, violation
from jaxreg.solvers.linear import times

WIDTH = 20  # lanes of proximal gradient steps
EXACT = 1e-4  # a residual this far within the goal is rounding, and leaves no step to take


class GramPath:
    def __init__(self, problem: Problem) -> None:
        sizes.refuse_beyond(problem.n, "this penalty", "use fewer features")
        self.problem = problem

    def fit(self, lams: np.ndarray, warm: Warm | None = None) -> Iterator[Path]:
        problem = self.problem
        return problem.job.each(
            lambda fold: self._fit_fold(fold, lams, warm),
            range(len(problem.folds)),
            parallel=problem.n > 150 or not problem.reg.entrywise,
        )

    def _fit_fold(self, fold: int, lams: np.ndarray, warm: Warm | None) -> Path:
        problem = self.problem
        scaling, base = problem.cells.scaling(fold), baseline(problem, fold)
        gram, per_lam = problem.cells.gram(fold), 0.5 / problem.cells.weights[fold]
        reg = problem.reg.at(1.0, scaling.scale, scaling.alive)
        solver = Kinked(gram, reg, WIDTH // 2 if warm else WIDTH, problem.job)
        bounded = np.isfinite([reg.lower, reg.upper]) & scaling.alive
        lasso = reg.entrywise and not np.any(getattr(reg, "square", 1)) and not bounded.any()
        lasso &= not reg.clip(0.0).any()

        def fit_target(target: int) -> Path:
            yx, scale = -base.gradient[target, :, 1:], base.gradient_scale[target]
            goal = Goal(scaling.spread, 0.9 * problem.tol * scale, base.unit[target] ** 2)
            before = np.zeros(1), reg.clip(np.zeros((1, *yx.shape)))
            if warm:
                before = warm.lams * per_lam, warm.path.coefs[:, 0] * scaling.scale
            follow = _by_homotopy if solver.exact and lasso else _in_blocks
            theta, settled = follow(solver, reg, yx, goal, lams * per_lam, *before)
            theta = theta[:, None]
            residual = rowwise.residuals(problem, fold, lams, theta, times(theta, gram) - yx)
            optimality = violation(residual, scaling.spread, scale)
            status = status_of(optimality, problem.tol, settled[:, None])
            return Path(*scaling.to_user(theta, base.bias[target]), optimality, status)

        targets = range(problem.targets)
        return join(list(problem.job.each(fit_target, targets, parallel=problem.n > 150)), axis=1)


def _by_homotopy(
    solver: Kinked,
    reg: Regulariser,
    yx: np.ndarray,
    goal: Goal,
    strengths: np.ndarray,
    earlier: np.ndarray,
    thetas: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise ½θGθ − θ·yx + penalty at falling strengths, after `thetas` at `earlier` ones."""
    start, job = (thetas[-1, 0], earlier[-1]), solver.job
    found = homotopy.follow(solver.gram, yx[0], reg.factors, strengths, start, job.advance)[:, None]
    gradient = times(found, solver.gram) - yx
    residual = replace(reg, strength=lift(strengths)).residual(found, gradient, goal.spread)
    settled = violation(residual, goal.spread, goal.residual) <= EXACT
    for i in np.flatnonzero(~settled):
        # If the path has lost its way, the last good fit is the better start.
        lost = i > 0 and not violation(residual[i], goal.spread, goal.residual) < 1e3
        start = np.nan_to_num(found[[i - lost]])
        found[[i]], _, settled[[i]] = _solve(solver, reg, yx, goal, strengths[[i]], start)
    job.advance(len(strengths))
    return found, settled


def _in_blocks(
    solver: Kinked,
    reg: Regulariser,
    yx: np.ndarray,
    goal: Goal,
    strengths: np.ndarray,
    earlier: np.ndarray,
    thetas: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The same for any penalty, each block starting on the line through the last two fits."""
    strengths, done = np.concatenate([earlier, strengths]), len(earlier)
    thetas, settled = sizes.pad(thetas, (len(strengths), *yx.shape)), np.zeros(len(strengths), bool)
    while done < len(strengths):
        last, back = thetas[done - 1], max(done - 2, 0)
        block = slice(done, done + (_lookahead(last) if solver.exact else solver.width))
        gone, due = strengths[back] - strengths[done - 1], strengths[done - 1] - strengths[block]
        ahead = last + lift(np.clip(divide(due, max(gone, 0)), 0, 8)) * (last - thetas[back])
        start = reg.clip(np.where(ahead * last > 0, ahead, 0))
        thetas[block], _, settled[block] = _solve(solver, reg, yx, goal, strengths[block], start)
        solver.job.advance(len(start))
        done = block.stop
    return thetas[len(earlier) :], settled[len(earlier) :]


def _solve(
    solver: Kinked,
    reg: Regulariser,
    yx: np.ndarray,
    goal: Goal,
    strengths: np.ndarray,
    start: np.ndarray,
) -> Point:
    lanes, ones = replace(reg, strength=lift(strengths)), np.ones(len(start))
    goals = Goal(ones[:, None] * goal.spread, ones * goal.residual, ones * goal.variance)
    return solver(lanes, start, times(start, solver.gram) - yx, goals)


def _lookahead(theta: np.ndarray) -> int:
    """Lanes further from their start take more turns, which matters once a turn's solve does."""
    support = np.count_nonzero(theta)
    return 50 if theta.size <= 24 else 8 if support < 24 else 3 if support < 80 else 1
