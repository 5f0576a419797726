"""Arrays and data frames: what becomes of each column, and what is refused."""

import datetime
import json
from decimal import Decimal
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures

import jaxreg
from jaxreg.data.dataset import prepare
from jaxreg.data.features import Features

FRAMES = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "nullable pandas": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "record batch": pa.record_batch,
    "dict of series": lambda columns: dict(pd.DataFrame(columns).items()),
    "structured array": lambda columns: pd.DataFrame(columns).to_records(index=False),
}
MIXED = {
    "size": [1.0, None, 3.0, 8.0],
    "colour": ["red", None, "green", "red"],
    "sold": [True, False, None, True],
    "lift": ["yes", "no", "no", "yes"],
    "zone": [10, 2, None, 2],
    "y": [1, 3, 2, 6],
}
X, Y = np.arange(8.0).reshape(4, 2), np.array([1.0, 3, 2, 6])
NUMBERED = pd.DataFrame(np.arange(12.0).reshape(4, 3), columns=[1, 2, 3])


@pytest.fixture(params=FRAMES)
def frame(request):
    return FRAMES[request.param]


def transform(features, X):
    return features.times(X, np.eye(features.count))


def encode(X, y, *, degree=1, unseen="error", rows=None, **options):
    data = prepare(X, y, classify=False, **options)
    rows = np.arange(len(data.y)) if rows is None else np.array(rows)
    features = Features.fit(data.table, rows, data.weights, degree=degree, unseen=unseen)
    return features, features.matrix(data.table)


def test_every_kind_of_column_is_encoded(frame):
    features, matrix = encode(frame(MIXED), "y", missing="mean", categorical="zone")
    expected = {
        "size": [1, 4, 3, 8],
        "colour=green": [0, 0, 1, 0],
        "colour=red": [1, 0, 0, 1],
        "colour=(gap)": [0, 1, 0, 0],
        "sold": [1, 0, 2 / 3, 1],
        "lift=yes": [1, 0, 0, 1],
        "zone=2": [0, 1, 0, 1],
        "zone=10": [1, 0, 0, 0],
        "zone=(gap)": [0, 0, 1, 0],
    }
    assert features.names == tuple(expected)
    assert_allclose(matrix.T, list(expected.values()))
    assert features.sources.tolist() == [0, 1, 1, 1, 2, 3, 4, 4, 4]
    restored = Features.from_dict(json.loads(json.dumps(features.to_dict())))
    assert_array_equal(transform(restored, frame(MIXED)), matrix)


def test_a_float_array_is_not_copied():
    assert encode(X, Y)[1] is X


@pytest.mark.parametrize(
    "x",
    [
        [0, 1, 2, 3],
        np.arange(4, dtype=np.uint8),
        np.arange(4, dtype=object),
        pd.Series(range(4)),
        pl.DataFrame({"x": [Decimal(i) for i in range(4)]}).lazy(),
        pa.array(range(4)),
        jnp.arange(4, dtype=jnp.bfloat16),
        np.arange(4).astype(jnp.float8_e4m3fn),
        {"x": np.arange(4).astype(jnp.bfloat16)},
    ],
)
def test_integers_give_the_float_result(x):
    fit = jaxreg.sweep(x, [1, 3, 2, 6], lams=1, cv=None, standardize=False)
    assert_allclose(fit.model.theta, [5 / 4, 7 / 6])


def test_prediction_matches_columns_by_name(frame):
    a, b = [0.0, 1, 2, 3], [1.0, 0, 5, 2]
    fit = jaxreg.sweep(frame({"a": a, "b": b}), Y, lams=1, cv=None, standardize=False)
    expected = Ridge().fit(np.c_[a, b], Y).predict(np.c_[a, b])
    assert_allclose(fit.predict(frame({"note": list("wxyz"), "b": b, "a": a})), expected)
    with pytest.raises(ValueError, match="no column 'b'"):
        fit.predict(frame({"a": a, "c": b}))


def test_levels_match_by_value_whatever_their_order_or_spelling():
    table = {"c": ["red", "green", "blue", "red"], "zone": [1, 2, 3, 1]}
    features, matrix = encode(table, Y, categorical="zone")
    green = pd.Categorical(["green"], categories=["red", "green", "blue"])
    for row in ({"c": green, "zone": [2.0]}, {"c": [" green"], "zone": ["02"]}):
        assert_array_equal(transform(features, pd.DataFrame(row)), matrix[[1]])


def test_an_unseen_level_is_named_or_contributes_zero():
    table = {"c": ["red", "green", "blue", "pink"]}
    features, matrix = encode(table, Y, rows=[0, 1, 2])
    assert matrix[3].tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="column 'c', row 3 has the level 'pink'"):
        transform(features, table)
    assert_array_equal(
        transform(encode(table, Y, rows=[0, 1, 2], unseen="ignore")[0], table), matrix
    )


def test_gaps_are_filled_from_each_folds_own_weighted_rows():
    random = np.random.default_rng(0)
    x, y, w = random.normal(size=(3, 12))
    x[[1, 5]], w, folds = np.nan, abs(w), np.arange(12) % 3
    fit = jaxreg.sweep(x, y, weights=w, missing="mean", cv=folds, lams=1, standardize=False)
    errors = np.empty(12)
    for fold in range(3):
        train = folds != fold
        known = train & ~np.isnan(x)
        filled = np.nan_to_num(x, nan=np.average(x[known], weights=w[known]))[:, None]
        model = Ridge().fit(filled[train], y[train], sample_weight=w[train])
        errors[~train] = model.predict(filled[~train]) - y[~train]
    assert_allclose(fit.cv_loss, np.average(errors**2, weights=w) / 2)


def test_dropping_keeps_rows_aligned_and_prediction_drops_none(frame):
    table = frame({"x": [0, None, 2, 3, 4], "w": [1, 2, 3, 4, 5], "y": [5, 6, 7, None, 9]})
    data = prepare(table, "y", classify=False, weights="w", missing="drop")
    assert data.kept.tolist() == [0, 2, 4]
    assert np.c_[data.table.values, data.weights, data.y].tolist() == [
        [0, 1, 5],
        [2, 3, 7],
        [4, 5, 9],
    ]
    with pytest.raises(ValueError, match="column 'x', row 1 has a gap"):
        transform(encode(table, "y", missing="drop")[0], table)


def test_monomials_agree_with_scikit_learn():
    features, matrix = encode(X.astype(np.float32) / 3, Y, degree=3)
    peer = PolynomialFeatures(3, include_bias=False)
    assert_allclose(matrix, peer.fit_transform((X.astype(np.float32) / 3).astype(float)), 1e-14)
    assert list(features.names) == [name.replace(" ", "*") for name in peer.get_feature_names_out()]


def test_a_category_is_never_multiplied_by_itself():
    features, matrix = encode({"x": [1, 2, 3, 4], "c": list("abca")}, Y, degree=2)
    assert features.names == ("x", "c=a", "c=b", "c=c", "x^2", "x*c=a", "x*c=b", "x*c=c")
    assert matrix[2].tolist() == [3, 0, 0, 1, 9, 0, 0, 3]
    assert features.sources.tolist() == [0, 1, 1, 1, 2, 3, 3, 3]


def test_the_same_features_come_out_under_jit():
    raw = np.array([[9, 1, 0], [9, np.nan, 1], [9, 3, 2], [9, 5, 0]])
    features, matrix = encode(raw, Y, columns=[2, 1], categorical=2, missing="mean", degree=2)
    assert_allclose(jax.jit(partial(transform, features))(raw), matrix)
    assert np.isnan(jax.jit(partial(transform, features))(raw + 7)).all()


def test_an_expansion_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"46,897,636,623,980 features.*GB"):
        encode(np.ones((4, 100)), Y, degree=10)


@pytest.mark.parametrize(
    "time",
    [
        [2.5, -1, 2.5, 10],
        ["2024-02-01", "2023-12", "2024/02/01", "2024-01-31T23:30-02:00"],
        [datetime.date(2024, month, 1) for month in (2, 1, 2, 10)],
        pd.Series(
            pd.to_datetime(["2024-02-01", "2024-01-01", "2024-02-01", "2024-10-01"], utc=True)
        ),
    ],
)
def test_times_become_ranks(time):
    assert prepare(X, Y, classify=False, time=time).time.tolist() == [1, 0, 1, 2]


@pytest.mark.parametrize(
    "labels", [["b", "a", "b", "c"], [5, -1, 5, 10], [True, False, True, True]]
)
def test_labels_keep_their_type(frame, labels):
    data = prepare(frame({"x": [1, 2, 3, 4], "y": labels}), "y", classify=True)
    assert repr(data.classes[data.y[:, 0].astype(int)].tolist()) == repr(labels)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([*map(str, range(29)), "unknown"], "looks numeric, but row 29 holds the text 'unknown'"),
        ([f"{i},5" for i in range(30)], "looks numeric, but row 0 holds the text '0,5'"),
        ([f"{i % 14} kg" for i in range(30)], "looks numeric, but row 0 holds the text '0 kg'"),
        ([f"id{i}" for i in range(30)], "30 different texts in 30 rows"),
        ([f"id{i % 200}" for i in range(2000)], "200 different texts"),
        (["Yes", "no", "yes"], "row 2 holds 'yes', and other rows hold 'Yes'"),
        (np.arange(30).astype("datetime64[D]"), "holds times"),
    ],
)
def test_false_categories_are_refused_unless_declared(values, message):
    table, y = {"c": values}, np.arange(len(values))
    with pytest.raises(ValueError, match=message):
        encode(table, y)
    assert len(encode(table, y, categorical="c")[0].names) == len(set(values))


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (np.where(X == 5, np.nan, X), Y, {}, r'X, column 1, row 2 has a gap.*missing="drop"'),
        (np.where(X == 5, np.inf, X), Y, {"missing": "drop"}, "column 1, row 2 is inf"),
        (np.ma.masked_equal(X, 5), Y, {}, "column 1, row 2 has a gap"),
        (X, [1, np.nan, 2, 3], {"missing": "mean"}, "y, row 1 has a gap"),
        (X, list("abab"), {}, 'row 0 holds .a., which is not a number.*loss="logistic"'),
        (X, Y[:3], {}, "X has 4 rows, but y has 3"),
        (X, Y, {"weights": [1, 1, -2, 1]}, "weights, row 2 is -2"),
        (X, Y, {"weights": np.zeros(4)}, "all zero"),
        (X, Y, {"weights": X}, "one value per row"),
        (X, Y, {"offset": X}, "offset has 2 columns, but y has 1"),
        (X, Y, {"time": ["01/02/2024"] * 4}, "year first"),
        (X, Y, {"columns": [2]}, "no column 2"),
        (X, Y, {"exclude": [0, 1]}, "no column of X is left"),
        (X, Y, {"missing": "zero"}, "missing must be one of"),
        (X, "y", {}, "no column names"),
        (X * 1j, Y, {}, "complex"),
        (X[:0], Y[:0], {}, "empty"),
        (X[..., None], Y, {}, "one or two dimensions"),
        ([[1, 2], [3]], [1, 2], {}, "differ in length"),
        (scipy.sparse.csr_array(X), Y, {"categorical": 0}, "sparse X takes no categorical"),
        (pd.DataFrame(X, columns=["a", "a"]), Y, {}, "repeats a column name"),
        (MIXED, "colur", {}, "did you mean 'colour'"),
        (MIXED, "y", {"columns": ["lift", "y"]}, "column 'y' is the target"),
        (X, [1, 1, 1, 1], {"classify": True}, "only one class"),
        (X, Y / 7, {"classify": True}, "looks continuous"),
        (X, [0.25, 0.5, 0.25, 0.5], {"classify": True}, 'text labels.*loss="binomial"'),
        (X, [0, 0.5, 1, 1], {"classify": True}, 'text labels.*loss="binomial"'),
        (X, [[1, 3], [2, 2], [1, 3], [3, 1]], {"classify": True}, '"binomial".*weights'),
        (X, [[1, 9], [2, 2], [0, 3], [3, 1]], {"classify": True}, '"binomial".*weights'),
        (NUMBERED, Y, {"exclude": [1]}, "column 1 is ambiguous.*'1' for the label, or '2' for"),
        (NUMBERED, Y, {"columns": [2]}, "column 2 is ambiguous"),
        (NUMBERED, Y, {"categorical": 1}, "column 1 is ambiguous"),
        (X, ["Ham", "spam", "ham", "spam"], {"classify": True}, "spell them alike"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_place(X, y, options, message):
    with pytest.raises(ValueError, match=message):
        prepare(X, y, **{"classify": False, **options})


@pytest.mark.parametrize(
    "column",
    [
        pa.array,
        lambda texts: pa.array(texts).dictionary_encode(),
        lambda texts: pl.Series(texts, dtype=pl.Categorical).to_arrow(),
        lambda texts: pd.Series(texts, dtype=object),
        lambda texts: pd.Series(texts, dtype="string"),
        lambda texts: pd.Series(texts, dtype="category"),
    ],
)
def test_a_gap_among_texts_is_a_level_of_its_own(column):
    texts = column(["a", "b", None, "c"] * 6)
    X = (pd.DataFrame if isinstance(texts, pd.Series) else pa.table)({"c": texts})
    y = np.tile([0, 1, 10, 2], 6)
    assert_allclose(jaxreg.sweep(X, y, lams=1e-6, cv=None).predict(X), y, atol=1e-5)


@pytest.mark.parametrize(
    ("table", "key", "left"),
    [
        (NUMBERED, "1", ("2", "3")),
        (NUMBERED, 0, ("2", "3")),  # no label
        (NUMBERED, 3, ("1", "2")),  # no position
        (pd.DataFrame(X), 1, ("0",)),  # both, and the same column
    ],
)
def test_an_integer_with_one_reading_names_a_column(table, key, left):
    assert encode(table, Y, exclude=[key])[0].names == left


@pytest.mark.parametrize(
    "labels", [["0.25", "0.5", "0.25", "0.5"], pd.Categorical([0.25, 0.5, 0.25, 0.5])]
)
def test_fractions_are_classes_as_text_or_categories(labels):
    assert prepare(X, labels, classify=True).y[:, 0].tolist() == [0, 1, 0, 1]


def test_counts_out_of_varying_trials_are_told_from_two_targets():
    random = np.random.default_rng(0)
    x, trials = random.normal(size=200), random.integers(1, 4, 200)
    successes = random.binomial(trials, 0.5)
    with pytest.raises(ValueError, match="successes and failures"):
        prepare(x, np.c_[successes, trials - successes], classify=True)
    for labels in (random.integers(3, size=(200, 2)), np.c_[x > 0, x <= 0].astype(int)):
        assert_array_equal(prepare(x, labels, classify=True).y, labels)


def test_a_categorical_in_a_dict_stays_one():
    assert encode({"c": pd.Categorical([1, 2, 30, 1])}, Y)[0].names == ("c=1", "c=2", "c=30")
