"""The pure functions' arguments: checked where they are concrete, then centred and scaled."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from jaxreg.data.checks import check_flag, check_known, finite_array
from jaxreg.data.frame import as_frame
from jaxreg.data.offsets import refuse_raw_exposure
from jaxreg.data.per_feature import (
    Names,
    bias_first,
    by_feature,
    by_target,
    has_labels,
    match_options,
)
from jaxreg.data.sparse import is_sparse
from jaxreg.matrix.moments import Moments, weighted_mean
from jaxreg.matrix.scaling import Scaling, scaling_of, variances_of
from jaxreg.objective.arrays import Array, dot, is_traced
from jaxreg.objective.labelled import as_labelled
from jaxreg.objective.losses import AbstractLoss, Softmax, as_loss
from jaxreg.objective.penalties import PENALTIES, as_penalty, regulariser
from jaxreg.objective.promises import check_penalty
from jaxreg.objective.regularisers import Regulariser
from jaxreg.runtime.forks import refuse_if_forked
from jaxreg.solvers.batched.single import Single

STATIC = {"static": True}
FEWEST_STEPS = 100  # of the dtype, across a standard deviation: rounding is then 1% of it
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
    stand_ins: Array = None  # as in `Features`

    def each_target(self, work: Callable[..., Any], *extras: Array, centre: bool = True) -> Any:
        """`work(mapped, *extras)` for each target, stacked. Without `centre`, z = x/scale."""
        total, reg = self.weights.sum(), self.reg
        moments = self._moments()
        allowed = ~reg.excluded
        scaling = scaling_of(
            moments, allowed, self.stand_ins, standardize=self.standardize, intercept=self.intercept
        )
        if self.stand_ins is not None:
            reg = reg.with_variances(variances_of(moments, scaling, self.stand_ins))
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
        """Whether float32 has rounded away most of how some column of X or y varies."""
        if self.X.dtype == jnp.float64:
            return jnp.array(False)
        y = self.y.reshape(-1, len(self.X)).T
        return _is_blurred(self.X, self.weights) | _is_blurred(y, self.weights)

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

    def private(self, theta: Any, X: Any) -> Array:
        """The reverse, for a user's θ and X."""
        if as_labelled(theta):
            theta = bias_first(theta, _names(X, self.X.shape[1]))
        shape = (len(self.y), self.outputs, 1 + self.X.shape[1])
        expected = jax.eval_shape(self.public, jax.ShapeDtypeStruct(shape, self.X.dtype)).shape
        theta = _array("theta", theta).astype(self.X.dtype)
        if theta.shape != expected:
            raise ValueError(f"theta must have shape {expected}, bias first, not {theta.shape}")
        return jnp.asarray(theta).reshape(shape[::-1]).T

    def per_target(self, values: Array) -> Array:
        return jnp.repeat(values, self.y.shape[1], axis=0).T if self.many_targets else values[0]


def read_inputs(X: Any, y: Any, lam: Any, options: dict[str, Any], bounds: Any = None) -> Inputs:
    refuse_if_forked()
    check_known(options, list(DEFAULTS))
    options = DEFAULTS | options
    for name in ("intercept", "standardize"):
        check_flag(name, options[name])
    loss, penalty = as_loss(options["loss"]), as_penalty(options["penalty"])
    classes, offset = options["classes"], by_target(options["offset"], y)
    if as_labelled(lam) and np.ndim(y) == 2:
        lam = by_feature("lam", lam, _names(y, np.shape(y)[1]))
    if loss.classifies:
        y, classes = _class_numbers(y, classes)
        loss = Softmax() if classes > 2 else loss
    given_X = X
    X, y, lam = _array("X", X), _array("y", y), _array("lam", lam)
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2 or 0 in X.shape or y.ndim not in (1, 2) or len(y) != len(X):
        raise ValueError(
            f"X must be (m, n) and y (m,) or (m, targets), not {X.shape} and {y.shape}"
        )
    m, columns = len(X), y.size // len(y)
    weights = _array("weights", np.ones(m) if options["weights"] is None else options["weights"])
    offset = _array("offset", 0.0 if offset is None else offset)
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
    for name, value in (("X", X), ("y", y)):
        if isinstance(value, np.ndarray) and value.dtype != dtype == np.float32:
            lost = (np.ptp(value, axis=0) > 0) & (np.ptp(value.astype(dtype), axis=0) == 0)
            advice = "positive: centre it, or enable float64"
            _refuse(f"{name}'s range in float32", 0 * lost, lost, advice)
    shape = (1, columns, m) if penalty.joint else (columns, 1, m)
    offset = offset[:, None] if offset.ndim == 1 else offset
    if loss.link == "log" and offset.ndim and not is_traced((y, offset, weights)):
        refuse_raw_exposure(y.reshape(m, -1), offset, weights)
    factors = options["penalty_factors"]
    if has_labels(penalty, factors, bounds):
        names = _names(given_X, X.shape[1])
        penalty, factors, bounds = match_options(penalty, factors, bounds, names)
    reg = regulariser(penalty, X.shape[1], factors, bounds)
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
    check_penalty(penalty, X.shape[1], inputs.outputs)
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


def _names(X: Any, n: int) -> Names:
    return Names.of_columns(None if is_traced(X) else as_frame("X", X).names, n)


def _is_blurred(columns: Array, weights: Array) -> Array:
    mean = weighted_mean(columns, weights)
    sd = (dot(weights, (columns - mean) ** 2) / weights.sum()) ** 0.5
    return ((sd > 0) & (sd < FEWEST_STEPS * jnp.finfo(sd.dtype).eps * abs(mean))).any()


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
    if labels.dtype.kind == "f" and (known % 1).any():
        raise ValueError(
            f"y has fractions, such as {known[known % 1 > 0][0]:g}, which cannot be class labels: "
            'write labels as text, or for proportions use loss="binomial"'
        )
    if len(known) == 1:
        raise ValueError("y has only one value, which cannot be class labels")
    return numbers.reshape(labels.shape), len(known)


def _refuse(name: str, values: Array, wrong: Array, expected: str) -> None:
    if not isinstance(wrong, jax.core.Tracer) and wrong.any():
        index = np.unravel_index(np.argmax(wrong), np.shape(wrong))
        place = f"[{', '.join(map(str, index))}]" if index else ""
        raise ValueError(f"{name}{place} is {values[index]:g}, but must be {expected}")
