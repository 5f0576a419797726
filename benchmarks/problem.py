"""What every contestant is given, and what it hands back."""

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchmarks.losses import LOSSES

FOLDS = 5
N_LAMS = 100


def cores() -> int:
    return len(os.sched_getaffinity(0))


@dataclass
class Problem:
    X: np.ndarray
    y: np.ndarray
    loss: str = "squared"
    penalty: str = "l2"  # or "l1", or "net" for an elastic net
    net_ratio: float = 0.5  # the elastic net's share of L1
    group_size: int = 1  # columns to a group; with "l1", more than one makes a group lasso
    leave_one_out: bool = False
    test: tuple[np.ndarray, np.ndarray] | None = None  # fresh X and y
    device: str = "cpu"

    def __post_init__(self):
        self.folds = self._deal_folds()
        self.lams = self._grid()
        self.splits = [
            (np.flatnonzero(self.folds != fold), np.flatnonzero(self.folds == fold))
            for fold in range(FOLDS)
        ]
        self.groups = np.arange(self.X.shape[1]) // self.group_size

    @property
    def workers(self) -> int:
        """On a small problem, handing out the folds costs more than it saves."""
        classes = self.Y.shape[-1] if self.loss == "softmax" else 1
        return 1 if self.X.size * classes < 100_000 else cores()

    @property
    def l1_ratio(self) -> float:
        return {"l2": 0.0, "l1": 1.0, "net": self.net_ratio}[self.penalty]

    @cached_property
    def Y(self) -> np.ndarray:
        """y as the losses take it: (rows, 1, outputs)."""
        return self.outputs(self.y)

    def outputs(self, y: np.ndarray) -> np.ndarray:
        Y = np.eye(self.y.max() + 1)[y] if self.loss == "softmax" else y
        return Y.reshape(len(Y), 1, -1)

    @property
    def alphas(self) -> np.ndarray:
        """The grid for a peer that averages the loss, such that the folds' problems are equal."""
        return self.lams / self._lam_per_alpha(len(self.y) * (1 - 1 / FOLDS))

    def lams_of(self, alphas) -> np.ndarray:
        """The λ that such a peer has solved for, when it fits all the rows."""
        return alphas * self._lam_per_alpha(len(self.y))

    def _lam_per_alpha(self, rows: float) -> float:
        return (1 + self.l1_ratio) * rows

    def _deal_folds(self) -> np.ndarray:
        order = np.random.default_rng(0).permutation(len(self.y))
        if self.loss in ("logistic", "softmax"):
            order = order[np.argsort(self.y[order], kind="stable")]
        return np.argsort(order) % FOLDS

    def _grid(self) -> np.ndarray:
        m, n = self.X.shape
        if self.penalty == "l2":
            return np.geomspace(10 * m, 1e-5 * m, N_LAMS)
        loss = LOSSES[self.loss]
        gradient = self.X.T @ loss.slope(loss.bias(self.Y), self.Y)[:, 0]
        by_group = gradient.reshape(n // self.group_size, self.group_size, -1)
        largest = (1 + 1 / self.l1_ratio) * np.sqrt((by_group**2).mean(axis=1)).max()
        return largest * np.geomspace(1, 1e-2 if n >= m else 1e-3, N_LAMS)


@dataclass
class Fits:
    """The L fits that a contestant exposes: a whole path, or only the one that it chose."""

    lams: np.ndarray  # in jaxreg's convention: (L,), or anything that broadcasts against coefs
    intercepts: np.ndarray  # (L, outputs)
    coefs: np.ndarray  # (L, n, outputs)
    rows: np.ndarray | None = None  # the rows fitted, if not all
    share: float = 1.0  # of the grid, where the contestant's time is extrapolated
    seconds: float | None = None  # by its own clock, where it runs in another process
    shortest: int | None = None  # the fewest λ on any fold's path, where it may end one early

    def __post_init__(self):
        self.coefs = np.atleast_3d(self.coefs)
        self.intercepts = np.reshape(self.intercepts, (len(self.coefs), -1))
        self.lams = np.reshape(self.lams, (-1, 1, 1)) if np.ndim(self.lams) < 3 else self.lams

    def eta(self, X: np.ndarray) -> np.ndarray:
        """The linear predictors: (rows, L, outputs)."""
        flat = self.coefs.swapaxes(0, 1).reshape(X.shape[1], -1)
        return (X @ flat).reshape(-1, *self.intercepts.shape) + self.intercepts
