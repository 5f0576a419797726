"""Where L1 is indifferent between several fits, the one to report.

Held-out rows can tell such fits apart, so neither the columns' order nor the method may decide.
"""

import numpy as np

from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.problem import Path, Problem

ALIKE = 1e-10


def break_ties(problem: Problem, fold: int, path: Path) -> Path:
    return _share_equally(problem, fold, _anchor_levels(problem, fold, path))


def _anchor_levels(problem: Problem, fold: int, path: Path) -> Path:
    """A category's indicators add up to the bias's column. With an even number of levels, either
    of the two in the middle can be the one at zero: the commoner is."""
    reg, scaling = problem.reg, problem.cells.scaling(fold)
    if not problem.intercept or problem.loss.link == "softmax":
        return path
    for levels in problem.categories:
        levels = levels[scaling.centre[levels] > 0]
        alike = not np.ptp(reg.factors[levels] * scaling.scale[levels]) and reg.factors[levels[0]]
        bounded = np.isfinite([reg.lower[levels], reg.upper[levels]]).any()
        if len(levels) % 2 or bounded or not alike:
            continue
        coefs = path.coefs[..., levels]
        middle = np.argsort(coefs, axis=-1, kind="stable")[..., len(levels) // 2 - 1 :][..., :2]
        rank = np.argsort(np.argsort(-scaling.centre[levels].round(12), kind="stable"))
        commoner = np.take_along_axis(middle, rank[middle].argmin(axis=-1, keepdims=True), -1)
        shift = np.take_along_axis(coefs, commoner, axis=-1)
        path.coefs[..., levels] -= shift
        path = path._replace(intercepts=path.intercepts + shift[..., 0])
    return path


def _share_equally(problem: Problem, fold: int, path: Path) -> Path:
    """Features that are equal, or opposite, on the fold's rows share their coefficient equally."""
    reg, scaling = problem.reg, problem.cells.scaling(fold)
    columns = np.flatnonzero(scaling.alive & (reg.lower == -np.inf) & (reg.upper == np.inf))
    base, margin = baseline(problem, fold), ALIKE * scaling.spread
    # Twins have one gradient, which rules out most data without a look at it.
    pulls = abs(base.gradient[0, 0, 1:]) / base.gradient_scale[0]
    columns, families = _split(columns, 0 * columns, pulls, margin)
    if not len(columns):
        return path
    in_model = np.isin(families, families[np.asarray(path.coefs.any(axis=(0, 1, 2)))[columns]])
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
