"""Compile kernels with Numba's code generator, and the few functions by which Python calls them."""

import contextlib
import ctypes
import functools
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ParamSpec

import numba
from llvmlite import binding
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from ..switches import switches
from ..vector import Body, Lanes, call_named, define, load
from . import cache
from .interrupts import interrupt_deferred

_Variant = ParamSpec("_Variant")

# Every first call waits for the code of these modules, which has no hot loops.
_MACHINERY = tuple(
    f"fracpool.kernels.{name}" for name in ("runtime", "schedule.shape", "schedule.walk")
)
_FASTCALL = 0x80
_new_built_in = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_log = logging.getLogger("fracpool")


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
    # All first-use work is done under this one, as some of it imports, and imports hold locks too.
    _hold_across_forks(global_compiler_lock)


@contextlib.contextmanager
def first_use() -> Iterator[None]:
    """Compile, load or set up on one thread at a time, while forks and Ctrl-C wait."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("fracpool's kernels exist only compiled; unset NUMBA_DISABLE_JIT")
    with global_compiler_lock, interrupt_deferred():
        yield


def _only_tidy(machine: Any, module: Any) -> None:
    """Put variables in registers and drop dead code, in a fiftieth of the optimiser's time."""
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_aggressive_dce_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))


class Code:
    """One variant of a kernel: a function or two, compiled when an address is first asked for."""

    def __init__(self, name: str, key: str, make: Callable[[], Body | tuple[Body, ...]]) -> None:
        self.name, self._key, self._make = name, key, make
        self.symbol = f"fracpool_{name}_{cache.digest(key.encode())[:12]}"
        self._library: Any = None
        self._machine_code = b""  # LLVM keeps no copy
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
        engine = codegen._engine._ee
        if stored := None if switches.dump else cache.fetch(self._key):
            engine.add_object_file(binding.ObjectFileRef.from_data(stored[1]))
            engine.finalize_object()
        symbols, self._machine_code = stored or self._compile(codegen)
        addresses = tuple(map(engine.get_function_address, symbols))
        if switches.dump:
            self._dump(Path(switches.dump), min(addresses))
        return addresses

    def _compile(self, codegen: Any) -> tuple[list[str], bytes]:
        started, made = time.perf_counter(), self._make()
        bodies = made if isinstance(made, tuple) else (made,)
        symbols = [self.symbol, *(f"{self.symbol}_{body.__name__}" for body in bodies[1:])]
        library = self._library = codegen.create_library(self.symbol)
        library.enable_object_caching()
        module = library.create_ir_module(self.symbol)
        for symbol, body in zip(symbols, bodies, strict=True):
            define(module, symbol, body)
        if self._key.startswith(_MACHINERY) and binding.llvm_version_info >= (20,):
            library._optimize_functions = functools.partial(_only_tidy, codegen._tm)
            library._optimize_final_module = lambda: None
        library.add_ir_module(module)
        library.finalize()
        cache.keep(self._key, compiled := (symbols, library._get_compiled_object()))
        _log.info("compiled %s in %.2f s", self.symbol, time.perf_counter() - started)
        return compiled

    def _dump(self, folder: Path, address: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{self.symbol}.ll").write_text(f"; {self._key}\n{self._library.get_llvm_str()}")
        (folder / f"{self.symbol}.s").write_text(self._library.get_asm_str())
        # Where `perf` looks for the names of compiled code.
        sections = binding.ObjectFileRef.from_data(self._machine_code).sections()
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


class _Method(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def built_in(body: Body, name: str = "") -> Callable[[], Callable[..., Any]]:
    """Turn a body into a getter of a built-in function, which does not count its arguments.

    The body takes the address of their objects, and gives a new reference, or 0 after an error.
    """
    name = name or f"{body.__module__}.{body.__name__}"
    code = Code(name.rpartition(".")[2], name, lambda: lambda _, objects, _count: body(objects))

    @functools.cache
    def get() -> Any:
        method = _Method(code.name.encode(), code.address, _FASTCALL)
        # A built-in does not own its record, and reads it as late as the interpreter's exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))
        return _new_built_in(ctypes.addressof(method), None, None)

    return get


def entry(body: Body) -> Callable[[], Callable[..., int]]:
    """As `built_in`, for a body of integers, which it takes modulo 2**64.

    To raise, the body sets an exception and leaves with 0.
    """

    def unboxing(objects: Lanes) -> Lanes:
        given = (load(objects, index) for index in range(body.__code__.co_argcount))
        result = body(*(call_named("PyLong_AsUnsignedLongLongMask", each) for each in given))
        return call_named("PyLong_FromLongLong", 0 if result is None else result)

    return built_in(unboxing, f"{body.__module__}.{body.__name__}")
