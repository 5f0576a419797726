"""Proximal Newton steps for any loss, in which many lanes share one Hessian.

A driver alternates two calls: `propose` gives each lane a trial point, and `absorb` takes in the
loss and gradient there. Anderson mixing and a step length from the last secant make up for a
Hessian that is not the lane's own. With its own, refreshed each step, this is Newton's method.

θ is (outputs, 1 + n), bias first, on the lane's centred and scaled features.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.objective.arrays import Array, divide, dot, namespace, safe_sqrt
from jaxreg.objective.regularisers import Regulariser
from jaxreg.solvers.certificate import NO_OPTIMUM, STEP_LIMIT, status_of, violation
from jaxreg.solvers.linear import best_mix
from jaxreg.solvers.metric import Metric
from jaxreg.solvers.proximal import times
from jaxreg.solvers.quadratic import Goal, minimise

MEMORY = 6
MAX_STEPS = 200  # for a lane with its own Hessian


class Lane(NamedTuple):
    """What is fixed for one fit."""

    strength: Array
    scale: Array  # (n,) as in `Scaling`
    spread: Array  # (1 + n,) as in `Scaling`, and 0 for what cannot move, such as an absent bias
    gradient_scale: Array
    unit: Array  # of η

    def bind(self, reg: Regulariser) -> Regulariser:
        return reg.at(self.strength, self.scale, self.spread[1:] > 0)


class State(NamedTuple):
    """A point is three arrays stacked: θ, the gradient of J₀ and the optimality residual."""

    best: Array  # the last point that was evaluated and accepted
    objective: Array  # J there, or a bound above it
    optimality: Array
    mixed: Array  # the point that the history predicts, and the next step leaves from
    history: Array  # (MEMORY, …) differences of points
    trial: Array
    length: Array  # of the step, relative to what the metric says
    stiffness: Array  # the metric's curvature along the step
    stride: Array  # the root mean square in η of the step that remains, over its unit
    done: Array


def start(theta: Array, gradient: Array, ceiling: Array) -> State:
    """Lanes at θ. The gradient may be a guess, and `ceiling` is any bound above J there."""
    xp = namespace(theta)
    point = xp.stack([theta, gradient, xp.zeros_like(theta)], axis=-3)
    history = xp.zeros((*ceiling.shape, MEMORY, *point.shape[-3:]), theta.dtype)
    zero = xp.zeros_like(ceiling)
    unknown = zero + xp.inf
    return State(point, ceiling, unknown, point, history, theta, zero + 1, zero, unknown, zero > 0)


def absorb(
    state: State, lane: Lane, reg: Regulariser, loss: Array, gradient: Array, eps: Array
) -> State:
    """Accept the trial point or shorten the step. `loss` is −inf where it was not computed."""
    reg, trial = lane.bind(reg), state.trial
    point = jnp.stack([trial, gradient, residual(lane, reg, trial, gradient)])
    optimality = violation(point[2], lane.spread, lane.gradient_scale)
    objective = loss + reg.value(trial[:, 1:])

    rise = (objective - state.objective) / abs(state.objective)
    # J is too coarse to judge the last steps. By convexity, a slope still falling proves descent.
    falling = (point[2] * (trial - state.best[0])).sum() <= 0
    closer = (rise < eps**0.5) & (optimality < state.optimality)
    accepted = jnp.isfinite(optimality) & (objective < jnp.inf)
    accepted &= ~(rise > 8 * eps) | closer | (falling & (state.optimality < jnp.inf))

    change = point - state.mixed
    secant = divide(state.stiffness, (change[0] * change[1]).sum())
    length = jnp.where(secant > 0, secant, state.length)
    length = jnp.clip(length, state.length / 4, jnp.clip(2 * state.length, 1, 64))

    history = jnp.concatenate([change[None] * (state.optimality < jnp.inf), state.history[:-1]])
    flat = history.reshape(MEMORY, 3, -1)
    mix = best_mix(flat[:, 0], flat[:, 2], point[2].ravel())
    shift = (mix[:, None, None, None] * history).sum(axis=0)
    moved = state._replace(
        best=point,
        objective=jnp.where(loss > -jnp.inf, objective, state.objective),
        optimality=optimality,
        mixed=point + shift,
        history=history.at[0].add(shift),  # conjugate directions lose less to a short memory
        length=length,
    )
    stayed = forget(state)._replace(length=jnp.minimum(length, state.length / 3))
    return _where(state.done, state, _where(accepted, moved, stayed))


def forget(state: State) -> State:
    """Drop the history, so that the next step is the metric's alone."""
    return state._replace(mixed=state.best, history=jnp.zeros_like(state.history))


def propose(
    state: State,
    lane: Lane,
    reg: Regulariser,
    metric: Metric,
    tol: Array,
    own: Array,
    *,
    serial: bool,
    polish: bool = False,
) -> State:
    """The next trial point, and whether the lane is done.

    `own` says that the Hessian is this point's. With `polish`, the last step is exact.
    """
    state = _where(own, forget(state), state)
    reg, (theta, gradient, _) = lane.bind(reg), state.mixed
    rows = len(theta) * (theta.shape[1] - 1) // metric.lever.shape[1]
    bias_slope = gradient[:, 0].reshape(rows, -1)
    # The bias is eliminated, so that a penalty never sees it.
    slope = gradient[:, 1:] - dot(bias_slope, metric.lever).reshape(len(theta), -1)

    if reg.smooth:
        slope = reg.residual(theta[:, 1:], slope, lane.spread[1:] ** 2)
        step = metric.solve(slope, state.length, lane.strength)
        coefs, settled = reg.clip(theta[:, 1:] - step), jnp.array(True)
    else:
        coefs, settled = _kinked_step(state, lane, reg, metric, slope, tol, serial, polish)

    move = coefs - theta[:, 1:]
    free_move = -state.length * dot(bias_slope, metric.bias_inverse)
    bias = theta[:, 0] + (free_move - dot(move.reshape(rows, -1), metric.lever.T)).ravel()
    trial = jnp.column_stack([bias, coefs])
    stiffness = (move * times(move, metric.gram)).sum()
    stiffness -= state.length * (free_move * bias_slope).sum()

    stride = safe_sqrt(metric.mean_square(trial - state.best[0])) / lane.unit
    stride = jnp.where(settled, stride / jnp.minimum(state.length, 1), jnp.inf)
    done = (state.optimality <= tol) & (stride <= STEP_LIMIT)
    moved = state._replace(trial=trial, stiffness=stiffness, stride=stride, done=done)
    return _where(state.done, state, moved)


def curvature_floor(lane: Lane, optimality: Array) -> Array:
    """Added to every row's curvature, it keeps steps finite where the loss is flat or straight.

    It vanishes with the residual, so the last steps are still Newton's.
    """
    return 0.02 * namespace(optimality).minimum(optimality, 1) * lane.gradient_scale / lane.unit


def runs_away(state: State, unpenalised: Array) -> Array:
    """The gradient has all but vanished, yet the steps grow no shorter."""
    vanished = state.optimality < jnp.finfo(state.optimality.dtype).eps ** (2 / 3)
    return unpenalised & vanished & ~state.done & (state.stride < jnp.inf)


def finished(state: State, unpenalised: Array) -> Array:
    return state.done | runs_away(state, unpenalised) | (state.length < 1e-20)


def status(state: State, tol: Array, unpenalised: Array) -> Array:
    xp = namespace(state.optimality)
    optimality = xp.where(state.optimality < xp.inf, state.optimality, xp.nan)
    return xp.where(
        runs_away(state, unpenalised), NO_OPTIMUM, status_of(optimality, tol, state.done)
    )


def _kinked_step(
    state: State,
    lane: Lane,
    reg: Regulariser,
    metric: Metric,
    slope: Array,
    tol: Array,
    serial: bool,
    polish: bool,
) -> tuple[Array, Array]:
    """Minimise the quadratic model plus the penalty, no better than the model deserves."""
    theta, length = state.mixed[0, :, 1:], state.length
    inside = reg.clip(jnp.where(state.best[0, :, 1:] == 0, 0, theta))
    slope = length * slope + times(inside - theta, metric.gram)
    reg = replace(reg, strength=reg.strength * length)
    spread, scale = lane.spread[1:], lane.gradient_scale * length
    now = violation(reg.residual(inside, slope, spread**2), spread, scale)
    aim = jnp.maximum(jnp.minimum(now, 1) / 200, tol / 4)
    finishing = (state.optimality <= tol) & ~state.done
    if polish:
        aim = jnp.where(finishing, jnp.minimum(aim, jnp.finfo(aim.dtype).eps ** 0.8), aim)
    aim = jnp.where(state.done, jnp.inf, aim)
    # Only a lane that is about to finish needs a bound on its step.
    variance = jnp.where(finishing, lane.unit**2, jnp.inf)
    goal = Goal(spread, aim * scale, variance * metric.curvature)
    coefs, _, settled = minimise(metric.gram, reg, inside, slope, goal, serial=serial)
    return coefs, settled


def residual(lane: Lane, reg: Regulariser, theta: Array, gradient: Array) -> Array:
    rest = reg.residual(theta[:, 1:], gradient[:, 1:], lane.spread[1:] ** 2)
    return jnp.column_stack([gradient[:, 0] * lane.spread[0], rest])


def _where(condition: Array, a: State, b: State) -> State:
    return jax.tree.map(partial(jnp.where, condition), a, b)


absorb_lanes = jax.jit(jax.vmap(absorb, in_axes=(0, 0, None, 0, 0, None)))


@partial(jax.jit, static_argnames="serial")
def propose_lanes(
    states: State,
    lanes: Lane,
    reg: Regulariser,
    metric: Metric,
    tol: Array,
    own: Array,
    *,
    serial: bool,
) -> State:
    def one(state: State, lane: Lane, own: Array) -> State:
        return propose(state, lane, reg, metric, tol, own, serial=serial)

    if serial and reg.entrywise and not reg.smooth:
        return jax.lax.map(lambda lane: one(*lane), (states, lanes, own))
    return jax.vmap(one)(states, lanes, own)
