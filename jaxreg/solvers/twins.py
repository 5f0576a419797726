"""Features that are equal, or opposite, on one fold's rows.

L1 is indifferent to how such twins share a coefficient, but held-out rows can tell them apart. They
share equally, so that neither the order of the columns nor the method decides a prediction.
"""

import numpy as np

from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.problem import Path, Problem

ALIKE = 1e-10


def share_equally(problem: Problem, fold: int, path: Path) -> Path:
    reg, scaling = problem.reg, problem.cells.scaling(fold)
    columns = np.flatnonzero(scaling.alive & (reg.lower == -np.inf) & (reg.upper == np.inf))
    base, margin = baseline(problem, fold), ALIKE * scaling.spread
    # Twins have one gradient, which rules out most data without a look at it.
    pulls = abs(base.gradient[0, 0, 1:]) / base.gradient_scale[0]
    columns, families = _split(columns, 0 * columns, pulls, margin)
    if not len(columns):
        return path
    in_model = np.isin(families, families[path.coefs.any(axis=(0, 1, 2))[columns]])
    if not len(columns := columns[in_model]):
        return path
    families = families[in_model]
    first, second = _fingerprints(problem, fold)
    signs = np.where(first < 0, -1, 1)
    for key in (abs(first), second * signs, reg.factors * scaling.spread):
        columns, families = _split(columns, families, key, margin)
    if not len(columns):
        return path

    starts = np.flatnonzero(np.diff(families, prepend=-1))
    counts, unit = np.diff(starts, append=len(columns)), (signs * scaling.scale)[columns]
    before = path.coefs[..., columns]
    after = (
        np.repeat(np.add.reduceat(before * unit, starts, axis=-1) / counts, counts, axis=-1) / unit
    )
    path.coefs[..., columns] = after
    return path._replace(intercepts=path.intercepts - (after - before) @ scaling.centre[columns])


def _fingerprints(problem: Problem, fold: int) -> np.ndarray:
    """Each feature's products with two random vectors of about unit length."""
    if problem.cells.has_gram:
        spread = problem.cells.scaling(fold).spread
        mixes = np.random.default_rng(0).normal(size=(2, problem.n)) / np.where(
            spread > 0, spread, np.inf
        )
        return mixes @ problem.cells.gram(fold) / problem.n**0.5
    random = np.random.default_rng(problem.job.hosts.index)  # or their rows would be alike
    amounts = random.normal(size=(2, len(problem.y))) * problem.shares(fold) ** 0.5
    return problem.design(fold).sums(amounts)[:, 1:]


def _split(
    columns: np.ndarray, families: np.ndarray, key: np.ndarray, margin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Part each family where its keys differ. Members stay together, and loners go."""
    order = np.lexsort((key[columns], families))
    columns, families = columns[order], families[order]
    apart = (np.diff(key[columns]) > margin[columns[1:]]) | (np.diff(families) != 0)
    families = np.append(0, apart.cumsum())[: len(columns)]
    kept = np.bincount(families)[families] > 1
    return columns[kept], families[kept]
