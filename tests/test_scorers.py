"""scikit-learn's metrics, scorers and scorer names, against its own cross-validation."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import PredefinedSplit, cross_val_score

import jaxreg

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 4))
Y = X @ [1, -1, 0.5, 0] + rng.normal(size=90)
TWO, THREE = (Y > 0.3).astype(int), np.digitize(Y, [-0.7, 0.7])
TEXT = np.array(["no", "yes"])[TWO]
FOLDS, LAMS = np.arange(90) % 3, [300, 1]


def sweep(y, score, **options):
    loss = "squared" if y.dtype.kind == "f" else "logistic"
    options |= {"loss": loss, "standardize": False, "tol": 1e-10}
    return jaxreg.sweep(X, y, lams=LAMS, cv=FOLDS, score=score, **options)


def peer(y, lam):
    if y.dtype.kind == "f":
        return Ridge(lam)
    model = LogisticRegression(solver="newton-cg", tol=1e-12)
    return model.set_params(**{"alpha": lam} if "alpha" in model.get_params() else {"C": 1 / lam})


def own_scorer(estimator, X, y):
    return estimator.predict_proba(X)[y == 1, 1].mean()


@pytest.mark.parametrize(
    ("y", "score", "theirs"),
    [
        (Y, metrics.mean_squared_error, "neg_mean_squared_error"),
        (Y, metrics.max_error, "neg_max_error"),
        (Y, metrics.r2_score, "r2"),
        (Y, "neg_median_absolute_error", None),
        (Y, make_scorer(metrics.mean_pinball_loss, alpha=0.9, greater_is_better=False), None),
        (TWO, metrics.roc_auc_score, "roc_auc"),
        (TWO, metrics.log_loss, "neg_log_loss"),
        (TWO, metrics.brier_score_loss, "neg_brier_score"),
        (TWO, metrics.matthews_corrcoef, "matthews_corrcoef"),
        (TWO, "average_precision", None),
        (TWO + 1, "average_precision", None),
        (TWO, own_scorer, None),
        (TEXT, "f1", make_scorer(metrics.f1_score, pos_label="yes")),
        (
            TEXT,
            partial(metrics.average_precision_score, pos_label="no"),
            make_scorer(
                metrics.average_precision_score, response_method="predict_proba", pos_label="no"
            ),
        ),
        (THREE, partial(metrics.roc_auc_score, multi_class="ovo"), "roc_auc_ovo"),
        (THREE, metrics.log_loss, "neg_log_loss"),
        (THREE, "f1_macro", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_direction_and_input(y, score, theirs):
    options = {"cv": PredefinedSplit(FOLDS), "scoring": theirs or score}
    expected = [cross_val_score(peer(y, lam), X, y, **options).mean() for lam in LAMS]
    fit = sweep(y, score)
    assert_allclose(fit.cv_score, expected, rtol=1e-6)
    assert fit.best_index == np.argmax(np.round(expected, 9))


def test_weights_offset_and_test_rows_reach_a_scorer():
    options = {"weights": 1.0 + np.arange(90) % 4, "offset": X[:, 3], "test": np.arange(90) > 70}
    fit = sweep(Y, "neg_mean_squared_error", **options)
    assert_allclose(fit.cv_score, -2 * fit.cv_loss)
    assert_allclose(fit.test_score, -2 * fit.test_loss)


def test_a_function_of_your_own_gets_the_predictions_as_they_are():
    fit = sweep(TEXT, lambda y, predictions: np.mean((y == "yes") == (predictions == "yes")))
    assert_allclose(fit.cv_score, sweep(TEXT, "accuracy").cv_score)


def test_the_summary_names_the_score_with_its_sign():
    assert "by neg_mean_squared_error" in str(sweep(Y, metrics.mean_squared_error))


@pytest.mark.parametrize("score", ["neg_mean_squared_error", metrics.root_mean_squared_error])
def test_no_target_outvotes_another_by_its_units(score):
    targets = np.column_stack([Y, rng.normal(size=90)])
    plain, scaled = (
        jaxreg.compare(X, targets * [1, unit], lams=[1e9], cv=FOLDS, score=score).best
        for unit in (1, 1e6)
    )
    assert plain == scaled


@pytest.mark.parametrize(
    ("y", "score", "message"),
    [
        (TWO, "average_precison", "did you mean 'average_precision'"),
        (Y, "roc_auc", "roc_auc cannot be taken from this model's predictions"),
        (TWO, metrics.confusion_matrix, "confusion_matrix cannot be taken"),
        (Y, lambda y, predictions: np.mean((y - predictions) ** 2), "return its negative"),
        (TWO, ["f1", "recall"], "one name, function or scorer"),
    ],
)
def test_refusals(y, score, message):
    with pytest.raises(ValueError, match=message):
        sweep(y, score)
