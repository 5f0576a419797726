"""Every size that the engine chooses: padding, chunks, blocks and limits."""

import numpy as np

CHUNK = 2**21  # numbers in a chunk of rows, or in a block of predictions
MAX_GRAM = 12_000  # the order of the largest dense matrix that is ever factorised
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


def refuse_beyond(order: int, what: str, advice: str) -> None:
    if order > MAX_GRAM:
        raise ValueError(
            f"{what} needs a {order:,} × {order:,} matrix ({8e-9 * order**2:,.1f} GB), "
            f"and the limit is {MAX_GRAM:,} × {MAX_GRAM:,}: {advice}"
        )
