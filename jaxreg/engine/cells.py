"""Each fold's moments, from one pass over the rows.

Rows that belong to the same folds form a cell. A cell is reduced once, and a fold is a merger of
cells: nothing is ever subtracted from a total.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxreg.design.moments import Moments, centred, merge, moments_of
from jaxreg.design.scaling import Scaling, scaling_of
from jaxreg.engine import sizes
from jaxreg.engine.lazy import lazy

if TYPE_CHECKING:
    from jaxreg.engine.problem import Problem


class Cells:
    def __init__(self, problem: Problem) -> None:
        # No reference to the problem itself, so that its memory is freed without a collection.
        self._X, self._weights, self._job = problem.X, problem.weights, problem.job
        self._y = (problem.y - problem.offset).reshape(len(problem.y), -1)
        self._allowed = (problem.reg.lower != 0) | (problem.reg.upper != 0)
        self._standardize, self._intercept = problem.standardize, problem.intercept
        self.has_gram = problem.loss.quadratic and problem.tall and problem.n <= sizes.MAX_GRAM
        row_sets = problem.folds + (problem.held_out if self.has_gram else [])
        self._rows, self._members = _partition(row_sets, self._X.shape)
        self._folds = len(problem.folds)
        self._parts = self._gather(self._rows, self.has_gram)
        self._known: dict[int, tuple[Moments, Scaling]] = {}
        self.weights = np.array([problem.weights[rows].sum() for rows in problem.folds])

    def training(self, fold: int) -> Moments:
        return merge([self._parts[cell] for cell in self._members[fold]])

    def held_out(self, fold: int) -> Moments:
        return self.training(self._folds + fold)

    def diagonal(self, fold: int) -> Moments:
        """A fold's moments without the products between features."""
        return self._light(fold)[0]

    def scaling(self, fold: int) -> Scaling:
        return self._light(fold)[1]

    def gram(self, fold: int) -> np.ndarray:
        """ZᵀZ per unit weight."""
        if self.has_gram:
            moments = self.training(fold)
        else:
            cells = [self._rows[cell] for cell in self._members[fold]]
            moments = merge(self._gather(cells, gram=True))
        if not self._intercept:
            moments = moments.about_origin()
        gain = self.scaling(fold).gain
        gram = moments.xx * (gain / moments.weight)
        gram *= gain[:, None]
        return gram

    def rows(self, fold: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Some of a fold's rows as z and centred y, each times the root of its share of weight."""
        scaling, shares = self.scaling(fold), self._weights[rows] / self.weights[fold]
        Z, even = np.empty((len(rows), self._X.shape[1])), not np.ptp(shares)

        def fill(piece: slice) -> None:
            np.subtract(self._block(rows[piece]), scaling.centre, out=Z[piece])
            Z[piece] *= scaling.gain * (shares[0] if even else shares[piece, None]) ** 0.5

        pieces = sizes.row_slices(len(rows), 16 * Z.shape[1])
        list(self._job.each(fill, pieces, parallel=Z.size > 5 * sizes.THREADED))
        y_mean = self.diagonal(fold).y_mean * self._intercept
        return Z, centred(self._y[rows], shares, y_mean)

    def triangle(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """The same for all of a fold's rows, reduced by QR to at most n + targets of them."""
        scaling, n = self.scaling(fold), self._X.shape[1]
        centre = np.concatenate([scaling.centre, self.diagonal(fold).y_mean * self._intercept])
        stack = []
        for cell in self._members[fold]:
            part = self._parts[cell]
            shift = np.concatenate([part.x_mean, part.y_mean]) - centre
            stack += [self._triangles[cell], part.weight**0.5 * shift[None]]
        factor = _stacked(*stack) / self.weights[fold] ** 0.5
        return factor[:, :n] * scaling.gain, factor[:, n:]

    def _light(self, fold: int) -> tuple[Moments, Scaling]:
        if fold not in self._known:
            parts = [self._parts[cell] for cell in self._members[fold]]
            moments = merge([part._replace(xx=part.x_squares) for part in parts])
            self._known[fold] = (
                moments,
                scaling_of(
                    moments, self._allowed, standardize=self._standardize, intercept=self._intercept
                ),
            )
        return self._known[fold]

    @lazy
    def _triangles(self) -> list[np.ndarray]:
        def factor(cell: int) -> np.ndarray:
            part = self._parts[cell]
            mean = np.concatenate([part.x_mean, part.y_mean])
            blocks = (
                centred(np.hstack([self._block(rows), self._y[rows]]), self._weights[rows], mean)
                for rows in self._chunks(self._rows[cell], tall=True)
            )
            return reduce(_stacked, blocks, np.zeros((0, len(mean))))

        return list(self._job.each(factor, range(len(self._rows)), parallel=self._large))

    @property
    def _large(self) -> bool:
        return np.prod(self._X.shape) > sizes.THREADED

    def _block(self, rows: np.ndarray) -> np.ndarray:
        """A float64 copy of these rows."""
        self._job.advance()
        return np.asarray(self._X[rows], np.float64)

    def _chunks(self, rows: np.ndarray, *, tall: bool) -> Iterator[np.ndarray]:
        n = self._X.shape[1]
        # With fewer rows than this, adding up the n × n results would cost more than making them.
        most = max(sizes.CHUNK // (n + self._y.shape[1]), 2 * n * tall)
        return (rows[piece] for piece in sizes.slices(len(rows), most))

    def _gather(self, cells: list[np.ndarray], gram: bool) -> list[Moments]:
        def summarise(task: tuple[int, np.ndarray]) -> Moments:
            chunk = self._block(task[1]), self._y[task[1]], self._weights[task[1]]
            with np.errstate(over="ignore", invalid="ignore"):
                return (
                    moments_of(*chunk, gram=gram) if self._job.on_cpu else _on_device(chunk, gram)
                )

        tasks = [
            (c, rows) for c, cell in enumerate(cells) for rows in self._chunks(cell, tall=gram)
        ]
        parts: dict[int, Moments] = {}
        results = self._job.each(summarise, tasks, parallel=self._large)
        for (cell, _), part in zip(tasks, results, strict=True):
            _refuse_overflow(part)
            parts[cell] = merge([parts[cell], part]) if cell in parts else part
        return list(parts.values())


def _partition(
    row_sets: list[np.ndarray], shape: tuple[int, int]
) -> tuple[list[np.ndarray], list[list[int]]]:
    """The cells, and which of them make up each set. Sets that share little are their own cells."""
    labels, count = np.zeros(shape[0], np.intp), 1
    for rows in row_sets:
        repeats = np.bincount(rows, minlength=shape[0])
        if repeats.max() > 1 or count > len(row_sets) + 1 or shape[0] * shape[1] < 20_000:
            used = [i for i, rows in enumerate(row_sets) if len(rows)]
            members = [[used.index(i)] if i in used else [] for i in range(len(row_sets))]
            return [row_sets[i] for i in used], members
        labels = 2 * labels + repeats
        present = np.bincount(labels) > 0
        present[0] = True  # label 0 stays with the rows that are in no set
        labels, count = (present.cumsum() - 1)[labels], int(present.sum())
    cells = [np.flatnonzero(labels == label) for label in range(1, count)]
    return cells, [np.flatnonzero(np.bincount(labels[rows])[1:]).tolist() for rows in row_sets]


def _stacked(*blocks: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


_compiled_moments = jax.jit(moments_of, static_argnames="gram")


def _on_device(chunk: tuple[np.ndarray, ...], gram: bool) -> Moments:
    size = sizes.padded(len(chunk[0]), steps=4)
    X, y, weights = map(partial(_pad_rows, size), chunk)
    return jax.device_get(_compiled_moments(X, y, weights, gram=gram))


def _pad_rows(size: int, array: np.ndarray) -> np.ndarray:
    return sizes.pad(array, (size, *array.shape[1:]))


def _refuse_overflow(moments: Moments) -> None:
    for name, squares in (("feature", moments.x_squares), ("target", moments.yy)):
        if not np.isfinite(squares).all():
            where = np.argmin(np.isfinite(squares))
            raise ValueError(f"{name} {where} is too large to square in float64: rescale it")
