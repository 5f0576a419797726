"""One fitted model: everything that prediction needs, and nothing of the training data."""

from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import jax
import numpy as np

from jaxreg.data.checks import finite_array
from jaxreg.data.features import Features
from jaxreg.data.frame import as_frame
from jaxreg.data.per_feature import by_target
from jaxreg.data.spelling import as_number
from jaxreg.objective.arrays import Array, namespace
from jaxreg.objective.links import mean_of
from jaxreg.results.precision import Precision, refuse_float32, refuse_rounded, without_cancelled
from jaxreg.results.report import AbstractResult, Report, counted
from jaxreg.results.summary import summarize_model


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model(AbstractResult):
    """A linear predictor on `features`, and the link from it to the mean of y.

    `theta` has the bias first and is in the user's units. Its shape is (1 + n,), followed by
    an axis of classes if there are more than two, and by one of targets if y had two dimensions.
    """

    features: Features
    link: str
    loss: str
    penalty: str
    lam: float | np.ndarray
    theta: np.ndarray
    classes: np.ndarray | None = None
    target_names: tuple[str, ...] | None = None
    uses_offset: bool = False
    offset_name: str | None = None
    precision: Precision | None = None  # a saved file may lack it

    @property
    def coef(self) -> np.ndarray:
        return self.theta[1:]

    @property
    def intercept(self) -> Any:
        return self.theta[0]

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.features.names

    @property
    def many_targets(self) -> bool:
        return self.theta.ndim > (2 if self.link == "softmax" else 1)

    @property
    def target_labels(self) -> tuple[str, ...]:
        """A name for each of several targets: its column's, else "y0", "y1" and so on."""
        return self.target_names or tuple(f"y{t}" for t in range(self.theta.shape[-1]))

    @property
    def output_labels(self) -> dict[str, tuple[str, ...]]:
        """The names along each axis of `theta` after the first: "class", then "target"."""
        labels = {}
        if self.link == "softmax":
            classes = range(self.theta.shape[1]) if self.classes is None else self.classes
            labels["class"] = tuple(map(str, classes))
        if self.many_targets:
            labels["target"] = self.target_labels
        return labels

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The likeliest label of each row for a model of classes, else the mean of y."""
        eta = self.linear_predictor(X, offset=offset)
        if self.classes is None:
            return self._mean(eta)
        xp = namespace(eta)
        if xp is not np and self.classes.dtype.kind not in "biuf":
            raise ValueError(
                f"JAX cannot hold labels such as {self.classes.tolist()[0]!r}: "
                "inside jit, call predict_proba, whose columns follow `classes`"
            )
        if eta.dtype == np.float32:
            refuse_rounded("the label", self.classes.astype(float))
        likeliest = eta.argmax(axis=1) if self.link == "softmax" else (eta > 0).astype(int)
        labels = xp.asarray(self.classes)[likeliest]
        if xp is np:
            return labels
        # A trace cannot refuse a gap, but must not give it a plausible label.
        return xp.where(
            xp.isnan(eta.sum(axis=1) if self.link == "softmax" else eta), np.nan, labels
        )

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Probabilities of shape (rows, classes[, targets]), in the order of `classes`."""
        if self.classes is None:
            raise ValueError(f"a model with {self.loss} loss has no classes: call predict")
        eta = self.linear_predictor(X, offset=offset)
        if self.link != "softmax":
            # 1 - p would round a small probability of the first class to zero.
            eta = namespace(eta).stack([-eta, eta], axis=1)
        return self._mean(eta)

    def linear_predictor(self, X: Any, *, offset: Any = None) -> Array:
        """η, before the link: the bias, plus the features times `coef`, plus the offset."""
        offset = self.offset_name if offset is None else offset
        if isinstance(X, jax.core.Tracer):
            eta = self._traced_predictor(X)
        else:
            X = self.features.open(X, numbers=[offset] if isinstance(offset, str) else [])
            eta = self._times(X, self.coef) + self.intercept
        if self.uses_offset:
            return eta + self._read_offset(X, offset, len(eta))
        if offset is not None:
            raise ValueError("the model was fitted without an offset, so it takes none")
        return eta

    def summary(self, *, limit: int | None = 20) -> Report:
        """What printing shows: at most `limit` coefficients, or all of them for None."""
        return summarize_model(self, limit)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to a file that `jaxreg.load` reads."""
        from jaxreg.results.storage import save

        save(self, path)

    def _times(self, X: Any, coef: np.ndarray) -> Array:
        product = self.features.times(X, coef.reshape(len(coef), self.intercept.size))
        return product.reshape(len(product), *self.intercept.shape)

    def _traced_predictor(self, X: Array) -> Array:
        """In the widest type that JAX has enabled, and only if that can carry the answer."""
        X = X.astype(float)
        eta = self._times(X, self.coef) + self.intercept
        if X.dtype == np.float64:
            return eta
        for levels in self.features.levels.values():
            numbers = [as_number(level) for level in levels if level is not None]
            refuse_rounded("the level", np.array(numbers, float))
        if self.precision is None:
            sizes = replace(self.features, unseen="ignore")  # a level may change with its sign
            terms = replace(self, features=sizes)._times(abs(X), abs(self.coef))
            return without_cancelled(eta, self.intercept, terms)
        refuse_float32(self.theta, self.precision)
        return eta

    def _read_offset(self, X: Any, offset: Any, m: int) -> Array:
        """The offsets, given as values or as a column of X, in a shape that adds to η."""
        if offset is None:
            raise ValueError(
                "the model was fitted with an offset, so pass the new rows' offset= (0 for none)"
            )
        if isinstance(offset, str):
            frame = as_frame("X", X)
            column = frame.column(frame.position(offset))
            column.refuse_gaps("every row needs its offset")
            offset = column.numbers()
        elif not isinstance(offset, jax.core.Tracer):
            offset = finite_array("offset", by_target(offset, self.target_names))
        targets = self.theta.shape[-1] if self.many_targets else 1
        if offset.shape not in ((), (m,), (m, 1), (m, targets)):
            raise ValueError(
                f"offset has shape {offset.shape}, but X has {m} rows and the model "
                f"{counted(targets, 'target')}"
            )
        shape = [m if offset.ndim else 1, *[1] * self.intercept.ndim]
        if offset.ndim == 2 and self.many_targets:
            shape[-1] = offset.shape[1]
        return offset.reshape(shape)

    def _mean(self, eta: Array) -> Array:
        # `mean_of` wants the classes last, where several targets have their axis.
        if self.link == "softmax":
            return mean_of(eta.swapaxes(1, -1), self.link).swapaxes(1, -1)
        return mean_of(eta, self.link)
