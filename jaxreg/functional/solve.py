"""One fit by the best method, differentiable in everything that it is given."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.data.checks import check_tol
from jaxreg.functional.inputs import Inputs, Mapped, read_inputs
from jaxreg.functional.solution import Solution, solution_of
from jaxreg.objective.arrays import Array
from jaxreg.runtime import sizes
from jaxreg.solvers.batched import single
from jaxreg.solvers.batched.implicit import differentiable
from jaxreg.solvers.batched.single import Outcome
from jaxreg.solvers.bias import has_optimum
from jaxreg.solvers.certificate import ILL_CONDITIONED, MAX_STEPS, NO_OPTIMUM, default_tol
from jaxreg.solvers.spectral import spectrum as spectral


def solve(
    X: Any, y: Any, lam: Any, *, bounds: Any = None, tol: float | None = None, **options: Any
) -> Solution:
    """Minimise J at one λ, under `jit`, `vmap` and `grad` too.

    The options are those of `cost`. Derivatives in λ, X, y, the weights, the offset and the
    penalty factors are implicit: one linear solve, however many steps the fit took. Where y is
    traced and has more than two classes, number them from 0 and say how many with `classes`.
    """
    inputs = read_inputs(X, y, lam, options, bounds)
    m, n = inputs.X.shape
    order = min(2 * m, n) if inputs.lasso or inputs.reg.ridge else n
    sizes.refuse_beyond(order, "solve", "use sweep, which works on fewer features at a time")
    if not isinstance(tol, jax.Array):
        check_tol(tol)
    tol = default_tol(inputs.X.dtype) if tol is None else tol
    return solve_inputs(inputs, tol, on_cpu=jax.default_backend() == "cpu").warn()


@partial(jax.jit, static_argnames="on_cpu")
def solve_inputs(inputs: Inputs, tol: Array, *, on_cpu: bool) -> Solution:
    solver = partial(single.minimise, outputs=inputs.outputs, lasso=inputs.lasso)
    if on_cpu and not (inputs.reg.ridge and inputs.loss.quadratic):
        # Batched lanes all wait for the slowest, so under `vmap` a CPU takes them in turn.
        solver = jax.custom_batching.sequential_vmap(solver)

    def one(mapped: Mapped) -> Outcome:
        fit, scaling = mapped
        rounding = spectral.rounding_of(scaling.centre * scaling.gain, scaling.spread)
        outcome = differentiable(solver, fit, jnp.asarray(tol, fit.Z.dtype), rounding)
        # Newton's method does not run out of steps unless rounding keeps it from the optimum.
        rounded = (outcome.status == MAX_STEPS) & (fit.Z.dtype != jnp.float64)
        status = jnp.where(rounded, ILL_CONDITIONED, outcome.status)
        exists = has_optimum(fit.loss, fit.y, fit.shares, inputs.outputs) | (not inputs.intercept)
        status = jnp.where(exists, status, NO_OPTIMUM)
        return outcome._replace(theta=mapped.to_user(outcome.theta), status=status)

    return solution_of(inputs, inputs.each_target(one))
