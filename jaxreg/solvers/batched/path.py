"""Paths for any loss: which lanes go together, in what order, and where each one starts.

Every few values of λ are anchors, solved from the top down for all folds at once. The rest start
from a polynomial through the anchors, so most need little more than their check. A lane that its
block cannot finish is solved alone.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxreg.objective.arrays import lift
from jaxreg.runtime import sizes
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.batched import newton
from jaxreg.solvers.batched.block import (
    Block,
    Driver,
    Ends,
    Quadratic,
    form_of,
    has_own_hessians,
    take,
)
from jaxreg.solvers.batched.newton import Lane, State
from jaxreg.solvers.batched.passes import Passes
from jaxreg.solvers.certificate import CONVERGED, MAX_STEPS
from jaxreg.solvers.fallback.steps import affords_rows
from jaxreg.solvers.problem import Path, Problem

ANCHOR_GAP = 0.6  # the most that log λ falls from one anchor to the next
ANCHOR_STRIDE = 4
FORESIGHT = 3.0  # in log λ, how far a path's present direction is trusted

Where = tuple[np.ndarray, np.ndarray]  # each lane's fold and its index of λ


class NewtonPath:
    def __init__(self, problem: Problem) -> None:
        order = problem.n * (1 if problem.reg.selects else problem.outputs)
        sizes.refuse_beyond(order, "this loss and penalty", "use fewer features")
        self.problem = problem

    def fit(self, lams: np.ndarray) -> Iterator[Path]:
        folds = range(len(self.problem.folds))
        for piece in sizes.slices(len(folds), sizes.MOST_FOLDS):
            fits = _Fits(self.problem, folds[piece], lams)
            fits.solve()
            yield from map(fits.path, range(len(folds[piece])))


class _Fits:
    """The fits of some folds at every λ, as they are filled in."""

    def __init__(self, problem: Problem, folds: range, lams: np.ndarray) -> None:
        self.problem, self.lams, count = problem, lams, len(folds)
        self.scalings = [problem.cells.scaling(fold) for fold in folds]
        bases = [baseline(problem, fold) for fold in folds]
        _, scale, alive, spread = (
            np.array(field)[:, None] for field in zip(*self.scalings, strict=True)
        )
        reg = problem.reg.at(0.0, scale, alive)
        self.lanes = Lane(
            strength=np.array([problem.strength(fold) for fold in folds]),
            lower=reg.lower,
            upper=reg.upper,
            spread=np.insert(spread, 0, problem.intercept, axis=-1),
            gradient_scale=np.array([base.gradient_scale[0] for base in bases]),
            unit=np.array([base.unit[0] for base in bases]),
        )
        # A point is θ and J₀'s gradient there.
        self.origins = np.zeros((count, 2, problem.outputs, 1 + problem.n))
        for origin, base in zip(self.origins, bases, strict=True):
            origin[0, :, 0], origin[1] = base.bias[0], base.gradient[0]
        self.points = np.zeros((count, len(lams), *self.origins.shape[1:]))
        self.optimality = np.zeros((count, len(lams)))
        self.status = np.full((count, len(lams)), MAX_STEPS)

        hosts, self.anchors = problem.job.hosts, np.zeros(0, int)
        copies = not hosts.any(not problem.X.affords_copies)
        most = max(int(hosts.stack(problem.X.most_lanes(problem.outputs)).min()) // count, 1)
        self.widths = [min(width, most) for width in _widths(problem, count, copies)]
        lanes = count * self.widths[0], count * self.widths[1]
        self.driver = Driver(Passes(problem, folds, lanes, keeps_copies=copies))

    def solve(self) -> None:
        if self.lams[-1] > 0:  # only its own Hessian can tell whether λ = 0 has an optimum
            self._solve_together()
        else:
            self._solve_alone(self._all_folds(np.arange(len(self.lams))))

    def path(self, position: int) -> Path:
        problem, theta = self.problem, self.points[position, :, None, 0]
        reg = replace(problem.reg, strength=self.lams[:, None, None, None])
        coefs, intercepts = self.scalings[position].reported(theta, reg, problem.loss)
        return Path(
            coefs, intercepts, self.optimality[position, :, None], self.status[position, :, None]
        )

    def _solve_together(self) -> None:
        anchors = self.anchors = sizes.anchors(self.lams, ANCHOR_GAP, ANCHOR_STRIDE)
        model, models = None, dict[int, Quadratic]()
        for piece in sizes.slices(len(anchors), self.widths[0]):
            model = self._solve_anchors(anchors[piece], anchors[: piece.start], model)
            for place, index in enumerate(anchors[piece]):
                own = slice(place, None, piece.stop - piece.start)  # its lane in each fold
                models[index] = Quadratic(take(model.metric, own)) if self.driver.own else model
            model = models[anchors[piece][-1]]
            if (self.status[:, anchors[piece]] == MAX_STEPS).mean() > 0.5 and self._is_rescued:
                return

        def fill(indices: np.ndarray) -> None:
            self._solve_between(indices, self._model_between(indices, models))

        rest = np.setdiff1d(np.arange(len(self.lams)), anchors)
        blocks = [rest[piece] for piece in sizes.slices(len(rest), self.widths[1])]
        list(self.problem.job.each(fill, blocks, parallel=self.driver.coarse))

    def _solve_anchors(
        self, indices: np.ndarray, before: np.ndarray, model: Quadratic | None
    ) -> Quadratic:
        """From each fold's last fit, which comes with its gradient."""
        driver, middle, where = self.driver, len(indices) // 2, self._all_folds(indices)
        block, last = self._block(*where), self._latest(np.ones(indices[0], bool))
        state = self._start(block, last[where[0]], known=True)
        if driver.own:  # each fold's last Hessian serves for the first step
            firsts, rough = take(block, slice(None, None, len(indices))), np.full(len(last), 0.01)
            metric = (
                model.metric
                if model
                else driver.own_metrics(firsts, last[:, 0], rough, coarse=driver.coarse)
            )
            model = driver.model_of(take(metric, where[0]))
        elif model is None:
            model = driver.model(block, middle, state.theta[middle], 0.1, coarse=driver.coarse)
        if state.objective[0] == np.inf:
            return self._converge(where, block, state, model)

        state = state._replace(optimality=block.lanes.violation(state.residual))
        foreseen = state
        if len(before) > 1 and (self.status[:, before[-2:]] == CONVERGED).all():
            logs = np.log(self.lams)
            due = FORESIGHT * -np.expm1((logs[where[1]] - logs[before[-1]]) / FORESIGHT)
            ahead = lift(np.minimum(due / (logs[before[-2]] - logs[before[-1]]), 4), 3)
            trend = (last - self.points[:, before[-2]])[where[0]]
            foreseen = self._start(block, last[where[0]] + ahead * trend, known=True)
        # The first step leaves from the foreseen point, but is judged against the known one.
        state = state._replace(trial=driver.propose(block, foreseen, model).trial)
        if len(before) and not driver.own:
            model = driver.model(block, middle, state.trial[middle], 1e-4, coarse=driver.coarse)
        return self._converge(where, block, state, model)

    def _solve_between(self, indices: np.ndarray, model: Quadratic) -> None:
        anchors = self.anchors
        where, smooth = self._all_folds(indices), self.problem.reg.smooth
        weights = _interpolation(self.lams, anchors, indices, degree=7 if smooth else 3)
        near = np.flatnonzero(weights.any(axis=0))
        if (self.status[:, anchors[near]] != CONVERGED).any():
            self._solve_alone(where)
            return
        points, block = self.points[:, anchors[near]], self._block(*where)
        starts = weights[:, near] @ points.reshape(*points.shape[:2], -1)
        state = self._start(block, starts.reshape(-1, *points.shape[2:]), known=True)
        if not smooth:  # the gradient is interpolated too, so one step finds the kinks for free
            state = self.driver.propose(block, state, model)
        self._converge(where, block, state, model, near=smooth, fitting=True)

    def _model_between(self, indices: np.ndarray, models: dict[int, Quadratic]) -> Quadratic:
        """The nearest anchor's; or each lane's own, on the line between its two anchors'."""
        anchors, driver = self.anchors, self.driver
        if not driver.own:  # a new one, since its solver remembers and threads must not share
            return driver.model_of(models[anchors[abs(anchors - indices.mean()).argmin()]].metric)
        weights = _interpolation(self.lams, anchors, indices, degree=1)
        near = np.flatnonzero(weights.any(axis=0))
        metrics = [models[anchor].metric for anchor in anchors[near]]
        fields = (np.stack(field, axis=1) for field in zip(*metrics, strict=True))
        mixed = (
            (weights[:, near] @ field.reshape(*field.shape[:2], -1)).reshape(-1, *field.shape[2:])
            for field in fields
        )
        return driver.model_of(type(metrics[0])(*mixed))

    def _converge(
        self, where: Where, block: Block, state: State, model: Quadratic, **how: bool
    ) -> Quadratic:
        ends, model = self.driver.converge(block, state, model, **how)
        self._record(where, ends)
        self.problem.job.advance((ends.status == CONVERGED).sum())
        self._solve_alone(where)
        return model

    def _solve_alone(self, where: Where) -> None:
        """Each of these lanes that has not converged, from the nearest one above it that has."""
        failed = self.status[where] != CONVERGED
        if self._is_rescued:
            self.status[where] = np.where(failed, MAX_STEPS, CONVERGED)
            return
        for position, index in zip(where[0][failed], where[1][failed], strict=True):
            # Only anchors and this block's lanes, for other threads are filling in the rest.
            usable = np.isin(np.arange(index), np.append(self.anchors, where[1]))
            lane = np.array([position]), np.array([index])
            block = self._block(*lane)
            state = self._start(block, self._latest(usable)[[position]], known=False)
            self._record(lane, self.driver.alone(block, state))
            self.problem.job.advance(1)

    @property
    def _is_rescued(self) -> bool:
        """Whether the plan has a quicker way than ours for the lanes that fail."""
        reg = self.problem.reg
        return self.lams[-1] > 0 and reg.selects and not reg.smooth and affords_rows(self.problem)

    def _all_folds(self, indices: np.ndarray) -> Where:
        count = len(self.origins)
        return np.repeat(np.arange(count), len(indices)), np.tile(indices, count)

    def _latest(self, usable: np.ndarray) -> np.ndarray:
        """Each fold's last converged point where `usable` holds, or else its origin."""
        usable = usable & (self.status[:, : len(usable)] == CONVERGED)
        solved = np.where(usable, np.arange(usable.shape[1]), -1).max(axis=1, initial=-1)
        found = self.points[np.arange(len(solved)), solved]
        return np.where(solved[:, None, None, None] >= 0, found, self.origins)

    def _block(self, positions: np.ndarray, indices: np.ndarray) -> Block:
        lanes = take(self.lanes, positions)
        return Block(lanes._replace(strength=lanes.strength * self.lams[indices]), positions)

    def _start(self, block: Block, starts: np.ndarray, *, known: bool) -> State:
        theta = starts[:, 0].copy()
        theta[..., 1:] = np.clip(theta[..., 1:], block.lanes.lower, block.lanes.upper)
        # An infinite bound on J has the start evaluated before any step is taken from it.
        known &= not self.problem.reg.clip(0.0).any()
        state = newton.start(
            theta, starts[:, 1], np.full(len(theta), np.finfo(float).max if known else np.inf)
        )
        reg = block.lanes.bind(self.problem.reg)
        return state._replace(residual=block.lanes.residual(reg, theta, state.gradient))

    def _record(self, where: Where, ends: Ends) -> None:
        self.points[where], self.optimality[where], self.status[where] = ends


def _widths(problem: Problem, folds: int, copies: bool) -> tuple[int, int]:
    """How many values of λ go together: among the anchors, and among the rest."""
    if form_of(problem) == "each":  # its inverses suit one strength
        return 2, 3
    if has_own_hessians(problem) and copies:
        work = folds * problem.m * (problem.outputs * (1 + problem.n)) ** 2
        return (13, 38) if work < 1e6 else (5, 25) if work < 3e7 or folds == 1 else (2, 8)
    if folds == 1:
        return 10, 10
    small = problem.m * problem.n * problem.outputs < 50_000
    if not problem.reg.entrywise:
        return (13, 13) if small else (4, 4)
    # More lanes make fewer passes, which matters most where X must be read again for each.
    return (9, 38) if small or problem.batched or not copies else (4, 8)


def _interpolation(
    lams: np.ndarray, anchors: np.ndarray, indices: np.ndarray, *, degree: int
) -> np.ndarray:
    """(indices, anchors) weights of Lagrange's polynomial in log λ through the nearest anchors."""
    count = min(degree + 1, len(anchors))
    first = np.clip(np.searchsorted(anchors, indices) - count // 2, 0, len(anchors) - count)
    nearest = first[:, None] + np.arange(count)
    nodes, points, own = np.log(lams[anchors[nearest]]), np.log(lams[indices]), np.eye(count)
    terms = (points[:, None, None] - nodes[:, None]) / (nodes[..., None] - nodes[:, None] + own)
    weights = np.zeros((len(indices), len(anchors)))
    np.put_along_axis(weights, nearest, np.where(own, 1, terms).prod(axis=2), axis=1)
    if degree > 1 and abs(weights).sum(axis=1).max() > 30:  # an uneven grid
        return _interpolation(lams, anchors, indices, degree=1)
    return weights
