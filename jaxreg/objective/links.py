"""Links: from the linear predictor η to the mean of y, and back."""

from jaxreg.objective.arrays import Array, namespace

LINKS = ("identity", "log", "logit", "softmax")


def mean_of(eta: Array, link: str) -> Array:
    """The mean of y. For "softmax" the last axis holds the classes."""
    xp = namespace(eta)
    if link == "log":
        return xp.exp(eta)
    if link == "logit":
        return xp.exp(-xp.logaddexp(0, -eta))
    if link == "softmax":
        odds = xp.exp(eta - eta.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)
    return eta


def predictor_of(mean: Array, link: str) -> Array:
    """The inverse of `mean_of`, kept finite where the mean lies on the edge of its range."""
    if link == "identity":
        return mean
    xp = namespace(mean)
    eta = xp.log(xp.maximum(mean, 1e-30))
    if link == "logit":
        return eta - xp.log(xp.maximum(1 - mean, 1e-30))
    return eta - eta.mean(axis=-1, keepdims=True) if link == "softmax" else eta
