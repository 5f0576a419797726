"""A quick, safe check of the coefficients outside a working set."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreg.engine import rowwise, sizes
from jaxreg.engine.baseline import baseline
from jaxreg.engine.problem import Problem, Warm
from jaxreg.objective.arrays import divide
from jaxreg.objective.regularisers import Regulariser

ERROR = 32 * np.finfo(np.float32).eps  # of a product of unit vectors, with much to spare
BLUR = 0.01  # of a typical pull. More than this would bring in columns for nothing
TILE = 64  # columns. BLAS multiplies a few rows by such tiles without first repacking them


class _Fold(NamedTuple):
    per_hold: np.ndarray  # the pull of a unit gradient; 0 where there is no penalty
    # With a copy of X:
    gains: Any = None  # from its columns to z
    shifts: Any = None  # how far the fold's centre is from its own, in its units
    blur: float = np.inf  # of a typical pull, from slopes of unit length


class Screen:
    """A coefficient's *pull* is its gradient over what the penalty holds: it is zero up to 1.

    Where there is room, a float32 copy of X gives pulls, raised by all that rounding could hide.
    """

    def __init__(self, problem: Problem) -> None:
        moments, reg = problem.cells.diagonal(0), problem.reg
        self.problem, self.centre = problem, moments.x_mean * problem.intercept
        size = (moments.x_squares / moments.weight + (moments.x_mean - self.centre) ** 2) ** 0.5
        self.size, self.errors = np.where(size > 0, size, 1), np.zeros(problem.n)
        self.one_sided = (((reg.lower >= 0) | (reg.upper <= 0)) & ~reg.excluded).any()
        self.copy = self._copy() if problem.X.in_memory and problem.X.affords_copies else None
        self._known: dict[int, _Fold] = {}

    def pulls(
        self, folds: Sequence[int], slopes: np.ndarray, lams: np.ndarray
    ) -> Iterator[np.ndarray]:
        """For each fold, (L, outputs or 1, n) from J₀'s gradients in η: (folds, L, outputs, m)."""
        slopes, parts = slopes / lams[..., None, None], [self._fold(fold) for fold in folds]
        norms = np.linalg.norm(slopes, axis=-1).max(axis=(1, 2))
        if not (norms * [part.blur for part in parts] < BLUR).all():
            for fold, own in zip(folds, slopes, strict=True):
                yield self._from_sums(fold, self.problem.design(fold).sums(own)[..., 1:])
            return
        slopes = divide(slopes, norms[:, None, None, None])
        for i, sums in enumerate(self._times(slopes.astype(np.float32))):
            margin = self.errors + abs(slopes[i].sum(axis=-1)).max() * parts[i].shifts
            yield self._from_sums(folds[i], sums, margin, parts[i].gains * norms[i])

    def pulls_at(self, fold: int, warm: Warm | None, lam: float) -> np.ndarray:
        """Of the last fit, or else of the bias-only model, if λ fell to this."""
        problem = self.problem
        if warm is None:
            return self._from_sums(fold, baseline(problem, fold).gradient[0, :, 1:] / lam)
        eta = rowwise.predictors(problem, np.arange(len(problem.y)), warm.path.at([-1]))
        slopes = rowwise.weighted_slopes(problem, fold, eta)
        return next(self.pulls([fold], slopes, np.array([[lam]])))[0]

    def _from_sums(
        self, fold: int, sums: np.ndarray, margin: np.ndarray | None = None, unit: Any = 1.0
    ) -> np.ndarray:
        """Where the gradient over λ is `unit` times these sums, which are used up."""
        np.abs(self._penalty(fold).feasible(0.0, sums) if self.one_sided else sums, out=sums)
        if margin is not None:
            sums += margin.astype(sums.dtype)
        if not self.problem.reg.entrywise:
            return self._penalty(fold).pull(sums * unit)
        return np.multiply(sums, (unit * self._fold(fold).per_hold).astype(sums.dtype), out=sums)

    def _fold(self, fold: int) -> _Fold:
        if len(self._known) > 4 * self.problem.job.cores + sizes.MOST_FOLDS:
            self._known = {}
        if (known := self._known.get(fold)) is None:
            per_hold = self._penalty(fold).pull(np.ones((1, self.problem.n)))[0]
            known = _Fold(np.nan_to_num(per_hold, posinf=0))
            if self.copy is not None:
                scaling = self.problem.cells.scaling(fold)
                gains, apart = self.size * scaling.gain, abs(self.centre - scaling.centre)
                blur = float(np.median(self.errors * gains * known.per_hold))
                known = _Fold(known.per_hold, gains, apart / self.size, blur)
            self._known[fold] = known
        return known

    def _penalty(self, fold: int) -> Regulariser:
        """At λ = 1."""
        return self.problem.penalty(fold, self.problem.strength(fold))

    def _times(self, slopes: np.ndarray) -> np.ndarray:
        assert self.copy is not None
        flat = slopes.reshape(-1, slopes.shape[-1])
        found = np.empty((len(flat), len(self.copy), TILE), np.float32)
        np.matmul(flat, self.copy, out=found.swapaxes(0, 1))
        return found.reshape(*slopes.shape[:-1], -1)[..., : self.problem.n]

    def _copy(self) -> np.ndarray:
        """(tiles, m, TILE), centred and scaled."""
        problem, rows = self.problem, self.problem.folds[0]  # they hold every fold's
        tiles = -(-problem.n // TILE)
        copy = np.zeros((tiles, len(problem.y), TILE), np.float32)

        def fill(piece: slice) -> np.ndarray:
            block = (problem.X.values[rows[piece]] - self.centre) / self.size
            short = sizes.pad(block.astype(np.float32), (tiles * TILE,))
            copy.swapaxes(0, 1)[rows[piece]] = short.reshape(-1, tiles, TILE)
            return np.einsum("ij,ij->j", block, block)

        pieces = sizes.row_slices(len(rows), 16 * problem.n)
        self.errors = ERROR * np.sqrt(sum(problem.job.each(fill, pieces)))
        return copy


def foreseen(lams: np.ndarray, slopes: np.ndarray, lam: float) -> np.ndarray:
    """The slopes at a smaller λ, along the line through the last few."""
    first = max(len(lams) - 4, 0)
    ahead = min(divide(lam - lams[-1], lams[-1] - lams[first]), 2)
    return slopes[-1] + ahead * (slopes[-1] - slopes[first])


def likeliest(pulls: np.ndarray, count: int) -> np.ndarray:
    """About `count` of the largest, as indices. Equals, such as a group's, stay together."""
    rank = len(pulls) - min(count, len(pulls))
    chosen = (pulls >= np.partition(pulls, rank)[rank]) & (pulls > 0)
    return np.flatnonzero(chosen) if chosen.any() else np.zeros(1, int)
