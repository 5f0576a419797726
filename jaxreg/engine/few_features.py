"""The top of an L1 path on many features, for any loss: as far as each fit uses few of them.

A fold solves a few values of λ on the coefficients that are in or about to enter, and keeps those
fits that need no other. Folds take their steps together, for alone each would be mostly overhead.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from jaxreg.engine import rowwise, sizes
from jaxreg.engine.baseline import baseline
from jaxreg.engine.block import has_own_hessians
from jaxreg.engine.gathered import Gathered
from jaxreg.engine.matrix_free import MatrixFreePath
from jaxreg.engine.problem import Path, Problem, Warm, join
from jaxreg.engine.screen import Screen, foreseen, likeliest
from jaxreg.engine.working_set import WorkingSetPath
from jaxreg.objective.arrays import divide
from jaxreg.solvers.certificate import CONVERGED

WIDTH = 4  # values of λ in a block
SPAN = 0.25  # the most that log λ falls within one
NEAR_ENTRY, SPARE = 0.98, 10  # the pull from which coefficients join it, and how many more do
FAR_OUT = 0.7  # the pull below which none does
MOST_ROWS = 16_000  # beyond which it would hand over too soon to pay
MOST_SLOTS = 800  # coefficients in a lane, for the sake of the Hessians' memory
# Products in one Hessian: from which threads pay, and from which the other methods are faster.
HEAVY, MOST_WORK, MOST_SPARSE_WORK = 2e7, 1e9, 5e7


def suits(problem: Problem, *, whole: bool) -> bool:
    """`whole`: only if it can take every feature, for the other method would fit folds together."""
    X, m, k = problem.X, len(problem.y), problem.outputs
    at_hand = X.in_memory or (X.sparse and not problem.job.hosts.many)
    curvatures = WIDTH * min(len(problem.folds), sizes.MOST_FOLDS) * k**2 * m
    has_room = m <= MOST_ROWS and curvatures <= 4 * sizes.CHUNK
    if not (at_hand and has_room and problem.reg.entrywise) or has_own_hessians(problem):
        return False
    return not whole or (not X.sparse and m * (k * (1 + problem.n)) ** 2 < MOST_WORK / 5)


class FewFeatures:
    """`rest` takes each fold on from where this method leaves it."""

    def __init__(self, rest: WorkingSetPath | MatrixFreePath) -> None:
        self.problem, self.rest = rest.problem, rest.fit_fold
        self.screen = rest.screen if isinstance(rest, WorkingSetPath) else Screen(rest.problem)

    def fit(self, lams: np.ndarray) -> Iterator[Path]:
        problem, job = self.problem, self.problem.job
        most = MOST_SPARSE_WORK if problem.X.sparse else MOST_WORK
        for piece in sizes.slices(len(problem.folds), sizes.MOST_FOLDS):
            folds = range(piece.start, piece.stop)
            walks = [_Walk(self.screen, fold, lams) for fold in folds]
            advance = partial(self._advance, rowwise.Losses(problem, folds, WIDTH * len(folds)))
            advance(walks, most=HEAVY)
            shares = [walks[first :: job.cores] for first in range(min(job.cores, len(walks)))]
            list(job.each(partial(advance, most=most), shares))
            yield from job.each(self._finish, walks)

    def _advance(self, losses: rowwise.Losses, walks: list["_Walk"], most: float) -> None:
        while walks := [walk for walk in walks if walk.goes_on(most)]:
            # A short block is filled up with its last λ.
            filled = np.array([np.minimum(range(WIDTH), len(walk.block) - 1) for walk in walks])
            lams = np.array([walk.block[own] for walk, own in zip(walks, filled, strict=True)])
            folds, chosen = [walk.fold for walk in walks], [walk.chosen for walk in walks]
            starts = [walk.starts(own) for walk, own in zip(walks, lams, strict=True)]
            ends = Gathered(losses, folds, chosen, lams).solve(starts)
            slopes = np.take_along_axis(ends.slopes, filled[..., None, None], axis=1)
            ahead = [walk.look_ahead(own[-1]) for walk, own in zip(walks, slopes, strict=True)]
            slopes = np.concatenate([slopes, np.array(ahead)[:, None]], axis=1)
            lams = np.column_stack([lams, [walk.beyond for walk in walks]])
            for i, pulls in enumerate(self.screen.pulls(folds, slopes, lams)):
                walks[i].keep(ends.thetas[i], ends.optimality[i], ends.converged[i], pulls)

    def _finish(self, walk: "_Walk") -> Path:
        done, lams = walk.done, walk.grid
        if not done:
            return self.rest(walk.fold, lams, None)
        top = walk.path()
        if done == len(lams):
            return top
        warm = Warm.after(lams[:done], top)
        return join([top, self.rest(walk.fold, lams[done:], warm)], axis=0)


class _Walk:
    """One fold's way down the grid. θ is flat here: (outputs, 1 + n) in one row."""

    def __init__(self, screen: Screen, fold: int, grid: np.ndarray) -> None:
        self.problem = problem = screen.problem
        self.fold, self.grid, self.done, self.lost = fold, grid, 0, False
        base, reg = baseline(problem, fold), problem.penalty(fold, 1.0)
        origin = np.column_stack([base.bias[0], np.tile(reg.clip(0.0), (problem.outputs, 1))])
        self.always = (origin != 0) | np.append(True, reg.factors == 0)
        self.recent = [(grid[0], origin.ravel())]  # the last two fits, each with its λ
        self.last_end: tuple[float, np.ndarray] | None = None  # a block's last λ, and its slopes
        self.kept: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # places, θ, optimality
        self._next_block()
        self._choose(self.always, screen.pulls_at(fold, None, self.block[-1]))

    def goes_on(self, most_work: float) -> bool:
        m, outputs = len(self.problem.y), len(self.chosen)
        size = outputs * self.chosen.sum(axis=1).max()
        has_room = size <= MOST_SLOTS and m * size <= sizes.CHUNK
        pays = m * size**2 <= most_work and size <= 2 * outputs * m + 100
        return self.done < len(self.grid) and has_room and pays and not self.lost

    def starts(self, lams: np.ndarray) -> np.ndarray:
        """On the line through the last two fits, but not across zero."""
        (earlier, before), (lam, last) = self.recent[0], self.recent[-1]
        ahead = np.clip(divide(np.log(lams / lam), np.log(lam / earlier)), 0, 5)
        before, last = before[self.places], last[self.places]
        starts = last + ahead[:, None] * (last - before)
        return np.where((starts * last > 0) | self.always.ravel()[self.places], starts, 0)

    def look_ahead(self, slopes: np.ndarray) -> np.ndarray:
        """Take in J₀'s gradient in η at this block's end, and foresee it at the next one's."""
        lam, earlier = self.last_end or (self.block[-1], slopes)
        self.last_end = self.block[-1], slopes
        return foreseen(np.array([lam, self.block[-1]]), np.array([earlier, slopes]), self.beyond)

    def keep(
        self, thetas: np.ndarray, optimality: np.ndarray, converged: np.ndarray, pulls: np.ndarray
    ) -> None:
        """The fits before the first that fails or needs other coefficients."""
        count, outside = len(self.block), ~self.chosen[:, 1:]
        missed = ((pulls[:count] > 1) & outside).any(axis=(1, 2))
        good = int(np.append(missed | ~converged[:count], True).argmax())
        self.kept.append((self.places, thetas[:good], optimality[:good]))
        self.problem.job.advance(good)
        self.done, self.lost = self.done + good, not converged[:count].all()
        if self.lost or self.done == len(self.grid):
            return
        # With no fit to keep, the first is still the best start for a second try.
        for i in range(max(good - 2, 0), max(good, 1)):
            theta = np.zeros(self.chosen.size)
            theta[self.places] = thetas[i]
            self.recent = [*(self.recent[-1:] if good else ()), (self.block[i], theta)]
        inside, tried = self.recent[-1][1].reshape(self.chosen.shape) != 0, len(self.places)
        self._next_block()
        needed = self.always | inside if good else self.chosen
        self._choose(needed, pulls[min(good, count - 1) :].max(axis=0))
        self.lost = not good and len(self.places) == tried

    def path(self) -> Path:
        problem, shape = self.problem, (self.done, 1, *self.chosen.shape)
        places = np.unique(np.concatenate([part[0] for part in self.kept]) % shape[-1])
        thetas, row = np.zeros((self.done, problem.outputs, len(places))), 0
        for own, values, _ in self.kept:
            outputs, own = np.divmod(own, shape[-1])
            thetas[row : row + len(values), outputs, np.searchsorted(places, own)] = values
            row += len(values)
        columns, coefs = places[1:] - 1, np.zeros((*shape[:-1], problem.n))
        scaling, reg = problem.cells.scaling(self.fold), problem.penalty(self.fold, 1.0)
        coefs[..., columns], intercepts = scaling.take(columns).reported(
            thetas[:, None], reg.take(columns), problem.loss
        )
        optimality = np.concatenate([part[2] for part in self.kept])[:, None]
        return Path(coefs, intercepts, optimality, np.full(optimality.shape, CONVERGED))

    def _next_block(self) -> None:
        lams = self.grid[self.done : self.done + WIDTH]
        self.block = lams[lams >= lams[0] * np.exp(-SPAN)]
        self.beyond = self.grid[: self.done + 2 * len(self.block)][-1]  # about the next one's end

    def _choose(self, needed: np.ndarray, pulls: np.ndarray) -> None:
        self.chosen = needed.copy()
        outputs, columns = np.nonzero((pulls > FAR_OUT) & ~needed[:, 1:])
        if len(pulls := pulls[outputs, columns]):
            # Of many correlated features that are pulled, few will enter.
            count = min((pulls > NEAR_ENTRY).sum() + SPARE, 30 + needed.sum())
            first = likeliest(pulls, int(count))
            self.chosen[outputs[first], 1 + columns[first]] = True
        self.places = np.flatnonzero(self.chosen)
