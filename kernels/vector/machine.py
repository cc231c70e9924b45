"""What lies outside a kernel's own arithmetic: other threads, the float status, and calls."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np
from llvmlite import binding, ir

from ..target import IS_ARM, IS_X86
from .control import when
from .emit import BYTE, INT, WORD, code, intrinsic_call, stack_slot
from .lanes import Lanes, aligned, word
from .memory import address_at

# In MXCSR: no exception traps, rounding is to nearest, and subnormals are kept.
_STANDARD_MODE = 0x1F80
# The flags that no kernel watches. Leaving them set spares most calls two slow writes.
_UNWATCHED_FLAGS = 0x26


def load_shared(address: Lanes) -> Lanes:
    """Read a word that other threads may be writing."""
    pointer = address_at(address, 0, np.dtype("int64"))
    return Lanes(code.load_atomic(pointer, "monotonic", 8), "int64")


def add_shared(address: Lanes, amount: Lanes) -> Lanes:
    """Add to a word and return what it was. What earlier adders wrote before can then be read."""
    pointer = address_at(address, 0, np.dtype("int64"))
    return Lanes(code.atomic_rmw("add", pointer, amount.value, "acq_rel"), "int64")


def set_shared_bits(address: Lanes, bits: Lanes | int) -> None:
    pointer = address_at(address, 0, np.dtype("int64"))
    code.atomic_rmw("or", pointer, aligned(address, bits)[1].value, "monotonic")


def try_lock(address: Lanes) -> Lanes:
    """Take the lock that a word stands for, unless it is taken. Tell whether this did."""
    pointer = address_at(address, 0, np.dtype("int64"))
    return Lanes(code.atomic_rmw("xchg", pointer, WORD(1), "acquire"), "int64") == 0


def unlock(address: Lanes) -> None:
    code.store_atomic(WORD(0), address_at(address, 0, np.dtype("int64")), "release", 8)


def float_status() -> Lanes:
    """x86's MXCSR, whose low bits stay set once an operation has raised their exception."""
    slot = code.bitcast(stack_slot(INT), BYTE.as_pointer())
    intrinsic_call("llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
    return Lanes(code.load(code.bitcast(slot, INT.as_pointer())), "int32")


def set_float_status(status: Lanes) -> None:
    slot = stack_slot(INT)
    code.store(status.to("int32").value, slot)
    intrinsic_call("llvm.x86.sse.ldmxcsr", ir.VoidType(), code.bitcast(slot, BYTE.as_pointer()))


def _arm_control() -> Lanes:
    """Arm's FPCR, which is 0 in the standard mode."""
    binding.initialize_native_asmparser()
    return Lanes(code.asm(ir.FunctionType(WORD, []), "mrs $0, fpcr", "=r", [], True), "int64")


def _set_arm_control(control: Lanes) -> None:
    signature = ir.FunctionType(ir.VoidType(), [WORD])
    code.asm(signature, "msr fpcr, $0", "r,~{memory}", [control.value], True)


@contextlib.contextmanager
def standard_floats() -> Iterator[None]:
    """Put the thread in IEEE 754's default mode for a block, whatever mode its host chose.

    LLVM may move arithmetic across the block's ends, so what matters must be behind a `call`.
    """
    if not (IS_X86 or IS_ARM):
        yield
        return
    get, put = (float_status, set_float_status) if IS_X86 else (_arm_control, _set_arm_control)
    before = get()
    standard = (before & _UNWATCHED_FLAGS) | _STANDARD_MODE if IS_X86 else word(0)
    with when(before != standard):
        put(standard)
    yield
    with when(get() != before):
        put(before)


def call(function: Lanes, *words: Lanes | int) -> Lanes:
    """Call the C function at an address, with integer arguments."""
    pointer = code.inttoptr(function.value, ir.FunctionType(WORD, [WORD] * len(words)).as_pointer())
    return Lanes(code.call(pointer, [word(w).value for w in words]), "int64")


def call_named(symbol: str, *words: Lanes | int) -> Lanes:
    """As `call`, for a function that is looked up when the code is loaded."""
    return Lanes(intrinsic_call(symbol, WORD, *(word(w).value for w in words)), "int64")


def address_named(symbol: str) -> Lanes:
    """The address of a word that is looked up when the code is loaded."""
    return Lanes(code.ptrtoint(ir.GlobalVariable(code.module, WORD, symbol), WORD), "int64")
