"""A quick, safe check of the columns outside a working set."""

import numpy as np

from jaxreg.design.scaling import Scaling
from jaxreg.engine import sizes
from jaxreg.engine.problem import Problem
from jaxreg.objective.arrays import divide
from jaxreg.solvers.linear import times


class Screen:
    """X in float32, centred and scaled: enough to show that a column stays out."""

    ERROR = 32 * np.finfo(np.float32).eps  # of a product of unit vectors, with much to spare

    def __init__(self, problem: Problem) -> None:
        moments, X = problem.cells.diagonal(0), problem.X.values
        self.centre = moments.x_mean * problem.intercept
        size = (moments.x_squares / moments.weight + (moments.x_mean - self.centre) ** 2) ** 0.5
        self.size, self.X = np.where(size > 0, size, 1), np.zeros(X.shape, np.float32)
        rows = problem.folds[0]  # they hold every fold's

        def fill(piece: slice) -> np.ndarray:
            block = (X[rows[piece]] - self.centre) / self.size
            self.X[rows[piece]] = block
            return np.einsum("ij,ij->j", block, block)

        self.lengths = np.sqrt(
            sum(problem.job.each(fill, sizes.row_slices(len(rows), 16 * problem.n)))
        )

    def largest_sums(self, amounts: np.ndarray, scaling: Scaling) -> np.ndarray:
        """Σ amountᵢ·zᵢ for amounts (…, m), moved away from zero by all that rounding could hide."""
        norms = np.linalg.norm(amounts, axis=-1, keepdims=True)
        sums = times(divide(amounts, norms).astype(np.float32), self.X)
        sums += np.copysign((self.ERROR * self.lengths).astype(np.float32), sums)
        shift = amounts.sum(axis=-1, keepdims=True) * (
            (self.centre - scaling.centre) * scaling.gain
        )
        return sums * (self.size * scaling.gain) * norms + shift
