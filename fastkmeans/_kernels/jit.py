"""All Numba policy: compile flags, the disk cache, and compilation on first use."""

import functools
import hashlib
import inspect
import logging
import types as python_types
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba

from . import target
from .structs import numba_type

# No fastmath anywhere: the error bounds and the handling of NaN rely on IEEE arithmetic.
_FLAGS: dict[str, Any] = {"error_model": "numpy", "fastmath": False}
_INTERNAL = _FLAGS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def inline[F: Callable[..., Any]](function: F) -> F:
    """A helper that is compiled into the kernels that call it."""
    return cast(F, numba.njit(forceinline=True, **_INTERNAL)(function))


def pasted[F: Callable[..., Any]](function: F) -> F:
    """A large helper with one caller. Pasted in before typing, it is not compiled twice."""
    return cast(F, numba.njit(inline="always", **_INTERNAL)(function))


@functools.cache
def _digest() -> str:
    """Numba's cache looks at one source file; this covers the callees and the target as well."""
    digest = hashlib.sha256(repr((target.CPU, target.VECTOR, target.BOUNDS_CHECKED)).encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@functools.cache
def _announce() -> None:
    logging.getLogger("fastkmeans").info("compiling kernels for this processor; they are cached")


def compile_cached(decorator: Any, function: Any, signature: Any, **options: Any) -> Any:
    """Apply `numba.njit` or `numba.cfunc`, with a cache file that no other build shares."""
    name = function.__name__ + hashlib.sha256(f"{_digest()}{signature}".encode()).hexdigest()[:16]
    copy = python_types.FunctionType(function.__code__, function.__globals__, name)
    copy.__qualname__ = name
    try:
        numba.njit(cache=True)(copy)
        cache = True
    except RuntimeError:  # no folder is writable
        cache = False
    with numba.core.event.install_listener("numba:run_pass", _Announcer()):
        return decorator(signature, cache=cache, **_FLAGS, **options)(copy)


class _Announcer(numba.core.event.Listener):
    def on_start(self, event: object) -> None:
        _announce()

    def on_end(self, event: object) -> None:
        pass


class Kernel:
    """A serial function of three structs or integers, compiled on first use and called by address.

    A call by address keeps LLVM from optimising and emitting the callee again in every caller,
    and lets one parallel shell serve all kernels.
    """

    def __init__(self, function: Callable[..., None], *argument_types: type) -> None:
        self._function = function
        parameters = inspect.signature(function).parameters.values()
        self._types = argument_types or [parameter.annotation for parameter in parameters]
        KERNELS.append(self)

    @functools.cached_property
    def address(self) -> int:
        signature = numba.void(*map(numba_type, self._types))
        compiled = compile_cached(numba.cfunc, self._function, signature)
        _LOADED.append(compiled)
        return compiled.address


KERNELS: list[Kernel] = []
_LOADED: list[object] = []  # machine code must outlive every address handed out
