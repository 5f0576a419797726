"""Compilation, progress, Ctrl-C, threads, and what a sweep leaves untouched."""

import _thread
import gc
import pickle
import signal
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
from jaxreg.engine.job import Job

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
            _thread.interrupt_main()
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
