"""A seed's problems. Whether a table is taken depends on its shape and its columns' types alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from benchmarks.contestants import jaxreg as ours
from benchmarks.problem import Problem
from benchmarks.survey import encode
from benchmarks.survey.tables import catalogue


class Shape(NamedTuple):
    """The least and the most rows, test rows included, and columns. Larger tables are sampled."""

    rows: tuple[int, int]
    columns: tuple[int, int]


# The upper bounds keep a survey to minutes.
SHAPES = {
    "small": Shape((60, 1_000), (5, 50)),
    "tall": Shape((2_500, 50_000), (10, 300)),
    "wide": Shape((60, 500), (500, 10_000)),
    "many-class": Shape((150, 2_500), (10, 500)),
    "sparse": Shape((1_000, 20_000), (300, 20_000)),
}
MOST_ENTRIES = 2_000_000  # of a dense X, counted once for each class
MOST_DENSITY = 0.05  # of a sparse X
FEWEST_FIELDS = 3  # columns of a table, before they are encoded
TEST_SHARE = 0.2

KINDS = list(SHAPES)
PENALTIES = ["l1", "net", "l2"]
COUNT = 2 * len(KINDS) * len(PENALTIES)  # each kind meets each penalty twice


@dataclass
class Drawn:
    number: int
    source: str  # the table, the target and the encoding
    problem: Problem  # with rows held back as its `test`

    @property
    def kind(self) -> str:
        return kind_of(self.number)

    @property
    def X(self):
        return self.problem.X

    @property
    def y(self) -> np.ndarray:
        return self.problem.y

    @property
    def options(self) -> dict:
        """What `jaxreg.sweep(X, y, **options)` takes for the timed job."""
        return ours.options(self.problem)

    def __str__(self) -> str:
        problem, (m, n) = self.problem, self.X.shape
        loss = f"{problem.Y.shape[-1]} classes" if problem.loss == "softmax" else problem.loss
        penalty = f"net {problem.l1_ratio:g}" if problem.penalty == "net" else problem.penalty
        return f"{self.kind}, {m:,} × {n:,}, {loss}, {penalty} ({self.source})"


def kind_of(number: int) -> str:
    return KINDS[number % len(KINDS)]


def problems(seed: int, numbers: Iterable[int] = range(COUNT)) -> Iterator[Drawn]:
    """The seed's problems. Each is the same whichever others are asked for."""
    return (_draw(np.random.default_rng([seed, number]), number) for number in numbers)


def _draw(rng, number):
    # The model comes first, or the losses that most tables suit would crowd out the others.
    kind, penalty = kind_of(number), PENALTIES[number // len(KINDS) % len(PENALTIES)]
    loss = "softmax" if kind == "many-class" else rng.choice(["squared", "logistic", "poisson"])
    net_ratio = round(rng.uniform(0.05, 0.95), 2)
    encodings = {
        "wide": ["products"],
        "many-class": ["columns", "columns", "products"],
        "sparse": ["one-hot", "text"],
    }
    encoding = rng.choice(encodings.get(kind, ["columns"]))

    fewest_rows = SHAPES[kind].rows[0]
    tables = [t for t in catalogue() if t.rows >= fewest_rows and t.columns >= FEWEST_FIELDS]
    while True:
        table = tables[rng.integers(len(tables))]
        if found := _encode(rng, table.read(), kind, loss, encoding):
            name, X, y, test = found
            source = f"{table.package}/{table.item}: {name} on {encoding}"
            return Drawn(number, source, Problem(X, y, str(loss), penalty, net_ratio, test=test))


def _encode(rng, frame, kind, loss, encoding):
    """A random target's name, X, y and the test rows; or None if the table cannot give them."""
    (fewest_rows, most_rows), (fewest_columns, most_columns) = SHAPES[kind]
    frame = frame.iloc[rng.permutation(len(frame))[:most_rows]].reset_index(drop=True)
    names = [name for name in frame if encode.suits(frame[name], loss)]
    if not names:
        return None
    name = names[rng.integers(len(names))]
    y = encode.target(frame.pop(name), loss)
    frame, y = frame.loc[y.index], y.to_numpy()
    if len(y) < fewest_rows:
        return None

    if kind == "sparse":
        X = encode.tf_idf(frame) if encoding == "text" else encode.one_hot(frame)
    else:
        classes = y.max() + 1 if loss == "softmax" else 1
        most_columns = min(most_columns, MOST_ENTRIES // (len(y) * classes))
        X = encode.dense(frame)
        X = encode.products(rng, X, most_columns) if encoding == "products" else X
    if X.shape[1] < fewest_columns or (issparse(X) and X.nnz > MOST_DENSITY * np.prod(X.shape)):
        return None

    train, test = _split(y)
    columns = np.sort(rng.permutation(encode.varying(X[train]))[:most_columns])
    if len(columns) < fewest_columns:
        return None
    X = X[:, columns]
    return name, X[train], y[train], (X[test], y[test])


def _split(y):
    """Training and test rows, each with its share of every class or range of y."""
    held = np.zeros(len(y), bool)
    every = round(1 / TEST_SHARE)
    held[np.argsort(y, kind="stable")[every // 2 :: every]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)
