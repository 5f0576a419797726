"""Tells categories from columns that only look like them: spoilt numbers, ids and dates."""

import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np

from jaxreg.data.column import Column, Level
from jaxreg.data.spelling import as_number

MAX_LEVELS = 100  # more than this are probably ids
FEW_LEVELS = 12  # up to this many are plausible in a table of any size

# Digits with the marks that people put in and around numbers: "1,5", "$1 200", "12%", "(3.5)".
_NUMBER = r"[-+−($€£¥\s]*[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[-)%$€£¥\s]*"
_WITH_UNIT = rf"{_NUMBER}[^\d\s]{{0,5}}"  # "12 kg"; but "2 doors" and "4 doors" are categories


def are_codes(texts: Collection[str]) -> bool:
    """Whether these distinct texts are a few whole numbers, which as text name categories."""
    return 0 < len(texts) <= FEW_LEVELS and all(text.isdigit() for text in texts)


def refuse_false_categories(column: Column, levels: Sequence[Level], codes: np.ndarray) -> None:
    """Raise unless this column of text, which nobody declared categorical, plainly is."""
    ways_out = "leave it out with exclude=, or name it in categorical= to give each value a feature"
    if column.values.dtype.kind in "mM":
        raise ValueError(f"{column.title} holds times: turn them into numbers, {ways_out}")

    texts = [level for level in levels if level is not None]
    rows_of = np.bincount(codes)[: len(texts)]
    few = len(texts) <= FEW_LEVELS
    pattern = re.compile(_NUMBER if few else _WITH_UNIT)
    number_like = np.array([bool(pattern.fullmatch(text)) for text in texts])
    mostly_numbers = number_like.mean() > 0.5 or number_like @ rows_of > rows_of.sum() / 2
    if mostly_numbers and not are_codes(texts):
        words = np.flatnonzero(~number_like).tolist()
        spoilt = [code for code, text in enumerate(texts) if as_number(text) is None]
        row = np.isin(codes, words or spoilt or [0]).argmax()
        raise ValueError(
            f"{column.title} looks numeric, but row {column.row_numbers[row]} holds the text "
            f"{texts[codes[row]]!r}: make the column plain numbers, {ways_out}"
        )
    if len(texts) > min(MAX_LEVELS, max(FEW_LEVELS, len(codes) / 2)):
        raise ValueError(
            f"{column.title} has {len(texts)} different texts in {len(codes)} rows, such as "
            f"{texts[0]!r}, so it looks like ids: {ways_out}"
        )
    refuse_respellings(column, levels, codes)


def refuse_respellings(column: Column, levels: Sequence[Level], codes: np.ndarray) -> None:
    """Raise if two levels are typed nearly alike: "Yes" and "yes." may be one, or two."""
    seen: dict[str, str] = {}
    for code, level in enumerate(levels):
        key = unicodedata.normalize("NFKC", level or "").strip().removesuffix(".").casefold()
        if level and (other := seen.setdefault(key, level)) != level:
            raise ValueError(
                f"{column.place((codes == code).argmax())} holds {level!r}, and other rows hold "
                f"{other!r}: spell them alike, or name the column in categorical= if they differ"
            )
