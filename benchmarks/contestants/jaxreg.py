"""jaxreg, at its default tolerance."""

import jax.numpy as jnp

import jaxreg
from benchmarks.losses import HUBER_DELTA, TWEEDIE_POWER
from benchmarks.problem import Fits


def options(problem) -> dict:
    """What `jaxreg.sweep(problem.X, problem.y, **options)` takes for this problem."""
    losses = {
        "softmax": lambda: "logistic",
        "tweedie": lambda: jaxreg.Tweedie(TWEEDIE_POWER),
        "huber": lambda: jaxreg.Huber(HUBER_DELTA),
    }
    return {
        "loss": losses[problem.loss]() if problem.loss in losses else problem.loss,
        "penalty": _penalty(problem),
        "lams": problem.lams,
        "cv": "loo" if problem.leave_one_out else problem.folds,
        "standardize": False,
        "progress": False,
        "device": problem.device,
    }


def _penalty(problem):
    if problem.penalty == "net":
        return jaxreg.ElasticNet(problem.l1_ratio)
    grouped = problem.penalty == "l1" and problem.group_size > 1
    return jaxreg.GroupLasso(problem.groups) if grouped else problem.penalty


def default(problem):
    return _sweep(problem.X, problem.y, options(problem))


oldest = default  # in another interpreter


def path(problem):
    return _sweep(problem.X, problem.y, options(problem) | {"cv": None})


def on_cpu(problem):
    return _sweep(problem.X, problem.y, options(problem) | {"device": "cpu"})


def user_loss(problem):
    loss = jaxreg.Loss(lambda eta, y: jnp.logaddexp(0, eta) - y * eta, link="logit")
    return _sweep(problem.X, problem.y, options(problem) | {"loss": loss})


def frame(problem):
    import pandas as pd

    return _sweep(pd.DataFrame(problem.X).add_prefix("x"), problem.y, options(problem))


def estimator(problem):
    model = jaxreg.RegularizedRegressor(**options(problem))
    return lambda: _path_of(model.fit(problem.X, problem.y).sweep_)


def one_lam(problem):
    sweep, settings = jaxreg.sweep, options(problem)

    def call():
        fit = sweep(problem.X, problem.y, **settings)
        return Fits(fit.best_lam, fit.intercept, fit.coef[None])

    return call


def tune(problem):
    tune, groups = jaxreg.tune, problem.groups

    def call():
        model = tune(
            problem.X, problem.y, feature_groups=groups, cv=problem.folds, standardize=False
        )
        return Fits(model.lam[groups][None, :, None], model.intercept, model.coef[None])

    return call


def _sweep(X, y, settings):
    sweep = jaxreg.sweep  # imports are lazy, and no contestant's imports are timed
    return lambda: _path_of(sweep(X, y, **settings))


def _path_of(fit):
    return Fits(fit.lams, fit.intercepts, fit.coefs)
