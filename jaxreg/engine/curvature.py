"""The Hessian of J at a solution, on the host: for leverages and standard errors."""

from collections.abc import Iterator

import numpy as np

from jaxreg.design.rows import weighted_gram
from jaxreg.engine import sizes
from jaxreg.engine.problem import Problem
from jaxreg.objective.regularisers import Regulariser
from jaxreg.solvers.linear import whitening


class Curvature:
    """On the final fit's rows and [1 z]. `bends` are the rows' Hessians: (k, k, rows)."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.rows = problem, problem.folds[0]
        self.scaling, self.weight = problem.cells.scaling(0), problem.cells.weights[0]
        self.shares = problem.weights[self.rows] / self.weight

    def gram(self, bends: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Σ shareᵢ·bendᵢ ⊗ [1 zᵢ]ᵀ[1 zᵢ] on these columns of z, as one square matrix."""
        k, size = len(bends), 1 + len(columns)
        sizes.refuse_beyond(k * size, "this model's Hessian", "use folds, and leave out inference")
        parts = (
            weighted_gram(Z, bends[..., chunk] * self.shares[chunk])
            for chunk, Z in self._chunks(columns)
        )
        total = sum(parts, np.zeros((k, size, k, size)))
        return self.problem.job.hosts.total(total).reshape(k * size, -1)

    def whitened(
        self, bends: np.ndarray, lam: float, coefs: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns that can move, J₀'s Hessian on them, and a W whose WᵀW inverts J's."""
        problem, scaling, k = self.problem, self.scaling, len(bends)
        reg = problem.penalty(0, problem.strength(0, lam))
        theta = np.zeros((k, problem.n)) if coefs is None else coefs * scaling.scale
        moving = (reg.lower < theta) & (theta < reg.upper)
        if reg.sparse and lam > 0:
            moving &= (theta != 0) | (reg.factors == 0)
        columns = np.flatnonzero(moving.any(axis=0))
        hessian = self.gram(bends, columns)
        total = hessian + _penalty_hessian(reg, theta, columns)
        free = np.column_stack([np.full(k, problem.intercept), moving[:, columns]]).ravel()
        # A slight ridge lets through what is singular: duplicates, and softmax's common shift.
        white = whitening(total * np.outer(free, free), 1e-10 if k > 1 else 1e-13)
        return columns, hessian, white * (free & (total.diagonal() > 0))

    def leverages(self, bends: np.ndarray, lam: float, coefs: np.ndarray | None) -> np.ndarray:
        """shareᵢ·[1 zᵢ]·H⁻¹·[1 zᵢ]ᵀ for each pair of outputs and each row."""
        columns, _, white = self.whitened(bends, lam, coefs)
        reach = np.empty_like(bends)
        for chunk, Z in self._chunks(columns):
            # The inverse itself would lose a leverage near 1 in the rounding of its large entries.
            seen = np.array([Z @ part.T for part in np.split(white, len(bends), axis=1)])
            reach[..., chunk] = np.vecdot(seen[:, None], seen)
        return reach * self.shares

    def _chunks(self, columns: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        centre, gain = self.scaling.centre[columns], self.scaling.gain[columns]
        X, whole = self.problem.X, len(columns) == self.problem.n
        if X.sparse:
            X, whole = X.columns(columns), True
        for chunk in sizes.row_slices(len(self.rows), 4 * X.shape[1] * self.problem.outputs**2):
            block = X.rows(self.rows[chunk])
            Z = np.ones((len(block), 1 + len(columns)))
            np.subtract(block if whole else block.take(columns, axis=1), centre, out=Z[:, 1:])
            Z[:, 1:] *= gain
            yield chunk, Z


def _penalty_hessian(reg: Regulariser, theta: np.ndarray, columns: np.ndarray) -> np.ndarray:
    k, count = len(theta), len(columns)
    if reg.selects:
        part = reg.take(columns).hessian(theta[:, columns]) if count else np.zeros(0)
    else:
        part = reg.hessian(theta).reshape(2 * theta.shape)[:, columns][..., columns]
    hessian = np.zeros((k, 1 + count, k, 1 + count))
    hessian[:, 1:, :, 1:] = part.reshape(k, count, k, count)
    return hessian.reshape(k * (1 + count), -1)
