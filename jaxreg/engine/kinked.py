"""Minimises one quadratic plus a kinked penalty for many lanes, by what suits the device."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxreg.engine import sizes
from jaxreg.engine.lazy import lazy
from jaxreg.engine.problem import Problem
from jaxreg.objective.regularisers import Entrywise, Regulariser
from jaxreg.solvers import active_set, augmented
from jaxreg.solvers.certificate import Goal, Point
from jaxreg.solvers.quadratic import descend_lanes, settle
from jaxreg.solvers.supports import Supports

TURNS = 30  # of the active-set method, which rarely needs more on a regular support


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
        if self.exact:
            assert isinstance(reg, Entrywise)
            point = active_set.minimise(self._supports, reg, theta, gradient, goal, most=TURNS)
        else:
            point = self._descend(reg, theta, gradient, goal)
        # A passing step of Newton's method need not be finished, if it has got most of the way.
        wanted = ~point.settled & reg.selects & (goal.final | (not self.exact))
        for lane in np.flatnonzero(wanted):
            found = self._finish(
                lane, reg, Point(*(f[lane] for f in point)), Goal(*(f[lane] for f in goal))
            )
            for field, value in zip(point, found, strict=True):
                field[lane] = value
        return point

    def _finish(self, lane: int, reg: Regulariser, point: Point, goal: Goal) -> Point:
        """One lane that the quick methods have left: its support is singular, or nearly."""
        own, shape = self.gram.ndim > 2, (len(reg.strength), *point.theta.shape)
        gram = self.gram[lane] if own else self.gram
        root = augmented.root_of(gram) if own else self._root
        lower, upper = (np.broadcast_to(bound, shape)[lane, :1] for bound in (reg.lower, reg.upper))
        reg = replace(reg, strength=reg.strength[lane], lower=lower, upper=upper)
        if (copies := point.theta.size // len(gram)) > 1:
            root = np.kron(np.eye(copies), root)
        if root.size <= 8 * sizes.CHUNK:
            point = augmented.minimise(
                root, reg, *point[:2], goal, self.job.advance, 25 if goal.final else 4
            )
        if isinstance(reg, Entrywise) and not point.settled and goal.final:
            # It reaches further into rounding, once the support is right.
            return active_set.minimise(Supports(gram), reg, *point[:2], goal, most=TURNS)
        return point

    @lazy
    def _root(self) -> np.ndarray:
        return augmented.root_of(self.gram)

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
