"""The limit that a container, or any other Linux control group, sets on this process's memory."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_LIMIT_FILES = {"cgroup": "memory.limit_in_bytes", "cgroup2": "memory.max"}


def memory_limit(root: Path = Path("/")) -> int | None:
    """In bytes: the lowest limit of the process's group and of those above it."""
    limits = []
    with suppress(OSError):  # not Linux
        for file in _limit_files(root):
            with suppress(OSError, ValueError):  # no limit at this level, or "max"
                limits.append(int(file.read_bytes()))
    return min(limits, default=None)


def _limit_files(root: Path) -> Iterator[Path]:
    groups = {}
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in _lines(root / "proc/self/mountinfo"):
        mount, _, system = line.partition(" - ")
        if (kind := system.split()[0]) in groups:
            # A container sees only its own part of the tree, which starts at `top`.
            top, folder = mount.split()[3:5]
            own = groups[kind]
            below = own.relative_to(top) if own.is_relative_to(top) else PurePosixPath()
            for level in (below, *below.parents):
                yield root / folder.lstrip("/") / level / _LIMIT_FILES[kind]


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8", errors="surrogateescape").splitlines()
