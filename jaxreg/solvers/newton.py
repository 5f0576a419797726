"""Proximal Newton steps for any loss, in which many lanes share one Hessian.

A driver alternates two calls: `propose` gives each lane a trial point, and `absorb` takes in the
gradient there. Anderson mixing and a step length from the last secant make up for a Hessian that
is not the lane's own. With its own, refreshed each step, this is Newton's method.

θ is (…, outputs, 1 + n), bias first, on the lane's centred and scaled features. The engine runs
these steps on NumPy arrays with an axis of lanes, and `solve` traces them with none.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxreg.objective.arrays import Array, divide, dot, lift, namespace, safe_sqrt
from jaxreg.objective.regularisers import Regulariser
from jaxreg.solvers.certificate import NO_OPTIMUM, STEP_LIMIT, Goal, Point, status_of, violation
from jaxreg.solvers.linear import best_mix, times
from jaxreg.solvers.metric import Metric

MEMORY = 6
MAX_STEPS = 200  # for a lane with its own Hessian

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
        rest = self.bind(reg).residual(theta[..., 1:], gradient[..., 1:], self.spread[..., 1:] ** 2)
        return _with_bias(gradient[..., 0] * self.spread[..., 0], rest)

    def violation(self, residual: Array) -> Array:
        return violation(residual, self.spread, self.gradient_scale)


class State(NamedTuple):
    """A point is (…, 3, outputs, 1 + n): θ, the gradient of J₀ and the optimality residual."""

    best: Array  # the last point that was evaluated and accepted
    objective: Array  # J there, or a bound above it
    optimality: Array  # inf until a point has been accepted
    shift: Array  # from `best` to where the history predicts, and the next step leaves from
    history: Array  # (…, MEMORY, 3, outputs·(1 + n)) differences of points, the latest first
    depth: Array  # how many of those count
    trial: Array
    length: Array  # of the step, relative to what the metric says
    stiffness: Array  # the metric's curvature along the step
    done: Array


def start(theta: Array, gradient: Array, ceiling: Array) -> State:
    """Lanes at θ. The gradient may be a guess, and `ceiling` is any bound above J there."""
    xp = namespace(theta)
    point, zero = xp.stack([theta, gradient, 0 * theta], axis=-3), xp.zeros_like(ceiling)
    history = xp.zeros((*zero.shape, MEMORY, 3, theta.shape[-2] * theta.shape[-1]), theta.dtype)
    shift = xp.zeros_like(point)
    return State(point, ceiling, zero + np.inf, shift, history, zero, theta, zero + 1, zero, zero > 0)


def absorb(
    state: State, lane: Lane, reg: Regulariser, loss: Array | None, gradient: Array, eps: float
) -> State:
    """Accept the trial point or shorten the step. Without `loss`, gradients alone decide."""
    xp, trial = namespace(gradient), state.trial
    residual = lane.residual(reg, trial, gradient)
    point, optimality = xp.stack([trial, gradient, residual], axis=-3), lane.violation(residual)
    change, known = point - state.best, state.optimality < np.inf
    move, penalty = change[..., 0, :, :], lane.bind(reg).value(trial[..., 1:])
    bend = _inner(move, change[..., 1, :, :])

    if loss is None:
        rise = _inner(move, gradient) - bend / 2 + penalty  # by the trapezoid rule
        rise -= lane.bind(reg).value(state.best[..., 0, :, 1:])
        objective, lower = state.objective, ~known | ((rise < 0) & (optimality < 3 * state.optimality))
        lower |= optimality < state.optimality
    else:
        objective = loss + penalty
        rise = (objective - state.objective) / abs(state.objective)
        # J is too coarse to judge the last steps. A slope still falling proves descent anyway.
        lower = ~(rise > 8 * eps) | ((rise < eps**0.5) & (optimality < state.optimality))
        lower = (lower | (known & (_inner(residual, move) <= 0))) & (objective < np.inf)
    accepted = lower & xp.isfinite(optimality)

    secant = divide(state.stiffness, bend)
    length = xp.where(known & (secant > 0), secant, state.length)
    longest = xp.where(accepted, xp.clip(2 * state.length, 1, 64), state.length / 3)
    depth = xp.where(accepted & known, xp.minimum(state.depth + 1, MEMORY), 0)
    latest = xp.where(lift(depth > 0, 3), change, 0).reshape(state.history[..., :1, :, :].shape)
    history = xp.concatenate([latest, state.history[..., :-1, :, :]], axis=-3)
    shift = _mixed(history, depth, residual).reshape(point.shape)
    # A history that does not explain the residual is rounding, or from too far away.
    helps = accepted & (lane.violation(residual + shift[..., 2, :, :]) < 3 * optimality)
    return state._replace(
        best=xp.where(lift(accepted, 3), point, state.best),
        objective=xp.where(accepted, objective, xp.where(known, state.objective, np.inf)),
        optimality=xp.where(accepted, optimality, state.optimality),
        shift=xp.where(lift(helps, 3), shift, 0),
        history=history,
        depth=depth,
        length=xp.clip(length, state.length / 4, longest),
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
    polish: bool = False,
) -> State:
    """The next trial point, and whether the lane is done.

    `own` says that the Hessian is this point's. With `polish`, the last step is exact.
    """
    xp, best, reg = namespace(state.best), state.best[..., 0, :, :], lane.bind(reg)
    length = xp.where(own, xp.minimum(state.length, 1), state.length)
    mixed = state.best + xp.where(lift(own, 3), 0, state.shift)
    theta, gradient = mixed[..., 0, :, :], mixed[..., 1, :, :]
    # The bias is eliminated, so that a penalty never sees it.
    coefs, bias_slope = theta[..., 1:], gradient[..., 0].reshape(-1, len(metric.corner))
    slope = gradient[..., 1:] - dot(bias_slope, metric.lever).reshape(coefs.shape)
    spread, finishing = lane.spread[..., 1:], state.optimality <= tol

    if reg.smooth:
        step = metric.solve(reg.residual(coefs, slope, spread**2), length, lane.strength)
        new, settled = reg.clip(coefs - step), True
    else:
        inside = reg.clip(xp.where(best[..., 1:] == 0, 0, coefs))
        slope = lift(length) * slope + times(inside - coefs, metric.gram)
        reg, scale = replace(reg, strength=reg.strength * lift(length)), lane.gradient_scale * length
        # The model is minimised no better than it deserves.
        now = violation(reg.residual(inside, slope, spread**2), spread, scale)
        aim = xp.maximum(xp.minimum(now, 1) / 200, tol / 4)
        if polish:
            aim = xp.where(finishing, xp.minimum(aim, xp.finfo(aim.dtype).eps ** 0.8), aim)
        variance = xp.where(finishing, lane.unit**2 * metric.curvature, np.inf)
        new, _, settled = inner(reg, inside, slope, Goal(spread[..., 0, :], aim * scale, variance))

    follow = dot((new - coefs).reshape(-1, len(metric.gram)), metric.lever.T)
    bias = theta[..., 0] - follow.reshape(theta.shape[:-1])
    bias -= lift(length, 1) * dot(bias_slope, metric.bias_inverse).reshape(bias.shape)
    # With no bound on J to judge a step by, the start itself is evaluated first.
    unjudged = (state.objective == np.inf) & (state.optimality == np.inf)
    trial = xp.where(lift(unjudged), best, _with_bias(bias, new))
    stride = safe_sqrt(metric.mean_square(trial - best)) / xp.minimum(length, 1)
    return state._replace(
        depth=xp.where(own, 0, state.depth),
        trial=trial,
        length=length,
        stiffness=metric.stiffness(trial - best),
        done=finishing & settled & (stride <= STEP_LIMIT * lane.unit),
    )


def curvature_floor(lane: Lane, optimality: Array) -> Array:
    """Added to every row's curvature, it keeps steps finite where the loss is flat or straight.

    It vanishes with the residual, so the last steps are still Newton's.
    """
    return 0.02 * namespace(optimality).minimum(optimality, 1) * lane.gradient_scale / lane.unit


def finished(state: State, unpenalised: Array) -> Array:
    return state.done | _runs_away(state, unpenalised) | (state.length < 1e-20)


def status(state: State, tol: Array, unpenalised: Array) -> Array:
    xp = namespace(state.optimality)
    optimality = xp.where(state.optimality < np.inf, state.optimality, np.nan)
    return xp.where(_runs_away(state, unpenalised), NO_OPTIMUM, status_of(optimality, tol, state.done))


def _runs_away(state: State, unpenalised: Array) -> Array:
    """The gradient has all but vanished, yet the steps grow no shorter."""
    vanished = state.optimality < np.finfo(state.optimality.dtype).eps ** (2 / 3)
    reach = abs(state.trial - state.best[..., 0, :, :]).max(axis=(-2, -1))
    return unpenalised & vanished & ~state.done & (reach > STEP_LIMIT)


def _mixed(history: Array, depth: Array, residual: Array) -> Array:
    xp = namespace(history)
    counts = xp.arange(MEMORY) < lift(depth, 1)
    steps, responses = history[..., 0, :], history[..., 2, :]
    curvature = dot(steps, responses.mT) * (counts[..., None] & counts[..., None, :])
    slope = dot(steps, residual.reshape(*depth.shape, -1, 1))[..., 0] * counts
    mix = best_mix(curvature, slope)[..., None, :]
    return dot(mix, history.reshape(*counts.shape, -1))


def _inner(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=(-2, -1))


def _with_bias(bias: Array, coefs: Array) -> Array:
    return namespace(bias, coefs).concatenate([bias[..., None], coefs], axis=-1)
