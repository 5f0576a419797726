"""Seeded random problems over the table of losses, penalties and options."""

from dataclasses import dataclass, replace

import numpy as np
from oracle import LOSSES, slopes, thetas, violation
from scipy.optimize import brentq
from scipy.special import expit

import jaxreg

PENALTIES = {"l2": 0, "l1": 1, "net": 0.3, "group": None}


@dataclass
class Case:
    X: np.ndarray
    y: np.ndarray
    loss: str
    penalty: str
    options: dict  # those that the oracle knows too
    groups: np.ndarray | None

    def __str__(self):
        shown = [
            name if np.ndim(value) else f"{name}={value}" for name, value in self.options.items()
        ]
        return f"{self.loss}, {self.penalty}, {self.X.shape}, {', '.join(shown)}"

    @property
    def arguments(self):
        ratio = PENALTIES[self.penalty]
        penalty = jaxreg.GroupLasso(self.groups) if ratio is None else jaxreg.ElasticNet(ratio)
        return {"loss": LOSSES[self.loss], "penalty": penalty, **self.options}

    def sweep(self, X=None, **more):
        return jaxreg.sweep(self.X if X is None else X, self.y, **self.arguments | more)

    def rows(self, rows):
        return replace(
            self, X=self.X[rows], y=self.y[rows], options=self._cut(rows, "weights", "offset")
        )

    def columns(self, columns):
        groups = None if self.groups is None else self.groups[columns]
        options = self._cut(columns, "penalty_factors")
        return replace(self, X=self.X[:, columns], groups=groups, options=options)

    def violations(self, fit):
        """At each λ, over the largest gradient at the bias-only model, as `optimality` is."""
        ratio, X, y = PENALTIES[self.penalty], self.X, self.y
        found = [
            violation(theta, X, y, lam, self.loss, ratio, self.groups, **self.options)
            for theta, lam in zip(thetas(fit), fit.lams, strict=True)
        ]
        plain = np.zeros_like(thetas(fit)[0])
        plain[0] = self._bias()
        unbounded = {name: value for name, value in self.options.items() if name != "bounds"}
        largest = violation(plain, X, y, 0, self.loss, **unbounded)
        # That gradient can vanish, and the rounding of the fit does not.
        size = np.sqrt(np.mean(slopes(self.loss, self._eta(plain[0]), y) ** 2))
        floor = abs(y).max() if self.loss in ("squared", "poisson", "tweedie") else 1
        return np.array(found) / max(largest, 1e-5 * size, 1e-7 * floor, 1e-300)

    def _bias(self):
        weights = self.options.get("weights", np.ones(len(self.y)))
        if not self.options.get("intercept", True):
            return 0
        if self.loss == "softmax":
            return np.log(np.bincount(self.y, weights))
        reach = 100 + 2 * abs(self.y).max() * (self.loss in ("squared", "huber"))
        return brentq(
            lambda bias: weights @ slopes(self.loss, self._eta(bias), self.y)[:, 0],
            -reach,
            reach,
            xtol=1e-300,
            disp=False,
        )

    def _eta(self, bias):
        return (
            bias + np.zeros((len(self.y), 1)) + np.reshape(self.options.get("offset", 0), (-1, 1))
        )

    def _cut(self, index, *names):
        return self.options | {
            name: self.options[name][index] for name in names if name in self.options
        }


def draw(rng, Z, loss, penalty, chance, informative=5, classes=3, group_size=2):
    """A y for the features Z, of about unit scale, and each option with that `chance`."""
    m, n = Z.shape
    eta = Z[:, :informative] @ rng.normal(size=min(n, informative))
    eta = np.clip((eta - eta.mean()) / (eta.std() or 1), -4, 4)
    y = {
        "logistic": lambda: 1.0 * (rng.random(m) < expit(2 * eta)),
        "softmax": lambda: (_logits(rng, Z, eta, classes) + rng.gumbel(size=(m, classes))).argmax(
            1
        ),
        "poisson": lambda: 1.0 * rng.poisson(np.exp(eta / 2 + 0.5)),
        "gamma": lambda: rng.gamma(3, np.exp(eta / 2) / 3),
        "tweedie": lambda: rng.gamma(rng.poisson(np.exp(eta / 2)), 1),
    }.get(loss, lambda: 2 + eta + rng.standard_t(5, size=m))()
    if loss == "softmax":
        y = np.unique(y, return_inverse=True)[1]
        loss, y = (loss, y) if y.max() > 1 else ("logistic", 1.0 * y)
    options = {
        "standardize": False,
        "intercept": False,
        "weights": rng.uniform(0.2, 3, m),
        "offset": rng.normal(size=m) / 2,
        "bounds": (0, np.inf),
        "penalty_factors": rng.uniform(0.3, 3, n).repeat(group_size)[:n],
    }
    options = {name: value for name, value in options.items() if rng.random() < chance}
    if loss == "softmax":
        options.pop("offset", None)
    groups = np.arange(n) // group_size if penalty == "group" else None
    return Case(Z, y, loss, penalty, options, groups)


def _logits(rng, Z, eta, classes):
    """Three classes lie along η, and each further one along a feature."""
    if classes == 3:
        return np.outer(eta, [-1, 0, 1])
    own = Z[:, rng.integers(Z.shape[1], size=classes - 3)]
    own = np.clip((own - own.mean(axis=0)) / (own.std() or 1), -3, 3)
    return np.column_stack([-eta, 0 * eta, eta, own])
