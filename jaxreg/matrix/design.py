"""One fold's [1 z] as a linear map, however X is held."""

import numpy as np

from jaxreg.matrix.dense import Matrix
from jaxreg.matrix.scaling import Scaling


class Design:
    def __init__(self, X: Matrix, scaling: Scaling) -> None:
        self.X, self.scaling, self.gain = X, scaling, scaling.gain
        # Centring after a product saves a copy of each chunk, but cancels far from zero.
        far = (abs(scaling.centre) * self.gain > 1e4 * scaling.spread).any()
        self._before = scaling.centre if far else None
        self._after = scaling.centre * self.gain * (not far)

    def columns(self, columns: np.ndarray) -> "Design":
        if len(columns) == len(self.gain):
            return self
        return Design(self.X.columns(columns), self.scaling.take(columns))

    def times(self, theta: np.ndarray) -> np.ndarray:
        """η on all rows, for θ (lanes, 1 + n)."""
        eta = self.X.times(theta[:, 1:] * self.gain, None, self._before)
        eta += (theta[:, 0] - theta[:, 1:] @ self._after).astype(eta.dtype)[:, None]
        return eta

    def sums(self, amounts: np.ndarray) -> np.ndarray:
        """Σ amountᵢ·[1 zᵢ] over all rows and processes, for amounts (…, m)."""
        flat = amounts.reshape(-1, amounts.shape[-1])
        found = np.empty((len(flat), 1 + len(self.gain)))
        found[:, 0] = flat.sum(axis=1)
        np.multiply(self.X.sums(flat, self._before), self.gain, out=found[:, 1:])
        found[:, 1:] -= found[:, :1] * self._after
        return self.X.job.hosts.total(found).reshape(*amounts.shape[:-1], -1)

    def squares(self, amounts: np.ndarray) -> np.ndarray:
        """About the same for [1 zᵢ²]."""
        squares = self.X.squares(amounts, self.scaling.centre) * self.gain**2
        return self.X.job.hosts.total(np.column_stack([amounts.sum(axis=1), squares]))
