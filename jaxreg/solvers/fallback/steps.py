"""Two ways to take Newton's step for one fit without its Hessian. `bends` are (k, k, rows)."""

from dataclasses import dataclass

import numpy as np

from jaxreg.matrix.design import Design
from jaxreg.objective.regularisers import Regulariser
from jaxreg.runtime import sizes
from jaxreg.runtime.lazy import lazy
from jaxreg.solvers.batched.newton import Lane
from jaxreg.solvers.batched.rows import weighted_gram
from jaxreg.solvers.certificate import Goal
from jaxreg.solvers.fallback import augmented, conjugate
from jaxreg.solvers.fallback.conjugate import Step
from jaxreg.solvers.problem import Problem


def affords_rows(problem: Problem) -> bool:
    """Whether `ByRows` has the time and the memory that it needs."""
    k, m, n = problem.outputs, problem.m, problem.n
    if problem.job.hosts.many or (problem.X.sparse and m * n > sizes.CHUNK):
        return False
    copies = k * np.clip(k * n // m, 1, k)  # of X, in the Hessian's root
    return k * min(m, n) <= sizes.SPARSE_ORDER and copies * m * n <= 10 * sizes.CHUNK


@dataclass
class _Steps:
    design: Design
    lane: Lane
    reg: Regulariser


@dataclass
class ByProducts(_Steps):
    """Conjugate gradients, at any size."""

    diagonal: np.ndarray
    most_products: int
    least_damping = 1e-3

    def __call__(
        self, theta: np.ndarray, gradient: np.ndarray, bends: np.ndarray, aim: float, damping: float
    ) -> Step:
        design, spread, short = self.design, self.lane.spread, bends.astype(np.float32)

        def hessian(move: np.ndarray) -> np.ndarray:
            eta = design.times(move)
            bent = short[0] * eta if len(eta) == 1 else np.einsum("ijr,jr->ir", short, eta)
            return design.sums(bent)

        allowed = aim * self.lane.gradient_scale * spread
        return conjugate.newton_step(
            hessian,
            self.diagonal,
            self.reg,
            theta,
            gradient,
            movable=spread > 0,
            damping=damping,
            allowed=allowed,
            most=self.most_products,
        )


@dataclass
class ByRows(_Steps):
    """On the weighted rows, where they are few: sure at any rank and scale."""

    rows: np.ndarray  # each once
    least_damping = 1.0

    def __call__(
        self, theta: np.ndarray, gradient: np.ndarray, bends: np.ndarray, aim: float, damping: float
    ) -> Step:
        lane, k, Z = self.lane, len(theta), self._Z
        bends = bends[..., self.rows] * (1 + damping)
        if len(Z) > Z.shape[1]:
            root = augmented.root_of(weighted_gram(Z, bends).reshape(theta.size, -1))
        else:
            values, vectors = np.linalg.eigh(bends.T)
            halves = vectors.mT * np.maximum(values, 0)[..., None] ** 0.5
            root = halves[..., None] * Z[:, None, None]
        root = root.reshape(-1, *theta.shape)
        # The best bias follows the coefficients.
        ones, root = root[..., 0] * lane.spread[0, 0], root[..., 1:].reshape(len(root), -1)
        inverse = np.linalg.pinv(ones.T @ ones, 1e-13, hermitian=True)
        lever = inverse @ (ones.T @ root)
        root = root - ones @ lever
        slope = gradient[:, 1:] - (gradient[:, 0] @ lever).reshape(k, -1)
        goal = Goal(lane.spread[0, 1:], aim * lane.gradient_scale, np.inf)
        end = augmented.minimise(
            root, self.reg, theta[:, 1:], slope, goal, self.design.X.job.advance
        )
        move = (end.theta - theta[:, 1:]).ravel()
        trial = np.column_stack([theta[:, 0] - inverse @ gradient[:, 0] - lever @ move, end.theta])
        decrement = np.sum((root @ move) ** 2) + gradient[:, 0] @ inverse @ gradient[:, 0]
        return Step(trial, decrement, 1.0, end.settled)

    @lazy
    def _Z(self) -> np.ndarray:
        Z = (self.design.X.rows(self.rows) - self.design.scaling.centre) * self.design.gain
        return np.insert(Z, 0, 1, axis=1)
