"""Losses: pure functions of the linear predictor η and y. A loss never sees X.

η is (outputs, rows) and y is (columns, rows); rows come last so that the work on them vectorises.
Every derivative comes from `jax.grad`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy
from jax.tree_util import register_dataclass

from jaxreg.objective.arrays import Array, namespace


class AbstractLoss:
    """What the solvers ask of a loss. Most need only `value`, `name` and `link`."""

    name: str
    link: str = "identity"
    quadratic: ClassVar[bool] = False  # row moments then say all that there is to know
    classifies: ClassVar[bool] = False
    # The variance of y over the model's variance function: known, "estimated", or None where
    # the loss is no likelihood.
    dispersion: float | str | None = None
    most_curvature: ClassVar[float | None] = None  # in η, from which a safe learning rate follows

    def value(self, eta: Array, y: Array) -> Array:
        """The loss of each row, for one output."""
        raise NotImplementedError

    def rows(self, eta: Array, y: Array) -> Array:
        """The loss of each row, over all outputs."""
        return jax.vmap(self.value)(eta, y).sum(axis=0)

    def refuses(self, y: Array) -> tuple[Array, str]:
        """Which values of y lie outside this loss's range, and what that range is."""
        return namespace(y).zeros(y.shape, bool), "finite"

    def slopes(self, eta: Array, y: Array) -> Array:
        """Each row's gradient in η: (outputs, rows)."""
        return jax.grad(lambda eta: self.rows(eta, y).sum())(eta)

    def curvatures(self, eta: Array, y: Array) -> Array:
        """Each row's Hessian in η: (outputs, outputs, rows)."""

        def along(output: Array) -> Array:
            tangent = jnp.broadcast_to(output[:, None], eta.shape)
            return jax.jvp(lambda eta: self.slopes(eta, y), (eta,), (tangent,))[1]

        return jax.vmap(along)(jnp.eye(len(eta), dtype=eta.dtype))


@register_dataclass
@dataclass(frozen=True)
class Squared(AbstractLoss):
    """Half the squared error."""

    name = "squared"
    quadratic = True
    most_curvature = 1.0
    dispersion = "estimated"

    def rows(self, eta: Array, y: Array) -> Array:
        return ((eta - y) ** 2).sum(axis=-2) / 2


@register_dataclass
@dataclass(frozen=True)
class Logistic(AbstractLoss):
    """The log-loss of two classes, numbered 0 and 1."""

    name = "logistic"
    link = "logit"
    most_curvature = 0.25
    classifies = True
    dispersion = 1.0

    def value(self, eta: Array, y: Array) -> Array:
        return _softplus((1 - 2 * y) * eta)  # softplus(η) − yη would cancel where the fit is good

    def refuses(self, y: Array) -> tuple[Array, str]:
        return (y != 0) & (y != 1), "0 or 1"


@register_dataclass
@dataclass(frozen=True)
class Binomial(AbstractLoss):
    """Half the deviance of a proportion, with the logit link. A row's weight is its trials."""

    name = "binomial"
    link = "logit"
    most_curvature = 0.25
    dispersion = 1.0

    def value(self, eta: Array, y: Array) -> Array:
        log_loss = y * _softplus(-eta) + (1 - y) * _softplus(eta)
        return log_loss + (xlogy(y, y) + xlogy(1 - y, 1 - y))

    def refuses(self, y: Array) -> tuple[Array, str]:
        return (y < 0) | (y > 1), "a proportion from 0 to 1, with the trials as weights"


@register_dataclass
@dataclass(frozen=True)
class Softmax(AbstractLoss):
    """The log-loss of three classes or more, numbered from 0."""

    name = "logistic"
    link = "softmax"
    most_curvature = 0.5
    classifies = True
    dispersion = 1.0

    def rows(self, eta: Array, y: Array) -> Array:
        own = jnp.arange(len(eta), dtype=y.dtype)[:, None] == y
        shifted = eta - jax.lax.stop_gradient(eta.max(axis=0))
        return jnp.log(jnp.exp(shifted).sum(axis=0)) - jnp.where(own, shifted, 0).sum(axis=0)

    def refuses(self, y: Array) -> tuple[Array, str]:
        return (y < 0) | (y % 1 != 0), "a class number"


@register_dataclass
@dataclass(frozen=True)
class Tweedie(AbstractLoss):
    """Half the unit deviance of a Tweedie distribution, with the log link.

    `power` 1 is Poisson and 2 is gamma. Between them y is positive with exact zeros, as insurance
    claims are.
    """

    power: float = field(metadata={"static": True})
    link = "log"

    def __post_init__(self) -> None:
        if not 1 <= self.power <= 2:
            raise ValueError(
                f"Tweedie's power must lie between 1 (Poisson) and 2 (gamma), not {self.power}: "
                "elsewhere the loss is not convex, so no fit could be certified"
            )

    @property
    def name(self) -> str:  # type: ignore[override]
        return {1.0: "poisson", 2.0: "gamma"}.get(self.power, f"tweedie (power {self.power:g})")

    @property
    def dispersion(self) -> float | str:  # type: ignore[override]
        return 1.0 if self.power == 1 else "estimated"

    def value(self, eta: Array, y: Array) -> Array:
        if self.power == 1:
            return jnp.exp(eta) - y * eta + (xlogy(y, y) - y)
        if self.power == 2:
            return y * jnp.exp(-eta) + eta - (jnp.log(y) + 1)
        a, b = 1 - float(self.power), 2 - float(self.power)
        falling = y * jnp.exp(a * jnp.where(y > 0, eta, 0))  # 0·∞ where η is very low
        return jnp.exp(b * eta) / b - falling / a + y**b / (a * b)

    def refuses(self, y: Array) -> tuple[Array, str]:
        return (y <= 0, "positive") if self.power == 2 else (y < 0, "zero or more")


@register_dataclass
@dataclass(frozen=True)
class Huber(AbstractLoss):
    """Half the squared error up to `delta`, in the units of y, and a straight line beyond it."""

    delta: float
    most_curvature = 1.0

    def __post_init__(self) -> None:
        if isinstance(self.delta, int | float | np.number) and not 0 < self.delta < np.inf:
            raise ValueError(f"Huber's delta must be positive and finite, not {self.delta}")

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"huber (delta {self.delta:g})"

    def value(self, eta: Array, y: Array) -> Array:
        error, delta = eta - y, jnp.asarray(self.delta, eta.dtype)
        inside = jnp.abs(error) <= delta
        return jnp.where(inside, error**2 / 2, delta * (jnp.abs(error) - delta / 2))


@register_dataclass
@dataclass(frozen=True)
class Loss(AbstractLoss):
    """A loss of your own.

    `value(eta, y)` is a pure JAX function, convex and smooth in η, that gives one loss per row.
    `link` ("identity", "log" or "logit") says how `predict` turns η into the mean of y.
    """

    value: Callable[[Array, Array], Array] = field(metadata={"static": True})  # type: ignore[assignment]
    link: str = field(default="identity", metadata={"static": True})
    name = "custom"

    def __post_init__(self) -> None:
        if self.link not in ("identity", "log", "logit"):
            raise ValueError(f"link must be 'identity', 'log' or 'logit', not {self.link!r}")


def _softplus(x: Array) -> Array:
    """log(1 + eˣ), written so that its derivatives take one exponential and no logarithm."""
    positive = x > 0
    return jnp.where(positive, x, 0) + jnp.log1p(jnp.exp(jnp.where(positive, -x, x)))


LOSSES = {
    "squared": Squared(),
    "logistic": Logistic(),
    "binomial": Binomial(),
    "poisson": Tweedie(1),
    "gamma": Tweedie(2),
}


def as_loss(loss: Any) -> AbstractLoss:
    """The loss that a user's `loss=` stands for."""
    if isinstance(loss, Loss):
        rows = jax.ShapeDtypeStruct((3,), jnp.result_type(float))
        shape = jax.eval_shape(loss.value, rows, rows).shape
        if shape != (3,):
            raise ValueError(f"a Loss must give one value per row, but 3 rows gave shape {shape}")
    if isinstance(loss, AbstractLoss):
        return loss
    if isinstance(loss, str) and loss in LOSSES:
        return LOSSES[loss]
    raise ValueError(
        f"unknown loss {loss!r}: pass one of {', '.join(map(repr, LOSSES))}, "
        "Tweedie(power), Huber(delta) or Loss(value)"
    )
