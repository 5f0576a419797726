"""A fork copies none of JAX's threads, so compiled code in the child would wait for ever.

`jaxreg` imports this module first, to hear of every fork, so it must not import JAX itself.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_ADVICE = (
    "this process was forked after JAX had started, so JAX would hang in it: start the workers "
    'with multiprocessing.get_context("spawn"), or use joblib'
)
_owner: int | None = None  # the process in which JAX started, once it has forked


def refuse_if_forked() -> None:
    if _is_forked():
        raise RuntimeError(_ADVICE)


@contextmanager
def refusing_jax_if_forked() -> Iterator[None]:
    """Let work that needs only NumPy go ahead, and stop the rest as it hands JAX an array."""
    if not _is_forked():
        yield
        return
    import jax

    try:
        with jax.transfer_guard_host_to_device("disallow_explicit"):
            yield
    except jax.errors.JaxRuntimeError as error:
        raise RuntimeError(_ADVICE) from error


def _is_forked() -> bool:
    return _owner not in (None, os.getpid())


def _note_owner() -> None:
    global _owner
    bridge = sys.modules.get("jax._src.xla_bridge")  # JAX's public functions would start it
    if _owner is None and bridge and bridge.backends_are_initialized():
        _owner = os.getpid()


if sys.platform != "win32":
    os.register_at_fork(before=_note_owner)
