"""What is given per feature and has labels is matched by them."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg import GroupLasso

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(60, 3)), columns=["Hits", "Walks", "Years"])
Y = X.to_numpy() @ [1, -2, 0.5] + rng.normal(size=60)
TOWNS = X.assign(town=np.array(["Bern", "Chur", "Thun"])[np.arange(60) % 3])
INF = np.inf


def backwards(*values):
    return pd.Series(values, X.columns)[::-1]


def theta(X, **options):
    return jaxreg.sweep(X, Y, lams=30, cv=None, **options).model.theta


# Each option with labels, and the same by position.
CASES = [
    ("penalty_factors", backwards(1, 5, 0), [1, 5, 0]),
    ("penalty_factors", {"Years": 0, "Walks": INF}, [1, INF, 0]),
    ("penalty_factors", pd.Series([1, 5, 0]), [1, 5, 0]),
    ("bounds", (backwards(-INF, 0, -INF), {"Hits": 0.1}), ([-INF, 0, -INF], [0.1, INF, INF])),
    ("bounds", {"Walks": (0, None), "Hits": (None, 0.1)}, ([-INF, 0, -INF], [0.1, INF, INF])),
    ("bounds", pd.Series({"min": 0, "max": 0.3}), (0, 0.3)),
    ("penalty", GroupLasso(backwards("a", "a", "b")), GroupLasso([0, 0, 1])),
    ("penalty", GroupLasso({"Years": 0, "Walks": 0}), GroupLasso([0, 1, 1])),
]


@pytest.mark.parametrize(("option", "labelled", "listed"), CASES)
def test_sweep_and_estimator(option, labelled, listed):
    expected = theta(X.to_numpy(), **{option: listed})
    assert_allclose(theta(X, **{option: labelled}), expected, atol=1e-9)
    estimator = jaxreg.RegularizedRegressor(lams=30, cv=None, **{option: labelled})
    assert_allclose(estimator.fit(X, Y).coef_, expected[1:], atol=1e-9)


@pytest.mark.parametrize(("option", "labelled", "listed"), CASES[::3])
def test_solve(option, labelled, listed):
    expected = jaxreg.solve(X.to_numpy(), Y, 30, **{option: listed}).theta
    assert_allclose(jaxreg.solve(X, Y, 30, **{option: labelled}).theta, expected, atol=1e-5)


def test_a_factor_in_a_dict_can_be_traced():
    def cost(factor):
        return jaxreg.cost([0, 1, 2, 3], X, Y, 120, penalty_factors={"Years": factor})

    assert_allclose(jax.grad(cost)(1.0), 3**2, rtol=1e-6)


def test_a_labelled_theta():
    labelled = pd.Series({"Years": 3, "Hits": 1, "const": 4, "Walks": 2})
    expected = ((X.to_numpy() @ [1, 2, 3] + 4 - Y) ** 2).mean() / 2
    assert_allclose(jaxreg.cost(labelled, X, Y, 0), expected, rtol=1e-5)


def test_a_column_stands_for_its_levels_unless_one_is_named():
    factors = {"town=Chur": 0, "town": 9, "Hits": 2}
    expected = theta(TOWNS, penalty_factors=[2, 1, 1, 9, 0, 9])
    assert_array_equal(theta(TOWNS, penalty_factors=factors), expected)


def test_monomials_and_columns_that_are_left_out():
    options = {"columns": ["Years", "Hits"], "degree": 2}
    factors = {"Hits": 0, "Walks": 7, "Years*Hits": INF}
    expected = theta(X, penalty_factors=[1, 0, 1, INF, 1], **options)
    assert_array_equal(theta(X, penalty_factors=factors, **options), expected)


@pytest.mark.parametrize(
    ("table", "factors"),
    [
        (X.to_numpy(), {2: 0}),
        (X.to_numpy(), {"x2": 0}),
        (X.to_numpy(), pd.Series([1, 1, 0], X.columns)),
        (X.set_axis([2, 1, 0], axis=1), pd.Series([0, 1, 1])),
        (X.set_axis([1, 2, 3], axis=1), {3: 0}),
    ],
)
def test_columns_without_names_or_named_by_numbers(table, factors):
    assert_allclose(theta(table, penalty_factors=factors), theta(X, penalty_factors=[1, 1, 0]))


def test_tune():
    labelled = {"feature_groups": backwards("a", "a", "b"), "penalty_factors": {"Hits": 3}}
    listed = {"feature_groups": ["a", "a", "b"], "penalty_factors": [3, 1, 1]}
    ours, expected = (jaxreg.tune(X, Y, steps=3, **options) for options in (labelled, listed))
    assert_array_equal(ours.theta, expected.theta)
    with pytest.raises(ValueError, match="no value for the feature 'Years'"):
        jaxreg.tune(X, Y, feature_groups={"Hits": 0, "Walks": 1})


def test_compare_keeps_named_bounds_on_its_chosen_columns():
    comparison = jaxreg.compare(X, Y, columns=["Walks"], bounds={"Walks": (-1, 1), "Hits": (0, 1)})
    assert_allclose(comparison.fits["chosen columns"].coef, [-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty_factors": {"years": 0}}, "no feature; did you mean 'Years'"),
        ({"penalty_factors": pd.Series([0, 1, 1], [2, 0, 1])}, "names 2, which is no feature"),
        ({"penalty_factors": pd.Series([0, 1], ["Hits", "Hits"])}, "more than once"),
        ({"penalty_factors": {"Hits": "free"}}, "must be numbers"),
        ({"penalty_factors": {"Hits": 0}, "X": X.to_numpy()}, "X has no column names"),
        ({"bounds": {"Hits": 0, "Walks": 1}}, "a pair .* for 'Hits'"),
        ({"penalty": GroupLasso({"Hits": ["Walks", "Years"]})}, "one value for 'Hits'"),
        ({"penalty": GroupLasso({"Hits": 0}), "components": 2}, "components have no names"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        theta(**{"X": X} | options)
