"""glmnet, in an R process that already holds the data when the clock starts."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.sparse import issparse

from benchmarks.problem import Fits

FAMILIES = {
    "squared": "gaussian",
    "logistic": "binomial",
    "softmax": "multinomial",
    "poisson": "poisson",
}


def default(problem, threshold=1e-7):
    folder = Path(tempfile.mkdtemp())
    inputs = {"y": problem.y, "folds": problem.folds, "lambda": problem.alphas}
    if issparse(problem.X):
        X = problem.X.tocsc()
        inputs |= {"X": X.data, "rows": X.indices, "starts": X.indptr}
    else:
        inputs["X"] = problem.X.T
    for name, array in inputs.items():
        array.astype(float).tofile(folder / name)
    settings = [FAMILIES[problem.loss], int(problem.penalty == "l1"), threshold, problem.workers]
    command = ["Rscript", Path(__file__).with_suffix(".R"), *map(str, settings)]
    r = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def wait():
        if r.stdout.readline() != b"ready\n":
            raise RuntimeError("R stopped")

    def call():
        r.stdin.write(b"fit\n")
        r.stdin.flush()
        wait()
        shape = problem.Y.shape[-1], -1, 1 + problem.X.shape[1]
        thetas = np.fromfile(folder / "thetas").reshape(shape).transpose(1, 2, 0)
        return Fits(problem.lams_of(problem.alphas[: len(thetas)]), thetas[:, 0], thetas[:, 1:])

    wait()
    return call


def accurate(problem):
    """With the loosest power of ten that reaches jaxreg's 1e-6 on the wide lasso."""
    return default(problem, threshold=1e-13)
