"""Published figures: NIST's StRD, the prostate table, the water level, microchips and diabetes."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import predict, thetas
from sklearn.datasets import load_diabetes

import jaxreg


@pytest.fixture(scope="module")
def load(reference):
    expected = json.loads((reference / "expected.json").read_text())["datasets"]

    def read(name):
        file = expected[name]["file"]
        return file and pd.read_csv(reference / file, engine="pyarrow"), expected[name]

    return read


def assert_printed(values, printed):
    """To half a unit of the last digit printed; a blank is an exact zero."""
    for value, text in zip(np.atleast_1d(values), np.atleast_1d(printed), strict=True):
        slack = 0 if text is None else 0.5001 * 10.0 ** -len(text.partition(".")[2])
        assert abs(value - float(text or 0)) <= slack


DIGITS = {"filip": 6.5, "wampler5": 5, "longley": 12, "norris": 12, "pontius": 12, "noint1": 12}
DIGITS |= {"noint2": 12, "wampler1": 9, "wampler2": 9, "wampler3": 9, "wampler4": 7}


@pytest.mark.parametrize("name", DIGITS)
def test_nist_in_any_row_order(load, name):
    table, expected = load(f"nist_{name}")
    model, certified = expected["model"], expected["published"]
    options = {"degree": model.get("polynomial_degree", 1), "intercept": model["bias"]}
    options["cv"] = min(5, len(table))
    for seed in range(20):
        rows = table.sample(frac=1, random_state=seed)
        fit = jaxreg.sweep(rows.drop(columns="y").to_numpy(), rows.y, lams=0, **options)
        theta = fit.model.theta[not model["bias"] :]
        assert_allclose(theta, np.array(certified["theta"], float), rtol=10 ** -DIGITS[name])
    fit = jaxreg.sweep(table, "y", lams=0, inference=True, **options)
    errors = fit.standard_errors[not model["bias"] :]
    exact = name in ("wampler1", "wampler2")
    assert_allclose(errors, np.array(certified["theta_sd"], float), rtol=1e-5, atol=1e-8 * exact)
    assert fit.degrees_of_freedom == pytest.approx([len(fit.coef)])


def z_scores(X, rows):
    return (X - X[rows].mean(axis=0)) / X[rows].std(axis=0, ddof=1)


def test_water_level(load, x64):
    table, expected = load("water_level")
    x, y, printed = table.level_change.to_numpy(), table.outflow.to_numpy(), expected["published"]
    train, validation, test = (table.split == part for part in ("train", "validation", "test"))
    assert_printed(jaxreg.cost([1, 1], x[train], y[train], 1), printed["cost_at_ones"])
    assert_printed(jaxreg.gradient([1, 1], x[train], y[train], 1), printed["gradient_at_ones"])

    fit = jaxreg.sweep(
        z_scores(jaxreg.polynomial(x, 8), train),
        y,
        lams=expected["model"]["selection"]["lambda_grid"],
        cv=[(np.flatnonzero(train), np.flatnonzero(validation))],
        test=test,
        standardize=False,
    )
    assert fit.best_lam == 3
    assert_printed(fit.test_loss, printed["test_error"])
    assert_allclose(fit.train_loss, expected["computed"]["train_error_on_grid"], rtol=1e-7)
    assert_allclose(fit.cv_loss, expected["computed"]["validation_error_on_grid"], rtol=1e-7)


def test_microchips(load, x64):
    table, expected = load("microchips")
    raw, y, printed = table.to_numpy()[:, :2], table.accepted.to_numpy(), expected["published"]
    X = jaxreg.polynomial(raw, 6)
    for name, theta, lam in [("zeros", np.zeros(28), 1), ("ones", np.ones(28), 10)]:
        assert_printed(jaxreg.cost(theta, X, y, lam, loss="logistic"), printed[f"cost_at_{name}"])
        gradient = jaxreg.gradient(theta, X, y, lam, loss="logistic")
        assert_printed(gradient[:5], printed[f"gradient_at_{name}_first_5"])
    fit = jaxreg.sweep(raw, y, loss="logistic", degree=6, lams=1, standardize=False, tol=1e-9)
    assert_printed(100 * (fit.predict(raw) == y).mean(), printed["train_accuracy_percent"])
    descent = jaxreg.gradient_descent(X, y, 1, loss="logistic")
    for theta in (fit.model.theta, descent.theta):
        assert_allclose(theta, expected["computed"]["theta_at_optimum"], atol=1e-6)


def test_prostate(load):
    table, expected = load("prostate")
    Z, y = z_scores(table.to_numpy()[:, :8], slice(None)), table.lpsa.to_numpy()
    train = table.train.to_numpy() == 1

    def fit(X, y, lam, **options):
        return jaxreg.sweep(X, y, lams=lam, cv=None, test=~train, standardize=False, **options)

    # The book's own recipes, which differ from an ordinary fit in what they centre.
    least = fit(Z, y, 0, inference=True)
    ridge = fit(Z, y - y[train].mean(), 24.176, intercept=False, inference=True)
    directions = np.linalg.svd(Z[train])[2][:7].T
    scores = fit(Z @ directions, y, 0)
    lasso = fit(z_scores(Z, train), y, 27.81, penalty="l1", tol=1e-9)
    slopes = lasso.coef / Z[train].std(axis=0, ddof=1)
    columns = {
        "least_squares": least.model.theta,
        "best_subset": np.append(fit(Z, y, 0, columns=[0, 1]).model.theta, np.zeros(6)),
        "ridge": np.append(y[train].mean(), ridge.coef),
        "pcr": np.append(scores.intercept, directions @ scores.coef),
        "lasso": np.append(lasso.intercept - Z[train].mean(axis=0) @ slopes, slopes),
    }
    for name, theta in columns.items():
        assert_printed(theta, expected["published"][name]["theta"])
        error = ((predict(theta, Z) - y)[~train] ** 2).mean()
        assert_printed(error, expected["published"][name]["test_mse"])
    assert_printed(least.standard_errors, expected["published"]["least_squares"]["theta_sd"])
    assert ridge.degrees_of_freedom == pytest.approx([5], abs=1e-4)

    centred = fit(Z, y, 0, components=7)
    assert_allclose(centred.model.theta, expected["computed"]["plain_fit"]["pcr"]["theta"], 1e-9)
    assert_printed(2 * centred.test_loss, expected["published"]["pcr"]["test_mse"])


def test_diabetes_entry_order(load):
    expected = load("diabetes")[1]
    X, y = load_diabetes(return_X_y=True)
    fit = jaxreg.sweep(X, y, penalty="l1", n_lams=400, cv=None, standardize=False)
    active = thetas(fit)[:, 1:] != 0
    assert list(1 + np.argsort(active.argmax(axis=0))) == expected["published"]["entry_order"]
    assert np.diff(active, axis=0).sum() == expected["published"]["lasso_steps"]
    assert fit.lams[0] == pytest.approx(expected["computed"]["lambda_at_events"][0])
