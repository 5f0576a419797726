"""Where a sweep runs: its device, its threads, its progress bar and Ctrl-C."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar
from weakref import WeakSet

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from jaxreg.data.container import usable_cores, visible_cores
from jaxreg.data.hosts import ALONE, Hosts
from jaxreg.data.streamed import on_shards
from jaxreg.runtime.forks import refusing_jax_if_forked

Item = TypeVar("Item")
Result = TypeVar("Result")

QUIET_SECONDS = 0.5  # before a progress bar appears by itself


class Job:
    def __init__(self, device: Any, progress: bool | None, hosts: Hosts = ALONE) -> None:
        self.hosts = hosts
        self.device = _find_device(device)
        # On a CPU the linear algebra runs on NumPy; an accelerator gets it compiled.
        self.on_cpu = self.device.platform == "cpu"
        self.cores = usable_cores()
        self._shown = (
            sys.stderr is not None and sys.stderr.isatty() if progress is None else progress
        )
        self._due = time.monotonic() + (QUIET_SECONDS if progress is None else 0)
        self._bar: Any = None
        self._unread: WeakSet[Generator[Any]] = WeakSet()
        self._pool: ThreadPoolExecutor | None = None
        self._done = self._total = 0.0
        self._lock, self._stop, self._local = threading.Lock(), threading.Event(), threading.local()

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with self._scope(), _blas_within(self.cores), self.hosts.together():
                yield
        finally:
            self._stop.set()
            if self._pool:
                self._pool.shutdown(cancel_futures=True)
            for results in list(self._unread):  # a traceback may keep them, and BLAS's limit, alive
                results.close()
            if self._bar:
                self._bar.stop()

    def expect(self, fits: int) -> None:
        self._total += fits

    def advance(self, fits: float = 0) -> None:
        """Count finished fits. Every block of work calls this, so that Ctrl-C ends it."""
        if self._stop.is_set():
            raise KeyboardInterrupt
        if not self._shown:
            return
        with self._lock:
            self._done = min(self._done + fits, self._total)
            if self._bar is None and time.monotonic() >= self._due:
                self._bar = _start_bar()
            if self._bar:
                self._bar.update(0, completed=self._done, total=self._total or None)

    def each(
        self, work: Callable[[Item], Result], items: Sequence[Item], *, parallel: bool = True
    ) -> Iterator[Result]:
        """The results in order, from a thread per core. Only a few wait to be read at a time."""
        results = self._each(work, items, parallel)
        self._unread.add(results)
        return results

    def _each(
        self, work: Callable[[Item], Result], items: Sequence[Item], parallel: bool
    ) -> Generator[Result]:
        threads = min(self.cores, len(items))
        # Processes must add up their sums in one order, so there BLAS has the threads.
        if not parallel or threads < 2 or self.hosts.many or getattr(self._local, "busy", False):
            yield from map(work, items)
            return

        def scoped(item: Item) -> Result:
            self._local.busy = True
            with self._scope():
                return work(item)

        self._pool = self._pool or ThreadPoolExecutor(self.cores)
        waiting: deque[Future[Result]] = deque()
        with one_blas_thread():
            for item in items:
                waiting.append(self._pool.submit(scoped, item))
                if len(waiting) > threads + 1:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """These belong to one thread, so the user's stay. A lane's status tells of overflow."""
        with (
            refusing_jax_if_forked(),
            on_shards(),
            jax.default_device(self.device),
            np.errstate(all="ignore"),
        ):
            yield


def _find_device(device: Any) -> Any:
    default = jax.default_device.value  # None, a platform or a device
    if device in (None, getattr(default, "platform", None)):
        device = default
    if isinstance(device, jax.Device):
        return device
    if device not in (None, "cpu", "gpu"):
        raise ValueError(f"unknown device {device!r}: pass 'cpu', 'gpu' or a jax.Device")
    try:
        return jax.local_devices(backend=device)[0]
    except RuntimeError as error:
        raise ValueError("JAX sees no GPU: install jaxreg's cuda extra, or use 'cpu'") from error


def _start_bar() -> Any:
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("Fitting", total=None)
    bar.start()
    return bar


_blas_owner = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS's own threads from competing with ours.

    The limit belongs to the process, and only the thread that set it can lift it. So the first
    caller does both, and callers in the meantime do nothing.
    """
    with ExitStack() as held:
        if _blas_owner.acquire(blocking=False):
            held.callback(_blas_owner.release)
            libraries = _blas_libraries("scipy.linalg" in sys.modules)
            held.enter_context(libraries.limit(limits=1, user_api="blas"))
        yield


def _blas_within(cores: int) -> AbstractContextManager[Any]:
    """BLAS knows nothing of a container's quota. A lower limit, the user's or ours, stands."""
    if cores >= visible_cores():
        return nullcontext()
    blas = _blas_libraries("scipy.linalg" in sys.modules).select(user_api="blas")
    eager = [library["filepath"] for library in blas.info() if library["num_threads"] > cores]
    return blas.select(filepath=eager).limit(limits=cores)


@cache
def _blas_libraries(with_scipy: bool) -> ThreadpoolController:
    """Slow to find, and JAX loads SciPy's BLAS only when it first needs LAPACK."""
    return ThreadpoolController()
