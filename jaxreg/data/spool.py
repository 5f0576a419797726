"""A text file's parsed rows, kept in memory or, if they are large, in a temporary file."""

import weakref
from tempfile import SpooledTemporaryFile

import numpy as np

from jaxreg.data import streamed


class Spool:
    """A float64 matrix that is written by rows, and read by columns."""

    def __init__(self, width: int) -> None:
        self.width, self.length = width, 0
        self._file = SpooledTemporaryFile(streamed.LARGE)  # noqa: SIM115  (closed with the spool)
        weakref.finalize(self, self._file.close)
        self._pieces: list[range] = []  # their rows; each lies in the file column by column

    def add(self, rows: np.ndarray) -> None:
        if len(rows):
            self._file.write(np.ascontiguousarray(rows.T).data)
            self._pieces.append(range(self.length, self.length + len(rows)))
            self.length += len(rows)

    def columns(self, start: int, stop: int) -> np.ndarray:
        """Neighbouring columns, in the shape (columns, rows)."""
        columns = np.empty((stop - start, self.length))
        for rows in self._pieces:
            part = np.empty((stop - start, len(rows)))
            self._file.seek(part.itemsize * (rows.start * self.width + start * len(rows)))
            self._file.readinto(part.data)
            columns[:, rows.start : rows.stop] = part
        return columns
