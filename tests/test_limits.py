"""Large data is read no more than it must be, never filled in, and refused only with cause."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from holdings import hold
from numpy.testing import assert_allclose
from oracle import make

import jaxreg
from jaxreg.data import delimited, frame
from jaxreg.matrix import device as device_matrix
from jaxreg.runtime import sizes
from jaxreg.solvers.batched.passes import Passes
from jaxreg.solvers.cells import Cells


def spy(monkeypatch, owner, name, measure):
    plain, seen = getattr(owner, name), []

    def counted(*arguments, **options):
        result = plain(*arguments, **options)
        seen.append(measure(result, *arguments))
        return result

    monkeypatch.setattr(owner, name, counted)
    return seen


@pytest.mark.parametrize(
    ("penalty", "degree", "readings"), [("l2", 1, 1), ("l1", 1, 1), ("l2", 9, 2)]
)
def test_squared_loss_reads_a_file_once(penalty, degree, readings, tmp_path, monkeypatch):
    X, y = make(m=3000)
    X = jaxreg.polynomial(X[:, 0] / 3 + 2, degree) if degree > 1 else X
    held = hold("memmap", X, tmp_path, monkeypatch)
    rows = spy(monkeypatch, frame, "_floats", lambda block, *_: len(block))
    jaxreg.sweep(held, y, penalty=penalty, lams=[100, 1e-9])
    assert sum(rows) == readings * 3000


def test_a_csv_file_is_parsed_once(tmp_path, monkeypatch):
    X, y = make("logistic", m=300)
    held = hold("csv", X, tmp_path, monkeypatch)
    rows = spy(monkeypatch, delimited, "_parse", lambda columns, *_: len(columns[0]))
    jaxreg.compare(held, y, loss="logistic", n_lams=5, cv=2, components=2)
    assert len(rows) > 1
    assert sum(rows) == 300


def test_lanes_are_blocked_to_fit_the_device(tmp_path, monkeypatch):
    X, y = make("logistic", m=200)
    expected = jaxreg.sweep(X, y, loss="logistic", n_lams=20, cv=3)
    monkeypatch.setattr(device_matrix, "_free_memory", lambda _: 850_000)
    lanes = spy(
        monkeypatch, Passes, "loss_and_gradient", lambda _, __, positions, ___: len(positions)
    )
    fit = jaxreg.sweep(
        hold("accelerator", X, tmp_path, monkeypatch), y, loss="logistic", n_lams=20, cv=3
    )
    assert max(lanes) == 8
    assert_allclose(fit.coefs, expected.coefs, atol=1e-4)


@pytest.mark.parametrize("how", ["dense", "accelerator"])
def test_float32_is_certified_as_it_stands(how, tmp_path, monkeypatch):
    X, y = make("logistic", m=200)
    X, options = X.astype(np.float32), {"loss": "logistic", "n_lams": 12, "cv": 3, "tol": 1e-9}
    expected = jaxreg.sweep(X.astype(float), y, **options)
    assert_allclose(
        jaxreg.sweep(hold(how, X, tmp_path, monkeypatch), y, **options).coefs,
        expected.coefs,
        atol=1e-7,
    )


@pytest.mark.parametrize(("loss", "penalty"), [("squared", "l2"), ("logistic", "l1")])
def test_a_million_sparse_columns(loss, penalty):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((20_000, 10**6), density=3e-6, format="csr", rng=rng)
    y = 1.0 * (X @ rng.normal(size=10**6) > 0)
    options = {"loss": loss, "penalty": penalty, "lams": 0.8, "cv": None, "standardize": False}
    fit = jaxreg.sweep(X, y, **options)
    mean = fit.predict(X) if loss == "squared" else fit.predict_proba(X)[:, 1]
    gradient = X.T @ (mean - y)
    if penalty == "l2":
        assert_allclose(gradient, -0.8 * fit.coef, atol=1e-4)
    else:
        assert abs(gradient).max() < 0.4001
        assert_allclose(gradient[fit.coef != 0], -0.4 * np.sign(fit.coef[fit.coef != 0]), atol=1e-4)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize("shape", [(600, 40_000), (80_000, 300)])
def test_sparse_rows_are_never_filled_in(shape, penalty):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array(shape, density=0.003, format="csc", rng=rng)
    jaxreg.sweep(np.eye(4), np.arange(4), penalty=penalty, cv=None)  # so that nothing is imported
    tracemalloc.start()
    try:
        jaxreg.sweep(
            X,
            X @ rng.normal(size=shape[1]) + rng.normal(size=shape[0]),
            penalty=penalty,
            n_lams=5,
            cv=2,
        )
        assert tracemalloc.get_traced_memory()[1] < 8 * np.prod(shape) / 3
    finally:
        tracemalloc.stop()


def test_mostly_constant_dense_columns_take_the_sparse_method(monkeypatch):
    X, y = make("logistic", m=200, n=40)
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.07, X, 0.3)
    options = {"loss": "logistic", "penalty": "l1", "n_lams": 8, "cv": 3, "tol": 1e-9}
    expected = jaxreg.sweep(X, y, **options)
    monkeypatch.setattr(sizes, "THREADED", 20)
    assert_allclose(jaxreg.sweep(X, y, **options).coefs, expected.coefs, atol=1e-4)


HUGE = scipy.sparse.eye_array(20_000, 10**6, format="csr")


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.ones((20, 100)), {"degree": 10}, r"46,897,636,623,980 features.* needs [\d,]+ GB"),
        (HUGE, {"components": 2}, r"20,000 × 20,000 matrix \(3.2 GB\)"),
        (HUGE, {"lams": 0}, "20,000 × 20,000 matrix"),
        (HUGE, {"cv": "loo"}, "20,000 × 20,000 matrix"),
        (HUGE, {"inference": True}, "20,000 × 20,000 matrix"),
        (HUGE, {"penalty": jaxreg.Penalty(lambda theta: theta @ theta)}, "8,000.0 GB"),
        (HUGE, {"n_lams": 100_000}, "100,000,000,000 coefficients"),
    ],
)
def test_what_cannot_fit_is_refused_before_any_pass(X, options, message, monkeypatch):
    passes = spy(monkeypatch, Cells, "__init__", lambda *_: 1)
    with pytest.raises(ValueError, match=message):
        jaxreg.sweep(X, np.arange(X.shape[0]) % 3, **options)
    assert not passes
