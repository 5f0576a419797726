"""Reads CSV and TSV files as people save them, a piece at a time."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TextIO

import duckdb
import numpy as np

from jaxreg.data import pieces
from jaxreg.data.categories import are_codes
from jaxreg.data.header import Header, find_header, respell
from jaxreg.data.notation import (
    AmbiguousMarkError,
    Cell,
    Style,
    Survey,
    Use,
    Uses,
    quantities,
    uses_by_name,
)
from jaxreg.data.pieces import Piece, Plain
from jaxreg.data.spelling import as_number
from jaxreg.data.text_table import Kind, TextTable

TOP_LINES = 50  # the header is among them; as many rows below it show how the file is written
SAMPLE = 2**18  # characters or cells beyond which no more lines are looked at for either
PIECE = 2**24  # characters that are parsed at a time
LONGEST_CELL = 100_000  # lines by which a piece may grow to reach a closing quote
WIDE = 2000  # columns beyond which DuckDB's cost for each outweighs its speed

_KINDS = {"": Kind.WHOLE, ".": Kind.POINT, ",": Kind.COMMA}  # by the decimal mark
_BLANK_LINE = re.compile(r"\n  *(?=\n|\Z)")


class Reading(NamedTuple):
    """The options of `read_file`."""

    wanted: Collection[str]
    uses: Uses
    usual_use: Use
    kept: Collection[str]  # are stored as written, whatever their use
    decimal: str | None
    keeps_last_gaps: bool


def read_delimited(
    database: duckdb.DuckDBPyConnection, open_text: Callable[[], TextIO], how: Reading
) -> TextTable:
    with open_text() as file, TemporaryDirectory() as folder, pieces.long_cells():
        top = _top_lines(file)
        header = find_header(top, how.wanted)
        header = header._replace(names=respell(header.names, how.wanted))
        how = how._replace(uses=uses_by_name(how.uses, list(filter(None, header.names))))
        reader = _Reader(header, _style(header, top[header.last_line - 1], how.decimal), how)
        for text in _pieces("".join(top[header.last_line :]), file):
            escaped = reader.escape(text)
            reader.add(_parse(database, Path(folder, "rows.csv"), escaped, header, reader.plain))
            header = header._replace(last_line=header.last_line + text.count("\n"))
    table = reader.table
    if not how.decimal and (changing := table.with_both_marks()):
        raise ValueError(
            f"column {changing[0]!r} has points early on and decimal commas later, or the reverse: "
            'name the mark with decimal="comma" or decimal="point"'
        )
    if mixed := table.mixed():  # their first pieces were converted, and are needed as written
        how = how._replace(kept={*how.kept, *mixed}, decimal=table.style.decimal)
        return read_delimited(database, open_text, how)
    if how.usual_use is Use.ANY:
        _refuse_totals(table.numeric_blocks())
    return table


def _style(header: Header, line: str, decimal: str | None) -> Style:
    style, name = Style(header.separator, decimal), header.names[-1]
    quoted = line.rstrip().endswith(f'"{name}"')
    return style._replace(quotes_names=style.marks_as_text(Cell(name, quoted)))


def _top_lines(file: TextIO) -> list[str]:
    lines: list[str] = []
    size = 0
    while size < SAMPLE and len(lines) < TOP_LINES and (line := file.readline()):
        lines.append(line.removeprefix("\N{BYTE ORDER MARK}"))
        size += len(line)
    return lines


def _pieces(first: str, file: TextIO) -> Iterator[str]:
    """Whole rows, without the blank lines that end the file."""
    blank_lines = ""
    while text := first + file.read(PIECE) + file.readline():
        # An odd count of quotes is a cell of several lines, unless it goes on and on: 5" disks.
        more = []
        for line in islice(file, LONGEST_CELL if '"' in text and text.count('"') % 2 else 0):
            more.append(line)
            if line.count('"') % 2:
                break
        first, text = "", blank_lines + text + "".join(more)
        text = _BLANK_LINE.sub("\n", f"\n{text}")[1:] if " " in text else text
        end = len(text)
        while end and text[end - 1] == "\n":
            end -= 1
        blank_lines = text[end + 1 :] if end else text
        if end:
            yield text[: end + 1]


def _parse(
    database: duckdb.DuckDBPyConnection,
    scratch: Path,
    text: str,
    header: Header,
    plain: Plain,
) -> Piece:
    if len(header.names) <= WIDE:
        with suppress(duckdb.InvalidInputException):  # a faulty line, or one of megabytes
            return pieces.split_in_duckdb(database, scratch, text, header, plain)
    return pieces.split_in_python(text, header, plain)


class _Reader:
    """Converts the columns that are numbers or truths, and numbers the cells of the others."""

    def __init__(self, header: Header, style: Style, how: Reading) -> None:
        self._header, self._how = header, how
        self.table = TextTable(header.names, style, how.uses, how.usual_use)
        as_written = {*how.uses, *how.kept}
        self._codes: dict[int, dict[str, int]] = {
            j: defaultdict(count().__next__)
            for j, name in enumerate(header.names)
            if name in as_written
        }
        self.plain = Plain([], ".")
        self._sampled = self._may_be_codes = False
        self._quotes = True  # say something, unless every cell has them

    def escape(self, text: str) -> str:
        if not self._sampled:
            self._sample(text)
            self._sampled = True
        return self._escaped(text)

    def add(self, piece: Piece) -> None:
        numbers, cells = piece
        names, table = self._header.names, self.table
        # An unnamed first column is the row index that pandas and R write.
        unnamed = [j for j, name in enumerate(names) if not name]
        for j in unnamed:
            if j in cells:
                numbers[:, j] = np.where(_are_blank(cells.pop(j)), np.nan, 0)
            if j and not np.isnan(numbers[:, j]).all():
                raise ValueError(f"column {j + 1} has no name in line {self._header.last_line}")
        to_predict = self._how.usual_use is Use.NUMBERS
        if not to_predict:
            numbers[:, unnamed] = np.nan
        empty = _empty_rows(numbers, cells)
        # When predicting, skipping an empty row would shift the predictions below it.
        if empty.any() and not to_predict:
            numbers, cells = numbers[~empty], {j: own[~empty] for j, own in cells.items()}
            empty = empty[~empty]
        kinds = _kinds_of(numbers, self.plain.decimal)
        self._convert(numbers, cells, kinds)
        ends = np.flatnonzero(~empty | self._how.keeps_last_gaps)
        table.add(numbers, kinds, used=int(ends[-1]) + 1 if len(ends) else 0)

    def _sample(self, text: str) -> None:
        """Learn from the first rows how the file is written, and which columns are plain."""
        header, table = self._header, self.table
        rows = min(max(SAMPLE // len(header.names), 2), TOP_LINES)
        start = "".join(islice(pieces.lines(text), rows))
        escaped = pieces.escape(start, header.separator, quotes=True, zeros=False)
        columns = pieces.complete_columns(escaped, header)
        if _quotes_everything(columns[0 if header.names[0] else 1 :]):  # R quotes its row names
            self._quotes, table.style = False, table.style._replace(quotes_names=False)
            columns = pieces.complete_columns(self._escaped(start), header)
        distinct = {j: list(set(own)) for j, own in enumerate(columns) if self._is_open(j)}
        surveys = {j: self._survey(cells) for j, cells in distinct.items()}
        table.style = table.style.shown_by(surveys.values())
        mark = table.style.likely_decimal
        if mark is None or mark == header.separator:
            return
        plain = [
            j
            for j, cells in distinct.items()
            if j not in self._codes and _are_plain(cells, surveys[j], mark)
        ]
        self.plain = Plain(plain, mark)
        self._may_be_codes = any(header.names[j] and are_codes(surveys[j].present) for j in plain)

    def _convert(
        self, numbers: np.ndarray, cells: dict[int, np.ndarray], kinds: np.ndarray
    ) -> None:
        """Put the `cells` into `numbers`, as their values or their codes."""
        table = self.table
        distinct = {j: list(set(own.tolist())) for j, own in cells.items() if self._is_open(j)}
        surveys = {j: self._survey(own) for j, own in distinct.items()}
        if not table.style.decimal and (kinds == _KINDS[self.plain.decimal]).any():
            table.style = table.style._replace(decimal=self.plain.decimal)
        table.style = table.style.shown_by(surveys.values())
        for j, own in cells.items():
            converted = None
            with suppress(AmbiguousMarkError):  # later rows may settle it
                converted = j not in self._codes and quantities(
                    surveys[j], self._how.usual_use, table.style
                )
            if converted:
                values, mark = converted
                lookup = dict(zip(distinct[j], np.array(values, float).tolist(), strict=True))
                kinds[j] = _kind_of(values, mark)
            else:
                lookup = self._codes.setdefault(j, defaultdict(count().__next__))
                kinds[j] = Kind.TEXT
            numbers[:, j] = np.fromiter(map(lookup.__getitem__, own.tolist()), float, len(own))
            if not converted:
                known = table.cells.setdefault(j, [])
                known += map(self._cell, islice(lookup, len(known), None))
        # One column that a parser cannot convert may have stopped it converting the rest.
        columns, mark = self.plain
        still_plain = (
            j
            for j in columns
            if j not in self._codes
            and (j not in cells or _are_plain(distinct[j], surveys[j], mark))
        )
        self.plain = Plain(list(still_plain) if mark == (table.style.decimal or mark) else [], mark)

    def _is_open(self, j: int) -> bool:
        """Whether this column may be numbers, and so may show the decimal mark."""
        name = self._header.names[j]
        return j not in self._codes or (name in self._how.kept and name not in self._how.uses)

    def _escaped(self, text: str) -> str:
        separator = self._header.separator
        return pieces.escape(text, separator, quotes=self._quotes, zeros=self._may_be_codes)

    def _survey(self, escaped: list[str]) -> Survey:
        if '"' in (joined := "".join(escaped)) or "_" in joined:
            return Survey.of(list(map(self._cell, escaped)), self.table.style)
        return Survey.of_bare(escaped)

    def _cell(self, escaped: str) -> Cell:
        return pieces.cell_of(escaped, quotes=self._quotes)


def _quotes_everything(columns: list[tuple[str, ...]]) -> bool:
    """Whether every cell is in quotes, even numbers."""
    cells = [cell for own in columns for cell in own if cell]
    if not all(cell.startswith('"') for cell in cells):
        return False
    return any(as_number(cell.strip('"')) is not None for cell in cells)


def _are_plain(escaped: list[str], survey: Survey, mark: str) -> bool:
    """Whether these are numbers with this decimal mark, and no other sign that stops a parser."""
    signs = set("".join(escaped)) - {mark}
    are_numbers = mark in survey.marks and not survey.is_only_words
    return are_numbers and signs.isdisjoint("_\".,'’−\N{NARROW NO-BREAK SPACE}")


def _kinds_of(numbers: np.ndarray, mark: str) -> np.ndarray:
    fractional = (np.floor(numbers) < numbers).any(axis=0)
    kinds = np.where(np.isnan(numbers).all(axis=0), Kind.GAPS, Kind.WHOLE)
    return np.where(fractional, _KINDS[mark], kinds)


def _kind_of(values: list[float | None], mark: str) -> Kind:
    first = next((value for value in values if value is not None), None)
    if first is None or isinstance(first, bool):
        return Kind.GAPS if first is None else Kind.TRUTH
    return _KINDS[mark]


def _are_blank(cells: np.ndarray) -> np.ndarray:
    return np.array([cell.strip() in ("", '""') for cell in cells.tolist()], bool)


def _empty_rows(numbers: np.ndarray, cells: dict[int, np.ndarray]) -> np.ndarray:
    empty = np.isnan(numbers).all(axis=1)
    for own in cells.values():
        empty[empty] = _are_blank(own[empty])
    return empty


def _refuse_totals(blocks: Iterator[np.ndarray]) -> None:
    """A spreadsheet's last row may add up the rest. The blocks are (columns, rows)."""
    candidates = totals = 0
    for block in blocks:
        block = np.where(np.isnan(block), 0, block)
        block = block[block[:, -1:].any(axis=1) & np.isfinite(block).all(axis=1)]
        with np.errstate(over="ignore", invalid="ignore"):
            are_sums = abs(block[:, :-1].sum(axis=1) / block[:, -1] - 1) < 1e-3
        candidates += len(block)
        totals += (np.count_nonzero(block[are_sums], axis=1) > 5).sum()
    if totals > candidates / 2:
        raise ValueError("its last row holds the totals of the rows above: delete that row")
