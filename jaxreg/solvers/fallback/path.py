"""Paths without a Hessian matrix: Newton's method for one fit at a time, from X itself.

Each λ starts from a line through the fits before it, and works on the columns that are in or
about to enter. Steps add small changes to an exact point, so their products can be float32. One
exact pass over all columns then certifies the fit, and is the next exact point.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxreg.matrix.design import Design
from jaxreg.objective.arrays import divide
from jaxreg.objective.regularisers import Regulariser
from jaxreg.solvers import rowwise
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.batched import newton
from jaxreg.solvers.batched.newton import Lane
from jaxreg.solvers.certificate import CONVERGED, STEP_LIMIT, likely_slack, status_of
from jaxreg.solvers.fallback import conjugate
from jaxreg.solvers.fallback.steps import ByProducts, ByRows, affords_rows
from jaxreg.solvers.problem import Path, Problem, Warm

MOST_ROUNDS = 8  # of exact passes, for one λ
MOST_STEPS = 25  # between two of them
NEAR_ENTRY = 0.97  # of λ: a column pulled this hard joins the working set


class MatrixFreePath:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def fit(self, lams: np.ndarray) -> Iterator[Path]:
        folds = range(len(self.problem.folds))
        return self.problem.job.each(lambda fold: FreeFold(self.problem, fold).fit(lams), folds)


class _Point(NamedTuple):
    theta: np.ndarray  # (outputs, 1 + n)
    gradient: np.ndarray  # of J₀
    eta: np.ndarray  # (outputs, m)
    slopes: np.ndarray  # J₀'s gradient in η
    loss: float

    def cost(self, reg: Regulariser) -> float:
        return self.loss + reg.value(self.theta[:, 1:])


class _Known(NamedTuple):
    """A fit to extrapolate from."""

    log: float  # of its strength
    theta: np.ndarray
    gradient: np.ndarray


class FreeFold:
    def __init__(self, problem: Problem, fold: int) -> None:
        self.problem, self.base, self.rows = problem, baseline(problem, fold), problem.folds[fold]
        self.scaling, self.per_lam = problem.cells.scaling(fold), problem.strength(fold)
        self.reg = problem.penalty(fold, 1.0)
        self.spread = np.append(problem.intercept, self.scaling.spread)[None]
        shares = problem.shares(fold)
        # Products are quicker, until ill-conditioning makes them many.
        self.has_rows, self.by_rows = affords_rows(problem), False
        held = (problem.X,) * 2 if self.has_rows else problem.X.for_rows(shares > 0)
        self.exact, self.rough = (Design(X, self.scaling) for X in held)
        self.losses, self.fold = rowwise.Losses(problem, range(fold, fold + 1), 1), np.array([fold])
        self.diagonal = np.where(self.spread > 0, self.spread**2, 1) * self.base.curvature[0]
        self.damping, self.slack = 0.0, 1.0

    def fit(self, lams: np.ndarray, warm: Warm | None = None, guesses: Path | None = None) -> Path:
        """From the `warm` fit on, or from another method's `guesses` where they are better."""
        problem, k = self.problem, self.problem.outputs
        coefs, intercepts = np.empty((len(lams), 1, k, problem.n)), np.empty((len(lams), 1, k))
        optimality, losses, status = np.zeros((3, len(lams), 1))
        base, known = self.base, list[_Known]()
        point = self._evaluate(self._theta_of(warm.path if warm else base.as_path(), -1))
        for index, strength in enumerate(lams * self.per_lam):
            bounds = self.reg.lower, self.reg.upper
            lane = Lane(strength, *bounds, self.spread, base.gradient_scale[0], base.unit[0])
            if guesses:
                guess = self._evaluate(self._theta_of(guesses, index))
                point = min(point, guess, key=partial(_Point.cost, reg=lane.bind(self.reg)))
            point, optimality[index], status[index] = self._solve(lane, point, known)
            known = known[-3 if self.reg.smooth else -1 :] if status[index] == CONVERGED else []
            known.append(_Known(np.log(strength), point.theta, point.gradient))
            found = self.scaling.reported(point.theta, lane.bind(self.reg), problem.loss)
            coefs[index], intercepts[index], losses[index] = *found, point.loss
            problem.job.advance(1)
        return Path(coefs, intercepts, optimality, status.astype(int), losses)

    def _theta_of(self, path: Path, index: int) -> np.ndarray:
        theta = self.scaling.from_user(path.coefs[index, 0], path.intercepts[index, 0])
        theta[:, 1:] = self.reg.clip(theta[:, 1:])
        return theta

    def _solve(self, lane: Lane, point: _Point, known: list[_Known]) -> tuple[_Point, float, int]:
        """The fit at one λ, its optimality and its status."""
        reg, tol = lane.bind(self.reg), self.problem.tol
        (start, pulls), settled = self._foresee(lane, point, known), False
        for turn in range(MOST_ROUNDS + 1):
            residual = lane.residual(reg, point.theta, point.gradient)
            optimality = lane.violation(residual)
            if optimality <= tol and not settled:
                # The step that remains is short, even were it far slacker than any so far.
                slack = 1e12 if self.has_rows else likely_slack(self.slack)
                settled = self._short(slack * np.vdot(residual, divide(residual, self.diagonal)))
            if (optimality <= tol and settled) or turn == MOST_ROUNDS:
                break
            columns = np.arange(self.problem.n)
            if reg.sparse:
                wanted = ((point.theta != 0) | (start != 0))[:, 1:].any(axis=0)
                wanted |= reg.pull(reg.feasible(0.0, pulls[:, 1:]))[0] > NEAR_ENTRY
                if turn:  # a group that is in has no threshold for its other members
                    wanted |= residual[:, 1:].any(axis=0)
                columns = np.flatnonzero(wanted) if wanted.any() else columns[:1]
            theta, settled = self._descend(lane, point, start, columns)
            if not np.array_equal(theta, point.theta):
                point = self._evaluate(theta)
            start, pulls = point.theta, point.gradient
        return point, optimality, status_of(optimality, tol, settled)

    def _foresee(
        self, lane: Lane, point: _Point, known: list[_Known]
    ) -> tuple[np.ndarray, np.ndarray]:
        """θ and the gradient, by extrapolation. A proximal step lets features in and out."""
        if len(known) < 2:
            return point.theta, point.gradient
        logs, thetas, gradients = map(np.array, zip(*known, strict=True))
        weights = np.linalg.solve(np.vander(logs - np.log(lane.strength)).T, np.eye(len(logs))[-1])
        if abs(weights).sum() > 40:  # an uneven grid
            return point.theta, point.gradient
        # On a support the gradient is λ times a sign, whereas under L2 it levels off as λ grows.
        ratios = 1 if self.reg.smooth else lane.strength / np.exp(logs)
        theta = np.tensordot(weights, thetas, 1)
        gradient = np.tensordot(weights * ratios, gradients, 1) * (self.spread > 0)
        theta = conjugate.proximal_point(lane.bind(self.reg), theta, gradient, self.diagonal)
        return theta, gradient

    def _descend(
        self, whole: Lane, exact: _Point, start: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        """Newton's steps on these columns; and whether one proved that the rest is short."""
        kept, tol = np.append(0, 1 + columns), self.problem.tol
        design, reg = self.rough.columns(columns), whole.bind(self.reg).take(columns)
        lane = whole._replace(lower=reg.lower, upper=reg.upper, spread=self.spread[:, kept])
        first = exact._replace(theta=exact.theta[:, kept], gradient=exact.gradient[:, kept])
        point, settled = self._try(design, reg, first, start[:, kept]) or first, False
        steps: ByProducts | ByRows | None = None
        for turn in range(MOST_STEPS):
            optimality = lane.violation(lane.residual(reg, point.theta, point.gradient))
            if optimality <= 0.98 * tol and point is not first and not self.has_rows:
                break
            bends = self._bends(lane, point, optimality)
            steps = steps or self._steps(design, lane, reg, self._refreshed(design, bends, kept))
            aim = _aim(optimality, tol, reg)
            step = steps(point.theta, point.gradient, bends, aim, self.damping)
            if self.has_rows and not self.by_rows and (turn > 10 or not step.solved):
                self.by_rows, self.damping, steps = True, 0.0, None
                continue
            self.slack = max(self.slack, step.slack)
            # The dual's method stops short only at rounding, so its step is all there is to take.
            trusted = optimality <= tol and (step.solved or self.by_rows)
            if settled := trusted and self._short(step.decrement * (1 + self.damping) ** 2):
                break
            if moved := self._try(design, reg, point, step.trial):
                point, self.damping = moved, self.damping / 5 if self.damping > 1e-5 else 0.0
            else:
                self.damping = max(10 * self.damping, steps.least_damping)
        theta, self.damping = exact.theta.copy(), min(self.damping, 1)
        theta[:, kept] = point.theta
        return theta, settled

    def _steps(
        self, design: Design, lane: Lane, reg: Regulariser, diagonal: np.ndarray
    ) -> ByProducts | ByRows:
        if self.by_rows:
            return ByRows(design, lane, reg, np.unique(self.rows))
        # A step on the rows costs about as many products as their order.
        order = self.problem.outputs * min(len(self.rows), diagonal.size)
        return ByProducts(design, lane, reg, diagonal, max(order, 60) if self.has_rows else 1000)

    def _try(
        self, design: Design, reg: Regulariser, point: _Point, theta: np.ndarray
    ) -> _Point | None:
        """The point at θ, unless J is higher there."""
        move = theta - point.theta
        if not move.any():
            return None
        eta = point.eta + design.times(move)
        loss, slopes = self._loss(eta)
        rise = loss + reg.value(theta[:, 1:]) - point.cost(reg)
        # Float32 blurs a change by a share of its own first-order size.
        blur = 1e-14 * self.base.loss[0] + 1e-6 * np.vdot(abs(move), abs(point.gradient))
        if not rise <= blur:
            return None
        return _Point(theta, point.gradient + design.sums(slopes - point.slopes), eta, slopes, loss)

    def _evaluate(self, theta: np.ndarray) -> _Point:
        eta = self.exact.times(theta)
        loss, slopes = self._loss(eta)
        return _Point(theta, self.exact.sums(slopes), eta, slopes, loss)

    def _loss(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slopes = self.losses.slopes(eta[None], self.fold, valued=True)
        return self.problem.job.hosts.total(losses[0]), slopes[0]

    def _bends(self, lane: Lane, point: _Point, optimality: float) -> np.ndarray:
        caution = newton.caution(lane, optimality)[:, None]
        return self.losses.bends(point.eta[None], self.fold, caution)[0]

    def _refreshed(self, design: Design, bends: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """The Hessian's diagonal on these columns, which is remembered."""
        diagonal = design.squares(np.trace(bends)[None] / len(bends))
        self.diagonal[:, kept] = np.where(diagonal > 0, diagonal, self.diagonal[:, kept])
        return self.diagonal[:, kept]

    def _short(self, decrement: float) -> bool:
        return bool(decrement <= self.diagonal[0, 0] * (STEP_LIMIT * self.base.unit[0]) ** 2)


def _aim(optimality: float, tol: float, reg: Regulariser) -> float:
    """What a step should leave of the residual. Early ones mostly find the face, so need little."""
    if optimality <= tol:
        return max(optimality / 100, tol / 300)
    aim = optimality * (0.01 if reg.smooth else 0.1 if optimality > 300 * tol else 0.04)
    return aim if aim > 2 * tol else 0.85 * tol
