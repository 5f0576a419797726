"""Time one contestant on one workload, in a process of its own, and keep the figures."""

import contextlib
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import psutil

from benchmarks.accuracy import mean_loss, violation
from benchmarks.workloads import WORKLOADS

RESULTS = Path(__file__).parent / "results"
SLOW = 8  # seconds; a peer that takes longer, and compiles nothing, is called once
COMPILERS = ("jaxreg", "skglm")
SLOWING_NUMPY = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # environment variables
WARM_SECONDS = 2  # warm calls are repeated for this long


def result_file(workload: str, contestant: str) -> Path:
    return RESULTS / workload / f"{contestant}.json"


def measure(workload: str, contestant: str, limit: int, python: str = sys.executable) -> dict:
    """Run the contestant, giving each call `limit` seconds, and return what was kept."""
    file = result_file(workload, contestant)
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"TMPDIR": scratch, "XDG_CACHE_HOME": scratch}
        for name in (*SLOWING_NUMPY, "JAX_COMPILATION_CACHE_DIR"):  # a cache hides the compilation
            environment.pop(name, None)
        command = [python, "-m", __name__, workload, contestant, str(limit)]
        kernels = WORKLOADS[workload].kernels
        if kernels != "as found":
            environment["NUMBA_CACHE_DIR"] = scratch
        if kernels == "cached":
            _run(command, environment)
        status = _run(command, environment)
    if status:
        file.write_text(json.dumps({"over": limit} if status == -signal.SIGALRM else {}))
    return json.loads(file.read_text())


def _run(command, environment) -> int:
    process = subprocess.Popen(command, env=environment, start_new_session=True)
    try:
        return process.wait()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its workers, too


def _figures(workload: str, contestant: str, limit: int) -> dict:
    problem = WORKLOADS[workload].build()
    module, _, variant = contestant.partition(".")
    call = getattr(import_module(f"benchmarks.contestants.{module}"), variant or "default")(problem)

    for process in _family():
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # forget earlier peaks
    before = _peak_bytes()
    first, fits = _timed(call, limit)
    memory = _peak_bytes() - before

    warm = []
    compiles = any(name in contestant for name in COMPILERS)
    while sum(warm) < WARM_SECONDS and (first < SLOW or compiles):
        warm.append(_timed(call, limit)[0])
    figures = {"first": first, "warm": statistics.median(warm or [first]), "calls": 1 + len(warm)}
    if fits is None:  # a whole command leaves neither coefficients nor a process to look at
        return figures

    figures |= {key: figures[key] / fits.share for key in ("first", "warm")}
    figures |= {
        "share": fits.share,
        "memory": memory,
        "peak": before + memory,
        "X": 8 * problem.X.size,
    }
    figures["violation"] = violation(problem, fits)
    if problem.test:
        X, y = problem.test
        figures["test loss"] = mean_loss(problem.loss, fits, X, y[:, None, None]).item()
    return figures


def _timed(call, limit):
    signal.alarm(limit)  # left unhandled, it ends the process even inside compiled code
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    signal.alarm(0)
    return getattr(result, "seconds", None) or seconds, result


def _family():
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def _peak_bytes():
    statuses = "".join(Path(f"/proc/{process.pid}/status").read_text() for process in _family())
    return 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses)))


if __name__ == "__main__":
    workload, contestant, limit = sys.argv[1:]
    figures = _figures(workload, contestant, int(limit))
    result_file(workload, contestant).write_text(json.dumps(figures))
