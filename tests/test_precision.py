"""Float32 gives a right answer or none."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg

rng = np.random.default_rng(0)
NOISE, PLAIN = 0.1 * rng.normal(size=200), rng.normal(size=200)
HOUR, YEAR = (1.7e9 + rng.uniform(0, span, 200) for span in (3600, 3e7))
YEARS = 1990 + np.arange(200.0) % 30


def fit_one(X, y, **options):
    return jaxreg.sweep(X, y, **{"lams": 0, "cv": None} | options).model


@pytest.mark.parametrize(
    ("X", "y", "options"),
    [
        (HOUR, (HOUR - 1.7e9) / 100 + NOISE, {}),
        (YEAR, (YEAR - 1.7e9) / 100 + NOISE, {}),
        (np.column_stack([YEAR, YEAR + 100 * PLAIN]), PLAIN + NOISE, {"intercept": False}),
        (YEARS, (YEARS - 2005) ** 3 / 1000 + NOISE, {"degree": 3}),
        (HOUR, HOUR.mean() < HOUR + 1000 * PLAIN, {"loss": "logistic"}),
        (PLAIN, 20240101 + 2 * (PLAIN + 9 * NOISE > 0), {"loss": "logistic"}),
        (20240101.0 + np.arange(200) % 3, PLAIN, {"categorical": 0, "lams": 1}),
    ],
    ids=["an hour", "a year", "start and end", "cubic", "classes", "labels", "levels"],
)
def test_a_traced_prediction_asks_for_float64(X, y, options, tmp_path):
    fit_one(X, y, **options).save(tmp_path / "model.npz")
    model = jaxreg.load(tmp_path / "model.npz")
    with pytest.raises(ValueError, match="enable float64"):
        jax.jit(model.predict)(X)
    with jax.enable_x64(True):
        assert_allclose(jax.jit(model.predict)(X.copy()), model.predict(X), atol=1e-6)


def test_float32_serves_where_it_is_enough():
    model = fit_one(np.column_stack([YEARS, PLAIN]), 0.1 * YEARS + PLAIN + NOISE)
    X = np.column_stack([YEARS, -PLAIN])
    assert_allclose(jax.jit(model.predict)(X), model.predict(X), atol=1e-4)


def test_each_lam_and_target_is_judged_by_its_own_coefficients():
    targets = np.column_stack([(HOUR - 1.7e9) / 100, np.full(200, 1.0)])
    fit = jaxreg.sweep(HOUR, targets, lams=[1e12, 0], cv=None)
    assert_allclose(jax.jit(fit.for_target(1).predict)(HOUR), 1, rtol=1e-6)
    flat = fit.for_target(0).model_at(1e12)
    assert_allclose(jax.jit(flat.predict)(HOUR), flat.predict(HOUR), rtol=1e-6)
    with pytest.raises(ValueError, match="enable float64"):
        jax.jit(fit.for_target(0).predict)(HOUR)


def test_a_model_without_its_datas_sizes_gives_nan_where_digits_cancel():
    lost, kept = (replace(fit_one(x, x - x.mean()), precision=None) for x in (HOUR, PLAIN))
    assert np.isnan(jax.jit(lost.predict)(HOUR)).all()
    assert_allclose(jax.jit(kept.predict)(PLAIN), kept.predict(PLAIN), atol=1e-6)


def test_pure_functions_give_nan_for_what_float32_has_blurred():
    assert np.isnan(jaxreg.cost([-1.7e7, 0.01], HOUR, (HOUR - 1.7e9) / 100, 0))
    with pytest.warns(jaxreg.ConvergenceWarning):
        assert np.isnan(jaxreg.solve(PLAIN, 1.7e9 + 100 * PLAIN, 0).theta).all()
    with pytest.raises(ValueError, match=r"y's range in float32.*enable float64"):
        jaxreg.solve(PLAIN, 1.7e9 + PLAIN, 0)
