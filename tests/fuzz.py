"""Random problems of every size, scale and rank: `python tests/fuzz.py [COUNT | FIRST STOP]`.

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
HANG = 120  # seconds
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


def problem(seed):
    rng, m, n = np.random.default_rng(seed), MOST_ROWS, MOST_COLUMNS
    while m * n > MOST_ENTRIES:
        m, n = (round(most ** rng.random()) for most in (MOST_ROWS, MOST_COLUMNS))
    kind, Z = features(rng, m, n)
    loss = rng.choice(["squared", "squared", "logistic", *LOSSES])
    case = draw(rng, Z, str(loss), str(rng.choice(["l2", "l1", *PENALTIES])), chance=0.2)
    sparse = kind in ("sparse", "levels")
    origins = 10 ** rng.uniform(0, 4, n) * (rng.random() < 0.2 and not sparse)
    scales = 10 ** rng.uniform(-9, 9, rng.choice([1, n]))
    unit = 10 ** rng.uniform(-9, 9) if loss in ("squared", "gamma") else 1
    if loss == "squared" and "offset" in case.options:
        case.options["offset"] *= unit
    case = replace(case, X=(Z + origins) * scales, y=case.y * unit)
    return case, kind, scipy.sparse.csr_array(case.X) if sparse and rng.random() < 0.5 else case.X


def outcome(seed):
    """What became of one problem, and its details."""
    warnings.simplefilter("ignore")
    case, kind, X = problem(seed)
    title, start = f"{kind}{', as CSR' * (X is not case.X)}, {case}", time.perf_counter()
    rows = fitted = np.arange(len(case.y))
    cv = None if len(rows) < 12 else 3
    if cv and case.X.size > 3000:  # one fit is enough, where each takes long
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
