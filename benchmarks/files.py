"""Ridge and lasso on 4 GB files, and on a tenth of their rows. It needs 10 GB of temporary disk."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow
import pyarrow.csv
import pyarrow.parquet

from benchmarks import datasets, report

BYTES = 4e9
BLOCK = 2**23  # numbers that are drawn once, and repeated with fresh noise in y
FILES = [("npy", 500), ("npy", 50), ("parquet", 500), ("csv", 500)]

MEMMAP = """
import sys, numpy as np, jaxreg
table = np.load(sys.argv[1], mmap_mode="r")
y = np.load(sys.argv[1] + ".y.npy")
assert jaxreg.sweep(table, y, penalty=sys.argv[2]).converged.all()
"""


def write(path: Path, m: int, n: int) -> None:
    block, rng = datasets.synthetic(BLOCK // n, n, "squared", "l1"), np.random.default_rng(1)
    parts = [block.X[: m - start] for start in range(0, m, len(block.X))]
    targets = [block.y[: len(X)] + rng.normal(size=len(X)) for X in parts]
    if path.suffix == ".npy":
        np.save(f"{path}.y.npy", np.concatenate(targets))
        np.concatenate(parts, out=np.lib.format.open_memmap(path, "w+", float, (m, n)))
        return
    schema = pyarrow.schema(
        [(name, pyarrow.float64()) for name in [*map("x{}".format, range(n)), "y"]]
    )
    if path.suffix == ".csv":
        writer, parts = pyarrow.csv.CSVWriter(path, schema), (X.round(6) for X in parts)
    else:
        writer = pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=False)
    with writer:
        for X, y in zip(parts, targets, strict=True):
            writer.write_table(pyarrow.table([*X.T.copy(), y], schema=schema))


def run(path: Path, penalty: str) -> tuple[float, float]:
    """A whole process, with the file out of the cache: its seconds, and its own peak memory."""
    with path.open() as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    arguments = ["-m", "jaxreg", "fit", path, "--target", "y", "--penalty", penalty]
    if path.suffix == ".npy":
        arguments = ["-c", MEMMAP, path, penalty]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)  # mapped pages are the system's cache
        time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"the sweep of {path} failed")
    return time.perf_counter() - start, peak


def main() -> None:
    rows = []
    for kind, n in FILES:
        m = int(BYTES / n / (9.4 if kind == "csv" else 8))
        with tempfile.TemporaryDirectory() as folder:
            whole, tenth = Path(folder, f"whole.{kind}"), Path(folder, f"tenth.{kind}")
            write(whole, m, n)
            write(tenth, m // 10, n)
            for penalty in ("l2", "l1"):
                (short, _), (long, peak) = run(tenth, penalty), run(whole, penalty)
                title = f"`.{kind}`, {m:,} × {n}, {whole.stat().st_size / 1e9:.1f} GB"
                figures = report.seconds(long), f"{peak / 1e6:,.0f} MB", f"{long / short:.1f}×"
                rows.append([title, penalty.upper(), *figures])
                print(*rows[-1], flush=True)
    header = ["File", "Penalty", "Time", "Own memory", "Time over that of a tenth of the rows"]
    report.publish("files", report.table(header, rows))


if __name__ == "__main__":
    main()
