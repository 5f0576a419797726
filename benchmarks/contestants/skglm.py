"""skglm, for the group lasso and the Huber lasso. Each λ starts from the fit before it."""

import numpy as np
from skglm.datafits import Huber, QuadraticGroup
from skglm.penalties import L1, WeightedGroupL2
from skglm.solvers import AndersonCD, GroupBCD
from skglm.utils.data import grp_converter

from benchmarks.contestants.folds import cross_validate
from benchmarks.losses import HUBER_DELTA
from benchmarks.problem import Fits


def default(problem):
    path = _huber_path if problem.loss == "huber" else _group_path
    return cross_validate(path, problem, prefer="processes")  # its loops hold the GIL


def _huber_path(problem, rows):
    X, y = np.asfortranarray(problem.X[rows]), problem.y[rows]
    solver = AndersonCD(fit_intercept=True, warm_start=True)
    return _path(problem, X, y, solver, Huber(HUBER_DELTA), L1)


def _group_path(problem, rows):
    X, y = np.asfortranarray(problem.X[rows]), problem.y[rows]
    columns, starts = grp_converter(problem.group_size, X.shape[1])
    weights = np.sqrt(np.diff(starts))

    def penalty(alpha):
        return WeightedGroupL2(alpha, weights, starts, columns)

    solver = GroupBCD(fit_intercept=True, warm_start=True)
    return _path(problem, X, y, solver, QuadraticGroup(starts, columns), penalty)


def _path(problem, X, y, solver, datafit, penalty):
    theta, eta = np.zeros(X.shape[1] + 1), np.zeros(len(X))  # updated in place, bias last
    thetas = np.array(
        [solver.solve(X, y, datafit, penalty(a), theta, eta)[0].copy() for a in problem.alphas]
    )
    return Fits(problem.lams_of(problem.alphas), thetas[:, -1], thetas[:, :-1])
