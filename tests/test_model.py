"""Predictions of a Model, against arithmetic done here."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import jaxreg

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
Y = X @ [1, -2, 0] + rng.normal(size=60)
THIRDS = np.digitize(Y, [-1, 1])
OFFSET = rng.normal(size=60) / 3


def fit_one(X, y, **options):
    return jaxreg.sweep(X, y, lams=1, cv=None, **options).model


def test_polynomial_predicts_from_raw_rows():
    model = fit_one(X, Y, columns=[2], degree=3)
    assert_allclose(model.predict(X), np.polynomial.polynomial.polyval(X[:, 2], model.theta))


def test_two_classes():
    model = fit_one(X, np.where(Y > 0, "up", "down"), loss="logistic")
    up = expit(X @ model.coef + model.intercept)
    assert_allclose(model.predict_proba(X), np.column_stack([1 - up, up]))
    assert_array_equal(model.predict(X), np.where(up > 0.5, "up", "down"))


def test_tiny_probabilities_are_not_rounded_to_zero():
    model = fit_one(X, Y > 0, loss="logistic")
    far = np.array([[50.0, -50, 0]])
    assert_allclose(model.predict_proba(far)[:, 0], expit(-far @ model.coef - model.intercept))


def test_three_classes():
    labels = np.array([30, 10, 20])[THIRDS]
    model = fit_one(X, labels, loss="logistic")
    expected = softmax(X @ model.coef + model.intercept, axis=1)
    assert_allclose(model.predict_proba(X), expected)
    assert_array_equal(model.predict(X), np.array([10, 20, 30])[expected.argmax(axis=1)])


@pytest.mark.parametrize("labels", [Y > 0, THIRDS], ids=["two classes", "three classes"])
def test_several_targets_of_classes_predict_as_each_does_alone(labels):
    both = np.column_stack([labels, np.roll(labels, 1)])
    model = fit_one(X, both, loss="logistic")
    alone = fit_one(X, both[:, 1], loss="logistic")
    assert_allclose(model.predict_proba(X)[..., 1], alone.predict_proba(X), atol=1e-5)
    assert_array_equal(model.predict(X)[:, 1], alone.predict(X))


def test_offset_comes_from_its_column_or_from_the_caller():
    table = pd.DataFrame({"x": X[:, 0], "exposure": OFFSET, "count": THIRDS})
    model = fit_one(table, "count", loss="poisson", offset="exposure")
    rate = np.exp(X[:, 0] * model.coef + model.intercept)
    assert_allclose(model.predict(table), rate * np.exp(OFFSET))
    assert_allclose(model.predict(table[["x"]], offset=0), rate)
    with pytest.raises(ValueError, match="no column 'exposure'"):
        model.predict(table[["x"]])


@pytest.mark.parametrize("offset", [OFFSET[:, None], np.column_stack([OFFSET, -OFFSET])])
def test_offsets_of_several_targets(offset):
    model = fit_one(X, np.column_stack([Y, -Y]), offset=offset)
    assert_allclose(model.predict(X, offset=offset), X @ model.coef + model.intercept + offset)


@pytest.mark.parametrize(
    ("fitted", "given", "message"),
    [
        (OFFSET, None, "fitted with an offset"),
        (None, OFFSET, "fitted without an offset"),
        (OFFSET, OFFSET[:5], r"shape \(5,\), but X has 60 rows"),
        (OFFSET, np.full(60, np.nan), r"offset\[0\] is nan"),
    ],
)
def test_wrong_offsets_are_refused(fitted, given, message):
    with pytest.raises(ValueError, match=message):
        fit_one(X, Y, offset=fitted).predict(X, offset=given)


def test_predicts_under_jit_vmap_and_grad():
    model = fit_one(X, Y, degree=2, offset=OFFSET)
    traced = jax.jit(lambda X, offset: model.predict(X, offset=offset))(X, OFFSET)
    assert_allclose(traced, model.predict(X, offset=OFFSET), atol=1e-5)
    line = fit_one(X, Y)
    slopes = jax.vmap(jax.grad(lambda row: line.predict(row[None])[0]))(X)
    assert_allclose(slopes, np.tile(line.coef, (60, 1)), rtol=1e-6)


def test_labels_under_jit_must_be_numbers():
    model = fit_one(X, THIRDS * 10, loss="logistic")
    assert_array_equal(jax.jit(model.predict)(X), model.predict(X))
    named = fit_one(X, np.array(["a", "b", "c"])[THIRDS], loss="logistic")
    assert_allclose(jax.jit(named.predict_proba)(X), model.predict_proba(X), atol=1e-6)
    with pytest.raises(ValueError, match="call predict_proba"):
        jax.jit(named.predict)(X)


def test_a_float32_jax_array_is_predicted_in_float64():
    years = np.arange(1990.0, 2020)
    cubic = (years - 2005) ** 3 / 1000
    model = jaxreg.sweep(years, cubic, degree=3, lams=0, cv=None).model
    assert_allclose(model.predict(jnp.asarray(years, jnp.float32)), cubic, atol=1e-5)


def test_regression_has_no_probabilities():
    with pytest.raises(ValueError, match="squared loss has no classes"):
        fit_one(X, Y).predict_proba(X)


def test_predicts_at_any_lam_of_the_grid_and_no_other():
    x, y = [0, 1, 2, 3], [1, 3, 2, 6]
    fit = jaxreg.sweep(x, y, lams=[100, 1, 0.1], cv=None, standardize=False)
    assert_allclose(fit.predict([0, 6], lam=1), [5 / 4, 5 / 4 + 7])
    for lam in (45, 0, 1.001, np.nan, np.inf):
        with pytest.raises(ValueError, match="not on the fitted grid"):
            fit.predict(x, lam=lam)


def test_a_lam_without_an_optimum_does_not_predict():
    with pytest.warns(jaxreg.ConvergenceWarning):
        fit = jaxreg.sweep([-2, -1, 1, 2], [0, 0, 1, 1], loss="logistic", lams=[1, 0], cv=None)
    assert "1 no_optimum" in str(fit)
    with pytest.raises(ValueError, match="status is no_optimum"):
        fit.predict([0], lam=0)


def test_a_traced_gap_gets_no_label():
    model = jaxreg.sweep([0, 1, 2, 3], [5, 5, 7, 7], loss="logistic", lams=1, cv=None).model
    assert_allclose(jax.jit(model.predict)(np.array([0, np.nan, 3])), [5, np.nan, 7])


def test_offsets_of_named_targets_are_matched_by_name():
    targets = pd.DataFrame({"a": Y, "b": -Y})
    offset = pd.DataFrame({"b": OFFSET, "a": 0 * OFFSET})
    model = fit_one(X, targets, offset=offset)
    assert_allclose(model.theta[:, 0], fit_one(X, Y).theta)
    assert_allclose(model.predict(X, offset=offset)[:, 0], fit_one(X, Y).predict(X))
    theta = jaxreg.solve(X, targets, pd.Series({"b": 99, "a": 1}), offset=offset).theta
    assert_allclose(theta[:, 0], jaxreg.solve(X, Y, 1).theta, atol=1e-5)


def test_rows_of_next_to_no_exposure_change_nothing():
    absent = np.arange(60) % 4 == 0
    options = {"y": THIRDS * ~absent, "loss": "poisson", "standardize": False}
    model = fit_one(X, offset=np.log(np.where(absent, 1e-300, 1)), **options)
    assert_allclose(model.theta, fit_one(X, weights=1.0 * ~absent, **options).theta, atol=1e-5)
