"""Ridge by hand: as most people write it, and as an expert would."""

import numpy as np

from benchmarks.accuracy import mean_loss
from benchmarks.problem import Fits


def loop(problem):
    """One normal equation for each fold and λ, timed on two λ."""
    lams = problem.lams[::50]
    design = np.column_stack([np.ones(len(problem.X)), problem.X])
    D0 = np.diag(np.arange(design.shape[1]) > 0)

    def path(rows):
        A, y = design[rows], problem.y[rows]
        thetas = np.array([np.linalg.solve(A.T @ A + lam * D0, A.T @ y) for lam in lams])
        return Fits(lams, thetas[:, 0], thetas[:, 1:], share=len(lams) / len(problem.lams))

    def call():
        for train, validation in problem.splits:
            mean_loss("squared", path(train), problem.X[validation], problem.Y[validation])
        return path(slice(None))

    return call


def tuned(problem):
    """Each fold's moments once, one `eigh` for each fit, and held-out losses from the moments."""
    Y, lams = problem.Y[:, 0], problem.lams

    def moments(rows):
        X, y = problem.X[rows], Y[rows]
        return len(X), X.sum(axis=0), y.sum(axis=0), X.T @ X, X.T @ y

    def path(m, x_sum, y_sum, XX, Xy):
        values, V = np.linalg.eigh(XX - np.outer(x_sum, x_sum) / m)
        rotated = V.T @ (Xy - np.outer(x_sum, y_sum) / m)
        coefs = np.tensordot(V, rotated[:, None] / (values[:, None] + lams)[..., None], 1)
        return (y_sum - np.tensordot(x_sum, coefs, 1)) / m, coefs

    def squared_error(bias, coefs, m, x_sum, y_sum, XX, Xy):  # less Σy², which no λ changes
        quadratic = np.einsum("nlk,nlk->lk", coefs, np.tensordot(XX, coefs, 1) - 2 * Xy[:, None])
        return quadratic + bias * (m * bias + 2 * np.tensordot(x_sum, coefs, 1) - 2 * y_sum)

    def call():
        folds = [moments(validation) for _, validation in problem.splits]
        total = [sum(parts) for parts in zip(*folds, strict=True)]
        for fold in folds:
            squared_error(*path(*(a - b for a, b in zip(total, fold, strict=True))), *fold)
        intercepts, coefs = path(*total)
        return Fits(lams, intercepts, coefs.swapaxes(0, 1))

    return call


def kernel(problem):
    """Leave-one-out on wide data, from one `eigh` of the centred kernel."""
    X, y, lams = problem.X, problem.y, problem.lams

    def call():
        K = X @ X.T
        means = K.mean(axis=0)
        values, V = np.linalg.eigh(K - means - means[:, None] + means.mean())
        values, V = values[1:], V[:, 1:]  # the constant vector belongs to the bias
        shrink = 1 / (values[:, None] + lams)
        duals = V @ (shrink * (y @ V)[:, None])
        np.mean((duals / (V**2 @ shrink)) ** 2, axis=0)
        coefs = duals.T @ X
        return Fits(lams, y.mean() - means @ duals, coefs)

    return call
