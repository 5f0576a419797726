"""The ways to hold one X. Sizes are lowered, so that small data takes the large data's roads."""

import jax
import numpy as np
import pandas as pd
import scipy.sparse
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreg.data import delimited, streamed
from jaxreg.matrix import device as device_matrix
from jaxreg.runtime import sizes
from jaxreg.runtime.job import Job
from jaxreg.solvers import choose

HOLDINGS = ["csr", "csc", "memmap", "parquet", "csv", "sharded", "accelerator", "matrix-free"]


def shard(X):
    devices = jax.devices("cpu")
    with jax.enable_x64(True):
        return jax.device_put(X, NamedSharding(Mesh(devices, "rows"), PartitionSpec("rows")))


def hold(how, X, folder, monkeypatch):
    monkeypatch.setattr(streamed, "LARGE", 1000)
    monkeypatch.setattr(streamed, "BLOCK", 1000)
    monkeypatch.setattr(delimited, "PIECE", 5000)
    monkeypatch.setattr(sizes, "STREAMED_COPY", 0)
    monkeypatch.setattr(device_matrix, "MOST_ROWS", max(len(X) // 4, 1))
    if how in ("memmap", "parquet", "csv"):
        monkeypatch.setattr(sizes, "CHUNK", 2**11)
        monkeypatch.setattr(sizes, "PASS_ROWS", 64)
    match how:
        case "csr":
            return scipy.sparse.csr_array(X)
        case "csc":
            return scipy.sparse.csc_matrix(X)
        case "memmap":
            np.save(folder / "X.npy", X)
            return np.load(folder / "X.npy", mmap_mode="r")
        case "parquet":
            pd.DataFrame(X).add_prefix("x").to_parquet(folder / "X.parquet")
            return folder / "X.parquet"
        case "csv":
            pd.DataFrame(X).add_prefix("x").to_csv(folder / "X.csv")
            return str(folder / "X.csv")
        case "sharded":
            return shard(X)
        case "accelerator":
            as_on_an_accelerator(monkeypatch)
        case "matrix-free":
            monkeypatch.setattr(sizes, "SPARSE_ORDER", 0)
            monkeypatch.setattr(choose, "is_sequential", lambda _: False)  # as on several hosts
            return scipy.sparse.csr_array(X)
    return X


def as_on_an_accelerator(monkeypatch):
    plain = Job.__init__

    def batched(job, *arguments):
        plain(job, *arguments)
        job.on_cpu = False

    monkeypatch.setattr(Job, "__init__", batched)
