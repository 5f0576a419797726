"""Which coefficients a block of fits may need, and whether it needed any other.

A coefficient's *pull* is the loss's gradient over what the penalty can hold: it stays at zero while
that is at most 1. Pulls are foreseen along a line, much as by the strong rule of Tibshirani and
others (2012), and then checked exactly.
"""

import numpy as np

from jaxreg.objective.arrays import divide
from jaxreg.objective.regularisers import group_sums
from jaxreg.solvers.sequential.state import Floats, Integers
from jaxreg.solvers.sequential.tasks import Task

NEAR_ENTRY = 0.92  # the foreseen pull from which a coefficient joins the working set
FURTHEST = 4.0  # that a line is followed, in lengths of the stretch that it was drawn through


class Screen:
    """Masks and places are over θ (K, 1 + n). Sums are over X's columns, and over the strength."""

    def __init__(self, task: Task, *, grouped: bool) -> None:
        penalty, gain = task.penalty, task.features["gain"][1:]
        movable = penalty["lower"] < penalty["upper"]
        self._always = (task.start != 0) | (movable & (penalty["l1"] == 0))
        self._movable, self._groups = movable[1:], penalty["group"][1:] - 1 if grouped else None
        self._gain, self._per_l1 = gain * movable[1:], divide(1.0 * movable, penalty["l1"])[1:]
        self._per_sum, self._start = self._gain * self._per_l1, divide(task.gradient[:, 1:], gain)
        self._falls, self._rises = penalty["lower"][1:] < 0, penalty["upper"][1:] > 0
        self._one_sided = (self._movable & ~(self._falls & self._rises)).any()

    def first(self, strength: float) -> np.ndarray:
        """The working set from the bias-only model down to this strength."""
        return self._with_likely(self._always.copy(), self._start / strength)

    def next(
        self, sums: Floats, strengths: Floats, strength: float, needed: Integers
    ) -> np.ndarray:
        """The working set down to this strength, after a block with these sums and strengths."""
        back = max(len(strengths) - 3, 0)
        last, earlier = strengths[-1], strengths[back]
        ahead = min((strength - last) / (last - earlier), FURTHEST) if last < earlier else 0.0
        foreseen = (1 + ahead) * last / strength * sums[-1]
        foreseen -= ahead * earlier / strength * sums[back]
        wanted = self._always.copy()
        wanted.ravel()[needed] = True
        return self._with_likely(wanted, foreseen)

    def check(self, sums: Floats, members: Integers) -> tuple[int, Integers]:
        """How many fits come before one that misses a coefficient, and the places of any missed."""
        largest = np.zeros(self._always.shape)
        sums[np.isnan(sums[:, 0, 0])] = 0  # a fit that diverged must not hide the others' misses
        # Most blocks miss none, which the largest sums show at once.
        if self._one_sided:
            largest[:, 1:] = self._pulls(sums).max(axis=0)
        else:
            largest[:, 1:] = self._pulls(np.maximum(sums.max(axis=0), -sums.min(axis=0)))
        largest.ravel()[members] = 0
        if not (largest > 1).any():
            return len(sums), members[:0]
        missed = self._pulls(sums)[:, largest[:, 1:] > 1].max(axis=1) > 1
        return int(np.append(missed, True).argmax()), np.flatnonzero(largest > NEAR_ENTRY)

    def _with_likely(self, wanted: np.ndarray, sums: Floats) -> np.ndarray:
        wanted[:, 1:] |= self._pulls(sums) > NEAR_ENTRY
        if self._groups is not None:  # a group is in the working set whole
            wanted[:, 1:] = (group_sums(1.0 * wanted[:, 1:], self._groups) > 0) & self._movable
        return wanted

    def _pulls(self, sums: Floats) -> Floats:
        if self._one_sided:
            sums = sums * np.where(sums > 0, self._falls, self._rises)
        if self._groups is None:
            return np.abs(sums) * self._per_sum
        norms = group_sums((sums * self._gain) ** 2, self._groups) ** 0.5
        return np.broadcast_to(norms * self._per_l1, sums.shape)
