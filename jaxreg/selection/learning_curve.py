"""How one model's errors change as its training set grows."""

from typing import Any

import numpy as np

from jaxreg.data.checks import finite_array
from jaxreg.data.dataset import Dataset
from jaxreg.results.learning import LearningCurve
from jaxreg.selection.fixed_folds import fix_folds
from jaxreg.selection.scores import mean_and_error
from jaxreg.selection.splits import REFIT_ROWS
from jaxreg.selection.sweep import sweep


def learning_curve(X: Any, y: Any, *, sizes: Any = None, **options: Any) -> LearningCurve:
    """Refit on growing parts of each fold's training rows, at the λ that `sweep` chooses.

    It takes the options of `sweep`, so `lams=0` examines the unpenalised model. `sizes` are
    fractions of the training rows, or whole numbers of rows; by default, ten equal steps.
    """
    X, data, split, options = fix_folds(X, y, options)
    if not split.folds:
        raise ValueError(
            f'learning_curve refits every fold at every size, so cv="loo" takes at most '
            f"{REFIT_ROWS} rows: pass a number of folds"
        )
    counts = _row_counts(sizes, np.array([len(train) for train, _ in split.folds]))
    whole = sweep(X, y, **options)
    lams, of_target = np.unique(np.atleast_1d(whole.best_lam), return_inverse=True)
    # A pair names all the rows that its fit uses, and the losses do not depend on a score.
    options = options | {"lams": lams, "test": None, "score": None, "inference": False}

    figures = np.full((3, *counts.shape), np.nan)
    failure = None
    for fold, (train, held_out) in enumerate(split.folds):
        train = _in_order_of_use(train, data, options.get("seed", 0))
        for step, count in enumerate(counts[:, fold]):
            pair = data.kept[np.sort(train[:count])], data.kept[held_out]
            try:
                fit = sweep(X, y, **options | {"cv": [pair]})
            except ValueError as error:  # so few rows can lack a class, or an optimum
                failure = error
                continue
            curves = np.array([fit.train_loss, fit.cv_loss, fit.cv_se]).reshape(3, len(lams), -1)
            if fit.converged.all():
                figures[:, step, fold] = curves[:, of_target, range(len(of_target))].mean(axis=1)
    if np.isnan(figures[0]).any(axis=1).all():
        raise ValueError(f"no size has a model in every fold: {failure}") from failure

    weights = np.array([data.weights[held_out].sum() for _, held_out in split.folds])
    cv_loss, cv_se = mean_and_error(figures[1], weights / weights.sum())
    return LearningCurve(
        sizes=counts.mean(axis=1).round().astype(int),
        train_loss=figures[0].mean(axis=1),
        cv_loss=cv_loss,
        cv_se=figures[2, :, 0] if split.single else cv_se,
        baseline_loss=np.mean(whole.metrics["cv"]["loss"].baseline).item(),
        lam=whole.best_lam,
        loss=whole.model.loss,
    )


def _row_counts(sizes: Any, available: np.ndarray) -> np.ndarray:
    """(sizes, folds): how many of its `available` training rows each fold uses, rising."""
    given = np.arange(1, 11) / 10 if sizes is None else sizes
    values = finite_array("sizes", given).reshape(-1, 1)
    are_rows = np.asarray(given).dtype.kind in "iu"
    if not len(values) or values.min() <= 0 or values.max() > (available.min() if are_rows else 1):
        raise ValueError(
            f"sizes must be fractions up to 1.0, or whole numbers up to the {available.min()} "
            f"training rows of the smallest fold, not {sizes!r}"
        )
    counts = np.round(values * (np.ones_like(available) if are_rows else available))
    return np.unique(np.maximum(counts, 1).astype(int), axis=0)


def _in_order_of_use(rows: np.ndarray, data: Dataset, seed: int) -> np.ndarray:
    """Latest first with `time`. Else shuffled, so that every prefix has the classes' shares."""
    if data.time is not None:
        return rows[np.argsort(-data.time[rows], kind="stable")]
    rows = np.random.default_rng(seed).permutation(rows)
    if data.classes is None:
        return rows
    turns = np.empty(len(rows))
    for label in range(len(data.classes)):
        members = data.y[rows, 0] == label
        turns[members] = np.arange(members.sum()) / members.sum()
    return rows[np.argsort(turns, kind="stable")]
