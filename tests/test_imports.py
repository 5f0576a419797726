"""jaxreg loads only what a call needs, and leaves JAX's settings alone."""

import subprocess
import sys

import pytest

SWEEP = """
import numpy as np
import jaxreg

X = np.random.default_rng(0).normal(size=(40, 3))
y = X[:, 0] + np.random.default_rng(1).normal(size=40)
jaxreg.sweep(X, y).predict(X)
jaxreg.sweep(X, y > 0, loss="logistic", penalty="l1", n_lams=5).predict(X)
"""


def packages_imported(*arguments: str) -> set[str]:
    """The top-level packages that a fresh interpreter imports, given these arguments."""
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stderr
    return {line.split("|")[-1].strip().split(".")[0] for line in log.splitlines()}


@pytest.mark.parametrize("command", [[], ["fit"], ["predict"], ["compare"], ["demo"]], ids=str)
def test_help_imports_no_jax(command):
    imported = packages_imported("-m", "jaxreg", *command, "--help")
    assert "jaxreg" in imported
    assert not imported & {"jax", "jaxlib"}


def test_a_sweep_on_arrays_imports_nothing_heavy():
    imported = packages_imported("-c", SWEEP)
    assert "jaxreg" in imported
    assert not imported & {"duckdb", "matplotlib", "narwhals", "optax", "rich", "sklearn"}


@pytest.mark.parametrize("x64", [False, True])
def test_importing_and_calling_leave_jax_settings_alone(x64):
    script = f"""
import jax
jax.config.update("jax_enable_x64", {x64})
before = dict(jax.config.values)
from jaxreg import *
{SWEEP}
jaxreg.solve(X, y, 1.0)
changed = [name for name in before if jax.config.values[name] != before[name]]
assert not changed, changed
"""
    subprocess.run([sys.executable, "-c", script], check=True)
