"""Penalties as users name them: the R in J = J₀ + (λ/2m)·R."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg.objective.arrays import Array, is_traced, namespace
from jaxreg.objective.labelled import as_labelled
from jaxreg.objective.regularisers import Custom, Entrywise, Grouped, Regulariser


class AbstractPenalty:
    name: str
    joint: bool = False  # whether it ties several targets together

    def bind(self, factors: Array, lower: Array, upper: Array, *, bounded: bool) -> Regulariser:
        """This penalty at unit strength, for one factor and one pair of bounds per feature."""
        raise NotImplementedError


@dataclass(frozen=True)
class ElasticNet(AbstractPenalty):
    """R = (2ρ·Σ|θⱼ| + (1 − ρ)·Σθⱼ²)/(1 + ρ), where ρ is `l1_ratio`.

    ρ gives the same mix as in scikit-learn; 0 is "l2" and 1 is "l1". Where θ has the units of y,
    so has the balance of the two sums: the larger y's numbers, the nearer the fit is to ridge.
    """

    l1_ratio: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.l1_ratio <= 1:
            raise ValueError(f"l1_ratio must lie between 0 and 1, not {self.l1_ratio}")

    @property
    def name(self) -> str:  # type: ignore[override]
        mixed = f"elastic net (l1_ratio {self.l1_ratio:g})"
        return {0.0: "l2", 1.0: "l1"}.get(self.l1_ratio, mixed)

    def bind(self, factors: Array, lower: Array, upper: Array, *, bounded: bool) -> Regulariser:
        ratio = float(self.l1_ratio)
        absolute, square = 2 * ratio / (1 + ratio), (1 - ratio) / (1 + ratio)
        return Entrywise(1.0, factors, lower, upper, absolute, square, bounded or ratio > 0)


@dataclass(frozen=True)
class GroupLasso(AbstractPenalty):
    """R = Σ √size·‖θ‖ over groups of features, which enter and leave the model together.

    `groups` has one label per feature, in order or by name. Without it each column of X is a
    group, so the levels of a categorical column form one. A group spans all classes; with `joint`
    it also spans all targets, which then share one λ.
    """

    groups: Any = None
    joint: bool = False
    name = "group lasso"

    def __post_init__(self) -> None:
        if labelled := as_labelled(self.groups):
            object.__setattr__(self, "groups", labelled)
        elif self.groups is not None:
            labels = np.asarray(self.groups, object)
            if labels.ndim != 1 or any(np.ndim(label) for label in labels):
                raise ValueError("GroupLasso's groups must be one label per feature: [0, 0, 1, …]")
            object.__setattr__(self, "groups", tuple(labels.tolist()))

    def bind(self, factors: Array, lower: Array, upper: Array, *, bounded: bool) -> Regulariser:
        labels = range(len(factors)) if self.groups is None else self.groups
        if len(labels) != len(factors):
            raise ValueError(
                f"GroupLasso has {len(labels)} group labels, but there are {len(factors)} features"
            )
        leaders: dict[Any, int] = {}
        groups = np.array([leaders.setdefault(label, j) for j, label in enumerate(labels)])
        if namespace(factors) is np and (factors != factors[groups]).any():
            j = np.argmax(factors != factors[groups])
            raise ValueError(
                f"with GroupLasso, penalty_factors must be equal within a group, but features "
                f"{groups[j]} and {j} have {factors[groups[j]]:g} and {factors[j]:g}"
            )
        if namespace(lower, upper) is np and not np.isin([-lower, upper], [0, np.inf]).all():
            raise ValueError("GroupLasso takes bounds on the sign only, such as (0, inf)")
        sizes = np.bincount(groups)[groups].astype(factors.dtype)
        return Grouped(1.0, factors, lower, upper, groups, sizes)


@dataclass(frozen=True)
class Penalty(AbstractPenalty):
    """A penalty of your own.

    `value(theta)` is a convex, pure JAX function that gives R for the coefficients, without the
    bias: (n,), or (n, classes). If R is not smooth, give `prox(theta, step)`: the u that minimises
    ‖u − θ‖²/2 + step·R(u).
    """

    value: Callable[[Array], Array]
    prox: Callable[[Array, Array], Array] | None = None
    name = "custom"

    def bind(self, factors: Array, lower: Array, upper: Array, *, bounded: bool) -> Regulariser:
        if bounded or namespace(factors) is jnp or (factors != 1).any():
            raise ValueError(
                "a custom Penalty takes neither bounds nor penalty_factors: "
                "write them into its value and prox"
            )
        return Custom(1.0, factors, lower, upper, self.value, self.prox, len(factors))


PENALTIES = {"l2": ElasticNet(0), "l1": ElasticNet(1)}


def as_penalty(penalty: Any) -> AbstractPenalty:
    """The penalty that a user's `penalty=` stands for."""
    if isinstance(penalty, AbstractPenalty):
        return penalty
    if isinstance(penalty, str) and penalty in PENALTIES:
        return PENALTIES[penalty]
    raise ValueError(
        f"unknown penalty {penalty!r}: pass 'l2', 'l1', ElasticNet(l1_ratio), "
        "GroupLasso(groups) or Penalty(value, prox)"
    )


def regulariser(penalty: AbstractPenalty, n: int, factors: Any, bounds: Any) -> Regulariser:
    """Check a user's factors and bounds, and bind the penalty to them. Tracers pass unchecked."""
    if bounds is not None and not (hasattr(bounds, "__len__") and len(bounds) == 2):
        raise ValueError(f"bounds must be a pair (lower, upper), not {bounds!r}")
    lower, upper = (None, None) if bounds is None else bounds
    factors = _per_feature("penalty_factors", factors, n, default=1.0)
    lower = _per_feature("the lower bounds", lower, n, default=-np.inf)
    upper = _per_feature("the upper bounds", upper, n, default=np.inf)
    xp = namespace(factors, lower, upper)
    if xp is np:
        for wrong, message in [
            (~(factors >= 0), "penalty_factors must be zero or more"),
            (~(lower <= upper), "a lower bound must not be NaN or exceed the upper"),
            ((lower == np.inf) | (upper == -np.inf), "bounds must allow a finite value"),
            (
                np.isinf(factors) & ((lower > 0) | (upper < 0)),
                "an infinite penalty factor needs bounds that allow zero",
            ),
        ]:
            if wrong.any():
                j = wrong.argmax()
                raise ValueError(
                    f"{message}, but feature {j} has factor {factors[j]:g} "
                    f"and bounds ({lower[j]:g}, {upper[j]:g})"
                )
    bounded = namespace(lower, upper) is jnp or bool(np.isfinite([lower, upper]).any())
    excluded = namespace(factors).isinf(factors)
    lower, upper = xp.where(excluded, 0.0, lower), xp.where(excluded, 0.0, upper)
    factors = namespace(factors).where(excluded, 1.0, factors)
    return penalty.bind(factors, lower, upper, bounded=bounded)


def as_l2(reg: Regulariser, *, bounded: bool) -> Regulariser:
    """The L2 penalty with the same factors and exclusions, and the same bounds if `bounded`."""
    kept = bounded & ~reg.excluded
    bounds = np.where(kept, reg.lower, -np.inf), np.where(kept, reg.upper, np.inf)
    factors = np.where(reg.excluded, np.inf, reg.factors)
    return regulariser(PENALTIES["l2"], len(factors), factors, bounds)


def _per_feature(name: str, values: Any, n: int, *, default: float) -> Array:
    xp = jnp if is_traced(values) else np
    try:
        values = xp.asarray(default if values is None else values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers, not {values!r:.60}") from error
    if values.shape not in ((), (n,)):
        raise ValueError(f"{name} must be one value or one per feature ({n}), not {values.shape}")
    return xp.broadcast_to(values, (n,))
