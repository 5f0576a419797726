"""The pure functions' arguments: checked where they are concrete, then centred and scaled."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from jaxreg.data.checks import check_flag, check_known, finite_array
from jaxreg.design.moments import Moments, weighted_mean
from jaxreg.design.scaling import Scaling, scaling_of
from jaxreg.design.sparse import is_sparse
from jaxreg.objective.arrays import Array, dot, is_traced
from jaxreg.objective.losses import AbstractLoss, Softmax, as_loss
from jaxreg.objective.penalties import PENALTIES, as_penalty, regulariser
from jaxreg.objective.regularisers import Regulariser
from jaxreg.solvers.single import Single

STATIC = {"static": True}
DEFAULTS = {
    "loss": "squared",
    "penalty": "l2",
    "weights": None,
    "offset": None,
    "penalty_factors": None,
    "intercept": True,
    "standardize": False,
    "classes": None,
}


class Mapped(NamedTuple):
    """One target's problem on z, and the way back."""

    fit: Single
    scaling: Scaling

    def to_user(self, theta: Array) -> Array:
        coefs, bias = self.scaling.reported(theta, self.fit.reg, self.fit.loss)
        return jnp.column_stack([bias, coefs])


@register_dataclass
@dataclass(frozen=True)
class Inputs:
    X: Array
    y: Array  # (targets, columns, rows)
    offset: Array
    weights: Array
    lam: Array  # (targets,)
    loss: AbstractLoss
    reg: Regulariser
    outputs: int = field(metadata=STATIC)
    many_targets: bool = field(metadata=STATIC)
    intercept: bool = field(metadata=STATIC)
    standardize: bool = field(metadata=STATIC)
    lasso: bool = field(metadata=STATIC)

    def each_target(self, work: Callable[..., Any], *extras: Array, centre: bool = True) -> Any:
        """`work(mapped, *extras)` for each target, stacked. Without `centre`, z = x/scale."""
        total, reg = self.weights.sum(), self.reg
        moments = self._moments()
        allowed = ~reg.excluded
        scaling = scaling_of(
            moments, allowed, standardize=self.standardize, intercept=self.intercept
        )
        if not centre:
            scaling = scaling._replace(centre=jnp.zeros_like(scaling.centre), alive=allowed)
        Z = (self.X - scaling.centre) * scaling.gain
        spread = jax.lax.stop_gradient(jnp.append(self.intercept, scaling.spread))

        def one(y: Array, offset: Array, lam: Array, *extras: Array) -> Any:
            bound = reg.at(lam / (2 * total), scaling.scale, scaling.alive)
            fit = Single(Z, y, offset, self.weights / total, self.loss, bound, spread)
            return work(Mapped(fit, scaling), *extras)

        arrays = (self.y, self.offset, self.lam, *extras)
        if len(self.y) > 1:
            return jax.vmap(one)(*arrays)
        return jax.tree.map(lambda a: jnp.asarray(a)[None], one(*(array[0] for array in arrays)))

    def _moments(self) -> Moments:
        """Without roots of the weights, which have no derivative at zero."""
        mean, none = weighted_mean(self.X, self.weights), jnp.zeros(0)
        squares = dot(self.weights, (self.X - mean) ** 2)
        return Moments(self.weights.sum(), mean, none, squares, none, none)

    @property
    def blurred(self) -> Array:
        """Whether float32 has rounded away most of how some column varies."""
        moments, short = self._moments(), self.X.dtype != jnp.float64
        sd = (moments.xx / moments.weight) ** 0.5
        return short & ((sd > 0) & (sd < 100 * jnp.finfo(sd.dtype).eps * abs(moments.x_mean))).any()

    @property
    def valid(self) -> Array:
        """What could not be checked on entry, because it was traced."""
        wrong = self.loss.refuses(self.y)[0].any() | (self.weights < 0).any()
        if self.loss.link == "softmax":
            wrong |= (self.y >= self.outputs).any()
        return ~wrong & (self.lam >= 0) & (self.reg.factors >= 0).all()

    def public(self, values: Array) -> Array:
        """From (targets, outputs, p) to (p, [classes,] [targets])."""
        values = values.T
        if self.loss.link != "softmax":
            values = values.reshape(len(values), -1)
        return values if self.many_targets else values[..., 0]

    def private(self, theta: Any) -> Array:
        """The reverse, for a user's θ."""
        shape = (len(self.y), self.outputs, 1 + self.X.shape[1])
        expected = jax.eval_shape(self.public, jax.ShapeDtypeStruct(shape, self.X.dtype)).shape
        theta = _array("theta", theta).astype(self.X.dtype)
        if theta.shape != expected:
            raise ValueError(f"theta must have shape {expected}, bias first, not {theta.shape}")
        return jnp.asarray(theta).reshape(shape[::-1]).T

    def per_target(self, values: Array) -> Array:
        return jnp.repeat(values, self.y.shape[1], axis=0).T if self.many_targets else values[0]


def read_inputs(X: Any, y: Any, lam: Any, options: dict[str, Any], bounds: Any = None) -> Inputs:
    check_known(options, list(DEFAULTS))
    options = DEFAULTS | options
    for name in ("intercept", "standardize"):
        check_flag(name, options[name])
    loss, penalty = as_loss(options["loss"]), as_penalty(options["penalty"])
    classes = options["classes"]
    if loss.classifies:
        y, classes = _class_numbers(y, classes)
        loss = Softmax() if classes > 2 else loss
    X, y, lam = _array("X", X), _array("y", y), _array("lam", lam)
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2 or 0 in X.shape or y.ndim not in (1, 2) or len(y) != len(X):
        raise ValueError(
            f"X must be (m, n) and y (m,) or (m, targets), not {X.shape} and {y.shape}"
        )
    m, columns = len(X), y.size // len(y)
    weights = _array("weights", np.ones(m) if options["weights"] is None else options["weights"])
    offset = _array("offset", 0.0 if options["offset"] is None else options["offset"])
    allowed: list[tuple[str, Array, list[tuple[int, ...]]]] = [
        ("weights", weights, [(m,)]),
        ("offset", offset, [(), (m,), y.shape]),
        ("lam", lam, [(), y.shape[1:]]),
    ]
    for name, value, shapes in allowed:
        if value.shape not in shapes:
            advice = "; for a grid use jax.vmap or sweep" * (name == "lam")
            raise ValueError(f"{name} must have shape {shapes[-1]}, not {value.shape}{advice}")
    _refuse("lam", lam, lam < 0, "zero or more")
    _refuse("weights", weights, weights < 0, "zero or more")
    _refuse("the weights' sum", weights.sum(), weights.sum() <= 0, "positive")
    _refuse("y", y, *loss.refuses(y))
    if loss.link == "softmax" and (
        options["offset"] is not None or (penalty.joint and columns > 1)
    ):
        raise ValueError("more than two classes go with neither an offset nor joined targets")

    dtype = jnp.result_type(jnp.float32, X, float if loss.classifies else y)
    if isinstance(X, np.ndarray) and X.dtype != dtype == np.float32:
        lost = (np.ptp(X, axis=0) > 0) & (np.ptp(X.astype(dtype), axis=0) == 0)
        _refuse("X's range in float32", 0 * lost, lost, "positive: centre it, or enable float64")
    shape = (1, columns, m) if penalty.joint else (columns, 1, m)
    offset = offset[:, None] if offset.ndim == 1 else offset
    reg = regulariser(penalty, X.shape[1], options["penalty_factors"], bounds)
    inputs = Inputs(
        X=X,
        y=y.T.reshape(shape),
        offset=(offset + np.zeros((m, columns))).T.reshape(shape),
        weights=weights,
        lam=(lam + np.zeros(columns))[: shape[0]],
        loss=loss,
        reg=reg,
        outputs=classes if loss.link == "softmax" else shape[1],
        many_targets=y.ndim == 2,
        intercept=bool(options["intercept"]),
        standardize=bool(options["standardize"]),
        lasso=penalty == PENALTIES["l1"],
    )
    inputs = jax.tree.map(lambda leaf: _cast(leaf, dtype), inputs)
    return replace(inputs, loss=jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), loss))


def _array(name: str, value: Any) -> Array:
    """A float array: traced if it came so, and otherwise NumPy's and known to be finite."""
    if is_traced(value):
        return jnp.asarray(value) * 1.0
    if is_sparse(value):
        raise ValueError(f"{name} is sparse, but the pure functions take dense arrays: use sweep")
    single = getattr(value, "dtype", None) == np.float32
    return finite_array(name, value).astype(np.float32 if single else np.float64, copy=False)


def _cast(leaf: Array, dtype: Any) -> Array:
    whole = jnp.issubdtype(jnp.result_type(leaf), jnp.integer)
    return leaf if whole else jnp.asarray(leaf.view() if type(leaf) is np.ndarray else leaf, dtype)


def _class_numbers(y: Any, classes: int | None) -> tuple[Any, int]:
    if isinstance(y, jax.core.Tracer):
        return y, classes or 2
    labels = np.asarray(y)
    if labels.dtype.kind == "f":
        finite_array("y", labels)
    known, numbers = np.unique(labels, return_inverse=True)
    if labels.dtype.kind in "biuf" and np.isin(known, range(classes or 2)).all():
        return labels, classes or 2
    if classes not in (None, len(known)):
        raise ValueError(
            f"y has {len(known)} of {classes} classes, so they must be numbered from 0"
        )
    if len(known) == 1 or (labels.dtype.kind == "f" and len(known) > 2 and (known % 1).any()):
        raise ValueError(f"y has {len(known)} different values, which cannot be class labels")
    return numbers.reshape(labels.shape), len(known)


def _refuse(name: str, values: Array, wrong: Array, expected: str) -> None:
    if not isinstance(wrong, jax.core.Tracer) and wrong.any():
        index = np.unravel_index(np.argmax(wrong), np.shape(wrong))
        place = f"[{', '.join(map(str, index))}]" if index else ""
        raise ValueError(f"{name}{place} is {values[index]:g}, but must be {expected}")
