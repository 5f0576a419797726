"""Seeded ways to deal rows into parts that respect classes, groups and time."""

from typing import NamedTuple

import numpy as np


class Deck(NamedTuple):
    """What must be respected, one entry per row of the data."""

    classes: np.ndarray | None
    groups: np.ndarray | None
    time: np.ndarray | None
    seed: int

    def units(self, rows: np.ndarray) -> np.ndarray:
        """Number the sets of rows that cannot be parted; with `time`, in its order."""
        if self.time is None:
            labels = rows if self.groups is None else self.groups[rows]
            return np.unique(labels, return_inverse=True)[1]
        time = np.unique(self.time[rows], return_inverse=True)[1]
        if self.groups is None:
            return time
        ends = np.zeros(self.groups.max() + 1, int)
        np.maximum.at(ends, self.groups[rows], time)
        reach = np.zeros(time.max() + 1, int)
        np.maximum.at(reach, time, ends[self.groups[rows]])
        closed = np.maximum.accumulate(reach) == np.arange(len(reach))  # no group runs past it
        return (closed.cumsum() - closed)[time]

    def deal(self, rows: np.ndarray, shares: np.ndarray, what: str) -> np.ndarray:
        """Each row's part, in about these shares; with `time`, later parts come later."""
        plain = self.groups is None and self.time is None
        units = None if plain else self.units(rows)
        count = len(rows) if units is None else units.max() + 1
        if count < len(shares):
            raise ValueError(f"too few {self._unit_name} for {what}: there are only {count}")
        if self.time is not None and units is not None:
            return _in_order(np.bincount(units), shares)[units]
        classes = np.zeros(len(rows), int) if self.classes is None else self.classes[rows]
        order = np.random.default_rng([self.seed, len(shares), len(rows)]).permutation(count)
        if units is not None:
            return _by_group(units, classes, order, shares)[units]
        if self.classes is not None:
            order = order[np.argsort(classes[order], kind="stable")]
        parts = np.empty(count, int)
        parts[order] = _interleaved(count, shares)
        return parts

    @property
    def _unit_name(self) -> str:
        if self.time is None:
            return "rows (samples)" if self.groups is None else "groups"
        return "distinct times" if self.groups is None else "periods that no group runs across"


def _interleaved(count: int, shares: np.ndarray) -> np.ndarray:
    """Parts in turn, so that every stretch of the sequence has them in proportion."""
    if len(shares) > 2 or shares[0] == shares[1]:
        return np.arange(count) % len(shares)
    size = np.clip(round(count * shares[1] / shares.sum()), 1, count - 1)
    return np.diff((np.arange(count + 1) * size + count // 2) // count)


def _in_order(sizes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Consecutive parts, each of one unit at least."""
    middles, steps = sizes.cumsum() - sizes / 2, np.arange(1, len(shares))
    starts = np.searchsorted(middles, shares.cumsum()[:-1] / shares.sum() * sizes.sum())
    starts = np.maximum.accumulate(np.clip(starts - steps, 0, len(sizes) - len(shares))) + steps
    return np.searchsorted(starts, np.arange(len(sizes)), side="right")


def _by_group(
    units: np.ndarray, classes: np.ndarray, order: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Largest first, each group goes to the part that is shortest of its classes."""
    counts = np.zeros((len(order), classes.max() + 1))
    np.add.at(counts, (units, classes), 1)
    counts /= np.maximum(counts.sum(axis=0), 1)
    # Groups of like size stay shuffled, so that the seed matters and no part gets only large ones.
    order = order[np.argsort(-np.floor(np.log2(counts.sum(axis=1)))[order], kind="stable")]
    lacking = np.outer(shares / shares.sum(), np.ones(counts.shape[1]))
    parts, empty = np.empty(len(order), int), set(range(len(shares)))
    for left, unit in zip(range(len(order), 0, -1), order, strict=True):
        need = (lacking / shares[:, None]) @ (counts[unit] + 1e-9)
        part = min(empty) if left == len(empty) else int(need.argmax())
        parts[unit] = part
        lacking[part] -= counts[unit]
        empty.discard(part)
    return parts
