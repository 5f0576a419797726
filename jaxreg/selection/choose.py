"""Choosing λ from its scores."""

import numpy as np

TIE = 1e-12  # scores closer than this, relatively, differ by rounding


def choose(score: np.ndarray, error: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each target, the index of the best λ and of the largest within one standard error.

    The arrays are (L, targets) with λ falling, and a higher score is better.
    """
    score = np.where(usable & ~np.isnan(score), np.maximum(score, -np.finfo(float).max), -np.inf)
    top = score.max(axis=0)
    best = (score >= top - TIE * np.minimum(abs(top), 1e300)).argmax(axis=0)
    floor = at(score, best) - np.nan_to_num(at(error, best), posinf=0)
    return best, (score >= floor).argmax(axis=0)


def at(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """From (L, targets, …), each target's entry at its own λ."""
    return values[index, np.arange(len(index))]
