"""How far a fit is from optimal, and the status that follows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import register_dataclass

from jaxreg.objective.arrays import Array, divide, namespace

STATUSES = ("converged", "max_steps", "ill_conditioned", "diverged", "no_optimum")
CONVERGED, MAX_STEPS, ILL_CONDITIONED, DIVERGED, NO_OPTIMUM = range(len(STATUSES))

# A small residual is not a small error, so the remaining Newton step must be short too: at most
# this root mean square in η, in units of sd(y) where η is in the units of y.
STEP_LIMIT = 1e-3

ADVICE = {
    "max_steps": "the solver ran out of steps; standardise, or raise λ or tol",
    "ill_conditioned": "the features are too nearly dependent for this precision; "
    "raise λ, drop features or use float64",
    "diverged": "the loss became infinite or NaN; check the scale of y and of the offset",
    "no_optimum": "the loss falls for ever, as when classes are separable; "
    "use λ > 0 and penalise every feature",
}


class Goal(NamedTuple):
    """What a solver of one quadratic must reach."""

    spread: Array  # (…, n) as in `violation`
    residual: Array  # the largest residual allowed, on features of unit variance
    variance: Array  # of η, weighted by curvature: the unit of the remaining step

    @property
    def final(self) -> Array:
        """An infinite variance marks a passing step of Newton's method, which need not be exact."""
        return self.variance < np.inf


class Point(NamedTuple):
    theta: Array
    gradient: Array  # of the quadratic
    settled: Array  # within the goal, and shown to be near the optimum


class ConvergenceWarning(UserWarning):
    """Some fit could not be certified."""


@register_dataclass
@dataclass(frozen=True, eq=False)
class Status:
    """One of `STATUSES`, or an array of them. It compares with a name, also inside `jit`."""

    code: Array

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Status):
            return self.code == other.code
        if other not in STATUSES:
            raise ValueError(f"unknown status {other!r}: it is one of {', '.join(STATUSES)}")
        return self.code == STATUSES.index(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __getitem__(self, index: Any) -> "Status":
        return Status(np.asarray(self.code)[index])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(np.array(STATUSES)[np.asarray(self.code)], dtype)

    def __repr__(self) -> str:
        return str(np.asarray(self))


def default_tol(dtype: Any) -> float:
    """1e-6, or what a shorter type can certify."""
    return 1e-6 if np.dtype(dtype) == np.float64 else 1e-4


def gradient_scale(gradient: Array, spread: Array, slope: Array) -> Array:
    """The certificate's unit: J₀'s largest gradient at the bias-only model.

    That can be zero, so it is floored by a small share of its ceiling, the rows' RMS `slope`.
    """
    xp = namespace(gradient, slope)
    largest = divide(abs(gradient), spread).max(axis=(-2, -1))
    scale = xp.maximum(largest, xp.finfo(gradient.dtype).eps ** (1 / 3) * slope)
    return xp.where(scale > 0, scale, 1)


def violation(residual: Array, spread: Array, scale: Array) -> Array:
    """The largest residual (…, outputs, n) on features of unit variance, over `scale`."""
    return (abs(residual) * divide(1.0, spread)).max(axis=(-2, -1)) / scale


def likely_slack(seen: Array) -> Array:
    """How many times longer than the diagonal alone makes it the remaining step may be, where the
    steps so far were `seen` times longer."""
    return np.maximum(1e3, 30 * seen)


def status_of(optimality: Array, tol: Array, settled: Array) -> Array:
    """The status code, where `settled` says that the remaining step is within `STEP_LIMIT`."""
    xp = namespace(optimality, settled)
    stationary = xp.where(settled, CONVERGED, ILL_CONDITIONED)
    code = xp.where(optimality <= tol, stationary, MAX_STEPS)
    return xp.where(xp.isnan(optimality), DIVERGED, code)
