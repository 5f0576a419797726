"""Drives one block of lanes to convergence, choosing each pass's precision and Hessian."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.design.rows import View
from jaxreg.engine.passes import Passes
from jaxreg.objective.losses import Squared
from jaxreg.solvers import newton
from jaxreg.solvers.metric import MAX_COUPLED, Metric, metric_of
from jaxreg.solvers.newton import Lane, State

EPS = {True: float(np.finfo(np.float32).eps), False: float(np.finfo(np.float64).eps)}


class Block(NamedTuple):
    lanes: Lane
    views: View
    ceiling: np.ndarray  # J at the bias-only model

    def lane(self, index: int) -> tuple[Lane, View]:
        return jax.tree.map(lambda field: field[index], (self.lanes, self.views))


class Driver:
    def __init__(self, passes: Passes, lanes: int) -> None:
        problem = passes.problem
        self.passes, self.problem, self.tol = passes, problem, problem.tol
        self.reg = jax.device_put(problem.reg.padded(passes.size))
        k, n, m = problem.outputs, passes.size, len(problem.folds[0])
        self.coupled = k * n <= MAX_COUPLED or not problem.reg.selects
        self.exact = k == 1 or self.coupled  # whether a lane can have its true Hessian
        # Float32 passes take half the time, and float64 certifies whatever they reach.
        self.coarse = m * n * lanes > 2e7
        order = k * n if self.coupled else n
        hessian = 2 * m * order**2 + (12 * order**3 if problem.reg.smooth else 0)
        # The passes that one Hessian costs, which is how many it should serve.
        self.patience = max(1, round(hessian / (4 * m * n * k * lanes + 2e7)))

    def converge(
        self, block: Block, state: State, metric: Metric | None, *, near: bool = False
    ) -> tuple[State, Metric]:
        """Iterate with shared Hessians. `near`: the lanes start at their solutions, or almost."""
        lanes, nobody = jax.device_put(block.lanes), np.zeros(len(block.ceiling), bool)
        coarse = self.coarse and not near
        if metric is None:
            metric = self.metric(block, len(nobody) // 2, state.trial, 0.01, coarse=self.coarse)
        checks, reference, due = 2 * self.coarse, -1, 5 + self.patience
        limit = 30 + 4 * len(nobody) * self.patience if self.exact else 3000
        for step in range(limit):
            valued = coarse or checks == 0
            checks -= not valued
            state = self._absorb(state, lanes, block, coarse, valued)
            own = nobody
            if step >= due:
                optimality, done = np.asarray(state.optimality), np.asarray(state.done)
                # The reference lane keeps its own Hessian until it has converged.
                if reference < 0 or done[reference]:
                    reference = int(np.where(done, -1, optimality).argmax())
                theta = np.asarray(state.best)[:, 0]
                metric = self.metric(block, reference, theta, optimality[reference], coarse=coarse)
                own = (np.arange(len(nobody)) == reference) & self.exact
                due = step + self.patience + 1 if self.exact else 2 * step + self.patience
            state = self.propose(state, lanes, metric, own)
            done = np.asarray(state.done)
            if coarse:
                close = np.asarray(state.optimality) < 20 * max(self.tol, 1e-7)
                if (done | close).all() or step > limit // 3:
                    coarse, state = False, _reopened(state, block)
            elif done.all():
                break
        return state, metric

    def alone(self, block: Block, state: State) -> State:
        """Newton's method proper for a block of copies of one lane: slow, and sure."""
        lanes, (lane, view) = jax.device_put(block.lanes), block.lane(0)
        own = np.full(len(block.ceiling), self.exact)
        covariance = self.passes.hessian(
            Squared(), view, np.zeros((1, 1 + self.passes.size)), 0.0, coarse=False, coupled=False
        )[0, :, 0]
        metric = None
        for step in range(newton.MAX_STEPS if self.exact else 3000):
            state = self._absorb(state, lanes, block, False, True)
            if metric is None or self.exact or step % (10 * self.patience) == 0:
                theta, optimality = np.asarray(state.best)[:, 0], np.asarray(state.optimality)[0]
                metric = self.metric(block, 0, theta, optimality, coarse=False)
            state = self.propose(state, lanes, metric._replace(covariance=covariance), own)
            if newton.finished(jax.device_get(state), self._unpenalised(lane))[0]:
                break
        return state

    def status(self, block: Block, state: State) -> np.ndarray:
        return newton.status(state, self.tol, self._unpenalised(block.lanes))

    def propose(self, state: State, lanes: Lane, metric: Metric, own: np.ndarray) -> State:
        serial = self.problem.job.serial
        return newton.propose_lanes(state, lanes, self.reg, metric, self.tol, own, serial=serial)

    def metric(
        self, block: Block, index: int, thetas: Any, optimality: float, *, coarse: bool
    ) -> Metric:
        lane, view = block.lane(index)
        theta, loss = np.asarray(thetas)[index], self.problem.loss
        floor = newton.curvature_floor(lane, np.float64(optimality))
        hessian = self.passes.hessian(loss, view, theta, floor, coarse=coarse, coupled=self.coupled)
        reg = self.problem.reg.padded(self.passes.size).at(lane.strength, lane.scale, True)
        spread, noise = block.lanes.spread.max(axis=0), 30 * EPS[coarse]
        return metric_of(hessian, reg, theta, spread, noise, softmax=loss.link == "softmax")

    def _absorb(self, state: State, lanes: Lane, block: Block, coarse: bool, valued: bool) -> State:
        self.problem.job.advance()
        trial = state.trial
        found = self.passes.loss_and_gradient(block.views, trial, coarse=coarse, valued=valued)
        return newton.absorb_lanes(state, lanes, self.reg, *found, EPS[coarse])

    def _unpenalised(self, lane: Lane) -> np.ndarray:
        return (lane.strength == 0) | (self.problem.reg.factors == 0).any()


def _reopened(state: State, block: Block) -> State:
    """Forget what float32 passes said of J and of convergence."""
    unknown = np.full(len(block.ceiling), np.inf)
    return state._replace(objective=block.ceiling, optimality=unknown, done=unknown == 0)
