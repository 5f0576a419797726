"""What the pictures draw. Each is rendered, so that a layout or typesetting fault shows."""

import io
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import jaxreg

rng = np.random.default_rng(0)
x = rng.uniform(-1, 1, 30)
y = np.sin(3 * x) + 0.2 * rng.normal(size=30)
LAMS = np.array([0, 1e-6, 1e-4, 1e-2, 1, 100, 1e4])


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def fit():
    return jaxreg.sweep(x, y, degree=15, lams=LAMS[::-1])


def drawn_text(ax):
    """The strings in the rendered picture. Typeset mathematics would be cut into glyphs."""
    svg = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    return re.findall(r">([^<>]+)</text>", svg.getvalue())


def line(ax, label):
    return next(line for line in ax.lines if line.get_label().startswith(label))


def test_errors_against_lam(fit, ax):
    assert fit.plot(ax=ax) is ax
    assert_allclose(line(ax, "training").get_xydata().T, [LAMS, np.sqrt(2 * fit.train_loss[::-1])])
    bars = np.array(ax.containers[0][2][0].get_segments())
    assert_allclose(bars[:, 1, 1], np.sqrt(2 * (fit.cv_loss + fit.cv_se))[::-1])
    assert line(ax, "chosen").get_xdata()[0] == fit.best_lam
    assert {"overfits", "underfits", "RMSE"} <= set(drawn_text(ax))
    assert ax.get_xlim()[0] <= 0


def test_a_score_is_drawn_with_its_own_error_bars(ax):
    fit = jaxreg.sweep(x, y, degree=5, lams=LAMS, score="mae")
    bars = np.array(fit.plot(ax=ax).containers[0][2][0].get_segments())
    assert_allclose(bars[:, :, 1].T, [fit.cv_score - fit.cv_se, fit.cv_score + fit.cv_se])


@pytest.mark.parametrize(
    ("target", "options"),
    [
        (y, {"cv": None}),
        (y, {"lams": 0}),
        (y, {"lams": 1}),
        (y, {"lams": [1e8, 1e9], "penalty": "l1"}),
        (np.ones(30), {}),
        (y[:, None], {}),
        (np.column_stack([y, np.ones(30)]), {}),
        (rng.normal(size=(30, 12)), {}),
    ],
)
def test_unusual_sweeps_draw_on_a_new_figure(target, options):
    plt.switch_backend("agg")
    fit = jaxreg.sweep(x, target, **options)
    for ax in (fit.plot(), fit.plot_path()):
        assert "λ" in drawn_text(ax)
        plt.close(ax.figure)


def test_paths_are_standardised_and_named_as_text(ax):
    names = ["$x$", "[red]", "_hidden", "=1+1", r"$\oops{$"]
    columns = rng.normal(size=(5, 30)) * 10
    fit = jaxreg.sweep(dict(zip(names, columns, strict=True)), columns[0] + y, lams=LAMS)
    assert set(names) <= set(drawn_text(fit.plot_path(ax=ax)))
    legend = ax.get_legend()
    color = legend.legend_handles[0].get_color()
    top = next(line for line in ax.lines if line.get_color() == color)
    assert legend.texts[0].get_text() == r"\$x\$"
    assert_allclose(top.get_ydata(), fit.coefs[:, 0] * columns[0].std())


def test_only_ten_paths_are_named(fit, ax):
    assert "10 largest of 15" in drawn_text(fit.plot_path(ax=ax))
    assert len(ax.collections[0].get_segments()) == 5


def test_fitted_curve(ax):
    table = {"other": -x, "$x$": x, "$y$": y}
    fit = jaxreg.sweep(table, "$y$", columns=["$x$"], degree=3, lams=[0, 100])
    grid, curve = line(fit.plot_curve(table, "$y$", lam=0, ax=ax), "λ = 0").get_data()
    assert_allclose(curve, np.polyval(np.polyfit(x, y, 3), grid))
    assert {"$x$", "$y$"} <= set(drawn_text(ax))
    with pytest.raises(ValueError, match="one numeric column"):
        jaxreg.sweep(table, "$y$").plot_curve(table, "$y$")


def test_classes(ax):
    labels = np.array(["$a$", "b", "c"])[np.digitize(y, [-0.5, 0.5])]
    fit = jaxreg.sweep(x, labels, loss="logistic", lams=[1, 10], cv=None)
    grid, probability = fit.plot_curve(x, labels, ax=ax).lines[2].get_data()
    assert_allclose(probability, fit.predict_proba(grid)[:, 2])
    assert "$a$" in drawn_text(ax)
    ax.clear()
    path = fit.plot_path(label="c", ax=ax).lines[1].get_ydata()
    assert_allclose(path, fit.coefs[:, 0, 2] * x.std())
    with pytest.raises(ValueError, match="not 'd'"):
        fit.plot_path(label="d")


def test_comparison(ax):
    comparison = jaxreg.compare(x, y, degree=5, test=0.2)
    comparison.plot(ax=ax)
    expected = [np.sqrt(2 * fit.test_loss) for fit in comparison.fits.values()]
    assert_allclose(ax.containers[2][0].get_xdata().astype(float), expected)
    assert set(comparison.methods) <= set(drawn_text(ax))


def test_learning_curve(ax):
    curve = jaxreg.learning_curve(x, y, degree=5)
    drawn = line(curve.plot(ax=ax), "training").get_xydata().T
    assert_allclose(drawn, [curve.sizes, np.sqrt(2 * curve.train_loss)])
    assert "bias only" in drawn_text(ax)


def test_costs(fit, ax):
    solution = jaxreg.gradient_descent(x[:, None], y, 1.0, steps=50)
    assert_allclose(jaxreg.plot_costs(solution, ax=ax).lines[0].get_ydata(), solution.costs)
    assert "cost J" in drawn_text(ax)
    with pytest.raises(ValueError, match="a result of gradient_descent"):
        jaxreg.plot_costs(fit)
