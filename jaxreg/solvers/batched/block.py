"""Drives one block of lanes to convergence, choosing each pass's precision and Hessian."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxreg.objective.losses import Squared
from jaxreg.solvers.batched import newton
from jaxreg.solvers.batched.kinked import Kinked
from jaxreg.solvers.batched.metric import (
    MAX_COUPLED,
    Eliminated,
    Metric,
    PerClass,
    class_inverse,
    metric_of,
)
from jaxreg.solvers.batched.newton import Lane, State
from jaxreg.solvers.batched.passes import Passes
from jaxreg.solvers.problem import Problem

EPS = {True: float(np.finfo(np.float32).eps), False: float(np.finfo(np.float64).eps)}
FRESH = 1e-2  # the optimality below which a lane's Hessian is that of its solution, or nearly
FAR = 5e-2
SLOW = 0.2  # of the residual, left by one step
BOLD_PASSES = 12  # judged by their gradients alone, before J is computed to be safe


class Block(NamedTuple):
    lanes: Lane
    positions: np.ndarray  # of the lanes' folds


class Quadratic(NamedTuple):
    """A shared quadratic model of the loss, and what minimises it with a kinked penalty."""

    metric: Metric
    inner: Any = None


class Ends(NamedTuple):
    points: np.ndarray  # (lanes, 2, outputs, 1 + n): θ and J₀'s gradient
    optimality: np.ndarray
    status: np.ndarray


def take(fields: Any, index: Any) -> Any:
    """Some lanes of a named tuple of arrays, or of tuples of them."""
    if isinstance(fields, tuple):
        return getattr(fields, "_make", tuple)(take(field, index) for field in fields)
    return fields[index]


def form_of(problem: Problem) -> str:
    """How much of the Hessian between outputs is affordable."""
    if (
        problem.outputs == 1
        or problem.outputs * problem.n <= MAX_COUPLED
        or not problem.reg.selects
    ):
        return "coupled"
    return "each" if problem.reg.ridge and problem.loss.link == "softmax" else "shared"


def lacks_coupling(problem: Problem) -> bool:
    """Whether a kinked penalty would meet a Hessian that leaves out how the classes interact."""
    return form_of(problem) == "shared" and not problem.reg.smooth and not problem.loss.quadratic


def has_own_hessians(problem: Problem) -> bool:
    """Whether they cost less than the passes that a shared one adds on real data, where rare
    features make the Hessian differ from fold to fold and from λ to λ."""
    few = problem.outputs * (1 + problem.n) <= 128
    return few and problem.reg.entrywise and not problem.X.compiled


class Driver:
    def __init__(self, passes: Passes) -> None:
        problem, lanes = passes.problem, passes.widths[0]
        self.passes, self.problem = passes, problem
        k, n, m = problem.outputs, problem.n, problem.m
        self.form = form_of(problem)
        self.coupled, self.softmax = self.form == "coupled", problem.loss.link == "softmax"
        self.own = has_own_hessians(problem)
        # Float32 passes take half the time, and float64 certifies whatever they reach.
        self.coarse = m * n * k * lanes > (2e6 if self.own else 2e7) and passes.keeps_copies
        order = k * n if self.coupled else n
        hessian = m * order**2 + (12 * order**3 if problem.reg.smooth else 0)
        # The passes that one Hessian costs, which is how many it should serve.
        step = lanes * (4 * m * n * k + (0 if problem.reg.smooth else order**3 / 2)) + 2e7
        self.patience = 20 if self.form == "each" else round(hessian / step)

    def converge(
        self,
        block: Block,
        state: State,
        model: Quadratic,
        *,
        near: bool = False,
        fitting: bool = False,
    ) -> tuple[Ends, Quadratic]:
        """Iterate until every lane is done; also the shared model at the end, or each lane's own.

        `near`: the lanes start at their solutions, or almost. `fitting`: so do their own Hessians.
        """
        tol, count = self.problem.tol, len(block.positions)
        ends = Ends(
            np.zeros((count, 2, *state.theta.shape[1:])), np.zeros(count), np.zeros(count, int)
        )
        left, coarse = np.arange(count), self.coarse and not near
        bold = BOLD_PASSES * (1 if self.coupled else 100)
        limit = 40 if self.own else 25 + 10 * self.patience if self.coupled else 3000
        hessians = _Own(self, model, count, fitting) if self.own else _Shared(self, model)
        for step in range(limit):
            if step == bold:  # J is needed at the last point, before any step is judged by it
                state = state._replace(trial=state.theta, objective=state.objective + np.inf)
            state = self._absorb(block, state, coarse, valued=step >= bold)
            state = self.propose(block, state, *hessians.next(block, state, left, coarse))
            if coarse:
                # Own Hessians gain two digits a step, so the next pass may well be the last.
                enough = 300 if self.own else 30
                if (state.optimality < enough * max(tol, 1e-7)).all() or step >= min(
                    bold, limit
                ) - 3:
                    # What float32 said of convergence does not count.
                    coarse, state = False, state._replace(optimality=state.optimality + np.inf)
                continue
            # A lane far worse off than the bias-only model does better to start again alone.
            leaving = state.done | (step == limit - 1) | ((state.optimality > 10) & (step > 1))
            if leaving.any():
                for field, values in zip(ends, self._ends(block, state), strict=True):
                    field[left[leaving]] = values[leaving]
                if leaving.all():
                    break
                left, block, state = left[~leaving], take(block, ~leaving), take(state, ~leaving)
        return ends, hessians.model

    def alone(self, block: Block, state: State) -> Ends:
        """Newton's method proper, for a block of one lane: slow, and sure."""
        flat = np.zeros((1, 1 + self.problem.n))
        covariance = self.passes.hessian(
            Squared(), block.positions[0], flat, np.zeros(2), coarse=False, form="shared"
        )[0, :, 0]
        exact = newton.mean_square_by(covariance, softmax=self.softmax)
        for step in range(newton.MOST_STEPS if self.coupled else 3000):
            state = self._absorb(block, state, False, valued=True)
            if self.coupled or step % (10 * self.patience + 10) == 0:
                model = self.model(block, 0, state.theta[0], state.optimality[0], coarse=False)
            state = self.propose(block, state, model, np.array([self.coupled]), exact)
            if newton.finished(state, block.lanes.strength == 0)[0]:
                break
        return self._ends(block, state)

    def propose(
        self, block: Block, state: State, model: Quadratic, own: Any = np.False_, exact: Any = None
    ) -> State:
        reg, tol = self.problem.reg, self.problem.tol
        return newton.propose(state, block.lanes, reg, *model, tol=tol, own=own, mean_square=exact)

    def model(
        self, block: Block, index: int, theta: np.ndarray, optimality: float, *, coarse: bool
    ) -> Quadratic:
        """From the Hessian of one of the block's lanes, at θ."""
        problem, (lane, position) = self.problem, take(block, index)
        caution, reg = newton.caution(lane, optimality), lane.bind(problem.reg)
        hessian = self.passes.hessian(
            problem.loss, position, theta, caution, coarse=coarse, form=self.form
        )
        spread, noise = block.lanes.spread.max(axis=0)[0], 30 * EPS[coarse]
        if not np.isfinite(hessian.sum()):
            hessian[:] = 0
        if self.form == "each":
            invert = partial(
                class_inverse, l2=reg.hessian(theta[:1, 1:]).diagonal(), spread=spread, noise=noise
            )
            inverses = np.array(list(problem.job.each(invert, list(hessian[:, None]))))
            return Quadratic(PerClass(hessian[:, 0, 0, 0].mean(), inverses))
        return self.model_of(metric_of(hessian, reg, theta, spread, noise, softmax=self.softmax))

    def own_metrics(
        self, block: Block, thetas: np.ndarray, optimality: np.ndarray, *, coarse: bool
    ) -> Metric:
        lanes, reg = block.lanes, self.problem.reg
        cautions = newton.caution(lanes, optimality)
        hessians = self.passes.hessians(block.positions, thetas, cautions, coarse=coarse)
        if not np.isfinite(hessians.sum()):
            hessians[~np.isfinite(hessians)] = 0
        spread, noise = lanes.spread[:, 0], 30 * EPS[coarse]
        return metric_of(hessians, reg, thetas, spread, noise, softmax=self.softmax)

    def model_of(self, metric: Metric) -> Quadratic:
        if not isinstance(metric, Eliminated):
            return Quadratic(metric)
        problem = self.problem
        return Quadratic(metric, Kinked(metric.gram, problem.reg, self.passes.widths[1], problem))

    def _absorb(self, block: Block, state: State, coarse: bool, *, valued: bool) -> State:
        found = self.passes.loss_and_gradient(
            block.positions, state.trial, coarse=coarse, valued=valued
        )
        reg = self.problem.reg
        # Secants would carry a step across kinks that only a user's proximal map knows of.
        memory = newton.MEMORY if reg.selects or reg.smooth else 0
        return newton.absorb(state, block.lanes, reg, *found, eps=EPS[coarse], memory=memory)

    def _ends(self, block: Block, state: State) -> Ends:
        status = newton.status(state, self.problem.tol, block.lanes.strength == 0)
        return Ends(np.stack(state[:2], axis=1), state.optimality, status)


class _Shared:
    """One Hessian for all lanes: that of the lane furthest behind, renewed when that pays."""

    def __init__(self, driver: Driver, model: Quadratic) -> None:
        self.driver, self.model = driver, model
        self.step, self.due, self.reference = 0, 4 + driver.patience, -1

    def next(
        self, block: Block, state: State, left: np.ndarray, coarse: bool
    ) -> tuple[Quadratic, Any]:
        """The model for the lanes that are `left`, and which of them it is exact for."""
        driver, step, own = self.driver, self.step, left < 0
        self.step += 1
        if step >= self.due:
            # The reference lane keeps its own Hessian until it has converged.
            if self.reference not in left[state.optimality > driver.problem.tol]:
                self.reference = left[state.optimality.argmax()]
            index = int(np.argmax(left == self.reference))
            theta, optimality = state.theta[index], state.optimality[index]
            self.model = driver.model(block, index, theta, optimality, coarse=coarse)
            own[index] = driver.coupled
            self.due = step + driver.patience + (1 if driver.coupled else step)
        return self.model, own


class _Own:
    """A Hessian for each lane, renewed while the lane is far from its solution or slow."""

    def __init__(self, driver: Driver, model: Quadratic, count: int, fitting: bool) -> None:
        self.driver, self.model = driver, model
        # Each lane's optimality where its Hessian was taken, and before its last step.
        self.taken, self.before = np.full(count, 0 if fitting else np.inf), np.full(count, np.inf)

    def next(
        self, block: Block, state: State, left: np.ndarray, coarse: bool
    ) -> tuple[Quadratic, Any]:
        driver, metric, optimality = self.driver, self.model.metric, state.optimality
        slow = optimality > SLOW * self.before[left]
        # A near start takes one step with its neighbour's, and gets its own at a better point.
        due = (self.taken[left] > FRESH) & ((self.before[left] < np.inf) | (optimality > FAR))
        stale = (slow | due) & (optimality > driver.problem.tol)
        stale |= (self.taken[left] == np.inf) & (optimality <= driver.problem.tol)
        self.before[left] = optimality
        if stale.any():
            found = driver.own_metrics(
                take(block, stale), state.theta[stale], optimality[stale], coarse=coarse
            )
            for field, values in zip(metric, found, strict=True):
                field[left[stale]] = values
            self.taken[left[stale]] = np.minimum(optimality[stale], 1)
        return driver.model_of(
            metric if len(left) == len(self.taken) else take(metric, left)
        ), stale
