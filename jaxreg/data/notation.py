"""Reads the text cells of a delimited file as numbers or truths, in the file's own notation."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from jaxreg.data.column import tidy

GAPS = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")

_TRUTHS = {"true": True, "false": False}
_GROUPING = {".": ", '’\N{NARROW NO-BREAK SPACE}", ",": ". '’\N{NARROW NO-BREAK SPACE}"}
_NUMBER = {
    mark: re.compile(
        rf"[-−+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)([{mark}]\d*)?"
        r"([eE][-+]?\d+)?"
    )
    for mark, grouping in _GROUPING.items()
}


def fitting_marks(cells: Collection[str]) -> set[str]:
    """The decimal marks under which every cell is a number. Thousands come in groups of three."""
    return {mark for mark, number in _NUMBER.items() if all(map(number.fullmatch, cells))}


def contents(cells: Iterable[str | None]) -> dict[str, str]:
    """The tidied text of each distinct cell that is not a gap."""
    return {cell: text for cell in set(cells) if cell and (text := tidy(cell)) not in GAPS}


def read_cells(
    columns: Mapping[int, list[str | None]],
    names: list[str],
    *,
    text: Collection[str],
    decimal: str | None,
    usual_decimal: str | None,
) -> tuple[dict[int, np.ma.MaskedArray], str | None]:
    """Give each column the type that all its cells have, but for those named in `text`.

    A cell such as 1.234 has two readings. `decimal` decides, else the file's other columns do,
    else `usual_decimal`. The mark is returned too, if it is known.
    """
    texts = {j: contents(cells) for j, cells in columns.items()}
    marks = {j: fitting_marks(texts[j].values()) for j in columns if names[j] not in text}
    proven = {min(fitting) for fitting in marks.values() if len(fitting) == 1}
    decimal = decimal or (min(proven) if len(proven) == 1 else None)
    arrays = {}
    for j, cells in columns.items():
        values: dict[str, Any] = texts[j]
        if fitting := marks.get(j):
            mark = min(fitting) if len(fitting) == 1 else decimal
            values = _numbers(values, mark or _assume_mark(names[j], values, usual_decimal))
        elif j in marks and all(value.lower() in _TRUTHS for value in values.values()):
            values = {cell: _TRUTHS[value.lower()] for cell, value in values.items()}
        filler = next(iter(values.values()), 0.0)
        arrays[j] = np.ma.masked_array(
            [values.get(cell or "", filler) for cell in cells],
            mask=[cell not in values for cell in cells],
            dtype=object if isinstance(filler, str) else None,
        )
    return arrays, decimal


def _numbers(texts: dict[str, str], mark: str) -> dict[str, float]:
    plain = str.maketrans(f"{mark}−", ".-", _GROUPING[mark])
    return {cell: float(text.translate(plain)) for cell, text in texts.items()}


def _assume_mark(name: str, texts: dict[str, str], usual_decimal: str | None) -> str:
    doubtful = [t for t in texts.values() if "," in t or ("." in t and usual_decimal != ".")]
    if doubtful:
        raise ValueError(
            f"column {name!r} holds {min(doubtful)}, whose mark may separate decimals or "
            'thousands: name the decimal mark with decimal="point" or decimal="comma"'
        )
    return "."
