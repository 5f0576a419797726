"""A sparse penalty on wide data: solve on the likeliest columns, then check them all."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxreg.engine import rowwise, sizes
from jaxreg.engine.baseline import baseline
from jaxreg.engine.gram import GramPath
from jaxreg.engine.newton import NewtonPath
from jaxreg.engine.problem import Path, Problem, join
from jaxreg.solvers.certificate import CONVERGED, status_of

BLOCK = 10  # values of λ that share a working set


def capacity(problem: Problem) -> int:
    """The columns to compile for. A lasso keeps no more features than it has rows."""
    return sizes.padded(min(5 * len(problem.folds[0]) // 4 + 32, 1024), steps=4)


class WorkingSetPath:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def fit(self, lams: np.ndarray) -> Iterator[Path]:
        folds = range(len(self.problem.folds))
        return self.problem.job.each(lambda fold: self._fit_fold(fold, lams), folds)

    def _fit_fold(self, fold: int, lams: np.ndarray) -> Path:
        problem, base = self.problem, baseline(self.problem, fold)
        scaling = problem.cells.scaling(fold)
        reg = problem.reg.at(0.5 / problem.cells.weights[fold], scaling.scale, scaling.alive)

        def entry(gradient: np.ndarray) -> np.ndarray:
            """For each feature, the λ at which this gradient would bring it in."""
            idle = replace(reg, strength=0.0)
            return reg.pull(idle.residual(0 * gradient, gradient, scaling.spread))[0]

        warm, blocks = (lams[:1], base.as_path()), []
        foreseen, size = base.gradient[0, :, 1:], capacity(problem)
        for first in range(0, len(lams), BLOCK):
            block = lams[first : first + BLOCK]
            needed = warm[1].coefs.any(axis=(0, 1, 2)) | (reg.clip(0.0) != 0)
            urgency = entry(foreseen)
            while True:
                count = needed.sum()
                while count + min(count // 8, 32) > size:
                    size = sizes.padded(min(2 * size, problem.n), steps=4)
                    if size >= problem.n:
                        break
                wanted = min(size, count + max(count // 3, 48))
                columns = _likeliest(np.where(needed, np.inf, urgency), wanted, size)
                path, gradient = self._solve(fold, block, columns, size, warm)
                theta = path.coefs * scaling.scale
                residual = rowwise.residuals(problem, fold, block, theta, gradient[..., 1:])
                optimality = rowwise.optimality(
                    problem, fold, residual, gradient, base.gradient_scale
                )
                residual[..., columns] = 0
                missed = abs(residual) > problem.tol * base.gradient_scale * scaling.spread
                missed = missed[path.status[:, 0] == CONVERGED].any(axis=(0, 1, 2))
                if not missed.any():
                    break
                problem.job.expect(len(block))
                held = path.coefs.any(axis=(0, 1, 2))
                urgency = np.max([entry(g[0, :, 1:]) / lam for g, lam in zip(gradient, block)], 0)
                # The set only grows within a block, so this ends.
                needed |= held
                needed[_likeliest(np.where(missed, urgency, 0), max(held.sum(), 16))] = (
                    True
                )
            status = np.maximum(path.status, status_of(optimality, problem.tol, True))
            blocks.append(path._replace(optimality=optimality, status=status))
            warm = block[-2:], path.at(slice(-2, None))
            foreseen = _extrapolate(block, gradient[:, 0, :, 1:], lams[: first + 2 * BLOCK][-1])
        return join(blocks, axis=0)

    def _solve(
        self,
        fold: int,
        lams: np.ndarray,
        columns: np.ndarray,
        size: int,
        warm: tuple[np.ndarray, Path],
    ) -> tuple[Path, np.ndarray]:
        """The path on these columns, and J₀'s gradient on all of them."""
        problem = self.problem
        sizes.refuse_beyond(size, "a fit with this many non-zero coefficients", "raise λ")
        part = problem.only_fold(fold, X=problem.X[:, columns], reg=problem.reg.take(columns))
        method = GramPath(part, size) if problem.loss.quadratic else NewtonPath(part, size)
        [path] = method.fit(lams, (warm[0], warm[1]._replace(coefs=warm[1].coefs[..., columns])))
        eta = rowwise.predictors(part, np.arange(len(problem.y)), path)
        coefs = np.zeros((*path.intercepts.shape, problem.n))
        coefs[..., columns] = path.coefs
        return path._replace(coefs=coefs), rowwise.gradients(problem, fold, eta)


def _likeliest(urgency: np.ndarray, count: int, most: float = np.inf) -> np.ndarray:
    """About `count` of the most urgent columns. Equals, such as a group's, stay together."""
    cut = -np.partition(-urgency, min(count, len(urgency)) - 1)[min(count, len(urgency)) - 1]
    chosen = (urgency >= cut) & (urgency > 0)
    if chosen.sum() > most:
        chosen = urgency > cut
    return np.flatnonzero(chosen) if chosen.any() else np.zeros(1, int)


def _extrapolate(lams: np.ndarray, gradients: np.ndarray, lam: float) -> np.ndarray:
    """The gradient at a smaller λ, along the line through the last few."""
    first = max(len(lams) - 5, 0)
    if first == len(lams) - 1:
        return gradients[-1]
    ahead = (lam - lams[-1]) / (lams[-1] - lams[first])
    return gradients[-1] + 0.5 * min(ahead, 2) * (gradients[-1] - gradients[first])
