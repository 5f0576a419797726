"""The sizes that the methods share: padding, chunks, blocks and limits."""

import numpy as np

CHUNK = 2**21  # numbers in a chunk of rows, or in a block of predictions
MAX_GRAM = 12_000  # the order of the largest dense matrix that is ever factorised
MOST_FOLDS = 12  # that take Newton's steps together
PASS_ROWS = 5120  # in a piece of Newton's passes on the host
STREAMED_COPY = 2**29  # bytes that those passes may keep of an X that is not in memory
SPARSE_ORDER = 1000  # of sparse X, beyond which products are faster than Hessians
EXACT_ORDER = 3000  # up to which a dense matrix is worth forming from sparse X, or for a grid
SPARSE_COST = 4  # of a sparse entry in a product, in dense ones
THREADED = 200_000  # numbers of work from which threads pay for themselves


def padded(size: int, steps: int = 16) -> int:
    """Rounded up to one of `steps` sizes a doubling, so that like shapes share compiled code."""
    unit = max(16 if size <= 128 else 8, 2 ** (size.bit_length() - 1) // steps)
    return max(-(-size // unit), 1) * unit


def pad(array: np.ndarray, shape: tuple[int, ...], fill: float = 0.0) -> np.ndarray:
    """The array, with its last axes grown to `shape`."""
    shape = array.shape[: array.ndim - len(shape)] + shape
    if shape == array.shape:
        return array
    grown = np.full(shape, fill, array.dtype)
    grown[tuple(map(slice, array.shape))] = array
    return grown


def slices(count: int, most: int) -> list[slice]:
    """The fewest slices of nearly equal length, at most `most`, that cover `count` items."""
    pieces = max(-(-count // max(most, 1)), 1)
    length = max(-(-count // pieces), 1)
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def row_slices(count: int, width: int) -> list[slice]:
    """Chunks of `count` rows with `width` numbers each."""
    return slices(count, CHUNK // max(width, 1))


def chunks(rows: np.ndarray, width: int, order: int) -> list[np.ndarray]:
    """Long enough that adding up their results of this `order` costs less than making them."""
    return [rows[piece] for piece in slices(len(rows), max(CHUNK // width, 2 * order))]


def row_numbers(mask: np.ndarray) -> np.ndarray:
    """Where it holds. On many rows, the folds' numbers are most of a sweep's memory."""
    return np.flatnonzero(mask).astype(np.int32 if 2**20 < len(mask) < 2**31 else np.intp)


def anchors(lams: np.ndarray, gap: float, stride: int) -> np.ndarray:
    """Indices from first to last, as far apart as `gap` in log λ and `stride` allow."""
    found, logs = [0], np.log(lams)
    while (last := found[-1]) < len(lams) - 1:
        within = np.flatnonzero(logs[last] - logs[: last + stride + 1] <= gap)
        found.append(max(within[-1], last + 1))
    return np.array(found)


def refuse_beyond(order: int, what: str, advice: str) -> None:
    if order > MAX_GRAM:
        raise ValueError(
            f"{what} needs a {order:,} × {order:,} matrix ({8e-9 * order**2:,.1f} GB), "
            f"and the limit is {MAX_GRAM:,} × {MAX_GRAM:,}: {advice}"
        )
