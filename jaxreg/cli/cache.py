"""Keeps compiled code between runs, which saves a second or more in each."""

import os
import stat
from pathlib import Path


def enable_compile_cache() -> None:
    """Call before importing JAX. Settings that the user made for JAX are left alone."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := _private_folder()):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _private_folder() -> Path | None:
    """The cache holds code that JAX will run, so nobody else may be able to write to it."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxreg")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except (OSError, RuntimeError):  # a read-only home, or none
        return None
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        return None
    return folder if stat.S_ISDIR(status.st_mode) else None
