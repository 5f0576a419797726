"""What pandas and Arrow note about a table, beyond the types that Parquet has itself."""

import json
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

_TIMESTAMP, _DURATION = 10, 18  # in the union `Type` of Arrow's Schema.fbs
_TIME_UNITS = ("s", "ms", "us", "ns")


class Note(NamedTuple):
    is_categorical: bool = False
    is_text: bool = False
    duration_unit: str | None = None
    zone: str | None = None


def pandas_index(metadata: Mapping[bytes, bytes] | None) -> list[str]:
    """The columns that were the data frame's index."""
    return [name for name in _pandas(metadata).get("index_columns", ()) if isinstance(name, str)]


def pandas_notes(metadata: Mapping[bytes, bytes]) -> dict[str, Note]:
    """In the data frame's order. It has partition columns too, which the files lack."""
    return {
        str(column.get("field_name", column["name"])): Note(
            is_categorical=column["pandas_type"] == "categorical",
            is_text=column["pandas_type"] == "unicode" or column["numpy_type"] in ("str", "string"),
        )
        for column in _pandas(metadata).get("columns", ())
    }


def arrow_notes(message: bytes) -> dict[str, Note]:
    """From a schema in Arrow's IPC format. The slots are those of Message.fbs and Schema.fbs."""
    data = message[8:] if message.startswith(b"\xff" * 4) else message[4:]
    schema = _Table(data, _follow(data, 0)).table(2)
    notes = {}
    for field in schema.tables(1):
        kind = field.number(2, "<B", default=0)
        unit = _TIME_UNITS[field.table(3).number(0, "<h", default=1)] if kind == _DURATION else None
        zone = field.table(3).text(1) if kind == _TIMESTAMP else None
        notes[field.text(0)] = Note(bool(field.place(4)), duration_unit=unit, zone=zone or None)
    return notes


def _pandas(metadata: Mapping[bytes, bytes] | None) -> dict[str, Any]:
    return json.loads((metadata or {}).get(b"pandas", b"{}"))


def _read(data: bytes, place: int, form: str) -> int:
    return struct.unpack_from(form, data, place)[0]


def _follow(data: bytes, place: int) -> int:
    return place + _read(data, place, "<I")


class _Table(NamedTuple):
    """A FlatBuffers table. Reading its three fields here spares users pyarrow."""

    data: bytes
    start: int

    def place(self, slot: int) -> int:
        """Where a field lies, or 0 if it is absent."""
        directory = self.start - _read(self.data, self.start, "<i")
        entry = 4 + 2 * slot
        known = entry < _read(self.data, directory, "<H")
        offset = _read(self.data, directory + entry, "<H") if known else 0
        return offset and self.start + offset

    def number(self, slot: int, form: str, *, default: int) -> int:
        return _read(self.data, place, form) if (place := self.place(slot)) else default

    def text(self, slot: int) -> str:
        start, length = self._vector(slot)
        return self.data[start : start + length].decode()

    def table(self, slot: int) -> "_Table":
        return _Table(self.data, _follow(self.data, self.place(slot)))

    def tables(self, slot: int) -> list["_Table"]:
        start, length = self._vector(slot)
        return [_Table(self.data, _follow(self.data, start + 4 * j)) for j in range(length)]

    def _vector(self, slot: int) -> tuple[int, int]:
        if not (place := self.place(slot)):
            return 0, 0
        start = _follow(self.data, place)
        return start + 4, _read(self.data, start, "<I")
