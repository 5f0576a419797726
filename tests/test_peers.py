"""Agreement with independent solvers: scikit-learn, statsmodels and SciPy."""

import numpy as np
import pytest
import statsmodels.api as sm
from families import FAMILIES
from numpy.testing import assert_allclose
from oracle import LOSSES, make, thetas
from scipy import optimize, special
from sklearn import linear_model

import jaxreg

LAMS = np.array([30.0, 3])


def path(X, y, loss="squared", lams=LAMS, **options):
    options = {"cv": None, "standardize": False, "tol": 1e-10} | options
    return jaxreg.sweep(X, y, loss=LOSSES[loss], lams=lams, **options)


@pytest.mark.parametrize("shape", [(60, 8), (24, 300)])
@pytest.mark.parametrize("ratio", [1, 0.3])
def test_lasso_and_elastic_net_paths(ratio, shape):
    X, y = make("squared", *shape)
    fit = path(X, y, lams=None, penalty=jaxreg.ElasticNet(ratio), n_lams=20)
    alphas = fit.lams / (len(X) * (1 + ratio))
    _, coefs, _ = linear_model.enet_path(
        X - X.mean(axis=0), y - y.mean(), l1_ratio=ratio, alphas=alphas, tol=1e-13, max_iter=10**6
    )
    assert_allclose(fit.coefs, coefs.T, atol=1e-7)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # the oldest scikit-learn has no other
@pytest.mark.parametrize("ratio", [0, 0.3, 1])
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_classes(loss, ratio):
    X, y = make(loss)
    fit = path(X - X.mean(axis=0), y, loss, penalty=jaxreg.ElasticNet(ratio), lams=[10, 3])
    for coef, lam in zip(fit.coefs, fit.lams, strict=True):
        peer = linear_model.LogisticRegression(
            C=(1 + ratio) / lam, l1_ratio=ratio, solver="saga", tol=1e-11, max_iter=10**5
        ).fit(X - X.mean(axis=0), y)
        assert_allclose(coef, peer.coef_.T.reshape(coef.shape), atol=1e-6)


@pytest.mark.parametrize("loss", FAMILIES)
def test_likelihoods_with_offsets_and_their_standard_errors(loss):
    X, y = make(loss, m=200)
    offset, weights = 0.3 * np.sin(np.arange(200)), 1 + np.arange(200) % 3
    fit = path(X, y, loss, lams=0, offset=offset, weights=weights, inference="frequency")
    family, design = FAMILIES[loss], sm.add_constant(X)
    peer = sm.GLM(y, design, family, offset=offset, freq_weights=weights).fit(
        tol=1e-14, maxiter=500
    )
    assert_allclose(fit.model.theta, peer.params, atol=1e-6)
    assert_allclose(fit.standard_errors, peer.bse, rtol=1e-5)
    assert_allclose(fit.degrees_of_freedom, 8)
    assert_allclose(fit.train_loss, peer.deviance / weights.sum() / 2, rtol=1e-8)
    if loss != "logistic":
        assert_allclose(fit.predict(X, offset=offset), peer.fittedvalues, rtol=1e-5)


def test_ridge_degrees_of_freedom_and_standard_errors():
    X, y = make()
    fit = path(X, y, lams=30, inference=True)
    ones = sm.add_constant(X)
    smoother = np.linalg.solve(ones.T @ ones + np.diag([0] + [30] * 8), ones.T)
    used = np.trace(ones @ smoother)
    variance = ((y - fit.predict(X)) ** 2).sum() / (60 - used)
    assert_allclose(fit.degrees_of_freedom, used - 1)
    assert_allclose(fit.standard_errors, np.sqrt(variance * (smoother**2).sum(axis=1)))


def mean_loss(loss, eta, y):
    if loss == "huber":
        return special.huber(0.7, eta - y).mean()
    return FAMILIES[loss].deviance(y, FAMILIES[loss].fitted(eta)) / len(y) / 2


@pytest.mark.parametrize("penalty", ["l2", "l1", "net", "group", "positive"])
@pytest.mark.parametrize("loss", [*FAMILIES, "huber"])
def test_a_general_solver_finds_the_same_minimum(loss, penalty):
    """SLSQP on the smooth form of each problem, with a bound t on each group's norm."""
    X, y = make(loss, n=4)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    ratio = {"l2": 0, "net": 0.3}.get(penalty, 1)
    groups = np.arange(4) // (2 if penalty == "group" else 1)
    members = groups == np.unique(groups)[:, None]

    def cost(v):
        norms = 2 * ratio * members.sum(axis=1) ** 0.5 @ v[5:]
        held = (norms + (1 - ratio) * v[1:5] @ v[1:5]) / (1 + ratio)
        return mean_loss(loss, v[0] + X @ v[1:5], y) + 2 / 120 * held

    def room(v):
        if penalty == "group":
            return v[5:] - np.sqrt(members @ v[1:5] ** 2)
        return np.concatenate([v[5:] - v[1:5], v[1:5] + v[5:] * (penalty != "positive")])

    start = np.append(np.full(5, 0.1), np.ones(len(members)))
    constraint = {"type": "ineq", "fun": room}
    peer = optimize.minimize(
        cost, start, method="SLSQP", jac="3-point", constraints=constraint, tol=1e-14
    )
    chosen = jaxreg.GroupLasso(groups) if penalty == "group" else jaxreg.ElasticNet(ratio)
    fit = path(
        X, y, loss, lams=2, penalty=chosen, bounds=(0, None) if penalty == "positive" else None
    )
    assert_allclose(fit.model.theta, peer.x[:5], atol=2e-5)


def test_non_negative_least_squares():
    X, y = make()
    fit = path(X, y, lams=0, bounds=(0, np.inf), intercept=False)
    assert_allclose(fit.coef, optimize.nnls(X, y)[0], atol=1e-9)


def test_joint_targets_are_the_multi_task_lasso():
    X, y = make()
    Y = np.column_stack([y, np.roll(y, 1) + y])
    fit = path(X, Y, penalty=jaxreg.GroupLasso(joint=True))
    for theta, lam in zip(thetas(fit), LAMS, strict=True):
        peer = linear_model.MultiTaskLasso(lam / 120, tol=1e-14, max_iter=10**5).fit(X, Y)
        assert_allclose(theta, np.vstack([peer.intercept_, peer.coef_.T]), atol=1e-7)
