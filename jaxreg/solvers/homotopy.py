"""The lasso's exact path, from one kink to the next (Osborne, Presnell and Turlach, 2000).

Between kinks θ is a straight line in the strength, so the work follows the number of features
that come and go, not the number of λ. Shapes change at every kink, so this runs on NumPy.
"""

from collections.abc import Callable

import numpy as np

from jaxreg.solvers.linear import cholesky, invert_lower

DEPENDENT = 1e-11  # a feature with less than this share of its variance to itself stays out
TIED = 1e-10  # so slow an approach is rounding: a copy of a feature stays level with it for ever
ROOM = 256  # for features to enter, before the factor must grow


def follow(
    gram: np.ndarray,
    yx: np.ndarray,
    holds: np.ndarray,
    strengths: np.ndarray,
    start: tuple[np.ndarray, float],
    pause: Callable[[], None],
) -> np.ndarray:
    """Minimise ½θGθ − θ·yx + strength·Σ holdⱼ·|θⱼ| at falling strengths.

    `start` is the solution at a larger strength. Rounding can lead the path astray where features
    are nearly dependent, so the caller checks what comes back. `pause` is called now and then.
    """
    n, alive = len(yx), gram.diagonal() > 0
    signs, strength = np.sign(start[0]) * (holds > 0), start[1]
    factor = _Factor(gram, np.flatnonzero((signs != 0) | (alive & (holds == 0))))
    fitted = factor.solve(yx - strength * holds * signs if signs.any() else yx)
    theta, pulls, outside = fitted[:n], yx - fitted[n:], alive & (holds > 0) & (signs == 0)
    if not signs.any():
        strength = max(strengths[0], (abs(pulls[outside]) / holds[outside]).max(initial=0))

    # How far each feature is from entering upwards, entering downwards and leaving.
    slack = np.stack([strength * holds - pulls, strength * holds + pulls, signs * theta])
    speed, watched = np.zeros((3, n)), np.stack([outside, outside, signs != 0]).astype(float)
    thetas, done, motion = np.zeros((len(strengths), n)), 0, factor.solve(holds * signs)
    tied, falling = TIED * np.stack([holds, holds, 0 * holds]), -strengths
    # Each call to NumPy counts here, so views are made once.
    (rising, sinking, leaving), drift, pull_drift = speed, motion[:n], motion[n:]
    for kink in range(20 * n + 100):
        if kink % 64 == 0:
            pause()
        np.subtract(holds, pull_drift, out=rising)
        np.add(holds, pull_drift, out=sinking)
        np.multiply(signs, -drift, out=leaving)
        urgency = (speed - tied) * watched / np.maximum(slack, 1e-150)
        first = int(urgency.argmax())
        (event, j), pace = divmod(first, n), speed.item(first)
        due = urgency.item(first) > 0
        fall = min(max(slack.item(first), 0) / pace, strength) if due else strength

        if strengths.item(done) >= strength - fall:
            stop = int(falling.searchsorted(fall - strength, "right"))
            thetas[done:stop] = theta + (strength - strengths[done:stop, None]) * drift
            if (done := stop) == len(strengths):
                return thetas
        strength -= fall
        theta += fall * drift
        slack -= fall * speed
        if event == 2:
            factor.remove(j)
            theta[j] = signs[j] = slack[2, j] = 0
            watched[:2], watched[2, j] = alive & (holds > 0) & (signs == 0), 0
            motion[:] = factor.solve(holds * signs)
            continue
        watched[0, j] = watched[1, j] = 0
        if (row := factor.add(j)) is not None:
            signs[j], watched[2, j] = 1 - 2 * event, 1
            motion += (1 - 2 * event) * pace * row.item(j) * row
    thetas[done:] = theta
    return thetas


class _Factor:
    """Rows [W | W·G], where WᵀW is the inverse of the Gram matrix on the support."""

    def __init__(self, gram: np.ndarray, support: np.ndarray) -> None:
        self.gram, self.n, self.rank = gram, len(gram), len(support)
        self.rows = np.zeros((min(self.rank + ROOM, self.n), 2 * self.n))
        if self.rank:
            products = gram.take(support, axis=0)
            half = invert_lower(cholesky(products.take(support, axis=1), overwrite=True))
            self.rows[: self.rank, support] = half
            self.rows[: self.rank, self.n :] = half @ products

    def solve(self, right: np.ndarray) -> np.ndarray:
        """[x | G·x], for the x on the support whose G·x equals `right` there."""
        rows = self.rows[: self.rank]
        return rows[:, : self.n] @ right @ rows

    def add(self, j: int) -> np.ndarray | None:
        """The new row, unless feature j depends on the support."""
        n, rows = self.n, self.rows[: self.rank]
        shared = rows[:, n + j].copy()
        own = self.gram[j, j] - shared @ shared
        if not own > DEPENDENT * self.gram[j, j] or self.rank == n:
            return None
        row = -shared @ rows
        row[j] += 1
        row[n:] += self.gram[j]
        if self.rank == len(self.rows):
            self.rows = np.pad(rows, ((0, min(self.rank, n - self.rank)), (0, 0)))
        self.rank += 1
        return np.divide(row, own**0.5, out=self.rows[self.rank - 1])

    def remove(self, j: int) -> None:
        """A reflection gathers all of feature j in the last row, which then goes."""
        from scipy.linalg.blas import dger

        rows = self.rows[: self.rank]
        mirror = rows[:, j].copy()
        mirror[-1] += np.copysign(np.linalg.norm(mirror), mirror[-1])
        dger(-2 / (mirror @ mirror), mirror @ rows, mirror, a=rows.T, overwrite_a=True)
        self.rank -= 1
        rows[:, j] = 0
