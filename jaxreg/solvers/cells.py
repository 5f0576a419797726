"""Each fold's moments, from one pass over the rows.

Rows that belong to the same folds form a cell. A cell is reduced once, and a fold is a merger of
cells: nothing is ever subtracted from a total.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxreg.matrix.moments import Moments, centred, merge, merged
from jaxreg.matrix.scaling import Scaling, scaling_of
from jaxreg.runtime import sizes
from jaxreg.runtime.lazy import lazy

if TYPE_CHECKING:
    from jaxreg.solvers.problem import Problem


class Cells:
    def __init__(self, problem: Problem) -> None:
        # No reference to the problem itself, so that its memory is freed without a collection.
        self._X, self._weights, self._job = problem.X, problem.weights, problem.job
        self._y = problem.y - problem.offset if problem.offset.any() else problem.y
        self._y = self._y.reshape(len(problem.y), -1)
        self._allowed, self._stand_ins = ~problem.reg.excluded, problem.stand_ins
        self._standardize, self._intercept = problem.standardize, problem.intercept
        self.has_gram = _affords_gram(problem)
        row_sets = problem.folds + (problem.held_out if self.has_gram else [])
        self._rows, self._members = _partition(row_sets, self._X.shape)
        self._folds = len(problem.folds)
        self._wide_rows = problem.folds if problem.X.in_memory and not problem.tall else None
        self._parts = self._gather(self._rows, self.has_gram)
        self._known: dict[int, tuple[Moments, Scaling]] = {}
        weights = [problem.weights[rows].sum() for rows in problem.folds]
        self.weights = self._job.hosts.total(np.array(weights))

    def training(self, fold: int) -> Moments:
        return self._merge([self._parts[cell] for cell in self._members[fold]], self.has_gram)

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
        elif self._wide_rows:  # one product, where merging the cells' would take longer
            Z = self.rows(fold, self._wide_rows[fold])[0]
            return Z.T @ Z
        else:
            cells = [self._rows[cell] for cell in self._members[fold]]
            moments = self._merge(self._gather(cells, gram=True), gram=True)
        if not self._intercept:
            moments = moments.about_origin()
        gain = self.scaling(fold).gain
        gram = moments.xx * (gain / moments.weight)
        gram *= gain[:, None]
        return gram

    def rows(self, fold: int, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        """Some of a fold's rows as z and centred y, each times the root of its share of weight."""
        self._job.hosts.refuse(
            "a decomposition of more features than rows",
            "use λ > 0, without components or inference",
        )
        shares = self._weights[rows] / self.weights[fold]
        y_mean = self.diagonal(fold).y_mean * self._intercept
        y = centred(self._y[rows], shares, y_mean)
        return self._X.root(rows, shares, self.scaling(fold)), y

    def triangle(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """The same for all of a fold's rows, reduced by QR to at most n + targets of them."""
        scaling, n = self.scaling(fold), self._X.shape[1]
        centre = np.concatenate([scaling.centre, self.diagonal(fold).y_mean * self._intercept])
        factor = self.factor(fold, centre) / self.weights[fold] ** 0.5
        return factor[:, :n] * scaling.gain, factor[:, n:]

    def factor(self, fold: int, centre: np.ndarray, *, held_out: bool = False) -> np.ndarray:
        """A triangular R whose RᵀR is the weighted scatter of [X y] about `centre`."""
        stack = [np.zeros((0, len(centre)))]
        for cell in self._members[fold + self._folds * held_out]:
            part = self._parts[cell]
            shift = np.concatenate([part.x_mean, part.y_mean]) - centre
            stack += [self._triangles[cell], part.weight**0.5 * shift[None]]
        factor, hosts = _stacked(*stack), self._job.hosts
        if hosts.many:
            factor = _stacked(*hosts.stack(sizes.pad(factor, (len(centre),) * 2)))
        return factor

    def _light(self, fold: int) -> tuple[Moments, Scaling]:
        if fold not in self._known:
            parts = [self._parts[cell] for cell in self._members[fold]]
            moments = self._merge([part._replace(xx=part.x_squares) for part in parts], False)
            self._known[fold] = (
                moments,
                scaling_of(
                    moments,
                    self._allowed,
                    self._stand_ins,
                    standardize=self._standardize,
                    intercept=self._intercept,
                ),
            )
        return self._known[fold]

    @lazy
    def _triangles(self) -> list[np.ndarray]:
        def factor(cell: int) -> np.ndarray:
            part = self._parts[cell]
            mean = np.concatenate([part.x_mean, part.y_mean])
            blocks = (
                centred(np.hstack([self._X.rows(rows), self._y[rows]]), self._weights[rows], mean)
                for rows in sizes.chunks(self._rows[cell], len(mean), len(mean))
            )
            return reduce(_stacked, blocks, np.zeros((0, len(mean))))

        large = self._X.entries > sizes.THREADED
        return list(self._job.each(factor, range(len(self._rows)), parallel=large))

    def _gather(self, cells: list[np.ndarray], gram: bool) -> list[Moments]:
        parts = self._X.moments(cells, self._y, self._weights, gram=gram)
        for part in parts:
            _refuse_overflow(part)
        return parts

    def _merge(self, parts: list[Moments], gram: bool) -> Moments:
        """With the other processes' parts."""
        hosts = self._job.hosts
        own = merge(parts or [Moments.empty(self._X.shape[1], self._y.shape[1], gram=gram)])
        if not hosts.many:
            return own
        weights, x_means, y_means = map(hosts.stack, own[:3])
        return merged(weights, x_means, y_means, [[*map(hosts.total, own[3:])]])


def _affords_gram(problem: Problem) -> bool:
    """Whether the one pass gathers the Gram matrices, which serve squared loss from then on."""
    X, reg = problem.X, problem.reg
    # The sequential method needs less, unless it would have to read a file again and again.
    avoidable = X.sparse or (X.in_memory and reg.selects and reg.sparse)
    most = sizes.EXACT_ORDER if avoidable else sizes.MAX_GRAM
    if X.sparse and not reg.ridge and reg.selects and not problem.job.hosts.many:
        most = min(most, math.isqrt(sizes.SPARSE_COST * X.entries))  # products cost less beyond
    return problem.loss.quadratic and problem.tall and problem.n <= most


def _partition(
    row_sets: list[np.ndarray], shape: tuple[int, int]
) -> tuple[list[np.ndarray], list[list[int]]]:
    """The cells, and which of them make up each set. Sets that share little are their own cells."""
    labels, count = np.zeros(shape[0], np.min_scalar_type(4 * len(row_sets) + 4)), 1
    for rows in row_sets:
        repeated = (rows[1:] == rows[:-1]).any()
        if repeated or count > len(row_sets) + 1 or shape[0] * shape[1] < 20_000:
            used = [i for i, rows in enumerate(row_sets) if len(rows)]
            members = [[used.index(i)] if i in used else [] for i in range(len(row_sets))]
            return [row_sets[i] for i in used], members
        member = np.zeros(shape[0], bool)
        member[rows] = True
        labels = 2 * labels + member
        present = np.bincount(labels) > 0
        present[0] = True  # label 0 stays with the rows that are in no set
        labels, count = (present.cumsum() - 1).astype(labels.dtype).take(labels), int(present.sum())
    cells = [sizes.row_numbers(labels == label) for label in range(1, count)]
    firsts = np.array([cell[0] for cell in cells], row_sets[0].dtype)
    inside = (
        np.searchsorted(rows, firsts, "right") > np.searchsorted(rows, firsts) for rows in row_sets
    )
    return cells, [np.flatnonzero(found).tolist() for found in inside]


def _stacked(*blocks: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


def _refuse_overflow(moments: Moments) -> None:
    for name, squares in (("feature", moments.x_squares), ("target", moments.yy)):
        if not np.isfinite(squares).all():
            where = np.argmin(np.isfinite(squares))
            raise ValueError(f"{name} {where} is too large to square in float64: rescale it")
