"""Finds the row of column names in a delimited text file, and with it the separator."""

import csv
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from jaxreg.data.spelling import as_number, tidy

SEPARATORS = "\t;|,"
MAX_COLUMNS = 2_000_000  # each costs some hundred bytes, and microseconds in Python


class Header(NamedTuple):
    names: list[str]  # "" for a column without one
    separator: str
    last_line: int  # counted from 1


def find_header(lines: Sequence[str], wanted: Collection[str]) -> Header:
    """The first row that spans the table and names the most `wanted` columns.

    Guessing from the rows' shapes alone goes wrong: a title is a short row, and "1,5;2,5" splits
    as evenly at its commas as at its semicolon.
    """
    keys = {_key(name) for name in wanted}

    def merit(header: Header) -> tuple[int, bool, int, int]:
        filled = _count_filled(header)
        return len(keys & set(map(_key, header.names))), filled > 1, -header.last_line, filled

    candidates = []
    for separator in SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [Header(row, separator, reader.line_num) for row in reader]
        widest = max(map(_count_filled, rows), default=0)
        if widest > MAX_COLUMNS:
            raise ValueError(f"it has {widest:,} columns, and the limit is {MAX_COLUMNS:,}")
        candidates += [row for row in rows if _count_filled(row) >= max(widest / 2, 1)]
    if not candidates:
        raise ValueError("it is empty")
    header = max(candidates, key=merit)
    if not merit(header)[0] and all(as_number(name) is not None for name in header.names):
        raise ValueError(f"line {header.last_line} holds numbers, but must name the columns")
    return header._replace(names=_tidied(header.names))


def respell(names: Sequence[str], wanted: Collection[str]) -> list[str]:
    """Give a name the `wanted` spelling where only letter case or spaces differ."""
    respelt, wanted = list(names), set(wanted)
    if absent := wanted - set(names):
        places = defaultdict(list)
        for position, name in enumerate(names):
            places[_key(name)].append(position)
        for name in absent:
            alike = places[_key(name)]
            if len(alike) == 1 and respelt[alike[0]] not in wanted:
                respelt[alike[0]] = name
    return respelt


def _tidied(names: list[str]) -> list[str]:
    """But for those that only their spaces tell apart."""
    tidied = list(map(tidy, names))
    counts = Counter(tidied)
    return [
        new if not new or counts[new] == 1 else old for old, new in zip(names, tidied, strict=True)
    ]


def _key(name: str) -> str:
    return tidy(name).casefold()


def _count_filled(header: Header) -> int:
    return sum(map(bool, map(str.strip, header.names)))
