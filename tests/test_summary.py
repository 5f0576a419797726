"""Printed summaries, diagnoses and tables."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes

import jaxreg

X, Y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
HOSTILE = ["<b>", "$x$", "[red]", 'a"b', "=1+1", "a&amp;b"]


def cells(result, name):
    """The words after `name` on the line of the printout that starts with it."""
    line = next(line for line in str(result).splitlines() if line.startswith(name + " "))
    return line.removeprefix(name).split()


def wave(m, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, m)
    return x, np.sin(3 * x) + 0.2 * rng.normal(size=m)


def test_summary_gives_lam_errors_and_coefficients():
    test = np.arange(len(Y)) % 4 == 0
    fit = jaxreg.sweep(X, Y, test=test)
    squares = ((fit.predict(X[test]) - Y[test]) ** 2).mean()
    baseline = ((Y[~test].mean() - Y[test]) ** 2).mean()
    assert f"λ = {fit.best_lam:.4g}" in str(fit)
    assert "331 fitted, 111 for the test" in str(fit)
    assert cells(fit, "test")[:2] == [f"{squares**0.5:.4g}", f"({baseline**0.5:.4g})"]
    bmi = fit.coef[2]
    assert cells(fit, "bmi") == [f"{bmi:.4g}", f"{bmi * X.bmi[~test].std(ddof=0):.4g}"]


def test_summary_counts_dropped_rows():
    assert "3 dropped" in str(jaxreg.sweep(X, Y.where(Y.index > 2), missing="drop"))


def test_long_summaries_keep_the_largest_standardised_coefficients():
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(100, 30))
    y = 5 * wide[:, 29] + wide[:, 0]
    wide[:, 29] *= 1e6
    fit = jaxreg.sweep(wide, y)
    names = [line.split()[0] for line in str(fit).splitlines() if line.startswith("x")]
    assert (len(names), names[:2]) == (20, ["x29", "x0"])
    assert "20 largest of 30" in str(fit)
    assert all(cells(fit.summary(limit=None), f"x{j}") for j in range(30))
    with pytest.raises(ValueError, match="limit must be"):
        fit.summary(limit=-1)


def test_each_target_has_a_row_and_a_sweep_of_its_own():
    lams = np.geomspace(1e4, 1e-2, 20)
    fit = jaxreg.sweep(X, ["bmi", "s1"], lams=lams, test=0.2, inference=True)
    alone = jaxreg.sweep(X.drop(columns="bmi"), "s1", lams=lams, test=0.2, inference=True)
    assert cells(fit, "s1")[0] == f"{alone.best_lam:.4g}"
    assert str(fit.for_target("s1")) == str(fit.for_target(1)) == str(alone)
    assert_allclose(fit.for_target("s1").standard_errors, alone.standard_errors)
    assert f"s1: {alone.diagnosis.splitlines()[0]}" in fit.diagnosis
    with pytest.raises(ValueError, match="no target 'age' among 'bmi', 's1'"):
        fit.for_target("age")


def test_names_stay_text_in_a_notebook():
    fit = jaxreg.sweep(X.iloc[:, :6].set_axis(HOSTILE, axis=1), Y)
    for result in (fit, fit.model):
        page = ElementTree.fromstring(result._repr_html_().replace("<br>", "<br/>"))
        assert set(HOSTILE) <= {cell.text for cell in page.iter("th")}
        assert "mathjax_ignore" in page.get("class")
        assert all(cells(result, name) for name in HOSTILE)


def test_labels_stay_text_in_a_notebook():
    fit = jaxreg.sweep(X, np.where(Y > 140, "<i>", "<b>"), loss="logistic", lams=1, cv=None)
    assert "log-odds of '<i>'" in str(fit)
    assert "<i>" not in fit._repr_html_()


def test_control_characters_do_not_reach_the_terminal():
    text = str(jaxreg.sweep({"a\x1b[2J\nb": X.bmi}, Y))
    assert r"a\x1b[2J\nb" in text
    assert "\x1b" not in text


def test_diagnosis_finds_both_sides_in_any_grid_order():
    x, y = wave(30)
    fit = jaxreg.sweep(x, y, degree=15, lams=[0.01, 1e4, 0])
    train, held_out = np.sqrt(2 * fit.train_loss), np.sqrt(2 * fit.cv_loss)
    overfits, underfits = fit.diagnosis.splitlines()
    assert overfits.startswith(f"Overfits for λ ≤ 0: at 0, RMSE is {train[2]:.4g} in training")
    assert underfits.startswith("Underfits for λ ≥ 10000:")
    assert underfits.endswith(f"{held_out[1]:.4g} in validation.")


def test_one_lam_is_judged_by_its_own_errors():
    assert jaxreg.sweep(*wave(30), degree=15, lams=0).diagnosis.startswith("Overfits: at λ = 0")
    assert jaxreg.sweep(*wave(300), degree=5, lams=0).diagnosis.startswith("Fits well")


def test_diagnosis_says_what_it_cannot_see():
    x, y = wave(300)
    assert "No λ of this grid clearly overfits" in jaxreg.sweep(x, y, degree=3).diagnosis
    assert "grid's smallest" in jaxreg.sweep(x, y, lams=[1000, 100]).diagnosis
    assert "gains under 1%" in jaxreg.sweep(x, wave(300, seed=1)[1]).diagnosis
    assert "grid's largest" in jaxreg.sweep(*wave(30), degree=15, lams=[0, 1e-6]).diagnosis
    assert "No rows were held out" in jaxreg.sweep(x, y, cv=None).diagnosis


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_tables(backend):
    fit = jaxreg.sweep(X, Y, lams=[100, 1])
    coefficients = fit.to_frame(backend=backend)
    assert type(coefficients).__module__.startswith(backend)
    assert np.asarray(coefficients["feature"]).tolist() == ["(bias)", *X.columns]
    assert_array_equal(coefficients["coef"], fit.model.theta)
    assert_allclose(np.asarray(coefficients["standardized"])[1:], fit.coef * X.std(ddof=0))
    path = fit.to_frame("path", backend=backend)
    assert_array_equal(path["cv_loss"], fit.cv_loss)
    assert_array_equal(path["nonzero"], [10, 10])


def test_tables_label_every_target():
    fit = jaxreg.sweep(X, ["bmi", "s1"], lams=[100, 1])
    coefs = fit.to_frame("coefficient_path").set_index(["lam", "feature", "target"])
    assert coefs.loc[(1, "sex", "s1"), "coef"] == fit.coefs[1, 1, 1]
    path = fit.to_frame("path").set_index(["lam", "target"])
    assert path.loc[(100, "s1"), "cv_loss"] == fit.cv_loss[0, 1]
    with pytest.raises(ValueError, match="table must be one of"):
        fit.to_frame("paths")


def test_tables_label_every_class():
    fit = jaxreg.sweep(X, pd.cut(Y, 3, labels=["low", "mid", "top"]), loss="logistic", lams=1)
    coefs = fit.to_frame().set_index(["feature", "class"])
    assert coefs.loc[("bmi", "top"), "coef"] == fit.coef[2, 2]
    assert cells(fit, "feature") == ["low", "mid", "top"]


def test_a_sweep_survives_pickle():
    fit = jaxreg.sweep(X, Y, inference=True)
    copy = pickle.loads(pickle.dumps(fit))
    assert str(copy) == str(fit)
    assert_array_equal(copy.standard_errors, fit.standard_errors)


def test_a_score_does_not_hide_overfitting():
    rng = np.random.default_rng(0)
    noise, y = rng.normal(size=(100, 60)), rng.random(100) < 0.5
    fit = jaxreg.sweep(noise, y, loss="logistic", score="auc", lams=np.geomspace(1e4, 0.01, 13))
    limit = float(fit.diagnosis.removeprefix("Overfits for λ ≤ ").split(":")[0])
    assert limit >= fit.lams[fit.cv_loss > 1.2 * np.log(2)].max()


def test_auc_does_not_hide_underfitting():
    fit = jaxreg.sweep(X[["bmi"]], Y > 140, loss="logistic", score="auc", lams=[1e6, 1])
    assert "Underfits for λ ≥ 1000000" in fit.diagnosis
    assert "The λ that AUC chose underfits" in fit.diagnosis


def test_a_grid_that_overfits_throughout_says_so():
    rng = np.random.default_rng(0)
    fit = jaxreg.sweep(rng.normal(size=(40, 45)), rng.normal(size=40), lams=[1e-6, 1e-7])
    assert fit.diagnosis.startswith("Overfits, but no λ of this grid validates clearly better")
    assert "worse than the bias alone" in fit.diagnosis


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_the_true_model_of_a_random_outcome_does_not_underfit(loss):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    y = rng.poisson(np.exp(x / 2)) if loss == "poisson" else 1.5 * x > rng.logistic(size=1000)
    assert jaxreg.sweep(x, y, loss=loss, lams=1).diagnosis.startswith("Generalises")


def test_a_line_underfits_classes_that_need_a_curve():
    x = np.linspace(-1, 1, 1000)
    assert jaxreg.sweep(x, abs(x) > 0.5, loss="logistic", lams=1).diagnosis.startswith("Underfits")
