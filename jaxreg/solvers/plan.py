"""Fits a problem's paths by the method that suits it, and tells the grid where they lie."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxreg.objective.penalties import PENALTIES, as_l2, regulariser
from jaxreg.runtime import sizes
from jaxreg.runtime.lazy import lazy
from jaxreg.solvers import rowwise
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.certificate import CONVERGED, ILL_CONDITIONED, NO_OPTIMUM
from jaxreg.solvers.choose import can_decompose, choose
from jaxreg.solvers.fallback.rescue import rescued
from jaxreg.solvers.problem import Path, Problem, join
from jaxreg.solvers.projection import as_ridge
from jaxreg.solvers.spectral.ridge import Ridge
from jaxreg.solvers.ties import break_ties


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
        if self.problem.is_ridge and can_decompose(self.problem):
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
        paths = choose(self.problem, lams, self.tops.max()).fit(lams)
        for fold, path in enumerate(rescued(self.problem, paths, lams)):
            if self.problem.reg.lasso:
                path = break_ties(self.problem, fold, path)
            path.status[_cancels(self.problem, fold, path)] = ILL_CONDITIONED
            if self._null_paths:  # if the free features alone have no optimum, nothing has
                path.status[:, self._null_paths[fold].status[0] == NO_OPTIMUM] = NO_OPTIMUM
            yield path

    def _fit_unpenalised(self) -> Iterator[Path]:
        """At λ = 0 only the bounds remain of the penalty."""
        problem, reg = self.problem, self.problem.reg
        plain = replace(problem, reg=as_l2(reg, bounded=True))
        plan, zero = self if reg.ridge else Plan(plain), np.zeros(1)
        method = plan.ridge if plan.problem.is_ridge else choose(plan.problem, zero, np.inf)
        return method.fit(zero)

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
            stand_ins=None,
            categories=(),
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
