"""The one place that sets Numba's options."""

import contextlib
import functools
import inspect
import os
import re
import types as pytypes
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

from .cache import KernelCache

_Function = TypeVar("_Function", bound=Callable[..., Any])

# No fastmath: it breaks NaN tests and exact quotients. No reference counts: nothing allocates.
_OPTIONS = {"error_model": "numpy", "fastmath": False, "_nrt": False, "no_cfunc_wrapper": True}
_INTERNAL = {"no_cpython_wrapper": True, "no_rewrites": True}

_owners: list[Any] = []


def _hold_across_forks(lock: Any) -> None:
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


if hasattr(os, "register_at_fork"):
    # A child would inherit these held by a thread that did not come along. LLVM's is also taken
    # outside a compile, to collect its garbage. Forks take them in reverse, as a compile does.
    with contextlib.suppress(AttributeError):  # private to llvmlite
        _hold_across_forks(ffi.lib._lock._lock)
    # All first-use work is done under this one, as Numba imports lazily and imports hold locks too.
    _hold_across_forks(global_compiler_lock)


def _require_jit() -> None:
    if numba.config.DISABLE_JIT:
        raise RuntimeError("fracpool's kernels exist only compiled; unset NUMBA_DISABLE_JIT")


def _named(function: Any, variant: tuple[Any, ...]) -> Any:
    """Spell out the variant, or its symbols collide with those of its cached siblings."""
    function.__qualname__ = re.sub(r"\W+", "_", f"{function.__name__}{variant}")
    return function


def _cached(compiled: Any, function: pytypes.FunctionType) -> Any:
    compiled._cache = KernelCache(f"{function.__module__}.{function.__qualname__}")
    return compiled


def helper(function: _Function) -> _Function:
    """Compile a function that only kernels call, and inline it there."""
    return numba.njit(function, forceinline=True, **_INTERNAL, **_OPTIONS)


def inlined(function: _Function) -> _Function:
    """Make a part of one kernel's variant read as a function of its own."""
    return numba.njit(function, inline="always")


def _compile_kernel(function: Any) -> tuple[int, Any]:
    """Its address, and the owner of the code there."""
    words = (numba.int64,) * len(inspect.signature(function).parameters)
    dispatcher = _cached(numba.njit(function, **_INTERNAL, **_OPTIONS), function)
    dispatcher.compile(words)
    code = dispatcher.overloads[words]
    return code.library.get_pointer_to_function(code.fndesc.llvm_func_name), dispatcher


def kernel_factory(factory: Callable[..., Any]) -> Callable[..., int]:
    """Make `factory(*variant)` return the address of its function, compiled on first use.

    The function takes 64-bit integers and returns nothing, so that one driver,
    compiled once, can call every kernel.
    """
    kept: dict[tuple[Any, ...], tuple[int, Any]] = {}

    @functools.wraps(factory)
    def build(*variant: Any) -> int:
        if variant not in kept:
            _require_jit()
            with global_compiler_lock:
                if variant not in kept:  # another thread may have got here first
                    kept[variant] = _compile_kernel(_named(factory(*variant), variant))
        return kept[variant][0]

    return build


def entry(signature: Any, *, parallel: bool = False) -> Callable[[Any], Callable[[], Any]]:
    """Turn a function into a getter of its compiled form, which Python calls without the GIL."""

    takes_arrays = any(isinstance(kind, numba.types.Array) for kind in signature)

    def decorate(function: Any) -> Callable[[], Any]:
        @functools.cache
        @functools.wraps(function)
        def compiled() -> Any:
            _require_jit()
            options = {**_OPTIONS, "nogil": True, "parallel": parallel}
            with global_compiler_lock:
                dispatcher = _cached(numba.njit(function, **options), function)
                dispatcher.compile(signature)
                if takes_arrays:
                    numba.typeof(np.empty(0))  # imports what the first call would
            if takes_arrays:
                dispatcher.disable_compile()
                return dispatcher
            # Numbers need no dispatch: unboxing checks them. The dispatcher owns the code.
            _owners.append(dispatcher)
            return dispatcher.overloads[signature].entry_point

        return compiled

    return decorate
