"""Where instructions go, and how LLVM spells types."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

BYTE, INT, WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}


class _Code:
    """The builder of the kernel being compiled. Numba's compiler lock keeps it to one thread."""

    builder: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.builder, name)


code = _Code()


def llvm_type(dtype: np.dtype[Any], lanes: int = 0) -> Any:
    if dtype.kind == "f":
        element = _FLOATS[dtype.itemsize]
    else:
        element = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return ir.VectorType(element, lanes) if lanes else element


def type_suffix(dtype: np.dtype[Any], lanes: int) -> str:
    """How the name of an intrinsic spells a type."""
    element = f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
    return f"v{lanes}{element}" if lanes else element


def intrinsic_call(name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return code.call(cgutils.get_or_insert_function(code.module, signature, name), args)


def stack_slot(content: Any) -> Any:
    with code.goto_entry_block():
        return code.alloca(content)
