"""Turn a Python function of `Lanes` into machine code's source: an LLVM function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from .emit import WORD, code
from .lanes import Lanes, word

# It takes 64-bit integers, and may return one.
Body = Callable[..., Lanes | None]


def define(module: Any, name: str, body: Body) -> Any:
    """Add a function with C's calling convention to an LLVM module."""
    signature = ir.FunctionType(WORD, [WORD] * len(inspect.signature(body).parameters))
    function = ir.Function(module, signature, name)
    # Stops LLVM from unrolling loops of two or three taps, which slows them and the compile.
    function.attributes.add("optsize")
    function.attributes.add("nounwind")
    outer, code.builder = code.builder, ir.IRBuilder(function.append_basic_block())
    try:
        result = body(*(Lanes(argument, "int64") for argument in function.args))
        code.ret(word(0 if result is None else result).value)
    finally:
        code.builder = outer
    return function


def _defined(body: Body) -> Any:
    function = code.module.globals.get(body.__qualname__)
    if function is None:
        function = define(code.module, body.__qualname__, body)
        function.linkage = "internal"
        function.attributes.add("noinline")
    return function


def routine(body: Body) -> Callable[..., Lanes]:
    """Trace a function once per kernel, not at each of its calls, which shortens the compile."""

    @functools.wraps(body)
    def call(*words: Lanes | int) -> Lanes:
        return Lanes(code.call(_defined(body), [word(w).value for w in words]), "int64")

    return call


def address_of_routine(body: Body) -> Lanes:
    """For code outside the kernel to call."""
    return Lanes(code.ptrtoint(_defined(body), WORD), "int64")
