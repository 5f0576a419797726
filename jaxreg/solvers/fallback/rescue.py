"""Fits that ran out of steps are tried again, by a method that shares none of their weaknesses."""

from collections.abc import Iterator

import numpy as np

from jaxreg.solvers.certificate import CONVERGED, DIVERGED, ILL_CONDITIONED, MAX_STEPS
from jaxreg.solvers.fallback.path import FreeFold
from jaxreg.solvers.problem import Path, Problem, Warm


def rescued(problem: Problem, paths: Iterator[Path], lams: np.ndarray) -> Iterator[Path]:
    # The exact methods' verdict of ill-conditioning stands.
    retried = (MAX_STEPS, DIVERGED) + (ILL_CONDITIONED,) * (not problem.reg.entrywise)
    for fold, path in enumerate(paths):
        failed = np.isin(path.status, retried) & (lams[:, None] > 0) & problem.reg.selects
        for target in np.flatnonzero(failed.any(axis=0)).tolist():
            alone = problem if problem.targets == 1 else problem.only_target(target)
            own, indices = Path(*path[:4]).at(np.s_[:, [target]]), np.flatnonzero(failed[:, target])
            before = slice(indices[0] - 1, indices[0])
            warm = Warm(lams[before], own.at(before)) if indices[0] else None
            again = FreeFold(alone, fold).fit(lams[indices], warm, own.at(indices))
            better, path = again.status[:, 0] == CONVERGED, Path(*path[:4])
            for field, found in zip(path[:4], again[:4], strict=True):
                field[indices[better], target] = found[better, 0]
        yield path
