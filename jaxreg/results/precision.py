"""Whether a traced prediction, which has JAX's precision, can be trusted in float32."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxreg.objective.arrays import Array

ROUNDOFF = np.finfo(np.float32).eps / 2
NEGLIGIBLE = 1e-3  # of a fit's own error
FINEST = 1e-5  # of η's spread: what even a perfect fit may lose, or float32 would serve none
ADVICE = 'enable float64, with jax.config.update("jax_enable_x64", True), or predict outside jit'


class Precision(NamedTuple):
    """What a model remembers of its data's sizes."""

    magnitudes: np.ndarray  # (n,) each feature's root mean square
    tolerance: np.ndarray  # the error in η that would matter, for each of any targets


def tolerance_of(unit: np.ndarray, loss: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """From η's unit, and the training losses of the fit and of the bias alone."""
    unexplained = np.clip(loss / np.where(baseline > 0, baseline, 1), 0, 1) ** 0.5
    return unit * np.maximum(NEGLIGIBLE * unexplained, FINEST)


def refuse_float32(theta: np.ndarray, precision: Precision) -> None:
    """Rounding is relative to the terms of η, which may be far larger than their sum."""
    error = ROUNDOFF * (abs(theta[0]) + np.tensordot(precision.magnitudes, abs(theta[1:]), 1))
    if (error > precision.tolerance).any():
        raise ValueError(
            f"in float32 this model's linear predictor would be off by up to {error.max():.2g}, "
            f"because its terms are so large: {ADVICE}"
        )


def refuse_rounded(title: str, numbers: np.ndarray) -> None:
    """Labels and levels must survive float32 as themselves."""
    whole = numbers[numbers % 1 == 0]
    if (rounded := whole[whole.astype(np.float32) != whole]).size:
        raise ValueError(f"float32 cannot hold {title} {rounded[0]:.0f}: {ADVICE}")


def without_cancelled(eta: Array, bias: np.ndarray, terms: Array) -> Array:
    """For a model that has no `Precision`: NaN where the size of its `terms` has swamped η."""
    size = jnp.nanmax(abs(eta), axis=0, initial=1)
    return jnp.where(ROUNDOFF * (abs(bias) + terms) > NEGLIGIBLE * size, jnp.nan, eta)
