"""himalaya, for ridge with many targets or one λ for each group of features."""

import numpy as np
from himalaya.ridge import GroupRidgeCV, RidgeCV
from threadpoolctl import threadpool_limits

from benchmarks.problem import Fits


def default(problem):
    batches = {"n_alphas_batch": 20}  # all at once takes gigabytes

    def call():
        model = RidgeCV(problem.lams, fit_intercept=True, cv=problem.splits, solver_params=batches)
        model.fit(problem.X, problem.y)
        return Fits(model.best_alphas_[None, None], model.intercept_, model.coef_[None])

    return call


def banded(problem):
    """Its default search, 100 random mixtures of the groups, with 20 λ for each."""
    search = {"alphas": problem.lams[::5], "progress_bar": False}

    @threadpool_limits.wrap(1)  # its many small decompositions are far slower on two threads
    def call():
        model = GroupRidgeCV(
            problem.groups,
            solver_params=search,
            fit_intercept=True,
            cv=problem.splits,
            random_state=0,
        ).fit(problem.X, problem.y)
        lams = np.exp(-model.deltas_)[problem.groups]
        return Fits(lams[None, :, None], model.intercept_, model.coef_[None])

    return call
