"""From a table's columns to a target and to features."""

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder

FEWEST_IN_CLASS = 15  # rows, so that every fold and the test rows see each class
MOST_CLASSES = 30
MOST_COUNT = 1_000  # larger whole numbers are years, prices and labels more often than counts
FEWEST_VALUES = 10  # of a target for squared loss
MOST_DENSE_LEVELS = 50  # a category with more is left to the sparse problems
MOST_FACTORS = 60  # columns that are multiplied together; their 40,000 products are enough
FEWEST_WORDS = 3  # in the mean, for a column to count as prose


def suits(column: pd.Series, loss: str) -> bool:
    """Whether a user could take this column as the target of that loss."""
    counts = column.value_counts()
    classes = (counts >= FEWEST_IN_CLASS).sum()
    match loss:
        case "squared":
            return _is_number(column) and len(counts) >= FEWEST_VALUES
        case "poisson":
            is_count = _is_whole(column) and column.between(0, MOST_COUNT).all()
            return is_count and len(counts) > 2 and len(column) - counts.max() >= FEWEST_IN_CLASS
        case "logistic":
            return len(counts) == classes == 2
    return _is_discrete(column) and len(counts) <= MOST_CLASSES and classes > 2


def target(column: pd.Series, loss: str) -> pd.Series:
    """y, less the rows of classes that are too rare."""
    if loss == "squared":
        return (column - column.mean()) / column.std()
    if loss == "poisson":
        return column
    column = column[column.map(column.value_counts()) >= FEWEST_IN_CLASS]
    classes = pd.Series(pd.factorize(column, sort=True)[0], column.index)
    return classes if loss == "softmax" else classes.astype(float)


def dense(frame: pd.DataFrame) -> np.ndarray:
    """Standardised numbers, and a column for each level of a category but the first."""
    usable = [c for c in frame if _is_number(frame[c]) or frame[c].nunique() <= MOST_DENSE_LEVELS]
    if not usable:
        return np.empty((len(frame), 0))
    return _standardised(pd.get_dummies(frame[usable], drop_first=True).to_numpy(float))


def products(rng: np.random.Generator, X: np.ndarray, most: int) -> np.ndarray:
    """X's columns, then their products in twos, then in threes, up to `most` columns."""
    factors = rng.permutation(X.shape[1])[:MOST_FACTORS]
    blocks, room = [X], most - X.shape[1]
    for degree in (2, 3):
        if room > 0 and len(factors):
            terms = rng.permutation(list(combinations_with_replacement(factors, degree)))[:room]
            blocks.append(X[:, terms].prod(axis=2))
            room -= len(terms)
    return _standardised(np.hstack(blocks))


def one_hot(frame: pd.DataFrame) -> scipy.sparse.csr_array:
    """A column for each level of text or whole numbers, but for those that only name the rows."""
    usable = [c for c in frame if _is_discrete(frame[c]) and frame[c].nunique() <= len(frame) / 2]
    if not usable:
        return scipy.sparse.csr_array((len(frame), 0))
    return scipy.sparse.csr_array(OneHotEncoder().fit_transform(frame[usable].to_numpy(str)))


def tf_idf(frame: pd.DataFrame) -> scipy.sparse.csr_array:
    """The words of the columns that hold prose."""
    texts = frame.select_dtypes(exclude="number")
    prose = [c for c in texts if texts[c].str.count(r"[A-Za-z]{2,}").mean() >= FEWEST_WORDS]
    if not prose:
        return scipy.sparse.csr_array((len(frame), 0))
    documents = map(" ".join, frame[prose].to_numpy())
    return scipy.sparse.csr_array(TfidfVectorizer().fit_transform(documents))


def varying(X) -> np.ndarray:
    """The columns that are not constant, rounding apart."""
    high, low = X.max(axis=0), X.min(axis=0)
    if scipy.sparse.issparse(X):
        high, low = high.toarray(), low.toarray()
    return np.flatnonzero(~np.isclose(high, low, rtol=1e-12, atol=0))


def _standardised(X):
    X = X[:, varying(X)]
    return (X - X.mean(axis=0)) / X.std(axis=0)


def _is_number(column):
    return column.dtype == float


def _is_whole(column):
    return _is_number(column) and (column % 1 == 0).all()


def _is_discrete(column):
    return not _is_number(column) or _is_whole(column)
