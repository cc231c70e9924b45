"""What lies outside a kernel's own arithmetic: other threads, the float status, and calls."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from .emit import BYTE, INT, WORD, code, intrinsic_call, stack_slot
from .lanes import Lanes, aligned, word
from .memory import address_at


def load_shared(address: Lanes) -> Lanes:
    """Read a word that other threads may be writing."""
    pointer = address_at(address, 0, np.dtype("int64"))
    return Lanes(code.load_atomic(pointer, "monotonic", 8), "int64")


def add_shared(address: Lanes, amount: Lanes) -> Lanes:
    """Add to a word that other threads also add to, and return what it was."""
    pointer = address_at(address, 0, np.dtype("int64"))
    return Lanes(code.atomic_rmw("add", pointer, amount.value, "monotonic"), "int64")


def set_shared_bits(address: Lanes, bits: Lanes | int) -> None:
    pointer = address_at(address, 0, np.dtype("int64"))
    code.atomic_rmw("or", pointer, aligned(address, bits)[1].value, "monotonic")


def float_status() -> Lanes:
    """x86's MXCSR, whose low bits stay set once an operation has raised their exception."""
    slot = code.bitcast(stack_slot(INT), BYTE.as_pointer())
    intrinsic_call("llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
    return Lanes(code.load(code.bitcast(slot, INT.as_pointer())), "int32")


def set_float_status(status: Lanes) -> None:
    slot = stack_slot(INT)
    code.store(status.to("int32").value, slot)
    intrinsic_call("llvm.x86.sse.ldmxcsr", ir.VoidType(), code.bitcast(slot, BYTE.as_pointer()))


def call(function: Lanes, *words: Lanes | int) -> Lanes:
    """Call the C function at an address, with integer arguments."""
    pointer = code.inttoptr(function.value, ir.FunctionType(WORD, [WORD] * len(words)).as_pointer())
    return Lanes(code.call(pointer, [word(w).value for w in words]), "int64")
