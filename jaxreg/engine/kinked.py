"""Drives the quadratic solver from the host: compiled descents, and exact steps where they stall.

Those steps run on NumPy, which factorises a support of any size without compiling for it.
"""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxreg.engine import sizes
from jaxreg.engine.job import Job
from jaxreg.objective.regularisers import Regulariser
from jaxreg.solvers.quadratic import Goal, Point, Trail, descend_lanes, descend_path, settle


class Kinked:
    """One Gram matrix, over n features or over all their outputs, padded to `size` features."""

    def __init__(self, gram: np.ndarray, reg: Regulariser, size: int, job: Job) -> None:
        self.n, self.size, self.job = len(reg.factors), size, job
        c = len(gram) // self.n
        blocks = sizes.pad(gram.reshape(c, self.n, c, self.n), (c, size, c, size))
        self.gram, self.reg = blocks.reshape(c * size, c * size), reg.padded(size)
        self.serial = job.serial and reg.entrywise

    def path(
        self, yx: np.ndarray, strengths: np.ndarray, goal: Goal, trail: Trail, block: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """θ at each strength, `block` of them to a call, and whether it has settled."""
        goal, yx = goal._replace(spread=self._padded(goal.spread)), self._padded(yx)
        trail = trail._replace(thetas=self._padded(trail.thetas))
        fixed = (*self._on_device[:1], yx, self._on_device[1], goal)

        def descend(strengths: np.ndarray, trail: Trail) -> list[Point]:
            padded = strengths[np.minimum(np.arange(block), len(strengths) - 1)]
            found = descend_path(*fixed, padded, len(strengths), trail, serial=self.serial)
            points, count = jax.tree.map(np.asarray, found)
            return list(map(Point, *(field[:count] for field in points)))

        def again(strength: np.ndarray, theta: np.ndarray, _: np.ndarray) -> Point:
            return descend(strength[None], Trail(np.stack([theta] * 2), np.zeros(2)))[0]

        solved: list[Point] = []
        while (first := len(solved)) < len(strengths):
            points = descend(strengths[first : first + block], trail)
            for point, strength in zip(points, strengths[first:], strict=False):
                if not point.settled:
                    reg = replace(self.reg, strength=strength)
                    point = settle(self.gram, reg, point, goal, partial(again, strength))
                solved.append(point)
            for index in range(max(first, len(solved) - 2), len(solved)):
                trail = trail.then(solved[index].theta, strengths[index])
            self.job.advance(len(points))
        thetas, _, settled = map(np.array, zip(*solved, strict=True))
        return thetas[..., : self.n], settled

    def lanes(
        self, width: int, reg: Regulariser, theta: np.ndarray, gradient: np.ndarray, goal: Goal
    ) -> Point:
        """Independent lanes, no more than `width`, each with its own strength and bounds."""
        strength, lower, upper = reg.strength[:, 0, 0], reg.lower[:, 0], reg.upper[:, 0]
        arrays = [self._padded(part) for part in (lower, upper, theta, gradient)]
        lanes = (strength, *arrays, goal._replace(spread=self._padded(goal.spread)))

        def descend(lanes: Any) -> Point:
            count = len(lanes[0])
            spare = np.minimum(np.arange(width), count - 1)
            lanes = jax.tree.map(lambda field: field[spare], lanes)
            found = descend_lanes(*self._on_device, lanes, count, serial=self.serial)
            return Point(*(np.array(field)[:count] for field in found))

        def again(lane: Any, theta: np.ndarray, gradient: np.ndarray) -> Point:
            alone = jax.tree.map(lambda field: field[None], (*lane[:3], theta, gradient, lane[5]))
            return Point(*(field[0] for field in descend(alone)))

        points = descend(lanes)
        for i in np.flatnonzero(~points.settled):
            self.job.advance()
            lane = jax.tree.map(lambda field, i=i: field[i], lanes)
            own = replace(self.reg, strength=lane[0], lower=lane[1], upper=lane[2])
            point = Point(*(field[i] for field in points))
            point = settle(self.gram, own, point, lane[5], partial(again, lane))
            for field, value in zip(points, point, strict=True):
                field[i] = value
        return Point(points.theta[..., : self.n], points.gradient[..., : self.n], points.settled)

    def _padded(self, array: np.ndarray) -> np.ndarray:
        return sizes.pad(array, (self.size,))

    @cached_property
    def _on_device(self) -> tuple[Any, Regulariser]:
        return jax.device_put((self.gram, self.reg))
