"""A text file's parsed columns, kept in memory or, if they are large, in a temporary file."""

import weakref
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import numpy as np

from jaxreg.data import streamed


class _Stretch(NamedTuple):
    """One piece of one column: its values, then its gaps."""

    start: int
    length: int
    dtype: np.dtype
    is_text: bool  # the values are then positions among the column's texts


class Spool:
    def __init__(self, names: list[str]) -> None:
        self.names, self.length, self._written = names, 0, 0
        self._file = SpooledTemporaryFile(streamed.LARGE)  # noqa: SIM115  (closed with the spool)
        weakref.finalize(self, self._file.close)
        self._stretches: list[dict[int, _Stretch]] = [{} for _ in names]  # by their first row
        self._texts: list[dict[str, int]] = [{} for _ in names]

    def add(self, columns: list[np.ma.MaskedArray], *, keep_empty: bool) -> None:
        """More rows. Empty ones are dropped, or with `keep_empty` only those that end the file."""
        gaps = np.array([np.ma.getmaskarray(column) for column in columns])
        filled = np.flatnonzero(~gaps.all(axis=0))
        rows = slice(None) if keep_empty or len(filled) == gaps.shape[1] else filled
        for column, own, stretches, texts in zip(
            columns, gaps[:, rows], self._stretches, self._texts, strict=True
        ):
            if own.all():
                continue
            values, is_text = column.data[rows], column.dtype.kind == "O"
            if is_text:
                values = np.array([texts.setdefault(text, len(texts)) for text in values.tolist()])
            stretches[self._written] = _Stretch(self._file.tell(), len(own), values.dtype, is_text)
            self._file.write(values.tobytes() + own.tobytes())
        if len(filled):
            self.length = self._written + (int(filled[-1]) + 1 if keep_empty else len(filled))
        self._written += gaps.shape[1] if keep_empty else len(filled)

    def mixed(self) -> list[str]:
        """The columns whose pieces differ in type."""
        kinds = ({stretch[2:] for stretch in own.values()} for own in self._stretches)
        return [name for name, own in zip(self.names, kinds, strict=True) if len(own) > 1]

    def column(self, position: int) -> np.ma.MaskedArray:
        stretches = self._stretches[position]
        first = next(iter(stretches.values()), _Stretch(0, 0, np.dtype(float), False))
        values, gaps = np.zeros(self._written, first.dtype), np.ones(self._written, bool)
        for row, stretch in stretches.items():
            self._file.seek(stretch.start)
            for part in (values, gaps):
                self._file.readinto(part[row : row + stretch.length].data)
        if first.is_text:
            values = np.array(list(self._texts[position]), object)[values]
        elif values.dtype.kind == "f":
            values[gaps] = 0
            # So that the label 1 is not printed as 1.0.
            if (values == values.round()).all() and (abs(values) < 2**53).all():
                values = values.astype(np.int64)
        return np.ma.masked_array(values[: self.length], gaps[: self.length])
