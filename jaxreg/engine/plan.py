"""Picks the method from the problem's shape and from what its loss and penalty can do."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxreg.data.checks import physical_memory
from jaxreg.engine import few_features, rowwise, sizes
from jaxreg.engine.baseline import baseline
from jaxreg.engine.block import lacks_coupling
from jaxreg.engine.few_features import FewFeatures
from jaxreg.engine.gram import GramPath
from jaxreg.engine.lazy import lazy
from jaxreg.engine.matrix_free import MatrixFreePath
from jaxreg.engine.newton import NewtonPath
from jaxreg.engine.problem import Method, Path, Problem, join
from jaxreg.engine.projection import Whitened, as_ridge
from jaxreg.engine.rescue import rescued
from jaxreg.engine.ridge import Ridge
from jaxreg.engine.twins import share_equally
from jaxreg.engine.working_set import WorkingSetPath
from jaxreg.objective.penalties import PENALTIES, as_l2, regulariser
from jaxreg.solvers.certificate import CONVERGED, ILL_CONDITIONED, NO_OPTIMUM

LONGEST_FALL = 0.5  # of λ from one fit to the next, for a penalty that selects features


class Plan:
    """One problem's method, and what the grid needs to know of the problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        problem.cells  # noqa: B018  (the pass over the rows, before threads need it)

    @lazy
    def ridge(self) -> Ridge:
        """The problem's own method if it is ridge regression; else only its final fold's design."""
        design = as_ridge(self.problem)
        return Ridge(design if design is self.problem else design.only_fold(0))

    def fit(self, lams: np.ndarray, *, losses_suffice: bool = False) -> Iterator[Path]:
        if self.problem.is_ridge and not self._matrix_free:
            return rescued(self.problem, self.ridge.fit(lams, losses_suffice=losses_suffice), lams)
        positive, parts = lams[lams > 0], []
        if len(positive):
            parts.append(self._fit_positive(positive))
        if lams[-1] == 0:
            parts.append(self._fit_unpenalised())
        return (join(list(paths), axis=0) for paths in zip(*parts, strict=True))

    def extent(self) -> tuple[float, float]:
        """The range of curvature that an L2 penalty competes with, in the units of λ."""
        problem = self.problem
        large = problem.X.sparse and problem.m * problem.n > sizes.CHUNK
        no_kernel = problem.job.hosts.many or (large and not problem.reg.factors.all())
        if min(problem.m, problem.n) > sizes.EXACT_ORDER or (no_kernel and not problem.tall):
            largest, least = _extent_by_diagonal(problem)
        else:
            largest, least = self.ridge.final.extent()
        curvature = np.maximum(baseline(self.problem, 0).curvature, 1e-300)
        return largest * curvature.max(), least * curvature.min()

    @lazy
    def tops(self) -> np.ndarray:
        """For each target, the least λ at which no penalised coefficient leaves zero, or inf."""
        problem, reg = self.problem, self.problem.reg
        if not reg.sparse:
            return np.full(problem.targets, np.inf)
        scaling, null = problem.cells.scaling(0), baseline(problem, 0).as_path()
        gradient = baseline(problem, 0).gradient
        if self._null_paths:
            null = self._null_paths[0]
            eta = rowwise.predictors(problem, np.arange(len(problem.y)), null)
            gradient = rowwise.gradients(problem, 0, eta)[0]
        unit = problem.penalty(0, problem.strength(0))
        gradient = gradient[..., 1:] * (reg.factors > 0)
        if not reg.selects:
            return np.array([float(unit.pull(target).max()) for target in gradient])
        # A coefficient held at a bound away from zero can only move outwards.
        return unit.pull(unit.feasible(null.coefs[0] * scaling.scale, gradient)).max(axis=(1, 2))

    def _fit_positive(self, lams: np.ndarray) -> Iterator[Path]:
        steps = lams if self._sequential else _with_stepping_stones(lams, self.tops.max())
        self.problem.job.expect((len(steps) - len(lams)) * len(self.problem.folds))
        wanted = slice(None) if len(steps) == len(lams) else np.isin(steps, lams)
        method = self._method(steps)
        paths = method.fit(steps)
        if self._sequential or isinstance(method, GramPath | NewtonPath | Whitened):
            paths = rescued(self.problem, paths, steps)
        for fold, path in enumerate(paths):
            path = path.at(wanted)
            if self.problem.reg.lasso:
                path = share_equally(self.problem, fold, path)
            path.status[_cancels(self.problem, fold, path)] = ILL_CONDITIONED
            if self._null_paths:  # if the free features alone have no optimum, nothing has
                path.status[:, self._null_paths[fold].status[0] == NO_OPTIMUM] = NO_OPTIMUM
            yield path

    def _fit_unpenalised(self) -> Iterator[Path]:
        """At λ = 0 only the bounds remain of the penalty."""
        problem, reg = self.problem, self.problem.reg
        plain = replace(problem, reg=as_l2(reg, bounded=True))
        plan, zero = self if reg.ridge else Plan(plain), np.zeros(1)
        return (plan.ridge if plan.problem.is_ridge else plan._method(zero)).fit(zero)

    def _method(self, lams: np.ndarray) -> Method:
        problem, reg = self.problem, self.problem.reg
        if self._sequential and lams[-1] > 0:
            from jaxreg.solvers.sequential.path import Sequential
            if reg.ridge and not problem.X.sparse and (not problem.tall or problem.outputs * problem.n > 300):
                return Whitened(problem, lambda p: Sequential(p, np.inf))
            return Sequential(problem, self.tops.max())
        selective = lams[-1] > 0 and reg.selects and np.isfinite(self.tops).all()
        on_gram = problem.loss.quadratic and not reg.smooth
        # A Gram matrix is formed once, but Newton's method forms many.
        few = problem.cells.has_gram if on_gram else problem.n <= (2000 if problem.batched else 400)
        least = 1200 if on_gram and reg.lasso and not problem.X.sparse else 100
        screened = selective and not (problem.tall and few) and problem.n > least
        matrix_free = self._matrix_free and lams[-1] > 0
        if on_gram and not screened and not matrix_free:
            return GramPath(problem)
        if problem.targets > 1:
            return _PerTarget(problem)
        # Newton's blocks would compile a group penalty anew for each size of working set.
        unsuited = not (on_gram or reg.entrywise) if screened else lacks_coupling(problem)
        by_products = matrix_free or (lams[-1] > 0 and unsuited)
        by_fold = screened or by_products
        few_first = selective and not on_gram and few_features.suits(problem, whole=not by_fold)
        if by_fold or few_first:
            kind = WorkingSetPath if screened and not by_products else MatrixFreePath
            return FewFeatures(kind(problem)) if few_first else kind(problem)
        if reg.ridge and (not problem.tall or self._ill_conditioned(lams[-1])):
            return Whitened(problem)
        return NewtonPath(problem)

    @lazy
    def _sequential(self) -> bool:
        p = self.problem
        return p.reg.selects and not p.batched and (p.cells.has_gram or p.X.in_memory or (p.X.sparse and not p.job.hosts.many))

    @lazy
    def _matrix_free(self) -> bool:
        """Whether the matrices that the other methods need cannot be formed, or cost too much."""
        problem, reg, X = self.problem, self.problem.reg, self.problem.X
        order = min(problem.m, problem.n)
        if not reg.selects or problem.cells.has_gram:
            return False
        if reg.sparse:  # a working set stays far below the order, unless X is sparse too
            return X.sparse and order > sizes.SPARSE_ORDER
        if not reg.ridge:
            crowded = problem.n > 2 * problem.m + 100
            return crowded or problem.n > (sizes.SPARSE_ORDER if X.sparse else sizes.MAX_GRAM)
        if problem.tall:
            return order > (sizes.SPARSE_ORDER if X.sparse else sizes.MAX_GRAM)
        if X.sparse and problem.m * problem.n > sizes.CHUNK:  # only its kernel may be dense
            by_kernel = self.problem.is_ridge and order <= sizes.EXACT_ORDER and reg.factors.all()
            return problem.job.hosts.many or not by_kernel
        # The kernel needs all the rows at once.
        fits = 8 * problem.m * problem.n * problem.job.cores < physical_memory() / 2
        return problem.job.hosts.many or order > sizes.MAX_GRAM or not fits

    def _ill_conditioned(self, lam: float) -> bool:
        """Whether the Hessian in the user's features may be too nearly singular at this λ."""
        problem = self.problem
        scaling, weight = problem.cells.scaling(0), problem.cells.weights[0]
        curvature = baseline(problem, 0).curvature.max() * (scaling.spread**2).sum()
        if lam / weight * problem.reg.factors.min() > 1e-9 * curvature:
            return False
        gram = self.ridge.problem.cells.gram(0)[np.ix_(scaling.alive, scaling.alive)]
        spread = scaling.spread[scaling.alive]
        values = np.linalg.eigvalsh(gram / np.outer(spread, spread))
        return bool(len(values) and values[0] < 1e-7 * values[-1])

    @lazy
    def _null_paths(self) -> list[Path]:
        """Each fold's fit at λ = ∞, where that is more than the bias: free or bounded features."""
        problem, reg = self.problem, self.problem.reg
        free, rest = reg.factors == 0, reg.clip(0.0) * (reg.factors > 0)
        if not (free.any() or rest.any()):
            return []
        columns = np.flatnonzero(free) if free.any() else np.zeros(1, int)
        bounds = (reg.lower[free], reg.upper[free]) if free.any() else (0, 0)
        held = problem.X.times(rest[None], None)[0] if rest.any() else np.zeros(len(problem.y))
        part = replace(
            problem,
            X=problem.X.columns(columns),
            offset=problem.offset + held[:, None, None],
            reg=regulariser(PENALTIES["l2"], len(columns), None, bounds),
        )
        problem.job.expect(len(problem.folds) * problem.targets)
        paths = []
        for path in Plan(part).fit(np.zeros(1)):
            coefs = np.tile(rest, (*path.intercepts.shape, 1))
            coefs[..., columns] += path.coefs
            paths.append(path._replace(coefs=coefs))
        return paths


class _PerTarget:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def fit(self, lams: np.ndarray) -> Iterator[Path]:
        targets = map(self.problem.only_target, range(self.problem.targets))
        paths = [list(Plan(target).fit(lams)) for target in targets]
        return (join(list(fold), axis=1) for fold in zip(*paths, strict=True))


def _extent_by_diagonal(problem: Problem) -> tuple[float, float]:
    """Stand-ins for the extreme eigenvalues, where finding those would outlast the sweep."""
    scaling, factors = problem.cells.scaling(0), problem.reg.factors
    penalised = scaling.alive & (factors > 0)
    if not penalised.any():
        return 1.0, 1.0
    diagonal = problem.cells.weights[0] * scaling.spread[penalised] ** 2 / factors[penalised]
    return max(diagonal.sum() / 100, diagonal.max()), np.quantile(diagonal, 0.1)


def _cancels(problem: Problem, fold: int, path: Path) -> np.ndarray:
    """Which fits have terms so large and opposed that the user's units cannot carry them."""
    scaling, base = problem.cells.scaling(fold), baseline(problem, fold)
    terms = np.column_stack([abs(scaling.centre), scaling.spread * scaling.scale])
    used = path.coefs.any(axis=(0, 1, 2)) if problem.reg.sparse else slice(None)
    sums = abs(path.coefs[..., used]) @ terms[used]
    in_units, about_centre = np.moveaxis(sums.max(axis=2), -1, 0)
    blur = np.finfo(float).eps * (in_units + about_centre) * base.curvature / base.gradient_scale
    return (
        (about_centre > 1e4 * base.unit)
        & (blur > max(problem.tol, 1e-6) * 3)
        & (path.status == CONVERGED)
    )


def _with_stepping_stones(lams: np.ndarray, top: float) -> np.ndarray:
    """With values added where λ falls far, since a sparse fit is quick only from a nearby one."""
    if not 0 < top < np.inf:
        return lams
    above = np.minimum(np.append(top, lams[:-1]), top)
    stones = [
        np.geomspace(high, low, min(int(np.log(low / high) / np.log(LONGEST_FALL)), 20) + 2)[1:-1]
        for high, low in zip(above, lams, strict=True)
        if low < LONGEST_FALL * high
    ]
    return np.unique(np.concatenate([lams, *stones]))[::-1]
