"""The same call gives the same answer, however X is held."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from holdings import HOLDINGS, hold, shard
from numpy.testing import assert_allclose
from oracle import LOSSES, make, make_sparse

import jaxreg

MODELS = [("squared", "l2"), ("squared", "l1"), ("logistic", "l2"), ("logistic", "l1")]
PENALTIES = {"net": jaxreg.ElasticNet(0.4), "group": jaxreg.GroupLasso(np.arange(12) // 3)}


@pytest.fixture
def check(tmp_path, monkeypatch):
    def same_as_in_memory(how, X, y, **options):
        options = {"n_lams": 12, "cv": 3, "tol": 1e-9} | options
        expected = jaxreg.sweep(X, y, **options)
        held = hold(how, X, tmp_path, monkeypatch)
        fit = jaxreg.sweep(held, y, **options)
        assert fit.converged.all()
        assert np.array_equal(fit.best_index, expected.best_index)
        assert_allclose(fit.lams, expected.lams, rtol=1e-6)
        assert_allclose(fit.coefs, expected.coefs, atol=2e-5)
        for name in ("train_loss", "cv_loss", "cv_se", "test_loss", "standard_errors"):
            if getattr(expected, name) is not None:
                assert_allclose(getattr(fit, name), getattr(expected, name), rtol=2e-4, atol=1e-8)
        if options.get("missing") != "drop" and "offset" not in options:
            eta = fit.model.linear_predictor(held)
            assert_allclose(eta, expected.model.linear_predictor(X), atol=1e-4)

    return same_as_in_memory


@pytest.mark.parametrize("how", HOLDINGS)
@pytest.mark.parametrize(("loss", "penalty"), MODELS)
def test_every_holding(check, loss, penalty, how):
    check(how, *make_sparse(loss), loss=loss, penalty=penalty, test=0.2)


@pytest.mark.parametrize("how", ["csr", "memmap", "sharded", "accelerator", "matrix-free"])
@pytest.mark.parametrize(("loss", "penalty"), MODELS)
def test_wide(check, loss, penalty, how):
    check(how, *make_sparse(loss, 40, 300), loss=loss, penalty=penalty)


@pytest.mark.parametrize("how", ["csr", "matrix-free"])
@pytest.mark.parametrize("penalty", ["l2", "net", "group"])
@pytest.mark.parametrize("loss", ["squared", "softmax", "poisson", "gamma", "huber"])
def test_sparse_takes_every_loss_and_penalty(check, loss, penalty, how):
    check(how, *make_sparse(loss), loss=LOSSES[loss], penalty=PENALTIES.get(penalty, penalty))


OPTIONS = {
    "weights": {"weights": np.arange(200) % 4 / 2, "standardize": False, "cv": 0.3},
    "offset": {"offset": np.sin(np.arange(200)), "loss": "poisson", "columns": [0, 2, 5]},
    "no bias": {"intercept": False, "exclude": 1, "penalty": "l1"},
    "free": {"penalty_factors": np.arange(12) % 5, "penalty": "l1", "bounds": (-0.1, None)},
    "degree": {"degree": 2, "columns": [0, 2, 3]},
    "components": {"components": 3},
    "loo": {"cv": "loo", "loss": "poisson", "inference": True},
    "unpenalised": {"lams": [1, 0]},
    "mean": {"missing": "mean"},
    "drop": {"missing": "drop"},
}


@pytest.mark.parametrize("how", ["csr", "memmap", "sharded", "matrix-free"])
@pytest.mark.parametrize("name", OPTIONS)
def test_every_option(check, name, how):
    X, y = make_sparse("poisson")
    if "missing" in OPTIONS[name]:
        X[[3, 150], [2, 5]] = np.nan
    check(how, X, y, **OPTIONS[name])


def test_sparse_wide_ridge_uses_its_kernel(check):
    check("csr", *make_sparse("squared", 200, 20_000))


@pytest.mark.parametrize("how", ["csc", "memmap", "parquet", "csv", "sharded"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_entry_is_named(how, value, tmp_path, monkeypatch):
    X, y = make_sparse()
    X[150, 4] = value
    place = "'x4', row 151" if how in ("parquet", "csv") else "column 4, row 150"
    with pytest.raises(ValueError, match=place):
        jaxreg.sweep(hold(how, X, tmp_path, monkeypatch), y)


def test_a_sparse_matrix_is_left_as_it_came():
    X = scipy.sparse.csr_array(([1.0, 2, 3, 4, 5], [1, 0, 1, 0, 1], [0, 3, 4, 5]), (3, 2))
    fit = jaxreg.sweep(X, [1, 2, 4], lams=1, cv=None)
    assert X.indices.tolist() == [1, 0, 1, 0, 1]
    assert_allclose(fit.coef, jaxreg.sweep(X.toarray(), [1, 2, 4], lams=1, cv=None).coef)


def test_an_array_split_by_columns_is_refused():
    with pytest.raises(ValueError, match="split by rows alone"):
        jaxreg.sweep(shard(make(m=8, n=8)[0]).T, np.arange(8))


def test_a_file_in_pieces_is_read_as_a_whole(tmp_path, monkeypatch):
    X, y = make(m=600, n=2)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(y=y)
    table["code"] = ["01", "1"] * 290 + ["x"] * 20  # numbers, until the last piece
    table["note"] = ["two\nlines", 'a "quote"', None] * 200
    table.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    expected = jaxreg.sweep(table, "y", categorical="code", n_lams=5)
    hold("memmap", X, tmp_path, monkeypatch)
    with pytest.raises(ValueError, match="'code' looks numeric, but row 581"):
        jaxreg.sweep(tmp_path / "t.csv", "y")
    fit = jaxreg.sweep(tmp_path / "t.csv", "y", categorical="code", n_lams=5)
    assert fit.feature_names == expected.feature_names
    assert_allclose(fit.coefs, expected.coefs, atol=1e-9)


def test_a_mark_that_changes_between_pieces_is_refused(tmp_path, monkeypatch):
    hold("memmap", np.ones((1, 1)), tmp_path, monkeypatch)
    (tmp_path / "t.tsv").write_text("a\ty\n" + "1.100\t1\n" * 2000 + "1.399,5\t2\n")
    with pytest.raises(ValueError, match="decimal commas later"):
        jaxreg.sweep(tmp_path / "t.tsv", "y")


def test_labels_beside_a_file_are_not_taken_for_its_header(tmp_path):
    (tmp_path / "t.csv").write_text("x,kind\n" + "1,a\n2,b\n3,a\n" * 4)
    assert jaxreg.sweep(tmp_path / "t.csv", ["a", "b"] * 6, loss="logistic").rows["fitted"] == 12


def test_a_mesh_that_the_user_has_set():
    X, y = make(m=200)
    sharded = shard(X)
    with jax.set_mesh(sharded.sharding.mesh):
        found = jaxreg.sweep(sharded, y).predict(sharded)
    assert_allclose(found, jaxreg.sweep(X, y).predict(X))


def test_sparse_indicators_that_add_up_to_a_constant(check):
    levels = np.random.default_rng(0).integers(6, size=20_000)
    y = levels + np.random.default_rng(1).normal(size=20_000)
    check("csr", 495.2 * np.eye(6)[levels], y, standardize=False)
