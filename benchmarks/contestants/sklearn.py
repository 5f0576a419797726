"""scikit-learn. Its CV estimators refit only the chosen λ on all rows, which is less work."""

import warnings
from functools import partial

import numpy as np
from sklearn import linear_model as lm
from sklearn.exceptions import ConvergenceWarning

from benchmarks.contestants.folds import cross_validate
from benchmarks.losses import TWEEDIE_POWER
from benchmarks.problem import Fits

warnings.simplefilter("ignore", ConvergenceWarning)  # the violation tells

GLMS = {
    "poisson": lm.PoissonRegressor,
    "gamma": lm.GammaRegressor,
    "tweedie": partial(lm.TweedieRegressor, power=TWEEDIE_POWER),
}


def default(problem, solver="auto"):
    if problem.loss in GLMS:
        return cross_validate(partial(_glm_path, solver=solver), problem)
    if problem.loss != "squared":
        return _logistic(problem, solver)
    if problem.penalty == "l1":
        return _lasso(problem)
    return _ridge(problem, problem.lams, cv=problem.splits, scoring="neg_mean_squared_error")


def newton(problem):
    return default(problem, "newton-cholesky")


def liblinear(problem):
    return default(problem, "liblinear")


def ten_lams(problem):
    return _ridge(problem, problem.lams[::10], cv=problem.splits, scoring="neg_mean_squared_error")


def leave_one_out(problem):
    return _ridge(problem, problem.lams, alpha_per_target=problem.y.ndim > 1)


def _ridge(problem, lams, **options):
    def call():
        model = lm.RidgeCV(lams, **options).fit(problem.X, problem.y)
        chosen = np.reshape(model.alpha_, (1, 1, -1))
        share = len(lams) / len(problem.lams)
        return Fits(chosen, model.intercept_, model.coef_.T[None], share=share)

    return call


def _lasso(problem):
    def call():
        model = lm.LassoCV(alphas=problem.alphas, cv=problem.splits, n_jobs=problem.workers)
        model.fit(problem.X, problem.y)
        return Fits(problem.lams_of(model.alpha_), model.intercept_, model.coef_[None])

    return call


def _logistic(problem, solver):
    l1 = problem.penalty == "l1"

    def call():
        model = lm.LogisticRegressionCV(
            alphas=problem.lams / 2 if l1 else problem.lams,  # it sums the loss
            l1_ratios=[float(l1)],
            cv=problem.splits,
            scoring="neg_log_loss",
            solver=solver,
            n_jobs=problem.workers,
        ).fit(problem.X, problem.y)
        thetas = model.coefs_paths_[0, 0].swapaxes(1, 2)  # the first fold's, bias last
        return Fits(problem.lams, thetas[:, -1], thetas[:, :-1], rows=problem.splits[0][0])

    return call


def _glm_path(problem, rows, solver):
    """These have no CV estimator, so each λ starts from the fit before it."""
    X, y = problem.X[rows], problem.y[rows]
    model = GLMS[problem.loss](
        l1_ratio=float(problem.penalty == "l1"), solver=solver, warm_start=True
    )
    intercepts, coefs = [], []
    for model.alpha in problem.alphas:
        model.fit(X, y)
        intercepts.append(model.intercept_)
        coefs.append(model.coef_.copy())
    return Fits(problem.lams_of(problem.alphas), intercepts, coefs)
