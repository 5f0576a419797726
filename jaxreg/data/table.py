"""The feature columns of the rows to fit, checked and held as one matrix."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.data.categories import refuse_false_categories
from jaxreg.data.checks import all_finite
from jaxreg.data.column import Level
from jaxreg.data.frame import AbstractFrame, SparseFrame
from jaxreg.data.hosts import Hosts
from jaxreg.data.sparse import entrywise
from jaxreg.data.streamed import Shards, Streamed, Values, blocks, from_columns, on_shards, taken

ONLY_GAPS = "{} has only gaps: leave it out with exclude="
GAP_ADVICE = 'use missing="drop" to skip such rows, or missing="mean"'


@dataclass(frozen=True)
class Table:
    values: Values  # (m, columns); a gap is NaN, and a category its position in `levels`
    levels: dict[int, tuple[Level, ...]]  # of each categorical column
    chosen: tuple[int, ...]  # which of the inputs these columns are
    input_names: tuple[str, ...] | None
    n_inputs: int  # columns of X, not counting y, weights and the like
    fills_gaps: bool
    has_gaps: bool  # in any process's rows
    hosts: Hosts

    def incomplete_rows(self) -> np.ndarray:
        if not self.has_gaps:
            return np.zeros(self.values.shape[0], dtype=bool)
        gaps = (entrywise(np.isnan, block).sum(axis=1) for _, block in blocks(self.values))
        return np.concatenate(list(gaps)) > 0

    def take_complete(self, rows: np.ndarray) -> "Table":
        values = self.values if len(rows) == self.values.shape[0] else taken(self.values, rows)
        return replace(self, values=values, has_gaps=False)


def read_table(
    frame: AbstractFrame,
    *,
    inputs: Sequence[int],
    chosen: Sequence[int],
    categorical: Collection[int],
    missing: str,
    hosts: Hosts,
) -> Table:
    """Read the `chosen` columns, which are among the `inputs`. All are positions in the frame."""
    declared, advice = set(categorical) & set(chosen), GAP_ADVICE if missing == "error" else None
    if declared and isinstance(frame, SparseFrame):
        raise ValueError("a sparse X takes no categorical columns: give each level a column")
    levels: dict[int, tuple[Level, ...]] = {}
    gaps = np.zeros(len(chosen), int)  # in each numeric column

    def columns() -> Iterator[np.ndarray]:
        for index, position in enumerate(chosen):
            column = frame.column(position)
            meant = column.is_categorical or position in declared
            if meant or not (column.is_numeric or column.gaps.all()):
                levels[index], codes = column.levels()
                if not meant:
                    refuse_false_categories(column, levels[index], codes)
                yield codes
                continue
            gaps[index] = column.gaps.sum()
            if advice and not column.gaps.all():
                column.refuse_gaps(advice)
            yield column.numbers()

    values = None if declared else frame.numbers(chosen)
    if values is None:
        values = from_columns(columns(), (len(frame), len(chosen)), on_disk=frame.on_disk)
    else:
        values, gaps = checked(frame, chosen, values, advice)
    names = frame.names and tuple(frame.names[position] for position in inputs)
    hosts.agree("their columns' names or types", [len(inputs), names, chosen, sorted(levels)])
    empty = gaps == len(frame) if advice else hosts.total(gaps) == hosts.total(len(frame))
    if empty.any():
        raise ValueError(ONLY_GAPS.format(frame.title_of(chosen[empty.argmax()])))
    return Table(
        values=values,
        levels=levels,
        chosen=tuple(np.searchsorted(inputs, chosen).tolist()),
        input_names=names,
        n_inputs=len(inputs),
        fills_gaps=missing == "mean",
        has_gaps=hosts.any(gaps.any()),
        hosts=hosts,
    )


def checked(
    frame: AbstractFrame, positions: Sequence[int], values: Values, advice: str | None
) -> tuple[Values, np.ndarray]:
    """These columns' numbers, and each one's count of gaps. With `advice`, a gap is an error.

    Rows on disk are then checked as they are read, which saves reading them for this alone.
    """
    gaps = np.zeros(len(positions), int)

    def check(block: Any) -> Any:
        if all_finite(block):
            return block
        gaps[:] += entrywise(np.isnan, block).sum(axis=0)
        wrong = entrywise(np.isinf, block).sum(axis=0) + gaps * bool(advice)
        if wrong.any():
            column = frame.column(positions[(wrong > 0).argmax()])
            if advice and column.gaps.all():
                raise ValueError(ONLY_GAPS.format(column.title))
            if advice:
                column.refuse_gaps(advice)
            column.numbers()
        return block

    if isinstance(values, Shards):
        with on_shards():
            if all([_finite(part) for part in values.parts]):  # noqa: C419  (all start at once)
                return values, gaps
    elif isinstance(values, Streamed) and advice:
        return Streamed(values.shape, lambda rows: check(values[rows])), gaps
    if not (isinstance(values, np.ndarray) and all_finite(values)):
        for _, block in blocks(values):
            check(block)
    return values, gaps


@jax.jit
def _finite(part: jax.Array) -> jax.Array:
    return jnp.isfinite(part).all()
