"""What a method is asked to fit, and what it gives back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxreg.matrix.dense import Matrix
from jaxreg.matrix.design import Design
from jaxreg.matrix.scaling import variances_of
from jaxreg.objective.losses import AbstractLoss
from jaxreg.objective.regularisers import Regulariser
from jaxreg.runtime.job import Job
from jaxreg.runtime.lazy import lazy
from jaxreg.solvers.cells import Cells


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    """One model to fit on several sets of rows, called folds. The first is the final fit's.

    Rows are this process's own, in rising order.
    """

    X: Matrix  # (m, n)
    y: np.ndarray  # (m, targets, columns): a target has several columns if a penalty joins them
    offset: np.ndarray  # like y
    weights: np.ndarray
    outputs: int  # of one target's model
    loss: AbstractLoss
    reg: Regulariser
    standardize: bool
    stand_ins: np.ndarray | None = None  # as in `Features`
    categories: tuple[np.ndarray, ...] = ()  # likewise
    intercept: bool
    tol: float
    folds: list[np.ndarray]
    held_out: list[np.ndarray]  # for each fold; it may be empty
    job: Job

    @property
    def n(self) -> int:
        return self.X.shape[1]

    @property
    def targets(self) -> int:
        return self.y.shape[1]

    @lazy
    def m(self) -> int:
        """The final fit's rows, over all processes."""
        return int(self.job.hosts.total(len(self.folds[0])))

    @property
    def tall(self) -> bool:
        return self.n <= max(self.m, 32)

    @property
    def is_ridge(self) -> bool:
        return self.loss.quadratic and self.reg.ridge and self.outputs == 1

    @property
    def batched(self) -> bool:
        """Whether an accelerator takes the solvers' steps, for many lanes at once."""
        return self.X.compiled and not self.job.on_cpu

    @lazy
    def cells(self) -> Cells:
        return Cells(self)

    def design(self, fold: int) -> Design:
        return Design(self.X, self.cells.scaling(fold))

    def strength(self, fold: Any, lam: Any = 1.0) -> Any:
        """λ/2m."""
        return lam / (2 * self.cells.weights[fold])

    def penalty(self, fold: int, strength: Any) -> Regulariser:
        """On one fold's z."""
        scaling = self.cells.scaling(fold)
        reg = self.reg.at(strength, scaling.scale, scaling.alive)
        if self.stand_ins is None:
            return reg
        return reg.with_variances(variances_of(self.cells.diagonal(fold), scaling, self.stand_ins))

    def only_fold(self, fold: int, **changes: Any) -> "Problem":
        return replace(self, folds=[self.folds[fold]], held_out=[np.zeros(0, int)], **changes)

    def only_target(self, target: int) -> "Problem":
        return replace(self, y=self.y[:, [target]], offset=self.offset[:, [target]])

    def shares(self, fold: int, rows: np.ndarray | None = None) -> np.ndarray:
        """The share of a fold's weight that each row has, or each of these rising `rows`."""
        own = self.folds[fold]
        if rows is None:
            return np.bincount(own, minlength=len(self.y)) * self.weights / self.cells.weights[fold]
        ends = np.array([rows[0], rows[-1] + 1], own.dtype)
        own = own[slice(*np.searchsorted(own, ends))]
        counts = np.bincount(own - ends[0], minlength=ends[1] - ends[0])[rows - ends[0]]
        return counts * self.weights[rows] / self.cells.weights[fold]


class Path(NamedTuple):
    """One fold's fits at L values of λ, in the user's units."""

    coefs: np.ndarray  # (L, targets, outputs, n)
    intercepts: np.ndarray  # (L, targets, outputs)
    optimality: np.ndarray  # (L, targets)
    status: np.ndarray  # (L, targets) codes
    # (L, targets), where the method comes by them cheaply
    train_loss: Any = None
    held_out_loss: Any = None

    def at(self, index: Any) -> "Path":
        return Path(*(field if field is None else field[index] for field in self))  # type: ignore[arg-type]

    def chosen(self, best: np.ndarray) -> "Path":
        """A path of one λ: each target's own."""
        return self.at((best[None], np.arange(len(best))))


class Warm(NamedTuple):
    """The last one or two fits of a path so far, for a problem of one fold and one target."""

    lams: np.ndarray
    path: Path


def join(paths: list[Path], *, axis: int) -> Path:
    """Several paths as one: along λ (axis 0) or the targets (axis 1)."""
    if len(paths) == 1:
        return paths[0]
    return Path(
        *(
            np.concatenate(fields, axis=axis)
            for fields in zip(*(path[:4] for path in paths), strict=True)
        )
    )


class Method(Protocol):
    def fit(self, lams: np.ndarray) -> Iterator[Path]:
        """Each fold's path, for strictly falling values of λ."""
        ...
