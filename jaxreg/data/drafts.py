"""Files that appear whole or not at all."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory


def check_destination(path: Path) -> None:
    if (path.exists() and not path.is_file()) or not path.resolve().parent.is_dir():
        raise ValueError(f"cannot write to {path}: give a file name in a folder that exists")


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` unless the block fails.

    A symbolic link stays, and its target is replaced. Until then the draft's folder is private.
    """
    check_destination(path)
    destination = path.resolve()
    with TemporaryDirectory(dir=destination.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        with draft.open("rb+") as file:
            if destination.exists():
                _copy_permissions(destination, draft)
            os.fsync(file)
        draft.replace(destination)


def _copy_permissions(old: Path, new: Path) -> None:
    """Nobody may read the new file who could not read the old one."""
    status = old.stat()
    shutil.copystat(old, new)  # with access control lists, and with the times, which are reset
    os.utime(new)
    if os.name == "posix":
        for owner in (-1, status.st_uid):  # only root can give a file away
            with suppress(OSError):
                os.chown(new, owner, status.st_gid)
        if new.stat().st_gid != status.st_gid:
            new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
