"""The processes that share a sweep's rows. All run the same steps, and add up their sums."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

FAILED, FINISHED = -1, -2  # announced in place of a length


class Hosts:
    """Every process must make the same calls in the same order. Alone, they cost nothing."""

    def __init__(self, *, distributed: bool) -> None:
        self.count = jax.process_count() if distributed else 1
        self.many = self.count > 1
        self.index = jax.process_index() if self.many else 0
        self._broken = False

    def total(self, array: Any) -> Any:
        """The sum over the processes."""
        if not self.many:
            return array
        array = np.asarray(array)
        self._announce(array.size)
        return _add(array.ravel()).reshape(array.shape).astype(array.dtype)[()]

    def stack(self, array: Any) -> np.ndarray:
        """Each process's array, along a new first axis."""
        array = np.asarray(array)
        stacked = np.zeros((self.count, *array.shape), array.dtype)
        stacked[self.index] = array
        return self.total(stacked)

    def any(self, flag: Any) -> bool:
        return bool(self.total(flag))

    def each(self, value: Any) -> list[Any]:
        """Each process's value, which is small and fit for JSON."""
        if not self.many:
            return [value]
        text = np.frombuffer(json.dumps(value).encode(), np.uint8)
        longest = self.stack(len(text)).max()
        texts = self.stack(np.pad(text, (0, longest - len(text)), constant_values=ord(" ")))
        return [json.loads(text.tobytes()) for text in texts]

    def union(self, values: Iterable[Any]) -> set[Any]:
        return set().union(*self.each(list(values)))

    def agree(self, what: str, value: Any) -> None:
        first, *others = self.each(value)
        for index, other in enumerate(others, 1):
            if other != first:
                raise ValueError(f"processes 0 and {index} differ in {what}")

    def refuse(self, what: str, advice: str) -> None:
        if self.many:
            raise ValueError(f"{what} cannot be spread over several processes: {advice}")

    @contextmanager
    def together(self) -> Iterator[None]:
        """An error in one process becomes an error in the others, which would wait for it."""
        try:
            yield
        except Exception:
            if self.many and not self._broken:
                self._lengths(FAILED)
            raise
        if self.many:
            self._announce(FINISHED)

    def _announce(self, length: int) -> None:
        self._broken = True  # and stays so, if a process has died
        lengths = self._lengths(length)
        if FAILED in lengths:
            raise RuntimeError(f"process {lengths.argmin()} failed: its own error says why")
        if (lengths != length).any():
            raise RuntimeError(
                "the processes are out of step: they need the same options, "
                "the same versions and the same kind of machine"
            )
        self._broken = False

    def _lengths(self, length: int) -> np.ndarray:
        return _add(length * (np.arange(self.count) == self.index))


ALONE = Hosts(distributed=False)


def _add(values: np.ndarray) -> np.ndarray:
    sharding, add = _collective()
    padded = np.zeros((1, max(64, 2 ** (len(values) - 1).bit_length())))  # few shapes compile
    padded[0, : len(values)] = values
    total = add(jax.make_array_from_process_local_data(sharding, padded))
    return np.array(total.addressable_data(0))[: len(values)]


@cache
def _collective() -> tuple[NamedSharding, Any]:
    """One device speaks for each process."""
    devices = [jax.local_devices(index)[0] for index in range(jax.process_count())]
    mesh = Mesh(np.array(devices), "hosts")
    add = jax.jit(lambda rows: rows.sum(axis=0), out_shardings=NamedSharding(mesh, PartitionSpec()))
    return NamedSharding(mesh, PartitionSpec("hosts")), add
