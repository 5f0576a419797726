"""Two real processes on the loopback, each with some of the rows. Run as a script, this is one."""

import os
import pickle
import socket
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from oracle import make

import jaxreg
from jaxreg.data.hosts import Hosts

M, FIRST = 200, 70  # rows in all, and in the first process
FIGURES = (
    "lams",
    "coefs",
    "train_loss",
    "cv_loss",
    "cv_score",
    "cv_se",
    "test_loss",
    "standard_errors",
)


def cases():
    for loss, penalty in [
        ("squared", "l2"),
        ("squared", "l1"),
        ("logistic", "l2"),
        ("logistic", "l1"),
    ]:
        yield *make(loss, M), {"loss": loss, "penalty": penalty, "test": 0.2}
    X, y = make("squared", M)
    yield jaxreg.polynomial(X[:, 0] / 3 + 2, 9), y, {"cv": 0.3, "inference": True, "tol": 1e-6}
    yield X, y, {"cv": np.arange(M) // 70, "weights": np.arange(M) % 3}  # a fold in one process
    yield *make("squared", M, 300), {"lams": np.geomspace(1e4, 10, 10)}
    yield *make("squared", M, 300), {"penalty": "l1"}
    X, y = make("logistic", M)
    X[:, 1:3], y[[0, FIRST]] = 0, 1
    X[0, 1] = X[FIRST, 2] = 1  # no twins, though each is its process's first row
    by_process = {"cv": np.arange(M) // FIRST, "weights": np.linspace(0.2, 1.5, M), "score": "auc"}
    yield X, y, {"loss": "logistic", "penalty": "l1"}
    yield X, y, {"loss": "logistic"} | by_process
    X, y = make("softmax", M)
    order = np.argsort(y, kind="stable")  # so that each process lacks a class, and a level
    X[5, 0] = np.nan
    table = {"x": X[order, 0], "town": np.array(list("aabbc"))[np.arange(M) // 40][::-1]}
    table["town"][::3] = "b"
    yield (
        table,
        np.array(list("pqr"))[y[order]],
        {"loss": "logistic", "missing": "mean", "score": "auc"},
    )


def sweep(X, y, **options):
    return jaxreg.sweep(X, y, **{"n_lams": 10, "cv": 3, "tol": 1e-9} | options)


def work(index, port, task, output):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        2,
        index,
        heartbeat_timeout_seconds=10,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    rows = slice(FIRST, None) if index else slice(FIRST)

    def own(value):
        if isinstance(value, dict):
            return {name: own(entry) for name, entry in value.items()}
        return value[rows] if np.shape(value)[:1] == (M,) else value

    X, y = make("logistic", M)
    if task == "die":
        total, calls = Hosts.total, iter(range(40, -1, -1))
        if index:
            Hosts.total = lambda *given: total(*given) if next(calls) else os._exit(9)
        sweep(X[rows], y[rows], loss="logistic", distributed=True)

    fits = [sweep(own(X), own(y), **own(options), distributed=True) for X, y, options in cases()]
    sharding = NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows"))
    with jax.enable_x64(True):
        arrays = [jax.make_array_from_callback(a.shape, sharding, a.__getitem__) for a in (X, y)]
    fits.append(sweep(*arrays, loss="logistic"))

    for mesh, spec in [
        (jax.devices()[::-1], PartitionSpec("rows")),
        (jax.devices(), PartitionSpec()),
    ]:
        misplaced = NamedSharding(Mesh(mesh, "rows"), spec)
        with pytest.raises(Exception, match=r"own block of rows|failed"):
            sweep(jax.make_array_from_callback(X.shape, misplaced, X.__getitem__), y)
    for name, value in {
        "lams": 1 + index,
        "standardize": index == 0,
        "bounds": (-index, 1),
    }.items():
        with pytest.raises(ValueError, match=f"differ in .*{name}"):
            sweep(X[rows], y[rows], distributed=True, **{name: value})
    X[-1, 0] = np.nan
    with pytest.raises(Exception, match="gap or NaN" if index else "process 1 failed"):
        sweep(X[rows], y[rows], distributed=True)
    Path(output).write_bytes(pickle.dumps(fits))


def run(task, folder):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "OPENBLAS_NUM_THREADS": "1"}
    commands = [
        [sys.executable, __file__, str(i), str(port), task, folder / str(i)] for i in (0, 1)
    ]
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    try:
        return [process.wait(240) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_two_processes_get_the_answer_of_one(tmp_path):
    assert run("fit", tmp_path) == [0, 0]
    alone = [sweep(X, y, **options) for X, y, options in cases()]
    alone.append(sweep(*make("logistic", M), loss="logistic"))
    for index in "01":
        for fit, expected in zip(pickle.loads((tmp_path / index).read_bytes()), alone, strict=True):
            assert (fit.best_index, fit.rows) == (expected.best_index, expected.rows)
            for name in FIGURES:
                if getattr(expected, name) is not None:
                    assert_allclose(getattr(fit, name), getattr(expected, name), 1e-4, 1e-6)


def test_when_one_process_dies_the_other_ends_with_an_error(tmp_path):
    survivor, dead = run("die", tmp_path)
    assert dead == 9
    assert survivor != 0


def test_distributed_needs_jax_distributed():
    with pytest.raises(ValueError, match=r"needs jax\.distributed\.initialize"):
        jaxreg.sweep(*make(), distributed=True)


if __name__ == "__main__":
    warnings.simplefilter("error")
    work(int(sys.argv[1]), *sys.argv[2:])
