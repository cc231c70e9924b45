"""Turn a Python function of `Lanes` into machine code's source: an LLVM function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .emit import WORD, code
from .lanes import Lanes, word

# It takes 64-bit integers, and may return one.
Body = Callable[..., Lanes | None]


def _run(builder: Any, body: Body, args: Any) -> Any:
    outer, code.builder = code.builder, builder
    try:
        result = body(*(Lanes(arg, "int64") for arg in args))
        return word(0 if result is None else result).value
    finally:
        code.builder = outer


def define(module: Any, name: str, body: Body) -> Any:
    """Add a function with C's calling convention to an LLVM module."""
    signature = ir.FunctionType(WORD, [WORD] * len(inspect.signature(body).parameters))
    function = ir.Function(module, signature, name)
    # Stops LLVM from unrolling loops of two or three taps, which slows them and the compile.
    function.attributes.add("optsize")
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(_run(builder, body, function.args))
    return function


def routine(body: Body) -> Callable[..., Lanes]:
    """Trace a function once per kernel, not at each of its calls, which shortens the compile."""

    @functools.wraps(body)
    def call(*words: Lanes | int) -> Lanes:
        function = code.module.globals.get(body.__qualname__)
        if function is None:
            function = define(code.module, body.__qualname__, body)
            function.linkage = "internal"
            function.attributes.add("noinline")
        return Lanes(code.call(function, [word(w).value for w in words]), "int64")

    return call


def traced(body: Body) -> Any:
    """Let a function that Numba compiles call a body."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (packed,), (kinds,) = args, signature.args
        return _run(builder, body, [builder.extract_value(packed, i) for i in range(len(kinds))])

    def infer(_context: Any, *args: Any) -> Any:
        return types.int64(types.StarArgTuple.from_types([types.int64] * len(args))), generate

    infer.__name__ = infer.__qualname__ = body.__name__
    return intrinsic(infer)
