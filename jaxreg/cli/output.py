"""What the commands write: JSON, pictures and tables."""

import csv
import json
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import duckdb
import numpy as np

from jaxreg.data.drafts import check_destination, draft_of
from jaxreg.data.files import COMPRESSIONS, PARQUET_SUFFIXES, STANDARD_STREAM, connect, open_text
from jaxreg.data.sources import Written
from jaxreg.data.spelling import as_number
from jaxreg.results.report import printable

PICTURE_SUFFIXES = (".png", ".svg", ".pdf")

Columns: TypeAlias = Mapping[str, np.ndarray | Written]


def check_outputs(
    inputs: Sequence[Path], *, data: Path | None = None, plot: Path | None = None
) -> None:
    """Refuse, before any work is done, what could not be written or would destroy an input."""
    outputs = [path for path in (data, plot) if path]
    for output in outputs:
        check_destination(output)
        if any(_would_alter(output, path) for path in inputs):
            raise ValueError(f"{output} is an input of this command: write to another file")
    if data and plot and data.resolve() == plot.resolve():
        raise ValueError(f"--save and --plot both name {plot}")
    if plot and plot.suffix.lower() not in PICTURE_SUFFIXES:
        raise ValueError(f"--plot needs a name that ends in .png, .svg or .pdf, not {plot}")


def _would_alter(output: Path, source: Path) -> bool:
    if source.is_dir():  # every file in it is read
        return output.resolve().is_relative_to(source.resolve())
    with suppress(OSError):  # either is absent
        status = os.fstat(sys.stdin.fileno()) if source == STANDARD_STREAM else source.stat()
        return os.path.samestat(output.stat(), status)
    return False


def print_json(content: object) -> None:
    print(json.dumps(_plain(content), allow_nan=False))


def save_picture(path: Path, size: tuple[float, float], draw: Callable[[Any], object]) -> None:
    """Let `draw` fill a figure of `size` inches. No window opens."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, layout="constrained")
    draw(figure)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    with draft_of(path) as draft:
        figure.savefig(draft, dpi=130)


def write_table(columns: Columns, path: Path | None) -> None:
    """Write Parquet, TSV or CSV by the file's suffix, or CSV to standard output."""
    if path is None or path == STANDARD_STREAM:
        _write_delimited(columns, sys.stdout, ",")
        return
    with draft_of(path) as draft:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            _write_parquet(columns, draft)
        else:
            plain = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
            with open_text(draft, "w", encoding="utf-8", newline="") as file:
                _write_delimited(columns, file, "\t" if plain.suffix.lower() == ".tsv" else ",")


def _cells(column: np.ndarray | Written) -> list[Any]:
    return column.cells if isinstance(column, Written) else column.tolist()


def _write_parquet(columns: Columns, path: Path) -> None:
    folded = {name.lower(): name for name in columns}
    for name in columns:
        if (other := folded[name.lower()]) != name:  # DuckDB would rename one
            raise ValueError(f"cannot write both {name!r} and {other!r} to Parquet: write CSV")
    lists = {f"c{j}": _cells(column) for j, column in enumerate(columns.values())}
    selection = []
    for key, (name, column) in zip(lists, columns.items(), strict=True):
        values = duckdb.ColumnExpression(key)
        typed = values.cast(column.type) if isinstance(column, Written) else values
        selection.append(typed.alias(name))
    with connect() as database:
        unnested = ", ".join(f"unnest(${key}) AS {key}" for key in lists)
        database.sql(f"SELECT {unnested}", params=lists).select(*selection).to_table("output")
        database.execute(
            "COPY output TO $path (FORMAT parquet, KV_METADATA {pandas: $notes})",
            {"path": str(path), "notes": _zones_for_pandas(columns)},
        )


def _zones_for_pandas(columns: Columns) -> str:
    """Parquet holds times in UTC, and pandas finds their zones here."""
    zoned = [
        {
            "name": name,
            "field_name": name,
            "pandas_type": "datetimetz",
            "numpy_type": "datetime64[ns]",
            "metadata": {"timezone": column.zone},
        }
        for name, column in columns.items()
        if isinstance(column, Written) and column.zone and all(map(_fits_nanoseconds, column.cells))
    ]
    return json.dumps({"index_columns": [], "column_indexes": [], "columns": zoned})


def _fits_nanoseconds(time: str | None) -> bool:
    """pyarrow reads a column with a noted zone in that unit, which spans only these years."""
    return time is None or "1678" <= time < "2262"


def _write_delimited(columns: Columns, file: TextIO, separator: str) -> None:
    on_screen = file.isatty()

    def inert(cell: object) -> object:
        if not isinstance(cell, str):
            return cell
        # A spreadsheet would run such a cell as a formula; the apostrophe marks it as text.
        if cell.startswith(("=", "+", "-", "@", "\t", "\r")) and as_number(cell) is None:
            cell = f"'{cell}"
        return printable(cell) if on_screen else cell

    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(map(inert, columns))
    writer.writerows(zip(*(map(inert, _cells(c)) for c in columns.values()), strict=True))


def _plain(value: Any) -> Any:
    """JSON's own types. It has no NaN or infinity, so those become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Written):
        value = value.values()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else str(value)
