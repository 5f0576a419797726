"""Minimises one quadratic plus a kinked penalty for many lanes, by what suits the device."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxreg.objective.regularisers import Entrywise, Regulariser
from jaxreg.runtime import sizes
from jaxreg.runtime.lazy import lazy
from jaxreg.solvers.batched import active_set
from jaxreg.solvers.batched.quadratic import descend_lanes, settle
from jaxreg.solvers.batched.supports import Supports
from jaxreg.solvers.certificate import Goal, Point
from jaxreg.solvers.problem import Problem

TURNS = 20  # of the active set in a passing step. More mean a singular support, which is rescued


class Kinked:
    """The Gram matrix is over the n features of `reg`, or over all their outputs."""

    def __init__(self, gram: np.ndarray, reg: Regulariser, width: int, problem: Problem) -> None:
        self.gram, self.reg, self.width, self.job = gram, reg, width, problem.job
        # On a CPU the active-set method is fastest, and NumPy runs it without compiling.
        self.exact, self._supports = reg.entrywise and not problem.batched, Supports(gram)

    def __call__(
        self, reg: Regulariser, theta: np.ndarray, gradient: np.ndarray, goal: Goal
    ) -> Point:
        """At most `width` lanes. Every argument has their axis first, as in `Lane`."""
        self.job.advance()
        if not self.exact:
            point = self._descend(reg, theta, gradient, goal)
            if point.settled.all() or not reg.entrywise:
                return point
            theta, gradient, _ = point
        assert isinstance(reg, Entrywise)
        most = TURNS * (3 if np.any(goal.final) else 1)
        return active_set.minimise(self._supports, reg, theta, gradient, goal, most=most)

    def _descend(
        self, reg: Regulariser, theta: np.ndarray, gradient: np.ndarray, goal: Goal
    ) -> Point:
        (gram, padded), n = self._on_device, theta.shape[-1]
        grow = partial(sizes.pad, shape=padded.factors.shape)
        lower, upper = (
            np.broadcast_to(bound, theta.shape)[:, 0] for bound in (reg.lower, reg.upper)
        )
        arrays = map(grow, (lower, upper, theta, gradient))
        lanes = (reg.strength[:, 0, 0], *arrays, goal._replace(spread=grow(goal.spread)))

        def descend(lanes: Any) -> Point:
            spare = np.minimum(np.arange(self.width), len(lanes[0]) - 1)
            found = descend_lanes(gram, padded, jax.tree.map(lambda field: field[spare], lanes))
            return Point(*(np.array(field)[: len(lanes[0])] for field in found))

        def again(lane: Any, theta: np.ndarray, gradient: np.ndarray) -> Point:
            self.job.advance()
            alone = jax.tree.map(lambda field: field[None], (*lane[:3], theta, gradient, lane[5]))
            return Point(*(field[0] for field in descend(alone)))

        points = descend(lanes)
        # Only here can a user's penalty get exact steps.
        for i in np.flatnonzero(~points.settled) if not reg.selects else ():
            lane, point = jax.tree.map(lambda field, i=i: field[i], (lanes, points))
            own = replace(self._padded, strength=lane[0], lower=lane[1], upper=lane[2])
            point = settle(gram, own, point, lane[5], partial(again, lane))
            for field, value in zip(points, point, strict=True):
                field[i] = value
        return Point(points.theta[..., :n], points.gradient[..., :n], points.settled)

    @lazy
    def _padded(self) -> Regulariser:
        # Working sets come in every size, so there are few steps: each costs a compilation.
        return self.reg.padded(sizes.padded(len(self.reg.factors), steps=2))

    @lazy
    def _on_device(self) -> tuple[Any, Regulariser]:
        n, size = len(self.reg.factors), len(self._padded.factors)
        c = len(self.gram) // n
        gram = sizes.pad(self.gram.reshape(c, n, c, n), (c, size, c, size))
        return jax.device_put((gram.reshape(c * size, -1), self._padded))
