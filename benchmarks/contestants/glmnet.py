"""glmnet, in an R process that already holds the data when its clock starts."""

import atexit
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from scipy.sparse import issparse

from benchmarks.problem import Fits

FAMILIES = {
    "squared": "gaussian",
    "logistic": "binomial",
    "softmax": "multinomial",
    "poisson": "poisson",
}
DEFAULT_THRESHOLD = 1e-7


class Session:
    """An R process that holds one problem, and can share a job among `cores`."""

    def __init__(self, problem, cores):
        self.problem = problem
        self.folder = tempfile.TemporaryDirectory()
        inputs = {"y": problem.y, "folds": problem.folds, "lambda": problem.alphas}
        if issparse(problem.X):
            X = problem.X.tocsc()
            inputs |= {"X": X.data, "rows": X.indices, "starts": X.indptr}
        else:
            inputs["X"] = problem.X.T
        for name, array in inputs.items():
            array.astype(float).tofile(Path(self.folder.name, name))
        settings = map(str, [FAMILIES[problem.loss], problem.l1_ratio, cores])
        self.r = psutil.Popen(
            ["Rscript", Path(__file__).with_suffix(".R"), *settings],
            cwd=self.folder.name,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._reply("ready")

    def paths(self, workers, threshold=DEFAULT_THRESHOLD) -> Fits:
        """The job: the problem's grid, on each fold and on all rows."""
        return self._run("paths", workers, threshold)

    def defaults(self, workers) -> Fits:
        """`cv.glmnet`, told only the model and the folds: its fit at `lambda.min`, λ left out."""
        fit = self._run("defaults", workers)
        return Fits(np.nan, fit.intercepts, fit.coefs, seconds=fit.seconds)

    def close(self):
        """End R and its workers, even in the middle of a job."""
        if self.r.poll() is None:
            for process in [*self.r.children(recursive=True), self.r]:
                process.kill()
        self.r.communicate()
        self.folder.cleanup()

    def _run(self, *request):
        print(*request, file=self.r.stdin, flush=True)
        seconds, shortest = self._reply("done").split()
        problem = self.problem
        shape = problem.Y.shape[-1], -1, 1 + problem.X.shape[1]
        thetas = np.fromfile(Path(self.folder.name, "thetas")).reshape(shape).transpose(1, 2, 0)
        lams = problem.lams_of(problem.alphas[: len(thetas)])
        return Fits(
            lams, thetas[:, 0], thetas[:, 1:], seconds=float(seconds), shortest=int(shortest)
        )

    def _reply(self, expected):
        word, _, rest = self.r.stdout.readline().strip().partition(" ")
        if word != expected:
            raise RuntimeError(rest or "R stopped")
        return rest


def default(problem, threshold=DEFAULT_THRESHOLD):
    session = Session(problem, problem.workers)
    atexit.register(session.close)
    return partial(session.paths, problem.workers, threshold)


def accurate(problem):
    """With the loosest power of ten that reaches jaxreg's 1e-6 on the wide lasso."""
    return default(problem, threshold=1e-13)
