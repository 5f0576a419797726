"""One λ for each group of features, by descending the cross-validation loss."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxreg.data.checks import check_whole, refuse_beyond_memory
from jaxreg.data.per_feature import Names, by_feature
from jaxreg.functional.inputs import Inputs
from jaxreg.functional.solve import solve_inputs
from jaxreg.matrix.dense import Matrix
from jaxreg.matrix.moments import Moments
from jaxreg.objective.arrays import Array, dot
from jaxreg.results.model import Model
from jaxreg.runtime.job import Job
from jaxreg.selection.fixed_folds import fix_folds
from jaxreg.selection.options import Options
from jaxreg.selection.study import Study
from jaxreg.selection.sweep import run
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.batched.rows import mean_loss
from jaxreg.solvers.linear import positive_solver
from jaxreg.solvers.problem import Problem

MARGIN = 14.0  # how far log λ may move beyond the ends of the single λ's grid
LEAST_LAM = 1e-12  # stands for λ = 0, which has no logarithm
LEAST_EIGENVALUE = 1e-12  # of a correlation matrix, that still has four digits
# Rprop reads only signs, so it crosses the plateaus where a group is all but out or all but free.
OPTIMIZER = optax.rprop(0.5, eta_plus=1.3, max_step_size=1.5, min_step_size=1e-3)


def tune(X: Any, y: Any, *, feature_groups: Any, steps: int = 40, **options: Any) -> Model:
    """Find one λ per group of features, where a grid would need 100ᵍ fits.

    `feature_groups` has one label per feature. The search leaves from the best single λ and takes
    at most `steps` steps down the cross-validation loss. The other options are `sweep`'s. The
    model's `lam` has one value per group, in the labels' sorted order.
    """
    X, _, _, options = fix_folds(X, y, options)
    settings = Options.given({"n_lams": 30} | options)
    check_whole("steps", steps, 1)
    for name in ("score", "components"):
        if getattr(settings, name) is not None:
            raise ValueError(f"tune cannot be combined with {name}")
    if settings.select != "min":
        raise ValueError('tune minimises the held-out loss, so select must be "min"')
    job = Job(settings.device, settings.progress)
    with job.running():
        study = Study(X, y, settings, job)
        settings = study.options  # with what had labels in the features' order
        groups = _group_numbers(study, feature_groups)
        single = run(study)
        logs = np.log(single.lams.clip(min=single.lams[single.lams > 0].min(initial=LEAST_LAM)))
        start = np.full(groups.max() + 1, logs[single.best_index].max())
        limits = logs.min() - MARGIN, logs.max() + MARGIN
        evaluate = _held_out_loss(study, groups, np.exp(start[0]))
        lams = np.exp(_descend(evaluate, start, limits, steps, job))
        given = 1.0 if settings.penalty_factors is None else np.asarray(settings.penalty_factors)
        final = replace(settings, lams=1.0, penalty_factors=given * lams[groups])
        tuned = run(Study(X, y, final, job))
    # The descent's own figures are not certified as a sweep's are, so the sweeps decide.
    if single.chosen("cv_loss") < tuned.chosen("cv_loss"):
        return replace(single.model, lam=np.full(len(lams), single.best_lam))
    return replace(tuned.model, lam=lams)


def _group_numbers(study: Study, feature_groups: Any) -> np.ndarray:
    labels = np.asarray(by_feature("feature_groups", feature_groups, Names.of(study.features)))
    problem = study.problem
    if labels.shape != (problem.n,):
        raise ValueError(
            f"feature_groups must have one label for each of the {problem.n} features, "
            f"not shape {labels.shape}"
        )
    if study.split.by_row:
        raise ValueError('tune needs folds or a cross-validation set, not cv="loo"')
    if study.data.y.shape[1] > 1:
        raise ValueError("tune takes one target at a time")
    groups = np.unique(labels, return_inverse=True)[1]
    study.bound_penalty(2.0 + groups)  # refuses a penalty that cannot vary between these groups
    return groups


def _held_out_loss(
    study: Study, groups: np.ndarray, lam: float
) -> Callable[[Array], tuple[Array, Array]]:
    """A function from log λ to the cross-validation loss and its gradient, to start at `lam`."""
    parts, weights, shared = [], [], cache(lambda: _whole(study.problem.X))
    # A Gram matrix has half the digits of the rows, which nearly dependent features need.
    resolved = study.plan.problem.is_ridge and _gram_resolves(study.plan.problem, lam)
    for index, rows in enumerate(study.problem.held_out):
        if not len(rows):
            continue
        problem, fold = study.fold_problem(index)
        cells, reg = problem.cells, problem.reg
        weights.append(problem.weights[rows].sum())
        if study.plan.problem.is_ridge and cells.has_gram and resolved:
            base, scaling = baseline(problem, fold), cells.scaling(fold)
            system = cells.gram(fold), -base.gradient[0, 0, 1:], reg.factors / cells.weights[fold]
            data = system, scaling, base.bias, cells.held_out(fold)
            parts.append(partial(_by_moments, jax.device_put(data), groups))
        else:
            inputs = Inputs(
                X=shared() if problem is study.problem else _whole(problem.X),
                y=problem.y.transpose(1, 2, 0),
                offset=problem.offset.transpose(1, 2, 0),
                weights=problem.shares(fold) * cells.weights[fold],
                lam=np.ones(1),
                loss=problem.loss,
                reg=reg,
                outputs=problem.outputs,
                many_targets=False,
                intercept=problem.intercept,
                standardize=problem.standardize,
                lasso=reg.lasso,
                stand_ins=problem.stand_ins,
            )
            shares = np.bincount(rows, problem.weights[rows], len(problem.y)) / weights[-1]
            on_cpu = problem.job.on_cpu
            parts.append(partial(_by_solving, inputs, shares, problem.tol, groups, on_cpu=on_cpu))

    def evaluate(logs: Array) -> tuple[Array, Array]:
        values, gradients = zip(*(part(logs) for part in parts), strict=True)
        return np.average(values, weights=weights), np.average(gradients, 0, weights)

    return evaluate


def _gram_resolves(problem: Problem, lam: float) -> bool:
    """Whether the Gram matrix's rounding is small beside its least eigenvalue plus this λ/m."""
    if not problem.cells.has_gram:
        return False
    scaling = problem.cells.scaling(0)
    system = problem.cells.gram(0) + np.diag(problem.reg.factors * lam / problem.cells.weights[0])
    system = system[np.ix_(scaling.alive, scaling.alive)]
    lengths = system.diagonal() ** 0.5
    return np.linalg.eigvalsh(system / np.outer(lengths, lengths)).min(initial=1) > LEAST_EIGENVALUE


def _whole(X: Matrix) -> Array:
    refuse_beyond_memory(32 * X.shape[0] * X.shape[1], "tune holds X densely for this model, which")
    return jnp.asarray(X.rows(np.arange(X.shape[0])))


@jax.jit
@partial(jax.value_and_grad, argnums=2)
def _by_moments(data: tuple[Any, Any, Array, Moments], groups: Array, logs: Array) -> Array:
    (gram, yx, factors), scaling, bias, held_out = data
    system = gram + jnp.diag(factors * jnp.exp(logs)[groups])
    theta = jax.lax.custom_linear_solve(
        partial(dot, system), yx, lambda _, right: positive_solver(system)(right), symmetric=True
    )
    return (
        held_out.squared_error(*scaling.to_user(theta[None], bias[0]))[0][0] / held_out.weight / 2
    )


@partial(jax.jit, static_argnames="on_cpu")
@partial(jax.value_and_grad, argnums=4)
def _by_solving(
    inputs: Inputs, shares: Array, tol: Array, groups: Array, logs: Array, *, on_cpu: bool
) -> Array:
    reg = replace(inputs.reg, factors=inputs.reg.factors * jnp.exp(logs)[groups])
    solution = solve_inputs(replace(inputs, reg=reg), tol, on_cpu=on_cpu)
    theta = solution.theta.reshape(len(solution.theta), -1).T
    eta = theta[:, :1] + dot(theta[:, 1:], inputs.X.T) + inputs.offset[0]
    loss = mean_loss(inputs.loss, eta, inputs.y[0], shares)
    return jnp.where(solution.converged.all(), loss, jnp.nan)


def _descend(
    evaluate: Callable[[Array], tuple[Array, Array]],
    start: np.ndarray,
    limits: tuple[float, float],
    steps: int,
    job: Job,
) -> np.ndarray:
    """The best point met, so that the result is never worse than the start."""
    logs, best, lowest, memory = start, start, np.inf, OPTIMIZER.init(start)
    job.expect(steps)
    for _ in range(steps):
        job.advance(1)
        value, gradient = evaluate(logs)
        if not np.isfinite(value + gradient.sum()):  # some fold did not converge there
            logs = (logs + best) / 2
            continue
        if value < lowest:
            best, lowest = logs, value
        if abs(gradient).max() <= 1e-7 * abs(value):
            break
        update, memory = _update(gradient, memory)
        logs = np.clip(logs + np.asarray(update), *limits)
    return best


_update = jax.jit(OPTIMIZER.update)
