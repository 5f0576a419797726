"""The survey's draw, and the measure of accuracy that it judges both libraries by."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import issparse
from sklearn.linear_model import enet_path

from benchmarks.accuracy import violation
from benchmarks.problem import FOLDS, Fits
from benchmarks.survey import problems
from benchmarks.survey.draw import KINDS, SHAPES


@pytest.fixture(scope="module")
def one_of_each_kind():
    return dict(zip(KINDS, problems(0, [0, 1, 2, 3, 24]), strict=True))


def test_a_problem_depends_on_its_seed_and_number_alone(one_of_each_kind):
    wide, (again,), (other,) = one_of_each_kind["wide"], problems(0, [2]), problems(1, [2])
    assert_array_equal(again.X, wide.X)
    assert_array_equal(again.y, wide.y)
    assert other.source != wide.source


@pytest.mark.parametrize("kind", KINDS)
def test_problems_are_of_their_kind_and_can_be_fitted(one_of_each_kind, kind):
    drawn = one_of_each_kind[kind]
    problem, (rows, columns) = drawn.problem, SHAPES[kind]
    assert issparse(drawn.X) == (kind == "sparse")
    X = drawn.X.toarray() if kind == "sparse" else drawn.X
    assert rows[0] <= len(X) + len(problem.test[1]) <= rows[1]
    assert columns[0] <= X.shape[1] <= columns[1]
    assert (X.std(axis=0) > 0).all()
    assert (np.diff(problem.lams) < 0).all()
    assert (problem.Y.shape[-1] > 2) == (kind == "many-class")
    for fold in range(FOLDS):
        assert (problem.Y[problem.folds != fold].std(axis=0) > 0).all()


def test_the_violation_tells_an_elastic_nets_solution_from_a_near_miss():
    (drawn,) = problems(0, [10])
    assert drawn.problem.loss == "squared"
    problem = replace(drawn.problem, penalty="net", net_ratio=0.3)
    means, level = problem.X.mean(axis=0), problem.y.mean()
    alphas, coefs, _ = enet_path(
        problem.X - means, problem.y - level, l1_ratio=0.3, alphas=problem.alphas, tol=1e-12
    )
    lams, intercepts = problem.lams_of(alphas), level - means @ coefs
    assert violation(problem, Fits(lams, intercepts, coefs.T)) < 1e-8
    assert violation(problem, Fits(1.01 * lams, intercepts, coefs.T)) > 1e-3
