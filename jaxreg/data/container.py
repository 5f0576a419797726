"""The limits that a container, or any other Linux control group, sets on this process."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

# For each version of control groups, the files that hold a limit. That on cores is a quota of
# microseconds, and its period.
_FILES = {
    "memory": {"cgroup": ["memory.limit_in_bytes"], "cgroup2": ["memory.max"]},
    "cpu": {"cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"], "cgroup2": ["cpu.max"]},
}


def memory_limit(root: Path = Path("/")) -> int | None:
    """In bytes."""
    return min((size for (size,) in _limits("memory", root)), default=None)


@cache
def core_limit(root: Path = Path("/")) -> int | None:
    """Rounded up to whole cores."""
    shares = [quota / period for quota, period in _limits("cpu", root) if quota > 0]
    return math.ceil(min(shares)) if shares else None


def visible_cores() -> int:
    """Those that the process may be scheduled on, which is what BLAS counts."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def usable_cores() -> int:
    return min(visible_cores(), core_limit() or sys.maxsize)


def _limits(controller: str, root: Path) -> list[list[int]]:
    """The numbers of each limit on the process's group and on those above it."""
    limits = []
    with suppress(OSError):  # not Linux
        for files in _limit_files(controller, root):
            with suppress(OSError, ValueError):  # no limit at this level, or "max"
                limits.append([int(word) for file in files for word in file.read_bytes().split()])
    return [numbers for numbers in limits if numbers]


def _limit_files(controller: str, root: Path) -> Iterator[list[Path]]:
    groups = {}
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in _lines(root / "proc/self/mountinfo"):
        mount, _, system = line.partition(" - ")
        if (kind := system.split()[0]) in groups:
            # A container sees only its own part of the tree, which starts at `top`.
            top, folder = mount.split()[3:5]
            own = groups[kind]
            below = own.relative_to(top) if own.is_relative_to(top) else PurePosixPath()
            for level in (below, *below.parents):
                yield [root / folder.lstrip("/") / level / f for f in _FILES[controller][kind]]


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8", errors="surrogateescape").splitlines()
