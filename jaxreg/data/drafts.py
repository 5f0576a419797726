"""Files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def check_destination(path: Path) -> None:
    if (path.exists() and not path.is_file()) or not path.resolve().parent.is_dir():
        raise ValueError(f"cannot write to {path}: give a file name in a folder that exists")


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` unless the block fails."""
    check_destination(path)
    destination = path.resolve()
    with TemporaryDirectory(dir=destination.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file)
        draft.replace(destination)
