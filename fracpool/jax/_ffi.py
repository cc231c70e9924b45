"""Let XLA call a Python function on its own buffers, through one registered FFI target.

JAX's host callbacks do that too, but XLA cannot split them among devices, and up to JAX 0.10 they
keep a program out of the persistent compilation cache. The records are those of jaxlib's C header,
as far as we read them. Within a major version, they only grow at the end.
"""

import atexit
import ctypes
import os
import re
import sys
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from .._types import Array
from ..kernels.vector import Lanes, call, define, leave, load, stack_words, store, when, word
from ._exit import wait_for_xla

TARGET, MAJOR_VERSION = "fracpool", 0
_METADATA, _INVALID_ARGUMENT = 1, 3  # XLA's codes for an extension and for an error


def _record(**fields: Any) -> Any:
    return type("Record", (ctypes.Structure,), {"_fields_": list(fields.items())})


_HEAD: dict[str, Any] = {"struct_size": c_size_t, "extension": c_void_p}
_Version = _record(**_HEAD, major=c_int, minor=c_int)
_Metadata = _record(struct_size=c_size_t, version=_Version)
_Extension = _record(struct_size=c_size_t, type=c_int, next=c_void_p, metadata=POINTER(_Metadata))
_Error = _record(**_HEAD, message=c_char_p, code=c_int)
_Api = _record(
    **_HEAD, version=_Version, internal=c_void_p, create_error=CFUNCTYPE(c_int64, POINTER(_Error))
)
_Buffer = _record(**_HEAD, dtype=c_int, data=c_void_p, rank=c_int64, dims=POINTER(c_int64))
_Buffers = _record(**_HEAD, size=c_int64, types=c_void_p, items=POINTER(POINTER(_Buffer)))
_Text = _record(start=c_void_p, size=c_size_t)
_Attributes = _record(
    **_HEAD, size=c_int64, types=c_void_p, names=c_void_p, items=POINTER(POINTER(_Text))
)
_Frame = _record(
    **_HEAD, api=POINTER(_Api), context=c_void_p, stage=c_int,
    operands=_Buffers, results=_Buffers, attributes=_Attributes,
)  # fmt: skip
_Memory = ctypes.c_char * sys.maxsize

# By name: a function of (result, *operands), and their dtypes. JAX lowers a program before it looks
# in its persistent cache, so the functions of one that it finds there are here too.
_functions: dict[bytes, tuple[Callable[..., None], Sequence[Any]]] = {}


@cache
def _version() -> tuple[int, ...]:
    """The major and minor version of the installed FFI, or nothing if its header has moved."""
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h")
    text = header.read_text("utf-8") if header.exists() else ""
    return tuple(map(int, re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", text)))


def is_usable() -> bool:
    return _version()[:1] == (MAJOR_VERSION,)


def _view(buffer: Any, dtype: Any) -> Array:
    memory: Any = _Memory.from_address(buffer.data)
    return np.ndarray(buffer.dims[: buffer.rank], dtype, memory)


def _serve(frame: Any) -> None:
    extension = frame.extension and _Extension.from_address(frame.extension)
    if extension and extension.type == _METADATA:  # XLA asks for it when we register
        version = extension.metadata[0].version
        version.major, version.minor = _version()
        return
    name = frame.attributes.items[0][0]
    function, dtypes = _functions[ctypes.string_at(name.start, name.size)]
    buffers = frame.results.items[0], *frame.operands.items[: frame.operands.size]
    function(*(_view(buffer[0], dtype) for buffer, dtype in zip(buffers, dtypes, strict=True)))


def _error(frame: int, message: str) -> int:
    details = _Error(ctypes.sizeof(_Error), None, message.encode(), _INVALID_ARGUMENT)
    return _Frame.from_address(frame).api[0].create_error(details)


@CFUNCTYPE(None, c_int64, c_int64)
def _attempt(frame: int, outcome: int) -> None:
    error = 0
    try:
        _serve(_Frame.from_address(frame))
    except BaseException as raised:
        error = _error(frame, f"{type(raised).__name__}: {raised}")
    c_int64.from_address(outcome).value = error


@CFUNCTYPE(c_int64, c_int64)
def _interrupted(frame: int) -> int:
    return _error(frame, "KeyboardInterrupt, or another signal's exception")


def _handle(frame: Lanes) -> Lanes:
    """What XLA calls. Ctrl-C can end a ctypes callback before its `try`, with a junk result."""
    attempt, interrupted = (word(c_int64.from_buffer(f).value) for f in (_attempt, _interrupted))
    outcome = stack_words(1)
    store(outcome, 0, word(-1))
    call(attempt, frame, outcome)
    with when(load(outcome) < 0):
        leave(call(interrupted, frame))
    return load(outcome)


@cache
def _register() -> Any:
    """Give the library that owns the handler. It holds addresses, so it cannot be kept on disk."""
    with global_compiler_lock:
        library = cpu_target.target_context.codegen().create_library(TARGET)
        module = library.create_ir_module(TARGET)
        define(module, "fracpool_xla_handler", _handle)
        library.add_ir_module(module)
        handler = library.get_pointer_to_function("fracpool_xla_handler")
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler))
    jax.ffi.register_ffi_target_as_batch_partitionable(TARGET)
    atexit.register(wait_for_xla, os.getpid())
    return library


def _sharding_rule(shapes: Sequence[Sequence[int]]) -> Any:
    """Tell XLA's sharding pass that first axes as long as the result's, the last shape, are one."""
    batch = shapes[-1][0]
    sizes, arrays = {"i": batch}, []
    for shape in shapes:
        factors = []
        for axis, size in enumerate(shape):
            factors.append("i" if (axis, size) == (0, batch) else _factor(len(sizes)))
            sizes[factors[-1]] = size
        arrays.append(f"[{', '.join(factors)}]")
    listed = ", ".join(f"{factor}={size}" for factor, size in sizes.items())
    rule = f"({', '.join(arrays[:-1])})->({arrays[-1]}) {{{listed}}}, custom"
    return mlir.ir.Attribute.parse(f"#sdy.op_sharding_rule<{rule}>")


def _factor(number: int) -> str:
    """Shardy's names run from i to z, and then from z_1 on."""
    beyond = ord("i") + number - ord("z")
    return f"z_{beyond}" if beyond > 0 else chr(ord("i") + number)


def lower(context: Any, name: str, function: Callable[..., None], *operands: Any) -> Any:
    """Have XLA call `function(result, *operands)`, on each device's part of their first axes.

    `name` must tell the function from all others, and be the same in every process.
    """
    _register()
    (result,), given = context.avals_out, context.avals_in
    dtypes = [array.dtype for array in (result, *given)]
    name = f"{name} on {', '.join(map(str, dtypes))}"
    _functions[name.encode()] = function, dtypes
    partitioning = {
        "mhlo.frontend_attributes": mlir.ir.Attribute.parse('{num_batch_dims = "1"}'),
        "sdy.sharding_rule": _sharding_rule([array.shape for array in (*given, result)]),
    }
    rule = jax.ffi.ffi_lowering(TARGET, extra_attributes=partitioning)
    return rule(context, *operands, name=name)
