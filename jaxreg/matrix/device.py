"""X on JAX's devices: a sharded array where it lies, or host rows sent to an accelerator."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.data.checks import physical_memory
from jaxreg.data.streamed import Shards, Values
from jaxreg.matrix.dense import Matrix, Piece
from jaxreg.matrix.moments import Moments, merge, moments_of
from jaxreg.objective.arrays import Array, dot
from jaxreg.runtime import sizes
from jaxreg.runtime.job import Job

PART = 5_000_000  # numbers that travel together
MOST_ROWS = 2**16
IN_FLIGHT = 8  # parts; one large transfer takes five times as long


class DeviceMatrix(Matrix):
    """Work runs part by part, on the device that holds the part. Only sums come back."""

    compiled = True

    def __init__(self, values: Values, job: Job) -> None:
        super().__init__(values, job)
        sharded = isinstance(values, Shards)
        edges = values.edges if sharded else [0, self.shape[0]]
        self._length = int(np.clip(PART // self.shape[1], 1, MOST_ROWS))
        # Devices take turns, so that all of them are busy.
        spans = sorted(
            (piece.start, owner, piece.stop)
            for owner, count in enumerate(np.diff(edges).tolist())
            for piece in sizes.slices(count, self._length)
        )
        self._spans = [slice(edges[o] + start, edges[o] + stop) for start, o, stop in spans]
        self._origins = [(owner, start) for start, owner, _ in spans]
        self._devices = [part.device for part in values.parts] if sharded else [job.device]
        self._room = min(map(_free_memory, self._devices))
        self._kept: dict[int, jax.Array] = {}

    @property
    def affords_copies(self) -> bool:
        return 20 * self.entries + 200 * self.shape[0] < len(self._devices) * self._room / 2

    def most_lanes(self, outputs: int) -> int:
        # A part in flight holds η, its slopes and a few temporaries for every lane.
        return max(int(self._room / 4 // (64 * IN_FLIGHT * self._length * outputs)), 1)

    def columns(self, columns: np.ndarray) -> Matrix:
        """On the host, where shapes can change for free."""
        if not isinstance(self.values, Shards):
            return super().columns(columns)
        wanted = np.resize(columns, sizes.padded(len(columns), steps=1))
        found = np.empty((self.shape[0], len(columns)))
        for span, block in self._map(lambda _, part: _columns(part, wanted)):
            found[span] = block[:, : len(columns)]
        return Matrix(found, self.job)

    def times(self, coefs: np.ndarray, rows: np.ndarray | None, centre: Any = None) -> np.ndarray:
        rows = np.arange(self.shape[0]) if rows is None else rows
        found, centre = np.empty((len(coefs), len(rows))), self._or_zeros(centre)

        def work(block: np.ndarray, _: slice, X: Array) -> Array:
            return _times(X, block, centre)

        for lanes in sizes.slices(len(coefs), self.most_lanes(1)):
            block, count = _padded_lanes(coefs[lanes]), lanes.stop - lanes.start
            for span, eta in self._map(partial(work, block), rows):
                own = slice(*np.searchsorted(rows, [span.start, span.stop]))
                found[lanes, own] = eta[:count].take(rows[own] - span.start, axis=1)
        return found

    def sums(self, amounts: np.ndarray, centre: Any = None, power: int = 1) -> np.ndarray:
        def work(span: slice, X: Array) -> Array:
            return _sums(X, _padded_lanes(amounts[:, span]), self._or_zeros(centre), power=power)

        return reduce(np.add, (found for _, found in self._map(work)))[: len(amounts)]

    def squares(self, amounts: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return self.sums(amounts, centre, power=2)

    def moments(
        self, cells: list[np.ndarray], y: np.ndarray, weights: np.ndarray, *, gram: bool
    ) -> list[Moments]:
        """Each device keeps its own running moments until the end."""
        totals: dict[tuple[Any, int], Moments] = {}
        n, targets = self.shape[1], y.shape[1]

        def absorb(span: slice, X: jax.Array) -> list[Array]:
            for index, cell in enumerate(cells):
                rows = cell[slice(*np.searchsorted(cell, [span.start, span.stop]))]
                if len(rows):
                    key, own = (X.device, index), np.resize(rows, sizes.padded(len(rows), steps=2))
                    if key not in totals:
                        totals[key] = jax.device_put(Moments.empty(n, targets, gram=gram), X.device)
                    shares = sizes.pad(weights[rows], own.shape)
                    totals[key] = _absorb(totals[key], X, own - span.start, y[own], shares)
            return [total.weight for total in totals.values()]

        deque(self._map(absorb), 0)
        found = jax.device_get(list(totals.values()))
        return [
            merge([part for (_, own), part in zip(totals, found, strict=True) if own == index])
            for index in range(len(cells))
        ]

    def pieces(self, used: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> list[Piece]:
        mask = np.zeros(self.shape[0], bool)
        mask[used] = True

        def make(index: int) -> Array:
            return _conditioned(self._part(index), mask[self._spans[index]], centre, scale)

        return [
            Piece(np.arange(span.start, span.stop), span.stop - span.start, partial(make, index))
            for index, span in enumerate(self._spans)
        ]

    def each(self, work: Callable[[Any], Any], items: Any) -> Iterable[Any]:
        return _ahead(map(work, items))

    def _map(
        self, work: Callable[[slice, Any], Any], rows: np.ndarray | None = None
    ) -> Iterator[tuple[slice, Any]]:
        """`work` on the parts that hold any of `rows`, with transfers running ahead of it."""
        wanted = [
            (index, span)
            for index, span in enumerate(self._spans)
            if rows is None or np.ptp(np.searchsorted(rows, [span.start, span.stop]))
        ]
        parts = _ahead((span, self._part(index)) for index, span in wanted)
        for span, result in _ahead((span, work(span, part)) for span, part in parts):
            yield span, jax.device_get(result)

    def _part(self, index: int) -> jax.Array:
        self.job.advance()
        span, (owner, start) = self._spans[index], self._origins[index]
        if isinstance(self.values, Shards):
            return _slice(self.values.parts[owner], start, length=int(span.stop - span.start))
        if (part := self._kept.get(index)) is None:
            part = jax.device_put(self.values[span], self.job.device)
        if self.affords_copies:
            self._kept[index] = part
        return part

    def _or_zeros(self, centre: Any) -> np.ndarray:
        return np.zeros(self.shape[1]) if centre is None else centre


def _ahead(items: Iterable[Any]) -> Iterator[Any]:
    """JAX returns before it has finished, so starting some items early overlaps their work."""
    started: deque[Any] = deque()
    for item in items:
        started.append(item)
        if len(started) >= IN_FLIGHT:
            yield started.popleft()
    yield from started


def _free_memory(device: Any) -> int:
    memory = device.memory_stats()
    return memory["bytes_limit"] - memory["bytes_in_use"] if memory else physical_memory() // 8


def _padded_lanes(lanes: np.ndarray) -> np.ndarray:
    count = 1 if len(lanes) == 1 else sizes.padded(len(lanes), steps=1)
    return sizes.pad(lanes.astype(np.float64, copy=False), (count, lanes.shape[1]))


@partial(jax.jit, static_argnames="length")
def _slice(shard: Array, start: Array, *, length: int) -> Array:
    return jax.lax.dynamic_slice_in_dim(shard, start, length)


@jax.jit
def _columns(X: Array, columns: Array) -> Array:
    return X[:, columns]


@jax.jit
def _times(X: Array, coefs: Array, centre: Array) -> Array:
    return dot(coefs, (X.astype(float) - centre).T)


@partial(jax.jit, static_argnames="power")
def _sums(X: Array, amounts: Array, centre: Array, *, power: int) -> Array:
    return dot(amounts, (X.astype(float) - centre) ** power)


@jax.jit
def _absorb(total: Moments, X: Array, rows: Array, y: Array, weights: Array) -> Moments:
    return merge([total, moments_of(X[rows].astype(float), y, weights, gram=total.xx.ndim == 2)])


@jax.jit
def _conditioned(X: Array, used: Array, centre: Array, scale: Array) -> Array:
    Z = jnp.where(used[:, None], (X.astype(float) - centre) / scale, 0)
    return jnp.column_stack([jnp.ones(len(X)), Z])
