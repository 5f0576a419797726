"""From a user's data and options to the solvers' problems, and their fits back again."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxreg.data.features import Features
from jaxreg.data.offsets import refuse_raw_exposure
from jaxreg.data.per_feature import Names, by_target, has_labels, match_options
from jaxreg.matrix.dense import Matrix
from jaxreg.matrix.holding import hold
from jaxreg.matrix.moments import Moments
from jaxreg.objective.losses import Softmax, as_loss
from jaxreg.objective.penalties import GroupLasso, as_penalty, regulariser
from jaxreg.objective.promises import check_penalty
from jaxreg.objective.regularisers import Regulariser
from jaxreg.results.model import Model
from jaxreg.results.precision import Precision, tolerance_of
from jaxreg.runtime.job import Job
from jaxreg.runtime.lazy import lazy
from jaxreg.selection.agreement import check_agreement
from jaxreg.selection.limits import refuse_too_large
from jaxreg.selection.options import Options
from jaxreg.selection.reading import read_data
from jaxreg.selection.repeats import merge_repeats
from jaxreg.selection.scorers import as_score
from jaxreg.selection.scores import Scorer
from jaxreg.selection.splits import split_rows
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.certificate import default_tol
from jaxreg.solvers.plan import Plan
from jaxreg.solvers.problem import Path, Problem
from jaxreg.solvers.projection import Projection, as_ridge, principal_components
from jaxreg.solvers.spectral.ridge import Decomposition


class Fit(NamedTuple):
    """One fold's path, with the problem whose features it is fitted on."""

    problem: Problem
    fold: int
    path: Path


class Study:
    """Create and use it inside `job.running()`."""

    def __init__(self, X: Any, y: Any, options: Options, job: Job) -> None:
        options = replace(options, offset=by_target(options.offset, y))
        self.loss = as_loss(options.loss)
        self.penalty = as_penalty(options.penalty)
        self.data = data = read_data(X, y, options, job.hosts)
        if data.classes is not None and len(data.classes) > 2:
            self.loss = Softmax()
        self._check_targets()
        self.options = options = replace(options, score=as_score(options.score, data.classes))
        self.scorer = Scorer(self.loss, data.classes, job.hosts)
        self.scorer.check(options.score, data.weights)
        split = split_rows(data, options)
        self.rows = split.counts(data)
        by_rows = split.single or split.by_row or callable(options.score)
        by_rows |= bool(options.inference) and self.loss.dispersion is None  # a sandwich of rows
        if not (self.loss.quadratic or by_rows or data.hosts.many):
            data, split = merge_repeats(data, split)
        self.data, self.split = data, split
        self.features = Features.fit(
            data.table, split.fitted, data.weights, degree=options.degree, unseen=options.unseen
        )
        n = self.features.count
        if (options.components or 0) > n:
            raise ValueError(f"components is {options.components}, but there are {n} features")
        self._apart: dict[Problem, Problem] = {}
        self._size = options.components or n
        self._match_labels()
        self._reg = self.bound_penalty(self.options.penalty_factors)
        if options.inference and (not self._reg.ridge or options.components):
            raise ValueError("inference needs the L2 penalty, without bounds or components")

        y = data.y[:, None] if self.penalty.joint else data.y[..., None]
        offset = 0.0 if data.offset is None else data.offset
        offset = np.broadcast_to(offset, data.y.shape).reshape(y.shape)
        pairs = split.folds if split.single else [(split.fitted, np.zeros(0, int)), *split.folds]
        self.problem = Problem(
            X=self._hold(self.features, job),
            y=y,
            offset=offset,
            weights=data.weights,
            outputs=len(data.classes) if self.loss.link == "softmax" else y.shape[2],  # type: ignore[arg-type]
            loss=self.loss,
            reg=regulariser(as_penalty("l2"), n, None, None) if options.components else self._reg,
            standardize=bool(options.standardize),
            stand_ins=self.features.stand_ins if options.standardize else None,
            categories=self.features.categories,
            intercept=bool(options.intercept),
            tol=options.tol or default_tol(np.float64),
            folds=[train for train, _ in pairs],
            held_out=[validation for _, validation in pairs],
            job=job,
        )
        refuse_too_large(self.problem, options, by_row=split.by_row)
        check_penalty(self.penalty, self._size, self.problem.outputs)
        check_agreement(options, self.loss, self._reg, job.hosts)

    @lazy
    def plan(self) -> Plan:
        """The final fit's plan. Unless folds need features of their own, it is theirs too."""
        return Plan(self._final[0] if self._separate else self.problem)

    def fits(self, lams: np.ndarray, *, losses_suffice: bool) -> Iterator[Fit]:
        """Every fold's path, the final fit's first. Others may come without coefficients."""
        problem = self.problem
        problem.job.expect(len(lams) * len(problem.folds) * problem.targets)
        for fold, path in enumerate(self.plan.fit(lams, losses_suffice=losses_suffice)):
            yield Fit(self.plan.problem, fold, path)
        for fold in range(1, len(problem.folds) if self._separate else 0):
            own = self.fold_problem(fold)[0]
            yield Fit(own, 0, next(Plan(own).fit(lams)))

    def with_problem(self, problem: Problem) -> "Study":
        """For `fits` on other folds of the same rows."""
        other = copy(self)
        for name in ("plan", "_final", "_design"):  # all that is computed from the folds
            vars(other).pop(name, None)
        other.problem = problem
        return other

    def fold_problem(self, fold: int) -> tuple[Problem, int]:
        """The problem that holds this fold, and the fold's position in it."""
        return (self._own_problem(fold)[0], 0) if self._separate else (self.problem, fold)

    def bound_penalty(self, factors: Any) -> Regulariser:
        penalty, options = self.penalty, self.options
        if isinstance(penalty, GroupLasso) and penalty.groups is None and not options.components:
            penalty = replace(penalty, groups=self.features.sources)
        return regulariser(penalty, self._size, factors, options.bounds)

    def in_features(self, path: Path) -> Path:
        """The final fit's path on the features, where it was fitted on their components."""
        return self._final[1].back(path) if self._separate and self._final[1] else path

    def apart(self, fit: Fit) -> Fit:
        """With the targets that a penalty joins set apart, which is how they are scored."""
        problem, path = fit.problem, fit.path
        if (count := problem.y.shape[2]) == 1:
            return fit
        if problem not in self._apart:
            y, offset = problem.y.swapaxes(1, 2), problem.offset.swapaxes(1, 2)
            self._apart[problem] = replace(problem, y=y, offset=offset, outputs=1)
        shared = (np.repeat(field, count, axis=1) for field in (path.optimality, path.status))
        path = Path(path.coefs.swapaxes(1, 2), path.intercepts.swapaxes(1, 2), *shared)
        return Fit(self._apart[problem], fit.fold, path)

    def weight_of(self, rows: np.ndarray) -> float:
        """Over all processes."""
        return self.data.hosts.total(self.data.weights[rows].sum())

    def feature_sds(self) -> np.ndarray:
        """On the final fit's rows."""
        moments = self._feature_moments()
        return (moments.x_squares / moments.weight) ** 0.5

    @property
    def shortcut_is_exact(self) -> bool:
        """Leave-one-out by formula holds scales, means and components at their all-row values."""
        return self.plan.problem.is_ridge and not (self.options.standardize or self._separate)

    def public(self, values: np.ndarray) -> np.ndarray:
        """From (…, targets, outputs) to the axes that users see: [classes,] [targets]."""
        values = values.swapaxes(-1, -2) if self.loss.link == "softmax" else values[..., 0]
        return values if self.data.many_targets else values[..., 0]

    def per_target(self, values: np.ndarray) -> Any:
        """From (…, targets) to what users see."""
        if self.data.many_targets:
            return values
        return values[..., 0] if values.ndim > 1 else values[0].item()

    def model(self, lam: Any, coefs: np.ndarray, intercepts: np.ndarray, loss: Any = 0.0) -> Model:
        """From coefs (targets, outputs, n), intercepts (targets, outputs) and their training J₀."""
        theta = np.concatenate([intercepts[None], np.moveaxis(coefs, -1, 0)])
        return Model(
            features=self.features,
            link=self.loss.link,
            loss=self.loss.name,
            penalty=self.penalty.name,
            lam=lam,
            theta=self.public(theta),
            classes=self.data.classes,
            target_names=self.data.target_names,
            uses_offset=self.data.offset is not None,
            offset_name=self.data.offset_name,
            precision=self._precision(loss),
        )

    def _precision(self, loss: Any) -> Precision:
        plain = baseline(self.plan.problem, 0)
        magnitudes = np.hypot(self._feature_moments().x_mean, self.feature_sds())
        tolerance = tolerance_of(plain.unit, loss, plain.loss) * np.ones(self.data.y.shape[1])
        return Precision(magnitudes, np.asarray(self.per_target(tolerance)))

    def _feature_moments(self) -> Moments:
        problem = self._design if self.options.components else self.plan.problem
        return problem.cells.diagonal(0)

    def _match_labels(self) -> None:
        """Put whatever is given per feature into the features' order."""
        given = self.penalty, self.options.penalty_factors, self.options.bounds
        if has_labels(*given):
            if self.options.components:
                raise ValueError("components have no names, so GroupLasso's groups must be a list")
            self.penalty, factors, bounds = match_options(*given, Names.of(self.features))
            self.options = replace(self.options, penalty_factors=factors, bounds=bounds)

    def _hold(self, features: Features, job: Job) -> Matrix:
        return hold(features.matrix(self.data.table), self.split.fitted, job)

    def _own_problem(self, fold: int) -> tuple[Problem, Projection | None]:
        """One fold alone, with gaps filled and components taken from its training rows only."""
        problem, table, index = self.problem, self.data.table, fold
        if table.has_gaps:
            features = self.features.with_means_of(table, problem.folds[fold], problem.weights)
            problem, index = problem.only_fold(fold, X=self._hold(features, problem.job)), 0
        held_out = [self.problem.held_out[fold]]
        if not self.options.components:
            return replace(problem.only_fold(index), held_out=held_out), None
        design = as_ridge(problem) if table.has_gaps else self._design
        projection = principal_components(Decomposition(design, index), problem, self._reg)
        return replace(projection.problem, held_out=held_out), projection

    @property
    def _separate(self) -> bool:
        return bool(self.options.components) or self.data.table.has_gaps

    @lazy
    def _final(self) -> tuple[Problem, Projection | None]:
        return self._own_problem(0)

    @lazy
    def _design(self) -> Problem:
        return as_ridge(self.problem)

    def _check_targets(self) -> None:
        data = self.data
        wrong, expected = self.loss.refuses(data.y)
        if wrong.any() and not self.loss.classifies:
            row, target = np.argwhere(wrong)[0]
            raise ValueError(
                f"{data.target_columns[target].place(row)} is {data.y[row, target]:g}, "
                f"but for the {self.loss.name} loss it must be {expected}"
            )
        if self.loss.link == "log" and data.offset is not None:
            refuse_raw_exposure(data.y, data.offset, data.weights, data.hosts)
        if self.loss.link == "softmax" and data.offset is not None:
            raise ValueError("offset cannot be combined with more than two classes")
        if self.loss.link == "softmax" and self.penalty.joint and data.y.shape[1] > 1:
            raise ValueError("GroupLasso(joint=True) cannot join targets of more than two classes")
