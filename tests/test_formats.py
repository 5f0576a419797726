"""A table gives one model and one prediction, whichever library or file holds it."""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import jaxreg
from jaxreg.data import delimited
from jaxreg.selection.options import Options
from jaxreg.selection.reading import read_data

ROWS = 36
NAMES = [
    *("a", "A", "a_1", "two words", "größe", 'say "hi"', "x,y", "p;q|r", "NA", "7", "1.10"),
    *("year=2024", "line\nbreak", "select", "it's", "[0]", "true", "c0"),
]
GAP_LIKE = ["NA", "null", "nan", "N/A", "#N/A"]
ZURICH = ZoneInfo("Europe/Zurich")

# The values that a column draws from, and what the user declares it to be.
NUMBERS = {
    "float": [0.1, -2.5e-7, 3.0, 1234.567, 1e3],
    "integer": [0, 1, -7, 2024],
    "boolean": [True, False],
    "decimal": [Decimal("1.10"), Decimal("2.00"), Decimal("-0.25")],
}
TEXTS = {
    "words": ["red", "a,b", 'q"', '"', "two\nlines", "é", "a_b", "x;y", "007 a"],
    "gap words": [*GAP_LIKE, "BW", "None"],
    "codes": ["02134", "00501", "10001", "0"],
    "underscores": ["2024_01", "2024_02", "2_02401"],
}
DECLARED = {
    "versions": ["1.1", "1.10", "02", "2", "1e3", "1000"],
    "truth words": ["TRUE", "FALSE"],
    "small integers": [1, 2, 10],
    "long ids": [123456789012345678, 123456789012345679, 123456789012345680],
    "long decimals": [Decimal(10**21 + last) for last in range(3)],
    "fractions": [0.5, 0.1, 2.25],
    "flags": [True, False],
    "dates": [dt.date(2024, 1, day) for day in (1, 2, 31)],
    "times": [dt.datetime(2024, 1, 1, hour, 0, 0, 250 * hour) for hour in (0, 3, 23)],
    "zoned times": [dt.datetime(2024, month, 1, 12, tzinfo=ZURICH) for month in (1, 4, 7)],
}
KINDS = NUMBERS | TEXTS | DECLARED


def random_table(seed):
    random = np.random.default_rng(seed)
    kinds = np.roll(list(KINDS), -5 * seed)[:6].tolist()
    table, declared = {}, []
    for name, kind in zip(random.permutation(NAMES).tolist(), kinds, strict=False):
        values = KINDS[kind] + [None] * (random.random() < 0.5)
        table[name] = [values[row % len(values)] for row in random.permutation(ROWS)]
        declared += [name] * (kind in DECLARED)
    return table, declared, dict(zip(table, kinds, strict=True)), random.normal(size=ROWS)


def holders(table, folder):
    arrow = pa.table(table)
    pandas = arrow.to_pandas(integer_object_nulls=True)
    pandas.index = pd.Index(np.arange(len(pandas))[::-1] ** 2)
    polars = pl.from_arrow(arrow)
    pandas.to_csv(folder / "pandas.csv")
    pandas.to_csv(folder / "pandas.tsv.gz", sep="\t", index=False)
    pandas.rename_axis("row").to_parquet(folder / "pandas.parquet")
    polars.write_csv(folder / "polars.csv")
    polars.write_parquet(folder / "polars.parquet")
    pyarrow.csv.write_csv(arrow, folder / "arrow.csv")
    pyarrow.parquet.write_table(arrow, folder / "arrow.parquet")
    frames = {"dict": table, "pandas": pandas, "polars": polars, "arrow": arrow}
    frames |= {"batch": arrow.to_batches()[0], "indexed": pa.Table.from_pandas(pandas)}
    return frames | {path.name: path for path in sorted(folder.iterdir())}


def ridge_by_hand(table, kinds, y):
    """The predictions, from Python's own equality of the values."""
    columns = []
    for name, values in table.items():
        if kinds[name] in NUMBERS:
            numbers = np.array([np.nan if value is None else float(value) for value in values])
            columns.append(np.nan_to_num(numbers, nan=np.nanmean(numbers)))
        else:
            levels = list(dict.fromkeys(values))
            columns += [[v == level for v in values] for level in levels[len(levels) == 2 :]]
    X = np.array(columns, float).T
    return Ridge(alpha=1, solver="svd").fit(X, y).predict(X)


@pytest.mark.parametrize("seed", range(8))
def test_every_holder_gives_the_same_model_and_predictions(seed, tmp_path, monkeypatch):
    if seed % 4 == 1:  # a few rows at a time
        monkeypatch.setattr(delimited, "PIECE", 300)
        monkeypatch.setattr(delimited, "TOP_LINES", 4)
    if seed % 2:
        monkeypatch.setattr(delimited, "WIDE", 0)
    table, declared, kinds, y = random_table(seed)
    expected = ridge_by_hand(table, kinds, y)
    held = holders(table | {"y": y.tolist()}, tmp_path)
    options = {"categorical": declared, "missing": "mean", "standardize": False}
    models = {
        how: jaxreg.sweep(X, "y", lams=1, cv=None, **options).model for how, X in held.items()
    }
    for how, model in models.items():
        assert model.feature_names == models["dict"].feature_names, how
        assert_allclose(model.theta, models["dict"].theta, atol=1e-9, err_msg=how)
        assert_allclose(model.predict(table), expected, atol=1e-7, err_msg=how)
        assert_allclose(models["dict"].predict(held[how]), expected, atol=1e-7, err_msg=how)


@pytest.mark.parametrize(
    "labels",
    [
        ["1.1", "1.10", "02"],
        ["1.10", "1.2"],
        ["02134", "00501"],
        ["NA", "null", "EU"],
        ["2024_01", "2024_02"],
        ["1E3", "2E3"],
        [0, 1],
        [-1, 1],
        [True, False],
        [123456789012345678, 123456789012345679],
    ],
)
def test_class_labels_are_the_frames(labels, tmp_path):
    y = labels * 6
    for how, X in holders({"x": list(range(len(y))), "y": y}, tmp_path).items():
        data = read_data(X, "y", Options(loss="logistic"))
        assert repr(data.classes[data.y[:, 0].astype(int)].tolist()) == repr(y), how


def fit(X, y="y", **options):
    return jaxreg.sweep(X, y, lams=1e-8, cv=None, **options)


def test_namibia_is_no_gap(tmp_path):
    frame = pd.DataFrame({"country": ["NA", "BW", None] * 4, "y": [0, 20, 10] * 4})
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    for model in (fit(frame), fit(path)):
        assert model.feature_names == ("country=BW", "country=NA", "country=(gap)")
        for X in (frame, path):
            assert_allclose(model.predict(X), frame["y"], atol=1e-5)
    path.write_text("country\nNA\n")
    assert_allclose(fit(frame).predict(path), [0], atol=1e-5)


@pytest.mark.parametrize(
    ("content", "cells"),
    [
        ('"c","y"\n"NA",0\n"BW",20\nNA,10\n', ["NA", "BW", None]),  # R's write.csv
        ('"c","y"\n"ZA",0\n"BW",20\nNA,10\n"",10\n', ["ZA", "BW", None, None]),
        ("c,y\nZA,0\nBW,20\nNA,10\n", ["ZA", "BW", None]),  # readr's write_csv
        ('c,y\n"NA",0\nBW,20\nNA,10\n', ["NA", "BW", None]),
    ],
)
def test_the_gaps_of_r_are_gaps(content, cells, tmp_path):
    (path := tmp_path / "table.csv").write_text(content)
    y = [0, 20, 10, 10][: len(cells)]
    frame = {"c": cells, "y": y}
    assert fit(path).feature_names == fit(frame).feature_names
    assert_allclose(fit(frame).predict(path), y, atol=1e-5)
    assert_allclose(fit(path).predict(frame), y, atol=1e-5)


def test_a_lone_na_predicts_alike_although_the_file_cannot_tell_it_from_a_gap(tmp_path):
    frame = pd.DataFrame({"c": ["NA", "BW", "ZA"], "y": [0, 20, 10]})
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    assert_allclose(fit(path).predict(frame), frame["y"], atol=1e-5)
    assert_allclose(fit(frame).predict(path), frame["y"], atol=1e-5)


def test_a_class_named_na_has_two_ways_in(tmp_path):
    path, content = tmp_path / "table.csv", "x,y\n" + "1,NA\n2,EU\n3,EU\n2,NA\n1,AS\n" * 2
    path.write_text(content)
    options = {"loss": "logistic", "lams": 1, "cv": None}
    with pytest.raises(ValueError, match="If NA is a label, put it in quotes"):
        jaxreg.sweep(path, "y", **options)
    assert jaxreg.sweep(path, "y", missing="drop", **options).model.classes.tolist() == ["AS", "EU"]
    declared = jaxreg.sweep(path, "y", categorical="y", **options)
    path.write_text(content.replace("NA", '"NA"'))
    for model in (declared.model, jaxreg.sweep(path, "y", **options).model):
        assert model.classes.tolist() == ["AS", "EU", "NA"]


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        (["FALSE", "TRUE"], [False, True]),
        ([False, True], ["false", "TRUE"]),
        ([False, True], [0, 1]),
        (np.array([0.1, 0.7], np.float32), ["0.1", "0.7"]),
        (["0.1", "0.7"], np.array([0.1, 0.7], np.float32)),
        (["2024-01-01", "2024-01-02"], pd.date_range("2024-01-01", periods=2, unit="ns")),
        (["2024-01-01 13:00+01:00", "2024-01-02"], ["2024-01-01T12:00:00.000Z", "2024-01-02"]),
        ([dt.time(1), dt.time(2, 30)], ["01:00:00.000000000", "02:30:00.000"]),
        (pd.to_timedelta([1, 36], unit="h"), ["0 days 01:00:00", "1 days 12:00:00"]),
        (["a", None], np.array(["a", " "])),
        (["a\r\nb", "c"], ["a\nb", "c"]),
    ],
)
@pytest.mark.parametrize("unseen", ["error", "ignore"])
def test_a_level_matches_its_value_in_another_type(fitted, given, unseen):
    model = fit({"c": fitted, "y": [3, 8]}, categorical="c", unseen=unseen)
    assert_allclose(model.predict({"c": given}), [3, 8], atol=1e-5)


def test_a_category_of_truths_in_a_file_predicts_its_frame(tmp_path):
    (path := tmp_path / "table.csv").write_text("c,y\nFALSE,3\nTRUE,8\n")
    for options in ({}, {"categorical": "c"}):
        for X in (pd.read_csv(path), pd.read_csv(path, dtype=str)):
            assert_allclose(fit(path, **options).predict(X), [3, 8], atol=1e-5)


def test_a_number_never_chooses_between_two_spellings():
    model = fit({"c": ["1.1", "1.10", "2024_01"], "y": [1, 2, 3]}, categorical="c")
    with pytest.raises(ValueError, match=r"could be any of the levels '1\.1', '1\.10'"):
        model.predict({"c": [1.1]})
    with pytest.raises(ValueError, match="has not seen"):
        model.predict({"c": [202401]})


def test_a_files_categorical_column_may_be_given_by_position(tmp_path):
    (path := tmp_path / "table.csv").write_text("c,y\n1.1,3\n1.10,8\n2,5\n")
    assert fit(path, categorical=[0]).feature_names == ("c=1.1", "c=1.10", "c=2")


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "zip": np.repeat(["02", "NA", "a/b=c", None], 6),
            "x": random.normal(size=24),
            "year": np.tile(np.repeat([9, 10], 3), 4),
            "grade": pd.Categorical(random.choice([1, 2, 30], 24)),
            "y": random.normal(size=24),
        },
        index=pd.Index(random.permutation(24), name="id"),
    )


@pytest.mark.parametrize("partitions", [None, ["year"], ["zip", "year"], ["grade"]])
def test_parquet_gives_the_model_of_its_frame(frame, partitions, tmp_path):
    frame.to_parquet(path := tmp_path / "table.parquet", partition_cols=partitions)
    expected, model = (jaxreg.sweep(X, "y", lams=1, cv=None) for X in (frame, path))
    assert model.feature_names == expected.feature_names
    assert_allclose(model.model.theta, expected.model.theta, atol=1e-9)
    assert_allclose(np.sort(expected.predict(path)), np.sort(expected.predict(frame)))


def test_a_folder_that_polars_writes(tmp_path):
    frame = pl.DataFrame({"zip": ["02", "NA", None, "BW"], "x": [1, 2, 4, 0], "y": [1, 5, 2, 3]})
    frame.write_parquet(tmp_path / "table", partition_by="zip")
    assert fit(tmp_path / "table").feature_names == fit(frame).feature_names
    assert_allclose(fit(tmp_path / "table").predict(frame), frame["y"], atol=1e-5)


def test_an_index_is_a_feature_only_by_name(frame, tmp_path):
    frame.to_parquet(path := tmp_path / "table.parquet")
    model = fit(path, columns=["id", "x"])
    assert_allclose(model.coef, fit(frame.reset_index(), columns=["id", "x"]).coef)
    assert_allclose(model.predict(path), model.predict(frame.reset_index()))


def test_arrow_types_survive_parquet(tmp_path):
    table = pa.table({"c": pa.array([1, 2, 30]).dictionary_encode(), "y": [1, 5, 2]})
    table = table.append_column("wait", pa.array([1, 2, 4], pa.duration("s")))
    pyarrow.parquet.write_table(table, path := tmp_path / "table.parquet")
    with pytest.raises(ValueError, match="'wait' holds times"):
        fit(path)
    assert fit(path, exclude="wait").feature_names == ("c=1", "c=2", "c=30")
    versions = pl.Series(["1.1", "1.10", "2"], dtype=pl.Categorical)
    pl.DataFrame({"c": versions, "y": [1, 5, 2]}).write_parquet(path)
    assert fit(path).feature_names == ("c=1.1", "c=1.10", "c=2")


def test_the_parts_of_a_folder_must_agree(tmp_path):
    pd.DataFrame({"x": [1], "y": [1]}).to_parquet(tmp_path / "part-0.parquet")
    pd.DataFrame({"x": [1.5], "y": [2]}).to_parquet(tmp_path / "part-1.parquet")
    with pytest.raises(ValueError, match="differ in their columns"):
        fit(tmp_path)


def test_a_last_row_of_gaps_is_predicted_if_the_model_can(tmp_path):
    frame = pd.DataFrame({"x": [1, 3, None], "c": ["a", "b", None]})
    model = fit(frame, [1, 2, 4], missing="mean")
    for index in (True, False):
        frame.to_csv(tmp_path / "new.csv", index=index)
        assert_allclose(model.predict(tmp_path / "new.csv"), [1, 2, 4], atol=1e-5)


def test_names_with_outer_spaces_find_each_other(tmp_path):
    frame = pd.DataFrame({" a ": [1, 2, 4], "b": [0, 1, 0], "b ": [1, 1, 0], "y": [1, 3, 2]})
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    assert_allclose(fit(path).predict(frame), fit(frame).predict(path), atol=1e-5)


def test_quoted_text_alone_in_a_file_is_text(tmp_path):
    model = fit({"c": ["NA", "BW", None], "y": [0, 20, 10]})
    pyarrow.csv.write_csv(pa.table({"c": ["NA", None, "NA"]}), path := tmp_path / "new.csv")
    assert_allclose(model.predict(path), [0, 10, 0], atol=1e-5)


def test_blank_lines_at_the_end_are_no_rows(tmp_path):
    model = fit({"x": [1, 3, None]}, [1, 3, 2], missing="mean")
    (path := tmp_path / "new.csv").write_text('x\n1\n\n3\n""\n\n \n')
    assert_allclose(model.predict(path), [1, 2, 3, 2], atol=1e-5)


def test_a_model_without_names_finds_its_levels_in_a_file(tmp_path):
    model = fit(np.array(["1.1", "1.10", "02"]), [1, 5, 2], categorical=0)
    (path := tmp_path / "new.csv").write_text("version\n1.10\n1.1\n")
    assert_allclose(model.predict(path), [5, 1], atol=1e-5)


def test_a_copied_feature_still_shows_the_decimal_mark(tmp_path):
    model = fit({"a": [1, 2, 4], "b": [0, 1, 0]}, [1, 3, 4]).model
    (path := tmp_path / "new.tsv").write_text("a\tb\n1.250\t2,5\n")
    assert_allclose(model.predict(model.features.open(path, keep=["b"])), [1252.5])


def test_estimators_keep_the_names_of_batches_and_records():
    frame = pd.DataFrame({"a": [1, 2, 4, 3], "c": list("uvuv")})
    estimator = jaxreg.RegularizedRegressor(lams=1e-8, cv=None)
    for X in (pa.record_batch(frame), frame.to_records(index=False)):
        assert estimator.fit(X, [1, 3, 4, 4]).model_.feature_names == ("a", "c=v")
        assert_allclose(estimator.predict(X), [1, 3, 4, 4], atol=1e-5)
