"""Reads a CSV, TSV or Parquet file into a frame. Users' names never enter a query."""

import codecs
import csv
import glob
from collections.abc import Collection
from pathlib import Path
from typing import Any

import duckdb

from jaxreg.data.delimited import read_delimited
from jaxreg.data.frame import ColumnsFrame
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
) -> ColumnsFrame:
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
    try:
        with connect() as database:
            if path.suffix.lower() in PARQUET_SUFFIXES:
                names, columns = _read_parquet(database, path, wanted)
            else:
                names, columns = read_delimited(
                    database,
                    path,
                    wanted=wanted,
                    text=text,
                    decimal=decimal and DECIMAL_MARKS[decimal],
                    encoding=encoding,
                    to_predict=to_predict,
                )
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text: save it as UTF-8 CSV, "
            "or name its encoding, as in --encoding cp1252"
        ) from error
    except (ValueError, csv.Error, duckdb.Error) as error:
        raise ValueError(f"cannot read {path}: {str(error).splitlines()[0]}") from error
    frame = ColumnsFrame(str(path), names, columns, first_row=1)
    if not len(frame):
        raise ValueError(f"{path} has no rows below its column names")
    return frame


def _read_parquet(
    database: duckdb.DuckDBPyConnection, path: Path, wanted: Collection[str]
) -> tuple[list[str], list[Any]]:
    # DuckDB would take "[1]" in a path for a pattern, and a folder "year=2024" for a column.
    pattern = glob.escape(str(path.resolve()))
    arrays = database.read_parquet(pattern, hive_partitioning=False).fetchnumpy()
    # DuckDB ignores case, so it renames X to X_1 if there is also an x.
    schema = database.execute("SELECT name FROM parquet_schema(?)", [pattern]).fetchall()
    written = {name for (name,) in schema}
    columns = {
        name if name in written else name.rpartition("_")[0]: array
        for name, array in arrays.items()
        if not name.startswith("__index_level_")  # pandas' row index
    }
    return respell(list(columns), wanted), list(columns.values())
