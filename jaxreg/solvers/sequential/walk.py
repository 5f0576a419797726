"""One lane as Python sees it: its values of λ, its working set, and what it has found."""

from typing import NamedTuple

import numpy as np

from jaxreg.objective.arrays import divide
from jaxreg.objective.regularisers import group_sums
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

BLOCK = 6  # fits that share a working set, and one product that checks the other columns
BLOCK_FALL = 0.65  # the most that λ falls within a block
NEAR_ENTRY = 0.92  # the predicted pull from which a coefficient joins the working set


class Stretch(NamedTuple):
    """Consecutive solutions on one working set."""

    members: Integers  # places in θ (K, 1 + n), flattened
    solutions: Floats  # (fits, members)
    fits: Records


class Walk:
    """A lane that solves `fits` in blocks. With `screened`, each block has a working set."""

    def __init__(self, task: Task, fits: Records, *, screened: bool, grouped: bool) -> None:
        self.task, self.fits, self.done = task, fits, 0
        self.stretches: list[Stretch] = []
        penalty, self._screened, self._grouped = task.penalty, screened, grouped
        movable = penalty["lower"] < penalty["upper"]
        wanted = movable | (task.start != 0)
        if screened:
            self._per_l1 = divide(1.0 * movable, penalty["l1"])
            self._always = (task.start != 0) | (movable & (penalty["l1"] == 0))
            self._movable, self._gain = movable, task.features["gain"].copy()
            self._one_sided = (movable & ((penalty["lower"] >= 0) | (penalty["upper"] <= 0))).any()
            wanted = self._always | self._likely(task.gradient / self.block["strength"][-1])
        self.members = np.flatnonzero(wanted)
        self.theta = np.zeros((LATEST + HISTORY, len(self.members)))
        self.theta[NOW] = task.start.ravel()[self.members]
        self.face = _blank_face(len(self.members))

    @property
    def block(self) -> Records:
        """The fits to solve next."""
        fits = self.fits[self.done :]
        if not self._screened:
            return fits
        strengths = fits["strength"][:BLOCK]
        return fits[: np.count_nonzero(strengths >= BLOCK_FALL * strengths[:1])]

    def write(self, lanes: Lane, number: int) -> None:
        """Put the next block in its place among the lanes."""
        task, block, w = self.task, self.block, len(self.members)
        state = lanes.state[number]
        state["slots"], state["index"], state["stop"], state["steps"] = w, 0, len(block), -1
        if not len(block):
            return
        outputs, columns = np.divmod(self.members, len(task.features))
        lanes.fits[number, : len(block)] = block
        features, penalty = lanes.features[number, :w], lanes.penalty[number, :w]
        task.features.take(columns, out=features)
        task.penalty.take(columns, out=penalty)
        features["output"] = outputs
        if self._grouped:
            penalty["group"] = np.unique(penalty["group"], return_inverse=True)[1]
        lanes.face[number, :w] = self.face
        lanes.theta[number, :, :w] = self.theta

    def read(self, lanes: Lane, number: int, sums: Floats | None) -> None:
        """Keep the block's fits, up to the first that needs a coefficient outside the working set.

        `sums` (fits, K, 1 + n) are the rows' gradients times X's columns, over the strength.
        """
        count, w = len(self.block), len(self.members)
        solutions, fits = lanes.solutions[number, :count, :w], lanes.fits[number, :count]
        if sums is None or not count:
            self._keep(solutions, fits)
            return
        raw, sums = sums[:count], np.zeros((count, *self._always.shape))
        np.multiply(raw, self._gain[1:], out=sums[..., 1:])
        outside = self._pulls(sums).reshape(count, -1)
        outside[:, self.members] = 0
        missed = outside.max(axis=1) > 1
        good = int(missed.argmax()) if missed.any() else count
        self._keep(solutions[:good], fits[:good])
        if self.done == len(self.fits):
            return

        theta = lanes.theta[number, :, :w]
        face, strengths = lanes.face[number, :w], fits["strength"]
        wanted = self._always.copy()
        if good < count:
            theta[NOW], lanes.state[number]["known"] = solutions[good], 0
            wanted.ravel()[self.members] = True
            wanted |= outside.max(axis=0).reshape(wanted.shape) > NEAR_ENTRY
        else:
            wanted.ravel()[self.members[theta[:LATEST + 2].any(axis=0) | (face["position"] >= 0)]] = True
        wanted |= self._likely(_extrapolated(sums, strengths, self.block["strength"][-1]))
        if self._grouped:  # a group is in the working set whole
            groups = self.task.penalty["group"]
            wanted[:] = np.isin(groups, groups[wanted.any(axis=0)]) & self._movable

        members = np.flatnonzero(wanted)
        stays = np.flatnonzero(wanted.ravel()[self.members])
        places = np.searchsorted(members, self.members)
        self.theta = np.zeros((len(theta), len(members)))
        self.members, self.face = members, _blank_face(len(members))
        self.theta[:, places[stays]] = theta[:, stays]
        self.face[places[stays]] = face.take(stays)
        order = lanes.order[number, : lanes.state[number]["size"]]
        order[:] = places[order]

    def _keep(self, solutions: Floats, fits: Records) -> None:
        self.stretches.append(Stretch(self.members, solutions.copy(), fits.copy()))
        self.done += len(fits)

    def _likely(self, gradient: Floats) -> np.ndarray:
        return self._pulls(gradient) > NEAR_ENTRY

    def _pulls(self, gradient: Floats) -> Floats:
        """For a gradient over the strength: a coefficient stays at zero while its pull is ≤ 1."""
        penalty = self.task.penalty
        if self._one_sided:
            gradient = gradient * np.where(gradient > 0, penalty["lower"] < 0, penalty["upper"] > 0)
        if self._grouped:
            norms = group_sums((gradient * self._movable) ** 2, penalty["group"]) ** 0.5
            return np.repeat(norms * self._per_l1, gradient.shape[-2], axis=-2)
        pulls = np.abs(gradient)
        pulls *= self._per_l1
        return pulls


def _blank_face(w: int) -> Records:
    face = np.zeros(w, FACE)
    face["position"] = -1
    return face


def _extrapolated(sums: Floats, strengths: Floats, strength: float) -> Floats:
    """The gradient over the strength, further down: on the line through the block's last fits."""
    back = max(len(strengths) - 3, 0)
    ahead = min(divide(strength - strengths[-1], strengths[-1] - strengths[back]), 4)
    last, earlier = strengths[-1] / strength, strengths[back] / strength
    return (1 + ahead) * last * sums[-1] - ahead * earlier * sums[back]
