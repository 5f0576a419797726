"""pybiglasso, for the logistic lasso."""

from dataclasses import replace

import numpy as np
from pybiglasso import biglasso

from benchmarks.contestants.folds import cross_validate
from benchmarks.problem import Fits


def default(problem):
    return cross_validate(_path, replace(problem, X=np.asfortranarray(problem.X)))


def _path(problem, rows):
    X = problem.X.T[:, rows].copy().T  # whole columns, which it reads faster than scattered rows
    scale = X.std(axis=0)
    path = biglasso(
        X,
        problem.y[rows],
        lambdas=problem.alphas,
        penalty_factor=1 / np.where(scale > 0, scale, 1),  # undoes its standardising
        stop_on_saturation=False,
        n_threads=1,
    )
    return Fits(problem.lams_of(path.lambdas), path.intercept, path.coef.toarray().T)
