"""Each fit's affine map from the user's features to those that the penalty sees."""

from typing import NamedTuple

from jaxreg.matrix.moments import Moments
from jaxreg.objective.arrays import Array, divide, dot, namespace, safe_sqrt
from jaxreg.objective.losses import AbstractLoss
from jaxreg.objective.regularisers import Regulariser


class Scaling(NamedTuple):
    """z = (x − centre)·gain. Solvers work on z, and its coefficients are the user's × scale."""

    centre: Array
    scale: Array
    alive: Array  # False for constant and excluded columns
    spread: Array  # the root mean square of z, which conditioning and the certificate divide by

    @property
    def gain(self) -> Array:
        return self.alive / self.scale

    def take(self, columns: Array) -> "Scaling":
        return Scaling(*(part[columns] for part in self))

    def to_user(self, theta: Array, bias: Array) -> tuple[Array, Array]:
        """Coefficients and intercepts in the user's units."""
        coefs = theta / self.scale
        return coefs, bias - dot(coefs, self.centre)

    def reported(self, theta: Array, reg: Regulariser, loss: AbstractLoss) -> tuple[Array, Array]:
        """The same for θ (…, outputs, 1 + n), without any shift that softmax cannot see."""
        softmax, coefs = loss.link == "softmax", theta[..., 1:]
        coefs, bias = self.to_user(reg.centred(coefs) if softmax else coefs, theta[..., 0])
        return coefs, bias - softmax * bias.mean(axis=-1, keepdims=True)

    def from_user(self, coefs: Array, intercepts: Array) -> Array:
        """θ (outputs, 1 + n), bias first."""
        bias = intercepts + dot(coefs, self.centre)
        return namespace(coefs).column_stack([bias, coefs * self.scale])


def scaling_of(
    moments: Moments, allowed: Array, stand_ins: Array, *, standardize: bool, intercept: bool
) -> Scaling:
    """`stand_ins` are those of `Features`, or None."""
    xp = namespace(moments.xx, allowed)
    mean, variance = moments.x_mean, moments.x_squares / moments.weight
    sd = safe_sqrt(variance)
    varies = sd > 2 * xp.finfo(sd.dtype).eps * abs(mean)  # more than the values' own rounding
    # Without a bias nothing is centred, and a constant column is a feature like any other.
    size = xp.where(varies, sd, 0) if intercept else safe_sqrt(variance + mean**2)
    alive = allowed & (size > 0)
    scale = xp.where(varies, sd, size)
    if stand_ins is not None:
        sizes = xp.append(safe_sqrt(variance + mean**2), 1)
        scale = xp.where(stand_ins == xp.arange(len(mean)), scale, sizes[stand_ins])
    scale = xp.where(alive & standardize, scale, 1)
    return Scaling(mean * intercept, scale, alive, divide(size * alive, scale))


def variances_of(moments: Moments, scaling: Scaling, stand_ins: Array) -> Array:
    """What each feature adds to its group's size: 1, or its variance as z if it has a stand-in."""
    xp = namespace(moments.xx, stand_ins)
    variances = moments.x_squares / moments.weight / scaling.scale**2
    return xp.where(stand_ins == xp.arange(len(variances)), 1, variances)
