"""A sparse penalty on many features: solve on the likeliest columns, then check them all."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxreg.engine import rowwise, sizes
from jaxreg.engine.baseline import baseline
from jaxreg.engine.block import lacks_coupling
from jaxreg.engine.gram import GramPath
from jaxreg.engine.matrix_free import FreeFold
from jaxreg.engine.newton import NewtonPath
from jaxreg.engine.problem import Path, Problem, Warm, join
from jaxreg.engine.screen import Screen, foreseen, likeliest
from jaxreg.solvers.certificate import CONVERGED

BLOCK = 10  # values of λ that share a working set


class _Solved(NamedTuple):
    path: Path
    good: int  # fits before the first that needs another column
    pulls: np.ndarray  # each other column's largest
    ahead: np.ndarray  # every column's, foreseen for the next block


class WorkingSetPath:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.screen = problem, Screen(problem)

    def fit(self, lams: np.ndarray) -> Iterator[Path]:
        job, folds = self.problem.job, range(len(self.problem.folds))
        parallel = self.problem.X.entries > 5 * sizes.THREADED
        return job.each(partial(self.fit_fold, lams=lams), folds, parallel=parallel)

    def fit_fold(self, fold: int, lams: np.ndarray, warm: Warm | None = None) -> Path:
        problem, blocks = self.problem, list[Path]()
        ahead = self.screen.pulls_at(fold, warm, lams[0]).max(axis=0)
        warm = warm or Warm(lams[:1], baseline(problem, fold).as_path())
        always = (problem.reg.clip(0.0) != 0) | (problem.reg.factors == 0)
        # Spare columns cost Newton's method more than they cost one Gram matrix.
        done, spare = 0, 100 if problem.loss.quadratic else 30 // problem.outputs
        while done < len(lams):
            needed = always | warm.path.coefs.any(axis=(0, 1, 2))
            count = int(needed.sum())
            block = lams[done : done + self._length(count)]
            beyond = lams[: done + 2 * len(block)][-1]
            count += min(count, 30 * len(block)) + spare
            columns = likeliest(np.where(needed, np.inf, ahead), count)
            while True:
                if (found := self._solve(fold, block, beyond, columns, warm)) is None:
                    rest = FreeFold(problem, fold).fit(lams[done:], warm)
                    return join([*blocks, rest], axis=0)
                path, good, pulls, ahead = found
                if good == len(block):
                    break
                # The fits before the first miss stand. The set only grows, so this ends.
                if good:
                    blocks.append(path.at(slice(good)))
                    warm = Warm.after(block[:good], blocks[-1])
                block, done = block[good:], done + good
                problem.job.expect(len(block))
                count = min(2 * int((pulls > 1).sum()) + 5, len(columns) + 20)
                columns = np.union1d(columns, likeliest(pulls, count))
            blocks.append(path)
            warm, done = Warm.after(block, path), done + len(block)
        return join(blocks, axis=0)

    def _length(self, count: int) -> int:
        """With many features in, Newton's steps are dear, and nearer starts need fewer."""
        if self.problem.loss.quadratic:
            return 2 * BLOCK if self.problem.m < 300 else BLOCK
        return BLOCK if count < 150 else 3

    def _solve(
        self, fold: int, lams: np.ndarray, beyond: float, columns: np.ndarray, warm: Warm
    ) -> _Solved | None:
        """None if these columns' Hessian is too large, or too nearly singular, to be of use."""
        problem = self.problem
        most = sizes.SPARSE_ORDER if problem.X.sparse else sizes.EXACT_ORDER
        if len(columns) > min(4 * problem.m + 300, most):
            return None
        X, reg = problem.X.columns(columns), problem.reg.take(columns)
        part = problem.only_fold(fold, X=X, reg=reg)
        if lacks_coupling(part):
            return None
        method = GramPath(part) if problem.loss.quadratic else NewtonPath(part)
        start = warm.path._replace(coefs=warm.path.coefs[..., columns])
        [path] = method.fit(lams, Warm(warm.lams, start))
        if (path.status != CONVERGED).any():
            return None

        eta = rowwise.predictors(part, np.arange(len(problem.y)), path)
        slopes = rowwise.weighted_slopes(problem, fold, eta)[:, 0]
        slopes = np.concatenate([slopes, [foreseen(lams, slopes, beyond)]])
        [pulls] = self.screen.pulls([fold], slopes[None], np.append(lams, beyond)[None])
        ahead, pulls = pulls[-1].max(axis=0), pulls[:-1]
        pulls[..., columns] = 0
        good = int(np.append(pulls.max(axis=(1, 2)) > 1, True).argmax())
        coefs = np.zeros((*path.intercepts.shape, problem.n))
        coefs[..., columns] = path.coefs
        # With nothing missed, the other columns add nothing to the certificate but its unit.
        unit = baseline(part, 0).gradient_scale / baseline(problem, fold).gradient_scale
        path = Path(coefs, path.intercepts, path.optimality * unit, path.status)
        return _Solved(path, good, pulls.max(axis=(0, 1)), ahead)
