"""Gradient descent, as it is taught."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxreg.data.checks import check_whole
from jaxreg.functional.inputs import Inputs, Mapped, read_inputs
from jaxreg.functional.objective import total_cost
from jaxreg.functional.solution import Solution, solution_of
from jaxreg.objective.arrays import Array, divide, dot
from jaxreg.objective.regularisers import Entrywise
from jaxreg.solvers import certificate
from jaxreg.solvers.batched.implicit import remaining_step
from jaxreg.solvers.batched.single import Outcome, Single
from jaxreg.solvers.linear import largest_eigenvalue


def shrink_rate(learning_rate: Any, lam: Any, m: Any) -> Any:
    """1 − αλ/m: what each step of L2 gradient descent multiplies θⱼ by. Keep it in [0.5, 1)."""
    return 1 - learning_rate * lam / m


def gradient_descent(
    X: Any,
    y: Any,
    lam: Any,
    *,
    key: Array | None = None,
    learning_rate: float | None = None,
    steps: int = 10_000,
    optimizer: optax.GradientTransformation | None = None,
    **options: Any,
) -> Solution:
    """θⱼ ← θⱼ(1 − αλ/m) − α·∂J₀/∂θⱼ from a random start, for at most `steps` steps.

    Without `learning_rate` it takes the largest that must descend. Any optax `optimizer` may
    replace that rule for a smooth J; an L1 penalty gets proximal steps, which give exact zeros.
    `costs` holds J before each step. The other options are those of `cost`.
    """
    inputs = read_inputs(X, y, lam, options)
    check_whole("steps", steps, 1)
    if isinstance(learning_rate, int | float) and not 0 < learning_rate < jnp.inf:
        raise ValueError(f"learning_rate must be positive and finite, not {learning_rate}")
    if optimizer is not None and learning_rate is not None:
        raise ValueError("an optimizer has its own learning rate: pass only one of the two")
    if optimizer is not None and not inputs.reg.smooth:
        if jax.tree.leaves(optimizer.init(jnp.ones(1))):
            raise ValueError(
                "an adaptive or momentum optimizer reaches a wrong answer under an L1 penalty: "
                "pass learning_rate instead, or use solve"
            )
        learning_rate, optimizer = -optimizer.update(jnp.ones(1), optimizer.init(0.0))[0][0], None
    bounded = inputs.loss.most_curvature is not None and inputs.reg.selects
    if learning_rate is None and optimizer is None and not bounded:
        raise ValueError("no learning rate is always safe for this model: pass learning_rate")
    key = jax.random.key(0) if key is None else key
    return _descend(inputs, key, learning_rate, steps=int(steps), optimizer=optimizer).warn()


@partial(jax.jit, static_argnames=("steps", "optimizer"))
def _descend(inputs: Inputs, key: Array, rate: Array, *, steps: int, optimizer: Any) -> Solution:
    def one(mapped: Mapped, noise: Array) -> tuple[Outcome, Array, Array]:
        fit = mapped.fit
        ridge = fit.reg.l2.max() if isinstance(fit.reg, Entrywise) else 0.0
        alpha = jnp.nan if optimizer else _safe_rate(fit, ridge) if rate is None else rate
        # The certificate speaks of centred features, whatever the descent runs on.
        centre = dot(fit.shares, fit.Z) * inputs.intercept
        centred = fit._replace(Z=fit.Z - centre)
        lane = centred.baseline(inputs.outputs)[1]

        def optimality(theta: Array, slope: Array) -> Array:
            slope = slope.at[:, 1:].add(-slope[:, :1] * centre)
            return lane.violation(lane.residual(fit.reg, theta, slope))

        size = jnp.append(1, dot(fit.shares, fit.Z**2) ** 0.5)
        start = noise * divide(0.01 * lane.unit, size).at[0].multiply(inputs.intercept)
        start -= start.mean(axis=0) * (fit.loss.link == "softmax")
        tol = certificate.default_tol(fit.Z.dtype)
        theta, taken, costs = _iterate(fit, start, alpha, optimizer, steps, optimality, tol)

        reached = optimality(theta, jax.grad(fit.mean_loss)(theta))
        stride = remaining_step(centred, theta.at[:, 0].add(dot(theta[:, 1:], centre))) / lane.unit
        settled = (reached <= tol) & (stride <= certificate.STEP_LIMIT)
        status = jnp.where(settled, certificate.CONVERGED, certificate.MAX_STEPS)
        status = jnp.where(
            settled | (total_cost(fit, theta) <= costs[0]), status, certificate.DIVERGED
        )
        outcome = Outcome(mapped.to_user(theta), reached, taken, status)
        return outcome, costs, shrink_rate(alpha, ridge, 1)

    shape = (len(inputs.y), inputs.outputs, 1 + inputs.X.shape[1])
    noise = jax.random.normal(key, shape, inputs.X.dtype)
    outcome, costs, shrink = inputs.each_target(one, noise, centre=inputs.standardize)
    return solution_of(inputs, outcome, costs=costs, shrink_rate=shrink)


def _safe_rate(fit: Single, ridge: Array) -> Array:
    """1/L, where L bounds J's curvature, and no more than keeps the shrink rate at ½."""
    rows = (
        jnp.column_stack([jnp.full(len(fit.Z), fit.spread[0]), fit.Z]) * fit.shares[:, None] ** 0.5
    )
    gram = dot(rows.T, rows) if rows.shape[1] <= len(rows) else dot(rows, rows.T)
    assert fit.loss.most_curvature is not None
    return 1 / jnp.maximum(
        fit.loss.most_curvature * largest_eigenvalue(gram) + ridge, 2.001 * ridge
    )


def _iterate(
    fit: Single, start: Array, rate: Array, optimizer: Any, steps: int, optimality: Any, tol: float
) -> tuple[Array, Array, Array]:
    optimizer = optax.with_extra_args_support(optimizer or optax.sgd(rate))
    cost = partial(total_cost, fit)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        theta, memory, costs, taken, _ = state
        loss, slope = jax.value_and_grad(fit.mean_loss)(theta)
        value, distance = loss + fit.reg.value(theta[:, 1:]), optimality(theta, slope)
        if fit.reg.smooth:
            slope = slope.at[:, 1:].set(fit.reg.residual(theta[:, 1:], slope[:, 1:], None))
        slope = slope.at[:, 0].multiply(fit.spread[0])
        update, memory = optimizer.update(
            slope, memory, theta, value=value, grad=slope, value_fn=cost
        )
        theta = optax.apply_updates(theta, update)
        if not fit.reg.smooth:
            theta = theta.at[:, 1:].set(fit.reg.prox(theta[:, 1:], rate))
        costs = costs.at[taken].set(value)
        # It goes well past `tol`, since with slow convergence a small gradient is a larger error.
        going = (distance > tol / 100) & (value < 1e12 * (abs(costs[0]) + 1))
        return theta, memory, costs, taken + 1, going

    begin = (start, optimizer.init(start), jnp.zeros(steps, start.dtype), 0, True)
    theta, _, costs, taken, _ = jax.lax.while_loop(lambda s: s[4] & (s[3] < steps), step, begin)
    return theta, taken, jnp.where(jnp.arange(steps) < taken, costs, costs[taken - 1])
