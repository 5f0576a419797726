"""Reads CSV and TSV files as people save them, a piece at a time."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TextIO

import duckdb
import numpy as np

from jaxreg.data.header import Header, find_header, respell
from jaxreg.data.notation import GAPS, contents, fitting_marks, read_cells
from jaxreg.data.spool import Spool

TOP_LINES = 50  # the header is among them, and the rest are a sample of the rows
PIECE = 2**24  # characters that are parsed at a time

Columns = list[np.ma.MaskedArray]


class Reading(NamedTuple):
    """The options of `read_file`."""

    wanted: Collection[str]
    text: Collection[str]
    decimal: str | None
    encoding: str
    to_predict: bool


def read_delimited(database: duckdb.DuckDBPyConnection, path: Path, how: Reading) -> Spool:
    with path.open(encoding=how.encoding) as file:
        top = [line.removeprefix("\N{BYTE ORDER MARK}") for line in islice(file, TOP_LINES)]
        header = find_header(top, how.wanted)
        names = respell(header.names, how.wanted)
        spool = Spool(list(filter(None, names)))
        for columns in _typed(database, file, top[header.last_line :], header, names, how):
            # An unnamed first column is the row index that pandas and R write.
            for j in range(1, len(names)):
                if not names[j] and columns[j].count():
                    raise ValueError(f"column {j + 1} has no name in line {header.last_line}")
            named = [column for name, column in zip(names, columns, strict=True) if name]
            # When predicting, skipping an empty row would shift the predictions below it.
            spool.add(named, keep_empty=how.to_predict)
    if mixed := spool.mixed():  # their first pieces were taken for numbers, and are needed as text
        return read_delimited(database, path, how._replace(text={*how.text, *mixed}))
    if not how.to_predict:
        _refuse_totals(map(spool.column, range(len(spool.names))))
    return spool


def _typed(
    database: duckdb.DuckDBPyConnection,
    file: TextIO,
    sample: list[str],
    header: Header,
    names: list[str],
    how: Reading,
) -> Iterator[Columns]:
    decimal, text = how.decimal, how.text
    usual_decimal = decimal or (None if header.separator == ";" else ".")
    plain = _plain_numbers(sample, header) if usual_decimal == "." else []
    numeric = {j for j in plain if names[j] not in text}
    pointed: set[int] = set()  # the columns in which DuckDB has read fractions
    with TemporaryDirectory() as folder:
        # DuckDB gets the rows alone, so it can be strict: left to guess, it skips ragged ones.
        rows = Path(folder, "rows.csv")
        for lines in _pieces(sample, file):
            with rows.open("w", encoding="utf-8") as copy:
                copy.writelines(line if line.strip(" \n") else "\n" for line in lines)
            columns = _parse(database, rows, header, numeric)
            header = header._replace(last_line=header.last_line + len(lines))
            cells = {j: c.tolist() for j, c in enumerate(columns) if c.dtype.kind == "O"}
            for j in pointed.intersection(cells):
                if fitting_marks(contents(cells[j]).values()) == {","}:
                    raise ValueError(
                        f"column {names[j]!r} has points early on and decimal commas later: "
                        'name the mark with decimal="comma" or decimal="point"'
                    )
            unknown = (j for j, c in enumerate(columns) if c.dtype.kind == "f" and j not in pointed)
            pointed.update([j for j in unknown if np.ma.any(columns[j] != columns[j].round())])
            decimal = "." if pointed else decimal
            typed, decimal = read_cells(
                cells, names, text=text, decimal=decimal, usual_decimal=usual_decimal
            )
            yield [typed.get(j, column) for j, column in enumerate(columns)]


def _pieces(first: list[str], file: TextIO) -> Iterator[list[str]]:
    lines = first + file.readlines(PIECE)
    while lines:
        # An odd count of quotes is a cell of several lines, unless it goes on and on: 5" disks.
        quotes = sum(line.count('"') for line in lines if '"' in line)
        for line in islice(file, 1000 * (quotes % 2)):
            lines.append(line)
            if line.count('"') % 2:
                break
        yield lines
        lines = file.readlines(PIECE)


def _plain_numbers(sample: list[str], header: Header) -> list[int]:
    """The columns that DuckDB can probably convert itself, at ten times Python's speed."""
    rows = csv.reader(sample, delimiter=header.separator)
    complete = (row for row in rows if len(row) == len(header.names))
    columns = [contents(cells).values() for cells in zip(*complete, strict=True)]
    marks = list(map(fitting_marks, columns))
    if {","} in marks:
        return []
    return [j for j, cells in enumerate(columns) if marks[j] and "," not in "".join(cells)]


def _parse(
    database: duckdb.DuckDBPyConnection, rows: Path, header: Header, numeric: Collection[int]
) -> list[np.ma.MaskedArray]:
    """The columns as text, but for the `numeric` ones if all their cells are plain numbers."""

    def read(numeric: Collection[int]) -> list[np.ma.MaskedArray]:
        types = {f"c{j}": "DOUBLE" if j in numeric else "VARCHAR" for j in range(len(header.names))}
        table = database.read_csv(
            str(rows),
            auto_detect=False,
            header=False,
            sep=header.separator,
            quotechar='"',
            escapechar='"',
            na_values=list(GAPS),
            columns=types,
        )
        return [np.ma.asarray(column) for column in table.fetchnumpy().values()]

    try:
        with suppress(duckdb.ConversionException):
            return read(numeric)
        return read(())
    except duckdb.InvalidInputException as error:
        raise ValueError(_explain(str(error), header)) from error


def _explain(complaint: str, header: Header) -> str:
    line = re.search(r"Line: (\d+)", complaint)
    place = f"line {header.last_line + int(line[1])}" if line else "a line"
    if "Expected Number of Columns" in complaint:
        return f"{place} does not have the {len(header.names)} fields of the header"
    if "unterminated quote" in complaint:
        return f"{place} has a quote that does not close at the end of its field"
    return f"{place} is malformed ({complaint.splitlines()[0]})"


def _refuse_totals(columns: Iterable[np.ma.MaskedArray]) -> None:
    """A spreadsheet's last row may add up the rest."""
    numeric = (column.filled(0) for column in columns if column.dtype.kind in "if")
    are_sums = [
        np.count_nonzero(column) > 5 and abs(column[:-1].sum() / column[-1] - 1) < 1e-3
        for column in numeric
        if column[-1:].any() and np.isfinite(column).all()
    ]
    if sum(are_sums) > len(are_sums) / 2:
        raise ValueError("its last row holds the totals of the rows above: delete that row")
