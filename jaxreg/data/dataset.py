"""Checks everything that has one entry per row, once, on entry."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxreg.data.checks import check_choice
from jaxreg.data.column import Column
from jaxreg.data.frame import AbstractFrame, as_frame
from jaxreg.data.hosts import ALONE, Hosts
from jaxreg.data.labels import read_classes
from jaxreg.data.streamed import local_parts
from jaxreg.data.table import Table, read_table


@dataclass(frozen=True)
class Dataset:
    """The m rows that remain after `missing="drop"`."""

    table: Table
    y: np.ndarray  # (m, targets) float64; with classes, their positions in `classes`
    many_targets: bool  # y came in two-dimensional
    classes: np.ndarray | None  # the sorted labels, in the user's type
    target_names: tuple[str, ...] | None
    target_columns: list[Column]  # their `place` names a row in a message
    weights: np.ndarray  # (m,)
    offset: np.ndarray | None  # (m, 1) or (m, targets)
    offset_name: str | None
    groups: np.ndarray | None  # (m,) integer codes
    time: np.ndarray | None  # (m,) integer ranks
    kept: np.ndarray  # (m,) row numbers in the user's X
    n_given: int
    first_row: int

    @property
    def hosts(self) -> Hosts:
        return self.table.hosts

    def row_number(self, row: int | np.integer) -> int:
        """As messages count it."""
        return self.kept[row] + self.first_row

    def own_rows(self, values: Any) -> Any:
        return _own_rows(values, self.n_given, self.hosts)


def prepare(
    X: Any,
    y: Any,
    *,
    classify: bool,
    weights: Any = None,
    offset: Any = None,
    groups: Any = None,
    time: Any = None,
    columns: Any = None,
    exclude: Any = None,
    categorical: Any = None,
    missing: str = "error",
    hosts: Hosts = ALONE,
) -> Dataset:
    """Check the data. y, weights, offset, groups and time are values, or names of X's columns."""
    check_choice("missing", missing, ("error", "drop", "mean"))
    frame = as_frame("X", X)
    _check_placement("X", X, len(frame), hosts)
    if 0 in frame.shape:
        raise ValueError(f"{frame.title} is empty: its shape is {frame.shape}")
    if y is None:
        raise ValueError("y is None, but must be the values to predict, or their column's name")

    given = {"y": y, "weights": weights, "offset": offset, "groups": groups, "time": time}
    given = {name: values for name, values in given.items() if values is not None}
    for name in given.keys() & {"groups", "time"}:
        hosts.refuse(name, "pass cv one fold id per row, and test a mask")
    roles = {
        name: _Role.read(name, _own_rows(values, len(frame), hosts), frame)
        for name, values in given.items()
    }
    declared = set(frame.positions(categorical))
    inputs, chosen = _choose_columns(frame, roles, columns, exclude)
    table = read_table(
        frame, inputs=inputs, chosen=chosen, categorical=declared, missing=missing, hosts=hosts
    )

    kept = np.arange(len(frame))
    if missing == "drop":
        gaps = [column.gaps for role in roles.values() for column in role.columns]
        kept = np.flatnonzero(~np.any([table.incomplete_rows(), *gaps], axis=0))
        if not hosts.any(len(kept)):
            raise ValueError('every row has a gap: use missing="mean", or exclude= some columns')
        if not len(kept):
            raise ValueError("every row of this process has a gap: share the rows out otherwise")
        table = table.take_complete(kept)
    read = {name: role.complete_columns(kept) for name, role in roles.items()}

    if classify:
        meant = not declared.isdisjoint(roles["y"].positions)
        classes, targets = read_classes(read["y"], hosts, declared=meant)
    else:
        classes, targets = None, _stack(read["y"], '; for class labels use loss="logistic"')
    offsets = _stack(read["offset"]) if "offset" in read else None
    if offsets is not None and offsets.shape[1] not in (1, targets.shape[1]):
        raise ValueError(f"offset has {offsets.shape[1]} columns, but y has {targets.shape[1]}")
    return Dataset(
        table=table,
        y=targets,
        many_targets=len(read["y"]) > 1 or (roles["y"].is_matrix and not classify),
        classes=classes,
        target_names=roles["y"].names,
        target_columns=read["y"],
        weights=_read_weights(read["weights"][0], hosts)
        if "weights" in read
        else np.broadcast_to(1.0, len(kept)),
        offset=offsets,
        offset_name=offset if isinstance(offset, str) else None,
        groups=read["groups"][0].levels()[1] if "groups" in read else None,
        time=read["time"][0].ranks() if "time" in read else None,
        kept=kept,
        n_given=len(frame),
        first_row=frame.first_row,
    )


def _own_rows(values: Any, count: int, hosts: Hosts) -> Any:
    """This process's `count` entries, from those, or from an array of every process's."""
    if isinstance(values, jax.Array) and not values.is_fully_addressable:
        if not values.is_fully_replicated:
            _check_placement("every array", values, count, hosts)
        values = np.concatenate(local_parts(values))
    ends = hosts.stack(count).cumsum()
    if hosts.many and isinstance(values, np.ndarray | jax.Array) and len(values) == ends[-1]:
        return values[ends[hosts.index] - count : ends[hosts.index]]
    return values


def _check_placement(title: str, array: Any, count: int, hosts: Hosts) -> None:
    """Other arguments are matched with a spanning array's rows by the processes' order."""
    if not isinstance(array, jax.Array) or array.is_fully_addressable:
        return
    spans = {shard.index[0].indices(len(array))[:2] for shard in array.addressable_shards}
    end = hosts.stack(count).cumsum()[hosts.index]
    if (min(spans)[0], max(spans)[1], sum(b - a for a, b in spans)) != (end - count, end, count):
        raise ValueError(
            f"{title} must give each process its own block of rows, in the processes' order, "
            "as a mesh of jax.devices() with PartitionSpec('rows') does"
        )


@dataclass(frozen=True)
class _Role:
    """The columns of y, the weights, the offset, the groups or the time."""

    columns: list[Column]
    names: tuple[str, ...] | None
    positions: list[int]  # in X, if they were given by name
    is_matrix: bool

    @classmethod
    def read(cls, name: str, given: Any, X: AbstractFrame) -> "_Role":
        if isinstance(given, str) or _lists_names(given, X):
            positions = X.positions(given)
            names = (given,) if isinstance(given, str) else tuple(given)
            role = cls([X.column(j) for j in positions], names, positions, len(names) > 1)
        else:
            own = as_frame(name, given)
            if len(own) != len(X):
                raise ValueError(f"{X.title} has {len(X)} rows, but {name} has {len(own)}")
            columns = [own.column(j) for j in range(own.shape[1])]
            role = cls(columns, own.names, [], own.is_matrix)
        if len(role.columns) != 1 and not (role.columns and name in ("y", "offset")):
            raise ValueError(f"{name} must have one value per row, not {len(role.columns)}")
        return role

    def complete_columns(self, kept: np.ndarray) -> list[Column]:
        columns = [c if len(kept) == len(c.values) else c.take(kept) for c in self.columns]
        for column in columns:
            column.refuse_gaps('only features are ever filled in, so use missing="drop"')
        return columns


def _lists_names(given: Any, X: AbstractFrame) -> bool:
    """Whether this is a list of column names rather than of one label per row."""
    if X.names is None or not isinstance(given, list | tuple) or not given:
        return False
    are_text = all(isinstance(entry, str) for entry in given)
    return are_text and (set(given) <= set(X.names) or len(given) < min(X.shape))


def _choose_columns(
    frame: AbstractFrame, roles: dict[str, _Role], columns: Any, exclude: Any
) -> tuple[list[int], list[int]]:
    """The positions of the columns that a row to predict will have, and of the features."""
    everything = range(frame.shape[1])
    with_role = {position for role in roles.values() for position in role.positions}
    wanted = [j for j in everything if j not in with_role and j not in frame.index]
    if columns is not None:
        wanted = list(dict.fromkeys(frame.positions(columns)))
    excluded = set(frame.positions(exclude))
    chosen = [position for position in wanted if position not in excluded]
    if leaked := set(chosen) & set(roles["y"].positions):
        raise ValueError(f"{frame.column(min(leaked)).title} is the target, so it is no feature")
    if not chosen:
        raise ValueError(f"no column of {frame.title} is left to use as a feature")
    not_inputs = (with_role | frame.index) - set(chosen)
    return [j for j in everything if j not in not_inputs], chosen


def _stack(columns: list[Column], advice: str = "") -> np.ndarray:
    numbers = [column.numbers(advice) for column in columns]
    return np.stack(numbers, axis=1) if len(numbers) > 1 else numbers[0][:, None]


def _read_weights(column: Column, hosts: Hosts) -> np.ndarray:
    weights = column.numbers()
    if weights[row := weights.argmin()] < 0:
        raise ValueError(f"{column.place(row)} is {weights[row]:g}, but weights cannot be negative")
    if not hosts.any(weights.any()):
        raise ValueError("the weights are all zero, so there is nothing to fit")
    return weights
