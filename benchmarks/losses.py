"""The losses in NumPy, so that no contestant marks its own work.

η is (rows, λ, outputs) and y is (rows, 1, outputs). Values drop the terms that are free of η.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, huber, log_softmax, logit, softmax

TWEEDIE_POWER = 1.5
HUBER_DELTA = 1.0


class Loss(NamedTuple):
    value: Callable
    slope: Callable  # in η
    bias: Callable  # the bias-only model's η, from y


def _log_mean(y):
    return np.log(y.mean(axis=0))


def _huber_slope(eta, y):
    return np.clip(eta - y, -HUBER_DELTA, HUBER_DELTA)


LOSSES = {
    "squared": Loss(
        lambda eta, y: (eta - y) ** 2 / 2, lambda eta, y: eta - y, lambda y: y.mean(axis=0)
    ),
    "logistic": Loss(
        lambda eta, y: np.logaddexp(0, eta) - y * eta,
        lambda eta, y: expit(eta) - y,
        lambda y: logit(y.mean(axis=0)),
    ),
    "softmax": Loss(
        lambda eta, y: -y * log_softmax(eta, axis=-1),
        lambda eta, y: softmax(eta, axis=-1) - y,
        _log_mean,
    ),
    "poisson": Loss(
        lambda eta, y: np.exp(eta) - y * eta, lambda eta, y: np.exp(eta) - y, _log_mean
    ),
    "gamma": Loss(
        lambda eta, y: y * np.exp(-eta) + eta, lambda eta, y: 1 - y * np.exp(-eta), _log_mean
    ),
    "tweedie": Loss(
        lambda eta, y, p=TWEEDIE_POWER: (
            np.exp((2 - p) * eta) / (2 - p) - y * np.exp((1 - p) * eta) / (1 - p)
        ),
        lambda eta, y: (np.exp(eta) - y) * np.exp((1 - TWEEDIE_POWER) * eta),
        _log_mean,
    ),
    "huber": Loss(
        lambda eta, y: huber(HUBER_DELTA, eta - y),
        _huber_slope,
        lambda y: brentq(lambda bias: _huber_slope(bias, y).sum(), y.min(), y.max()),
    ),
}
