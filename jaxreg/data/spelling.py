"""What a text stands for. Each type and each file spells one value in its own way."""

import re
import unicodedata
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np

GAP_WORDS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
TRUTHS = {"true": True, "false": False}

_MOMENT = re.compile(
    r"(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?)(\.\d+)?(Z|[-+]\d\d(?::?\d\d)?)?", re.ASCII
)
# A time of day, or a duration as pandas and Python write it: "2 days 03:00:00".
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_SECONDS = {"weeks": "604800", "days": "86400", "hours": "3600", "minutes": "60", "seconds": "1"}
_SECONDS |= {"milliseconds": "1e-3", "microseconds": "1e-6", "nanoseconds": "1e-9"}
_DURATION = re.compile(r"(-?\d+) ([a-z]+)")  # as NumPy writes it
_CUT_LENGTH = 21  # at which the durations in some saved models end, within their unit


def tidy(text: str) -> str:
    """Remove differences that nobody can see: outer spaces, no-break spaces, split accents."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").strip()


def as_number(text: object) -> float | None:
    try:
        number = float(str(text))
    except ValueError:
        return None
    # Python reads 2024_01 as 202401.
    return number if np.isfinite(number) and "_" not in str(text) else None


def as_quantity(text: object) -> float | None:
    """A number, or the 0 or 1 of a truth."""
    truth = TRUTHS.get(str(text).strip().lower())
    return as_number(text) if truth is None else float(truth)


def as_moment(text: str) -> np.datetime64 | None:
    """An ISO 8601 date or time, in UTC if it has a zone."""
    if not (found := _MOMENT.fullmatch(text)):
        return None
    try:
        whole = in_utc(datetime.fromisoformat(found[1] + (found[3] or "")))
    except (ValueError, OverflowError):
        return None
    fraction = (found[2] or "")[: len(".123456789")].rstrip("0").rstrip(".")
    return np.datetime64(whole.isoformat() + fraction)


def in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def meaning(text: str | None) -> object:
    """Equal for two spellings of one value: 2 and 2.0, TRUE and 1, a date and its midnight."""
    text = tidy(re.sub("\r\n?", "\n", text or ""))
    if not text:
        return None
    if text.lower() in TRUTHS:
        return Decimal(TRUTHS[text.lower()])
    if (number := as_number(text)) is not None:
        # A float32 0.1 is 0.10000000149011612 once widened, and 0.1 in a text file.
        is_narrow = not number.is_integer() and float(np.float32(number)) == number
        return Decimal(str(np.float32(number)) if is_narrow else text)
    if (moment := as_moment(text)) is not None:
        return "moment", str(np.datetime_as_string(moment, "auto"))
    if found := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (Decimal(part or 0) for part in found.groups())
        return "seconds", ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if found := _DURATION.fullmatch(text):
        units = [unit for unit in _SECONDS if unit.startswith(found[2])]
        if len(units) == 1 and (found[2] in units or len(text) == _CUT_LENGTH):
            return "seconds", int(found[1]) * Decimal(_SECONDS[units[0]])
    return text
