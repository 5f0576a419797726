"""Random problems of every size, scale and rank: `python tests/fuzz.py [COUNT | FIRST STOP]`.

`24 2000 25`, with a step, runs only the large ones: wide, sparse or of many classes.
It fails if any crashes, hangs, or is NaN or wrong while marked converged.
"""

import os
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import scipy.sparse
from oracle import LOSSES
from problems import PENALTIES, draw

MOST_ROWS, MOST_COLUMNS, MOST_ENTRIES = 10**5, 10**4, 10**6
LARGE_EVERY = 25  # seeds; each of these takes as long as ten or more of the others
HANG = 120  # seconds
SPARSE_KINDS = ("sparse", "levels", "words", "categories")
FAULTS = ("crashed", "hung", "NaN", "wrong")


def features(rng, m, n):
    Z = rng.normal(size=(m, n))
    match kind := rng.choice(
        ["plain", "rank", "near rank", "sparse", "levels", "twins", "tails", "powers"]
    ):
        case "rank" | "near rank":
            rank = rng.integers(1, min(m, n) + 1)
            Z = Z[:, :rank] @ rng.normal(size=(rank, n)) / rank**0.5 + (kind != "rank") * 1e-3 * Z
        case "sparse":
            Z *= rng.random((m, n)) < 0.1
        case "levels":
            Z = 1.0 * ((n * rng.random((m, 1)) ** 2).astype(int) == np.arange(n))
        case "twins":
            Z[:, n // 2 :] = Z[:, : n - n // 2]
        case "tails":
            Z = np.sinh(2 * Z)
        case "powers":
            Z = (1 + Z[:, np.arange(n) // 8] / 4) ** (1 + np.arange(n) % 8)
    return kind, Z


def sparse_features(rng, m, n):
    """A few entries to a row, in columns that run from common to empty."""
    kind, per_row = rng.choice(["words", "categories"]), rng.integers(2, 30)
    columns = rng.random((m, per_row)) ** 3
    if kind == "categories":  # each has a band of columns, which sum to the bias's
        columns = (columns + np.arange(per_row)) / per_row
    Z = np.zeros((m, n))
    values = rng.exponential(size=columns.shape) if kind == "words" else 1
    np.put_along_axis(Z, (n * columns).astype(int), values, axis=1)
    return kind, Z


def is_large(seed):
    return seed % LARGE_EVERY == LARGE_EVERY - 1


def problem(seed):
    """The case, its kind of features, and X as jaxreg is given it."""
    rng = np.random.default_rng(seed)
    return large_problem(rng) if is_large(seed) else any_problem(rng)


def any_problem(rng):
    m, n = MOST_ROWS, MOST_COLUMNS
    while m * n > MOST_ENTRIES:
        m, n = (round(most ** rng.random()) for most in (MOST_ROWS, MOST_COLUMNS))
    kind, Z = features(rng, m, n)
    loss = rng.choice(["squared", "squared", "logistic", *LOSSES])
    case = draw(rng, Z, str(loss), str(rng.choice(["l2", "l1", *PENALTIES])), chance=0.2)
    sparse = kind in SPARSE_KINDS
    case = in_other_units(rng, case, loss, sparse)
    return case, kind, scipy.sparse.csr_array(case.X) if sparse and rng.random() < 0.5 else case.X


def large_problem(rng):
    """Wide, sparse or of many classes, with some thousand rows or columns."""
    loss, classes = str(rng.choice(["squared", "logistic", *LOSSES])), 3
    match rng.choice(["wide", "sparse", "many classes"]):
        case "wide":
            kind, Z = features(rng, rng.integers(30, 300), rng.integers(1000, 6000))
        case "sparse":
            kind, Z = sparse_features(rng, rng.integers(500, 3000), rng.integers(1000, 3000))
        case "many classes":
            kind, Z = features(rng, rng.integers(1000, 3000), rng.integers(5, 60))
            loss, classes = "softmax", rng.integers(4, 26)
    penalty, n = str(rng.choice(["l1", *PENALTIES])), Z.shape[1]
    case = draw(rng, Z, loss, penalty, 0.3, rng.integers(5, 100), classes, rng.integers(2, 9))
    sparse = kind in SPARSE_KINDS
    case = in_other_units(rng, case, loss, sparse) if rng.random() < 0.3 else case
    if "bounds" in case.options and penalty != "group" and rng.random() < 0.5:
        # On both sides, and tight enough to bind. Groups take bounds on the sign only.
        unit = case.y.std() if loss == "squared" else 1
        typical = unit / np.where(np.ptp(case.X, axis=0) > 0, case.X.std(axis=0), 1)
        case.options["bounds"] = tuple(rng.uniform(0.01, 0.2, (2, n)) * [[-1], [1]] * typical)
    layout = scipy.sparse.csr_array if rng.random() < 0.5 else scipy.sparse.csc_array
    return case, kind, layout(case.X) if sparse and rng.random() < 0.8 else case.X


def in_other_units(rng, case, loss, sparse):
    n = case.X.shape[1]
    origins = 10 ** rng.uniform(0, 4, n) * (rng.random() < 0.2 and not sparse)
    scales = 10 ** rng.uniform(-9, 9, rng.choice([1, n]))
    unit = 10 ** rng.uniform(-9, 9) if loss in ("squared", "gamma") else 1
    if loss == "squared" and "offset" in case.options:
        case.options["offset"] *= unit
    return replace(case, X=(case.X + origins) * scales, y=case.y * unit)


def outcome(seed):
    """What became of one problem, and its details."""
    warnings.simplefilter("ignore")
    case, kind, X = problem(seed)
    layout = "" if X is case.X else f", as {X.format.upper()}"
    title, start = f"{kind}{layout}, {case}", time.perf_counter()
    rows = fitted = np.arange(len(case.y))
    cv = None if len(rows) < 12 else 3
    if cv and case.X.size > 3000 and not is_large(seed):  # one fit is enough for most, and quicker
        fitted = rows[rows % 5 > 0]
        cv = [(fitted, rows[::5])]
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(HANG)
    try:
        fit = case.sweep(X, n_lams=10, cv=cv)
    except KeyboardInterrupt:
        return "hung", title, HANG
    except Exception as error:
        meant = (
            type(error) is ValueError
            and "jaxreg" in traceback.extract_tb(error.__traceback__)[-1].filename
        )
        result = "unconverged" if "converged" in str(error) else "refused" if meant else "crashed"
        return result, f"{title}: {error!r}", time.perf_counter() - start
    finally:
        signal.alarm(0)
    seconds, good = time.perf_counter() - start, fit.converged
    figures = [fit.coefs, fit.intercepts, fit.train_loss, fit.cv_loss]
    if any(np.isnan(figure[good]).any() for figure in figures if figure is not None):
        return "NaN", title, seconds
    if not (worst := case.rows(fitted).violations(fit)[good].max()) < 1e-5:
        return "wrong", f"{title}: violation {worst:.1e}", seconds
    failed = Counter(fit.status[~good].tolist())
    return (
        "unconverged" if failed else "converged",
        f"{title}: {dict(failed)} {fit.optimality.max():.0e}",
        seconds,
    )


def main(seeds):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    tally = Counter()
    # A fresh process now and then, since every new shape leaves compiled code behind.
    with ProcessPoolExecutor(mp_context=get_context("spawn"), max_tasks_per_child=250) as pool:
        for seed, (result, details, seconds) in zip(seeds, pool.map(outcome, seeds), strict=True):
            tally[result] += 1
            if result != "converged" or seconds > 10:
                print(f"{seed}: {result} in {seconds:.0f} s: {details}", flush=True)
    print(dict(tally))
    return any(tally[fault] for fault in FAULTS)


if __name__ == "__main__":
    sys.exit(main(range(*map(int, sys.argv[1:] or [2000]))))
