"""Leave-one-out that can be trusted: the shortcut, with refits for the rows that it may get wrong.

The shortcut assumes that a row's absence changes neither the features nor the Hessian. Each
assumption gives each row a doubt: a generous guess at the error in its loss. While the doubts add
up to more than a λ can tolerate, the most doubtful rows are refitted, and the errors found in them
say how much of the other rows' doubt is real. Tall, well-behaved data needs no refit.
"""

import numpy as np

from jaxreg.inference.leave_one_out import LeftOut, leave_one_out, without_rows
from jaxreg.objective.arrays import divide
from jaxreg.runtime import sizes
from jaxreg.selection.study import Study
from jaxreg.solvers import rowwise
from jaxreg.solvers.baseline import baseline
from jaxreg.solvers.certificate import CONVERGED
from jaxreg.solvers.problem import Path

TOLERANCE = 0.02  # of the loss, at a λ that may be chosen
LOOSE_TOLERANCE = 0.15  # at a λ that clearly overfits
GLANCE = 8  # doubts change slowly along the path, so a first look takes one λ in this many
FIRST_REFITS = 8  # rows; each later round takes twice as many
MOST_FOLDS = 32  # in one problem, where each may hold a Gram matrix
MOST_ODDS = 5.0  # of a leverage: beyond this the step says nothing, however near 1 it comes
ONLY_ROW = 1 - 1e-9  # the share of a feature's variance of a row in which alone it varies


class LeaveOneOut:
    """The final fit's rows, each predicted without itself. Targets are apart, as they are scored.

    `rival` is each target's least loss at other λ, which these must beat to be chosen.
    """

    def __init__(self, study: Study, lams: np.ndarray, path: Path, rival: np.ndarray | float):
        self.study, self.lams, self.problem = study, lams, study.plan.problem
        self.optimality, self.status = path.optimality.copy(), path.status.copy()
        self._rows = study.split.fitted
        self._shares = self.problem.shares(0)[self._rows]
        self._y = rowwise.rows_last(study.data.y[..., None], self._rows)
        self._shortcut = leave_one_out(study.plan, lams, path)
        self._refits: list[tuple[np.ndarray, np.ndarray]] = []  # positions, and η at the first λ
        self._refitted = np.zeros(len(self._rows), int)  # at how many λ, for each row
        self._feature_doubt = _feature_doubt(study, self._shares)
        if not self._plainly_sound():
            self._check(rival)

    def eta(self, piece: slice) -> np.ndarray:
        """(L, targets, outputs, rows), for a slice of the path."""
        return self._corrected(self._apart(self._shortcut(piece).eta), piece)

    def _plainly_sound(self) -> bool:
        """Whether a glance at some of the λ, the smallest among them, finds ample margin."""
        if self.problem.is_ridge and self._feature_doubt.max() <= TOLERANCE:
            return True
        glanced = range((len(self.lams) - 1) % GLANCE, len(self.lams), GLANCE)
        parts = (glanced[piece] for piece in self._pieces(len(glanced)))
        surveys = (self._survey(slice(part.start, part.stop, part.step)) for part in parts)
        return all((doubt.sum(axis=0) < TOLERANCE / 2 * abs(loss)).all() for loss, doubt in surveys)

    def _check(self, rival: np.ndarray | float) -> None:
        real = np.ones((2, len(self.lams), len(self._y)))  # the share of each kind of doubt
        counts = [FIRST_REFITS] * 2
        while True:
            surveys = [self._survey(piece) for piece in self._pieces(len(self.lams))]
            loss, doubt = (np.concatenate(part, axis=-2) for part in zip(*surveys, strict=True))
            excess = divide(real * doubt, self._allowed(loss, rival))
            excess = np.nan_to_num(excess, nan=np.inf) * (doubt != 0) * (self.status == CONVERGED)
            unsure = excess.sum(axis=0) > 1
            if not unsure.any():
                return
            kind = int((excess * unsure).max(axis=(1, 2)).argmax())
            length = np.flatnonzero(unsure.any(axis=1))[-1] + 1
            positions = self._most_doubtful(kind, unsure[:length], counts[kind])
            real[kind, :length] = self._refit(positions, length, kind)
            counts[kind] *= 2

    def _allowed(self, loss: np.ndarray, rival: np.ndarray | float) -> np.ndarray:
        """The error that each λ tolerates. It never brings one that overfits near the best."""
        loss = np.where((self.status == CONVERGED) & ~np.isnan(loss), loss, np.inf)
        best = np.minimum(loss.min(axis=0), rival)
        overfits = (np.arange(len(loss))[:, None] > loss.argmin(axis=0)) | (best == rival)
        if self.study.options.score is not None or self.study.penalty.joint:
            overfits[:] = False  # the choice is then not by each target's own loss
        spare = np.minimum((loss - best) / 2, LOOSE_TOLERANCE * abs(loss))
        return np.maximum(TOLERANCE * abs(loss), np.where(overfits, spare, 0))

    def _survey(self, piece: slice) -> tuple[np.ndarray, np.ndarray]:
        """The mean loss (L, targets), and each kind's mean doubt."""
        losses, doubts = self._doubts(piece)
        return losses @ self._shares, doubts @ self._shares

    def _doubts(self, piece: slice) -> tuple[np.ndarray, np.ndarray]:
        """Each row's loss (L, targets, rows), and its doubts: from the features, and the step."""
        self.problem.job.advance()
        left_out = self._shortcut(piece)
        losses = self._losses(self._corrected(self._apart(left_out.eta), piece))
        # A step that overflows says nothing, so the bias-only model's loss gives its row a size.
        known = np.where(np.isfinite(losses), abs(losses), baseline(self.problem, 0).loss.max())
        # A row may owe a small loss to the very error in question.
        size = (known + (known @ self._shares)[..., None]) / 2
        doubts = np.stack([size * self._feature_doubt, self._step_doubt(left_out, known, size)])
        doubts[1][~np.isfinite(losses)] = np.inf
        unchecked = np.arange(len(self.lams))[piece, None, None] >= self._refitted
        return losses, np.where(unchecked, np.nan_to_num(doubts, nan=np.inf, posinf=np.inf), 0)

    def _step_doubt(self, left_out: LeftOut, losses: np.ndarray, size: np.ndarray) -> np.ndarray:
        eta, step, leverage = left_out
        if step is None or leverage is None:
            return np.zeros_like(losses)
        problem, leverage = self.problem, leverage.clip(0, 1)
        doubt = np.minimum(leverage / (1 - leverage), MOST_ODDS) ** 2
        if not problem.reg.smooth:
            # About √k of k active features come or go, and each is worth 2/m of the loss. The
            # kinks of a penalty of the user's own are unknown, so there any of them may.
            doubt += 2 * ((leverage / len(self._rows)) ** 0.5 if problem.reg.selects else leverage)
        if problem.loss.quadratic:
            return doubt * size
        # Along a long step the curvature changes, and so may all that the step adds to the loss.
        length = abs(step).max(axis=2) / baseline(problem, 0).unit[:, None]
        added = abs(losses - abs(self._losses(self._apart(eta - step))))
        return doubt * size + added * np.minimum(length, 1)

    def _most_doubtful(self, kind: int, unsure: np.ndarray, count: int) -> np.ndarray:
        """Positions of the rows with most doubt at the `unsure` (L, targets)."""
        weights = np.zeros(len(self._rows))
        for piece in self._pieces(len(unsure)):
            doubts = self._doubts(piece)[1][kind][unsure[piece]] * self._shares
            parts = np.where(np.isinf(doubts), 1, divide(doubts, doubts.sum(axis=1, keepdims=True)))
            weights += np.nan_to_num(parts).sum(axis=0)
        unchecked = np.flatnonzero(self._refitted < len(unsure))
        return unchecked[np.argsort(-weights[unchecked], kind="stable")[:count]]

    def _refit(self, positions: np.ndarray, length: int, kind: int) -> np.ndarray:
        """Refit these rows at the first `length` λ. Returns their error over their doubt."""
        guessed, doubted = [], []
        for piece in self._pieces(length):
            losses, doubts = self._doubts(piece)
            guessed.append(losses[..., positions])
            doubted.append(doubts[kind][..., positions])
        eta = []
        for batch in sizes.slices(len(positions), MOST_FOLDS):
            study = self.study.with_problem(without_rows(self.study.problem, positions[batch]))
            fits = study.fits(self.lams[:length], losses_suffice=False)
            for fit, position in zip(fits, positions[batch], strict=True):
                eta.append(rowwise.predictors(fit.problem, self._rows[[position]], fit.path))
                self.status[:length] = np.maximum(self.status[:length], fit.path.status)
                self.optimality[:length] = np.maximum(self.optimality[:length], fit.path.optimality)
        exact = self._apart(np.concatenate(eta, axis=-1))
        self._refits.append((positions, exact))
        self._refitted[positions] = length

        shares = self._shares[positions]
        errors = (self._losses(exact, positions) - np.concatenate(guessed)) * shares
        # Errors of both signs cancel in the mean, up to the noise of so small a sample.
        error = abs(errors.sum(axis=-1)) + np.linalg.norm(errors, axis=-1)
        real = error / (np.concatenate(doubted) @ shares)
        return np.where(np.isfinite(real), real, 1)

    def _corrected(self, eta: np.ndarray, piece: slice) -> np.ndarray:
        for positions, exact in self._refits:
            part = exact[slice(*piece.indices(len(self.lams)))]
            eta[: len(part), ..., positions] = part
        return eta

    def _losses(self, eta: np.ndarray, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        return rowwise.per_row("rows", self.problem.loss, eta, self._y[..., positions])

    def _apart(self, eta: np.ndarray) -> np.ndarray:
        return eta.reshape(len(eta), len(self._y), -1, eta.shape[-1])

    def _pieces(self, length: int) -> list[slice]:
        """Each reads the rows again, so wide rows get longer slices of the path."""
        outputs = self.problem.targets * self.problem.outputs
        most = max(sizes.CHUNK // 4 // len(self._rows), self.problem.n // 8)
        return sizes.slices(length, most // outputs)


def _feature_doubt(study: Study, shares: np.ndarray) -> np.ndarray:
    """The share of each row's loss that its part in scales, means and components may hide."""
    options, has_gaps = study.options, study.data.table.has_gaps
    if study.shortcut_is_exact or not (options.standardize or options.components or has_gaps):
        return np.zeros(len(shares))
    problem = study.problem if options.components else study.plan.problem
    moments, scaling, rows = problem.cells.diagonal(0), problem.cells.scaling(0), problem.folds[0]
    rescaled = (scaling.scale != 1) | np.isclose(scaling.spread, 1)
    matters = scaling.alive & (rescaled | has_gaps | bool(options.components))
    gain = divide(1.0 * matters, (moments.x_squares / moments.weight) ** 0.5)

    def largest_share(chunk: slice) -> np.ndarray:
        """Of any feature's variance, that leaves with the row."""
        z = problem.X.rows(rows[chunk]) - moments.x_mean
        z *= gain
        z *= z
        z *= (shares[chunk] / (1 - shares[chunk]))[:, None]
        # A feature that only this row has is gone without it, whatever its scale was.
        return z.max(axis=1, where=z < ONLY_ROW, initial=0)

    chunks = sizes.row_slices(len(rows), 16 * problem.n)
    found = problem.job.each(largest_share, chunks, parallel=len(chunks) > 2)
    share = np.maximum(np.concatenate(list(found)), shares)
    doubt = (share / (1 - share)) ** 2
    if problem.loss.link == "log":  # where the loss is exponential in an error of η
        doubt = np.expm1(np.minimum(doubt, np.log(len(rows)))) + doubt
    # Components lean towards the rows that they come from, the more so the wider X is.
    return doubt + bool(options.components) * (problem.n / len(rows)) ** 0.5
