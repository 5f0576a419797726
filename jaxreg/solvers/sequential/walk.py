"""One lane as Python sees it: its fits, its working set, and what it has found."""

from typing import NamedTuple

import numpy as np

from jaxreg.solvers.sequential.screening import Screen
from jaxreg.solvers.sequential.state import (
    FACE,
    HISTORY,
    LATEST,
    NOW,
    Floats,
    Integers,
    Lane,
    Records,
)
from jaxreg.solvers.sequential.tasks import Task

# A block of fits shares a working set, and one product that checks the other columns. A longer
# block needs a larger set, and a shorter one leaves more to Python.
SHORTEST_BLOCK, LONGEST_BLOCK = 6, 16
BLOCK_ENTRIES = 300_000  # of the working set, over a block's fits, that outweigh Python's share
USUAL_FALL = 0.92  # of λ from one fit to the next. Where it falls faster, blocks are shorter


class Stretch(NamedTuple):
    """Consecutive solutions on one working set."""

    members: Integers  # places in θ (K, 1 + n), flattened
    solutions: Floats  # (fits, members)
    fits: Records


class Walk:
    """With a `screen`, it goes a block at a time. Without, every coefficient is a member."""

    def __init__(self, task: Task, fits: Records, screen: Screen | None, *, grouped: bool) -> None:
        self.task, self.fits, self.screen, self._grouped = task, fits, screen, grouped
        self.done, self.block, self.stretches = 0, fits, list[Stretch]()
        if screen:
            self.block = self._next_block(0)
            wanted = screen.first(self.block["strength"][-1])
        else:
            wanted = (task.penalty["lower"] < task.penalty["upper"]) | (task.start != 0)
        self.members = np.flatnonzero(wanted)
        self._theta = np.zeros((LATEST + HISTORY, len(self.members)))
        self._theta[NOW] = task.start.ravel()[self.members]
        self._face = _blank_face(len(self.members))

    def write(self, lanes: Lane, number: int) -> None:
        """Put the next block in its place among the lanes."""
        task, count, w = self.task, len(self.block), len(self.members)
        state = lanes.state[number]
        state["slots"], state["index"], state["stop"], state["steps"] = w, 0, count, -1
        if not count:
            return
        outputs, columns = np.divmod(self.members, len(task.features))
        features, penalty = lanes.features[number, :w], lanes.penalty[number, :w]
        task.features.take(columns, out=features, mode="clip")
        task.penalty.take(columns, out=penalty, mode="clip")
        features["output"] = outputs
        if self._grouped:
            penalty["group"] = np.unique(penalty["group"], return_inverse=True)[1]
        lanes.fits[number, :count] = self.block
        lanes.face[number, :w], lanes.theta[number, :, :w] = self._face, self._theta

    def read(self, lanes: Lane, number: int, sums: Floats | None) -> None:
        """Keep the block's fits, up to the first that needs a coefficient outside the working set.

        `sums` (fits, K, n) are the rows' gradients times X's columns, over the strength.
        """
        count, w = len(self.block), len(self.members)
        if not count:
            return
        solutions, fits = lanes.solutions[number, :count, :w], lanes.fits[number, :count]
        good, missing = count, np.zeros(0, np.int64)
        if self.screen and sums is not None:
            good, missing = self.screen.check(sums[:count], self.members)
        self.stretches.append(Stretch(self.members, solutions[:good], fits[:good]))
        self.done += good
        self.block = self._next_block(w)
        if not (self.screen and sums is not None and len(self.block)):
            return

        theta, face = lanes.theta[number, :, :w], lanes.face[number, :w]
        if good < count:  # go back to the first miss, and give up no member, so that misses end
            theta[NOW], lanes.state[number]["known"] = solutions[good], 0
            needed = np.concatenate([self.members, missing])
        else:
            needed = self.members[theta[LATEST : LATEST + 2].any(axis=0) | (face["position"] >= 0)]
        wanted = self.screen.next(
            sums[:count], fits["strength"], self.block["strength"][-1], needed
        )
        members, stays = np.flatnonzero(wanted), wanted.ravel()[self.members]
        places = np.searchsorted(members, self.members)
        self.members, self._face = members, _blank_face(len(members))
        self._theta = np.zeros((len(theta), len(members)))
        self._theta[:, places[stays]], self._face[places[stays]] = theta[:, stays], face[stays]
        order = lanes.order[number, : lanes.state[number]["size"]]
        order[:] = places[order]

    def _next_block(self, w: int) -> Records:
        length = BLOCK_ENTRIES // max(w * len(self.task.weights), 1)
        length = min(max(length, SHORTEST_BLOCK), LONGEST_BLOCK)
        fits = self.fits[self.done : self.done + length]
        strengths = fits["strength"]
        return fits[: np.count_nonzero(strengths >= USUAL_FALL**length * strengths[:1])]


def _blank_face(w: int) -> Records:
    face = np.zeros(w, FACE)
    face["position"] = -1
    return face
