"""Gives the cells of a text file their types. A cell is what it says, until its use needs more.

Columns are typed from their distinct cells. Numbers are read in the file's own notation, and
labels are never changed in a way that could merge two of them, or lose one to a gap.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

from jaxreg.data.categories import are_codes
from jaxreg.data.spelling import GAP_WORDS, TRUTHS, as_moment, tidy

GAPS = frozenset(("", *GAP_WORDS))

# Thousands come in groups of three.
_GROUPING = {".": ", '’\N{NARROW NO-BREAK SPACE}", ",": ". '’\N{NARROW NO-BREAK SPACE}"}
_NUMBER = {
    mark: re.compile(
        rf"[-−+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)([{mark}]\d*)?"
        r"([eE][-+]?\d+)?|[-+]?(?i:inf|infinity|nan)"
    )
    for mark, grouping in _GROUPING.items()
}
_PRINTED_WHOLE = re.compile(r"(0|-?[1-9][0-9]*)(\.0)?")
_PRINTED = re.compile(r"[-+]?(?=\.?[0-9])(?:0|[1-9][0-9]*)?(?:\.([0-9]+))?(?:[eE][-+][0-9]+)?")


class Use(Enum):
    ANY = auto()  # numbers or truths if all cells are, else a category
    CLASSES = auto()  # the labels of a target
    LEVELS = auto()  # a column that was declared categorical, or that names groups
    LITERAL = auto()  # such a column, in which no word is taken for a gap on a guess
    NUMBERS = auto()  # a numeric feature of a model
    MATCHED = auto()  # a categorical feature of a model, which knows its levels


Uses: TypeAlias = Mapping[Any, Use]  # by a column's name or position


def uses_by_name(uses: Uses, names: Sequence[str]) -> dict[str, Use]:
    def name_of(key: Any) -> str:
        is_position = isinstance(key, Integral) and -len(names) <= int(key) < len(names)
        return names[key] if is_position else str(key)

    return {name_of(key): use for key, use in uses.items()}


class Cell(NamedTuple):
    text: str
    quoted: bool = False


class Style(NamedTuple):
    """How a file is written."""

    separator: str = ","
    decimal: str | None = None  # if it was named, or some column proves it
    quotes_names: bool = False

    @property
    def likely_decimal(self) -> str | None:
        return self.decimal or (None if self.separator == ";" else ".")

    def shown_by(self, surveys: Iterable["Survey"]) -> "Style":
        """With the decimal mark, if it was unknown and these columns prove it."""
        proven = {min(survey.marks) for survey in surveys if len(survey.marks) == 1}
        return self if self.decimal or len(proven) != 1 else self._replace(decimal=min(proven))

    def marks_as_text(self, cell: Cell) -> bool:
        """Whether it has quotes that the format did not call for."""
        return cell.quoted and not any(sign in cell.text for sign in (self.separator, '"', "\n"))


class AmbiguousMarkError(ValueError):
    """A number such as 1.234, in a file that does not show its decimal mark."""


class Survey(NamedTuple):
    """What a column's distinct cells could be."""

    texts: list[str]  # tidied
    present: list[str]  # those that could not be gaps
    marks: set[str]  # the decimal marks under which all of these are numbers
    quoted: list[str]  # those that quotes mark as text

    @property
    def is_only_words(self) -> bool:
        """Whether it holds gap words alone, and in more spellings than a writer gives its gaps."""
        return not self.present and len(set(self.texts)) > 1

    @classmethod
    def of(cls, cells: Collection[Cell], style: Style) -> "Survey":
        quoted = [cell.text for cell in cells if cell.text and style.marks_as_text(cell)]
        return cls.of_bare([cell.text for cell in cells])._replace(quoted=quoted)

    @classmethod
    def of_bare(cls, cells: Collection[str]) -> "Survey":
        texts = list(map(tidy, cells))
        present = [text for text in texts if text not in GAPS]
        marks = {mark for mark, number in _NUMBER.items() if all(map(number.fullmatch, present))}
        return cls(texts, present, marks, [])


def read_cells(cells: Sequence[Cell], use: Use, style: Style) -> list[Any]:
    """The value of each of a column's distinct cells, all of one type, or None for a gap."""
    survey = Survey.of(cells, style)
    if use in (Use.ANY, Use.NUMBERS) and (values := quantities(survey, use, style)):
        return values[0]
    texts, gaps = survey.texts, _gap_words(cells, use, style)
    kept = [
        None if not text or (text in gaps and not cell.quoted) else text
        for cell, text in zip(cells, texts, strict=True)
    ]
    if use is Use.MATCHED:
        return [text and cell.text for cell, text in zip(cells, kept, strict=True)]
    if use in (Use.ANY, Use.NUMBERS) or survey.quoted:
        return kept
    # Among numbers or truths, every gap word is a gap.
    labels = sorted({text for text in (texts if use is Use.LITERAL else survey.present) if text})
    typed = _classes(labels, style) if use is Use.CLASSES else _levels(labels)
    if not typed or (use is not Use.CLASSES and len(gaps) < len(set(texts) & set(GAP_WORDS))):
        return kept
    return list(map(dict(zip(labels, typed, strict=True)).get, texts))


def quantities(survey: Survey, use: Use, style: Style) -> tuple[list[Any], str] | None:
    """The cells as truths, or as numbers and the decimal mark that mattered. None for text."""
    texts, present, marks, _ = survey
    if not marks and not all(text.lower() in TRUTHS for text in present):
        return None
    if use is Use.ANY and (survey.is_only_words or _is_marked_as_text(survey)):
        return None
    if not marks:
        return [TRUTHS.get(text.lower()) for text in texts], ""
    marked = [text for text in present if "," in text or "." in text]
    mark = min(marks) if len(marks) == 1 else style.decimal or _assume_mark(marked, style)
    plain = str.maketrans(f"{mark}−", ".-", _GROUPING[mark])
    numbers = [None if text in GAPS else float(text.translate(plain)) for text in texts]
    return numbers, mark if marked else ""


def _is_marked_as_text(survey: Survey) -> bool:
    """By quotes or leading zeros. Numbers stay numbers where text would be no category either."""
    _, present, are_numbers, quoted = survey
    if quoted and len(quoted) >= len(present):
        return not are_numbers or are_codes(present) or not GAPS.isdisjoint(quoted)
    return are_codes(present) and any(text[0] == "0" and len(text) > 1 for text in present)


def _assume_mark(marked: list[str], style: Style) -> str:
    if doubtful := [text for text in marked if "," in text or style.likely_decimal != "."]:
        raise AmbiguousMarkError(
            f"holds {min(doubtful)}, whose mark may separate decimals or thousands: "
            'name the decimal mark with decimal="point" or decimal="comma"'
        )
    return "."


def _gap_words(cells: Sequence[Cell], use: Use, style: Style) -> set[str]:
    """The words that are gaps in this column of text, unless they are in quotes.

    NA is R's gap, and Namibia. A writer that quotes its text, as R does, leaves gaps bare. Any
    other writes gaps in one way, so beside an empty cell or another such word, NA is text.
    """
    bare = {tidy(cell.text) for cell in cells if not cell.quoted}
    if not (words := bare.intersection(GAP_WORDS)):
        return words
    if bare <= GAPS and (style.quotes_names or any(map(style.marks_as_text, cells))):
        return words
    has_empty = "" in bare or Cell("", quoted=True) in cells
    if len(words) == 1 and not has_empty and use not in (Use.LITERAL, Use.MATCHED):
        return words
    return words.intersection(cell.text for cell in cells if cell.quoted)


def _levels(texts: list[str]) -> list[Any] | None:
    """The values of levels that a program printed, so that they get a data frame's names."""
    values: list[Any]
    if set(texts) <= {"true", "false", "True", "False"}:
        values = [TRUTHS[text.lower()] for text in texts]
    elif all(map(_PRINTED_WHOLE.fullmatch, texts)):
        values = [int(text.removesuffix(".0")) for text in texts]
    elif all(text.count(":") >= 2 and as_moment(text) is not None for text in texts):
        values = list(map(as_moment, texts))
    else:
        return None
    return values if len(set(values)) == len(texts) else None


def _classes(texts: list[str], style: Style) -> list[Any] | None:
    """Truths, or numbers if a program could have printed them all: not 02, nor 1.10 beside 1.1."""
    if all(text.lower() in TRUTHS for text in texts):
        return [TRUTHS[text.lower()] for text in texts]
    if style.likely_decimal != "." or style.separator != ",":
        texts = [text.replace(",", ".") for text in texts]
    texts = [text.replace("−", "-") for text in texts]
    if all(map(_PRINTED_WHOLE.fullmatch, texts)):
        return [int(text.removesuffix(".0")) for text in texts]
    decimals = [found[1] or "" for text in texts if (found := _PRINTED.fullmatch(text))]
    are_shortest = not any(digits.endswith("0") and digits != "0" for digits in decimals)
    if len(decimals) < len(texts) or not (are_shortest or len(set(map(len, decimals))) == 1):
        return None
    numbers = list(map(float, texts))
    return list(map(int, numbers)) if all(map(float.is_integer, numbers)) else numbers
