"""Bad options and combinations are refused by name."""

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import make

import jaxreg
from jaxreg import GroupLasso, Penalty

X, Y = make(m=12, n=4)
ROWS = np.arange(12)
CLASSES = {"y": ROWS % 3, "loss": "logistic"}
SMOOTH = Penalty(lambda theta: (theta**2).sum())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lams": [1, -2]}, r"lams\[1\] is -2"),
        ({"lams": [1, np.nan]}, "lams"),
        ({"lams": []}, "lams must be"),
        ({"n_lams": 0}, "n_lams"),
        ({"degree": 1.5}, "degree"),
        ({"tol": 0}, "tol"),
        ({"standardise": True}, "did you mean 'standardize'"),
        ({"standardize": "no"}, "True or False"),
        ({"loss": "hinge"}, "unknown loss 'hinge'"),
        ({"penalty": "l3"}, "unknown penalty 'l3'"),
        ({"device": "moon"}, "unknown device"),
        ({"select": "max"}, "select"),
        ({"score": "auc"}, "does not suit the squared loss"),
        ({"score": lambda y, p: 0, "weights": ROWS}, "sample_weight"),
        ({"cv": 13}, "too few rows.*13 folds"),
        ({"cv": 1}, "cv must be"),
        ({"cv": "all"}, "unknown cv"),
        ({"cv": 0.6, "test": 0.5}, "no rows to learn from"),
        ({"cv": ROWS[:5]}, "5 fold ids, but X has 12 rows"),
        ({"cv": [(ROWS[:6], ROWS[5:])]}, "trains and validates on row 5"),
        ({"cv": [(ROWS[:6], [12])]}, "has row 12"),
        ({"cv": ROWS % 2, "groups": ROWS // 2}, "splits the group of row 0"),
        ({"cv": ROWS % 2, "time": ROWS}, "row 0, which is no later"),
        ({"groups": ROWS % 2}, "too few groups"),
        ({"cv": "loo", "time": ROWS}, "time"),
        ({"test": ROWS}, "test must be"),
        ({"test": ROWS >= 0}, "both sides"),
        ({"components": 5}, "there are 4 features"),
        ({"components": 2, "bounds": (0, 1)}, "components cannot be combined with bounds"),
        ({"penalty_factors": [1, 1, -1, 1]}, "feature 2 has factor -1"),
        ({"penalty_factors": [1, 1]}, r"one per feature \(4\)"),
        ({"bounds": (1, 0)}, "exceed the upper"),
        ({"penalty": GroupLasso([0, 1])}, "2 group labels"),
        ({"penalty": GroupLasso([0, 0, 1, 1]), "penalty_factors": [1, 2, 1, 1]}, "within a group"),
        ({"penalty": GroupLasso(), "bounds": (0, 1)}, "sign only"),
        ({"penalty": SMOOTH, "bounds": (0, 1)}, "neither bounds"),
        ({"penalty": "l1", "inference": True}, "inference needs the L2 penalty"),
        ({"loss": jaxreg.Loss(lambda eta, y: (eta - y).sum())}, "one value per row"),
        ({"loss": jaxreg.Loss(lambda eta, y: jnp.log1p((eta - y) ** 2))}, "Loss is not convex"),
        ({"penalty": Penalty(lambda theta: jnp.log1p(theta**2).sum())}, "Penalty is not convex"),
        ({"penalty": Penalty(SMOOTH.value, lambda theta, step: theta / (1 + step))}, "its factors"),
        ({"loss": "poisson", "y": ROWS - 1}, "row 0 is -1"),
        ({"loss": "gamma", "y": ROWS}, "must be positive"),
        ({**CLASSES, "cv": ROWS % 3}, "fold 0 have no rows of class 0"),
        ({**CLASSES, "offset": Y}, "offset cannot be combined"),
        ({"X": X * 1e200}, "too large to square"),
    ],
)
def test_sweep_refuses(options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.sweep(**{"X": X, "y": Y} | options)


@pytest.mark.parametrize(
    ("build", "value"), [(jaxreg.Tweedie, 0.5), (jaxreg.Huber, 0), (jaxreg.ElasticNet, 1.5)]
)
def test_parameters_out_of_range(build, value):
    with pytest.raises(ValueError, match=f"not {value}"):
        build(value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature_groups": [0, 1]}, "each of the 4 features"),
        ({"cv": "loo"}, "needs folds"),
        ({"score": "mae"}, "cannot be combined with score"),
        ({"penalty": SMOOTH}, "custom Penalty"),
    ],
)
def test_tune_refuses(options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.tune(X, Y, **{"feature_groups": [0, 0, 1, 1]} | options)


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
@pytest.mark.parametrize("longest", [30, 365, 100_000])
def test_an_exposure_needs_its_logarithm(loss, longest):
    rng = np.random.default_rng(0)
    exposure = rng.uniform(1, longest, 12)
    y = 1 + rng.poisson(exposure)
    with pytest.raises(ValueError, match="For an exposure, pass its logarithm"):
        jaxreg.sweep(X, y, loss=loss, offset=exposure)
    with pytest.raises(ValueError, match="For an exposure, pass its logarithm"):
        jaxreg.solve(X, y, 1, loss=loss, offset=exposure)


def test_the_logarithm_of_a_wide_exposure_is_taken():
    exposure = np.geomspace(1, 1e9, 12)
    fit = jaxreg.sweep(X, 2 * exposure, loss="poisson", offset=np.log(exposure), lams=1, cv=None)
    assert fit.intercept == pytest.approx(np.log(2))
