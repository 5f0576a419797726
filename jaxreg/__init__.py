"""Regularised regression on JAX: fit every λ for every fold, choose one, and certify each fit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxreg.runtime import forks as _forks  # noqa: F401 (it listens from now on)

if TYPE_CHECKING:
    from jaxreg.data.polynomial import polynomial as polynomial
    from jaxreg.estimators import RegularizedClassifier as RegularizedClassifier
    from jaxreg.estimators import RegularizedRegressor as RegularizedRegressor
    from jaxreg.functional.descent import gradient_descent as gradient_descent
    from jaxreg.functional.descent import shrink_rate as shrink_rate
    from jaxreg.functional.normal import normal_equation as normal_equation
    from jaxreg.functional.objective import cost as cost
    from jaxreg.functional.objective import gradient as gradient
    from jaxreg.functional.solution import Solution as Solution
    from jaxreg.functional.solve import solve as solve
    from jaxreg.objective.losses import Huber as Huber
    from jaxreg.objective.losses import Loss as Loss
    from jaxreg.objective.losses import Tweedie as Tweedie
    from jaxreg.objective.penalties import ElasticNet as ElasticNet
    from jaxreg.objective.penalties import GroupLasso as GroupLasso
    from jaxreg.objective.penalties import Penalty as Penalty
    from jaxreg.results.model import Model as Model
    from jaxreg.results.plots import plot_costs as plot_costs
    from jaxreg.results.storage import load as load
    from jaxreg.results.sweep import Sweep as Sweep
    from jaxreg.selection.compare import compare as compare
    from jaxreg.selection.learning_curve import learning_curve as learning_curve
    from jaxreg.selection.sweep import sweep as sweep
    from jaxreg.selection.tune import tune as tune
    from jaxreg.solvers.certificate import ConvergenceWarning as ConvergenceWarning

# Each name is imported on first use, so that `jaxreg --help` need not wait for JAX.
_MODULES = {
    "data.polynomial": ["polynomial"],
    "estimators": ["RegularizedClassifier", "RegularizedRegressor"],
    "functional.descent": ["gradient_descent", "shrink_rate"],
    "functional.normal": ["normal_equation"],
    "functional.objective": ["cost", "gradient"],
    "functional.solution": ["Solution"],
    "functional.solve": ["solve"],
    "objective.losses": ["Huber", "Loss", "Tweedie"],
    "objective.penalties": ["ElasticNet", "GroupLasso", "Penalty"],
    "results.model": ["Model"],
    "results.plots": ["plot_costs"],
    "results.storage": ["load"],
    "results.sweep": ["Sweep"],
    "selection.compare": ["compare"],
    "selection.learning_curve": ["learning_curve"],
    "selection.sweep": ["sweep"],
    "selection.tune": ["tune"],
    "solvers.certificate": ["ConvergenceWarning"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxreg' has no attribute {name!r}")
    return getattr(import_module(f"jaxreg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
