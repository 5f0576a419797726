"""A penalty as the solvers see it: bound to n features, with its factors, bounds and strength.

θ is (outputs, n) and holds no bias. Methods run traced, and those that are needed between
compiled blocks also run on NumPy arrays with leading axes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from jaxreg.objective.arrays import Array, divide, lift, like, namespace, safe_sqrt


class Bending(NamedTuple):
    """A penalty's Hessian on θ's face: diag(across), less across·u·uᵀ for each group's u."""

    across: Array
    along: Array = None  # the unit vectors u, side by side
    groups: Array = None

    def times(self, move: Array) -> Array:
        if self.along is None:
            return self.across * move
        return self.across * (move - self.along * group_sums(self.along * move, self.groups))

    @property
    def diagonal(self) -> Array:
        return self.across if self.along is None else self.across * (1 - self.along**2)


def group_sums(entries: Array, groups: Array) -> Array:
    """The sum over each feature's group and all outputs: (…, 1, n)."""
    entries = entries.sum(axis=-2, keepdims=True)
    if namespace(entries, groups) is jnp:
        return jnp.zeros_like(entries).at[..., groups].add(entries)[..., groups]
    if entries.size > len(groups):
        groups = (np.arange(0, entries.size, len(groups))[:, None] + groups).ravel()
    return np.bincount(groups, entries.ravel())[groups].reshape(entries.shape)


@dataclass(frozen=True)
class Regulariser:
    """strength·R(θ) on the box lower ≤ θ ≤ upper, where strength is λ/2m."""

    strength: Array
    factors: Array
    lower: Array
    upper: Array

    entrywise: ClassVar[bool] = False  # the active-set method applies
    selects: ClassVar[bool] = True  # it can be solved on some columns with the rest at zero

    @property
    def smooth(self) -> bool:
        """Whether Newton's method applies as it stands."""
        return False

    @property
    def sparse(self) -> bool:
        """Whether a large enough λ may give exact zeros."""
        return not self.smooth

    @property
    def ridge(self) -> bool:
        return self.entrywise and self.smooth

    @property
    def excluded(self) -> Array:
        return (self.lower == 0) & (self.upper == 0)

    @property
    def lasso(self) -> bool:
        """Whether it is L1 with no L2 share."""
        return False

    def value(self, theta: Array) -> Array:
        raise NotImplementedError

    def prox(self, theta: Array, step: Array) -> Array:
        """The u that minimises ‖u − θ‖²/2·step + value(u), for steps from `pool` if traced."""
        raise NotImplementedError

    def residual(self, theta: Array, gradient: Array, variance: Array) -> Array:
        """The subgradient of least norm of J, given J₀'s gradient: zero at the optimum only."""
        raise NotImplementedError

    def hessian(self, theta: Array) -> Array:
        """Of `value` where it is smooth, as a square matrix over θ's entries."""
        return like(theta, _hessian(self, theta)).reshape(theta.size, theta.size)

    def pull(self, gradient: Array) -> Array:
        """For each feature, the multiple of this strength that holds it at zero."""
        raise NotImplementedError

    def pool(self, curvature: Array) -> Array:
        """Raise each feature's curvature to the largest that shares a proximal step with it."""
        return curvature

    def bending(self, theta: Array) -> Bending:
        raise NotImplementedError

    def inside(self, theta: Array) -> Array:
        """Which entries are on no kink and no bound."""
        return (self.lower < theta) & (theta < self.upper) & ~self._across_kinks(theta, theta)

    def stop_at_kinks(self, theta: Array, trial: Array) -> Array:
        """`trial`, but at zero or a bound wherever the way there from θ passes one."""
        return self.clip(np.where(self._across_kinks(theta, trial), 0, trial))

    def _across_kinks(self, theta: Array, trial: Array) -> Array:
        raise NotImplementedError

    def at(self, strength: Array, scale: Array, alive: Array) -> Self:
        """For one fit, whose coefficients are the user's times `scale`; the rest stay put."""
        xp = namespace(scale, alive, self.lower)
        # An infinite bound stays out of the product, where it would spoil the derivative.
        lower, upper = (
            xp.where(xp.isinf(bound), bound, xp.where(xp.isinf(bound), 0, bound) * scale)
            for bound in (self.lower, self.upper)
        )
        rest = xp.clip(0, lower, upper)
        lower, upper = xp.where(alive, lower, rest), xp.where(alive, upper, rest)
        return replace(self, strength=strength, lower=lower, upper=upper)

    def with_variances(self, variances: Array) -> Self:
        """For features that are not all scaled to unit variance."""
        return self

    def take(self, columns: Array) -> Self:
        """The same penalty on these columns."""
        return replace(
            self,
            factors=self.factors[columns],
            lower=self.lower[..., columns],
            upper=self.upper[..., columns],
        )

    def padded(self, size: int) -> Self:
        """With columns added, held at zero, so that nearby shapes share compiled code."""
        extra = np.zeros(size - len(self.factors))
        return replace(
            self,
            factors=np.concatenate([self.factors, extra + 1]),
            lower=np.concatenate([self.lower, extra]),
            upper=np.concatenate([self.upper, extra]),
        )

    def clip(self, theta: Array) -> Array:
        return namespace(theta, self.lower).clip(theta, self.lower, self.upper)

    def on_face(self, exact: Array, nearby: Array) -> Array:
        """`nearby`, but on the same side of every kink and bound as `exact`."""
        held = (exact * nearby <= 0) | (exact <= self.lower) | (exact >= self.upper)
        return self.clip(namespace(exact).where(held, exact, nearby))

    def centred(self, theta: Array) -> Array:
        """For softmax: remove the shift common to all classes wherever nothing else fixes it."""
        loose = (self.strength * self.factors == 0) | self.ridge
        loose &= (self.lower == -np.inf) & (self.upper == np.inf)
        return theta - loose * theta.mean(axis=-2, keepdims=True)

    def feasible(self, theta: Array, slope: Array) -> Array:
        """Drop the slopes that push against a bound. With none, `slope` itself may come back."""
        xp = namespace(theta, slope, self.lower)
        low, high = theta <= self.lower, theta >= self.upper
        if xp is np and not (low | high).any():
            return slope
        return xp.where((low & (slope > 0)) | (high & (slope < 0)), 0, slope)


@jax.jit
def _hessian(reg: Regulariser, theta: Array) -> Array:
    return jax.hessian(reg.value)(theta)


def _ratio(force: Array, hold: Array) -> Array:
    return namespace(force, hold).where((hold == 0) & (force > 0), np.inf, divide(force, hold))


@register_dataclass
@dataclass(frozen=True)
class Entrywise(Regulariser):
    """R = Σ factorⱼ·(absolute·|θⱼ| + square·θⱼ²): ridge, lasso and the elastic net."""

    absolute: Array
    square: Array
    kinked: bool = field(metadata={"static": True})  # by an L1 share or by bounds
    entrywise = True

    @property
    def smooth(self) -> bool:
        return not self.kinked

    @property
    def sparse(self) -> bool:
        return self.absolute > 0

    @property
    def lasso(self) -> bool:
        return not self.square

    @property
    def l1(self) -> Array:
        return self.strength * self.absolute * self.factors

    @property
    def l2(self) -> Array:
        """The penalty's curvature."""
        return 2 * self.strength * self.square * self.factors

    def value(self, theta: Array) -> Array:
        return (self.l1 * abs(theta) + self.l2 / 2 * theta**2).sum(axis=(-2, -1))

    def prox(self, theta: Array, step: Array) -> Array:
        # Unlike sign·max(|θ| − t, 0), this keeps the derivative 1 at θ = 0 for a free feature.
        threshold = step * self.l1
        xp = namespace(theta, threshold)
        shrunk = xp.where(abs(theta) >= threshold, theta - xp.sign(theta) * threshold, 0)
        return _clip(shrunk / (1 + step * self.l2), self.lower, self.upper)

    def residual(self, theta: Array, gradient: Array, variance: Array) -> Array:
        xp = namespace(theta, gradient)
        slope = gradient + self.l2 * theta
        if self.kinked:
            l1 = self.l1
            slope = slope + xp.where(theta == 0, xp.clip(-slope, -l1, l1), l1 * xp.sign(theta))
        return self.feasible(theta, slope)

    def hessian(self, theta: Array) -> Array:
        xp = namespace(theta, self.l2)
        return xp.diag(xp.broadcast_to(self.l2, theta.shape).ravel())

    def bending(self, theta: Array) -> Bending:
        return Bending(self.l2)

    def pull(self, gradient: Array) -> Array:
        return _ratio(abs(gradient), self.l1).max(axis=-2, keepdims=True)

    def _across_kinks(self, theta: Array, trial: Array) -> Array:
        return (theta * trial <= 0) & (self.l1 > 0)


def _clip(theta: Array, lower: Array, upper: Array) -> Array:
    """Clip, with derivative 0 on a bound where `jnp.clip` has ½."""
    xp = namespace(theta, lower, upper)
    return xp.where(theta <= lower, lower, xp.where(theta >= upper, upper, theta))


@register_dataclass
@dataclass(frozen=True)
class Grouped(Regulariser):
    """R = Σ factor·√size·‖θ‖ over groups of features. Its only bounds are on the sign."""

    groups: Array  # each feature's group, numbered below n
    sizes: Array  # of each feature's group: its features, or their total variance

    @property
    def thresholds(self) -> Array:
        return self.strength * self.factors * safe_sqrt(self.sizes)

    def _sums(self, entries: Array) -> Array:
        return group_sums(entries, self.groups)

    def _norms(self, theta: Array) -> Array:
        return safe_sqrt(self._sums(theta**2))

    def value(self, theta: Array) -> Array:
        return (self.thresholds * divide(theta**2, self._norms(theta))).sum(axis=(-2, -1))

    def prox(self, theta: Array, step: Array) -> Array:
        theta = _clip(theta, self.lower, self.upper)
        norms, threshold = self._norms(theta), step * self.thresholds
        if namespace(theta, threshold) is jnp:
            return theta * jnp.where(norms >= threshold, 1 - divide(threshold, norms), 0)
        # Steps may differ within a group here. Its new norm t solves ‖θ/(t + threshold)‖ = 1,
        # and Newton's method on the reciprocal climbs to that from 0, at once if they are equal.
        norms, threshold = np.zeros_like(norms), np.maximum(threshold, 1e-30 * norms + 1e-300)
        for _ in range(40):
            squares = (theta / (norms + threshold)) ** 2
            total = self._sums(squares)
            if total.max() < 1 + 1e-14:
                break
            slope = self._sums(squares / (norms + threshold)) + 1e-300
            norms += np.maximum(total**0.5 - 1, 0) * (total / slope)
        return theta * (norms / (norms + threshold))

    def residual(self, theta: Array, gradient: Array, variance: Array) -> Array:
        xp = namespace(theta, gradient)
        norms = self._norms(theta)
        slope = self.feasible(theta, gradient + self.thresholds * divide(theta, norms))
        excess = xp.maximum(1 - divide(self.thresholds, self._norms(slope)), 0)
        return slope * xp.where(norms > 0, 1, excess)

    def pull(self, gradient: Array) -> Array:
        return _ratio(self._norms(gradient), self.thresholds)

    def on_face(self, exact: Array, nearby: Array) -> Array:
        held = (exact == 0) | (self._norms(nearby - exact) > self._norms(exact) / 2)
        return self.clip(namespace(exact).where(held, exact, nearby))

    def pool(self, curvature: Array) -> Array:
        return jnp.zeros_like(curvature).at[self.groups].max(curvature)[self.groups]

    def bending(self, theta: Array) -> Bending:
        """A norm curves across its own direction only."""
        norms = self._norms(theta)
        return Bending(divide(self.thresholds, norms), divide(theta, norms), self.groups)

    def _across_kinks(self, theta: Array, trial: Array) -> Array:
        return (self._sums(theta * trial) <= 0) & (self.thresholds > 0)

    def with_variances(self, variances: Array) -> Self:
        return replace(self, sizes=self._sums(variances[None])[0])

    def take(self, columns: Array) -> Self:
        groups = np.unique(self.groups[columns], return_inverse=True)[1]
        return replace(super().take(columns), groups=groups, sizes=self.sizes[columns])

    def padded(self, size: int) -> Self:
        extra = np.arange(len(self.groups), size)
        groups, sizes = np.append(self.groups, extra), np.append(self.sizes, np.ones(len(extra)))
        return replace(super().padded(size), groups=groups, sizes=sizes)


@register_dataclass
@dataclass(frozen=True)
class Custom(Regulariser):
    """A user's R, smooth or given with its proximal map."""

    function: Callable[[Array], Array] = field(metadata={"static": True})
    proximal: Callable[[Array, Array], Array] | None = field(metadata={"static": True})
    n: int = field(metadata={"static": True})  # the columns beyond are padding
    selects = False

    @property
    def smooth(self) -> bool:
        return self.proximal is None

    def at(self, strength: Array, scale: Array, alive: Array) -> Self:
        # A penalty that ties features together gives even a constant column a coefficient.
        edge = namespace(scale).full_like(scale, np.inf)
        return replace(self, strength=strength, lower=-edge, upper=edge)

    def _as_given(self, theta: Array) -> Array:
        return theta[0, : self.n] if len(theta) == 1 else theta[:, : self.n].T

    def value(self, theta: Array) -> Array:
        return like(theta, self._value(theta))

    def prox(self, theta: Array, step: Array) -> Array:
        assert self.proximal is not None
        moved = self.proximal(self._as_given(theta), jnp.min(step * self.strength))
        return jnp.zeros_like(theta).at[:, : self.n].set(moved.T)

    def residual(self, theta: Array, gradient: Array, variance: Array) -> Array:
        return like(theta, self._residual(theta, gradient, variance))

    @jax.jit
    def _value(self, theta: Array) -> Array:
        each = jnp.vectorize(
            lambda theta: self.function(self._as_given(theta)), signature="(k,n)->()"
        )
        return (self.strength * lift(each(theta)))[..., 0, 0]

    @jax.jit
    def _residual(self, theta: Array, gradient: Array, variance: Array) -> Array:
        if self.smooth:
            return gradient + jax.grad(lambda theta: self._value(theta).sum())(theta)
        largest = variance.max(axis=-1, keepdims=True)
        step = 1 / jnp.where(largest > 0, largest, 1)
        prox = jnp.vectorize(replace(self, strength=1.0).prox, signature="(k,n),(k,n)->(k,n)")
        steps = jnp.broadcast_to(step * self.strength, theta.shape)
        return (theta - prox(theta - step * gradient, steps)) / step

    def pull(self, gradient: Array) -> Array:
        shape = (1, gradient.shape[-1])
        if self.smooth:
            return jnp.full(shape, np.inf, gradient.dtype)

        def zeroes(multiple: Array) -> Array:
            return (self.prox(-gradient, multiple) == 0).all()

        def halve(_: Array, bracket: Array) -> Array:
            middle = bracket.mean()
            return bracket.at[zeroes(jnp.exp(middle)).astype(int)].set(middle)

        bracket = jnp.log(divide(abs(gradient).max(), self.strength)) + jnp.array([-20, 20])
        found = jnp.exp(jax.lax.fori_loop(0, 40, halve, bracket)[1])
        return jnp.full(shape, jnp.where(zeroes(found), found, np.inf))

    def pool(self, curvature: Array) -> Array:
        return jnp.full_like(curvature, curvature[: self.n].max())
