"""Drives one block of lanes to convergence, choosing each pass's precision and Hessian."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.engine.kinked import Kinked
from jaxreg.engine.passes import Passes
from jaxreg.objective.losses import Squared
from jaxreg.solvers import newton
from jaxreg.solvers.metric import MAX_COUPLED, Metric, metric_of
from jaxreg.solvers.newton import Lane, State

EPS = {True: float(np.finfo(np.float32).eps), False: float(np.finfo(np.float64).eps)}
BOLD_PASSES = 12  # judged by their gradients alone, before J is computed to be safe


class Block(NamedTuple):
    lanes: Lane
    positions: np.ndarray  # of the lanes' folds


class Model(NamedTuple):
    """A shared quadratic model of the loss, and what minimises it with a kinked penalty."""

    metric: Metric
    inner: Kinked


class Ends(NamedTuple):
    points: np.ndarray  # (lanes, 2, outputs, 1 + n): θ and J₀'s gradient
    optimality: np.ndarray
    status: np.ndarray


def take(fields: Any, index: Any) -> Any:
    """Some lanes of a named tuple of arrays, or of tuples of them."""
    if isinstance(fields, tuple):
        return type(fields)(*(take(field, index) for field in fields))
    return fields[index]


class Driver:
    def __init__(self, passes: Passes) -> None:
        problem, lanes = passes.problem, passes.width
        self.passes, self.problem = passes, problem
        k, n, m = problem.outputs, problem.n, len(problem.folds[0])
        self.coupled = k == 1 or k * n <= MAX_COUPLED or not problem.reg.selects
        # Float32 passes take half the time, and float64 certifies whatever they reach.
        self.coarse = m * n * k * lanes > 2e7
        order = k * n if self.coupled else n
        hessian = m * order**2 + (12 * order**3 if problem.reg.smooth else 0)
        # The passes that one Hessian costs, which is how many it should serve.
        self.patience = round(hessian / (4 * m * n * k * lanes + 2e7))

    def converge(
        self, block: Block, state: State, model: Model, *, near: bool = False
    ) -> tuple[Ends, Model]:
        """Iterate with shared Hessians. `near`: the lanes start at their solutions, or almost."""
        tol, count = self.problem.tol, len(block.positions)
        ends = Ends(np.zeros_like(state.best[:, :2]), np.zeros(count), np.zeros(count, int))
        left, coarse = np.arange(count), self.coarse and not near
        bold, reference, due = BOLD_PASSES * (1 if self.coupled else 100), -1, 4 + self.patience
        limit = 30 + 4 * count * (1 + self.patience) if self.coupled else 3000
        for step in range(limit):
            if step == bold:
                state = state._replace(objective=state.objective + np.inf)
            state = self._absorb(block, state, coarse, valued=step >= bold)
            own = left < 0
            if step >= due:
                # The reference lane keeps its own Hessian until it has converged.
                if reference not in left[state.optimality > tol]:
                    reference = left[state.optimality.argmax()]
                [index] = np.flatnonzero(left == reference)
                theta, optimality = state.best[index, 0], state.optimality[index]
                model = self.model(block, index, theta, optimality, coarse=coarse)
                own[index] = self.coupled
                due = step + self.patience + 1 if self.coupled else 2 * step + self.patience
            state = self.propose(block, state, model, own)
            if coarse:
                if (state.optimality < 30 * max(tol, 1e-7)).all() or step >= min(bold, limit) - 3:
                    # What float32 said of convergence does not count.
                    coarse, state = False, state._replace(optimality=state.optimality + np.inf)
                continue
            leaving = state.done | (step == limit - 1)
            for field, values in zip(ends, self._ends(block, state), strict=True):
                field[left[leaving]] = values[leaving]
            if leaving.all():
                break
            if leaving.any():
                left, block, state = left[~leaving], take(block, ~leaving), take(state, ~leaving)
        return ends, model

    def alone(self, block: Block, state: State) -> Ends:
        """Newton's method proper, for a block of one lane: slow, and sure."""
        flat = np.zeros((1, 1 + self.problem.n))
        covariance = self.passes.hessian(
            Squared(), block.positions[0], flat, 0.0, coarse=False, coupled=False
        )[0, :, 0]
        for step in range(newton.MAX_STEPS if self.coupled else 3000):
            state = self._absorb(block, state, False, valued=True)
            if self.coupled or step % (10 * self.patience + 10) == 0:
                model = self.model(block, 0, state.best[0, 0], state.optimality[0], coarse=False)
                model = model._replace(metric=model.metric._replace(covariance=covariance))
            state = self.propose(block, state, model, np.array([self.coupled]))
            if newton.finished(state, block.lanes.strength == 0)[0]:
                break
        return self._ends(block, state)

    def propose(self, block: Block, state: State, model: Model, own: np.ndarray) -> State:
        reg, tol = self.problem.reg, self.problem.tol
        return newton.propose(state, block.lanes, reg, *model, tol=tol, own=own)

    def model(
        self, block: Block, index: int, theta: np.ndarray, optimality: float, *, coarse: bool
    ) -> Model:
        """From the Hessian of one of the block's lanes, at θ."""
        problem, (lane, position) = self.problem, take(block, index)
        floor, softmax = newton.curvature_floor(lane, optimality), problem.loss.link == "softmax"
        hessian = self.passes.hessian(
            problem.loss, position, theta, floor, coarse=coarse, coupled=self.coupled
        )
        spread, noise = block.lanes.spread.max(axis=0)[0], 30 * EPS[coarse]
        hessian = np.nan_to_num(hessian, copy=False, posinf=0, neginf=0)
        metric = metric_of(hessian, lane.bind(problem.reg), theta, spread, noise, softmax=softmax)
        return Model(metric, Kinked(metric.gram, problem.reg, self.passes.width, problem.job))

    def _absorb(self, block: Block, state: State, coarse: bool, *, valued: bool) -> State:
        found = self.passes.loss_and_gradient(
            block.positions, state.trial, coarse=coarse, valued=valued
        )
        return newton.absorb(state, block.lanes, self.problem.reg, *found, EPS[coarse])

    def _ends(self, block: Block, state: State) -> Ends:
        status = newton.status(state, self.problem.tol, block.lanes.strength == 0)
        return Ends(state.best[:, :2], state.optimality, status)
