"""From a problem to lanes and threads, and from what they find to each fold's path."""

from collections.abc import Iterator

import numpy as np

from jaxreg.runtime import sizes
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.certificate import STEP_LIMIT, status_of
from jaxreg.solvers.problem import Path, Problem
from jaxreg.solvers.sequential import team
from jaxreg.solvers.sequential.design import Design, of_rows
from jaxreg.solvers.sequential.metric import ROW_COST, SLOT_COST
from jaxreg.solvers.sequential.state import FIT, Floats, Model, Records
from jaxreg.solvers.sequential.tasks import Task, tasks_of
from jaxreg.solvers.sequential.walk import Walk

# A sparse fit is quick only from a nearby one, so rough fits are put between distant values of λ.
LONGEST_FALL = 0.5
MOST_WAYPOINTS = 20
ROUGH_TOL = 1e-3

# Costs, in multiply-adds.
ROUND_COST = 2e6  # of a round that outweighs Python's share of it
THREAD_COST = 1.5e6  # of a round from which threads pay
SCREEN_COST = 1e5  # of a product with X from which a working set pays
FEW_COEFFICIENTS = 100  # that need no working set

LEAST_SEGMENT = 25  # fits. A path is cut into segments, solved side by side, to fill its rounds
MOST_LANES = 24  # in one thread
ROW_MEMORY = 2**20  # numbers of η in the lanes of one thread
FACTOR_MEMORY = 2**24  # numbers in the Hessians and factors of all lanes under way


KNOBS = (0.,)*8  # KNOB
class Sequential:
    def __init__(self, problem: Problem, top: float) -> None:
        """`top` is the λ from which nothing is in the model, or inf."""
        self.problem, self.top, reg = problem, top, problem.reg
        coupled = problem.loss.link == "softmax"
        self.model = Model(problem.loss.quadratic, coupled, not reg.entrywise, bool(reg.smooth), KNOBS)
        self.design = None if problem.cells.has_gram else of_rows(problem)

        outputs, rows = problem.outputs, len(problem.y) if self.design else problem.n
        self.coefficients = outputs * (1 + problem.n)
        product_cost = outputs * (self.design.cost if self.design else problem.n**2)
        self.lane_cost = 2 * product_cost + ROW_COST * outputs * rows
        self.most_lanes = int(np.clip(ROW_MEMORY // (outputs * rows), 1, MOST_LANES))
        self.screened = bool(
            reg.sparse and self.coefficients > FEW_COEFFICIENTS and product_cost + SLOT_COST * self.coefficients > SCREEN_COST
        )

    def fit(self, lams: Floats) -> Iterator[Path]:
        """Each fold's path, for falling, positive values of λ."""
        problem, job = self.problem, self.problem.job
        most = max(job.cores * self.most_lanes // problem.targets, 1)
        for piece in sizes.slices(len(problem.folds), most):
            yield from self._fit_folds(range(piece.start, piece.stop), lams)

    def _fit_folds(self, folds: range, lams: Floats) -> Iterator[Path]:
        problem, job = self.problem, self.problem.job
        segments = [self._with_waypoints(lams[piece]) for piece in self._segments(len(lams))]
        walks: dict[tuple[int, int], list[Walk]] = {}
        count = len(folds) * problem.targets * len(segments)

        def prepare(fold: int) -> tuple[Design, list[Walk]]:
            design, tasks = tasks_of(problem, fold, self.design)
            for target, task in enumerate(tasks):
                walks[fold, target] = [self._walk(task, fold, fits) for fits in segments]
            return design, [walk for target in range(len(tasks)) for walk in walks[fold, target]]

        def run(design: Design, own: list[Walk]) -> None:
            for piece in sizes.slices(len(own), self.most_lanes):
                under_way = min(count, job.cores * (piece.stop - piece.start))
                capacity = min(self.coefficients, int((FACTOR_MEMORY / under_way) ** 0.5))
                how = {"capacity": capacity, "screened": self.screened, "job": job}
                team.run(design, own[piece], problem.loss, self.model, **how)

        # A quadratic loss leaves the kernel only at the end of a block.
        round_cost = count * self.lane_cost * (len(lams) / 4 if self.model.quadratic else 1)
        parallel = round_cost > THREAD_COST
        if self.design is None:  # each fold has rows of its own
            list(job.each(lambda fold: run(*prepare(fold)), folds, parallel=parallel))
        else:
            lanes = [walk for fold in folds for walk in prepare(fold)[1]]
            if not self.screened or problem.tall:  # one pass, in place of many for a few columns
                self.design.columns(np.arange(1 + problem.n))
            teams = sizes.slices(count, -(-count // job.cores) if parallel else count)
            list(job.each(lambda piece: run(self.design, lanes[piece]), teams))
        for fold in folds:
            yield self._path(fold, [walks[fold, t] for t in range(problem.targets)], lams)

    def _segments(self, length: int) -> list[slice]:
        lanes = len(self.problem.folds) * self.problem.targets
        wanted = min(ROUND_COST // (lanes * self.lane_cost), length // LEAST_SEGMENT)
        if self.screened or self.model.quadratic or wanted < 2:
            return [slice(None)]
        return sizes.slices(length, -(-length // int(wanted)))

    def _with_waypoints(self, lams: Floats) -> Records:
        """The fits of one lane, with λ in place of the strength."""
        waypoints = np.zeros(0)
        if 0 < self.top < np.inf:
            above = np.minimum(np.append(self.top, lams[:-1]), self.top)
            for index in np.flatnonzero(lams < LONGEST_FALL * above):
                falls = np.log(lams[index] / above[index]) / np.log(LONGEST_FALL)
                steps = np.linspace(0, 1, min(int(falls), MOST_WAYPOINTS) + 2)[1:-1]
                waypoints = np.append(waypoints, above[index] * (lams[index] / above[index]) ** steps)
        fits = np.zeros(len(lams) + len(waypoints), FIT)
        fits["strength"] = np.append(lams, waypoints)
        fits["tol"], fits["step_limit"] = max(self.problem.tol, ROUGH_TOL), np.inf
        fits["tol"][: len(lams)], fits["step_limit"][: len(lams)] = self.problem.tol, STEP_LIMIT
        return fits.take(np.argsort(-fits["strength"], kind="stable"))

    def _walk(self, task: Task, fold: int, fits: Records) -> Walk:
        fits = fits.copy()
        fits["strength"] = self.problem.strength(fold, fits["strength"])
        return Walk(task, fits, screened=self.screened, grouped=self.model.grouped)

    def _path(self, fold: int, targets: list[list[Walk]], lams: Floats) -> Path:
        problem, width = self.problem, 1 + self.problem.n
        stretches = [[part for walk in walks for part in walk.stretches] for walks in targets]
        used = (targets[0][0].task.start != 0).any(axis=0)
        used[0] = True
        for part in (part for own in stretches for part in own):
            used[part.members[part.solutions.any(axis=0)] % width] = True
        columns, places = np.flatnonzero(used[1:]), used.cumsum() - 1

        theta = np.empty((len(lams), problem.targets, problem.outputs, 1 + len(columns)))
        fits = np.empty(theta.shape[:2], FIT)
        for target, own in enumerate(stretches):
            theta[:, target], done = targets[target][0].task.start[:, used], 0
            for members, solutions, found in own:
                asked = found["step_limit"] < np.inf
                (outputs, features), rows = np.divmod(members, width), slice(done, done + asked.sum())
                kept = used[features]
                theta[rows, target, outputs[kept], places[features[kept]]] = solutions[asked][:, kept]
                fits[rows, target], done = found[asked], rows.stop
        if self.design is None:
            theta[..., 0] = baseline(problem, fold).bias

        coefs = np.zeros((*theta.shape[:-1], problem.n))
        scaling, reg = problem.cells.scaling(fold).take(columns), problem.reg.take(columns)
        coefs[..., columns], intercepts = scaling.reported(theta, reg, problem.loss)
        optimality = fits["optimality"].copy()
        return Path(coefs, intercepts, optimality, status_of(optimality, problem.tol, fits["settled"]))
