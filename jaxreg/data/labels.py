"""Reads class labels, and refuses numbers that are more likely measurements or counts."""

from collections.abc import Sequence

import numpy as np

from jaxreg.data.categories import MAX_LEVELS, refuse_respellings
from jaxreg.data.column import Column
from jaxreg.data.hosts import Hosts

TELLING_ROWS = 30  # from this many, it is no accident that no two labels exceed a total

_AS_TEXT = "pass them as text labels, or name their column in categorical="
_AS_SHARES = 'use loss="binomial" on the share of successes, with the trials as weights'


def distinct(labels: np.ndarray, hosts: Hosts) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels of all processes, and each entry's position among them."""
    own, codes = np.unique(labels, return_inverse=True)
    if not hosts.many:
        return own, codes
    known = np.array(sorted(hosts.union(own.tolist())))
    return known, np.searchsorted(known, own)[codes]


def read_classes(
    columns: Sequence[Column], hosts: Hosts, *, declared: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and each row's position among them."""
    for column in columns:
        if column.is_numeric:
            column.numbers()  # refuses infinity
        elif not (declared or column.is_categorical):
            refuse_respellings(column, *column.levels())
    labels = np.stack([column.labels for column in columns], axis=1)
    title = columns[0].title
    if labels.dtype.kind == "O":
        if len({isinstance(label, str) for label in set(labels.flat)}) > 1:
            raise ValueError(f"{title} mixes text with other labels: give them all one type")
        labels = np.array(labels.tolist())
    classes, codes = distinct(labels, hosts)
    codes = codes.reshape(labels.shape)
    rows = hosts.total(len(labels))
    if not (declared or all(column.is_categorical for column in columns)):
        _refuse_fractions(title, classes)
        if len(columns) == 2 and _are_counts(classes, codes, rows, hosts):
            raise ValueError(
                f"{title} and {columns[1].title} look like counts of successes and failures, but "
                f'loss="logistic" would fit two targets of {len(classes)} classes: {_AS_SHARES}. '
                f"If they are classes, {_AS_TEXT}"
            )
    if len(classes) < 2:
        raise ValueError(f"{title} has only one class, {classes.tolist()[0]!r}, but needs two")
    if not declared and len(classes) > max(MAX_LEVELS, rows / 2):
        raise ValueError(
            f"{title} has {len(classes)} different values, so it looks continuous, "
            'but loss="logistic" needs class labels'
        )
    return classes, codes.astype(np.float64)


def _refuse_fractions(title: str, classes: np.ndarray) -> None:
    if classes.dtype.kind == "f" and (fractions := classes[classes % 1 != 0]).size:
        raise ValueError(
            f"{title} holds fractions such as {fractions[0]:g}, so it looks continuous, but "
            f'loss="logistic" needs class labels. If they are classes, {_AS_TEXT}; '
            f"if they are proportions, {_AS_SHARES}"
        )


def _are_counts(classes: np.ndarray, codes: np.ndarray, rows: int, hosts: Hosts) -> bool:
    """Whether two columns plainly share out trials: their total is fixed, or never exceeds the
    largest count, or they do not take the same values, as targets of the same classes would."""
    if classes.dtype.kind not in "iuf" or classes[0] < 0 or len(classes) < 3:
        return False
    totals = classes.astype(float)[codes].sum(axis=1)
    least, most = hosts.stack(totals.min()).min(), hosts.stack(totals.max()).max()
    counts = hosts.total(np.array([np.bincount(own, minlength=len(classes)) for own in codes.T]))
    return least == most or (most <= classes[-1] and rows >= TELLING_ROWS) or not counts.all()
