"""The columns of a parsed text file. Those that are stored as written are typed on demand."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import IntFlag, auto

import numpy as np

from jaxreg.data import streamed
from jaxreg.data.column import Column
from jaxreg.data.notation import AmbiguousMarkError, Cell, Style, Use, read_cells
from jaxreg.data.sources import AbstractSource, Written
from jaxreg.data.spelling import tidy
from jaxreg.data.spool import Spool


class Kind(IntFlag):
    """What a piece of a column holds."""

    GAPS = auto()  # and nothing else
    WHOLE = auto()  # numbers that read the same with either decimal mark
    POINT = auto()
    COMMA = auto()
    TRUTH = auto()
    TEXT = auto()  # stored as positions among the column's distinct cells


_CONSISTENT = (
    Kind.GAPS | Kind.WHOLE | Kind.POINT,
    Kind.GAPS | Kind.WHOLE | Kind.COMMA,
    Kind.GAPS | Kind.TRUTH,
    Kind.TEXT,
)


class TextTable(AbstractSource):
    def __init__(
        self, header: list[str], style: Style, uses: Mapping[str, Use], usual_use: Use
    ) -> None:
        self._places = np.flatnonzero(list(map(bool, header)))  # of the named columns
        self.names, self.length = list(filter(None, header)), 0
        self.style, self._uses, self._usual_use = style, uses, usual_use
        self.cells: dict[int, list[Cell]] = {}  # by place, for the columns of text
        self._kinds = np.zeros(len(header), int)
        self._spool = Spool(len(header))
        self._first, self._loaded = 0, np.empty((0, 0))

    def add(self, numbers: np.ndarray, kinds: np.ndarray, *, used: int) -> None:
        """More rows. Those beyond the `used` ones count only if others follow."""
        if len(numbers):
            self.length = self._spool.length + used if used else self.length
            self._spool.add(numbers)
            self._kinds |= kinds

    def with_both_marks(self) -> list[str]:
        """The columns that were read with decimal points in one piece, and commas in another."""
        both = int(Kind.POINT | Kind.COMMA)
        return [self.names[j] for j in np.flatnonzero(self._kinds[self._places] & both == both)]

    def mixed(self) -> list[str]:
        """The columns whose pieces differ in type."""
        kinds = self._kinds[self._places]
        fits = np.any([kinds | int(allowed) == int(allowed) for allowed in _CONSISTENT], axis=0)
        return [self.names[position] for position in np.flatnonzero(~fits)]

    def column(self, position: int, title: str) -> Column:
        place = int(self._places[position])
        stored = self._stored(place)
        if place not in self.cells:
            is_truth = bool(self._kinds[place] & Kind.TRUTH)
            return self.as_column(title, _narrowed(stored, is_truth))
        cells, use = self.cells[place], self._uses.get(self.names[position], self._usual_use)
        try:
            values = read_cells(cells, use, self.style)
        except AmbiguousMarkError as error:
            raise ValueError(f"{title} {error}") from None
        distinct = Column.of(title, np.array(values, object))
        if distinct.values.dtype.kind == "f" and use is Use.ANY:
            distinct = Column.of(title, _narrowed(distinct.numbers(), is_truth=False))
        words = (tidy(cell.text) for cell, gap in zip(cells, distinct.gaps, strict=True) if gap)
        column = distinct.take(stored.astype(int))
        word = None if column.is_numeric else next(filter(None, words), None)
        return replace(column, row_numbers=range(1, self.length + 1), gap_word=word)

    def numbers(self, positions: Sequence[int]) -> Iterator[np.ndarray] | None:
        places = self._places[list(positions)].tolist()
        return map(self._stored, places) if self.cells.keys().isdisjoint(places) else None

    def written(self, position: int) -> Written:
        place = int(self._places[position])
        texts = [cell.text if cell.text or cell.quoted else None for cell in self.cells[place]]
        return Written(np.array(texts, object)[self._stored(place).astype(int)].tolist())

    def numeric_blocks(self) -> Iterator[np.ndarray]:
        """The columns of numbers, some at a time, as (columns, rows)."""
        is_numeric = self._kinds & int(Kind.WHOLE | Kind.POINT | Kind.COMMA) > 0
        for start in range(0, len(is_numeric) if self.length else 0, self._batch):
            yield self._batch_from(start)[is_numeric[start : start + self._batch]]

    @property
    def _batch(self) -> int:
        return max(streamed.BLOCK // max(self.length, 1), 1)

    def _batch_from(self, place: int) -> np.ndarray:
        stop = min(place + self._batch, self._spool.width)
        return self._spool.columns(place, stop)[:, : self.length]

    def _stored(self, place: int) -> np.ndarray:
        if not 0 <= place - self._first < len(self._loaded):
            self._first = place - place % self._batch
            self._loaded = self._batch_from(self._first)
        return self._loaded[place - self._first]


def _narrowed(numbers: np.ndarray, is_truth: bool) -> np.ma.MaskedArray:
    """As booleans, or as integers if they all are."""
    gaps = np.isnan(numbers)
    values = np.where(gaps, 0, numbers)
    if (values == values.round()).all() and (abs(values) < 2**53).all():
        values = values.astype(bool if is_truth else np.int64)
    return np.ma.masked_array(values, gaps)
