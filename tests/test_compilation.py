"""The Numba kernels: when they are loaded, and where they are kept."""

import os
import pty
import subprocess
import sys

from test_imports import packages_imported

FIT = """
import numpy as np
import jaxreg

X = np.random.default_rng(0).normal(size=(40, 3))
fit = jaxreg.sweep(X, X @ [1, 2, 0], penalty={!r}, n_lams=5)
print(fit.converged.all())
"""


def on_a_terminal(script, **environment):
    """What the script prints, and what it says on standard error."""
    reader, writer = pty.openpty()
    with os.fdopen(reader, "rb", 0) as screen, os.fdopen(writer, "wb", 0) as terminal:
        done = subprocess.run(
            [sys.executable, "-c", script],
            stdout=subprocess.PIPE,
            stderr=terminal,
            env=os.environ | environment,
            check=True,
        )
        terminal.write(b".")  # so that there is something to read
        return done.stdout.decode().strip(), screen.read(4096).decode(errors="replace")


def test_ridge_does_not_import_numba():
    assert "numba" not in packages_imported("-c", FIT.format("l2"))


def test_without_a_cache_folder_it_compiles_and_says_so():
    # Only a locator for notebooks is allowed, so Numba finds no folder, as if none were writable.
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    printed, said = on_a_terminal(FIT.format("l1"), **nowhere)
    assert printed == "True"
    assert said.count("compiling") == 1


def test_a_second_process_compiles_nothing():
    on_a_terminal(FIT.format("l1"))
    printed, said = on_a_terminal(FIT.format("l1"))
    assert printed == "True"
    assert "compiling" not in said
