"""One λ per group of features."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import predict, ridge

import jaxreg

GROUPS = np.repeat(["useful", "noise", "more noise"], [5, 15, 20])


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3100, 40))
    return X, X[:, :5].sum(axis=1) + 1.5 * rng.normal(size=3100)


def test_ridge_beats_one_lam_and_saves(data, tmp_path):
    X, y = data
    model = jaxreg.tune(X[:100], y[:100], feature_groups=GROUPS)
    single = jaxreg.sweep(X[:100], y[:100])
    errors = [((fit.predict(X[100:]) - y[100:]) ** 2).mean() for fit in (model, single)]
    assert errors[0] < 0.9 * errors[1]
    assert model.lam[2] < model.lam[:2].min() / 10

    lams = model.lam[np.unique(GROUPS, return_inverse=True)[1]]
    theta = ridge(X[:100], y[:100], 1, standardize=True, penalty_factors=lams)
    model.save(tmp_path / "tuned.npz")
    assert_allclose(jaxreg.load(tmp_path / "tuned.npz").predict(X), predict(theta, X), atol=1e-8)


@pytest.mark.parametrize("model", [{"loss": "logistic"}, {"penalty": "l1"}])
def test_other_models_lower_the_held_out_loss(data, model):
    X, y = data[0][:100], data[1][:100]
    y = y > 0 if "loss" in model else y
    tuned = jaxreg.tune(X, y, feature_groups=GROUPS, steps=15, **model)
    factors = tuned.lam[np.unique(GROUPS, return_inverse=True)[1]]
    reached = jaxreg.sweep(X, y, lams=1, penalty_factors=factors, **model)
    assert reached.cv_loss[0] < 0.95 * jaxreg.sweep(X, y, n_lams=30, **model).cv_loss.min()
    assert_allclose(tuned.theta, reached.model.theta)
