"""Files in the forms that people save give the values of a clean one, or name what is wrong."""

import bz2
import csv
import gzip
import lzma
import os
import tempfile
import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxreg.data import delimited, header
from jaxreg.data.drafts import draft_of
from jaxreg.data.files import read_file
from jaxreg.data.notation import Use

CLEAN = "area,town,price\n1234.5,Zürich,10\n-0.25,St Gallen,2000\n,NA,30\n"
VALUES = {"area": [1234.5, -0.25, None], "town": ["Zürich", "St Gallen", None]}
VALUES["price"] = [10, 2000, 30]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t").replace("2000", "2.000"),
    "thousands points": EUROPEAN.replace("1234", "1.234").replace("2000", "2.000"),
    "thousands spaces": EUROPEAN.replace("1234", "1\N{NARROW NO-BREAK SPACE}234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("2000", '"2,000"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "Windows": "\N{BYTE ORDER MARK}" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r", 2).rstrip(),
    "title": "price\nExported,today\n\nHouses,,\n" + CLEAN,
    "title and decimal commas": "Houses, flats\n\n" + EUROPEAN,
    "empty rows": CLEAN.replace("10\n", "10\n\n  \n,,\n") + ",,\n\n",
    "header case": CLEAN.replace("area,town,price", "AREA ,Town, Price"),
    "spaces": CLEAN.replace(",", ", ").replace("St ", "St\N{NO-BREAK SPACE}"),
    "split accents": unicodedata.normalize("NFD", CLEAN),
    "all in quotes": "".join(f'"{line}"\n'.replace(",", '","') for line in CLEAN.splitlines()),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "row index": "".join(f"{i or ''},{line}" for i, line in enumerate(CLEAN.splitlines(True))),
}


def values(path, **options):
    frame = read_file(path, **options)
    columns = map(frame.column, range(frame.shape[1]))
    cells = (zip(column.values.tolist(), column.gaps, strict=True) for column in columns)
    return {
        name: [None if gap else value for value, gap in column]
        for name, column in zip(frame.names, cells, strict=True)
    }


@pytest.fixture(params=["DuckDB", "Python"])
def read(request, tmp_path, monkeypatch):
    if request.param == "Python":
        monkeypatch.setattr(delimited, "WIDE", 0)

    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return values(path, **options)

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_values(read, form):
    assert read(FORMS[form], wanted=list(VALUES)) == VALUES


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(read, encoding):
    with pytest.raises(ValueError, match="encoding="):
        read(CLEAN.encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding) == VALUES


def test_parquet_in_a_folder_whose_name_looks_like_a_pattern(tmp_path):
    path = tmp_path / "year=2024" / "it's [1].PARQUET"
    path.parent.mkdir()
    pd.DataFrame(VALUES, index=[7, 3, 4]).to_parquet(path)
    assert values(path) == VALUES


def test_parquet_names_may_differ_in_case_alone(tmp_path):
    table = {"X": [1], "x": [2], "z_1": [3]}
    pd.DataFrame(table).to_parquet(tmp_path / "table.parquet")
    assert values(tmp_path / "table.parquet", wanted=["x"]) == table


def test_an_ambiguous_mark_is_never_guessed(read):
    content = "a;b\n1.250;1\n2.500;2\n"
    with pytest.raises(ValueError, match=r"column 'a' holds 1\.250.*decimal="):
        read(content)
    assert read(content, decimal="point")["a"] == [1.25, 2.5]
    assert read(content, decimal="comma")["a"] == [1250, 2500]
    assert read(content.replace(";", ","))["a"] == [1.25, 2.5]


def test_a_late_word_makes_its_column_text(read):
    table = read("a,b\n" + "1.5,2\n" * 100 + "oops,3\n")
    assert (table["a"][-2:], table["b"][-2:]) == (["1.5", "oops"], [2, 3])


@pytest.mark.parametrize("piece", [2**24, 100])
@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("202312", "2024_01", ["202312", "2024_01"]),
        ("10", "07", ["10", "07"]),
        ("1.5", "true", ["1.5", "true"]),
        ("NA", "BW", [None, "BW"]),
        ("", "true", [None, True]),
        ("1.5", "-nan", [1.5, None]),
        ("2.5", '"1,234.5"', [2.5, 1234.5]),
    ],
)
def test_a_cell_means_the_same_wherever_it_stands(read, monkeypatch, piece, early, late, expected):
    monkeypatch.setattr(delimited, "PIECE", piece)
    rows = [f"{early},1\n"] * 200 + [f"{late},1\n"]
    assert read("a,b\n" + "".join(rows))["a"][-2:] == expected
    assert read("a,b\n" + "".join(rows[::-1]))["a"][1::-1] == expected


@pytest.mark.parametrize("piece", [2**24, 100])
def test_a_late_number_settles_the_decimal_mark(read, monkeypatch, piece):
    monkeypatch.setattr(delimited, "PIECE", piece)
    early = "a;b\n" + "1;2\n" * 100
    assert read(early + "1.250;2,5\n")["a"][-1] == 1250
    assert read(early + "1.250;2.5\n")["a"][-1] == 1.25
    assert read(early + "1,250;2.5\n")["a"][-1] == 1250
    for cell in ("1.250", "1,250"):
        with pytest.raises(ValueError, match="whose mark may separate"):
            read(early + f"{cell};2\n")
    assert read("a;b\n" + "1;2,5\n" * 100 + "1.250;3\n")["a"][-1] == 1250


def test_gap_words_alone_are_text_unless_a_number_follows(read):
    content = "a,b\n" + "NA,1\nnull,2\n,3\n" * 30
    assert read(content)["a"][:3] == ["NA", "null", None]
    assert read(content + "1.5,4\n")["a"][-4:] == [None, None, None, 1.5]


def test_many_padded_numbers_are_numbers(read):
    assert read("day\n" + "".join(f"{day:02}\n" for day in range(1, 32)))["day"] == [*range(1, 32)]


def test_a_wide_file_is_read_up_to_its_limit(tmp_path, monkeypatch):
    numbers = np.random.default_rng(0).normal(size=(3, 7000))
    numbers[1, 5] = np.nan
    pd.DataFrame(numbers).add_prefix("gene").to_csv(path := tmp_path / "wide.csv")
    assert_array_equal(read_file(path).numbers(range(7000)), numbers)
    monkeypatch.setattr(header, "MAX_COLUMNS", 6999)
    with pytest.raises(ValueError, match="7,001 columns, and the limit is 6,999"):
        read_file(path)


@pytest.mark.parametrize("before", [0, 100])
def test_a_line_of_megabytes(read, before):
    limit, long = csv.field_size_limit(), "word " * 600_000 + "end"
    assert read("a,b\n" + "x,1\n" * before + f"{long},2\n")["a"][-1] == long
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_compressed_file_is_read_whole_or_not_at_all(tmp_path, suffix, module):
    path, packed = tmp_path / f"table.csv.{suffix}", module.compress(CLEAN.encode())
    path.write_bytes(packed)
    assert values(path) == VALUES
    path.write_bytes(packed[:-9])
    with pytest.raises(ValueError, match=r"cannot read .*ended before"):
        read_file(path)


def test_the_temporary_folders_name_means_nothing(read, tmp_path, monkeypatch):
    (folder := tmp_path / "year=2024" / "[1]").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    assert read(CLEAN) == VALUES


def test_text_columns_stay_as_written(read):
    table = read(
        "zip,version,ok\n01234,1.10,TRUE\n99,1.1,false\n",
        uses=dict.fromkeys(["zip", "version"], Use.LEVELS),
    )
    assert table == {"zip": ["01234", "99"], "version": ["1.10", "1.1"], "ok": [True, False]}


def test_a_label_that_repeats_the_targets_name_is_no_header(read):
    assert read(",x,spam\n0,1,spam\n1,2,ham\n", wanted=["spam"])["spam"] == ["spam", "ham"]


def test_an_empty_row_keeps_its_place_among_rows_to_predict(read):
    assert read("a,b\n1,2\n,\n3,4\n,\n", to_predict=True)["a"] == [1, None, 3]
    assert read('a\n1\n""\n3\n\n', to_predict=True)["a"] == [1, None, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("1,2\n3,4\n", "line 1 holds numbers"),
        ("a,a\n1,2\n", "2 columns named 'a'"),
        ("a,,c\n1,2,3\n", "column 2 has no name"),
        ("Title\na,b,c\n1,2,3\n\n4,5\n", "line 5 does not have the 3 fields"),
        ("a,b\n1,2\n3,4,5\n", "line 3 does not have the 2 fields"),
        ('a,b\n1,"x\n2,y\n', "line 2 has a quote"),
        ("a,b\n" + "x,2.5\n" * 6 + "Total,15\n", "totals"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")

    def write_half():
        with draft_of(path) as draft:
            draft.write_text("ne")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert {file: file.read_text() for file in tmp_path.iterdir()} == {path: "old"}


@pytest.mark.skipif(os.name != "posix", reason="checks POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o440])
def test_writing_over_a_file_keeps_its_mode_and_its_links(tmp_path, mode):
    path, link = tmp_path / "out.csv", tmp_path / "link.csv"
    path.write_text("old")
    path.chmod(mode)
    os.utime(path, (0, 0))
    link.symlink_to(path)
    with draft_of(link) as draft:
        draft.write_text("new")
    assert (link.is_symlink(), path.read_text()) == (True, "new")
    assert path.stat().st_mode & 0o777 == mode
    assert path.stat().st_mtime > 0
