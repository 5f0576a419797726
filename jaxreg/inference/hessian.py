"""The Hessian of J at a solution, on the host: for leverages and standard errors."""

from collections.abc import Iterator

import numpy as np

from jaxreg.objective.regularisers import Regulariser
from jaxreg.runtime import sizes
from jaxreg.solvers.batched.rows import weighted_gram
from jaxreg.solvers.linear import whitening
from jaxreg.solvers.problem import Problem

# Relative ridges that let a singular Hessian through: for duplicates, and softmax's common shift.
JITTER, SOFTMAX_JITTER = 1e-13, 1e-10


class Basis:
    """The final fit's rows as [1 u], where u is some columns of z, or `directions` among them."""

    def __init__(
        self, problem: Problem, columns: np.ndarray, directions: np.ndarray | None = None
    ) -> None:
        self.problem, self.columns, self.directions = problem, columns, directions
        self.size = 1 + len(columns if directions is None else directions)
        self.shares = problem.weights[problem.folds[0]] / problem.cells.weights[0]

    def gram(self, curvatures: np.ndarray) -> np.ndarray:
        """Σ shareᵢ·curvatureᵢ ⊗ [1 uᵢ]ᵀ[1 uᵢ] as one square matrix, from (k, k, rows)."""
        k, size = len(curvatures), self.size
        sizes.refuse_beyond(k * size, "this model's Hessian", "use folds, and leave out inference")
        parts = (
            weighted_gram(U, curvatures[..., chunk] * self.shares[chunk])
            for chunk, U in self.chunks()
        )
        total = sum(parts, np.zeros((k, size, k, size)))
        return self.problem.job.hosts.total(total).reshape(k * size, -1)

    def chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        problem, columns = self.problem, self.columns
        rows, scaling = problem.folds[0], problem.cells.scaling(0).take(columns)
        X, whole = problem.X, len(columns) == problem.n
        if X.sparse:
            X, whole = X.columns(columns), True
        for chunk in sizes.row_slices(len(rows), 4 * X.shape[1] * problem.outputs**2):
            block = X.rows(rows[chunk])
            U = np.ones((len(block), 1 + len(columns)))
            np.subtract(block if whole else block.take(columns, axis=1), scaling.centre, U[:, 1:])
            U[:, 1:] *= scaling.gain
            if self.directions is not None:
                U = np.column_stack([U[:, 0], U[:, 1:] @ self.directions.T])
            yield chunk, U


def inverse_root(hessian: np.ndarray, free: np.ndarray, jitter: float = JITTER) -> np.ndarray:
    """A matrix W whose WᵀW inverts the Hessian on its `free` entries, and is zero elsewhere."""
    return whitening(hessian * np.outer(free, free), jitter) * (free & (hessian.diagonal() > 0))


def sensitivities(
    problem: Problem, curvatures: np.ndarray, lam: float, coefs: np.ndarray | None
) -> np.ndarray:
    """How far each row's η moves with its own gradient: shareᵢ·[1 zᵢ]·H⁻¹·[1 zᵢ]ᵀ, as (k, k, rows).

    H is J's Hessian on the active set of `coefs`. Times the row's curvature, this is its leverage.
    """
    k, reg = len(curvatures), problem.penalty(0, problem.strength(0, lam))
    theta = np.zeros((k, problem.n)) if coefs is None else coefs * problem.cells.scaling(0).scale
    active = (reg.lower < theta) & (theta < reg.upper)
    if reg.sparse and lam > 0:
        active &= (theta != 0) | (reg.factors == 0)
    basis = Basis(problem, np.flatnonzero(active.any(axis=0)))
    hessian = basis.gram(curvatures) + _penalty_hessian(reg, theta, basis.columns)
    free = np.column_stack([np.full(k, problem.intercept), active[:, basis.columns]]).ravel()
    root = inverse_root(hessian, free, SOFTMAX_JITTER if k > 1 else JITTER)
    found = np.empty_like(curvatures)
    for chunk, Z in basis.chunks():
        # The inverse itself would lose a leverage near 1 in the rounding of its large entries.
        whitened = np.array([Z @ part.T for part in np.split(root, k, axis=1)])
        found[..., chunk] = np.vecdot(whitened[:, None], whitened)
    return found * basis.shares


def _penalty_hessian(reg: Regulariser, theta: np.ndarray, columns: np.ndarray) -> np.ndarray:
    k, count = len(theta), len(columns)
    if reg.selects:
        part = reg.take(columns).hessian(theta[:, columns]) if count else np.zeros(0)
    else:
        part = reg.hessian(theta).reshape(2 * theta.shape)[:, columns][..., columns]
    hessian = np.zeros((k, 1 + count, k, 1 + count))
    hessian[:, 1:, :, 1:] = part.reshape(k, count, k, count)
    return hessian.reshape(k * (1 + count), -1)
