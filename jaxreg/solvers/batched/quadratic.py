"""Minimise a quadratic plus a kinked penalty: the lasso, and each Newton step for other losses.

An entrywise penalty goes straight to the exact active-set method. For any other, and for many
lanes on an accelerator, proximal gradient steps come first, and exact steps finish what is left.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.objective.arrays import Array, like, namespace, while_loop
from jaxreg.objective.regularisers import Entrywise, Regulariser
from jaxreg.solvers.batched import active_set, proximal
from jaxreg.solvers.batched.supports import Supports
from jaxreg.solvers.certificate import STEP_LIMIT, Goal, Point, violation

MAX_TURNS = 40


def minimise(gram: Array, reg: Regulariser, theta: Array, gradient: Array, goal: Goal) -> Point:
    """One lane, traced."""
    if isinstance(reg, Entrywise):
        return active_set.minimise(Supports(gram), reg, theta, gradient, goal)
    again = partial(descend, gram, reg, goal=goal)
    return settle(gram, reg, Point(theta, gradient, jnp.array(False)), goal, again)


def descend(gram: Array, reg: Regulariser, theta: Array, gradient: Array, goal: Goal) -> Point:
    """Proximal gradient steps, which settle if the duality gap bounds the remaining step."""

    def measure(theta: Array, gradient: Array) -> tuple[Array, Array]:
        """The residual and that bound, each over what is allowed."""
        residual = reg.residual(theta, gradient, goal.spread**2)
        # Shrinking the dual point by `pull` makes it feasible.
        pull = reg.pull(residual).max() if reg.selects else jnp.inf
        gap = jnp.where(pull < 1, 2 * pull * reg.value(theta) / goal.variance + pull**2, jnp.inf)
        gap = jnp.where(goal.final, gap / STEP_LIMIT**2, 0)
        return violation(residual, goal.spread, goal.residual), gap

    def excess(theta: Array, gradient: Array) -> Array:
        residual, gap = measure(theta, gradient)
        # A bound that more descent will not bring within reach is left to an exact step.
        return jnp.maximum(residual, jnp.where(gap < 1e3 * residual, gap, 0))

    theta, gradient = proximal.descend(gram, reg, theta, gradient, excess)
    return Point(theta, gradient, jnp.maximum(*measure(theta, gradient)) <= 1)


@jax.jit
def descend_lanes(gram: Array, reg: Regulariser, lanes: tuple[Any, ...]) -> Point:
    """`descend` for lanes of (strength, lower, upper, θ, gradient, goal)."""

    def one(strength: Array, lower: Array, upper: Array, *rest: Any) -> Point:
        return descend(gram, replace(reg, strength=strength, lower=lower, upper=upper), *rest)

    return jax.vmap(one)(*lanes)


def settle(
    gram: Array, reg: Regulariser, point: Point, goal: Goal, again: Callable[[Array, Array], Point]
) -> Point:
    """Alternate semi-smooth Newton steps with the descent (`again`) until the point settles."""

    def turn(state: tuple[Point, Array]) -> tuple[Point, Array]:
        theta, gradient, _ = state[0]
        theta, gradient, left = like(theta, proximal.finish(gram, reg, theta, gradient))
        residual = reg.residual(theta, gradient, goal.spread**2)
        small = violation(residual, goal.spread, goal.residual) <= 1
        point = Point(theta, gradient, small & (left <= STEP_LIMIT**2 * goal.variance))
        if namespace(theta) is jnp:
            point = jax.lax.cond(point.settled, lambda: point, lambda: again(theta, gradient))
        elif not point.settled:
            point = again(theta, gradient)
        return point, state[1] + 1

    most = namespace(goal.variance).where(goal.final, MAX_TURNS, 2)
    return while_loop(lambda state: ~state[0].settled & (state[1] < most), turn, (point, 0))[0]
