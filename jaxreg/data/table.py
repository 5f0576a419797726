"""The feature columns of the rows to fit, checked and held as one matrix."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxreg.data.categories import refuse_false_categories
from jaxreg.data.checks import all_finite
from jaxreg.data.column import Level
from jaxreg.data.frame import AbstractFrame


@dataclass(frozen=True)
class Table:
    values: np.ndarray  # (m, columns); a gap is NaN, and a category its position in `levels`
    levels: dict[int, tuple[Level, ...]]  # of each categorical column
    chosen: tuple[int, ...]  # which of the inputs these columns are
    input_names: tuple[str, ...] | None
    n_inputs: int  # columns of X, not counting y, weights and the like
    fills_gaps: bool
    has_gaps: bool

    def incomplete_rows(self) -> np.ndarray:
        if not self.has_gaps:
            return np.zeros(len(self.values), dtype=bool)
        return np.isnan(self.values).any(axis=1)

    def take_complete(self, rows: np.ndarray) -> "Table":
        return replace(self, values=self.values[rows], has_gaps=False)


def read_table(
    frame: AbstractFrame,
    *,
    inputs: Sequence[int],
    chosen: Sequence[int],
    categorical: Collection[int],
    missing: str,
) -> Table:
    """Read the `chosen` columns, which are among the `inputs`. All are positions in the frame."""
    values = None if set(categorical) & set(chosen) else frame.numbers(chosen)
    levels: dict[int, tuple[Level, ...]] = {}
    has_gaps = False
    if values is None or not all_finite(values):
        values = np.empty((len(frame), len(chosen)), order="F")
        for index, position in enumerate(chosen):
            column = frame.column(position)
            declared = column.is_categorical or position in categorical
            if column.gaps.all() and not declared:
                raise ValueError(f"{column.title} has only gaps: leave it out with exclude=")
            if declared or not column.is_numeric:
                levels[index], codes = column.levels()
                if not declared:
                    refuse_false_categories(column, levels[index], codes)
                values[:, index] = codes
                continue
            if missing == "error":
                column.refuse_gaps('use missing="drop" to skip such rows, or missing="mean"')
            values[:, index] = column.numbers()
            has_gaps |= bool(column.gaps.any())
    return Table(
        values=values,
        levels=levels,
        chosen=tuple(np.searchsorted(inputs, chosen).tolist()),
        input_names=frame.names and tuple(frame.names[position] for position in inputs),
        n_inputs=len(inputs),
        fills_gaps=missing == "mean",
        has_gaps=has_gaps,
    )
