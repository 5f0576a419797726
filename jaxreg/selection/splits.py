"""Which rows learn, which validate and which test, from `cv`, `test`, `groups` and `time`."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from jaxreg.data.dataset import Dataset
from jaxreg.data.labels import distinct
from jaxreg.runtime.sizes import row_numbers
from jaxreg.selection.dealing import Deck
from jaxreg.selection.options import Options

Pairs = list[tuple[np.ndarray, np.ndarray]]

# Up to this many rows, leave-one-out refits: one row then moves the scales too much to hold them.
REFIT_ROWS = 100


@dataclass(frozen=True)
class Split:
    """Rising row numbers in the Dataset. Rows of no weight are in none of them."""

    test: np.ndarray
    fitted: np.ndarray  # the rows of the final fit
    folds: Pairs  # (training, validation); empty if a shortcut stands in for leave-one-out
    name: str | None
    by_row: bool = False  # leave-one-out

    @property
    def single(self) -> bool:
        """With one cross-validation set, the final fit is that fold's."""
        return len(self.folds) == 1

    def counts(self, data: Dataset) -> dict[str, int]:
        """Of rows, over all processes."""
        rows = {
            "fitted": len(self.fitted),
            "test": len(self.test),
            "dropped": data.n_given - len(data.y),
        }
        if self.single:
            rows["validation"] = len(self.folds[0][1])
        return {name: int(data.hosts.total(count)) for name, count in rows.items()}


def split_rows(data: Dataset, options: Options) -> Split:
    classes = None if data.classes is None else data.y[:, 0].astype(int)
    hosts, live = data.hosts, data.weights > 0
    deck = Deck(classes, data.groups, data.time, options.seed, hosts)
    in_test = _test_mask(data, options.test, deck)
    test, rest = row_numbers(in_test & live), row_numbers(~in_test & live)
    taken, left = hosts.total(np.array([len(test), len(rest)]))
    if not left or (options.test is not None and not taken):
        raise ValueError(f"test must leave rows on both sides, but takes {taken} of {taken + left}")
    _check_apart(data, "test", rest, test)

    cv, by_row = options.cv, False
    if cv is None:
        folds, name = [], None
    elif isinstance(cv, str):
        folds, name, by_row = _leave_one_out(cv, rest, deck), "leave-one-out", data.groups is None
    else:
        folds = _folds(data, cv, rest, in_test, deck)
        name = f"{len(folds)} folds" if len(folds) > 1 else "one cross-validation set"
    split = Split(test, folds[0][0] if len(folds) == 1 else rest, folds, name, by_row)
    _check_classes(data, split)
    return split


def _test_mask(data: Dataset, test: Any, deck: Deck) -> np.ndarray:
    mask = np.zeros(len(data.y), bool)
    if _is_fraction(test):
        rows = np.flatnonzero(data.weights > 0)
        mask[rows] = deck.deal(rows, np.array([1 - test, test]), "a test set")
    elif test is not None:
        given = np.asarray(data.own_rows(test))
        if given.dtype != bool or given.shape != (data.n_given,):
            raise ValueError(
                f"test must be a fraction between 0 and 1, or True or False for each of the "
                f"{data.n_given} rows, not {_described(test)}"
            )
        mask = given[data.kept]
    return mask


def _leave_one_out(cv: str, rows: np.ndarray, deck: Deck) -> Pairs:
    if cv != "loo":
        raise ValueError(f'unknown cv {cv!r}: the only name is "loo"')
    deck.hosts.refuse('cv="loo"', "pass a number of folds")
    if deck.time is not None:
        raise ValueError('cv="loo" trains on later rows, so it cannot keep to time: use cv=5')
    units = deck.units(rows)
    if units.max() == 0:
        raise ValueError("too few rows (samples) or groups for leave-one-out: there is only 1")
    refits = deck.groups is not None or len(rows) <= REFIT_ROWS
    return _each_part(rows, units, units.max() + 1) if refits else []


def _folds(data: Dataset, cv: Any, rows: np.ndarray, in_test: np.ndarray, deck: Deck) -> Pairs:
    total = data.hosts.total
    if isinstance(cv, Integral) and int(cv) >= 2:
        count, what = int(cv), f"{cv} folds"
        if count > (available := total(len(rows))):
            raise ValueError(f"too few rows (samples) for {what}: there are only {available}")
        if deck.time is None:
            return _each_part(rows, deck.deal(rows, np.ones(count), what), count)
        parts = deck.deal(rows, np.ones(count + 1), f"{what} in time order")
        return [(rows[parts < part], rows[parts == part]) for part in range(1, count + 1)]
    if _is_fraction(cv):
        share = cv * total((data.weights > 0).sum()) / total(len(rows))
        if share >= 1:
            raise ValueError(f"cv={cv} and test together leave no rows to learn from")
        parts = deck.deal(rows, np.array([1 - share, share]), "a cross-validation set")
        return [(rows[parts == 0], rows[parts == 1])]

    usable = np.zeros(len(data.y), bool)
    usable[rows] = True
    folds = []
    for index, pair in enumerate(_given_pairs(data, cv, in_test)):
        train, validation = (np.sort(part[usable[part]], kind="stable") for part in pair)
        if not total(len(train)) or not total(len(validation)):
            raise ValueError(f"fold {index} of cv has no usable rows to train or to validate on")
        if len(shared := validation[np.isin(validation, train, kind="table")]):
            raise ValueError(
                f"fold {index} of cv trains and validates on row {data.row_number(shared[0])}"
            )
        _check_apart(data, f"fold {index} of cv", train, validation)
        folds.append((train, validation))
    if not folds:
        raise ValueError("cv gave no folds")
    return folds


def _given_pairs(data: Dataset, cv: Any, in_test: np.ndarray) -> Pairs:
    """From a splitter, from pairs of row numbers in X, or from one fold id per row."""
    if hasattr(cv, "split"):
        data.hosts.refuse("a splitter", "pass a number of folds, or one fold id per row")
    if hasattr(cv, "test_fold"):  # scikit-learn's PredefinedSplit numbers all the rows
        cv = cv.split()
    elif hasattr(cv, "split"):
        rows = np.flatnonzero(~in_test)
        if data.time is not None:
            rows = rows[np.argsort(data.time[rows], kind="stable")]
        y = data.y[rows, 0] if data.classes is None else data.y[rows, 0].astype(int)
        groups = None if data.groups is None else data.groups[rows]
        return [(rows[a], rows[b]) for a, b in cv.split(rows[:, None], y, groups)]
    if not isinstance(cv, Iterable):
        raise ValueError(
            f'cv must be a number of folds from 2, a fraction between 0 and 1, "loo", one fold id '
            f"per row, a splitter, (train, validation) pairs or None, not {_described(cv)}"
        )
    entries = np.asarray(data.own_rows(cv)) if hasattr(cv, "__array__") else list(cv)
    if len(entries) and (entries[0] is None or np.isscalar(entries[0])):
        return _from_ids(data, np.asarray(entries), np.flatnonzero(~in_test & (data.weights > 0)))
    return [_from_pair(data, index, pair) for index, pair in enumerate(entries)]


def _from_ids(data: Dataset, ids: np.ndarray, rows: np.ndarray) -> Pairs:
    if len(ids) != data.n_given:
        raise ValueError(f"cv has {len(ids)} fold ids, but X has {data.n_given} rows")
    ids = ids[data.kept[rows]]
    if (gaps := (ids != ids) | (ids == None)).any():  # noqa: E711  (entry by entry)
        raise ValueError(f"cv has no fold id for row {data.row_number(rows[gaps.argmax()])}")
    names, parts = distinct(ids, data.hosts)
    if len(names) == 1:
        raise ValueError("cv's fold ids are all the same, but there must be two folds at least")
    return _each_part(rows, parts, len(names))


def _from_pair(data: Dataset, index: int, pair: Any) -> tuple[np.ndarray, np.ndarray]:
    position = np.full(data.n_given, -1)
    position[data.kept] = np.arange(len(data.kept))
    parts = [np.asarray(part) for part in pair]
    if len(parts) != 2 or any(p.ndim != 1 or (p.size and p.dtype.kind not in "iu") for p in parts):
        raise ValueError(f"fold {index} of cv must be a pair of row numbers: [(train, validation)]")
    for part in parts:
        if len(outside := part[(part < 0) | (part >= data.n_given)]):
            raise ValueError(
                f"fold {index} of cv has row {outside[0]}, but X has {data.n_given} rows"
            )
    train, validation = (position[part.astype(int)] for part in parts)
    return train[train >= 0], validation[validation >= 0]


def _each_part(rows: np.ndarray, parts: np.ndarray, count: int) -> Pairs:
    return [(rows[parts != part], rows[parts == part]) for part in range(count)]


def _check_apart(data: Dataset, what: str, train: np.ndarray, held: np.ndarray) -> None:
    if not len(held):
        return
    if data.groups is not None and (both := np.isin(data.groups[held], data.groups[train])).any():
        raise ValueError(f"{what} splits the group of row {data.row_number(held[both.argmax()])}")
    if data.time is not None and data.time[held].min() <= data.time[train].max():
        row = data.row_number(held[data.time[held].argmin()])
        raise ValueError(
            f"{what} holds out row {row}, which is no later in time than all it trains on"
        )


def _check_classes(data: Dataset, split: Split) -> None:
    """A class that a fit never sees would have a bias of minus infinity."""
    if data.classes is None:
        return
    sets = [(f"the training rows of fold {i}", fold[0], 1) for i, fold in enumerate(split.folds)]
    least = 2 if split.by_row else 1
    for what, rows, needed in [("the rows to fit", split.fitted, least), *sets]:
        for target in data.y[rows].astype(int).T:
            counts = data.hosts.total(np.bincount(target, minlength=len(data.classes)))
            if counts.min() < needed:
                raise ValueError(
                    f"{what} have {'no' if needed == 1 else 'fewer than two'} rows of class "
                    f"{data.classes.tolist()[counts.argmin()]!r}: merge or drop that class, "
                    "or choose other folds"
                )


def _is_fraction(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < 1


def _described(value: Any) -> str:
    array = np.asarray(value)
    return f"{array.dtype} values of shape {array.shape}" if array.ndim else repr(value)
