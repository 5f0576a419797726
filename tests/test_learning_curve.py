"""`learning_curve`, against a loop of fits, and its verdicts on data of known shape."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

import jaxreg

rng = np.random.default_rng(0)
x = rng.uniform(-1, 1, 200)
y = np.sin(3 * x) + 0.2 * rng.normal(size=200)


def test_equals_a_loop_of_fits_on_the_latest_rows():
    X, folds = x[:, None], [(np.arange(end), np.arange(end, end + 50)) for end in (100, 150)]
    options = {"lams": 3, "standardize": False, "time": np.arange(200), "cv": folds}
    curve = jaxreg.learning_curve(X, y, sizes=[80, 10], **options)
    losses = np.zeros((2, 2, 2))
    for step, size in enumerate([10, 80]):
        for fold, (train, held_out) in enumerate(folds):
            peer = Ridge(3).fit(X[train[-size:]], y[train[-size:]])
            squares = (peer.predict(X) - y) ** 2 / 2
            losses[:, step, fold] = squares[train[-size:]].mean(), squares[held_out].mean()
    assert_array_equal(curve.sizes, [10, 80])
    assert_allclose([curve.train_loss, curve.cv_loss], losses.mean(axis=2))
    assert_allclose(curve.to_frame()["cv_se"], losses[1].std(axis=1, ddof=1) / np.sqrt(2))


@pytest.mark.parametrize(
    ("target", "options"),
    [
        (y, {"weights": np.arange(200) % 3, "test": 0.2}),
        (y, {"cv": 0.3}),
        (y, {"groups": np.arange(200) // 9}),
        (np.where(x > 0.9, np.nan, y), {"missing": "drop"}),
        (np.column_stack([y, x + rng.normal(size=200)]), {}),
    ],
)
def test_ends_at_the_sweep(target, options):
    curve = jaxreg.learning_curve(x, target, degree=4, sizes=[0.5, 1.0], **options)
    fit = jaxreg.sweep(x, target, degree=4, **options)
    assert_array_equal(curve.lam, fit.best_lam)
    assert_allclose(curve.cv_loss[-1], fit.chosen("cv_loss").mean())


@pytest.mark.parametrize(
    ("m", "degree", "verdict"), [(25, 12, "Overfits"), (200, 1, "Underfits"), (200, 5, "Fits well")]
)
def test_verdicts(m, degree, verdict):
    curve = jaxreg.learning_curve(x[:m], y[:m], degree=degree, lams=0)
    assert curve.diagnosis.startswith(verdict)
    assert f"{np.sqrt(2 * curve.cv_loss[-1]):.4g} in validation" in curve.diagnosis


def test_small_parts_keep_a_rare_class():
    rare = np.arange(200) < 10
    curve = jaxreg.learning_curve(x, rare, loss="logistic", lams=1e9, sizes=[1, 2, 40])
    shares = np.array([1 / 2, 1 / 20])
    entropy = -shares * np.log(shares) - (1 - shares) * np.log(1 - shares)
    assert_allclose(curve.train_loss, [np.nan, *entropy], rtol=1e-6)
    assert "no model" in str(curve)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [10, 161]}, "up to the 160 training rows"),
        ({"sizes": [0.5, 1.5]}, "fractions up to 1.0"),
        ({"sizes": []}, "sizes must be"),
        ({"cv": None}, "cv cannot be None"),
        ({"cv": "loo"}, "pass a number of folds"),
    ],
)
def test_bad_options_are_errors(options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.learning_curve(x, y, **options)
