"""What the commands write: JSON, pictures and tables."""

import csv
import json
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from jaxreg.data.column import as_number
from jaxreg.data.drafts import check_destination, draft_of
from jaxreg.data.files import PARQUET_SUFFIXES, connect
from jaxreg.results.report import printable

PICTURE_SUFFIXES = (".png", ".svg", ".pdf")


def check_outputs(
    inputs: Sequence[Path], *, data: Path | None = None, plot: Path | None = None
) -> None:
    """Refuse, before any work is done, what could not be written or would destroy an input."""
    outputs = [path for path in (data, plot) if path]
    for output in outputs:
        check_destination(output)
        if output.exists() and any(output.samefile(path) for path in inputs):
            raise ValueError(f"{output} is an input of this command: write to another file")
    if data and plot and data.resolve() == plot.resolve():
        raise ValueError(f"--save and --plot both name {plot}")
    if plot and plot.suffix.lower() not in PICTURE_SUFFIXES:
        raise ValueError(f"--plot needs a name that ends in .png, .svg or .pdf, not {plot}")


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


def write_table(columns: Mapping[str, np.ndarray], path: Path | None) -> None:
    """Write Parquet, TSV or CSV by the file's suffix, or CSV to standard output."""
    if path is None:
        _write_delimited(columns, sys.stdout, ",")
        return
    with draft_of(path) as draft:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            _write_parquet(columns, draft)
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                _write_delimited(columns, file, "\t" if path.suffix.lower() == ".tsv" else ",")


def _write_parquet(columns: Mapping[str, np.ndarray], path: Path) -> None:
    with connect() as database:
        lists = {f"c{j}": values.tolist() for j, values in enumerate(columns.values())}
        quoted = ['"' + name.replace('"', '""') + '"' for name in columns]
        selection = ", ".join(f"unnest($c{j}) AS {name}" for j, name in enumerate(quoted))
        database.sql(f"SELECT {selection}", params=lists).write_parquet(str(path))


def _write_delimited(columns: Mapping[str, np.ndarray], file: TextIO, separator: str) -> None:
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
    writer.writerows(zip(*(map(inert, c.tolist()) for c in columns.values()), strict=True))


def _plain(value: Any) -> Any:
    """JSON's own types. It has no NaN or infinity, so those become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else str(value)
