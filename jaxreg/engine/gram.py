"""Squared loss with a kinked penalty, on each fold's Gram matrix."""

from collections.abc import Iterator

import numpy as np

from jaxreg.engine import rowwise, sizes
from jaxreg.engine.baseline import baseline
from jaxreg.engine.kinked import Kinked
from jaxreg.engine.problem import Path, Problem, join
from jaxreg.solvers.certificate import status_of, violation
from jaxreg.solvers.quadratic import Goal, Trail


class GramPath:
    def __init__(self, problem: Problem, size: int | None = None) -> None:
        sizes.refuse_beyond(problem.n, "this penalty", "use fewer features")
        self.problem, self.size = problem, size or sizes.padded(problem.n)

    def fit(self, lams: np.ndarray, warm: tuple[np.ndarray, Path] | None = None) -> Iterator[Path]:
        """`warm` is the end of the path so far, for a problem of one fold and one target."""
        folds = range(len(self.problem.folds))
        return self.problem.job.each(lambda fold: self._fit_fold(fold, lams, warm), folds)

    def _fit_fold(self, fold: int, lams: np.ndarray, warm: tuple[np.ndarray, Path] | None) -> Path:
        problem, size, n = self.problem, self.size, self.problem.n
        scaling, base = problem.cells.scaling(fold), baseline(problem, fold)
        gram, yx = problem.cells.gram(fold), -base.gradient[..., 1:]
        reg = problem.reg.at(1.0, scaling.scale, scaling.alive)
        solver, per_lam = Kinked(gram, reg, size, problem.job), 0.5 / problem.cells.weights[fold]
        # Short blocks let Ctrl-C in, and start a batch of lanes near their solutions.
        block = 100 if solver.serial and size <= 128 else 10

        def follow(target: int) -> Path:
            allowed = 0.9 * problem.tol * base.gradient_scale[target]
            goal = Goal(scaling.spread, allowed, base.unit[target] ** 2)
            trail = Trail(np.zeros((2, problem.outputs, n)), np.zeros(2))
            if warm:
                trail = Trail(warm[1].coefs[[-1, 0], 0] * scaling.scale, warm[0][[-1, 0]] * per_lam)
            theta, settled = solver.path(yx[target], lams * per_lam, goal, trail, block)
            theta = theta[:, None]
            gradient = (theta.reshape(-1, n) @ gram).reshape(theta.shape) - yx[target]
            residual = rowwise.residuals(problem, fold, lams, theta, gradient)
            optimality = violation(residual, scaling.spread, base.gradient_scale[target])
            status = status_of(optimality, problem.tol, settled[:, None])
            return Path(*scaling.to_user(theta, base.bias[target]), optimality, status)

        return join(list(problem.job.each(follow, range(problem.targets))), axis=1)
