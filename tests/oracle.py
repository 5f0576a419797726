"""Data and checks written in NumPy alone, from the mathematics rather than from the library."""

import numpy as np
from scipy.special import expit, softmax

import jaxreg

# Data A of the worked examples: ridge at λ = 1 gives θ = 7/6 and a bias of 5/4.
A = np.array([[0.0], [1], [2], [3]])
A_Y = np.array([1.0, 3, 2, 6])

LOSSES = {
    "squared": "squared",
    "logistic": "logistic",
    "softmax": "logistic",
    "poisson": "poisson",
    "gamma": "gamma",
    "tweedie": jaxreg.Tweedie(1.5),
    "huber": jaxreg.Huber(0.7),
}


def make(loss="squared", m=60, n=8, seed=0):
    """Correlated features of unlike scales and origins, and a y that suits the loss."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(m, n)) + 0.6 * rng.normal(size=(m, 1))
    eta = Z[:, :3] @ np.array([0.9, -0.7, 0.4])[:n]
    y = {
        "logistic": lambda: 1.0 * (rng.random(m) < expit(1.5 * eta)),
        "softmax": lambda: (np.outer(eta, [-1, 0, 1]) + rng.gumbel(size=(m, 3))).argmax(axis=1),
        "poisson": lambda: 1.0 * rng.poisson(np.exp(0.6 * eta + 0.5)),
        "gamma": lambda: rng.gamma(3, np.exp(0.5 * eta) / 3),
        "tweedie": lambda: rng.gamma(rng.poisson(np.exp(0.5 * eta)) + 1e-300, 1),
    }.get(loss, lambda: 2 + eta + rng.standard_t(5, size=m))()
    return Z * rng.uniform(0.5, 3, n) + rng.normal(size=n), y


def make_sparse(loss="squared", m=200, n=12, seed=0):
    """Mostly zeros, but for one full column far from zero and one that is all zeros."""
    X, y = make(loss, m, n, seed)
    X[:, 3:] *= np.random.default_rng(seed).random((m, n - 3)) < 0.1
    X[:, 0] *= X[:, 0] > X[:, 0].mean()
    X[:, 1] += 1e5
    X[:, -1] = 0
    return X, y


def slopes(loss, eta, y):
    """Each row's derivative in η, for η and the result of shape (m, outputs)."""
    if loss == "softmax":
        return softmax(eta, axis=1) - np.eye(eta.shape[1])[y.astype(int)]
    y = y.reshape(len(y), -1)
    power = {"poisson": 1, "gamma": 2, "tweedie": 1.5}.get(loss)
    if power:
        return (np.exp(eta) - y) * np.exp((1 - power) * eta)
    if loss == "huber":
        return np.clip(eta - y, -0.7, 0.7)
    return (expit(eta) if loss == "logistic" else eta) - y


def violation(
    theta,
    X,
    y,
    lam,
    loss="squared",
    l1_ratio=0.0,
    groups=None,
    weights=None,
    offset=0.0,
    penalty_factors=1.0,
    bounds=(-np.inf, np.inf),
    standardize=True,
    intercept=True,
):
    """The largest violation of the optimality conditions, on features of unit variance."""
    weights = np.ones(len(X)) if weights is None else weights
    m, theta = weights.sum(), theta.reshape(len(theta), -1)
    mean = weights @ X / m
    sd = np.sqrt(weights @ (X - mean) ** 2 / m)
    sd *= np.ptp(X[weights > 0], axis=0) > 1e-14 * abs(mean)
    size = sd if intercept else np.hypot(sd, mean)  # without a bias nothing is centred
    scale = np.where(sd > 0, sd, np.where(size > 0, size, 1))[:, None] if standardize else 1.0
    sd = np.where(size > 0, size, np.inf)[:, None]
    pulls = slopes(loss, theta[0] + X @ theta[1:] + np.reshape(offset, (-1, 1)), y)
    pulls *= weights[:, None] / m
    g, z = (X - mean * intercept).T @ pulls / scale, theta[1:] * scale
    strength = lam / (2 * m) * np.broadcast_to(penalty_factors, X.shape[1])[:, None]
    lower, upper = (np.broadcast_to(bound, X.shape[1])[:, None] for bound in bounds)
    at_lower, at_upper = (
        np.isclose(theta[1:], lower, 1e-12, 0),
        np.isclose(theta[1:], upper, 1e-12, 0),
    )
    assert ((theta[1:] >= lower) | at_lower).all()
    assert ((theta[1:] <= upper) | at_upper).all()

    def feasible(g):
        return np.where((at_lower & (g > 0)) | (at_upper & (g < 0)), 0, g)

    if groups is None:
        l1, l2 = (
            strength * 2 * l1_ratio / (1 + l1_ratio),
            strength * (1 - l1_ratio) / (1 + l1_ratio),
        )
        g = g + 2 * l2 * z
        residual = feasible(np.where(z == 0, g - np.clip(g, -l1, l1), g + l1 * np.sign(z)))
    else:
        residual = np.zeros_like(g)
        for group in np.unique(groups):
            own = groups == group
            hold, norm = strength[own][0] * own.sum() ** 0.5, np.linalg.norm(z[own])
            if norm:
                residual[own] = feasible(g + hold * z / norm)[own]
            else:
                free = feasible(g)[own]
                residual[own] = free * np.maximum(1 - hold / (np.linalg.norm(free) + 1e-300), 0)
    return max(abs(residual * scale / sd).max(), intercept * abs(pulls.sum(axis=0)).max())


def thetas(fit):
    """The path with the bias first."""
    return np.concatenate([fit.intercepts[:, None], fit.coefs], axis=1)


def ridge(X, y, lam, weights=None, standardize=False, intercept=True, penalty_factors=1.0):
    """θ by least squares on the rows and one more row per feature."""
    weights = np.ones(len(X)) if weights is None else weights
    mean = np.average(X, 0, weights)
    scale = np.average((X - mean) ** 2, 0, weights) ** 0.5 if standardize else np.ones(X.shape[1])
    centre, level = mean * intercept, np.average(y, 0, weights) * intercept
    rows = np.vstack(
        [
            ((X - centre).T * weights**0.5).T / scale,
            np.diag(np.sqrt(lam * penalty_factors * np.ones(X.shape[1]))),
        ]
    )
    right = np.concatenate([((y - level).T * weights**0.5).T, np.zeros((X.shape[1], *y.shape[1:]))])
    coefs = (np.linalg.lstsq(rows, right, rcond=1e-12)[0].T / scale).T
    return np.concatenate([[level - centre @ coefs], coefs])


def predict(theta, X):
    return theta[0] + X @ theta[1:]
