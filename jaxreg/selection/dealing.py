"""Seeded ways to deal rows into parts that respect classes, groups and time."""

from typing import NamedTuple

import numpy as np

from jaxreg.data.hosts import Hosts

SHUFFLED = 2**16  # rows of a class that are shuffled among themselves


class Deck(NamedTuple):
    """What must be respected, one entry per row of the data."""

    classes: np.ndarray | None
    groups: np.ndarray | None
    time: np.ndarray | None
    seed: int
    hosts: Hosts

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
        count = self.hosts.total(len(rows)) if units is None else units.max() + 1
        if count < len(shares):
            raise ValueError(f"too few {self._unit_name} for {what}: there are only {count}")
        if self.time is not None and units is not None:
            return _in_order(np.bincount(units), shares)[units]
        classes = np.zeros(len(rows), np.int8) if self.classes is None else self.classes[rows]
        if units is None:
            return self._by_row(classes, shares)
        order = np.random.default_rng([self.seed, len(shares), len(rows)]).permutation(count)
        return _by_group(units, classes, order, shares)[units]

    def _by_row(self, classes: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Class after class, in shuffled blocks. A row's part follows from its rank in its class,
        so a process needs only the others' counts to deal as a single one would."""
        kinds = int(self.hosts.stack(classes.max(initial=0)).max()) + 1
        counts = self.hosts.stack(np.bincount(classes, minlength=kinds))
        totals, befores = counts.sum(axis=0).tolist(), counts[: self.hosts.index].sum(axis=0)
        parts, count = np.empty(len(classes), np.min_scalar_type(len(shares))), sum(totals)
        for label, (total, before) in enumerate(zip(totals, befores.tolist(), strict=True)):
            members, start = np.flatnonzero(classes == label), sum(totals[:label])
            for first in range(before - before % SHUFFLED, before + len(members), SHUFFLED):
                random = np.random.default_rng([self.seed, len(shares), count, start + first])
                order = random.permutation(min(SHUFFLED, total - first)) + (first - before)
                places = np.flatnonzero((order >= 0) & (order < len(members)))
                parts[members[order[places]]] = _interleaved(start + first + places, count, shares)
        return parts

    @property
    def _unit_name(self) -> str:
        if self.time is None:
            return "rows (samples)" if self.groups is None else "groups"
        return "distinct times" if self.groups is None else "periods that no group runs across"


def _interleaved(places: np.ndarray, count: int, shares: np.ndarray) -> np.ndarray:
    """Parts in turn, so that every stretch of the `count` places has them in proportion."""
    if len(shares) > 2 or shares[0] == shares[1]:
        return places % len(shares)
    share = np.clip(round(count * shares[1] / shares.sum()), 1, count - 1) / count
    return np.floor((places + 1) * share + 0.5) - np.floor(places * share + 0.5)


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
