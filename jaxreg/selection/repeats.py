"""Rows that repeat within a fold become one row of their total weight, which changes no fit.

A large table of categories has few distinct rows, and Newton's method reads each many times.
"""

from dataclasses import replace

import numpy as np

from jaxreg.data.dataset import Dataset
from jaxreg.selection.splits import Split

SAMPLE = 2000  # rows that tell whether to look at all of them


def merge_repeats(data: Dataset, split: Split) -> tuple[Dataset, Split]:
    """Not for figures that count rows, as a standard error over rows does."""
    values, count, random = data.table.values, len(split.fitted), np.random.default_rng(0)
    if not isinstance(values, np.ndarray) or data.table.has_gaps or count < 10 * SAMPLE:
        return data, split
    parts = [values, data.y, *([] if data.offset is None else [data.offset])]
    sample = split.fitted[random.choice(count, SAMPLE, replace=False)]
    spreads = (part[sample].std(axis=0, dtype=float) for part in parts)
    mixes = [random.normal(size=len(sd)) / np.where(sd > 0, sd, 1) for sd in spreads]

    def keys(rows: np.ndarray | slice) -> np.ndarray:
        return np.sum([part[rows] @ mix for part, mix in zip(parts, mixes, strict=True)], axis=0)

    # Chao's estimate of the kinds of row: those seen, and those that the rare ones hint at.
    seen = np.bincount(np.unique(keys(sample), return_counts=True)[1], minlength=3)
    if (seen.sum() + seen[1] ** 2 / (2 * seen[2] + 1)) * max(len(split.folds), 1) > count / 2:
        return data, split

    sets = [split.test, split.fitted, *(rows for fold in split.folds for rows in fold)]
    marks = sum(random.normal() * np.bincount(rows, minlength=len(data.y)) for rows in sets)
    _, firsts, kinds = np.unique(keys(slice(None)) + marks, return_index=True, return_inverse=True)
    firsts, twins = np.sort(firsts), firsts[kinds]
    if not all(np.array_equal(part, part[twins]) for part in (*parts, np.asarray(marks))):
        return data, split

    places = np.full(len(data.y), -1)
    places[firsts] = np.arange(len(firsts))
    test, fitted, *folds = (own[own >= 0] for own in (places[rows] for rows in sets))
    merged = replace(
        data,
        table=data.table.take_complete(firsts),
        y=data.y[firsts],
        weights=np.bincount(places[twins], data.weights),
        offset=None if data.offset is None else data.offset[firsts],
        kept=data.kept[firsts],
    )
    return merged, replace(
        split, test=test, fitted=fitted, folds=list(zip(folds[::2], folds[1::2], strict=True))
    )
