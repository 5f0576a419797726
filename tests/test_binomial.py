"""Proportions, against statsmodels and against the same trials as rows of two classes."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg.cli.app import run

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3))
TRIALS = rng.integers(1, 9, 40)
SUCCESSES = rng.binomial(TRIALS, 1 / (1 + np.exp(0.5 - X @ [1, -1, 0])))
SHARES = SUCCESSES / TRIALS
COUNTS = np.column_stack([SUCCESSES, TRIALS - SUCCESSES])
GLM = sm.GLM(COUNTS, sm.add_constant(X), sm.families.Binomial()).fit(tol=1e-12)
OPTIONS = {"loss": "binomial", "weights": TRIALS}


def test_two_distinct_shares_are_no_classes():
    y, options = [0.25, 0.25, 0.5, 0.25, 0.5, 0.5], {"weights": np.full(6, 4)}
    fit = jaxreg.sweep(np.arange(6), y, loss="binomial", lams=0, cv=None, **options)
    assert_allclose(fit.model.theta, [-1.072, 0.218], atol=5e-4)
    with pytest.raises(ValueError, match=r'as text, or for proportions use loss="binomial"'):
        jaxreg.solve(np.arange(6), y, 0, loss="logistic", **options)


def test_coefficients_errors_deviance_and_means(tmp_path):
    fit = jaxreg.sweep(X, SHARES, lams=0, cv=None, inference=True, tol=1e-10, **OPTIONS)
    assert_allclose(fit.model.theta, GLM.params, rtol=1e-7)
    assert_allclose(fit.standard_errors, GLM.bse, rtol=1e-6)
    assert_allclose(2 * TRIALS.sum() * fit.train_loss, GLM.deviance)
    fit.save(tmp_path / "model.npz")
    assert_allclose(jaxreg.load(tmp_path / "model.npz").predict(X), GLM.fittedvalues, rtol=1e-7)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_a_sweep_is_that_of_the_single_trials(penalty):
    folds, options = np.arange(40) % 4, {"penalty": penalty, "lams": [30, 3, 0.3], "tol": 1e-9}
    fit = jaxreg.sweep(X, SHARES, cv=folds, **OPTIONS, **options)
    outcomes = np.repeat(np.tile([1, 0], 40), COUNTS.ravel())
    rows = np.repeat(np.arange(40), TRIALS)
    single = jaxreg.sweep(X[rows], outcomes, loss="logistic", cv=folds[rows], **options)
    assert_allclose(fit.coefs, single.coefs, atol=1e-6)
    assert_allclose(np.diff(fit.cv_loss), np.diff(single.cv_loss), atol=1e-7)


def test_pure_functions_and_the_estimator():
    assert_allclose(jaxreg.solve(X, SHARES, 0, **OPTIONS).theta, GLM.params, atol=1e-3)
    assert_allclose(jaxreg.gradient_descent(X, SHARES, 0, **OPTIONS).theta, GLM.params, atol=1e-3)
    estimator = jaxreg.RegularizedRegressor(loss="binomial", lams=0, cv=None)
    assert_allclose(estimator.fit(X, SHARES, TRIALS).predict(X), GLM.fittedvalues, atol=1e-5)


def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X, columns=list("abc")).assign(y=SHARES, n=TRIALS).to_csv("t.csv", index=False)
    line = "fit t.csv --target y --weights n --loss binomial --lams 0 --score r2 --save m.npz"
    assert run(line.split()) == 0
    capsys.readouterr()
    assert run(["predict", "m.npz", "t.csv", "--json"]) == 0
    assert_allclose(json.loads(capsys.readouterr().out)["prediction"], GLM.fittedvalues, atol=1e-5)


def test_separated_shares_have_no_optimum():
    with pytest.warns(jaxreg.ConvergenceWarning):
        fit = jaxreg.sweep(
            [-2, -1, 0, 1, 2], [0, 0, 0.5, 1, 1], loss="binomial", lams=[1, 0], cv=None
        )
    assert_array_equal(fit.status, ["converged", "no_optimum"])


def test_counts_are_refused():
    with pytest.raises(ValueError, match="a proportion from 0 to 1, with the trials as weights"):
        jaxreg.sweep(X, COUNTS, loss="binomial")
