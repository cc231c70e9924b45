"""SIMD values that read like NumPy and emit LLVM.

A function under `traced` runs once, while the kernel that calls it is being
compiled. Its arguments are `Lanes`, and each operation on them appends an
instruction to that kernel. An ordinary ``if`` in such a function is therefore
decided at compile time and costs nothing at run time.

This is the only package that builds LLVM IR.
"""

from .control import Variable, Variables, as_long_as, counting, when
from .lanes import Lanes, constant, joined, maximum, minimum, opaque, select, vector_of
from .machine import (
    add_shared,
    call,
    call_c,
    float_status,
    load_shared,
    set_float_status,
    set_shared_bits,
)
from .memory import load, prefetch, stack_words, store
from .tracing import traced

__all__ = [
    "Lanes",
    "Variable",
    "Variables",
    "add_shared",
    "as_long_as",
    "call",
    "call_c",
    "constant",
    "counting",
    "float_status",
    "joined",
    "load",
    "load_shared",
    "maximum",
    "minimum",
    "opaque",
    "prefetch",
    "select",
    "set_float_status",
    "set_shared_bits",
    "stack_words",
    "store",
    "traced",
    "vector_of",
    "when",
]
