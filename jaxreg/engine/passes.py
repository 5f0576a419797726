"""X on the device in chunks, and the passes over it that Newton's method makes."""

from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxreg.design import rows as sums
from jaxreg.design.rows import Rows, View
from jaxreg.engine import rowwise, sizes
from jaxreg.engine.problem import Problem
from jaxreg.objective.losses import AbstractLoss


class Passes:
    """One copy of X, centred and scaled once, serves all of `folds`."""

    def __init__(self, problem: Problem, folds: range, size: int) -> None:
        self.problem, self.folds, self.size = problem, folds, size
        scalings = [problem.cells.scaling(fold) for fold in folds]
        centres = np.array([scaling.centre for scaling in scalings])
        spreads = np.array([scaling.spread * scaling.scale for scaling in scalings])
        # The centre of the fold that varies least is near every fold's, in that fold's own units.
        calmest = np.where(spreads > 0, spreads, np.inf).argmin(axis=0)
        self._centre = centres[calmest, np.arange(problem.n)]
        self._scale = np.where(spreads.any(axis=0), spreads.max(axis=0), 1)
        self._shifts = sizes.pad((centres - self._centre) / self._scale, (size,))
        self._gains = sizes.pad(np.array([s.gain for s in scalings]) * self._scale, (size,))

    def views(self, positions: Any) -> View:
        """For lanes of the folds at these positions in `folds`."""
        return View(positions, self._shifts[positions], self._gains[positions])

    def loss_and_gradient(
        self, views: View, thetas: Any, *, coarse: bool, valued: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        loss = self.problem.loss
        parts = [
            sums.loss_and_gradient(chunk, loss, views, thetas, valued=valued)
            for chunk in self._chunks(coarse)
        ]
        values, gradients = zip(*parts, strict=True)
        return sum(map(np.asarray, values)), sum(map(np.asarray, gradients))  # type: ignore[return-value]

    def hessian(
        self,
        loss: AbstractLoss,
        view: View,
        theta: np.ndarray,
        floor: float,
        *,
        coarse: bool,
        coupled: bool,
    ) -> np.ndarray:
        total: Any = 0
        for chunk in self._chunks(coarse):
            self.problem.job.advance()
            total += np.asarray(sums.hessian(chunk, loss, view, theta, floor, coupled=coupled))
        return total

    def _chunks(self, coarse: bool) -> list[Rows]:
        return self._coarse if coarse else self._exact

    @cached_property
    def _exact(self) -> list[Rows]:
        problem = self.problem
        shares = np.array([problem.shares(fold) for fold in self.folds])
        used = np.flatnonzero(shares.any(axis=0))
        most = max(sizes.CHUNK // 2 // max(self.size, 64), 1024) if problem.job.serial else 2**18
        pieces = sizes.slices(len(used), most)
        length = sizes.padded(pieces[0].stop, steps=4 if len(pieces) == 1 else 16)

        def chunk(piece: slice) -> Rows:
            rows, count = np.resize(used[piece], length), piece.stop - piece.start
            X = np.asarray(problem.X[rows], np.float64)
            X -= self._centre
            X /= self._scale
            y, offset = (rowwise.rows_last(part, rows)[0] for part in (problem.y, problem.offset))
            weights = sizes.pad(shares[:, rows[:count]], (length,))
            return jax.device_put(Rows(sizes.pad(X, (self.size,)), y, offset, weights))

        return list(problem.job.each(chunk, pieces))

    @cached_property
    def _coarse(self) -> list[Rows]:
        return [_to_float32(chunk) for chunk in self._exact]


@jax.jit
def _to_float32(rows: Rows) -> Rows:
    return Rows(*(part.astype(np.float32) for part in rows))
