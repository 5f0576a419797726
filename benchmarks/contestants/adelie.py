"""adelie, for the logistic group lasso. It needs NumPy 1, and so an interpreter of its own."""

import adelie
import numpy as np

from benchmarks.contestants.folds import cross_validate
from benchmarks.problem import Fits


def default(problem):
    return cross_validate(_path, problem)


def _path(problem, rows):
    path = adelie.grpnet(
        np.asfortranarray(problem.X[rows]),
        adelie.glm.binomial(problem.y[rows]),
        groups=np.arange(0, problem.X.shape[1], problem.group_size),
        lmda_path=problem.alphas,
        early_exit=False,  # or it stops where 90% of the deviance is explained
        progress_bar=False,
    )
    return Fits(problem.lams_of(np.asarray(path.lmdas)), path.intercepts, path.betas.toarray())
