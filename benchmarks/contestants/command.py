"""Whole processes, from a CSV file to printed coefficients. A first call has nothing cached."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

SCRIPT = """
import sys
import numpy as np
import pandas as pd
from sklearn.linear_model import LassoCV, RidgeCV
from sklearn.preprocessing import scale

X = pd.read_csv(sys.argv[1])
y = X.pop("y")
model = LassoCV(cv=5) if sys.argv[2] == "l1" else RidgeCV(np.geomspace(1e4, 1e-3, 100), cv=5)
model.fit(scale(X), y)
print(model.alpha_, model.coef_)
"""


def jaxreg(problem):
    return _run("-m", "jaxreg", "fit", _csv(problem), "--target", "y", "--penalty", problem.penalty)


def sklearn(problem):
    return _run("-c", SCRIPT, _csv(problem), problem.penalty)


def _csv(problem):
    file = Path(tempfile.mkdtemp()) / "table.csv"
    header = ",".join([*(f"x{j}" for j in range(problem.X.shape[1])), "y"])
    table = np.column_stack([problem.X, problem.y])
    np.savetxt(file, table, fmt="%.8g", delimiter=",", header=header, comments="")
    return file


def _run(*arguments):
    def call():
        subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)

    return call
