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
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV
from sklearn.preprocessing import scale

X = pd.read_csv(sys.argv[1])
y = X.pop("y")
grid = np.geomspace(1e4, 1e-3, 100)
if sys.argv[2] == "logistic":
    model = LogisticRegressionCV(alphas=grid, l1_ratios=[0.0], scoring="neg_log_loss")
else:
    model = LassoCV(cv=5) if sys.argv[3] == "l1" else RidgeCV(grid, cv=5)
model.fit(scale(X), y)
print(model.alpha_, model.coef_)
"""


def jaxreg(problem):
    model = "--loss", problem.loss, "--penalty", problem.penalty
    return _run("-m", "jaxreg", "fit", _csv(problem), "--target", "y", *model)


def sklearn(problem):
    return _run("-c", SCRIPT, _csv(problem), problem.loss, problem.penalty)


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
