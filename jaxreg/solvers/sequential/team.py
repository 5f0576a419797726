"""The lanes that one thread advances together, a round at a time."""

import numpy as np

from jaxreg.objective.arrays import divide
from jaxreg.objective.losses import AbstractLoss
from jaxreg.runtime import sizes
from jaxreg.runtime.job import Job
from jaxreg.solvers.sequential.derivatives import RowDerivatives
from jaxreg.solvers.sequential.design import Design
from jaxreg.solvers.sequential.iteration import advance
from jaxreg.solvers.sequential.state import (
    FACE,
    FEATURE,
    FIT,
    HISTORY,
    LATEST,
    MEMORY,
    PENALTY,
    SHARE,
    STATE,
    UNKNOWN,
    Floats,
    Lane,
    Model,
    Scratch,
    aligned,
)
from jaxreg.solvers.sequential.walk import Walk

# The products that a fit is thought to take by conjugate gradients, until a lane has tried.
SMOOTH_PRODUCTS, KINKED_PRODUCTS = 2, 20


class Team:
    """`capacity` is the order of the largest factor."""

    def __init__(self, design: Design, walks: list[Walk], model: Model, capacity: int) -> None:
        self.design, self.walks, self.model = design, walks, model
        tasks, m = [walk.task for walk in walks], design.length
        count, outputs, padded = len(tasks), len(tasks[0].start), sizes.padded(m, 8)
        self.state = np.zeros(count, STATE)
        for name in ("gradient_scale", "unit", "base_curvature"):
            self.state[name] = [getattr(task, name) for task in tasks]
        self.state["usual_products"] = SMOOTH_PRODUCTS if model.smooth else KINKED_PRODUCTS
        shares = sizes.pad(np.array([task.weights for task in tasks]), (padded,))
        self.weights = np.stack([shares, divide(1.0, shares)], 1, out=aligned((count, 2, padded)))
        self.eta, self.lagged = aligned((count, outputs, padded)), aligned((count, outputs, m))
        self.capacity, self.order = capacity, np.empty((count, 0), np.int64)
        self.hessian, self.factor = np.empty((2, count, 0))
        self._rows, self._vectors = aligned((4, outputs, m)), aligned((5, m + 8))

    def run(self, loss: AbstractLoss, job: Job) -> None:
        """Take every walk to its end."""
        tasks = [walk.task for walk in self.walks]
        rows = RowDerivatives(loss, tasks, self.weights[:, SHARE], self.eta)
        while any(len(walk.block) for walk in self.walks):
            done = sum(walk.done for walk in self.walks)
            self._solve_block(rows, job)
            job.advance(sum(walk.done for walk in self.walks) - done)

    def _solve_block(self, rows: RowDerivatives, job: Job) -> None:
        screened = self.walks[0].screen is not None
        lanes, scratch = self._room(screened)
        for number, walk in enumerate(self.walks):
            walk.write(lanes, number)
        X, derivatives = self.design.columns(lanes.features["column"].ravel()), rows.before_any
        while advance(X, self.model, lanes, *derivatives, scratch):
            job.advance()
            derivatives = rows.at_present()

        sums = self._sums(lanes) if screened else None
        for number, walk in enumerate(self.walks):
            walk.read(lanes, number, None if sums is None else sums[number])

    def _sums(self, lanes: Lane) -> Floats:
        """The rows' gradients over the strength, times every column: (lanes, fits, K, n)."""
        gradients, strengths = lanes.row_gradients, lanes.fits["strength"]
        if self.walks[0].task.has_bias:
            # They all but sum to zero. Once they do, X needs no centring.
            shares = self.weights[:, None, None, SHARE, : self.design.length]
            gradients -= gradients.sum(axis=-1, keepdims=True) * shares
        gradients /= np.where(strengths > 0, strengths, 1)[..., None, None]
        return self.design.sums(gradients)

    def _room(self, screened: bool) -> tuple[Lane, Scratch]:
        """For the walks' present working sets and blocks."""
        count, outputs, m = self.lagged.shape
        w = max(max(len(walk.members) for walk in self.walks), 1)
        fits = max(len(walk.block) for walk in self.walks)
        if self.order.shape[1] < min(w, self.capacity):
            self._grow_factors(min(w + w // 2, self.capacity))
        lanes = Lane(
            state=self.state,
            fits=np.zeros((count, fits), FIT),
            features=np.zeros((count, w), FEATURE),
            penalty=np.empty((count, w), PENALTY),
            face=np.empty((count, w), FACE),
            theta=np.empty((count, LATEST + HISTORY, w)),
            gradient=np.empty((count, 2, w)),
            secants=np.empty((count, MEMORY, 2, w)),
            weights=self.weights,
            eta=self.eta,
            lagged=self.lagged,
            hessian=self.hessian,
            factor=self.factor,
            order=self.order,
            solutions=np.empty((count, fits, w)),
            row_gradients=np.zeros((count, fits, outputs * screened, m)),
        )
        scratch = Scratch(
            step=np.empty(w),
            trial=np.empty(w),
            amounts=np.empty(w),
            sums=np.empty((3, w)),
            slots=np.empty(w, np.int64),
            features=np.empty(w, FEATURE),
            unknowns=np.empty(w, UNKNOWN),
            packed=np.empty((6, w)),
            row_gradient=self._rows[0],
            curvature=self._rows[1],
            row_step=self._rows[2],
            row_trial=self._rows[3],
            vectors=self._vectors,
            multipliers=np.empty((2, max(MEMORY, HISTORY))),
        )
        return lanes, scratch

    def _grow_factors(self, capacity: int) -> None:
        count, size = len(self.state), self.state["size"].max()
        order = np.empty((count, capacity), np.int64)
        hessian, factor = np.empty((2, count, capacity * (capacity + 1) // 2))
        used = slice(size * (size + 1) // 2)
        hessian[:, used], factor[:, used] = self.hessian[:, used], self.factor[:, used]
        order[:, :size] = self.order[:, :size]
        self.order, self.hessian, self.factor = order, hessian, factor
