"""Reads a CSV, TSV or Parquet file into a frame."""

import bz2
import codecs
import csv
import gzip
import lzma
import shutil
import sys
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import duckdb

from jaxreg.data import streamed
from jaxreg.data.column import Column
from jaxreg.data.delimited import Reading, read_delimited
from jaxreg.data.frame import AbstractFrame
from jaxreg.data.notation import Use, Uses
from jaxreg.data.parquet import ParquetTable
from jaxreg.data.sources import FIRST_ROW, AbstractSource, Written
from jaxreg.data.streamed import Values, from_columns

STANDARD_STREAM = Path("-")
PARQUET_SUFFIXES = (".parquet", ".pq")
DECIMAL_MARKS = {"point": ".", "comma": ","}
COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
UNREADABLE_SUFFIXES = (".zip", ".zst", ".7z", ".xlsx", ".xls", ".ods", ".feather", ".arrow")


class FileFrame(AbstractFrame):
    first_row = FIRST_ROW

    def __init__(self, title: str, source: AbstractSource) -> None:
        super().__init__(title, (source.length, len(source.names)), source.names)
        self._source, self.on_disk = source, 8 * source.length * len(source.names) > streamed.LARGE
        self.index = frozenset(self.positions(list(source.index)))

    def column(self, position: int) -> Column:
        with _explained(self.title):
            return self._source.column(position, self.title_of(position))

    def numbers(self, positions: Sequence[int]) -> Values | None:
        if (columns := self._source.numbers(positions)) is None:
            return None
        return from_columns(columns, (len(self), len(positions)), on_disk=self.on_disk)

    def written(self, name: str) -> Written:
        """A column that `read_file` was asked to keep."""
        position = self.position(name)
        with _explained(self.title):
            return self._source.written(position)


def connect() -> duckdb.DuckDBPyConnection:
    """A database that downloads nothing, prints nothing and leaves no files behind."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    database.execute("SET enable_progress_bar = false")
    return database


def open_text(path: Path, mode: str, **options: Any) -> TextIO:
    """A text file, which is compressed if its suffix says so."""
    return COMPRESSIONS.get(path.suffix.lower(), open)(path, f"{mode}t", **options)


def label_uses(
    *, classes: Collection[str], groups: Collection[str], categorical: Collection[Any], drops: bool
) -> Uses:
    """The columns that hold labels. Declaring classes or groups categorical lets NA be one of
    them, unless the user `drops` rows with gaps, and so expects some."""
    literal = () if drops else {*classes, *groups}.intersection(categorical)
    return (
        dict.fromkeys(classes, Use.CLASSES)
        | dict.fromkeys([*groups, *categorical], Use.LEVELS)
        | dict.fromkeys(literal, Use.LITERAL)
    )


def read_file(
    path: Path,
    *,
    wanted: Collection[str] = (),
    uses: Uses | None = None,
    keep: Collection[str] = (),
    decimal: str | None = None,
    encoding: str = "utf-8",
    to_predict: bool = False,
    predicts_gaps: bool = False,
) -> FileFrame:
    """The table in a file, with its rows in order and counted from 1.

    The `wanted` names mark the header, and match it in any letter case. `uses` names the columns
    of labels, and `keep` those to copy. Rows of empty cells are skipped, unless each row is there
    `to_predict`; those at the end count only for a model that `predicts_gaps`.
    """
    title = "standard input" if path == STANDARD_STREAM else str(path)
    if path != STANDARD_STREAM and not path.exists():
        raise ValueError(f"there is no file {path}")
    if path.suffix.lower() in UNREADABLE_SUFFIXES:
        raise ValueError(f"cannot read {path}: unpack it, or save it as CSV or Parquet")
    try:
        codecs.lookup(encoding)
    except LookupError as error:
        raise ValueError(str(error)) from error
    source: AbstractSource
    usual_use = Use.NUMBERS if to_predict else Use.ANY
    with _explained(title, encoding):
        if path.is_dir() or path.name.lower().removesuffix(".gzip").endswith(PARQUET_SUFFIXES):
            source = ParquetTable(connect(), path, wanted, uses or {}, usual_use)
        else:
            mark = decimal and DECIMAL_MARKS[decimal]
            how = Reading(wanted, uses or {}, usual_use, keep, mark, predicts_gaps)
            with connect() as database, _rereadable(path) as file:
                source = read_delimited(
                    database, lambda: open_text(file, "r", encoding=encoding), how
                )
    if not source.length:
        raise ValueError(f"{title} has no rows below its column names")
    return FileFrame(title, source)


@contextmanager
def _rereadable(path: Path) -> Iterator[Path]:
    """A pipe is copied to a file, since a late cell can call for a second reading."""
    if path != STANDARD_STREAM and path.is_file():
        yield path
        return
    with TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        pipe = nullcontext(sys.stdin.buffer) if path == STANDARD_STREAM else path.open("rb")
        with pipe as source, copy.open("wb") as file:
            shutil.copyfileobj(source, file)
        yield copy


@contextmanager
def _explained(title: str, encoding: str = "utf-8") -> Iterator[None]:
    damaged = (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError)
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{title} is not {encoding} text: save it as UTF-8 CSV, "
            'or name its encoding, as in encoding="cp1252"'
        ) from error
    except (ValueError, csv.Error, duckdb.Error, *damaged) as error:
        raise ValueError(f"cannot read {title}: {str(error).splitlines()[0]}") from error
