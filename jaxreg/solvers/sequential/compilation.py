"""How Numba compiles the kernels, and keeps them between runs.

This is the only file that leans on Numba's internals, which is why pyproject.toml caps its version.
"""

import gc
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import compiler, event, types
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

Function = TypeVar("Function", bound=Callable[..., Any])

OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract"},  # sums may be vectorised, and NaN stays NaN
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
    "_nrt": False,  # nothing is allocated, so no references need counting
}


def kernel(function: Function, *, gives_array: bool = False, inline: bool = True) -> Function:
    """A function that only compiled code calls.

    With `njit`, LLVM would optimise and assemble it once for itself and again for each level of
    calls above it, which takes three times as long. This leaves both to the entry point.
    """

    @cache
    def translated(arguments: tuple[Any, ...]) -> Any:
        typing, target = cpu_target.typing_context, cpu_target.target_context
        flags: Any = compiler.Flags()
        options = OPTIONS | {"nopython": True, "no_cpython_wrapper": True, "_nrt": gives_array}
        cpu_target.options.parse_as_flags(flags, options)
        flags.no_compile = True
        library = _Unfinished(target.codegen(), function.__name__)
        done = compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)
        if not inline:
            library.get_function(done.fndesc.mangled_name).add_function_attribute("noinline")
        return done

    class Typing(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[Any, ...], keywords: Any) -> Any:
            return translated(tuple(map(types.unliteral, arguments))).signature

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = translated(signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, values)

    return function


def shared(function: Function) -> Function:
    """A short loop with many callers, which LLVM would otherwise vectorise anew for each."""
    return kernel(function, inline=False)


def view(function: Function) -> Function:
    """A kernel that gives a part of an array, which Numba allows only with its runtime on."""
    return kernel(function, gives_array=True)


class _Unfinished(JITCodeLibrary):
    """LLVM code that is only ever linked into other code."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def entry_point(function: Function) -> Function:
    """A kernel that Python calls. It is cached with its callees, and lets other threads run."""
    # Numba renews a cache only when the function's own file changes, so the name covers the rest.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ += f"_{zlib.crc32(sources):08x}"
    compiled = numba.njit(nogil=True, **OPTIONS)(function)
    with suppress(RuntimeError):  # no folder can be written, as in many containers
        compiled._cache = _LightCache(function)
    event.register("numba:compile", _Compiling(compiled))
    return cast(Function, compiled)


class _LightCache(FunctionCache):
    """Numba's own would first import all that it can compile, which takes longer than most fits."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _Compiling(event.Listener):
    """Tells someone at a terminal why the first fit waits, and spares it the garbage collector."""

    def __init__(self, dispatcher: Any) -> None:
        self.dispatcher, self.was_collecting = dispatcher, False

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"] is self.dispatcher:
            self.was_collecting = gc.isenabled()
            gc.disable()
            if sys.stderr and sys.stderr.isatty():
                print("jaxreg is compiling its solver, which takes some seconds.", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        if ended.data["dispatcher"] is self.dispatcher and self.was_collecting:
            gc.enable()
