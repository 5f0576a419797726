"""Squared loss with the L2 penalty: each fold's spectrum, by the fastest way that is accurate.

1. Eigenvalues of the Gram matrix, or of the kernel if X is wide.
2. Singular values of the triangular factor, for the λ that those cannot resolve.
3. One QR decomposition per λ, for features whose scales are too far apart even for that.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxreg.data.checks import refuse_beyond_memory
from jaxreg.objective.arrays import divide
from jaxreg.runtime import sizes
from jaxreg.runtime.lazy import lazy
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.certificate import status_of, violation
from jaxreg.solvers.linear import times
from jaxreg.solvers.problem import Path, Problem
from jaxreg.solvers.spectral import many_targets
from jaxreg.solvers.spectral import spectrum as spectral
from jaxreg.solvers.spectral.compensated import exact_gradient, total
from jaxreg.solvers.spectral.spectrum import Spectrum

MAX_STACKED = 2000  # features up to which a λ may have a QR decomposition of its own


class Ridge:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.final = Decomposition(problem, 0)  # the grid and leave-one-out need it too

    def fit(self, lams: np.ndarray, *, losses_suffice: bool = False) -> Iterator[Path]:
        problem = self.problem

        def fit_fold(fold: int) -> Path:
            design = Decomposition(problem, fold) if fold else self.final
            many = losses_suffice and problem.targets >= many_targets.LEAST
            path = (many and many_targets.path(design, lams)) or design.path(lams)
            problem.job.advance(path.status.size)
            return path

        work = problem.n * (problem.n + len(lams) * problem.targets)
        return problem.job.each(fit_fold, range(len(problem.folds)), parallel=work > 20_000)


class Decomposition:
    """One fold's design, decomposed no further than the values of λ demand."""

    def __init__(self, problem: Problem, fold: int) -> None:
        self.problem, self.fold = problem, fold
        self.scaling, self.weight = problem.cells.scaling(fold), problem.cells.weights[fold]
        self.factors = np.where(self.scaling.alive, problem.reg.factors, 1)
        self.baseline = baseline(problem, fold)

    def spectrum(self, ridge: float) -> Spectrum:
        """The first spectrum that serves every λ/m down to `ridge`, else the surest."""
        quick = self.quick
        return quick if quick is not None and ridge >= quick.reach else self._sure

    def extent(self) -> tuple[float, float]:
        """The largest and the smallest non-zero eigenvalue of the penalised design, times m."""
        spectrum, spread = self.quick, self.scaling.spread[self.scaling.alive]
        spread = spread / np.maximum(self.factors[self.scaling.alive], 1e-300) ** 0.5
        if not len(spread):
            return 1.0, 1.0
        if spectrum is not None:
            values = spectrum.values[spectrum.values > spectrum.noise]
            # A spectrum that runs down into its rounding, or a tiny feature, may hide more.
            if min(values.min(), spread.min() ** 2) > 1e4 * spectrum.noise:
                return values.max() * self.weight, values.min() * self.weight
        values = self._sure.values[self._sure.penalised > 0]
        if not len(values):
            return 1.0, 1.0
        least = values.min()
        if least < 1e-26 * values.max():
            lengths = np.linalg.norm(self._truncated.root / self._lengths, axis=1)
            least = (lengths[lengths > 0].min() * spread.min()) ** 2
        return values.max() * self.weight, least * self.weight

    def row_basis(self, spectrum: Spectrum, chunk: slice) -> tuple[np.ndarray, np.ndarray]:
        """Some of the fold's weighted rows along the spectrum's directions, and their y."""
        if spectrum is self.quick and not self.problem.tall:
            return spectrum.basis[0][:, chunk].T * spectrum.values, self._root[1][chunk]
        Z, y = self.problem.cells.rows(self.fold, self.problem.folds[self.fold][chunk])
        return (spectrum.basis[0] @ Z.T).T, y

    def path(self, lams: np.ndarray) -> Path:
        ridges, (targets, n) = lams / self.weight, self.yx.shape
        if not self.problem.tall and (path := self._by_kernel(ridges)):
            return path
        theta, settled = np.zeros((len(lams), targets, n)), np.ones(len(lams), bool)
        optimality = np.zeros((len(lams), targets))
        for piece in sizes.row_slices(len(lams), targets * n):
            self.problem.job.advance()
            theta[piece], optimality[piece], settled[piece] = self._solve(ridges[piece])
        status = status_of(optimality, self.problem.tol, settled[:, None])
        theta /= self.scaling.scale
        intercepts = self.baseline.bias[:, 0] - theta @ self.scaling.centre
        if self.fold == 0 and lams[-1] == 0 and self.problem.tall and settled[-1]:
            self._refine(theta[-1], intercepts[-1])
        return Path(theta[:, :, None], intercepts[..., None], optimality, status)

    def _by_kernel(self, ridges: np.ndarray) -> Path | None:
        """Certified and scored on the kernel, which saves three more products with a wide X."""
        spectrum = self.quick
        if spectrum is None or ridges[-1] < spectrum.reach:
            return None
        gains = divide(1.0, spectrum.values + ridges[:, None])
        duals = times(gains[:, None] * spectrum.pulls, spectrum.basis[0])
        errors = times(duals, self._kernel) - self._root[1].T
        # The residual is Zᵀ·missed, so on a feature of unit variance it is at most ‖missed‖.
        missed = np.linalg.norm(errors + ridges[:, None, None] * duals, axis=2)
        missed += spectrum.noise / 10 * np.linalg.norm(duals, axis=2)
        optimality = missed / self.baseline.gradient_scale
        if not (optimality <= self.problem.tol / 10).all():
            return None
        coefs = times(duals, spectrum.basis[1])[:, :, None]
        coefs *= self.scaling.gain
        intercepts = self.baseline.bias - coefs @ self.scaling.centre
        status = status_of(optimality, self.problem.tol, True)
        return Path(coefs, intercepts, optimality, status, (errors**2).sum(axis=2) / 2)

    def _solve(self, ridges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """θ, its optimality, and whether the decomposition could resolve it."""
        spectrum = self.spectrum(ridges[-1])
        theta = spectrum.coefficients(ridges)
        theta *= self.scaling.alive
        optimality, settled = self._certify(ridges, theta), ridges >= spectrum.reach
        failed = ~settled | ~(optimality <= self.problem.tol / 10).all(axis=1)
        if failed.any() and self.problem.n <= MAX_STACKED:
            for i in np.flatnonzero(failed):
                self.problem.job.advance()
                theta[i] = spectral.solve_stacked(*self._anchored, ridges[i] * self.factors)
            theta *= self.scaling.alive
            optimality, settled = self._certify(ridges, theta), settled | failed
        if spectrum is not self.quick:
            penalties = ridges[:, None] * self.factors
            drowned = spectral.drowns(penalties, self.scaling.spread, self._rounding)
            settled &= self._truncated.clear | drowned
        return theta, optimality, settled

    def _certify(self, ridges: np.ndarray, theta: np.ndarray) -> np.ndarray:
        if self.problem.tall:
            residual = times(theta, self.gram)
        else:
            residual = times(times(theta, self._root[0].T), self._root[0])
        residual -= self.yx
        residual += theta * (ridges[:, None, None] * self.factors)
        return violation(residual[:, :, None], self.scaling.spread, self.baseline.gradient_scale)

    def _refine(self, coefs: np.ndarray, intercepts: np.ndarray) -> None:
        """One step from a compensated gradient makes the digits independent of the rows' order."""
        problem, rows, scaling = self.problem, self.problem.folds[0], self.scaling
        spectrum = self.spectrum(0.0)
        large = len(rows) * coefs.size > sizes.CHUNK
        # On large data it would cost more than the whole sweep, or a third reading of a file.
        if problem.job.hosts.many or (
            large and (spectrum is self.quick or not problem.X.in_memory)
        ):
            return
        for target, y in enumerate((problem.y - problem.offset)[:, :, 0].T):
            theta = np.append(intercepts[target], coefs[target])
            chunks = (rows[piece] for piece in sizes.row_slices(len(rows), 16 * problem.n))
            parts = [
                exact_gradient(problem.X.rows(r), y[r], problem.weights[r], theta) for r in chunks
            ]
            values, remainders = np.array(parts).swapaxes(0, 1)
            gradient = total(values, remainders.sum(axis=0))[0] / self.weight
            slope = (gradient[1:] - gradient[0] * scaling.centre) * scaling.gain
            step = self._newton_step(spectrum, slope) * scaling.gain
            coefs[target] -= step
            intercepts[target] -= gradient[0] * problem.intercept - step @ scaling.centre

    def _newton_step(self, spectrum: Spectrum, slope: np.ndarray) -> np.ndarray:
        if spectrum is self.quick:
            directions = spectrum.basis[0]
            return directions @ slope / spectrum.values @ directions
        root = self._anchored[0] / self._lengths
        return np.linalg.solve(root, np.linalg.solve(root.T, slope / self._lengths)) / self._lengths

    @property
    def yx(self) -> np.ndarray:
        return -self.baseline.gradient[:, 0, 1:]

    @property
    def _lengths(self) -> np.ndarray:
        return np.where(self.scaling.alive, self.scaling.spread, 1)

    @lazy
    def gram(self) -> np.ndarray:
        return self.problem.cells.gram(self.fold)

    @lazy
    def _root(self) -> tuple[Any, np.ndarray]:
        cells = self.problem.cells
        if self.problem.tall:
            return cells.triangle(self.fold)
        return cells.rows(self.fold, self.problem.folds[self.fold])

    @lazy
    def _dense_root(self) -> tuple[np.ndarray, np.ndarray]:
        root, y = self._root
        refuse_beyond_memory(48 * math.prod(root.shape), "raise the smallest λ: an exact fit there")
        return np.asarray(root), y

    @lazy
    def _kernel(self) -> np.ndarray:
        return spectral.kernel_of(self._root[0], self.factors)

    @lazy
    def quick(self) -> Spectrum | None:
        if not self.factors.all():
            return None
        if self.problem.tall:
            return spectral.of_gram(self.gram, self.yx, self.factors)
        return spectral.of_kernel(self._kernel, *self._root, self.factors)

    @lazy
    def _rounding(self) -> float:
        return float(spectral.rounding_of(self.scaling.centre * self.scaling.gain, self._lengths))

    @lazy
    def _truncated(self) -> spectral.Truncated:
        return spectral.truncate(*self._dense_root, self._rounding)

    @lazy
    def _sure(self) -> Spectrum:
        return spectral.of_root(self._truncated, self.factors)

    @lazy
    def _anchored(self) -> tuple[np.ndarray, np.ndarray]:
        truncated = self._truncated
        if len(truncated.root) < self.problem.n:
            root, y = (
                sizes.pad(part, (self.problem.n, part.shape[1])) for part in self._dense_root
            )
            truncated = spectral.truncate(root, y, self._rounding)
        return spectral.anchored(truncated, self.factors), truncated.y
