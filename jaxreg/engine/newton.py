"""Paths for any loss: which lanes go together, in what order, and where each one starts.

Every few values of λ are anchors, solved from the top down for all folds at once. The rest start
from a polynomial through the anchors, so most need little more than their check. A lane that a
shared Hessian cannot finish gets its own.
"""

from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np

from jaxreg.engine import sizes
from jaxreg.engine.baseline import baseline
from jaxreg.engine.block import Block, Driver
from jaxreg.engine.job import one_blas_thread
from jaxreg.engine.passes import Passes
from jaxreg.engine.problem import Path, Problem
from jaxreg.solvers import newton
from jaxreg.solvers.certificate import CONVERGED
from jaxreg.solvers.metric import Metric
from jaxreg.solvers.newton import Lane, State

MOST_FOLDS = 12  # that advance together
ANCHOR_GAP = 0.6  # the most that log λ falls from one anchor to the next
ANCHOR_STRIDE = 4


class NewtonPath:
    def __init__(self, problem: Problem, size: int | None = None) -> None:
        order = problem.n * (1 if problem.reg.selects else problem.outputs)
        sizes.refuse_beyond(order, "this loss and penalty", "use fewer features")
        self.problem, self.size = problem, size or sizes.padded(problem.n)

    def fit(self, lams: np.ndarray, warm: tuple[np.ndarray, Path] | None = None) -> Iterator[Path]:
        """`warm` is the end of the path so far, for a problem of one fold."""
        folds = range(len(self.problem.folds))
        for piece in sizes.slices(len(folds), MOST_FOLDS):
            with one_blas_thread():
                table = _Table(Passes(self.problem, folds[piece], self.size), lams)
                table.solve(warm)
            yield from map(table.path, range(len(folds[piece])))


class _Table:
    """The fits of some folds at every λ, as they are filled in."""

    def __init__(self, passes: Passes, lams: np.ndarray) -> None:
        self.passes, self.problem, self.lams = passes, passes.problem, lams
        problem, size, count = passes.problem, passes.size, len(passes.folds)
        self.scalings = [problem.cells.scaling(fold) for fold in passes.folds]
        bases = [baseline(problem, fold) for fold in passes.folds]
        spreads = [np.append(problem.intercept, scaling.spread) for scaling in self.scalings]
        self.lanes = Lane(
            strength=0.5 / problem.cells.weights[passes.folds],
            scale=sizes.pad(np.array([scaling.scale for scaling in self.scalings]), (size,), 1),
            spread=sizes.pad(np.array(spreads), (1 + size,)),
            gradient_scale=np.array([base.gradient_scale[0] for base in bases]),
            unit=np.array([base.unit[0] for base in bases]),
        )
        # A point is θ and J₀'s gradient there.
        self.origins = np.zeros((count, 2, problem.outputs, 1 + size))
        for origin, base in zip(self.origins, bases, strict=True):
            origin[0, :, 0], origin[1, :, : 1 + problem.n] = base.bias[0], base.gradient[0]
        # Bounds that exclude zero, or a user's penalty, may put the optimum above the bias's J.
        plain = problem.reg.selects and not problem.reg.clip(0.0).any()
        self.ceilings = np.array([base.loss[0] if plain else np.inf for base in bases])
        self.points = np.zeros((count, len(lams), *self.origins.shape[1:]))
        self.optimality = np.zeros((count, len(lams)))
        self.status = np.zeros((count, len(lams)), int)

        small = len(problem.folds[0]) * size * problem.outputs < 50_000
        self.width = 13 if small or not problem.job.serial else max(4, 10 // count)
        if len(lams) == 1:
            self.width = 1
        self.driver = Driver(passes, count * self.width)

    def solve(self, warm: tuple[np.ndarray, Path] | None) -> None:
        if self.lams[-1] > 0:
            self._solve_together(warm)
        else:
            self.status[:] = CONVERGED + 1  # only its own Hessian can tell if λ = 0 has an optimum
        failures = list(zip(*np.nonzero(self.status != CONVERGED), strict=True))
        for position, index in failures:
            self._solve_alone(position, index)

    def path(self, position: int) -> Path:
        problem, theta = self.problem, self.points[position, :, None, 0]
        coefs, bias = theta[..., 1 : 1 + problem.n], theta[..., 0]
        if problem.loss.link == "softmax":
            coefs = replace(problem.reg, strength=self.lams[:, None, None, None]).centred(coefs)
        coefs, intercepts = self.scalings[position].to_user(coefs, bias)
        if problem.loss.link == "softmax":
            intercepts = intercepts - intercepts.mean(axis=2, keepdims=True)
        return Path(
            coefs, intercepts, *(f[position, :, None] for f in (self.optimality, self.status))
        )

    def _solve_together(self, warm: tuple[np.ndarray, Path] | None) -> None:
        anchors = np.arange(len(self.lams)) if warm else _anchors(self.lams)
        last, metric, metrics = self.origins, None, {}
        if warm:
            last = self.origins.copy()
            coefs, scaling = warm[1].coefs[-1, 0], self.scalings[0]
            last[0, 0, :, 0] = warm[1].intercepts[-1, 0] + coefs @ scaling.centre
            last[0, 0, :, 1 : 1 + self.problem.n] = coefs * scaling.scale
        for piece in sizes.slices(len(anchors), self.width):
            indices = anchors[piece]
            starts = np.repeat(last[:, None], len(indices), axis=1)
            metric = self._solve_block(indices, starts, metric, anchor=True, blind=bool(warm))
            metrics.update(dict.fromkeys(indices, metric))
            last, warm = self._latest(slice(None), indices[-1] + 1), None

        def fill(indices: np.ndarray) -> None:
            smooth = self.problem.reg.smooth
            weights = _interpolation(self.lams, anchors, indices, degree=7 if smooth else 1)
            starts = np.einsum("ia,fa...->fi...", weights, self.points[:, anchors])
            nearest = anchors[abs(anchors - indices.mean()).argmin()]
            self._solve_block(indices, starts, metrics[nearest], near=smooth)

        rest = np.setdiff1d(np.arange(len(self.lams)), anchors)
        blocks = [rest[piece] for piece in sizes.slices(len(rest), self.width)]
        list(self.problem.job.each(fill, blocks))

    def _solve_block(
        self,
        indices: np.ndarray,
        starts: np.ndarray,
        metric: Metric | None,
        *,
        anchor: bool = False,
        near: bool = False,
        blind: bool = False,
    ) -> Metric:
        """All folds at these values of λ. `blind`: the starts' gradients are not known."""
        driver, count = self.driver, len(starts)
        spare = np.minimum(np.arange(self.width), len(indices) - 1)
        block = self._block(np.repeat(np.arange(count), self.width), np.tile(indices[spare], count))
        starts = starts[:, spare].reshape(-1, *starts.shape[2:])
        state = self._start(block, starts)
        middle = len(indices) // 2
        if metric is None:
            metric = driver.metric(block, middle, state.trial, 0.1, coarse=driver.coarse)
        if not (near or blind):
            # The gradient at the start is known or foreseen, so the first step needs no pass.
            state = driver.propose(state, block.lanes, metric, np.zeros(len(starts), bool))
            if anchor:
                metric = driver.metric(block, middle, state.trial, 1e-3, coarse=driver.coarse)
        state, metric = driver.converge(block, state, metric, near=near)
        self._record(block, state, np.ix_(range(count), indices[spare]))
        self.problem.job.advance(count * len(indices))
        return metric

    def _solve_alone(self, position: int, index: int) -> None:
        lanes = len(self.origins) * self.width
        block = self._block(np.full(lanes, position), np.full(lanes, index))
        starts = np.repeat(self._latest(slice(position, position + 1), index), lanes, axis=0)
        state = self.driver.alone(block, self._start(block, starts))
        self._record(block, state, (np.full(lanes, position), np.full(lanes, index)))

    def _latest(self, positions: slice, stop: int) -> np.ndarray:
        """Each fold's last converged point before index `stop`, or else its origin."""
        latest = self.origins[positions].copy()
        for point, points, status in zip(
            latest, self.points[positions], self.status[positions], strict=True
        ):
            solved = np.flatnonzero(
                (status[:stop] == CONVERGED) & points[:stop].any(axis=(1, 2, 3))
            )
            if len(solved):
                point[:] = points[solved[-1]]
        return latest

    def _block(self, positions: np.ndarray, indices: np.ndarray) -> Block:
        lanes = Lane(*(field[positions] for field in self.lanes))
        lanes = lanes._replace(strength=lanes.strength * self.lams[indices])
        return Block(lanes, self.passes.views(positions), self.ceilings[positions])

    def _start(self, block: Block, starts: np.ndarray) -> State:
        theta, reg = starts[:, 0].copy(), self.problem.reg.padded(self.passes.size)
        if reg.selects:
            scale, alive = block.lanes.scale[:, None], block.lanes.spread[:, None, 1:] > 0
            theta[..., 1:] = reg.at(0.0, scale, alive).clip(theta[..., 1:])
        return newton.start(theta, starts[:, 1], block.ceiling)

    def _record(self, block: Block, state: State, where: tuple[np.ndarray, ...]) -> None:
        state = jax.device_get(state._replace(history=None, mixed=None))
        shape = np.broadcast_shapes(*(index.shape for index in where))
        self.points[where] = state.best[:, :2].reshape(*shape, *self.origins.shape[1:])
        self.optimality[where] = state.optimality.reshape(shape)
        self.status[where] = self.driver.status(block, state).reshape(shape)


def _anchors(lams: np.ndarray) -> np.ndarray:
    anchors, logs = [0], np.log(lams)
    while (last := anchors[-1]) < len(lams) - 1:
        within = np.flatnonzero(logs[last] - logs[: last + ANCHOR_STRIDE + 1] <= ANCHOR_GAP)
        anchors.append(max(within[-1], last + 1))
    return np.array(anchors)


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
