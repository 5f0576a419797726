"""Time jaxreg and glmnet on one problem, one after the other."""

import signal
import time
import warnings
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import floor, log10, nan
from typing import NamedTuple

import numpy as np

import jaxreg
from benchmarks.accuracy import deviance_share, violation
from benchmarks.contestants.glmnet import DEFAULT_THRESHOLD, Session
from benchmarks.measure import SLOW
from benchmarks.problem import N_LAMS, Fits, cores

TOLERANCE = 1e-6  # jaxreg's default
TIGHTEST_THRESHOLD = 1e-18  # beyond it, rounding keeps glmnet from ever stopping
REPEAT_SECONDS, MOST_REPEATS = 0.5, 7
BRIEF = 0.15  # seconds; under this, glmnet may be faster without handing out the folds


@dataclass
class Run:
    seconds: float = nan  # NaN if it failed, and the limit if it was stopped
    stopped: bool = False
    incomplete: bool = False  # some λ has no fit, or no certified one
    violation: float = nan
    test_loss: float = nan  # as a share of the bias-only model's
    notes: list[str] = field(default_factory=list)


class Pair(NamedTuple):
    ours: Run
    theirs: Run

    @property
    def ratio(self) -> float:
        """The speed-up: a bound if one was stopped, and NaN if both were or either failed."""
        both = self.ours.stopped and self.theirs.stopped
        return nan if both else self.theirs.seconds / self.ours.seconds


class Race:
    """The comparisons on one drawn problem. Each call gets `limit` seconds."""

    def __init__(self, drawn, limit):
        self.drawn, self.problem, self.limit = drawn, drawn.problem, limit
        self.session = None

    def same_grid(self) -> Pair:
        ours, fit = self._jaxreg(self.drawn.options)
        if fit is not None:
            ours.violation = violation(self.problem, Fits(fit.lams, fit.intercepts, fit.coefs))
        return Pair(ours, self._glmnet_paths(DEFAULT_THRESHOLD))

    def equal_accuracy(self, same_grid: Pair) -> Pair:
        """With glmnet's threshold lowered by powers of ten until it meets jaxreg's tolerance."""
        run, threshold = same_grid.theirs, DEFAULT_THRESHOLD
        while run.violation > TOLERANCE and threshold > TIGHTEST_THRESHOLD:
            # The violation falls about as the threshold's square root. Err on the loose side.
            powers = max(floor(2 * log10(run.violation / TOLERANCE)), 1)
            threshold = max(threshold / 10**powers, TIGHTEST_THRESHOLD)
            run = self._glmnet_paths(threshold)
            run.notes.append(f"thresh {threshold:.0e}")
        return Pair(same_grid.ours, run)

    def defaults(self) -> Pair:
        """Each is told the model and the folds, and picks the λ of least validation loss."""
        told = {name: self.drawn.options[name] for name in ("loss", "penalty", "cv", "progress")}
        ours, fit = self._jaxreg(told)
        if fit is not None:
            ours.test_loss = deviance_share(self.problem, Fits(nan, fit.intercept, fit.coef[None]))
        theirs, fits = self._glmnet(Session.defaults)
        if fits is not None:
            theirs.test_loss = deviance_share(self.problem, fits)
        return Pair(ours, theirs)

    def close(self):
        if self.session:
            self.session.close()
        self.session = None

    def _jaxreg(self, options):
        def call():
            start = time.perf_counter()
            fit = jaxreg.sweep(self.drawn.X, self.drawn.y, **options)
            return time.perf_counter() - start, fit

        with warnings.catch_warnings(action="ignore"):  # the notes tell
            run, fit = _best(call, self.limit, compiles=True)
        if fit is not None and not fit.converged.all():
            run.incomplete = True
            run.notes.append(f"{np.sum(~fit.converged)} λ did not converge")
        return run, fit

    def _glmnet_paths(self, threshold):
        run, fits = self._glmnet(partial(Session.paths, threshold=threshold))
        if fits is not None:
            run.violation = violation(self.problem, fits)
            if fits.shortest < N_LAMS:
                run.incomplete = True
                run.notes.append(f"ended a path early, at {fits.shortest} of {N_LAMS} λ")
        return run

    def _glmnet(self, job):
        """On every core, or on one where that is faster."""
        self.session = self.session or Session(self.problem, cores())

        def call(workers):
            fits = job(self.session, workers)
            return fits.seconds, fits

        run, fits = _best(partial(call, cores()), self.limit, compiles=False)
        if fits is None:
            self.close()  # R may still be at work
        elif run.seconds < BRIEF:
            alone, _ = _best(partial(call, 1), self.limit, compiles=False)
            run.seconds = min(run.seconds, alone.seconds)
        return run, fits


def compare(drawn, limit: int, extras: bool) -> dict[str, Pair]:
    with closing(Race(drawn, limit)) as race:
        pairs = {"same grid": race.same_grid()}
        if extras and drawn.kind == "sparse":
            pairs["equal accuracy"] = race.equal_accuracy(pairs["same grid"])
        if extras:
            pairs["defaults"] = race.defaults()
    return pairs


def _best(call, limit, compiles):
    """The best warm time of a call that returns its seconds and its result, and that result."""
    try:
        with _deadline(limit):
            first, result = call()
        times = [] if compiles or first < SLOW else [first]
        while sum(times) < REPEAT_SECONDS and len(times) < MOST_REPEATS:
            with _deadline(limit):
                times.append(call()[0])
    except TimeoutError:
        return Run(limit, stopped=True), None
    except Exception as error:
        return Run(notes=[f"failed: {error}"]), None
    return Run(min(times)), result


@contextmanager
def _deadline(seconds):
    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
