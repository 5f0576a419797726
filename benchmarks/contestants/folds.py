"""Cross-validation for the peers that only fit a path."""

from functools import cache

from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController

from benchmarks.accuracy import mean_loss

_thread_pools = cache(ThreadpoolController)


def cross_validate(path, problem, prefer="threads"):
    """The job: `path(problem, rows)` on all rows and on each fold, a core to each, and scored."""

    def call():
        jobs = [(slice(None), []), *problem.splits]
        run = Parallel(problem.workers, prefer=prefer)
        return run(delayed(_fit_and_score)(path, problem, *job) for job in jobs)[0]

    return call


def _fit_and_score(path, problem, train, validation):
    _thread_pools().limit(limits=1)  # here, since OpenMP keeps a limit for each thread
    fits = path(problem, train)
    if len(validation):
        return mean_loss(problem.loss, fits, problem.X[validation], problem.Y[validation])
    return fits
