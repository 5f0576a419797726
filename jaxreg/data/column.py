"""One column of the user's data, and the ways to read it: as numbers, levels or times."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from jaxreg.data.spelling import as_number, as_quantity, in_utc

# A category's text, or None for a gap.
Level: TypeAlias = str | None

_NUMBER_TYPES = (Real, Decimal, np.bool_)


@dataclass(frozen=True)
class Column:
    title: str  # what a message calls it: "column 'age'", "y"
    values: np.ndarray  # arbitrary where there is a gap
    gaps: np.ndarray
    row_numbers: range | np.ndarray  # as the user counts them: from 0, or from 1 in a file
    is_categorical: bool = False  # by its type, so the user meant it
    exact: np.ndarray | None = None  # whole numbers that `values` has had to round
    gap_word: str | None = None  # such as NA, if a file's text was taken for a gap

    @classmethod
    def of(cls, title: str, values: np.ndarray, *, first_row: int = 0) -> "Column":
        """From a one-dimensional array, in which None, NaN and masked entries are gaps."""
        gaps, values = np.ma.getmaskarray(values), np.ma.getdata(values)
        refuse_complex(title, values)
        exact = None
        if values.dtype.kind == "O":
            values, gaps = _narrow_objects(title, values, gaps)
            if values.dtype.kind == "O" and all(isinstance(value, int) for value in values.flat):
                exact, values = values, values.astype(float)
        elif values.dtype.kind in "SU":
            gaps = gaps | (np.strings.str_len(np.strings.strip(values)) == 0)
        elif values.dtype.kind == "T":
            return cls.of(
                title, np.ma.masked_array(values.astype(object), gaps), first_row=first_row
            )
        elif is_narrow_float(values.dtype):
            values = values.astype(np.float32)
        if values.dtype.kind in "fmM":
            gaps = gaps | np.isnan(values)
        return cls(title, values, gaps, range(first_row, first_row + len(values)), exact=exact)

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "biuf"

    @property
    def labels(self) -> np.ndarray:
        """The values, with no two merged by rounding."""
        return self.values if self.exact is None else self.exact

    def place(self, row: int | np.integer) -> str:
        return f"{self.title}, row {self.row_numbers[int(row)]}"

    def take(self, rows: np.ndarray) -> "Column":
        return replace(
            self,
            values=self.values[rows],
            gaps=self.gaps[rows],
            row_numbers=np.asarray(self.row_numbers)[rows],
            exact=None if self.exact is None else self.exact[rows],
        )

    def refuse_gaps(self, advice: str) -> None:
        if self.gaps.any():
            many = f" ({self.gaps.sum()} rows do)" if self.gaps.sum() > 1 else ""
            place = self.place(self.gaps.argmax())
            if self.gap_word:
                advice += (
                    f". If {self.gap_word} is a label, put it in quotes in the file, "
                    "or name the column in categorical="
                )
            raise ValueError(f"{place} has a gap or NaN{many}: {advice}")

    def numbers(self, advice: str = "") -> np.ndarray:
        """The values in float64, with NaN for gaps. `advice` ends the complaint about text."""
        if self.is_numeric:
            numbers = np.full(len(self.values), np.nan)
            np.copyto(numbers, self.values, casting="unsafe", where=~self.gaps)
        else:  # text that spells numbers or truths means what it would in a text file
            levels, codes = self.levels()
            numbers = np.array(list(map(as_quantity, levels)), float)[codes]
            if (wrong := np.isnan(numbers) & ~self.gaps).any():
                row = wrong.argmax()
                raise ValueError(
                    f"{self.place(row)} holds {levels[codes[row]]!r}, which is not a number{advice}"
                )
        if (infinite := np.isinf(numbers)).any():
            row = infinite.argmax()
            raise ValueError(f"{self.place(row)} is {numbers[row]}, but must be a finite number")
        return numbers

    def levels(self) -> tuple[tuple[Level, ...], np.ndarray]:
        """The distinct values as sorted text, and each row's position among them."""
        present = self.labels[~self.gaps]
        if present.dtype.kind == "M":  # the same text whatever the unit
            present = np.datetime_as_string(present, "auto")
        elif present.dtype.kind in "mS":
            present = present.astype("U40" if present.dtype.kind == "m" else str)  # else cut short
        values = present.tolist()
        distinct: dict[Any, int] = defaultdict(count().__next__)
        firsts = np.fromiter(map(distinct.__getitem__, values), int, len(values))
        texts = list(map(_text_of, distinct))
        levels = sorted(set(texts), key=level_order)
        position = {level: code for code, level in enumerate(levels)}
        codes = np.full(len(self.values), len(levels))
        codes[~self.gaps] = np.array([position[text] for text in texts], int)[firsts]
        return ((*levels, None) if self.gaps.any() else tuple(levels)), codes

    def ranks(self) -> np.ndarray:
        """Each row's place in time, for numbers, dates and ISO 8601 text without gaps."""
        if self.values.dtype.kind in "biufmM":
            return np.unique(self.values, return_inverse=True)[1]
        levels, codes = self.levels()
        if all(str(level).isdecimal() for level in levels):
            return np.unique(self.numbers(), return_inverse=True)[1]
        moments = [_moment_of(str(level)) for level in levels]
        if None in moments:
            row = np.array([moment is None for moment in moments])[codes].argmax()
            raise ValueError(
                f"{self.place(row)} holds {levels[codes[row]]!r}, but times must be numbers or "
                "dates with the year first, such as 2024-03-31 or 2024-03-31 14:05"
            )
        return np.unique(np.array(moments), return_inverse=True)[1][codes]


def refuse_complex(title: str, array: Any) -> None:
    if array.dtype.kind == "c":
        raise ValueError(f"{title} holds complex numbers, but must hold real ones")


def is_narrow_float(dtype: np.dtype) -> bool:
    """Whether this is bfloat16, or another of JAX's types that NumPy takes for raw bytes."""
    return dtype.kind == "V" and dtype.names is None and np.can_cast(dtype, np.float32)


def _narrow_objects(
    title: str, values: np.ndarray, gaps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the gaps among Python objects, and give numbers and times their NumPy type."""
    try:
        distinct = set(values[~gaps].tolist())
    except TypeError as error:
        raise ValueError(
            f"{title} must hold one number or text per row, not a collection"
        ) from error
    if blanks := {value for value in distinct if _is_gap(value)}:
        gaps = gaps | np.array([value in blanks for value in values.tolist()])
    present = distinct - blanks
    if all(isinstance(value, _NUMBER_TYPES) for value in present):
        return _as_numbers(np.where(gaps, False, values), present), gaps
    for types, dtype in ((date | np.datetime64, "M8"), (timedelta | np.timedelta64, "m8")):
        if all(isinstance(value, types) for value in present):
            filled = np.where(gaps, next(iter(present)), values).tolist()
            times = [in_utc(time) if isinstance(time, datetime) else time for time in filled]
            return np.array(times, dtype), gaps
    return values, gaps


def _as_numbers(values: np.ndarray, distinct: set[Any]) -> np.ndarray:
    """Integers that are too long for int64 stay objects."""
    if any(isinstance(value, Decimal) or abs(value) >= 2**63 for value in distinct):
        if not all(isinstance(value, int | Decimal) and _is_whole(value) for value in distinct):
            return values.astype(float)
        fits = all(abs(value) < 2**63 for value in distinct)
        return np.array(list(map(int, values.tolist())), np.int64 if fits else object)
    numbers = np.array(values.tolist())
    return numbers.astype(float) if numbers.dtype.kind == "O" else numbers


def _is_whole(number: int | Decimal) -> bool:
    return np.isfinite(float(number)) and number == int(number)


def _is_gap(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    # Comparing text finds pandas' markers without importing it.
    return str(value) in ("None", "nan", "NaN", "<NA>", "NaT")


def _text_of(value: Any) -> str:
    """2 and 2.0 are one level, because a single gap turns a column of integers into floats."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def level_order(level: Level) -> tuple[bool, bool, float, str]:
    """Numbers by value, then texts, then the gap."""
    number = as_number(level)
    return level is None, number is None, number or 0.0, level or ""


def _moment_of(text: str) -> datetime | None:
    text = text.replace("/", "-")
    try:
        moment = datetime.fromisoformat(f"{text}-01" if len(text) == len("2024-03") else text)
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
