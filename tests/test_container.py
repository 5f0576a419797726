"""The memory that a process may use, from files laid out as Linux lays them out."""

import pytest

from jaxreg.data import checks
from jaxreg.data.container import memory_limit

V2 = "30 24 0:26 {} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw"
V1 = "40 36 0:36 {} /sys/fs/cgroup/memory rw,relatime - cgroup cgroup rw,memory"
UNLIMITED_V1 = 9223372036854771712


@pytest.mark.parametrize(
    ("groups", "mount", "files", "expected"),
    [
        ("0::/", V2.format("/"), {"memory.max": 512}, 512),
        ("0::/", V2.format("/"), {"memory.max": "max"}, None),
        ("0::/pod/job", V2.format("/"), {"pod/memory.max": 300, "pod/job/memory.max": "max"}, 300),
        ("0::/pod/job", V2.format("/"), {"pod/job/memory.max": 9, "other/memory.max": 1}, 9),
        (
            "5:cpu:/docker/1\n4:memory:/docker/1\n0::/",
            V1.format("/docker/1"),
            {"memory/memory.limit_in_bytes": 700},
            700,
        ),
        (
            "4:memory:/slurm/job",
            V1.format("/"),
            {
                "memory/memory.limit_in_bytes": UNLIMITED_V1,
                "memory/slurm/job/memory.limit_in_bytes": 800,
            },
            800,
        ),
    ],
)
def test_the_lowest_limit_on_the_way_to_the_root_counts(tmp_path, groups, mount, files, expected):
    contents = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (
        contents | {"proc/self/cgroup": groups, "proc/self/mountinfo": mount}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert memory_limit(tmp_path) == expected


def test_other_systems_have_no_limit(tmp_path):
    assert memory_limit(tmp_path) is None


def test_the_limit_decides_what_is_refused(monkeypatch):
    monkeypatch.setattr(checks, "physical_memory", checks.physical_memory.__wrapped__)
    monkeypatch.setattr(checks, "memory_limit", lambda: UNLIMITED_V1)
    assert checks.physical_memory() < UNLIMITED_V1
    monkeypatch.setattr(checks, "memory_limit", lambda: 5 * 10**8)
    with pytest.raises(ValueError, match=r"needs 0\.8 GB of memory; this process can use 0\.5 GB"):
        checks.refuse_beyond_memory(8 * 10**8, "the path")
