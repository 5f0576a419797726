"""One fit, traced from end to end: the engine's steps for one lane, in `while_loop`s."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.objective.arrays import Array, dot
from jaxreg.objective.losses import AbstractLoss
from jaxreg.objective.regularisers import Regulariser
from jaxreg.solvers.batched import newton, quadratic
from jaxreg.solvers.batched import rows as sums
from jaxreg.solvers.batched.metric import MAX_COUPLED, Eliminated, metric_of
from jaxreg.solvers.batched.newton import Lane, State
from jaxreg.solvers.batched.rows import Targets
from jaxreg.solvers.bias import fit_bias
from jaxreg.solvers.certificate import CONVERGED, MAX_STEPS, Point, gradient_scale, status_of
from jaxreg.solvers.spectral import spectrum as spectral

WIDE = 256  # features from which it pays to work on fewer
STAGE = 0.4  # the most that a sparse penalty's strength falls at once


class Single(NamedTuple):
    """Everything is on z, so θ is (outputs, 1 + n) in the units that the penalty sees."""

    Z: Array
    y: Array  # (columns, rows)
    offset: Array
    shares: Array
    loss: AbstractLoss
    reg: Regulariser
    spread: Array  # (1 + n,) as in `Lane`

    def eta(self, theta: Array) -> Array:
        return theta[:, :1] + dot(theta[:, 1:], self.Z.T)

    def mean_loss(self, theta: Array) -> Array:
        # A row of no weight still has a derivative in that weight, unless it would overflow.
        eta = self.eta(theta) + self.offset
        counts = (self.shares > 0) | jnp.isfinite(
            self.loss.rows(jax.lax.stop_gradient(eta), self.y)
        )
        return (self.shares * self.loss.rows(jnp.where(counts, eta, 0), self.y)).sum()

    def baseline(self, outputs: int) -> tuple[Array, Lane]:
        """The bias-only model's θ, and the lane that it gives the units of."""
        base = fit_bias(self.loss, self.y, self.offset, self.shares, self.spread[0], outputs)
        scale = gradient_scale(dot(base.slopes, self.Z), self.spread[1:], base.slope)
        strength, reg = jnp.asarray(self.reg.strength, self.Z.dtype), self.reg
        lane = Lane(strength, reg.lower, reg.upper, self.spread[None], scale, base.unit)
        theta = jnp.zeros((outputs, len(self.spread)), self.Z.dtype)
        return theta.at[:, 0].set(base.bias), lane

    def optimality(self, theta: Array, lane: Lane) -> Array:
        return lane.violation(lane.residual(self.reg, theta, jax.grad(self.mean_loss)(theta)))


class Outcome(NamedTuple):
    theta: Array
    optimality: Array
    steps: Array
    status: Array


def minimise(fit: Single, tol: Array, rounding: Array, *, outputs: int, lasso: bool) -> Outcome:
    """`rounding` is Z's relative error; `lasso` says that the penalty is L1 and nothing else."""
    m, n = fit.Z.shape
    start, lane = fit.baseline(outputs)
    start = start.at[:, 1:].set(fit.reg.clip(start[:, 1:]))
    if fit.reg.ridge and n > max(m, WIDE):
        small, basis = _in_row_space(fit, rounding)
        inner = minimise(small, tol / 20, rounding, outputs=outputs, lasso=False)
        theta = jnp.column_stack([inner.theta[:, 0], dot(inner.theta[:, 1:], basis)])
        optimality = fit.optimality(theta, lane)
        settled = inner.status <= MAX_STEPS
        status = jnp.where(settled, status_of(optimality, tol, True), inner.status)
        return Outcome(theta, optimality, inner.steps, status)
    if fit.reg.ridge and fit.loss.quadratic:
        coefs, clear = _least_squares(fit, start, rounding)
        theta = start.at[:, 1:].set(coefs)
        optimality = fit.optimality(theta, lane)
        return Outcome(theta, optimality, jnp.array(1), status_of(optimality, tol, clear))
    if fit.reg.smooth or not fit.reg.selects:
        return _newton(fit, lane, start, tol)
    capacity = 3 * m // 2 + 32 if lasso and n > max(2 * m, WIDE) else n
    return _in_stages(fit, lane, start, tol, capacity)


def _least_squares(fit: Single, start: Array, rounding: Array) -> tuple[Array, Array]:
    n, alive = fit.Z.shape[1], fit.spread[1:] > 0
    rows = jnp.concatenate([fit.Z, (fit.y - fit.offset - start[:, :1]).T], axis=1)
    rows = jnp.pad(rows * fit.shares[:, None] ** 0.5, ((0, max(n - len(rows), 0)), (0, 0)))
    factor = jnp.linalg.qr(rows, mode="r")[:n]
    truncated = spectral.truncate(factor[:, :n], factor[:, n:], rounding)
    factors = jnp.where(alive, fit.reg.factors, 1)
    penalty = 2 * fit.reg.strength * factors
    coefs = spectral.solve_stacked(spectral.anchored(truncated, factors), truncated.y, penalty)
    return coefs * alive, truncated.clear | spectral.drowns(penalty, fit.spread[1:], rounding)


def _in_row_space(fit: Single, rounding: Array) -> tuple[Single, Array]:
    """An L2 solution is a combination of the rows. A free feature gets a negligible factor."""
    gain = jnp.maximum(fit.reg.factors, jnp.finfo(fit.Z.dtype).eps ** 0.75) ** -0.5
    weighted = fit.Z * gain * fit.shares[:, None] ** 0.5
    _, values, basis = jnp.linalg.svd(weighted, full_matrices=False)
    alive = values > 8 * rounding * values[0]
    basis, edge = basis * gain * alive[:, None], jnp.where(alive, jnp.inf, 0).astype(gain.dtype)
    reg = replace(fit.reg, factors=jnp.ones_like(values), lower=-edge, upper=edge)
    spread = jnp.append(fit.spread[0], values * alive)
    return fit._replace(Z=dot(fit.Z, basis.T), reg=reg, spread=spread), basis


def _in_stages(fit: Single, lane: Lane, start: Array, tol: Array, capacity: int) -> Outcome:
    """Lower the strength in stages, each on the `capacity` likeliest features."""
    target, n = lane.strength, fit.Z.shape[1]
    unit = replace(fit.reg, strength=1.0)

    def entry(theta: Array) -> Array:
        gradient = jax.grad(fit.mean_loss)(theta)[:, 1:]
        return unit.pull(unit.feasible(theta[:, 1:], gradient))[0]

    def stage(state: tuple[Outcome, Array, Array]) -> tuple[Outcome, Array, Array]:
        last, strength, count = state
        strength = jnp.where(count < 8, jnp.maximum(STAGE * strength, target), target)
        aim = jnp.where(strength > target, jnp.maximum(tol, 1e-3), tol)
        whole, here = fit._replace(reg=replace(fit.reg, strength=strength)), lane
        part, kept = whole, jnp.arange(1 + n)
        if capacity < n:
            needed = (last.theta[:, 1:] != 0).any(axis=0)
            columns = jax.lax.top_k(jnp.where(needed, jnp.inf, entry(last.theta)), capacity)[1]
            kept = jnp.append(0, 1 + columns)
            part = whole._replace(
                Z=fit.Z[:, columns], reg=whole.reg.take(columns), spread=fit.spread[kept]
            )
            bounds = {"lower": part.reg.lower, "upper": part.reg.upper}
            here = lane._replace(spread=part.spread[None], **bounds)
        end = _newton(part, here._replace(strength=strength), last.theta[:, kept], aim)
        theta = jnp.zeros_like(start).at[:, kept].set(end.theta)
        optimality = fit.optimality(theta, lane)
        status = jnp.maximum(end.status, status_of(optimality, tol, True))
        left = jnp.where((strength == target) & (end.status != CONVERGED), 40, count + 1)
        return Outcome(theta, optimality, last.steps + end.steps, status), strength, left

    def unfinished(state: tuple[Outcome, Array, Array]) -> Array:
        last, strength, count = state
        return ((last.status != CONVERGED) | (strength > target)) & (count < 40)

    top = entry(start)
    top = jnp.where(jnp.isfinite(top), top, 0).max() * (n > 32)
    first = Outcome(start, jnp.zeros_like(top), jnp.array(0), jnp.array(MAX_STEPS))
    return jax.lax.while_loop(unfinished, stage, (first, top, jnp.array(0)))[0]


def _newton(fit: Single, lane: Lane, theta: Array, tol: Array) -> Outcome:
    dtype, reg = fit.Z.dtype, fit.reg
    ones = jnp.column_stack([jnp.ones(len(fit.Z), dtype), fit.Z])
    targets = Targets(fit.y, fit.offset, fit.shares[None])
    coupled = theta.size <= 4 * MAX_COUPLED or not reg.selects
    own, eps = jnp.array(coupled or len(theta) == 1), float(jnp.finfo(dtype).eps)
    form = "coupled" if coupled else "shared"
    memory = 0 if coupled or len(theta) == 1 else newton.MEMORY
    unpenalised = (lane.strength == 0) | (reg.factors == 0).any()
    covariance = sums.weighted_gram(ones, fit.shares[None, None])
    softmax = fit.loss.link == "softmax"
    exact = newton.mean_square_by(covariance[0, :, 0], softmax=softmax)

    def absorb(state: State) -> State:
        found = jax.value_and_grad(fit.mean_loss)(state.trial)
        return newton.absorb(state, lane, reg, *found, eps=eps, memory=memory)

    def advance(loop: tuple[State, Array]) -> tuple[State, Array]:
        state = absorb(loop[0])
        theta, hessian = state.theta, covariance
        if not fit.loss.quadratic:
            caution = newton.caution(lane, state.optimality)
            hessian = sums.hessian(ones, targets, fit.loss, 0, theta, caution, form=form)
        metric = metric_of(hessian, reg, theta, fit.spread, 8 * eps, softmax=softmax)

        def inner(reg: Regulariser, *start: Array) -> Point:
            reg = replace(reg, strength=reg.strength.reshape(()))
            assert isinstance(metric, Eliminated)
            return quadratic.minimise(metric.gram, reg, *start)

        state = newton.propose(state, lane, reg, metric, inner, tol=tol, own=own, mean_square=exact)
        return state, loop[1] + 1

    def unfinished(loop: tuple[State, Array]) -> Array:
        state, steps = loop
        return ~newton.finished(state, unpenalised) & (steps < newton.MOST_STEPS * (10 - 9 * own))

    begin = newton.start(theta, jnp.zeros_like(theta), jnp.array(jnp.inf, dtype), memory=memory)
    state, steps = jax.lax.while_loop(unfinished, advance, (begin, jnp.array(0)))
    # The step that proved convergence is paid for, and taking it doubles the digits.
    polished = absorb(state._replace(done=jnp.array(False)))
    better = state.done & (polished.optimality <= state.optimality)
    theta = jnp.where(better, polished.theta, state.theta)
    optimality = jnp.where(better, polished.optimality, state.optimality)
    return Outcome(theta, optimality, steps, newton.status(state, tol, unpenalised))
