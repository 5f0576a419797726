"""From a problem to lanes and threads, and from what they find to each fold's path."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from jaxreg.runtime import sizes
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.certificate import STEP_LIMIT, status_of
from jaxreg.solvers.linear import jitter
from jaxreg.solvers.problem import Path, Problem, join
from jaxreg.solvers.sequential.design import Design, of_rows
from jaxreg.solvers.sequential.metric import FEW_ROWS, ROW_COST, SLOT_COST
from jaxreg.solvers.sequential.screening import Screen
from jaxreg.solvers.sequential.state import FIT, Floats, Model, Records
from jaxreg.solvers.sequential.tasks import Task, tasks_of
from jaxreg.solvers.sequential.team import Team
from jaxreg.solvers.sequential.walk import Walk

# A sparse fit is quick only from a nearby one, so rough fits are put between distant values of λ.
LONGEST_FALL = 0.5
MOST_WAYPOINTS = 20
ROUGH_TOL = 1e-3
GRAM_MARGIN = 0.03  # a θ that has been shrunk understates how much

# Measured costs, in multiply-adds.
ROUND_COST = 4e6  # of a round that outweighs Python's share of it
THREAD_COST = 1.2e6  # of a round from which threads pay
SCREEN_COST = 1e5  # of a product with X from which a working set pays
FEW_COEFFICIENTS = 100  # that need no working set

LEAST_SEGMENT = 25  # fits. A path is cut into segments, solved side by side, to fill its rounds
MOST_LANES = 24  # in one thread
ROW_MEMORY = 2**19  # numbers of η in the lanes of one thread
FACTOR_MEMORY = 2**23  # numbers in the Hessians and factors of all lanes under way


class Sequential:
    def __init__(self, problem: Problem, top: float) -> None:
        """`top` is the λ from which nothing is in the model, or inf."""
        self.problem, self.top, reg = problem, top, problem.reg
        # With about as many features as rows, X has a large null space, where an L2 penalty alone
        # acts. Unscaled steps never enter it, and scaled ones are slow to leave it.
        deficient = problem.X.sparse and 2 * problem.n > max(problem.m, 2 * FEW_ROWS)
        self.model = Model(
            quadratic=problem.loss.quadratic,
            coupled=problem.loss.link == "softmax",
            grouped=not reg.entrywise,
            smooth=bool(reg.smooth),
            scaled=not (deficient and reg.smooth and reg.factors.all()),
        )
        self.design = None if problem.cells.has_gram else of_rows(problem)

        outputs, rows = problem.outputs, len(self.design.rows) if self.design else problem.n
        self.coefficients = outputs * (1 + problem.n)
        product_cost = outputs * (self.design.cost if self.design else problem.n**2)
        slot_cost = SLOT_COST * self.coefficients
        self.lane_cost = 2 * product_cost + slot_cost + ROW_COST * outputs * rows
        # A slot takes the memory of some eight rows.
        self.most_lanes = int(
            np.clip(ROW_MEMORY // (outputs * max(rows, 8 * problem.n)), 1, MOST_LANES)
        )
        # Beyond the rank, the penalty's curvature holds a face up, which suits conjugate gradients.
        rank = outputs * rows * (1 if reg.lasso else 2)
        self.largest_factor = min(self.coefficients, rank + FEW_COEFFICIENTS)
        many = self.coefficients > FEW_COEFFICIENTS and product_cost + slot_cost > SCREEN_COST
        self.screened = bool(reg.sparse and many)

    def fit(self, lams: Floats) -> Iterator[Path]:
        """Each fold's path, for falling, positive values of λ."""
        problem, job, folds = self.problem, self.problem.job, range(len(self.problem.folds))
        segments = [self._with_waypoints(lams[piece]) for piece in self._segments(len(lams))]
        lanes = problem.targets * len(segments)  # of one fold
        # A quadratic loss leaves the kernel only at the end of a block.
        round_cost = lanes * self.lane_cost * (len(lams) / 4 if self.model.quadratic else 1)
        threads = job.cores if len(folds) * round_cost > THREAD_COST else 1

        def fit_alone(fold: int, by_rows: bool = False) -> Path:
            rows = self.design and self.design.on(np.unique(problem.folds[fold]))
            design, walks = self._walks(fold, rows, segments, by_rows=by_rows)
            self._run(design, walks, teams=min(len(folds), threads))
            path = self._path(fold, walks)
            if rows or by_rows or not self._outruns_gram(fold, path):
                return path
            return fit_alone(fold, by_rows=True)

        if self.design is None or self.design.beyond_cache:  # each fold has rows of its own
            yield from job.each(fit_alone, folds, parallel=threads > 1)
            return
        for piece in sizes.slices(len(folds), threads * self.most_lanes // lanes):
            designs, by_fold = zip(
                *(self._walks(f, self.design, segments) for f in folds[piece]), strict=True
            )
            walks = [walk for own in by_fold for walk in own]
            teams = [walks[part] for part in sizes.slices(len(walks), -(-len(walks) // threads))]
            list(job.each(partial(self._run, designs[0], teams=len(teams)), teams))
            yield from map(self._path, folds[piece], by_fold)

    def _walks(
        self, fold: int, rows: Design | None, segments: list[Records], *, by_rows: bool = False
    ) -> tuple[Design, list[Walk]]:
        """One for each target and segment, on these rows or on a root of the Gram matrix."""
        design, tasks = tasks_of(self.problem, fold, rows, by_rows=by_rows)
        if rows and (self.problem.tall or not self.screened):  # one pass serves better than many
            design.columns(np.arange(1 + self.problem.n))
        return design, [self._walk(task, fold, fits) for task in tasks for fits in segments]

    def _outruns_gram(self, fold: int, path: Path) -> bool:
        """Whether some θ is so long that the Gram matrix's rounding, a slight ridge, shrinks it."""
        scaling, unit = self.problem.cells.scaling(fold), baseline(self.problem, fold).unit
        squares = (path.coefs**2 @ (scaling.scale * scaling.spread) ** 2).max(axis=2)
        ridge = jitter(np.empty((0, self.problem.n)))
        return bool((ridge * squares > (GRAM_MARGIN * STEP_LIMIT * unit) ** 2).any())

    def _run(self, design: Design, walks: list[Walk], *, teams: int) -> None:
        """As one of so many `teams` at work."""
        for piece in sizes.slices(len(walks), self.most_lanes):
            room = int((FACTOR_MEMORY / teams / (piece.stop - piece.start)) ** 0.5)
            team = Team(design, walks[piece], self.model, min(self.largest_factor, room))
            team.run(self.problem.loss, self.problem.job)

    def _segments(self, length: int) -> list[slice]:
        lanes = len(self.problem.folds) * self.problem.targets
        wanted = int(min(ROUND_COST // (lanes * self.lane_cost), length // LEAST_SEGMENT))
        if self.screened or self.model.quadratic or wanted < 2:
            return [slice(None)]
        return sizes.slices(length, -(-length // wanted))

    def _with_waypoints(self, lams: Floats) -> Records:
        """The fits of one lane, with λ in place of the strength."""
        waypoints = []
        if 0 < self.top < np.inf:
            above = np.minimum(np.append(self.top, lams[:-1]), self.top)
            for index in np.flatnonzero(lams < LONGEST_FALL * above):
                fall = lams[index] / above[index]
                count = min(int(np.log(fall) / np.log(LONGEST_FALL)), MOST_WAYPOINTS)
                waypoints += [above[index] * fall ** (i / (count + 1)) for i in range(1, count + 1)]
        fits = np.zeros(len(lams) + len(waypoints), FIT)
        fits["strength"] = np.append(lams, waypoints)
        fits["tol"], fits["step_limit"] = max(self.problem.tol, ROUGH_TOL), np.inf
        fits["tol"][: len(lams)], fits["step_limit"][: len(lams)] = self.problem.tol, STEP_LIMIT
        return fits.take(np.argsort(-fits["strength"], kind="stable"))

    def _walk(self, task: Task, fold: int, fits: Records) -> Walk:
        fits, grouped = fits.copy(), self.model.grouped
        fits["strength"] = self.problem.strength(fold, fits["strength"])
        screen = Screen(task, grouped=grouped) if self.screened else None
        return Walk(task, fits, screen, grouped=grouped)

    def _path(self, fold: int, walks: list[Walk]) -> Path:
        each = sizes.slices(len(walks), len(walks) // self.problem.targets)
        return join([self._target_path(fold, t, walks[own]) for t, own in enumerate(each)], axis=1)

    def _target_path(self, fold: int, target: int, walks: list[Walk]) -> Path:
        """Only the columns that some fit uses are turned into the user's units."""
        problem, width = self.problem, 1 + self.problem.n
        stretches = [stretch for walk in walks for stretch in walk.stretches]
        fits = np.concatenate([stretch.fits for stretch in stretches], dtype=FIT)
        used = np.arange(width) == 0
        nonzero = [solutions.any(axis=0) for _, solutions, _ in stretches]
        for stretch, kept in zip(stretches, nonzero, strict=True):
            used[stretch.members[kept] % width] = True
        columns, places = np.flatnonzero(used[1:]), used.cumsum() - 1

        theta, done = np.zeros((len(fits), 1, problem.outputs, 1 + len(columns))), 0
        for (members, solutions, _), kept in zip(stretches, nonzero, strict=True):
            outputs, features = np.divmod(members[kept], width)
            theta[done : done + len(solutions), 0, outputs, places[features]] = solutions[:, kept]
            done += len(solutions)
        if not (asked := fits["step_limit"] < np.inf).all():
            theta, fits = theta[asked], fits[asked]
        if self.design is None:
            theta[..., 0] = baseline(problem, fold).bias[target]

        scaling, reg = problem.cells.scaling(fold).take(columns), problem.reg.take(columns)
        coefs, intercepts = scaling.reported(theta, reg, problem.loss)
        if len(columns) < problem.n:
            coefs, few = np.zeros((*theta.shape[:-1], problem.n)), coefs
            coefs[..., columns] = few
        optimality = fits["optimality"][:, None].copy()
        status = status_of(optimality, problem.tol, fits["settled"][:, None])
        return Path(coefs, intercepts, optimality, status)
