"""Residuals and gradients of least squares in about twice the working precision."""

import numpy as np


def exact_gradient(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, theta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[1 X]ᵀ·w·(Xθ − y) as a value and the part that rounding it left out."""
    X = np.column_stack([np.ones(len(X)), X])
    high, low = _product(X, theta)
    residual, error = total(np.column_stack([high, -y]).T, low.sum(axis=1))
    residual, rest = _product(residual, weights)
    high, low = _product(X, residual[:, None])
    return total(high, low.sum(axis=0) + (rest + error * weights) @ X)


def total(terms: np.ndarray, small: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sum of `terms` over the first axis, plus `small`, as a value and a remainder."""
    # Rounded to a coarse enough grid, the terms add up exactly (Rump, Ogita and Oishi, 2008).
    grid = np.ldexp(1.0, np.frexp(abs(terms).sum(axis=0))[1] + 1)
    coarse = (grid + terms) - grid
    high, low = coarse.sum(axis=0), (terms - coarse).sum(axis=0) + small
    value = high + low
    return value, (high - value) + low


def _product(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """a·b and its rounding error (Dekker, 1971)."""
    (a1, a2), (b1, b2), product = _halves(a), _halves(b), a * b
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def _halves(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shifted = a * (2**27 + 1)
    high = shifted - (shifted - a)
    return high, a - high
