"""A sparse penalty on many features: solve on the likeliest columns, then check them all."""

from collections.abc import Iterator

import numpy as np

from jaxreg.engine import rowwise, sizes
from jaxreg.engine.baseline import baseline
from jaxreg.engine.block import lacks_coupling
from jaxreg.engine.gram import GramPath
from jaxreg.engine.matrix_free import FreeFold
from jaxreg.engine.newton import NewtonPath
from jaxreg.engine.problem import Path, Problem, Warm, join
from jaxreg.engine.screen import Screen
from jaxreg.solvers.certificate import CONVERGED

BLOCK = 10  # values of λ that share a working set


class WorkingSetPath:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def fit(self, lams: np.ndarray) -> Iterator[Path]:
        problem = self.problem
        screen = Screen(problem) if problem.X.in_memory and problem.X.affords_copies else None
        return problem.job.each(
            lambda fold: _Fold(problem, fold, screen).fit(lams),
            range(len(problem.folds)),
            parallel=problem.X.entries > 5 * sizes.THREADED,
        )


class _Fold:
    def __init__(self, problem: Problem, fold: int, screen: Screen | None) -> None:
        self.problem, self.fold, self.screen = problem, fold, screen
        self.base, self.scaling = baseline(problem, fold), problem.cells.scaling(fold)
        self.reg = problem.penalty(fold, problem.strength(fold))
        entry = self._entry(self.base.gradient[0, :, 1:])
        self.top = entry[np.isfinite(entry)].max(initial=0)

    def fit(self, lams: np.ndarray) -> Path:
        warm, blocks = Warm(lams[:1], self.base.as_path()), list[Path]()
        foreseen, held = self.base.gradient[0, :, 1:], self.reg.clip(0.0) != 0
        # Spare columns cost Newton's method more than they cost one Gram matrix.
        done, spare = 0, 100 if self.problem.loss.quadratic else 30 // self.problem.outputs
        while done < len(lams):
            needed = held | warm.path.coefs.any(axis=(0, 1, 2)) | (self.reg.factors == 0)
            count = int(needed.sum())
            block = lams[done : done + self._length(count)]
            entry = np.where(needed, np.inf, self._entry(foreseen))
            columns = _likeliest(entry, count + min(count, 30 * len(block)) + spare)
            while True:
                if (found := self._solve(block, columns, warm)) is None:
                    rest = FreeFold(self.problem, self.fold).fit(lams[done:], warm)
                    return join([*blocks, rest], axis=0)
                path, gradient, missed = found
                good = int(np.append(missed.any(axis=1), True).argmax())
                if good == len(block):
                    break
                # The fits before the first miss stand. The set only grows, so this ends.
                if good:
                    blocks.append(path.at(slice(good)))
                    warm = Warm(block[:good][-2:], path.at(slice(max(good - 2, 0), good)))
                block, done = block[good:], done + good
                self.problem.job.expect(len(block))
                entry = self._entry(gradient[good:]) / block[:, None]
                entry = np.where(missed.any(axis=0), entry.max(axis=0), 0.9 * entry.max(axis=0))
                entry[columns] = 0
                count = min(2 * int(missed.any(axis=0).sum()) + 5, len(columns) + 20)
                columns = np.union1d(columns, _likeliest(entry, count))
            blocks.append(path)
            warm, done = Warm(block[-2:], path.at(slice(-2, None))), done + len(block)
            foreseen = _extrapolate(block, gradient, lams[: done + len(block)][-1])
        return join(blocks, axis=0)

    def _length(self, count: int) -> int:
        """With many features in, Newton's steps are dear, and nearer starts need fewer."""
        if self.problem.loss.quadratic:
            return 2 * BLOCK if self.problem.m < 300 else BLOCK
        return BLOCK if count < 150 else 3

    def _entry(self, gradient: np.ndarray) -> np.ndarray:
        """For each feature, the λ at which this gradient (…, outputs, n) would bring it in."""
        return self.reg.pull(self.reg.feasible(0.0, gradient))[..., 0, :]

    def _solve(
        self, lams: np.ndarray, columns: np.ndarray, warm: Warm
    ) -> tuple[Path, np.ndarray, np.ndarray] | None:
        """The path on these columns, J₀'s gradient on all, and which others each λ needs.

        None if their Hessian is too large, or too nearly singular, to be of use.
        """
        problem, fold = self.problem, self.fold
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
        # Rounding could bring in every column once λ is as small as it.
        if self.screen and lams[-1] > 1e-3 * self.top:
            gradient = self.screen.largest_sums(slopes, self.scaling)
        else:
            gradient = problem.design(fold).sums(slopes)[..., 1:]
        missed = self._entry(gradient) > lams[:, None]
        missed[:, columns] = False
        coefs = np.zeros((*path.intercepts.shape, problem.n))
        coefs[..., columns] = path.coefs
        # With nothing missed, the other columns add nothing to the certificate but its unit.
        unit = baseline(part, 0).gradient_scale / self.base.gradient_scale
        return Path(coefs, path.intercepts, path.optimality * unit, path.status), gradient, missed


def _likeliest(entry: np.ndarray, count: int) -> np.ndarray:
    """About `count` columns that enter first. Equals, such as a group's, stay together."""
    rank = len(entry) - min(count, len(entry))
    chosen = (entry >= np.partition(entry, rank)[rank]) & (entry > 0)
    return np.flatnonzero(chosen) if chosen.any() else np.zeros(1, int)


def _extrapolate(lams: np.ndarray, gradients: np.ndarray, lam: float) -> np.ndarray:
    """The gradient at a smaller λ, along the line through the last few."""
    first = max(len(lams) - 4, 0)
    if first == len(lams) - 1:
        return gradients[-1]
    ahead = min((lam - lams[-1]) / (lams[-1] - lams[first]), 2)
    return gradients[-1] + ahead * (gradients[-1] - gradients[first])
