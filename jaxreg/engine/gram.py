"""Squared loss with a kinked penalty, on each fold's Gram matrix."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxreg.engine import rowwise, sizes
from jaxreg.engine.baseline import baseline
from jaxreg.engine.kinked import Kinked
from jaxreg.engine.problem import Path, Problem, Warm, join
from jaxreg.objective.arrays import lift
from jaxreg.objective.regularisers import Regulariser
from jaxreg.solvers.active_set import BATCHED
from jaxreg.solvers.certificate import Goal, status_of, violation
from jaxreg.solvers.linear import times

WIDTH = 20  # lanes of proximal gradient steps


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

        def fit_target(target: int) -> Path:
            yx, scale = -base.gradient[target, :, 1:], base.gradient_scale[target]
            goal = Goal(scaling.spread, 0.9 * problem.tol * scale, base.unit[target] ** 2)
            before = np.zeros(1), reg.clip(np.zeros((1, *yx.shape)))
            if warm:
                before = warm.lams * per_lam, warm.path.coefs[:, 0] * scaling.scale
            theta, settled = _follow(solver, reg, yx, goal, lams * per_lam, *before)
            theta = theta[:, None]
            residual = rowwise.residuals(problem, fold, lams, theta, times(theta, gram) - yx)
            optimality = violation(residual, scaling.spread, scale)
            status = status_of(optimality, problem.tol, settled[:, None])
            return Path(*scaling.to_user(theta, base.bias[target]), optimality, status)

        targets = range(problem.targets)
        return join(list(problem.job.each(fit_target, targets, parallel=problem.n > 150)), axis=1)


def _follow(
    solver: Kinked,
    reg: Regulariser,
    yx: np.ndarray,
    goal: Goal,
    strengths: np.ndarray,
    earlier: np.ndarray,
    thetas: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise ½θGθ − θ·yx + penalty at falling strengths, after `thetas` at `earlier` ones."""
    strengths, done = np.concatenate([earlier, strengths]), len(earlier)
    thetas, settled = sizes.pad(thetas, (len(strengths), *yx.shape)), np.zeros(len(strengths), bool)
    while done < len(strengths):
        last, back = thetas[done - 1], max(done - 2, 0)
        count = _lookahead(last) if solver.exact else solver.width
        block = slice(done, done + count)
        # The lasso's path is a straight line for as long as its support stands.
        gone, due = strengths[back] - strengths[done - 1], strengths[done - 1] - strengths[block]
        ahead = last + lift(np.clip(due / gone, 0, 8) if gone > 0 else 0 * due) * (last - thetas[back])
        start = reg.clip(np.where(ahead * last > 0, ahead, 0))
        lanes, ones = replace(reg, strength=lift(strengths[block])), np.ones(len(start))
        goals = Goal(ones[:, None] * goal.spread, ones * goal.residual, ones * goal.variance)
        thetas[block], _, settled[block] = solver(lanes, start, times(start, solver.gram) - yx, goals)
        solver.job.advance(len(start))
        done += count
    return thetas[len(earlier) :], settled[len(earlier) :]


def _lookahead(theta: np.ndarray) -> int:
    """Lanes further from their start take more turns, which matters once a turn's solve does."""
    support = np.count_nonzero(theta)
    if theta.size <= BATCHED:
        return 100
    return 8 if support < BATCHED else 3 if support < 100 else 1
