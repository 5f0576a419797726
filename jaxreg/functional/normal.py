"""The normal equation."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.functional.inputs import Inputs, Mapped, read_inputs
from jaxreg.functional.solution import Solution, solution_of
from jaxreg.objective.arrays import Array, divide, dot
from jaxreg.solvers.batched.single import Outcome
from jaxreg.solvers.certificate import CONVERGED, ILL_CONDITIONED, STEP_LIMIT, default_tol


def normal_equation(X: Any, y: Any, lam: Any, **options: Any) -> Solution:
    """θ = (XᵀX + λD₀)⁻¹Xᵀy, by `jnp.linalg.solve` on the centred and scaled system.

    That is the m × m system when n > m. It squares the condition number: where that costs too
    many digits θ is NaN, and `solve` is the function to use. The options are those of `cost`.
    """
    inputs = read_inputs(X, y, lam, options)
    if not (inputs.loss.quadratic and inputs.reg.ridge):
        raise ValueError("normal_equation needs squared loss and the L2 penalty: use solve")
    m, n = inputs.X.shape
    return _solve(inputs, by_rows=n > m and options.get("penalty_factors") is None).warn()


@partial(jax.jit, static_argnames="by_rows")
def _solve(inputs: Inputs, *, by_rows: bool) -> Solution:
    def one(mapped: Mapped) -> Outcome:
        fit, root = mapped.fit, mapped.fit.shares**0.5
        start, lane = jax.lax.stop_gradient(fit).baseline(1)
        bias = dot(fit.y - fit.offset, fit.shares) * inputs.intercept
        Z, y = fit.Z * root[:, None], (fit.y - fit.offset - bias)[0] * root
        if by_rows:
            ridge, kernel = 2 * fit.reg.strength, dot(Z, Z.T)
            # Centring and rows of no weight leave directions that y has no part in: fill them.
            unused = inputs.intercept * jnp.outer(root, root) + jnp.diag(root == 0)
            matrix = kernel + ridge * jnp.eye(len(Z), dtype=Z.dtype) + kernel.max() * unused
            duals, last, condition = _refined(matrix, lambda a: y - dot(dot(a, Z), Z.T) - ridge * a)
            coefs, last = dot(duals, Z), dot(last, Z)
        else:
            ridge = jnp.where(mapped.scaling.alive, 2 * fit.reg.strength * fit.reg.factors, 1)
            coefs, last, condition = _refined(
                dot(Z.T, Z) + jnp.diag(ridge), lambda c: dot(y - dot(c, Z.T), Z) - ridge * c
            )
        theta = start.at[0].set(jnp.append(bias, coefs))
        optimality = fit.optimality(theta, lane)
        size, error = (jnp.linalg.norm(v * fit.spread[1:]) for v in (coefs, last))
        sound = (condition * jnp.finfo(Z.dtype).eps < 0.05) & (optimality <= default_tol(Z.dtype))
        sound &= error <= STEP_LIMIT * (size + STEP_LIMIT * lane.unit)
        status = jnp.where(sound, CONVERGED, ILL_CONDITIONED)
        return Outcome(mapped.to_user(theta), optimality, jnp.array(1), status)

    return solution_of(inputs, inputs.each_target(one))


def _refined(matrix: Array, residual: Any) -> tuple[Array, Array, Array]:
    """The root of an affine `residual` with Jacobian −matrix, its last correction, and an
    estimate of the condition number. NaN is no test of that: singular systems often solve."""
    scale = divide(1.0, matrix.diagonal() ** 0.5)
    matrix = matrix * jnp.outer(scale, scale)
    value, probe = jnp.zeros_like(scale), jnp.cos(jnp.arange(len(scale), dtype=scale.dtype) ** 2)
    for _ in range(3):  # the compiler factorises once
        right = jnp.column_stack([scale * residual(value), probe / jnp.linalg.norm(probe)])
        step, probe = jnp.linalg.solve(matrix, right).T
        value += scale * step
    return value, scale * step, jnp.linalg.norm(probe) * jnp.linalg.norm(matrix)
