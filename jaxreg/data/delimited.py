"""Reads CSV and TSV files as people save them."""

import csv
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np

from jaxreg.data.cells import GAPS, contents, fitting_marks, read_cells
from jaxreg.data.header import Header, find_header, respell

TOP_LINES = 50  # the header is among them, and the rest are a sample of the rows


def read_delimited(
    database: duckdb.DuckDBPyConnection,
    path: Path,
    *,
    wanted: Collection[str],
    text: Collection[str],
    decimal: str | None,
    encoding: str,
    to_predict: bool,
) -> tuple[list[str], list[np.ma.MaskedArray]]:
    """The names and values of the columns. See `read_file` for the options."""
    with path.open(encoding=encoding) as file, TemporaryDirectory() as folder:
        top = [line.removeprefix("\N{BYTE ORDER MARK}") for line in islice(file, TOP_LINES)]
        header = find_header(top, wanted)
        names, sample = respell(header.names, wanted), top[header.last_line :]
        # DuckDB gets the rows alone, so it can be strict: left to guess, it skips ragged ones.
        rows = Path(folder, "rows.csv")
        with rows.open("w", encoding="utf-8") as copy:
            copy.writelines("\n" if not ln.strip(" \n") else ln for ln in chain(sample, file))
        usual_decimal = decimal or (None if header.separator == ";" else ".")
        plain = _plain_numbers(sample, header) if usual_decimal == "." else []
        columns = _parse(database, rows, header, {j for j in plain if names[j] not in text})

    cells = {j: column.tolist() for j, column in enumerate(columns) if column.dtype.kind == "O"}
    if any(np.ma.any(c != c.round()) for c in columns if c.dtype.kind == "f"):
        decimal = "."  # DuckDB has read fractions
    typed = read_cells(cells, names, text=text, decimal=decimal, usual_decimal=usual_decimal)
    columns = [_whole_as_integers(typed.get(j, column)) for j, column in enumerate(columns)]

    # An unnamed first column is the row index that pandas and R write.
    for j in range(1, len(names)):
        if not names[j] and columns[j].count():
            raise ValueError(f"column {j + 1} has no name in line {header.last_line}")
    columns = [column for name, column in zip(names, columns, strict=True) if name]
    return list(filter(None, names)), _examples(columns, to_predict=to_predict)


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


def _whole_as_integers(column: np.ma.MaskedArray) -> np.ma.MaskedArray:
    """So that the label 1 is not printed as 1.0."""
    if column.dtype.kind != "f":
        return column
    values = column.filled(0)
    whole = (abs(values) < 2**53).all() and (values == values.round()).all()
    return np.ma.masked_array(values.astype(np.int64), column.mask) if whole else column


def _examples(columns: list[np.ma.MaskedArray], *, to_predict: bool) -> list[np.ma.MaskedArray]:
    """The columns without their empty rows. A spreadsheet's row of totals is refused."""
    rows = np.flatnonzero(~np.all([np.ma.getmaskarray(column) for column in columns], axis=0))
    if to_predict:  # skipping an empty row would shift the predictions below it
        return [column[: rows.max(initial=-1) + 1] for column in columns]
    columns = [column[rows] for column in columns]
    numeric = [column.filled(0) for column in columns if column.dtype.kind in "if"]
    filled = [column for column in numeric if column[-1:].any() and np.isfinite(column).all()]
    sums = sum(
        np.count_nonzero(column) > 5 and abs(column[:-1].sum() / column[-1] - 1) < 1e-3
        for column in filled
    )
    if sums > len(filled) / 2:
        raise ValueError("its last row holds the totals of the rows above: delete that row")
    return columns
