"""How good a contestant's answer is."""

import numpy as np
from scipy.sparse import issparse
from scipy.special import xlogy

from benchmarks.losses import LOSSES
from benchmarks.problem import Fits, Problem


def violation(problem: Problem, fits: Fits) -> float:
    """The worst breach of the optimality conditions, by the definition of `Sweep.optimality`.

    It is taken on centred features of unit variance, over the bias-only model's largest gradient.
    """
    rows = slice(None) if fits.rows is None else fits.rows
    X, Y, loss = problem.X[rows], problem.Y[rows], LOSSES[problem.loss]
    m, n = X.shape
    mean = X.mean(axis=0)
    if issparse(X):
        centred, left, sd = X, mean, np.sqrt((X * X).mean(axis=0) - mean**2)
    else:
        centred, left, sd = X - mean, 0 * mean, X.std(axis=0) * (np.ptp(X, axis=0) > 0)
    scale = np.where(sd > 0, sd, np.inf)[:, None]
    at_bias = centred.T @ loss.slope(loss.bias(Y), Y)[:, 0] / m

    if problem.loss == "squared" and m > n and not issparse(X):
        # Rows × λ × targets would not fit in memory.
        gradient = (centred.T @ centred / m) @ fits.coefs + at_bias
        bias_gradient = mean @ fits.coefs + fits.intercepts - Y.mean(axis=0)
    else:
        slopes = loss.slope(fits.eta(X), Y)
        bias_gradient = slopes.mean(axis=0)
        gradient = (centred.T @ slopes.reshape(m, -1) / m).reshape(n, *bias_gradient.shape)
        gradient = gradient.swapaxes(0, 1) - left[:, None] * bias_gradient[:, None]

    ratio = problem.l1_ratio
    strength = fits.lams / (m * (1 + ratio))
    breach = gradient + strength * (1 - ratio) * fits.coefs
    if ratio:
        breach = _least_subgradient(breach, fits.coefs, strength * ratio, problem.group_size)
    worst = np.maximum(np.abs(breach / scale).max(axis=1), np.abs(bias_gradient))
    # Classes share one problem, and each target is a problem of its own.
    reference = np.abs(at_bias / scale).max(axis=None if problem.loss == "softmax" else 0)
    return float((worst / reference).max())


def _least_subgradient(gradient, coefs, strength, size):
    """For strength·Σ√size·‖θ_group‖, which is the L1 penalty where groups have one column."""
    shape = (len(coefs), -1, size, coefs.shape[-1])
    g, theta, radius = gradient.reshape(shape), coefs.reshape(shape), strength[..., None]
    radius = radius * np.sqrt(size)
    g_norm, theta_norm = (np.linalg.norm(a, axis=2, keepdims=True) for a in (g, theta))
    at_zero = g * (1 - radius / np.maximum(g_norm, radius))
    elsewhere = g + radius * theta / np.where(theta_norm > 0, theta_norm, 1)
    return np.where(theta_norm > 0, elsewhere, at_zero).reshape(coefs.shape)


def mean_loss(loss: str, fits: Fits, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Each fit's mean loss on these rows."""
    return LOSSES[loss].value(fits.eta(X), Y).sum(axis=-1).mean(axis=0)


def deviance_share(problem: Problem, fit: Fits) -> float:
    """One fit's deviance on the test rows, over the bias-only model's: 0 is a perfect fit."""
    (X, y), loss = problem.test, LOSSES[problem.loss]
    Y = problem.outputs(y)
    perfect = np.mean(y - xlogy(y, y)) if problem.loss == "poisson" else 0
    bias_only = loss.value(loss.bias(problem.Y), Y).sum(axis=-1).mean()
    return (mean_loss(problem.loss, fit, X, Y).item() - perfect) / (bias_only - perfect)
