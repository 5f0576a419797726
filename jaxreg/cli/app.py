"""The commands' signatures, and the one place where errors become lines of text."""

import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer

from jaxreg.cli import options
from jaxreg.cli.cache import enable_compile_cache
from jaxreg.cli.options import SweepOptions, with_sweep_options

app = typer.Typer(
    help="Regularised regression on a CSV, TSV or Parquet file, with λ chosen by cross-validation.",
    add_completion=False,
    rich_markup_mode=None,  # drawing panels would double the time that --help takes
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
@with_sweep_options
def fit(
    given: SweepOptions,
    save: Annotated[Path | None, typer.Option(help="Save the chosen model here.")] = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
) -> None:
    """Fit a path of λ, and print the chosen model and its errors."""
    from jaxreg.cli.fitting import run_fit

    run_fit(given, save=save, plot=plot, as_json=as_json)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A model saved by fit --save.")],
    file: options.File,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a CSV, TSV or Parquet file.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Copy these, such as an id.")
    ] = None,
    offset: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="If named otherwise than in fitting.")
    ] = None,
    unseen: options.Unseen = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8",
    as_json: options.Json = False,
) -> None:
    """Print a prediction for every row of a file, in order, as CSV."""
    from jaxreg.cli.predicting import run_predict

    run_predict(
        model,
        file,
        output=output,
        keep=options.split_lists(keep),
        offset=offset,
        unseen=unseen,
        decimal=decimal,
        encoding=encoding,
        as_json=as_json,
    )


@app.command()
@with_sweep_options
def compare(
    given: SweepOptions,
    save: Annotated[Path | None, typer.Option(help="Save the best method's model here.")] = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
) -> None:
    """Set no penalty, chosen --columns, PCA, ridge and lasso side by side, on the same folds."""
    from jaxreg.cli.fitting import run_compare

    run_compare(given, save=save, plot=plot, as_json=as_json)


@app.command()
def demo(
    plot: options.Plot = Path("jaxreg-demo.png"),
    seed: Annotated[int, typer.Option(min=0, help="Draw other points.")] = 12,
    as_json: options.Json = False,
) -> None:
    """Overfit a polynomial to a few noisy points, then cure it with a penalty."""
    from jaxreg.cli.demo import run_demo

    run_demo(seed=seed, plot=plot, as_json=as_json)


def main() -> None:
    enable_compile_cache()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
            return app(arguments or ["--help"], "jaxreg", standalone_mode=False) or 0
    except typer.TyperException as error:
        _tell("error", error.format_message())
        return 2
    except (ValueError, OSError, MemoryError) as error:
        _tell("error", error)
        return 1


def _tell(kind: str, message: object) -> None:
    """One line on standard error, with the library's missing="drop" spelt --missing drop."""
    from jaxreg.results.report import printable

    names = "|".join(field.name for field in fields(SweepOptions))
    line = re.sub(
        rf"""(?<!\S)({names})=(?:["']([\w-]+)["']|([\w.]*))""",
        lambda found: f"--{found[1].replace('_', '-')} {found[2] or found[3]}".rstrip(),
        str(message),
    )
    print(f"{kind}: {printable(line)}", file=sys.stderr)
