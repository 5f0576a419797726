"""Which method fits a problem. It reads shapes only, so that every call and host chooses alike."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from jaxreg.data.checks import physical_memory
from jaxreg.runtime import sizes
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.batched.block import lacks_coupling
from jaxreg.solvers.batched.gram import GramPath
from jaxreg.solvers.batched.path import NewtonPath
from jaxreg.solvers.fallback.path import MatrixFreePath
from jaxreg.solvers.problem import Method, Path, Problem, join
from jaxreg.solvers.projection import Whitened, as_ridge

FEW_COEFFICIENTS = 128  # for which every lane can afford a Hessian of its own
LONG_PASS = 2_000_000  # multiply-adds of one fit's product with X
# Coefficients from which a factor of the Hessian is dear. Whitening then lets its diagonal serve.
MANY_COEFFICIENTS = 300
ILL_CONDITIONED = 1e-7  # the ratio of a correlation matrix's extreme eigenvalues
NEGLIGIBLE_RIDGE = 1e-9  # of the Hessian's trace


def choose(problem: Problem, lams: np.ndarray, top: float) -> Method:
    """For any but the spectral method's problems. `top` is the λ from which all is zero, or inf."""
    reg, penalised = problem.reg, lams[-1] > 0
    method: Callable[[Problem], Method]
    if penalised and is_sequential(problem):
        method = partial(_sequential, top=top)
        dear = problem.outputs * problem.n > MANY_COEFFICIENTS and not problem.X.sparse
    elif problem.loss.quadratic and not reg.smooth and (problem.cells.has_gram or not penalised):
        return GramPath(problem)
    elif problem.targets > 1:
        return _PerTarget(problem, top)
    elif penalised and _needs_products(problem):
        return MatrixFreePath(problem)
    elif problem.loss.quadratic and not reg.smooth:
        return GramPath(problem)
    else:
        method, dear = NewtonPath, False
    if reg.ridge and (not penalised or can_decompose(problem)):
        wide = not problem.tall and not (penalised and problem.X.sparse and is_sequential(problem))
        if dear or wide or _ill_conditioned(problem, lams[-1]):
            return Whitened(problem, method)
    return method(problem)


def is_sequential(problem: Problem) -> bool:
    """Whether one CPU has a built-in penalty, and the Gram matrix or the columns that it needs."""
    X, reg = problem.X, problem.reg
    if not reg.selects:
        return False
    if problem.cells.has_gram:
        return not problem.batched
    if problem.job.hosts.many:
        return False
    if X.sparse:
        return True
    if not problem.tall:
        return X.in_memory or bool(reg.sparse)
    # A smooth path on many rows is quicker in lanes that share their Hessian and their products.
    coefficients = problem.outputs * problem.n
    in_lanes = (
        reg.smooth and coefficients > FEW_COEFFICIENTS and problem.m * coefficients > LONG_PASS
    )
    return X.in_memory and not in_lanes


def can_decompose(problem: Problem) -> bool:
    """Whether the Gram matrix or the kernel of each fold can be formed, at a fair cost."""
    X, order = problem.X, min(problem.m, problem.n)
    if problem.cells.has_gram:
        return True
    if problem.tall:
        return order <= (sizes.SPARSE_ORDER if X.sparse else sizes.MAX_GRAM)
    if problem.job.hosts.many:  # the kernel needs all the rows at once
        return False
    if X.sparse and problem.m * problem.n > sizes.CHUNK:  # only its kernel may be dense
        return problem.is_ridge and order <= sizes.EXACT_ORDER and problem.reg.factors.all()
    fits = 8 * problem.m * problem.n * problem.job.cores < physical_memory() / 2
    return order <= sizes.MAX_GRAM and fits


def _sequential(problem: Problem, top: float) -> Method:
    from jaxreg.solvers.sequential.path import Sequential  # Numba is slow to import

    return Sequential(problem, top)


def _needs_products(problem: Problem) -> bool:
    """Whether the batched method's Hessian cannot be formed, or would be singular."""
    reg = problem.reg
    if not reg.selects:
        return False
    if reg.ridge:
        return not can_decompose(problem)
    most = sizes.SPARSE_ORDER if problem.X.sparse else sizes.EXACT_ORDER
    per_fold = not reg.entrywise and problem.stand_ins is not None  # groups' weights
    return problem.n > min(most, problem.m + 100) or lacks_coupling(problem) or per_fold


def _ill_conditioned(problem: Problem, lam: float) -> bool:
    """Whether the Hessian in the user's features may be too nearly singular at this λ."""
    scaling, weight = problem.cells.scaling(0), problem.cells.weights[0]
    trace = baseline(problem, 0).curvature.max() * (scaling.spread**2).sum()
    if not problem.tall or lam / weight * problem.reg.factors.min() > NEGLIGIBLE_RIDGE * trace:
        return False
    gram = as_ridge(problem).only_fold(0).cells.gram(0)[np.ix_(scaling.alive, scaling.alive)]
    spread = scaling.spread[scaling.alive]
    values = np.linalg.eigvalsh(gram / np.outer(spread, spread))
    return bool(len(values) and values[0] < ILL_CONDITIONED * values[-1])


class _PerTarget:
    def __init__(self, problem: Problem, top: float) -> None:
        self.problem, self.top = problem, top

    def fit(self, lams: np.ndarray) -> Iterator[Path]:
        targets = map(self.problem.only_target, range(self.problem.targets))
        paths = [list(choose(target, lams, self.top).fit(lams)) for target in targets]
        return (join(list(fold), axis=1) for fold in zip(*paths, strict=True))
