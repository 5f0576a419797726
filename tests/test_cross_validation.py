"""A sweep equals a loop of single fits, and held-out rows shape nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import LOSSES, make, predict, ridge
from sklearn import metrics
from sklearn.decomposition import PCA
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

import jaxreg
from jaxreg.runtime import sizes
from jaxreg.selection import repeats
from jaxreg.selection.options import Options
from jaxreg.selection.splits import split_rows
from jaxreg.selection.study import read_data

LAMS = np.array([100, 3, 0.01])


def brute_force(X, y, pairs, lams=LAMS, weights=None, offset=0.0, **options):
    """Ridge's held-out loss from one NumPy fit for each fold and λ."""
    weights, y = np.ones(len(X)) if weights is None else weights, y - offset
    totals = np.zeros(len(lams))
    for train, held in pairs:
        for i, lam in enumerate(lams):
            theta = ridge(X[train], y[train], lam, weights[train], **options)
            totals[i] += weights[held] @ (predict(theta, X[held]) - y[held]) ** 2 / 2
    return totals / sum(weights[held].sum() for _, held in pairs)


@pytest.mark.parametrize("chunk", [500, sizes.CHUNK])
@pytest.mark.parametrize("shape", [(60, 8), (3000, 8), (30, 70)])
@pytest.mark.parametrize(
    "option", [None, "intercept", "standardize", "weights", "offset", "factors"]
)
def test_ridge_equals_brute_force_at_any_chunk_size(option, shape, chunk, monkeypatch):
    monkeypatch.setattr(sizes, "CHUNK", chunk)
    (m, n), (X, y) = shape, make("squared", *shape)
    options = {"standardize": True} | {
        "intercept": {"intercept": False},
        "standardize": {"standardize": False},
        "weights": {"weights": np.arange(m) % 4 / 3},
        "offset": {"offset": np.cos(np.arange(m))},
        "factors": {"penalty_factors": np.arange(n) % 35 / 2},
    }.get(option, {})
    for cv in (
        KFold(4, shuffle=True, random_state=0),
        ShuffleSplit(6, random_state=0),
        TimeSeriesSplit(2),
    ):
        fit = jaxreg.sweep(X, y, lams=LAMS, cv=cv, **options)
        assert_allclose(fit.cv_loss, brute_force(X, y, list(cv.split(X)), **options), rtol=1e-8)
        everything = [(np.arange(m), np.arange(m))]
        assert_allclose(fit.train_loss, brute_force(X, y, everything, **options), rtol=1e-7)


def test_a_nearly_perfect_fit_keeps_its_held_out_digits():
    X, noise = make(m=3000)
    y, cv, lams = X @ np.arange(8.0) + 1e-7 * noise[::-1], KFold(3), np.array([1e-9])
    fit = jaxreg.sweep(X, y, lams=lams, cv=cv, standardize=False)
    assert_allclose(fit.cv_loss, brute_force(X, y, list(cv.split(X)), lams), rtol=1e-5)


@pytest.mark.parametrize(
    ("shape", "options", "exact"),
    [
        ((12, 8), {"standardize": True}, True),
        ((120, 8), {"weights": np.arange(120) % 3 + 0.5}, True),
        ((120, 8), {"intercept": False, "penalty_factors": np.arange(8.0)}, True),
        ((104, 130), {"weights": np.arange(104) % 3 + 0.5}, True),
        ((120, 8), {"standardize": True}, False),
    ],
)
def test_ridge_leave_one_out(shape, options, exact):
    X, y = make("squared", *shape)
    X[:, 5] = np.arange(len(X)) == 3 if not options.get("standardize") else X[:, 5]
    options, lams = {"standardize": False} | options, np.append(LAMS, 0)
    fit = jaxreg.sweep(X, y, lams=lams, cv="loo", **options)
    expected = brute_force(X, y, list(KFold(len(X)).split(X)), lams, **options)
    assert fit.cv_exact == exact
    compared = slice(3) if "penalty_factors" in options else slice(None)
    assert_allclose(fit.cv_loss[compared], expected[compared], rtol=1e-7 if exact else 0.01)


@pytest.mark.parametrize(
    ("loss", "penalty", "rare", "slack"),
    [
        ("logistic", "l2", False, 0.01),
        ("logistic", "l2", True, 0.02),
        ("logistic", "l1", False, 0.02),
        ("logistic", jaxreg.ElasticNet(0.5), False, 0.02),
        ("poisson", "l2", False, 0.01),
        ("squared", "l1", False, 0.02),
    ],
)
def test_approximate_leave_one_out(loss, penalty, rare, slack):
    X, y = make(loss, 500, 50)
    if rare:
        y *= np.arange(500) % 10 == 0
    fit = jaxreg.sweep(X, y, loss=loss, penalty=penalty, cv="loo")
    refits = jaxreg.sweep(X, y, loss=loss, penalty=penalty, cv=np.arange(500), lams=fit.best_lam)
    assert not fit.cv_exact
    assert fit.cv_loss.min() == pytest.approx(refits.cv_loss[0], rel=slack)


def test_approximate_leave_one_out_never_prefers_interpolation():
    fit = jaxreg.sweep(*make(m=105, n=150), cv="loo", penalty="l1", lams=[20, 0])
    assert fit.cv_loss[1] > fit.cv_loss[0]


@pytest.mark.parametrize(("loss", "n"), [("softmax", 8), ("logistic", 130)])
def test_approximate_leave_one_out_of_classes_and_wide_data(loss, n):
    X, y = make(loss, 120, n)
    options = {"loss": "logistic", "lams": 30, "standardize": False}
    fit, refits = (jaxreg.sweep(X, y, cv=cv, **options) for cv in ("loo", np.arange(120)))
    assert_allclose(fit.cv_loss, refits.cv_loss, rtol=0.01)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("squared", {"penalty": "l1", "bounds": (-0.1, 0.3)}),
        ("logistic", {"intercept": False}),
        ("softmax", {"penalty": "l1", "standardize": False}),
        ("poisson", {"penalty": jaxreg.ElasticNet(0.5), "penalty_factors": np.arange(8)}),
        ("huber", {"penalty": jaxreg.GroupLasso(np.arange(8) // 2)}),
    ],
)
def test_every_loss_equals_a_loop_of_single_fits(loss, options, x64):
    X, y = make(loss)
    ids, weights = np.arange(60) % 3, 1.0 + np.arange(60) % 2
    options = {"loss": LOSSES[loss], "standardize": True} | options
    fit = jaxreg.sweep(X, y, lams=[20, 2], cv=ids, weights=weights, tol=1e-9, **options)
    for lam, found in zip(fit.lams, fit.cv_loss, strict=True):
        total = 0
        for held in ids == np.arange(3)[:, None]:
            theta = jaxreg.solve(X[~held], y[~held], lam, weights=weights[~held], **options).theta
            cost = jaxreg.cost(theta, X[held], y[held], 0, weights=weights[held], loss=LOSSES[loss])
            total += float(cost) * weights[held].sum()
        assert found == pytest.approx(total / weights.sum(), rel=1e-6)


@pytest.mark.parametrize("n", [8, 70])
def test_components_are_fitted_inside_each_fold(n):
    X, y = make(n=n)
    cv, total = KFold(3), np.zeros(3)
    for train, held in cv.split(X):
        Z = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
        scores = PCA(4, svd_solver="full").fit(Z[train]).transform(Z)
        total += brute_force(scores, y, [(train, held)]) / 3
    assert_allclose(jaxreg.sweep(X, y, lams=LAMS, cv=cv, components=4).cv_loss, total, rtol=1e-9)


def test_gaps_are_filled_inside_each_fold():
    X, y = make()
    X[::7, 0], cv, total = np.nan, KFold(3), np.zeros(3)
    for train, held in cv.split(X):
        filled = np.where(np.isnan(X), np.nanmean(X[train], axis=0), X)
        total += brute_force(filled, y, [(train, held)], standardize=True) / 3
    assert_allclose(jaxreg.sweep(X, y, lams=LAMS, cv=cv, missing="mean").cv_loss, total, rtol=1e-9)


@pytest.mark.parametrize("model", [{}, {"penalty": "l1"}, {"loss": "poisson"}, {"components": 3}])
def test_held_out_rows_shape_nothing(model):
    X, y = make(model.get("loss", "squared"))
    test, pairs = np.arange(60) >= 50, [(np.arange(35), np.arange(35, 60))]
    moved, other = X.copy(), y.copy()
    moved[test], other[test] = 3 * X[test], y[test] + 4
    for cv in (3, 0.3, pairs):
        fit, changed = (
            jaxreg.sweep(*d, cv=cv, test=test, n_lams=20, **model) for d in ((X, y), (moved, other))
        )
        for name in ("lams", "coefs", "train_loss", "cv_loss", "cv_se"):
            assert_allclose(getattr(changed, name), getattr(fit, name), rtol=1e-12)
        assert changed.test_loss != fit.test_loss
    moved[40] *= 1000
    changed = jaxreg.sweep(moved, other, cv=pairs, test=test, lams=fit.lams, **model)
    assert_allclose(changed.coefs, fit.coefs, rtol=1e-12)


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [("squared", "l2"), ("squared", "l1"), ("poisson", "l2"), ("softmax", "l1")],
)
def test_each_target_has_its_own_lam(loss, penalty):
    X, y = make(loss)
    Y = np.column_stack([y, np.roll(y, 7)])
    options = {"loss": LOSSES[loss], "penalty": penalty, "cv": np.arange(60) % 3, "tol": 1e-9}
    options |= {"test": np.arange(60) > 50, "lams": np.geomspace(300, 1, 12)}
    fit = jaxreg.sweep(X, Y, **options)
    assert fit.best_lam[0] < fit.best_lam[1]
    for target in range(2):
        alone = jaxreg.sweep(X, Y[:, target], **options)
        for name in ("coefs", "intercepts", "cv_loss", "cv_se", "best_lam", "test_loss"):
            assert_allclose(getattr(fit, name)[..., target], getattr(alone, name), atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "score", "metric"),
    [
        (
            "squared",
            "mae",
            lambda f, X, y, w: -metrics.mean_absolute_error(y, f.predict(X), sample_weight=w),
        ),
        (
            "squared",
            metrics.r2_score,
            lambda f, X, y, w: metrics.r2_score(y, f.predict(X), sample_weight=w),
        ),
        (
            "softmax",
            "accuracy",
            lambda f, X, y, w: metrics.accuracy_score(y, f.predict(X), sample_weight=w),
        ),
        (
            "logistic",
            "auc",
            lambda f, X, y, w: metrics.roc_auc_score(y, f.predict_proba(X)[:, 1], sample_weight=w),
        ),
    ],
)
def test_scores(loss, score, metric):
    X, y = make(loss)
    ids, w = np.arange(60) % 3, 1.0 + np.arange(60) // 3 % 2
    options = {"loss": LOSSES[loss], "tol": 1e-9}
    fit = jaxreg.sweep(X, y, lams=LAMS, cv=ids, score=score, weights=w, **options)
    folds = np.zeros((3, 3))
    for fold, i in np.ndindex(3, 3):
        held = ids == fold
        single = jaxreg.sweep(X, y, lams=LAMS[i], cv=None, weights=w * ~held, **options)
        folds[fold, i] = metric(single, X[held], y[held], w[held])
    assert_allclose(fit.cv_score, folds.mean(axis=0))
    assert_allclose(fit.cv_se, folds.std(axis=0, ddof=1) / 3**0.5, atol=1e-12)
    assert fit.best_lam == LAMS[folds.mean(axis=0).round(10).argmax()]


def split(y, **options):
    settings = Options(**options)
    return split_rows(read_data(np.zeros((len(y), 1)), y, settings), settings)


def test_the_three_way_split():
    parts = split(np.zeros(100), cv=0.2, test=0.2)
    [(train, validation)] = parts.folds
    assert [len(train), len(validation), len(parts.test)] == [60, 20, 20]
    assert sorted([*train, *validation, *parts.test]) == list(range(100))
    assert list(parts.fitted) == list(train)
    assert list(split(np.zeros(100), cv=0.2, test=0.2, seed=1).test) != list(parts.test)


def test_folds_are_stratified():
    y = np.repeat([0, 1, 2], [84, 24, 6])
    parts = split(y, loss="logistic", test=1 / 6)
    for rows in (parts.test, *(validation for _, validation in parts.folds)):
        assert list(np.bincount(y[rows])) == [14, 4, 1]


@pytest.mark.parametrize("cv", [4, 0.25, "loo", GroupKFold(3)])
def test_a_group_is_never_split(cv):
    groups = np.random.default_rng(0).integers(15, size=120)
    parts = split(np.zeros(120), groups=groups, cv=cv, test=0.2)
    assert 12 <= len(parts.test) <= 36
    for train, held in [*parts.folds, (parts.fitted, parts.test)]:
        assert len(held)
        assert not set(groups[train]) & set(groups[held])


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("cv", [4, 0.25])
def test_held_out_rows_come_later(cv, grouped):
    time = np.random.default_rng(0).integers(40, size=120)
    parts = split(np.zeros(120), time=time, groups=time // 3 if grouped else None, cv=cv, test=0.2)
    assert len(parts.folds) == max(int(cv), 1)
    for train, held in [*parts.folds, (parts.fitted, parts.test)]:
        assert (time[train] // (1 + 2 * grouped)).max() < (time[held] // (1 + 2 * grouped)).min()


@pytest.mark.parametrize("loss", ["squared", "softmax"])
def test_leave_one_out_leaves_the_row_out_of_the_baseline_too(loss):
    X, y = make(loss, m=20, n=3)
    options = {"loss": "logistic" if loss == "softmax" else loss, "lams": 1}
    by_row, by_fold = (jaxreg.sweep(X, y, cv=cv, **options) for cv in ("loo", np.arange(20)))
    assert_allclose(by_row.metrics["cv"]["loss"], by_fold.metrics["cv"]["loss"])


def test_repeated_rows_are_merged_without_a_trace(monkeypatch):
    X, y = make("logistic", m=20_000, n=3)
    X, weights = np.sign(X - X.mean(axis=0)), 1 + np.arange(20_000) % 2
    options = {"loss": "logistic", "weights": weights, "n_lams": 8, "cv": 3, "score": "auc"}
    merged = jaxreg.sweep(X, y, tol=1e-10, **options)
    monkeypatch.setattr(repeats, "SAMPLE", 10**6)
    whole = jaxreg.sweep(X, y, tol=1e-10, **options)
    assert merged.rows == whole.rows
    for name in ("lams", "coefs", "train_loss", "cv_loss", "cv_score", "cv_se"):
        assert_allclose(getattr(merged, name), getattr(whole, name), atol=1e-8)


def test_a_column_is_constant_in_a_fold_of_many_rows():
    X, y = make(m=60_000, n=3)
    X[:, 2] = np.where(np.arange(60_000) == 0, 5, 0.1)
    fit = jaxreg.sweep(X, y, lams=1, cv=[(np.arange(10, 60_000), np.arange(10))])
    assert fit.coef[2] == 0


def test_an_offset_reaches_the_folds_and_one_standard_error_follows_the_score():
    (X, y), ids, offset = make("poisson"), np.arange(60) % 3, np.sin(np.arange(60))
    options = {"loss": "poisson", "lams": np.geomspace(300, 1, 8)}
    fit = jaxreg.sweep(X, y, offset=offset, cv=ids, score="mae", select="1se", **options)
    scores = []
    for held in ids == np.arange(3)[:, None]:
        own = jaxreg.sweep(X[~held], y[~held], offset=offset[~held], cv=None, **options)
        found = [own.predict(X[held], lam=lam, offset=offset[held]) for lam in fit.lams]
        scores.append(-abs(found - y[held]).mean(axis=1))
    mean, error = np.mean(scores, axis=0), np.std(scores, axis=0, ddof=1) / 3**0.5
    assert_allclose(fit.cv_score, mean, rtol=1e-5)
    assert fit.best_index == np.argmax(mean >= mean.max() - error[mean.argmax()]) < mean.argmax()
