"""The hardware and the versions that the figures belong to."""

import os
import platform
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import psutil

PACKAGES = ["jax", "numpy", "scikit-learn", "himalaya", "pybiglasso", "skglm"]


def gpu() -> str:
    """The name of the GPU that JAX sees, or nothing."""
    # Asked of another process, since JAX holds on to the memory of a GPU that it has opened.
    script = "import jax; d = jax.devices()[0]; print(d.device_kind * (d.platform == 'gpu'))"
    return _output(sys.executable, "-c", script)


def describe(gpu: str) -> str:
    info = Path("/proc/cpuinfo").read_text()
    hardware = [
        *re.findall(r"model name\s*: (.*)", info)[:1],
        f"{len(os.sched_getaffinity(0))} cores",
        "AVX-512" if "avx512f" in info else "no AVX-512",
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        gpu or "no GPU",
    ]
    software = [f"Python {platform.python_version()}", *(f"{p} {version(p)}" for p in PACKAGES)]
    if shutil.which("Rscript"):
        software.append(_output("Rscript", "-e", "cat('glmnet', format(packageVersion('glmnet')))"))
    return f"Hardware: {', '.join(hardware)}.\nSoftware: {', '.join(software)}."


def _output(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.strip()
