"""X in chunks where the work is done, and the passes over it that Newton's method makes."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxreg.matrix.dense import Piece
from jaxreg.objective.losses import AbstractLoss
from jaxreg.runtime import sizes
from jaxreg.runtime.lazy import lazy
from jaxreg.solvers import rowwise
from jaxreg.solvers.batched import rows as sums
from jaxreg.solvers.batched.rows import Targets
from jaxreg.solvers.linear import times
from jaxreg.solvers.problem import Problem

Chunk = tuple[Any, Targets]

_compiled_gradient = jax.jit(sums.loss_and_gradient)
_compiled_hessian = jax.jit(sums.hessian, static_argnames="form")


class Passes:
    """One copy of X, centred and scaled once, serves all of `folds`.

    Where there is no room to keep it, each pass makes it anew, a piece at a time.
    A lane names its fold by position among those. The fold's own centre and scale go on θ.
    Lanes are padded to one of two `widths`, so that little is compiled.
    """

    def __init__(
        self, problem: Problem, folds: range, widths: tuple[int, int], *, keeps_copies: bool
    ) -> None:
        self.keeps_copies = keeps_copies
        self.problem, self.folds, self.widths = problem, folds, widths
        scalings = [problem.cells.scaling(fold) for fold in folds]
        centres = np.array([scaling.centre for scaling in scalings])
        spreads = np.array([scaling.spread * scaling.scale for scaling in scalings])
        # The centre of the fold that varies least is near every fold's, in that fold's own units.
        calmest = np.where(spreads > 0, spreads, np.inf).argmin(axis=0)
        self._centre = problem.X.origin_near(centres[calmest, np.arange(problem.n)])
        self._scale = np.where(spreads.any(axis=0), spreads.max(axis=0), 1)
        gains = np.array([scaling.gain for scaling in scalings])
        # A fold's [1 z] is the copy's [1 x]·gains, less shifts.
        self._gains = np.insert(gains * self._scale, 0, 1, axis=1)[:, None]
        self._shifts = np.insert((centres - self._centre) * gains, 0, 0, axis=1)[:, None]

    def loss_and_gradient(
        self, positions: np.ndarray, thetas: np.ndarray, *, coarse: bool, valued: bool
    ) -> tuple[np.ndarray | None, np.ndarray]:
        """In float32 if `coarse`, and with J₀ only if `valued`."""
        compiled, count = self.problem.X.compiled, len(thetas)
        width = self.widths[count > self.widths[0]]
        shared, folds = self._shared(positions, thetas, coarse), sizes.pad(positions, (width,))
        if compiled:
            shared = sizes.pad(shared, (width, *shared.shape[1:]))
        work = _compiled_gradient if compiled else sums.loss_and_gradient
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
        work = _compiled_hessian if self.problem.X.compiled else sums.hessian
        [total] = self._sum(
            lambda chunk: [work(*chunk, loss, int(position), shared, caution, form=form)],
            coarse,
        )
        return self._own_hessians(np.array([position]), total[None])[0]

    def hessians(
        self, positions: np.ndarray, thetas: np.ndarray, cautions: np.ndarray, *, coarse: bool
    ) -> np.ndarray:
        """Every lane's own, on the host."""
        count, loss = len(thetas), self.problem.loss
        width, shared = self.widths[count > self.widths[0]], self._shared(positions, thetas, coarse)
        folds, cautions = sizes.pad(positions, (width,)), sizes.pad(cautions, (width,))

        def work(chunk: Chunk) -> list[np.ndarray]:
            X, targets = chunk
            eta = sizes.pad(times(shared, X.T), (width, thetas.shape[1], X.shape[0]))
            bends = np.asarray(sums.lane_bends(eta, targets, loss, folds, cautions))
            return [sums.weighted_grams(X, bends[:count])]

        return self._own_hessians(positions, self._sum(work, coarse)[0])

    def _own_hessians(self, positions: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        """The lanes' maps on both sides, in place, since this may be large."""
        gains, shifts = (part[positions][:, None, None] for part in (self._gains, self._shifts))
        for _ in range(2):
            first = hessians[..., :1] * shifts
            hessians *= gains
            hessians -= first
            hessians = hessians.transpose(0, 3, 4, 1, 2)
        return hessians

    def _shared(self, positions: Any, thetas: np.ndarray, coarse: bool) -> np.ndarray:
        """From the lanes' own coordinates to the copy's."""
        shared = thetas * self._gains[positions]
        shared[..., 0] -= (thetas * self._shifts[positions]).sum(axis=-1)
        return shared.astype(np.float32) if coarse else shared

    def _own(self, positions: Any, gradients: np.ndarray) -> np.ndarray:
        """The transpose of that map."""
        return gradients * self._gains[positions] - gradients[..., :1] * self._shifts[positions]

    def _sum(self, work: Callable[[Chunk], Any], coarse: bool) -> list[np.ndarray]:
        X, job, totals = self.problem.X, self.problem.job, list[np.ndarray]()
        if self.keeps_copies:
            results = X.each(work, self._coarse if coarse else self._exact)
        else:
            results = X.each(lambda piece: work(self._chunk(piece)), self._pieces)
        for parts in results:
            job.advance()
            totals = totals or [np.zeros(part.shape) for part in parts]
            for total, part in zip(totals, parts, strict=True):
                total += np.asarray(part)
        return [job.hosts.total(total) for total in totals]

    def _chunk(self, piece: Piece) -> Chunk:
        problem, rows = self.problem, np.resize(piece.rows, piece.length)
        y, offset = (rowwise.rows_last(part, rows)[0] for part in (problem.y, problem.offset))
        shares = [problem.shares(fold, piece.rows) for fold in self.folds]
        return _beside(piece.make(), Targets(y, offset, sizes.pad(np.array(shares), rows.shape)))

    @lazy
    def _pieces(self) -> list[Piece]:
        used = np.zeros(len(self.problem.y), bool)
        for fold in self.folds:
            used[self.problem.folds[fold]] = True
        used[0] |= not used.any()  # a process with no such rows still takes part
        return self.problem.X.pieces(sizes.row_numbers(used), self._centre, self._scale)

    @lazy
    def _exact(self) -> list[Chunk]:
        return list(self.problem.X.each(self._chunk, self._pieces))

    @lazy
    def _coarse(self) -> list[Chunk]:
        def shorten(chunk: Chunk) -> Chunk:
            targets = Targets(*(np.asarray(part, np.float32) for part in chunk[1]))
            return _beside(chunk[0].astype(np.float32), targets)

        return list(self.problem.X.each(shorten, self._exact))


def _beside(X: Any, targets: Targets) -> Chunk:
    return X, jax.device_put(targets, X.device if isinstance(X, jax.Array) else None)
