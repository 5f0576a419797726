"""What users do around a fit, on the real data: each step beside scikit-learn's way to do it."""

import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn import linear_model
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import jaxreg
from benchmarks import real, report
from benchmarks.contestants.jaxreg import options
from benchmarks.workloads import UNSEEN

LIMIT = 30  # seconds for a command

# The peer's command: its own grid and folds, and its fastest CV estimator where it has one.
SCRIPT = """
import sys, warnings, numpy as np, pandas as pd
from sklearn import linear_model as lm, model_selection, preprocessing
warnings.simplefilter("ignore")
X, loss, l1 = pd.read_csv(sys.argv[1]), sys.argv[2], sys.argv[3] == "l1"
y = X.pop("y")
X, grid = preprocessing.scale(pd.get_dummies(X, dtype=float)), np.geomspace(1e4, 1e-3, 100)
if loss == "squared":
    model = lm.LassoCV(cv=5, n_jobs=-1) if l1 else lm.RidgeCV(grid)
elif loss == "poisson":
    model = lm.PoissonRegressor(l1_ratio=float(l1))
    model = model_selection.GridSearchCV(model, {"alpha": grid / 1e4})
else:
    model = lm.LogisticRegressionCV(alphas=grid, l1_ratios=[float(l1)], scoring="neg_log_loss")
print(model.fit(X, y))
"""


def warm(call) -> float:
    call()
    times = []
    while sum(times) < 0.3:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def command(*arguments) -> float:
    start = time.perf_counter()
    try:
        subprocess.run([sys.executable, *arguments], capture_output=True, check=True, timeout=LIMIT)
    except subprocess.TimeoutExpired:
        return np.inf
    except subprocess.CalledProcessError:
        return np.nan
    return time.perf_counter() - start


def drawn(draw) -> None:
    figure = Figure()
    draw(figure.subplots())
    figure.savefig(io.BytesIO())


def by_hand(fit, ax) -> None:
    ax.semilogx(fit.lams, fit.train_loss, label="training")
    ax.semilogx(fit.lams, fit.cv_loss, label="validation")
    ax.fill_between(fit.lams, fit.cv_loss - fit.cv_se, fit.cv_loss + fit.cv_se, alpha=0.2)
    ax.axvline(fit.best_lam)
    ax.set(xlabel="λ", ylabel="loss")
    ax.legend()


def beside(ours: float, theirs: float) -> str:
    if np.isnan(theirs):
        return f"{report.seconds(ours)} (the peer failed)"
    ratio = f"over {LIMIT / ours:.2g}" if theirs == np.inf else f"{theirs / ours:.2g}"
    return f"{report.seconds(ours)} ({ratio}×)"


def measure(name: str, folder: Path) -> list[str]:
    source, problem, rows = real.SOURCES[name], real.problem(name), real.table(name)
    X, y, settings = problem.X, problem.y, options(problem)
    classifies, frame = settings["loss"] == "logistic", pd.DataFrame(X).add_prefix("x")
    estimator = jaxreg.RegularizedClassifier if classifies else jaxreg.RegularizedRegressor
    function = warm(lambda: jaxreg.sweep(X, y, **settings))
    cells = [
        beside(warm(call), function)
        for call in (
            lambda: estimator(**settings).fit(X, y),
            lambda: jaxreg.sweep(frame, y, **settings),
        )
    ]

    texts = [column for column in rows.select_dtypes(exclude="number") if column != "y"]
    fit, raw = jaxreg.sweep(X, y, **settings), rows.drop(columns="y")
    model = jaxreg.sweep(
        rows, "y", loss=settings["loss"], lams=100, cv=None, categorical=texts
    ).model
    peer = linear_model.RidgeClassifier if classifies else linear_model.Ridge
    encode = ("levels", OneHotEncoder(), make_column_selector(dtype_exclude="number"))
    pipeline = make_pipeline(ColumnTransformer([encode], remainder=StandardScaler()), peer())
    plain = peer().fit(X, y)
    model.save(folder / "model.npz")
    joblib.dump(pipeline.fit(raw, y), folder / "model.joblib")
    pairs = [
        (lambda: fit.predict(X), lambda: plain.predict(X)),
        (lambda: model.predict(raw), lambda: pipeline.predict(raw)),
        (lambda: drawn(lambda ax: fit.plot(ax=ax)), lambda: drawn(lambda ax: by_hand(fit, ax))),
        (lambda: jaxreg.load(folder / "model.npz"), lambda: joblib.load(folder / "model.joblib")),
    ]
    cells += [beside(warm(ours), warm(theirs)) for ours, theirs in pairs]

    rows.to_csv(file := folder / "table.csv", index=False)
    words = ["--target", "y", "--loss", settings["loss"], "--penalty", source.penalty]
    words += [f"--categorical={name}" for name in texts]
    first, cached = (command("-m", "jaxreg", "fit", file, *words) for _ in range(2))
    script = command("-c", SCRIPT, file, source.loss, source.penalty)
    return [f"`{name}`", *cells, report.seconds(first), beside(cached, script)]


def main() -> None:
    rows = []
    for name in real.SOURCES:
        if f"real-{name}" in UNSEEN:
            with tempfile.TemporaryDirectory() as folder:
                os.environ["XDG_CACHE_HOME"] = folder
                rows.append(measure(name, Path(folder)))
            print(*rows[-1], sep=" | ", flush=True)
    header = ["Data", "Estimator", "Frame", "Predict, array", "Predict, raw frame", "Plot", "Load"]
    report.publish("interfaces", report.table([*header, "Command, first", "Command, cached"], rows))


if __name__ == "__main__":
    main()
