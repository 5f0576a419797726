"""The main job: fit a grid of λ on every fold, and choose."""

import warnings
from contextlib import nullcontext
from typing import Any

import numpy as np

from jaxreg.inference.standard_errors import infer
from jaxreg.results.sweep import Sweep
from jaxreg.runtime.job import Job, one_blas_thread
from jaxreg.selection.choose import at
from jaxreg.selection.figures import chosen_fit, figures
from jaxreg.selection.options import Options
from jaxreg.selection.predictions import estimate, predicted
from jaxreg.selection.reading import hosts_of
from jaxreg.selection.search import search
from jaxreg.selection.study import Study
from jaxreg.selection.validation import Validation, indices, validate
from jaxreg.solvers.certificate import ADVICE, CONVERGED, STATUSES, ConvergenceWarning


def sweep(X: Any, y: Any, **options: Any) -> Sweep:
    """Minimise J(θ) = J₀(θ) + (λ/2m)·R(θ) for a grid of λ on every fold, and choose λ.

    X has m rows: an array (NumPy's, JAX's, sparse or memory-mapped), a data frame, or the path of
    a CSV or Parquet file. y has one value or label per row, or a column per target. Where columns
    have names, y, `weights`, `offset`, `groups` and `time` may be such names.

    The model
        loss: "squared" (default), "logistic", "binomial", "poisson", "gamma", `Tweedie`, `Huber`
            or a `Loss`.
        penalty: "l2" (default), "l1", `ElasticNet`, `GroupLasso` or a `Penalty`.
        lams, n_lams: the values of λ, or the length of the automatic grid (100).
        standardize, intercept: penalise features at unit variance, and fit a bias (both True).
        weights, offset: one per row. A weight of 2 is the row twice; the offset adds to η.
        penalty_factors, bounds: one per feature. 0 leaves a feature free and inf excludes it.
    The features
        columns, exclude, categorical, missing, unseen: which columns, and how they are read.
        decimal, encoding: of a text file, if it leaves its mark open or is not UTF-8.
        degree, components: form monomials, then keep this many principal components.
    Choosing λ
        cv: folds (5), a fraction, "loo", fold ids, a splitter, (train, validation) pairs or None.
        test: a fraction or a mask of rows that only the chosen model sees, once.
        groups, time, seed: a group is never split, and held-out rows come after training rows.
        select, score: "min" or "1se"; "accuracy", "auc", "mae" or a function, in place of J₀.
    The rest
        inference: also give degrees of freedom and standard errors (L2 only). True reads weights
            as precisions, and "frequency" as counts of rows.
        tol, progress, device: the certificate's limit (1e-6), the progress bar, "cpu" or "gpu".
        distributed: X and y are this process's share of the rows, under `jax.distributed`.
    """
    settings = Options.given(options)
    job = Job(settings.device, settings.progress, hosts_of(X, settings))
    with job.running():
        return run(Study(X, y, settings, job))


def run(study: Study) -> Sweep:
    # Ridge has a few large products. Between the others' many small ones, BLAS's threads only spin.
    with (
        nullcontext() if study.plan.problem.is_ridge or study.data.hosts.many else one_blas_thread()
    ):
        return _run(study)


def _run(study: Study) -> Sweep:
    options = study.options
    if options.lams is None:
        validation = search(study)
        order = np.arange(len(validation.lams))
    else:
        distinct, order = np.unique(-options.lams, return_inverse=True)
        validation = validate(study, 0.0 - distinct)
    _report_failures(validation)
    return _assemble(study, validation, order)


def _report_failures(validation: Validation) -> None:
    status, lams = validation.status.max(axis=1), validation.lams
    for code in np.unique(status[status != CONVERGED]):
        failed, name = status == code, STATUSES[code]
        largest = f"{lams[failed].max():.3g}"
        which = f"{failed.sum()} of {len(lams)} values of λ, the largest {largest},"
        which = which if failed.sum() > 1 else f"λ = {largest}"
        message = (
            f"{which} ended in {name}, with optimality "
            f"{validation.optimality[failed].max():.1e}: {ADVICE[name]}"
        )
        if (validation.status != CONVERGED).all(axis=0).any():
            raise ValueError(f"no λ converged: {message}")
        warnings.warn(f"{message}. Such a λ is never chosen.", ConvergenceWarning, stacklevel=5)


def _assemble(study: Study, validation: Validation, order: np.ndarray) -> Sweep:
    """The result, with λ in the user's `order`."""
    options, split, final, lams = study.options, study.split, validation.final, validation.lams
    lowest, simplest = indices(study, validation)
    best = simplest if options.select == "1se" else lowest
    metrics = figures(study, validation, best)
    test_loss = test_score = None
    if options.test is not None:
        test_loss = metrics["test"]["loss"].value
        test_score = -test_loss
        if options.score is not None:
            predictions = predicted(chosen_fit(final, best), split.test)
            test_score = study.per_target(estimate(study, options.score, predictions).value[0])

    in_order = slice(None) if np.array_equal(order, np.arange(len(lams))) else order
    position = np.unique(order, return_index=True)[1]

    def curve(values: np.ndarray | None) -> Any:
        return None if values is None else study.per_target(values[in_order])

    path, status = study.in_features(final.path), validation.status.max(axis=1)[in_order]
    freedom = errors = note = None
    if options.inference:
        rows, frequency = study.rows["fitted"], options.inference == "frequency"
        freedom, errors, note = infer(study.plan, lams, path, best, rows=rows, frequency=frequency)
    score, se = validation.score or (None, None)
    return Sweep(
        lams=lams[in_order],
        coefs=study.public(np.moveaxis(path.coefs[in_order], -1, 1)),
        intercepts=study.public(path.intercepts[in_order]),
        train_loss=curve(validation.train_loss),
        cv_loss=curve(validation.loss),
        cv_score=curve(score),
        cv_se=curve(se),
        optimality=validation.optimality.max(axis=1)[in_order],
        converged=status == CONVERGED,
        status=np.array(STATUSES)[status],
        best_index=study.per_target(position[best]),
        one_se_index=study.per_target(position[simplest]),
        test_loss=test_loss,
        test_score=test_score,
        model=study.model(
            study.per_target(lams[best]),
            *(at(part, best) for part in (path.coefs, path.intercepts, validation.train_loss)),
        ),
        scales=study.feature_sds(),
        metrics=metrics,
        score_name=getattr(options.score, "__name__", "score")
        if callable(options.score)
        else options.score,
        select=options.select,
        cv_name=split.name,
        cv_exact=not split.by_row or bool(split.folds) or study.shortcut_is_exact,
        on_edge=study.per_target(np.isin(best, (0, len(lams) - 1)) & (len(lams) > 1)),
        rows=study.rows,
        degrees_of_freedom=curve(freedom),
        standard_errors=None if errors is None else study.public(np.moveaxis(errors, -1, 0)),
        inference_note=note,
    )
