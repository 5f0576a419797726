"""A fold's problem on combinations of its features: principal components, or whitened ones."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from jaxreg.objective.losses import Squared
from jaxreg.objective.penalties import PENALTIES, as_l2, regulariser
from jaxreg.objective.regularisers import Regulariser
from jaxreg.runtime import sizes
from jaxreg.solvers import rowwise
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.certificate import status_of
from jaxreg.solvers.problem import Method, Path, Problem
from jaxreg.solvers.spectral.ridge import Decomposition


def as_ridge(problem: Problem) -> Problem:
    """Least squares with the L2 penalty on the same design, for the sake of its spectrum."""
    if problem.is_ridge:
        return problem
    reg = as_l2(problem.reg, bounded=False)
    y = np.zeros((len(problem.y), 1, 1))
    return replace(problem, y=y, offset=y, outputs=1, loss=Squared(), reg=reg)


class Projection:
    """One fold's problem on combinations of its features, and the way back."""

    def __init__(self, problem: Problem, fold: int, directions: np.ndarray, reg: Regulariser):
        scaling = problem.cells.scaling(fold)
        self.matrix, self.centre = directions * scaling.gain, scaling.centre
        X = problem.X.projected(self.matrix, self.centre)
        self.problem = problem.only_fold(
            fold, X=X, reg=reg, standardize=False, stand_ins=None, categories=()
        )

    def back(self, path: Path) -> Path:
        coefs = (path.coefs.reshape(-1, len(self.matrix)) @ self.matrix).reshape(
            *path.intercepts.shape, -1
        )
        return path._replace(coefs=coefs, intercepts=path.intercepts - coefs @ self.centre)


def principal_components(
    decomposition: Decomposition, problem: Problem, reg: Regulariser
) -> Projection:
    """As many leading components of one fold as `reg` has features; zero beyond the rank."""
    count, spectrum = len(reg.factors), decomposition.spectrum(np.inf)
    if np.sort(spectrum.values)[-min(count, len(spectrum.values))] < 1e7 * spectrum.noise:
        spectrum = decomposition.spectrum(-np.inf)
    leading = np.argsort(-spectrum.values)[:count]
    directions = spectrum.combine(np.eye(len(spectrum.values))[leading])
    # A component's sign is arbitrary, so fix one for every fold and library.
    signs = np.sign(directions[np.arange(len(leading)), abs(directions).argmax(axis=1)])
    directions = sizes.pad(directions * signs[:, None], (count, problem.n))
    return Projection(problem, decomposition.fold, directions, reg)


def whitened(decomposition: Decomposition, problem: Problem, ridge: float) -> Projection:
    """The same L2 problem on uncorrelated features, of which there are no more than rows."""
    spectrum = decomposition.spectrum(ridge)
    kept = spectrum.values > spectrum.noise
    count = max(kept.sum(), 1)  # a problem needs a feature, even one that is all zeros
    reg = regulariser(
        PENALTIES["l2"], count, sizes.pad(spectrum.penalised[kept], (count,), 1), None
    )
    directions = sizes.pad(spectrum.combine(np.eye(len(kept))[kept]), (count, problem.n))
    return Projection(problem, decomposition.fold, directions, reg)


class Whitened:
    """A method for the L2 penalty, on each fold's whitened features."""

    def __init__(self, problem: Problem, method: Callable[[Problem], Method]) -> None:
        self.problem, self.method = problem, method

    def fit(self, lams: np.ndarray) -> Iterator[Path]:
        problem, plain = self.problem, as_ridge(self.problem)

        def fit_fold(fold: int) -> Path:
            base, scaling = baseline(problem, fold), problem.cells.scaling(fold)
            ridge = lams[-1] / problem.cells.weights[fold] / max(base.curvature[0], 1e-3)
            projection = whitened(Decomposition(plain, fold), problem, ridge)
            [path] = self.method(replace(projection.problem, tol=problem.tol / 20)).fit(lams)
            # The certificate speaks of the user's features, so it is taken again on those.
            optimality, rows = np.zeros_like(path.optimality), np.arange(len(problem.y))
            final = projection.back(path)
            for piece in sizes.row_slices(len(lams), problem.outputs * max(problem.m, problem.n)):
                eta = rowwise.predictors(projection.problem, rows, path.at(piece))
                gradient, theta = rowwise.gradients(problem, fold, eta), final.coefs[piece]
                residual = rowwise.residuals(
                    problem, fold, lams[piece], theta * scaling.scale, gradient[..., 1:]
                )
                optimality[piece] = rowwise.optimality(
                    problem, fold, residual, gradient, base.gradient_scale
                )
            status = np.maximum(path.status, status_of(optimality, problem.tol, True))
            return final._replace(optimality=optimality, status=status)

        for ready in (problem, plain):
            ready.cells  # noqa: B018  (one pass each, before the threads need them)
        return problem.job.each(fit_fold, range(len(problem.folds)))
