"""Reads a CSV, TSV or Parquet file into a frame. Users' names never enter a query."""

import codecs
import csv
import glob
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from jaxreg.data import streamed
from jaxreg.data.delimited import Reading, read_delimited
from jaxreg.data.frame import FileFrame
from jaxreg.data.header import respell

PARQUET_SUFFIXES = (".parquet", ".pq")
DECIMAL_MARKS = {"point": ".", "comma": ","}


def connect() -> duckdb.DuckDBPyConnection:
    """A database that downloads nothing, prints nothing and leaves no files behind."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    database.execute("SET enable_progress_bar = false")
    return database


def read_file(
    path: Path,
    *,
    wanted: Collection[str] = (),
    text: Collection[str] = (),
    decimal: str | None = None,
    encoding: str = "utf-8",
    to_predict: bool = False,
) -> FileFrame:
    """The table in a file, with its rows in order and counted from 1.

    The `wanted` names mark the header, and match it in any letter case. Columns named in `text`
    stay as written. Rows of empty cells are skipped, unless each row is there `to_predict`.
    """
    if not path.exists():
        raise ValueError(f"there is no file {path}")
    try:
        codecs.lookup(encoding)
    except LookupError as error:
        raise ValueError(str(error)) from error
    with _explained(path, encoding):
        if path.suffix.lower() in PARQUET_SUFFIXES:
            table: Any = _Parquet(path, wanted)
        else:
            how = Reading(wanted, text, decimal and DECIMAL_MARKS[decimal], encoding, to_predict)
            with connect() as database:
                table = read_delimited(database, path, how)
    if not table.length:
        raise ValueError(f"{path} has no rows below its column names")
    return FileFrame(str(path), table.names, table.length, _explained(path, encoding)(table.column))


@contextmanager
def _explained(path: Path, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text: save it as UTF-8 CSV, "
            'or name its encoding, as in encoding="cp1252"'
        ) from error
    except (ValueError, csv.Error, duckdb.Error) as error:
        raise ValueError(f"cannot read {path}: {str(error).splitlines()[0]}") from error


class _Parquet:
    """Reads a few neighbouring columns at a time."""

    def __init__(self, path: Path, wanted: Collection[str]) -> None:
        self._database = database = connect()
        database.execute(
            "SET parquet_metadata_cache = true; SET enable_external_file_cache = false"
        )
        # DuckDB would take "[1]" in a path for a pattern, and a folder "year=2024" for a column.
        pattern = glob.escape(str(path.resolve()))
        self._table = database.read_parquet(pattern, hive_partitioning=False)
        # DuckDB ignores case, so it renames X to X_1 if there is also an x.
        schema = database.execute("SELECT name FROM parquet_schema(?)", [pattern]).fetchall()
        written = {name for (name,) in schema}
        places = {
            name if name in written else name.rpartition("_")[0]: place
            for place, name in enumerate(self._table.columns, 1)
            if not name.startswith("__index_level_")  # pandas' row index
        }
        self.names, self._places = respell(list(places), wanted), list(places.values())
        self.length, self._loaded = len(self._table), dict[int, Any]()

    def column(self, position: int) -> Any:
        if position not in self._loaded:
            self._loaded.clear()
            places = self._places[position : position + max(streamed.LARGE // 16 // self.length, 1)]
            arrays = self._table.select(", ".join(f"#{j} AS c{j}" for j in places)).fetchnumpy()
            self._loaded.update(enumerate(arrays.values(), position))
        return self._loaded[position]
