"""Solves on large supports that differ little, from one inverse instead of a factor for each."""

import numpy as np

from jaxreg.solvers.linear import cholesky, invert_lower

# Enough to let duplicated features through, so the answers serve as steps but not as solutions.
RIDGE = 1e-7


class Nearby:
    def __init__(self, gram: np.ndarray) -> None:
        self.gram, self.base = gram, np.zeros(len(gram), bool)
        self.inverse = np.zeros((0, 0))

    def solve(self, free: np.ndarray, right: np.ndarray) -> np.ndarray:
        """x with G·x = right on the free coordinates, and 0 elsewhere."""
        gram = self.gram
        if (free != self.base).sum() > free.sum() // 6:
            self.base, index = free, np.flatnonzero(free)
            block = gram.take(index, axis=0).take(index, axis=1)
            half = invert_lower(cholesky(block, RIDGE, overwrite=True))
            self.inverse = half.T @ half
        added, dropped = np.flatnonzero(free & ~self.base), np.flatnonzero(~free[self.base])
        loose, edge = self.inverse @ right[self.base], gram[added][:, self.base]

        # The unknowns that remain: the added coordinates, and multipliers for the dropped ones.
        reach = np.vstack([edge @ self.inverse, self.inverse[dropped]])
        system = -np.hstack([reach @ edge.T, reach[:, dropped]])
        corner = gram[np.ix_(added, added)]
        system[: len(added), : len(added)] += corner + RIDGE * np.diag(corner.diagonal())
        amounts = np.linalg.solve(system, np.append(right[added] - edge @ loose, -loose[dropped]))
        solution = np.zeros(len(gram))
        solution[self.base], solution[added] = loose - amounts @ reach, amounts[: len(added)]
        return solution * free
