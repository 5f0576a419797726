"""The saved file."""

import json
import zipfile
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import jaxreg

VERSION_1 = Path(__file__).with_name("model_version_1.npz")
rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "größe": np.where(rng.random(60) < 0.1, np.nan, rng.normal(size=60)),
        'a"b': rng.choice(np.array(["red", "<b>", None]), 60),
        "exposure": rng.normal(size=60) / 3,
        "y": rng.normal(size=60),
        "count": rng.poisson(2, 60),
        "label": rng.choice(["é", "b", "c"], 60),
        "flag": rng.random(60) < 0.5,
    }
)


def rewritten(path, header=None, **arrays):
    with np.load(VERSION_1) as archive:
        arrays = dict(archive) | arrays
    arrays["header"] = json.dumps(json.loads(arrays["header"].item()) | (header or {}))
    np.savez(path, **arrays)
    return path


@pytest.mark.parametrize(
    ("y", "options"),
    [
        ("y", {"degree": 2}),
        (["y", "count"], {"components": 2}),
        ("count", {"loss": "poisson", "offset": "exposure"}),
        ("label", {"loss": "logistic"}),
        ("flag", {"loss": "logistic"}),
    ],
)
def test_a_loaded_model_is_the_saved_one(tmp_path, y, options):
    fit = jaxreg.sweep(TABLE, y, columns=["größe", 'a"b'], missing="mean", lams=[9, 1], **options)
    fit.save(tmp_path / "model")
    loaded = jaxreg.load(tmp_path / "model")
    assert_array_equal(loaded.predict(TABLE.iloc[:, ::-1]), fit.predict(TABLE), strict=True)
    assert str(loaded) == str(fit.model)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_file_of_version_1_still_predicts():
    model = jaxreg.load(VERSION_1)
    rows = {"colour": ["red", "blue"], "size": [2.0, np.nan], "shift": [0.5, 0.0]}
    # The bias, size (whose mean is 3), colour=red, size² and size × red, then the offset.
    eta = np.array([-1 + 0.5 * 2 + 2 - 0.25 * 4 + 0.125 * 2 + 0.5, -1 + 0.5 * 3 - 0.25 * 9])
    assert_allclose(model.predict_proba(rows)[:, 1], expit(eta))
    assert model.predict(rows).tolist() == ["yes", "no"]


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    path = rewritten(tmp_path / "new.npz", {"version": 2, "features": "of a new kind"})
    with pytest.raises(ValueError, match=r"new\.npz has format version 2.*upgrade"):
        jaxreg.load(path)


def test_no_damage_goes_unnoticed(tmp_path):
    content, path = VERSION_1.read_bytes(), tmp_path / "damaged.npz"
    original = jaxreg.load(VERSION_1)
    for position in range(len(content)):
        flipped = bytearray(content)
        flipped[position] ^= 0xFF
        path.write_bytes(flipped)
        try:
            model = jaxreg.load(path)
        except ValueError:
            continue
        # Some bytes, such as dates, mean nothing to the model.
        assert str(model) == str(original)
        assert_array_equal(model.theta, original.theta)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_text("a,b\n1,2\n"),
        lambda path: path.write_bytes(VERSION_1.read_bytes()[:-40]),
        lambda path: zipfile.ZipFile(path, "w").close(),
        lambda path: np.savez(path, theta=np.ones(3)),
        lambda path: rewritten(path, theta=np.ones(3)),
        lambda path: rewritten(path, theta=np.full(5, np.nan)),
        lambda path: rewritten(path, {"link": "probit"}),
        lambda path: rewritten(path, classes=np.array(["no", "yes"], dtype=object)),  # pickled
    ],
)
def test_other_files_are_refused(tmp_path, write):
    write(tmp_path / "other.npz")
    with pytest.raises(ValueError, match=r"other\.npz is damaged, or is not a saved jaxreg model"):
        jaxreg.load(tmp_path / "other.npz")


def test_a_failed_save_keeps_the_old_file(tmp_path):
    model, path = jaxreg.load(VERSION_1), tmp_path / "model.npz"
    model.save(path)
    content = path.read_bytes()
    with pytest.raises(ValueError, match="labels of type date"):
        replace(model, classes=np.array([date(2020, 1, 1), date(2021, 1, 1)])).save(path)
    with pytest.raises(ValueError, match="inhomogeneous"):  # fails halfway through the archive
        replace(model, lam=[1, [2, 3]]).save(path)
    with pytest.raises(ValueError, match="folder that exists"):
        model.save(tmp_path / "absent" / "model.npz")
    assert path.read_bytes() == content
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("saved", "given"),
    [
        (
            ["2024-01-01T00:00:00.000000", "2024-01-02T00:00:00.000000"],
            np.array([19723, 19724], "M8[D]"),
        ),
        (
            ["3600000000 microsecon", "129600000000 microsec"],
            np.array([3600e6, 129600e6], int).astype("m8[us]"),
        ),
        (["", "red"], np.array(["", "red"])),
        (["red", None], ["red", "NA"]),
    ],
)
def test_levels_as_version_1_spelt_them_still_match(saved, given):
    model = jaxreg.load(VERSION_1)
    (index,) = model.features.levels
    respelt = replace(model, features=replace(model.features, levels={index: tuple(saved)}))
    rows = {"size": [2.0, 2.0], "shift": [0.0, 0.0]}
    assert_array_equal(
        respelt.predict_proba(rows | {"colour": given}),
        model.predict_proba(rows | {"colour": ["blue", "red"]}),
    )
