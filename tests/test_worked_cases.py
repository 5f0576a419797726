"""Small inputs with known answers, on weights, scales, grids and classes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import A_Y, LOSSES, A, make, ridge, thetas
from scipy import sparse

import jaxreg
from jaxreg.selection.choose import choose

WEIGHTS = np.array([1, 2, 0, 3])
SIGNS = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
SIGNS_Y = SIGNS @ [1, -50]


def path(X, y, lams=None, **options):
    return jaxreg.sweep(
        X, y, lams=lams, **{"cv": None, "standardize": False, "tol": 1e-10} | options
    )


@pytest.mark.parametrize("scale", [1, 1e10])
def test_weights(scale):
    fit = path(A, A_Y, scale, weights=scale * WEIGHTS, cv=[0, 1, 0, 2])
    assert_allclose(fit.model.theta, [90 / 59, 85 / 59])
    assert_allclose(path(A, A_Y, scale, weights=scale * WEIGHTS, penalty="l1").coef, 82 / 53)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax", "gamma"])
def test_weights_are_repeated_rows(loss, penalty):
    X, y = make(loss)
    weights, ids = np.arange(60) % 4, np.arange(60) % 3
    rows, options = np.repeat(np.arange(60), weights), {"loss": LOSSES[loss], "penalty": penalty}
    weighted = jaxreg.sweep(X, y, weights=weights, cv=ids, n_lams=20, tol=1e-9, **options)
    repeated = jaxreg.sweep(X[rows], y[rows], cv=ids[rows], n_lams=20, tol=1e-9, **options)
    for name in ("lams", "cv_loss", "cv_se", "train_loss", "best_lam", "coefs"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix])
def test_sparse_input(kind, standardize):
    fit, dense = (path(X, A_Y, weights=WEIGHTS, standardize=standardize) for X in (kind(A), A))
    assert_allclose(fit.lams, dense.lams)
    assert_allclose(thetas(fit), thetas(dense))
    assert_allclose(fit.predict(kind(A)), dense.predict(A))


def test_a_fold_divides_by_its_own_weight():
    X, y = np.zeros((4, 1)), np.array([0, 0, 1, 2])
    fit = path(X, y, 1, weights=[1, 1, 3, 1], cv=[([0, 1], [2, 3])])
    assert_allclose(2 * fit.cv_loss, 7 / 4)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("model", [{}, {"penalty": "l1"}, {"loss": "poisson"}])
def test_a_row_of_no_weight_changes_nothing(model, standardize):
    options = {"standardize": standardize, "cv": 2, "n_lams": 10, **model}
    far = 1e9 if "loss" in model else -1000
    plain = path(A, A_Y, **options)
    fit = path(np.append(A, 1e5), np.append(A_Y, far), weights=[1, 1, 1, 1, 0], **options)
    for name in ("lams", "coefs", "cv_loss"):
        assert_allclose(getattr(fit, name), getattr(plain, name), atol=1e-10)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([1, 2, 1, 3], [52 / 35, 31 / 13, 260 / 59, 35 / 12]),
        (None, [5 / 3, 37 / 17, 72 / 17, 8 / 3]),
    ],
)
def test_left_out_predictions_of_integers(weights, expected):
    seen = []

    def note(y, predictions, sample_weight=None):
        seen.append(predictions)
        return 0

    path([[0], [1], [2], [3]], [1, 3, 2, 6], 1, weights=weights, cv="loo", score=note)
    assert_allclose(seen[0], expected)


@pytest.mark.parametrize("model", [{}, {"penalty": "l1"}, {"loss": "poisson"}])
def test_constant_and_tiny_columns(model):
    options = {"standardize": True, "weights": WEIGHTS, **model}
    plain = path(A, A_Y, 1, **options)
    fit = path(np.column_stack([A * 1e-12, np.full(4, 0.1)]), A_Y, 1, **options)
    assert fit.coef[1] == 0
    assert_allclose([fit.intercept, fit.coef[0] / 1e12], plain.model.theta)

    X, y = make(model.get("loss", "squared"))
    X[:, 7], ids = np.where(np.arange(60) == 0, 5, 0.1), np.arange(60) % 3
    pairs = [(np.flatnonzero(ids != 0), np.flatnonzero(ids == 0))]
    with_it, without = (path(X[:, :n], y, 1, cv=pairs, standardize=True, **model) for n in (8, 7))
    assert with_it.coef[7] == 0
    assert_allclose(with_it.cv_loss, without.cv_loss)


@pytest.mark.parametrize(
    ("X", "y", "options", "top"),
    [
        (A, A_Y, {}, 14),
        (A, A_Y, {"weights": WEIGHTS}, 85 / 3),
        (A + 10, [0, 0, 0, 1], {"loss": "logistic"}, 3),
        (A + 10, [0, 0, 0, 1], {"loss": "logistic", "intercept": False}, 20),
        (SIGNS, SIGNS_Y, {}, 400),
        (SIGNS, SIGNS_Y, {"bounds": (0, None)}, 8),
        (SIGNS, SIGNS_Y, {"penalty_factors": [1, np.inf]}, 8),
        (SIGNS @ [[1, 1], [0, 1]], SIGNS_Y, {"penalty_factors": [0, 1]}, 400),
        ([0, 1], [2, 2], {"loss": "poisson", "offset": np.log([1, 3])}, 2),
    ],
)
def test_the_l1_grid_starts_where_the_last_coefficient_leaves(X, y, options, top):
    fit = path(X, y, penalty="l1", **options)
    penalised = np.broadcast_to(options.get("penalty_factors", 1), fit.coef.shape) > 0
    assert fit.lams[0] == pytest.approx(top)
    assert not fit.coefs[0, penalised].any()
    assert fit.coefs[1, penalised].any()


def test_lasso_near_the_top():
    assert_allclose(thetas(path(A, A_Y, [14, 13], penalty="l1")), [[3, 0], [2.85, 0.1]], atol=1e-12)


@pytest.mark.parametrize("penalty", ["l2", jaxreg.ElasticNet(0), "l1"])
@pytest.mark.parametrize("y", [A_Y, np.full(4, 5.0), np.full(4, 0.1)])
def test_grids_are_finite_and_fall(y, penalty):
    fit = jaxreg.sweep(A, y, penalty=penalty, cv=2)
    assert np.isfinite([fit.lams, fit.cv_loss]).all()
    assert (np.diff(fit.lams) < 0).all()
    assert fit.lams[-1] > 0
    if not np.ptp(y):
        assert list(fit.model.theta) == [y[0], 0]


def test_the_grid_reaches_a_polynomials_best_lam():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 80)
    y = np.sin(9 * x) + 1e-3 * rng.normal(size=80)
    fit = jaxreg.sweep(x, y, degree=10)
    everywhere = jaxreg.sweep(x, y, degree=10, lams=np.geomspace(1e4, 1e-22, 600))
    assert fit.cv_loss.min() < 1.05 * everywhere.cv_loss.min()


@pytest.mark.parametrize(
    ("x_scale", "y_scale", "options"),
    [
        (1, 1e6, {"penalty": jaxreg.ElasticNet(0.5)}),
        (np.append(1e5, np.ones(7)), 1, {"penalty": "l1", "standardize": False}),
        (1, 1e5, {"loss": jaxreg.Huber(1.0), "n_lams": 30}),
    ],
)
def test_the_grid_reaches_a_good_fit_in_any_units(x_scale, y_scale, options):
    X, y = make()
    y = X @ np.arange(8.0) + y
    fit = jaxreg.sweep(X * x_scale, y * y_scale, **options)
    assert (fit.predict(X * x_scale) / y_scale - y).std() < 0.05 * y.std()


def test_counts_that_are_all_zero_have_no_optimum():
    with pytest.raises(ValueError, match="y has one value in all the training rows"):
        jaxreg.sweep(A, [0, 0, 0, 3], loss="poisson", cv=2)


def test_the_grid_goes_deeper_while_the_loss_falls():
    X, _ = make()
    fit = jaxreg.sweep(X, X @ np.geomspace(1, 1e-3, 8), penalty="l1")
    assert len(fit.lams) == 100
    assert fit.lams[-1] / fit.lams[0] < 1e-7
    assert fit.cv_loss.min() < 1e-12 * fit.cv_loss[0]


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_free_and_excluded_features(penalty):
    assert_allclose(path(A, A_Y, [1e6, 1], penalty=penalty, penalty_factors=[0]).coefs, 1.4)
    fit = path(SIGNS, SIGNS_Y, 4, penalty=penalty, penalty_factors=[1, np.inf])
    assert_allclose(fit.coef, [0.5, 0])


def test_a_lam_off_the_grid_is_an_error():
    for lam in (1, 45):
        with pytest.raises(ValueError, match="not on the fitted grid"):
            path(A, A_Y, [100, 10]).predict(A, lam=lam)


def test_lams_keep_their_order_and_ties_go_to_the_larger():
    fit = path(A, A_Y, [50, 1, 90, 1, 0], penalty="l1", cv=[([0, 1, 3], [2])], score=lambda *_: 1)
    assert list(fit.lams) == [50, 1, 90, 1, 0]
    assert fit.best_lam == 90
    assert fit.coefs[1] == fit.coefs[3] > 0


def test_one_standard_error_rule():
    loss = np.array([[2, 1.15, 1.05, 1, 1.19]]).T
    assert choose(-loss, np.full((5, 1), 0.2), loss > 0) == ([3], [1])
    X, y = make(n=30)
    for lams in (np.geomspace(1e3, 0.1, 40), np.geomspace(0.1, 1e3, 40)):
        fit = jaxreg.sweep(X, y, lams=lams, select="1se")
        best = fit.cv_loss.argmin()
        within = fit.cv_loss <= fit.cv_loss[best] + fit.cv_se[best]
        assert fit.best_lam == lams[within].max() > lams[best]


def test_multinomial_biases_are_centred():
    y = list("aaaaabbbcc")
    fit = path(np.arange(10.0), y, 1e3, loss="logistic", penalty="l1")
    assert_allclose(fit.intercept, [0.475705, -0.035120, -0.440585], atol=1e-6)
    assert_allclose(fit.predict_proba([[3.0]]), [[0.5, 0.3, 0.2]])


def test_rare_positives():
    X, y = np.random.default_rng(0).normal(size=(10_000, 10)), np.arange(10_000) < 5
    fit = jaxreg.sweep(X, y, loss="logistic", penalty="l1")
    assert fit.converged.all()
    assert fit.intercepts[0] == pytest.approx(np.log(5 / 9995))
    means = [fit.predict_proba(X, lam=lam)[:, 1].mean() for lam in fit.lams]
    assert_allclose(means, 0.0005, rtol=1e-5)


def test_many_float32_rows():
    X = np.random.default_rng(0).normal(size=(2_000_000, 3)).astype(np.float32)
    y = X @ np.float32([2, -1, 0.5]) + 1
    exact = ridge(X.astype(float), y.astype(float), 1)
    assert_allclose(path(X, y, 1).model.theta, exact, 1e-9)
    for in_float32 in (jaxreg.solve, jaxreg.normal_equation):
        assert_allclose(in_float32(X, y, 1).theta, exact, atol=1e-4)


def test_an_excluded_feature_leaves_the_cost_finite():
    options = {"penalty": "l1", "penalty_factors": [1, np.inf]}
    assert jaxreg.cost([0, 0.5, 0], SIGNS, SIGNS_Y, 4, **options) == pytest.approx(1250.375)


@pytest.mark.parametrize(
    "shape", [(8, 3, 2), (3, 8, 2), (4, 3, 9), (5, 5, 5), (6, 1, 1), (20, 50, 3)]
)
def test_many_targets_of_any_shape(shape):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=shape[:2]), rng.normal(size=shape[::2])
    fit = path(X, Y, [1, 0])
    assert_allclose(thetas(fit), [ridge(X, Y, 1), ridge(X, Y, 0)], atol=1e-9)


@pytest.mark.parametrize("standardize", [True, False])
def test_zero_is_the_limit_from_above(standardize):
    X, y = make()
    X[:, 7], X[:, 6] = 1000 * X[:, 0], X[:, 1] + X[:, 2]
    fit = path(X, y, [1e-25, 0], standardize=standardize)
    assert_allclose(thetas(fit), [ridge(X, y, 0, standardize=standardize)] * 2, rtol=1e-6)


def test_unstandardised_columns_of_any_scale():
    Z, y = make()
    scales = np.geomspace(1e-9, 1e9, 8)[[3, 7, 0, 5, 1, 6, 2, 4]]
    fit = path(Z * scales, y)
    assert fit.lams[-1] < 1e-18 < 1e21 < fit.lams[0]
    for theta, lam in zip(thetas(fit), fit.lams, strict=True):
        centred = Z - Z.mean(axis=0)
        expected = np.linalg.solve(centred.T @ centred + np.diag(lam / scales**2), centred.T @ y)
        assert_allclose(theta[1:] * scales, expected, atol=1e-7)
