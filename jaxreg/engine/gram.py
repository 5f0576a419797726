"""Squared loss with a kinked penalty, on each fold's Gram matrix."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxreg.engine import rowwise, sizes
from jaxreg.engine.baseline import baseline
from jaxreg.engine.problem import Path, Problem, join
from jaxreg.solvers.certificate import status_of, violation
from jaxreg.solvers.quadratic import Goal, Trail, follow_path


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
        on_device = jax.device_put(sizes.pad(gram, (size, size)))
        reg = problem.reg.at(1.0, scaling.scale, scaling.alive).padded(size)
        to_strength = 1 / (2 * problem.cells.weights[fold])
        # Short blocks let Ctrl-C in, and start a batch of lanes near their solutions.
        block = 10 if warm or size > 128 or not (problem.job.serial and reg.entrywise) else 100

        def follow(target: int) -> Path:
            allowed = 0.9 * problem.tol * base.gradient_scale[target]
            goal = Goal(sizes.pad(scaling.spread, (size,)), allowed, base.unit[target] ** 2)
            trail = Trail(np.zeros((2, problem.outputs, size)), np.zeros(2))
            if warm:
                last = sizes.pad(warm[1].coefs[[-1, 0], 0] * scaling.scale, (size,))
                trail = Trail(last, warm[0][[-1, 0]] * to_strength)
            pull, ends = sizes.pad(yx[target], (size,)), []
            for first in range(0, len(lams), block):
                strengths = lams[np.minimum(first + np.arange(block), len(lams) - 1)] * to_strength
                serial = problem.job.serial and reg.entrywise
                end = follow_path(on_device, pull, reg, strengths, goal, trail, serial=serial)
                ends.append(tuple(map(np.asarray, end)))
                trail = Trail(ends[-1][0][[-1, -2]], strengths[[-1, -2]])
                problem.job.advance(min(block, len(lams) - first))
            theta, settled = (
                np.concatenate(parts)[: len(lams)] for parts in zip(*ends, strict=True)
            )
            theta = theta[:, None, :, :n]
            gradient = (theta.reshape(-1, n) @ gram).reshape(theta.shape) - yx[target]
            residual = rowwise.residuals(problem, fold, lams, theta, gradient)
            optimality = violation(residual, scaling.spread, base.gradient_scale[target])
            status = status_of(optimality, problem.tol, settled[:, None])
            return Path(*scaling.to_user(theta, base.bias[target]), optimality, status)

        return join(list(problem.job.each(follow, range(problem.targets))), axis=1)
