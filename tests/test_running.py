"""Compilation, progress, Ctrl-C, threads, and what a sweep leaves untouched."""

import gc
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import psutil
import pytest
from jax import monitoring
from numpy.testing import assert_array_equal
from oracle import LOSSES, make
from threadpoolctl import threadpool_info

import jaxreg
from jaxreg.data import container
from jaxreg.runtime.job import Job

MODELS = [
    ("squared", "l2", (60, 8)),
    ("squared", "l1", (60, 8)),
    ("squared", "l1", (24, 2400)),
    ("logistic", "l2", (60, 8)),
    ("logistic", "l1", (60, 8)),
]


@pytest.mark.parametrize(("loss", "penalty", "shape"), MODELS)
def test_new_data_and_a_new_grid_compile_nothing(loss, penalty, shape):
    options, events = {"loss": LOSSES[loss], "penalty": penalty, "cv": 3}, []
    lams = jaxreg.sweep(*make(loss, *shape), n_lams=20, **options).lams

    def note(event, *_, **__):
        events.append(event)

    monitoring.register_event_duration_secs_listener(note)
    try:
        jaxreg.sweep(
            *make(loss, *shape, seed=1), lams=np.geomspace(lams[2], lams[-3], 20), **options
        )
    finally:
        monitoring.unregister_event_duration_listener(note)
    assert not [event for event in events if "compile" in event]


def test_threads_get_the_same_result_and_leave_everything_as_it_was():
    def sweep(model):
        X, y = make(model[0], *model[2])
        X.flags.writeable = y.flags.writeable = False
        return jaxreg.sweep(X, y, loss=model[0], penalty=model[1], n_lams=20, cv=3).coefs

    alone, before = [sweep(model) for model in MODELS], threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for together, expected in zip(pool.map(sweep, MODELS), alone, strict=True):
            assert_array_equal(together, expected)
    assert threadpool_info() == before


def test_jax_and_numpy_keep_their_settings():
    def settings():
        return dict(jax.config.values), np.geterr(), pickle.dumps(np.random.get_state())  # noqa: NPY002

    before = settings()
    for loss, penalty, shape in MODELS:
        jaxreg.sweep(*make(loss, *shape), loss=loss, penalty=penalty, n_lams=20, cv=3, test=0.2)
    assert settings() == before
    assert jax.numpy.ones(1).dtype == np.float32


def test_memory_levels_off_over_500_sweeps_of_varied_shapes():
    rng, held = np.random.default_rng(0), []
    for turn in range(500):
        loss, penalty, _ = MODELS[turn % 5]
        X, y = make(loss, rng.integers(65, 97), rng.integers(3, 30), turn)
        jaxreg.sweep(X, y, loss=loss, penalty=penalty, lams=[30, 20, 15], cv=2)
        if turn % 250 == 249:
            gc.collect()
            held.append((psutil.Process().memory_info().rss, sys.getallocatedblocks()))
    assert held[1][0] - held[0][0] < 20e6
    assert held[1][1] - held[0][1] < 5000


def test_ctrl_c_stops_every_worker(monkeypatch, request):
    # A process started in the background ignores Ctrl-C.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    X, y = make("squared", 24, 2400)
    calls, advance = [], Job.advance

    def counted(job, fits=0):
        calls.append(fits)
        if len(calls) == 20:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        advance(job, fits)

    monkeypatch.setattr(Job, "advance", counted)
    threads = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        jaxreg.sweep(X, y, penalty="l1", n_lams=20_000, cv=3)
    assert sum(calls) < 10_000
    assert threading.active_count() == threads


def test_progress_goes_to_a_terminal_only(capsys, monkeypatch):
    jaxreg.sweep(*make())
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    jaxreg.sweep(*make(), progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "100%" in err


FORKING = """
import multiprocessing
import numpy as np
import jaxreg

X = np.random.default_rng(0).normal(size=(60, 3))
y = X[:, 0] + np.random.default_rng(1).normal(size=60)
CALLS = {
    "logistic": lambda: jaxreg.sweep(X, y > 0, loss="logistic", lams=1).coef,
    "solve": lambda: np.asarray(jaxreg.solve(X, y, 1).theta),
    "ridge": lambda: jaxreg.sweep(X, y).predict(X),
    "lasso": lambda: jaxreg.sweep(X, y, penalty="l1").predict(X),
}

def call(name):
    try:
        return CALLS[name]()
    except RuntimeError as error:
        return str(error)

def forked(*names):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.map_async(call, names).get(120)

(early,) = forked("logistic")
assert np.allclose(early, call("logistic"))
logistic, solve, ridge, lasso = forked(*CALLS)
assert "spawn" in logistic and "spawn" in solve
assert np.allclose(ridge, call("ridge")) and np.allclose(lasso, call("lasso"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_a_forked_worker_works_or_names_spawn():
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORKING], check=True)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_sweep_runs_on_the_default_device(device):
    seen, wanted = set(), jax.devices("cpu")[2]

    def note(y, predictions):
        seen.update(jax.numpy.zeros(1).devices())
        return 0

    with jax.default_device(wanted):
        jaxreg.sweep(*make(), lams=1, score=note, device=device)
    assert seen == {wanted}


@pytest.mark.parametrize(
    ("group", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/pod/job", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "max 100000"}, 3),
        (
            "3:cpu,cpuacct:/",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            1,
        ),
        (
            "3:cpu,cpuacct:/",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
            None,
        ),
    ],
)
def test_a_containers_quota_is_read(tmp_path, group, files, expected):
    mounts = (
        "30 20 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
        "31 20 0:27 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct"
    )
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": group, "proc/self/mountinfo": mounts}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert container.core_limit(tmp_path) == expected


def test_a_quota_limits_our_threads_and_those_of_blas(monkeypatch):
    monkeypatch.setattr(container, "core_limit", lambda: 1)
    job, before = Job(None, progress=False), threadpool_info()
    with job.running():
        assert set(job.each(lambda _: threading.get_ident(), range(4))) == {threading.get_ident()}
        assert {
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        } == {1}
    assert threadpool_info() == before
