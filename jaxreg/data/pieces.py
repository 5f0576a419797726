"""Splits a piece of delimited text into its columns of plain numbers, and the cells of the rest.

Parsers drop a cell's quotes, and read 2024_01 and 007 as numbers. So a piece is escaped first:
`cell_of` gives back what was written, and a column that holds such a cell is not plain.
"""

import csv
import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np

from jaxreg.data.header import Header
from jaxreg.data.notation import GAPS, Cell

MAX_CELL = 2**31 - 1  # characters; the most that the csv module allows everywhere

_AS_NAN: Any = dict.fromkeys(GAPS, "nan")
_SWAPPED_MARKS = str.maketrans(",.", ".,")
_ESCAPE = re.compile("_(_?)")


class Plain(NamedTuple):
    """The columns that a parser can probably convert itself."""

    columns: list[int]
    decimal: str


class Piece(NamedTuple):
    numbers: np.ndarray  # (rows, columns), with NaN for gaps, and for the columns in `cells`
    cells: dict[int, np.ndarray]  # escaped text, by the column's position


@contextmanager
def long_cells() -> Iterator[None]:
    """Lift the csv module's limit, which a whole line exceeds when split at the wrong sign."""
    previous = csv.field_size_limit(MAX_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(previous)


def escape(text: str, separator: str, *, quotes: bool, zeros: bool) -> str:
    """With `quotes`, a cell keeps its quotes. With `zeros`, 007 is no plain number."""
    text = text.replace("_", "__")
    if quotes:
        text = text.replace('"', '"""')
    if zeros and _has_leading_zero(text, separator):
        text, end = f"\n{text}", re.escape(separator)
        for start in (separator, "\n"):  # apart, since a fixed start is found much faster
            text = re.sub(rf"{re.escape(start)}0(?=[0-9]+(?![^{end}\n]))", f"{start}_0", text)
        text = text[1:]
    return text


def _has_leading_zero(text: str, separator: str) -> bool:
    """A quick test that spares most pieces the pattern."""
    codes = np.frombuffer(f"\n{text}".encode(), np.uint8)
    before = codes[np.flatnonzero((codes[1:-1] == ord("0")) & (codes[2:] - ord("0") < 10))]
    return bool(((before == ord(separator)) | (before == ord("\n"))).any())


def cell_of(escaped: str, *, quotes: bool) -> Cell:
    text = _ESCAPE.sub(r"\1", escaped) if "_" in escaped else escaped
    if not quotes or '"' not in text:
        return Cell(text)
    # The quotes around a cell are now single, and those within it triple.
    quoted = text == '""' or (len(text) - len(text.lstrip('"'))) % 3 > 0
    return Cell((text[1:-1] if quoted else text).replace('"""', '"'), quoted)


def complete_columns(text: str, header: Header) -> list[tuple[str, ...]]:
    """The cells in the rows that have all their fields, by column."""
    reader = csv.reader(lines(text), delimiter=header.separator)
    complete = (row for row in reader if len(row) == len(header.names))
    return list(zip(*complete, strict=True))


def split_in_duckdb(
    database: duckdb.DuckDBPyConnection,
    scratch: Path,
    text: str,
    header: Header,
    plain: Plain,
) -> Piece:
    """Ten times as fast as Python, on up to some thousand columns. `scratch` is overwritten."""
    width = len(header.names)

    def read(numeric: Sequence[int], gaps: Iterable[str]) -> duckdb.DuckDBPyRelation:
        types = {f"c{j}": "VARCHAR" for j in range(width)} | {f"c{j}": "DOUBLE" for j in numeric}
        # DuckDB gets the rows alone, so it can be strict: left to guess, it skips ragged ones.
        return database.read_csv(
            glob.escape(str(scratch)),
            auto_detect=False,
            hive_partitioning=False,
            header=False,
            sep=header.separator,
            quotechar='"',
            escapechar='"',
            na_values=list(gaps),
            decimal=plain.decimal,
            columns=types,
        )

    def converted() -> list[Any]:
        """DuckDB has one list of gap words for all columns, and text must keep its NA."""
        texts = sorted(set(range(width)).difference(plain.columns))
        if texts:
            with suppress(duckdb.ConversionException):
                return list(read(plain.columns, [""]).fetchnumpy().values())
        columns = read(plain.columns, sorted(GAPS)).fetchnumpy()
        if lost := [f"c{j}" for j in texts if np.ma.is_masked(columns[f"c{j}"])]:
            columns |= read((), [""]).select(*lost).fetchnumpy()
        return list(columns.values())

    scratch.write_text(text, encoding="utf-8")
    try:
        columns = converted()
    except duckdb.ConversionException:
        columns = list(read((), [""]).fetchnumpy().values())
    piece = Piece(np.empty((len(columns[0]), width), order="F"), {})
    for j, column in enumerate(columns):
        if column.dtype.kind == "f":
            piece.numbers[:, j] = np.ma.filled(column, np.nan)
        else:
            piece.numbers[:, j], piece.cells[j] = np.nan, np.ma.filled(column, "")
    return piece


def split_in_python(text: str, header: Header, plain: Plain) -> Piece:
    """For any number of columns and any length of line. It names the line of a fault."""
    width = len(header.names)
    cells = np.array(list(_rows(text, header)), object).reshape(-1, width)
    numbers = np.full(cells.shape, np.nan, order="F")
    is_text = np.ones(width, bool)

    def convert(columns: np.ndarray) -> None:
        block: list[Any] = cells[:, columns].ravel().tolist()
        if plain.decimal == ",":
            block = [cell.translate(_SWAPPED_MARKS) for cell in block]
        try:
            values = np.fromiter(map(float, map(_AS_NAN.get, block, block)), np.float64, len(block))
        except ValueError:
            for half in np.array_split(columns, 2) if len(columns) > 1 else ():
                convert(half)
        else:
            numbers[:, columns] = values.reshape(len(cells), len(columns))
            is_text[columns] = False

    convert(np.array(plain.columns, int))
    return Piece(numbers, {j: cells[:, j] for j in np.flatnonzero(is_text).tolist()})


def lines(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


def _rows(text: str, header: Header) -> Iterator[list[str]]:
    width, separator = len(header.names), header.separator
    spaced = f'{separator} "' in text
    reader = csv.reader(lines(text), delimiter=separator, strict=True, skipinitialspace=spaced)
    line = header.last_line + 1
    try:
        for row in reader:
            if row and (len(row) < width or any(row[width:])):
                raise ValueError(f"line {line} does not have the {width} fields of the header")
            if row or width == 1:
                yield row[:width] or [""]
            line = header.last_line + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line} has a quote that does not close at the end of its field"
        ) from error
