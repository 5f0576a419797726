"""Reads a Parquet file, or a folder of them, as the data frame that was written."""

import base64
import glob
import re
import struct
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb
import numpy as np

from jaxreg.data import streamed
from jaxreg.data.column import Column
from jaxreg.data.header import respell
from jaxreg.data.metadata import Note, arrow_notes, pandas_index, pandas_notes
from jaxreg.data.notation import Cell, Style, Use, Uses, read_cells, uses_by_name
from jaxreg.data.sources import AbstractSource, Written

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
MAGIC = b"PAR1"
UNNAMED_INDEX = "__index_level_"


class ParquetTable(AbstractSource):
    """Reads a few neighbouring columns at a time. Users' names never enter a query."""

    def __init__(
        self,
        database: duckdb.DuckDBPyConnection,
        path: Path,
        wanted: Collection[str],
        uses: Uses,
        usual_use: Use,
    ) -> None:
        self._database, self._usual_use = database, usual_use
        database.execute(
            "SET parquet_metadata_cache = true; SET enable_external_file_cache = false"
        )
        files = _files_in(path) if path.is_dir() else [path]
        # DuckDB would take "[1]" in a path for a pattern, and a folder "year=2024" for a column.
        patterns = [glob.escape(str(file.absolute())) for file in files]
        self._table = database.read_parquet(patterns, hive_partitioning=False)
        self._types = self._table.types
        # DuckDB's own names will not do: it renames X to X_1 if there is also an x.
        stored = self._stored_names(patterns)
        self._places = {name: place for place, name in enumerate(stored, 1)}
        counts = "SELECT num_rows FROM parquet_file_metadata(?)"
        self._counts = [database.execute(counts, [one]).fetchall()[0][0] for one in patterns]
        self._partitions = _partitions(files, path) if path.is_dir() else {}

        query = "SELECT key, value FROM parquet_kv_metadata(?)"
        metadata = dict(database.execute(query, patterns[:1]).fetchall())
        try:
            from_pandas, index = pandas_notes(metadata), pandas_index(metadata)
            schema = base64.b64decode(metadata.get(b"ARROW:schema", b""))
            self._notes = from_pandas | (arrow_notes(schema) if schema else {})
        except (struct.error, LookupError, TypeError, ValueError) as error:
            raise ValueError("its pandas or Arrow metadata is damaged") from error
        found = dict.fromkeys([*stored, *self._partitions])
        self._own_names = [name for name in found if not name.startswith(UNNAMED_INDEX)]
        if self._partitions and set(self._own_names) <= set(self._notes):
            order = {name: position for position, name in enumerate(self._notes)}
            self._own_names.sort(key=order.__getitem__)
        self.names, self.length = respell(self._own_names, wanted), sum(self._counts)
        pairs = zip(self.names, self._own_names, strict=True)
        self.index = {name for name, own in pairs if own in index}
        self._uses = uses_by_name(uses, self.names)
        self._loaded: dict[int, Any] = {}

    def column(self, position: int, title: str) -> Column:
        name, use = self._own_names[position], self._uses.get(self.names[position])
        note = self._notes.get(name, Note())
        if name not in self._places:
            values = self._partition_values(name, note, use or self._usual_use)
        elif self._types[self._places[name] - 1].id == "decimal" and (use or note.is_categorical):
            cells = self.written(position).cells  # floats would merge long ids
            values = np.array([cell and Decimal(cell) for cell in cells], object)
        else:
            values = self._values(self._places[name])
        if note.duration_unit and (use or self._usual_use) is not Use.NUMBERS:
            values = values.astype(f"timedelta64[{note.duration_unit}]")
        return replace(self.as_column(title, values), is_categorical=note.is_categorical)

    def written(self, position: int) -> Written:
        name = self._own_names[position]
        if name not in self._places:
            return Written(np.repeat(self._partitions[name], self._counts).tolist())
        place, zone = self._places[name], self._notes.get(name, Note()).zone
        self._database.execute("SET TimeZone = 'UTC'")
        with suppress(duckdb.Error):  # a zone that DuckDB lacks leaves the same moments in UTC
            self._database.execute("SET TimeZone = ?", [zone or "UTC"])
        rows = self._table.select(f"#{place}::VARCHAR").fetchall()
        return Written([cell for (cell,) in rows], self._types[place - 1], zone)

    def _stored_names(self, patterns: list[str]) -> list[str]:
        query = "SELECT file_name, name, num_children, type, logical_type FROM parquet_schema(?)"
        schemas = defaultdict(list)
        for file, *node in self._database.execute(query, [patterns]).fetchall():
            schemas[file].append(node)
        (first, (_, *nodes)), *others = schemas.items()
        for file, (_, *own) in others:
            if own != nodes:  # DuckDB would drop columns, and round numbers, to fit the first
                raise ValueError(f"{first} and {file} differ in their columns' names or types")
        return list(_top_level(nodes))

    def _values(self, place: int) -> np.ndarray:
        if place not in self._loaded:
            self._loaded.clear()
            stop = min(place + max(streamed.LARGE // 16 // self.length, 1), len(self._types) + 1)
            selection = ", ".join(f"#{j} AS c{j}" for j in range(place, stop))
            self._loaded.update(
                enumerate(self._table.select(selection).fetchnumpy().values(), place)
            )
        return self._loaded[place]

    def _partition_values(self, name: str, note: Note, use: Use) -> np.ndarray:
        texts = self._partitions[name]
        if not note.is_text:
            distinct = sorted(set(filter(None, texts)))
            use = Use.LITERAL if note.is_categorical or use is Use.LEVELS else use
            values = read_cells(list(map(Cell, distinct)), use, Style(decimal="."))
            # A folder has its own name for a gap, so NA is not one, unless it is among numbers.
            if any(value is not None and not isinstance(value, str) for value in values):
                typed = dict(zip(distinct, values, strict=True))
                texts = np.array(list(map(typed.get, texts)), object)
        return np.repeat(texts, self._counts)


def _top_level(nodes: list[list[Any]]) -> Iterator[str]:
    """The columns' names, from a schema that lists each before the fields within it."""
    within = 0
    for name, children, *_ in nodes:
        if within:
            within -= 1
        else:
            yield name
        within += children or 0


def _files_in(folder: Path) -> list[Path]:
    """In the order of their names, with part-2 before part-10. _SUCCESS and its kin are no data."""

    def order(file: Path) -> list[Any]:
        parts = re.split("([0-9]+)", file.as_posix())
        return [(int(part), part) if j % 2 else part for j, part in enumerate(parts)]

    def is_hidden(file: Path) -> bool:
        parts = file.relative_to(folder).parts
        return any(part.startswith(("_", ".")) and "=" not in part for part in parts)

    files = [file for file in folder.rglob("*") if file.is_file() and not is_hidden(file)]
    if not files:
        raise ValueError("it is a folder without Parquet files")
    for file in files:
        with file.open("rb") as content:
            if content.read(len(MAGIC)) != MAGIC:
                raise ValueError(f"it is a folder, and {file.name} in it is no Parquet file")
    return sorted(files, key=order)


def _partitions(files: list[Path], folder: Path) -> dict[str, np.ndarray]:
    """Each file's value of the columns that are held in the names of folders, as year=2024."""
    columns: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(files), None))
    for number, file in enumerate(files):
        for part in file.relative_to(folder).parts[:-1]:
            name, sign, value = map(unquote, part.partition("="))
            if sign:
                columns[name][number] = None if value == NULL_PARTITION else value
    return dict(columns)
