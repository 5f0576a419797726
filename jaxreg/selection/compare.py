"""The remedies for overfitting, side by side on the same folds."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from jaxreg.data.dataset import Dataset
from jaxreg.results.comparison import Comparison, standing
from jaxreg.results.sweep import Sweep
from jaxreg.selection.choose import choose
from jaxreg.selection.fixed_folds import fix_folds
from jaxreg.selection.options import Options
from jaxreg.selection.reading import open_data, read_data
from jaxreg.selection.splits import Split
from jaxreg.selection.sweep import sweep

MOST_PCA_SIZES = 20

Outcome: TypeAlias = Sweep | str  # a fit, or the reason why there is none


def compare(
    X: Any, y: Any, *, columns: Any = None, components: Any = None, **options: Any
) -> Comparison:
    """Fit with no penalty, on chosen `columns`, on principal components, by ridge and by lasso.

    It takes the options of `sweep`, but for `penalty`. The folds choose λ for ridge and lasso,
    and the size of PCA among `components`: one number, several, or by default the whole range.
    The first three methods are not penalised. A method with no optimum is listed in `failures`.
    """
    if "penalty" in options:
        raise ValueError("compare takes no penalty, because it fits both 'l2' and 'l1'")
    X = open_data(X, y, Options.given(options), also=columns)
    X, data, split, options = fix_folds(X, y, options)
    if columns is not None:
        # Read them now, so that a wrong name is an error and not a method without a model.
        read_data(X, y, Options.given(options | {"columns": columns}))
    ridge = sweep(X, y, **options)  # any other bad option raises here
    sizes = _pca_sizes(components, len(ridge.coef), split)

    def attempt(**changes: Any) -> Outcome:
        try:
            return sweep(X, y, **options | changes)
        except ValueError as error:
            return str(error)

    unpenalised = partial(attempt, lams=0, penalty_factors=None)
    outcomes = {"no penalty": unpenalised()}
    if columns is not None:
        outcomes["chosen columns"] = unpenalised(columns=columns, **_same_rows(data))
    size, outcomes["PCA"] = _choose_pca(partial(unpenalised, inference=False), sizes)
    outcomes |= {"ridge": ridge, "lasso": attempt(penalty="l1", inference=False)}
    return Comparison(
        methods=tuple(outcomes),
        fits={method: fit for method, fit in outcomes.items() if isinstance(fit, Sweep)},
        failures={method: why for method, why in outcomes.items() if isinstance(why, str)},
        components=size,
    )


def _same_rows(data: Dataset) -> dict[str, np.ndarray]:
    """Options under which fewer columns still drop the rows that had gaps in the others."""
    if len(data.kept) == data.n_given:
        return {}
    weights = np.full(data.n_given, np.nan)
    weights[data.kept] = data.weights
    return {"weights": weights}


def _pca_sizes(components: Any, n: int, split: Split) -> list[int]:
    if components is None:
        rows = min((len(train) for train, _ in split.folds), default=len(split.fitted) - 1)
        most = max(min(n, rows - 1), 1)
        spread = np.geomspace(1, most, MOST_PCA_SIZES).round().astype(int)
        return list(range(1, most + 1)) if most <= MOST_PCA_SIZES else np.unique(spread).tolist()
    sizes = np.unique(components)
    if sizes.dtype.kind not in "iu" or not len(sizes) or sizes[0] < 1 or sizes[-1] > n:
        raise ValueError(
            f"components must be whole numbers from 1 to the {n} features, not {components!r}"
        )
    return sizes.tolist()


def _choose_pca(attempt: Callable[..., Outcome], sizes: list[int]) -> tuple[int | None, Outcome]:
    """Choose as among values of λ, where fewer components are the simpler model."""
    fits = []
    for size in sizes:
        outcome = attempt(components=size)
        if isinstance(outcome, str):
            break  # classes that some components separate stay separable with more
        fits.append(outcome)
    if not fits:
        return None, outcome
    score, se = np.array([standing(fit) for fit in fits]).T[..., None]
    best, simplest = choose(score, se, np.ones(score.shape, bool))
    index = (simplest if fits[0].select == "1se" else best).item()
    return sizes[index], fits[index]
