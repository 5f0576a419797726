"""Paths for problems too large for any matrix: Newton's method, by products with X alone.

Each λ starts from a line through the fits before it, and works on the columns that are in or
about to enter. Steps add small changes to an exact point, so their products can be float32. One
exact pass over all columns then certifies the fit, and is the next exact point.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.design import rows as sums
from jaxreg.design.rows import Targets
from jaxreg.engine import rowwise, sizes
from jaxreg.engine.baseline import baseline
from jaxreg.engine.design import Design
from jaxreg.engine.problem import Path, Problem
from jaxreg.objective.arrays import divide
from jaxreg.objective.regularisers import Regulariser
from jaxreg.solvers import conjugate, newton
from jaxreg.solvers.certificate import CONVERGED, STEP_LIMIT, status_of
from jaxreg.solvers.newton import Lane

MAX_ROUNDS = 30  # of exact passes, for one λ
MAX_STEPS = 30  # between two of them
NEAR_ENTRY = 0.97  # of λ: a column pulled this hard joins the working set


class MatrixFreePath:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def fit(self, lams: np.ndarray) -> Iterator[Path]:
        folds = range(len(self.problem.folds))
        return self.problem.job.each(lambda fold: _Fold(self.problem, fold).fit(lams), folds)


class _Point(NamedTuple):
    theta: np.ndarray  # (outputs, 1 + n)
    gradient: np.ndarray  # of J₀
    eta: np.ndarray  # (outputs, m)
    slopes: np.ndarray  # J₀'s gradient in η
    loss: float


class _Fold:
    def __init__(self, problem: Problem, fold: int) -> None:
        self.problem, self.base = problem, baseline(problem, fold)
        self.scaling, self.per_lam = problem.cells.scaling(fold), 0.5 / problem.cells.weights[fold]
        shares = problem.shares(fold)
        self.exact, self.rough = (Design(X, self.scaling) for X in problem.X.for_rows(shares > 0))
        self.reg = problem.reg.at(1.0, self.scaling.scale, self.scaling.alive)
        self.spread = np.append(problem.intercept, self.scaling.spread)[None]

        rows = np.arange(sizes.padded(len(shares), 16)) % len(shares)
        y, offset = (rowwise.rows_last(part, rows)[0] for part in (problem.y, problem.offset))
        self.targets = jax.device_put(Targets(y, offset, sizes.pad(shares[None], rows.shape)))
        self.diagonal = np.where(self.spread > 0, self.spread**2, 1) * self.base.curvature[0]
        self.damping, self.slack = 0.0, 1.0

    def fit(self, lams: np.ndarray) -> Path:
        problem, k = self.problem, self.problem.outputs
        coefs, intercepts = np.empty((len(lams), 1, k, problem.n)), np.empty((len(lams), 1, k))
        optimality, losses, status = np.zeros((3, len(lams), 1))
        start = np.column_stack([self.base.bias[0], self.reg.clip(np.zeros((k, problem.n)))])
        point, known = self._evaluate(start), list[tuple[float, np.ndarray, np.ndarray]]()
        for index, lam in enumerate(lams):
            lane = self._lane(lam * self.per_lam)
            point, optimality[index], status[index] = self._solve(lane, point, known)
            latest = np.log(lane.strength), point.theta, point.gradient / lane.strength
            known = [*known[-3 if self.reg.smooth else -1 :], latest] * (
                status[index, 0] == CONVERGED
            ).item()
            theta = point.theta[:, 1:]
            theta = lane.bind(self.reg).centred(theta) if problem.loss.link == "softmax" else theta
            coefs[index], intercepts[index] = self.scaling.to_user(theta, point.theta[:, 0])
            losses[index] = point.loss
            problem.job.advance(1)
        intercepts -= (problem.loss.link == "softmax") * intercepts.mean(axis=2, keepdims=True)
        return Path(coefs, intercepts, optimality, status.astype(int), losses)

    def _solve(self, lane: Lane, point: _Point, known: list) -> tuple[_Point, float, int]:
        """The fit at one λ, its optimality and its status."""
        reg, tol = lane.bind(self.reg), self.problem.tol
        start, pulls = self._foresee(lane, point, known)
        for turn in range(MAX_ROUNDS):
            residual = lane.residual(reg, point.theta, point.gradient)
            optimality = lane.violation(residual)
            if not optimality > tol and self._plainly_near(residual):
                return point, optimality, status_of(optimality, tol, True)
            wanted = (point.theta != 0) | (start != 0) | (residual != 0) * (turn > 0)
            wanted = wanted[:, 1:].any(axis=0) | (
                reg.pull(reg.feasible(0.0, pulls[:, 1:]))[0] > NEAR_ENTRY
            )
            columns = (
                np.flatnonzero(wanted & self.scaling.alive)
                if reg.sparse
                else np.arange(len(wanted))
            )
            theta, settled = self._descend(lane, point, start, columns)
            if settled and optimality <= tol and turn:
                break
            point = self._evaluate(theta)
            start, pulls = point.theta, point.gradient
        optimality = lane.violation(lane.residual(reg, point.theta, point.gradient))
        return point, optimality, status_of(optimality, tol, settled)

    def _foresee(self, lane: Lane, point: _Point, known: list) -> tuple[np.ndarray, np.ndarray]:
        """θ and the gradient, by extrapolation. A proximal step lets features in and out."""
        if len(known) < 2:
            return point.theta, point.gradient
        logs, thetas, pulls = zip(*known, strict=True)
        weights = np.linalg.solve(np.vander(logs - np.log(lane.strength)).T, np.eye(len(logs))[-1])
        if abs(weights).sum() > 40:  # an uneven grid
            return point.theta, point.gradient
        theta, gradient = (np.tensordot(weights, part, 1) for part in (thetas, pulls))
        gradient *= lane.strength * (self.spread > 0)
        return conjugate.proximal_point(
            lane.bind(self.reg), theta, gradient, self.diagonal
        ), gradient

    def _descend(
        self, whole: Lane, exact: _Point, start: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        """Newton's steps on these columns; and whether the exact point proved near enough."""
        kept, tol = np.append(0, 1 + columns), self.problem.tol
        design, reg = self.rough.columns(columns), whole.bind(self.reg).take(columns)
        lane = whole._replace(lower=reg.lower, upper=reg.upper, spread=self.spread[:, kept])
        first = exact._replace(theta=exact.theta[:, kept], gradient=exact.gradient[:, kept])
        point = self._try(design, reg, first, start[:, kept]) or first
        diagonal, settled, last = None, False, False

        for _ in range(MAX_STEPS):
            optimality = lane.violation(lane.residual(reg, point.theta, point.gradient))
            if optimality <= 0.98 * tol and point is not first:
                break
            bends = self._bends(lane, point, optimality)
            if diagonal is None:
                diagonal = self._refresh_diagonal(design, reg, bends, kept)
            # Early steps mostly find the face, so they are not solved far.
            aim = optimality * (
                0.01 if reg.smooth or optimality <= tol else 0.1 if optimality > 300 * tol else 0.04
            )
            last = tol < optimality and aim < 2 * tol
            step = conjugate.newton_step(
                lambda move, bends=bends: design.sums(_bent(bends, design.times(move))),  # type: ignore[misc]
                diagonal,
                reg,
                point.theta,
                point.gradient,
                movable=lane.spread > 0,
                damping=self.damping,
                allowed=(0.85 * tol if last else aim) * lane.gradient_scale * lane.spread,
            )
            self.slack = max(self.slack, step.slack)
            if optimality <= tol and step.solved and self.damping < 1e-6:
                settled = self._short(step.decrement)
            moved = None if settled else self._try(design, reg, point, step.trial)
            if moved is None and not settled:
                self.damping = max(10 * self.damping, 1e-3)
                continue
            self.damping = self.damping / 5 if self.damping > 1e-5 else 0.0
            if moved is None:
                break
            point = moved
        theta = exact.theta.copy()
        theta[:, kept] = point.theta
        return theta, settled

    def _try(
        self, design: Design, reg: Regulariser, point: _Point, theta: np.ndarray
    ) -> _Point | None:
        """The point at θ, unless J is higher there."""
        move = theta - point.theta
        if not move.any():
            return None
        eta = point.eta + design.times(move)
        loss, slopes = self._loss(eta)
        rise = loss - point.loss + reg.value(theta[:, 1:]) - reg.value(point.theta[:, 1:])
        # Float32 blurs a change by a share of its own first-order size.
        if not rise <= 1e-14 * abs(loss) + 1e-6 * np.vdot(abs(move), abs(point.gradient)):
            return None
        return _Point(theta, point.gradient + design.sums(slopes - point.slopes), eta, slopes, loss)

    def _evaluate(self, theta: np.ndarray) -> _Point:
        self.problem.job.advance()
        eta = self.exact.times(theta)
        loss, slopes = self._loss(eta)
        return _Point(theta, self.exact.sums(slopes), eta, slopes, loss)

    def _loss(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        found = sums.lane_slopes(self._padded(eta), self.targets, self.problem.loss, _FIRST, True)
        losses, slopes = map(np.asarray, found)
        return self.problem.job.hosts.total(losses[0]), slopes[0, :, : eta.shape[1]]

    def _bends(self, lane: Lane, point: _Point, optimality: float) -> np.ndarray:
        self.problem.job.advance()
        caution, eta = newton.caution(lane, optimality)[:, None], self._padded(point.eta)
        bends = sums.lane_bends(eta, self.targets, self.problem.loss, _FIRST, caution)
        return np.asarray(bends)[0, ..., : point.eta.shape[1]].astype(np.float32)

    def _refresh_diagonal(
        self, design: Design, reg: Regulariser, bends: np.ndarray, kept: np.ndarray
    ) -> np.ndarray:
        diagonal = design.squares(np.trace(bends)[None] / len(bends))
        diagonal[0, 1:] = reg.pool(diagonal[0, 1:])
        self.diagonal[:, kept] = np.where(diagonal > 0, diagonal, self.diagonal[:, kept])
        return self.diagonal[:, kept]

    def _plainly_near(self, residual: np.ndarray) -> bool:
        """Whether the step that remains is short, even were it far slacker than any so far."""
        return self._short(
            max(1e3, 30 * self.slack) * np.vdot(residual, divide(residual, self.diagonal))
        )

    def _short(self, decrement: float) -> bool:
        return bool(decrement <= self.diagonal[0, 0] * (STEP_LIMIT * self.base.unit[0]) ** 2)

    def _lane(self, strength: float) -> Lane:
        reg, base = self.reg, self.base
        return Lane(
            strength, reg.lower, reg.upper, self.spread, base.gradient_scale[0], base.unit[0]
        )

    def _padded(self, eta: np.ndarray) -> np.ndarray:
        return sizes.pad(eta, self.targets.y.shape[-1:])[None]


_FIRST = np.zeros(1, int)


def _bent(bends: np.ndarray, eta: np.ndarray) -> np.ndarray:
    return bends[0] * eta if len(bends) == 1 else np.einsum("ijr,jr->ir", bends, eta)
