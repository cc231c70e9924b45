"""Compile kernels with Numba's code generator, and the few functions by which Python calls them."""

import contextlib
import functools
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numba
from llvmlite import binding
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from ..switches import switches
from ..vector import Body, define
from . import cache
from .interrupts import interrupt_deferred

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Variant = ParamSpec("_Variant")

# No fastmath: it breaks NaN tests and exact quotients. No reference counts: nothing allocates.
_OPTIONS = {"error_model": "numpy", "fastmath": False, "_nrt": False, "no_cfunc_wrapper": True}

_log = logging.getLogger("fracpool")
_dispatchers: list[Any] = []  # they own the code of the entries


def _hold_across_forks(lock: Any) -> None:
    def release() -> None:
        with contextlib.suppress(RuntimeError):  # a server may run only the child's hooks
            lock.release()

    os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)


if hasattr(os, "register_at_fork"):
    # A child would inherit these held by a thread that did not come along. LLVM's is also taken
    # outside a compile, to collect its garbage. Forks take them in reverse, as a compile does.
    with contextlib.suppress(AttributeError):  # private to llvmlite
        _hold_across_forks(binding.ffi.lib._lock._lock)
    # All first-use work is done under this one, as Numba imports lazily and imports hold locks too.
    _hold_across_forks(global_compiler_lock)


@contextlib.contextmanager
def first_use() -> Iterator[None]:
    """Compile, load or set up on one thread at a time, while forks and Ctrl-C wait."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("fracpool's kernels exist only compiled; unset NUMBA_DISABLE_JIT")
    with global_compiler_lock, interrupt_deferred():
        yield


def _record(name: str, started: float) -> None:
    _log.info("compiled %s in %.2f s", name, time.perf_counter() - started)


class Code:
    """One variant of a kernel: a function or two, compiled when an address is first asked for."""

    def __init__(self, name: str, key: str, make: Callable[[], Body | tuple[Body, ...]]) -> None:
        self.name, self._key, self._make = name, key, make
        self.symbol = f"fracpool_{name}_{cache.digest(key.encode())[:12]}"
        self._library: Any = None
        self._addresses: tuple[int, ...] = ()

    @property
    def needs_compiling(self) -> bool:
        return not self._addresses and cache.fetch(self._key) is None

    @property
    def addresses(self) -> tuple[int, ...]:
        if not self._addresses:
            with first_use():
                self._addresses = self._addresses or self._load()  # another thread may be first
        return self._addresses

    @functools.cached_property
    def address(self) -> int:
        return self.addresses[0]

    def _load(self) -> tuple[int, ...]:
        codegen = cpu_target.target_context.codegen()
        if stored := None if switches.dump else cache.fetch(self._key):
            symbols, self._library = stored[0], codegen.unserialize_library(stored[1])
        else:
            symbols, self._library = self._compile(codegen)
        addresses = tuple(map(self._library.get_pointer_to_function, symbols))
        if switches.dump:
            self._dump(Path(switches.dump), min(addresses))
        return addresses

    def _compile(self, codegen: Any) -> tuple[list[str], Any]:
        started, made = time.perf_counter(), self._make()
        bodies = made if isinstance(made, tuple) else (made,)
        symbols = [self.symbol, *(f"{self.symbol}_{body.__name__}" for body in bodies[1:])]
        library = codegen.create_library(self.symbol)
        library.enable_object_caching()
        module = library.create_ir_module(self.symbol)
        for symbol, body in zip(symbols, bodies, strict=True):
            define(module, symbol, body)
        library.add_ir_module(module)
        library.finalize()
        cache.keep(self._key, (symbols, library.serialize_using_object_code()))
        _record(self.symbol, started)
        return symbols, library

    def _dump(self, folder: Path, address: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{self.symbol}.ll").write_text(f"; {self._key}\n{self._library.get_llvm_str()}")
        (folder / f"{self.symbol}.s").write_text(self._library.get_asm_str())
        # Where `perf` looks for the names of compiled code.
        sections = binding.ObjectFileRef.from_data(self._library._get_compiled_object()).sections()
        size = sum(section.size() for section in sections if section.is_text())
        with contextlib.suppress(OSError), open(f"/tmp/perf-{os.getpid()}.map", "a") as names:
            names.write(f"{address:x} {size:x} {self.symbol}\n")


def kernel(factory: Callable[_Variant, Body | tuple[Body, ...]]) -> Callable[_Variant, Code]:
    """Make ``factory(*variant)`` give the `Code` of the function, or functions, that it returns.

    A variant is told from all others by its `repr`.
    """
    made: dict[str, Code] = {}

    @functools.wraps(factory)
    def code_for(*variant: _Variant.args, **named: _Variant.kwargs) -> Code:
        key = f"{factory.__module__}.{factory.__qualname__}{variant!r}{named or ''}"
        make = functools.partial(factory, *variant, **named)
        return made.get(key) or made.setdefault(key, Code(factory.__name__, key, make))

    return code_for


def helper(function: _Function) -> _Function:
    """Compile a function that only an entry calls, and inline it there."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def entry(
    signature: Any, *, parallel: bool = False, nogil: bool = False
) -> Callable[[Any], Callable[[], Callable[..., int]]]:
    """Turn a Numba function into a getter of its compiled form, which Python can call.

    There is no dispatch, so arrays must have exactly the types of the signature.
    """

    def decorate(function: Any) -> Callable[[], Callable[..., int]]:
        @functools.cache
        @functools.wraps(function)
        def compiled() -> Any:
            with first_use():
                started = time.perf_counter()
                dispatcher = numba.njit(function, **_OPTIONS, nogil=nogil, parallel=parallel)
                dispatcher._cache = cache.DispatcherCache(
                    f"{function.__module__}.{function.__name__}"
                )
                dispatcher.compile(signature)
                if not dispatcher.stats.cache_hits:
                    _record(function.__name__, started)
            _dispatchers.append(dispatcher)
            return dispatcher.overloads[signature].entry_point

        return compiled

    return decorate
