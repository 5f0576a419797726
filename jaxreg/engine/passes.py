"""X in chunks where the work is done, and the passes over it that Newton's method makes."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxreg.design import rows as sums
from jaxreg.design.rows import Targets
from jaxreg.engine import rowwise, sizes
from jaxreg.engine.lazy import lazy
from jaxreg.engine.problem import Problem
from jaxreg.objective.losses import AbstractLoss
from jaxreg.solvers.linear import times

Chunk = tuple[Any, Targets]

_compiled_gradient = jax.jit(sums.loss_and_gradient)
_compiled_hessian = jax.jit(sums.hessian, static_argnames="form")


class Passes:
    """One copy of X, centred and scaled once, serves all of `folds`.

    A lane names its fold by position among those. The fold's own centre and scale go on θ.
    Lanes are padded to one of two `widths`, so that little is compiled.
    """

    def __init__(self, problem: Problem, folds: range, widths: tuple[int, int]) -> None:
        self.problem, self.folds, self.widths = problem, folds, widths
        scalings = [problem.cells.scaling(fold) for fold in folds]
        centres = np.array([scaling.centre for scaling in scalings])
        spreads = np.array([scaling.spread * scaling.scale for scaling in scalings])
        # The centre of the fold that varies least is near every fold's, in that fold's own units.
        calmest = np.where(spreads > 0, spreads, np.inf).argmin(axis=0)
        self._centre = centres[calmest, np.arange(problem.n)]
        self._scale = np.where(spreads.any(axis=0), spreads.max(axis=0), 1)
        gains = np.array([scaling.gain for scaling in scalings])
        # A fold's [1 z] is the copy's [1 x]·gains, less shifts.
        self._gains = np.insert(gains * self._scale, 0, 1, axis=1)[:, None]
        self._shifts = np.insert((centres - self._centre) * gains, 0, 0, axis=1)[:, None]

    def loss_and_gradient(
        self, positions: np.ndarray, thetas: np.ndarray, *, coarse: bool, valued: bool
    ) -> tuple[np.ndarray | None, np.ndarray]:
        """In float32 if `coarse`, and with J₀ only if `valued`."""
        on_cpu, count = self.problem.job.on_cpu, len(thetas)
        width = self.widths[count > self.widths[0]]
        shared, folds = self._shared(positions, thetas, coarse), sizes.pad(positions, (width,))
        if not on_cpu:
            shared = sizes.pad(shared, (width, *shared.shape[1:]))
        work = sums.loss_and_gradient if on_cpu else _compiled_gradient
        losses, gradients = self._sum(
            lambda chunk: work(*chunk, self.problem.loss, folds, shared, valued=valued), coarse
        )
        return losses[:count] if valued else None, self._own(positions, gradients[:count])

    def hessian(
        self,
        loss: AbstractLoss,
        position: int,
        theta: np.ndarray,
        caution: np.ndarray,
        *,
        coarse: bool,
        form: str,
    ) -> np.ndarray:
        shared = self._shared(position, theta, coarse)
        work = sums.hessian if self.problem.job.on_cpu else _compiled_hessian
        [total] = self._sum(
            lambda chunk: [work(*chunk, loss, int(position), shared, caution, form=form)],
            coarse,
        )
        gains, shifts = self._gains[position, 0], self._shifts[position, 0]
        for _ in range(2):  # the map on both sides, in place, since this may be large
            first = total[..., :1] * shifts
            total *= gains
            total -= first
            total = total.transpose(2, 3, 0, 1)
        return total

    def hessians(
        self, positions: np.ndarray, thetas: np.ndarray, cautions: np.ndarray
    ) -> np.ndarray:
        """Every lane's own, for a problem so small that one chunk holds it."""
        [(X, targets)], (count, k, size) = self._exact, thetas.shape
        width = self.widths[count > self.widths[0]]
        eta = sizes.pad(times(self._shared(positions, thetas, False), X.T), (width, k, len(X)))
        folds, cautions = sizes.pad(positions, (width,)), sizes.pad(cautions, (width,))
        bends = np.asarray(sums.lane_bends(eta, targets, self.problem.loss, folds, cautions))[
            :count
        ]
        hessians = np.empty((count, k, k, size, size))
        for position in np.unique(positions):
            own = positions == position
            hessians[own] = times(bends[own], self._squares[position]).reshape(-1, k, k, size, size)
        return hessians.swapaxes(2, 3)

    @lazy
    def _squares(self) -> np.ndarray:
        """For each fold, every row's [1 z]ᵀ[1 z]."""
        Z = self._own(np.arange(len(self.folds)), self._exact[0][0])
        return (Z[..., None] * Z[..., None, :]).reshape(*Z.shape[:2], -1)

    def _shared(self, positions: Any, thetas: np.ndarray, coarse: bool) -> np.ndarray:
        """From the lanes' own coordinates to the copy's."""
        shared = thetas * self._gains[positions]
        shared[..., 0] -= (thetas * self._shifts[positions]).sum(axis=-1)
        return shared.astype(np.float32) if coarse else shared

    def _own(self, positions: Any, gradients: np.ndarray) -> np.ndarray:
        """The transpose of that map."""
        return gradients * self._gains[positions] - gradients[..., :1] * self._shifts[positions]

    def _sum(self, work: Callable[[Chunk], Any], coarse: bool) -> list[np.ndarray]:
        job, totals = self.problem.job, list[np.ndarray]()
        job.advance()
        for parts in job.each(work, self._coarse if coarse else self._exact, parallel=job.on_cpu):
            totals = totals or [np.zeros(part.shape) for part in parts]
            for total, part in zip(totals, parts, strict=True):
                total += np.asarray(part)
        return totals

    @lazy
    def _exact(self) -> list[Chunk]:
        problem, job = self.problem, self.problem.job
        shares = np.array([problem.shares(fold) for fold in self.folds])
        used = np.flatnonzero(shares.any(axis=0))
        # The length follows the rows alone, so that a growing working set compiles nothing.
        count = -(-len(used) // (5120 if job.on_cpu else 2**18))
        count += count % 2 * (job.on_cpu and len(used) > 2000)  # so two threads finish together
        pieces = sizes.slices(len(used), -(-len(used) // count))
        length = sizes.padded(pieces[0].stop, steps=4 if len(pieces) == 1 else 64)

        def chunk(piece: slice) -> Chunk:
            rows, count = np.resize(used[piece], length), piece.stop - piece.start
            X = np.empty((length, 1 + problem.n))
            X[:, 0] = 1
            np.subtract(problem.X[rows], self._centre, out=X[:, 1:])
            X[:, 1:] /= self._scale
            y, offset = (rowwise.rows_last(part, rows)[0] for part in (problem.y, problem.offset))
            targets = Targets(y, offset, sizes.pad(shares[:, rows[:count]], (length,)))
            return X if job.on_cpu else jax.device_put(X), jax.device_put(targets)

        return list(job.each(chunk, pieces))

    @lazy
    def _coarse(self) -> list[Chunk]:
        def shorten(chunk: Chunk) -> Chunk:
            targets = Targets(*(np.asarray(part, np.float32) for part in chunk[1]))
            return chunk[0].astype(np.float32), jax.device_put(targets)

        return list(self.problem.job.each(shorten, self._exact))
