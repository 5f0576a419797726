"""Proximal Newton steps for any loss, in which lanes may share a Hessian.

A driver alternates two calls: `propose` gives each lane a trial point, and `absorb` takes in the
gradient there. L-BFGS corrections and a step length from the last secant make up for a Hessian that
is not the lane's own. With its own, refreshed each step, this is Newton's method.

θ is (…, outputs, 1 + n), bias first, on the lane's centred and scaled features. The engine runs
these steps on NumPy arrays with an axis of lanes, and `solve` traces them with none.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxreg.objective.arrays import Array, divide, lift, namespace
from jaxreg.objective.regularisers import Regulariser
from jaxreg.solvers.batched.metric import Eliminated, Metric
from jaxreg.solvers.certificate import NO_OPTIMUM, STEP_LIMIT, Goal, Point, status_of, violation
from jaxreg.solvers.linear import times

MEMORY = 10
MOST_STEPS = 200  # for a lane with its own Hessian

# Minimises the quadratic model plus a kinked penalty: (penalty, θ, gradient, goal).
Inner = Callable[[Regulariser, Array, Array, Goal], Point]


class Lane(NamedTuple):
    """What is fixed for one fit. Its arrays over features have an axis for the outputs."""

    strength: Array
    lower: Array  # (…, 1, n)
    upper: Array
    spread: Array  # (…, 1, 1 + n) as in `Scaling`; 0 for what cannot move, like an absent bias
    gradient_scale: Array
    unit: Array  # of η

    def bind(self, reg: Regulariser) -> Regulariser:
        return replace(reg, strength=lift(self.strength), lower=self.lower, upper=self.upper)

    def residual(self, reg: Regulariser, theta: Array, gradient: Array) -> Array:
        """For a penalty that is bound to this lane."""
        rest = reg.residual(theta[..., 1:], gradient[..., 1:], self.spread[..., 1:] ** 2)
        return _with_bias(gradient[..., 0] * self.spread[..., 0], rest)

    def violation(self, residual: Array) -> Array:
        return violation(residual, self.spread, self.gradient_scale)


class Secant(NamedTuple):
    move: Array
    change: Array  # in the optimality residual
    weight: Array  # 1 over their product, or 0 where it is not to be used


class State(NamedTuple):
    theta: Array  # the last point that was evaluated and accepted
    gradient: Array  # of J₀
    residual: Array
    optimality: Array  # inf until a point has been accepted
    objective: Array  # J there; before that, inf asks for θ itself to be evaluated first
    secants: tuple[Secant, ...]  # the latest first
    trial: Array
    length: Array  # of the step, relative to what the metric says
    done: Array


def start(theta: Array, gradient: Array, objective: Array, *, memory: int = 0) -> State:
    """Lanes at θ, where the gradient may be a guess. Traced, secants need their room at once."""
    xp = namespace(theta)
    zero, still = xp.zeros_like(objective), xp.zeros_like(theta)
    secants = (Secant(still, still, zero),) * memory
    return State(
        theta, gradient, still, zero + np.inf, objective, secants, theta, zero + 1, zero > 0
    )


def absorb(
    state: State,
    lane: Lane,
    reg: Regulariser,
    loss: Array | None,
    gradient: Array,
    *,
    eps: float,
    memory: int = MEMORY,
) -> State:
    """Accept the trial point or shorten the step. Without `loss`, gradients alone decide."""
    xp, trial, bound = namespace(gradient), state.trial, lane.bind(reg)
    residual = lane.residual(bound, trial, gradient)
    optimality, known = lane.violation(residual), state.optimality < np.inf
    move, change = trial - state.theta, residual - state.residual
    closer = optimality < state.optimality
    slope, turn = _inner(move, residual), _inner(move, change)

    if loss is None:
        # The slopes at both ends give J's change by the trapezoid rule.
        objective, lower = state.objective, closer | (slope < turn / 2)
        # A first step must at least not be worse than the bias-only model.
        lower &= optimality < xp.where(
            known | (state.objective == np.inf), 10 * state.optimality, 1
        )
    else:
        objective = loss + bound.value(trial[..., 1:])
        rise = (objective - state.objective) / abs(state.objective)
        # J is too coarse to judge the last steps. A slope still falling proves descent anyway.
        lower = ~(rise > 8 * eps) | ((rise < eps**0.5) & closer) | (known & (slope <= 0))
        lower &= objective < np.inf
    accepted = lower & xp.isfinite(optimality)

    # Where the step should have ended, by the secant. Half of that goes to the next one's length.
    reach = xp.where(known & (turn > 0), 1 - divide(slope, turn), 1)
    length = state.length * xp.clip(reach, 0.1, 4) ** 0.5
    longest = xp.where(accepted, 16, state.length / 3)
    # A step that overshot still tells the curvature along it, unless it went far or over kinks.
    useful = accepted | (reg.smooth & (optimality < 10 * state.optimality) & (state.length > 0.2))
    useful &= known & (turn > 0)
    latest = Secant(move, xp.where(lift(useful), change, 0), divide(1.0, xp.where(useful, turn, 0)))
    points = (trial, gradient, residual)
    if xp is not np or not accepted.all():
        points = tuple(
            xp.where(lift(accepted), new, old) for new, old in zip(points, state, strict=False)
        )
        latest = latest._replace(move=xp.where(lift(useful), move, 0))
    return state._replace(
        theta=points[0],
        gradient=points[1],
        residual=points[2],
        optimality=xp.where(accepted, optimality, state.optimality),
        objective=xp.where(accepted, objective, xp.where(known, state.objective, np.inf)),
        secants=(latest, *_forgetting(state.secants, ~accepted & ~useful))[:memory],
        length=xp.minimum(length, longest),
    )


def propose(
    state: State,
    lane: Lane,
    reg: Regulariser,
    metric: Metric,
    inner: Inner,
    *,
    tol: Array,
    own: Array,
    mean_square: Callable[[Array], Array] | None = None,
) -> State:
    """The next trial point, and whether the lane is done.

    `own` says that the Hessian is this point's. `mean_square` measures a move in η exactly; with
    it a lane is being solved with care, and its last step is exact too.
    """
    xp, theta, reg = namespace(state.theta), state.theta, lane.bind(reg)
    length = xp.where(own, xp.minimum(1.5 * state.length, 1), state.length)
    finishing = state.optimality <= tol
    secants = _forgetting(state.secants, own | (finishing & (not reg.smooth)))

    # L-BFGS's two loops stand either side of the metric's step.
    residual, amounts = state.residual, []
    for secant in secants:
        amounts.append(secant.weight * _inner(secant.move, residual))
        residual = residual - lift(amounts[-1]) * secant.change
    if isinstance(metric, Eliminated):
        # The model is minimised no better than it deserves.
        aim = xp.maximum(xp.minimum(state.optimality, 0.01) / 100, tol / 4)
        last = xp.minimum(aim, xp.finfo(aim.dtype).eps ** 0.8) if mean_square else 2 * tol
        aim = xp.where(finishing, last, aim)
        variance = xp.where(finishing, lane.unit**2 * metric.curvature, np.inf)
        goal = Goal(lane.spread[..., 0, 1:], aim * lane.gradient_scale * length, variance)
        gradient = lift(length) * (state.gradient + (residual - state.residual))
        bias_slope, coefs = gradient[..., :1], theta[..., 1:]
        slope = gradient[..., 1:] - times(bias_slope, metric.lever)
        scaled = replace(reg, strength=reg.strength * lift(length))
        exact, _, settled = inner(scaled, coefs, slope, goal)
        bias_step = times(bias_slope, metric.bias_inverse) + times(exact - coefs, metric.lever.mT)
        move = xp.concatenate([-bias_step, exact - coefs], axis=-1)
    else:
        move = lift(-length) * metric.solve(residual, lane.strength)
        exact, settled = None, True
    for secant, amount in zip(secants[::-1], amounts[::-1], strict=True):
        move -= lift(amount + secant.weight * _inner(secant.change, move)) * secant.move

    trial = theta + move
    if exact is None:
        coefs = reg.clip(trial[..., 1:])
    else:
        coefs = reg.on_face(exact, trial[..., 1:]) if secants else exact
    trial = _with_bias(trial[..., 0], coefs)
    # With no bound on J to judge a step by, the start itself is evaluated first.
    trial = xp.where(lift((state.objective == np.inf) & (state.optimality == np.inf)), theta, trial)
    shortened = xp.minimum(length, 1)
    if mean_square:
        stride = mean_square(trial - theta) / shortened**2
    else:  # Newton's decrement weighs the rows by their curvature
        stride = divide(abs(_inner(trial - theta, state.residual)), metric.curvature * shortened)
    done = finishing & settled & (stride <= (STEP_LIMIT * lane.unit) ** 2)
    return state._replace(secants=secants, trial=trial, length=length, done=done)


def mean_square_by(covariance: Array, *, softmax: bool) -> Callable[[Array], Array]:
    """From the rows' second moments. Softmax's η means nothing but its differences."""

    def mean_square(move: Array) -> Array:
        move = move - softmax * move.mean(axis=-2, keepdims=True)
        return (move * times(move, covariance)).sum(axis=-1).mean(axis=-1)

    return mean_square


def caution(lane: Lane, optimality: Array) -> Array:
    """What keeps steps finite where the loss is flat or straight: a floor under every row's
    curvature, and the share of its chord that a straight row gets.

    Both vanish with the residual, so the last steps are still Newton's.
    """
    xp = namespace(optimality, lane.unit)
    floor = 0.02 * xp.minimum(optimality, 1) * lane.gradient_scale / lane.unit
    return xp.stack([floor, xp.minimum(3 * optimality, 1)])


def finished(state: State, unpenalised: Array) -> Array:
    return state.done | _runs_away(state, unpenalised) | (state.length < 1e-20)


def status(state: State, tol: Array, unpenalised: Array) -> Array:
    xp = namespace(state.optimality)
    optimality = xp.where(state.optimality < np.inf, state.optimality, np.nan)
    return xp.where(
        _runs_away(state, unpenalised), NO_OPTIMUM, status_of(optimality, tol, state.done)
    )


def _runs_away(state: State, unpenalised: Array) -> Array:
    """The gradient has all but vanished, yet the steps grow no shorter."""
    vanished = state.optimality < np.finfo(state.optimality.dtype).eps ** (2 / 3)
    reach = abs(state.trial - state.theta).max(axis=(-2, -1))
    return unpenalised & vanished & ~state.done & (reach > STEP_LIMIT)


def _forgetting(secants: tuple[Secant, ...], lanes: Array) -> tuple[Secant, ...]:
    return tuple(secant._replace(weight=secant.weight * ~lanes) for secant in secants)


def _inner(a: Array, b: Array) -> Array:
    flat = (*a.shape[:-2], -1)
    return np.vecdot(a.reshape(flat), b.reshape(flat)) if namespace(a, b) is np else (a * b).sum()


def _with_bias(bias: Array, coefs: Array) -> Array:
    return namespace(bias, coefs).concatenate([bias[..., None], coefs], axis=-1)
