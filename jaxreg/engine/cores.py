"""How many cores this process can keep busy, which in a container may be few of the host's."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

# Each version of Linux's control groups gives a quota and its period, in microseconds.
_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def visible_cores() -> int:
    """Those that the process may be scheduled on, which is what BLAS counts."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def usable_cores() -> int:
    return min(visible_cores(), core_limit() or sys.maxsize)


@cache
def core_limit(root: Path = Path("/")) -> int | None:
    """The lowest quota of the process's control group and of those above it, rounded up."""
    limits = []
    for folder in _group_folders(root):
        for files in _QUOTA_FILES:
            with suppress(OSError, ValueError):  # no quota at this level, or "max"
                words = b" ".join((folder / name).read_bytes() for name in files).split()
                quota, period = map(int, words)
                limits.append(math.ceil(quota / period))
    return min((limit for limit in limits if limit > 0), default=None)


def _group_folders(root: Path) -> Iterator[Path]:
    with suppress(OSError):  # not Linux
        for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = PurePosixPath(group.lstrip("/"))
                mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
                yield from (mount / level for level in (own, *own.parents))
