"""SIMD values that read like NumPy and emit LLVM.

A kernel is a Python function that runs once, when it is compiled. Its arguments
are `Lanes`, and each operation on them appends an instruction. An ordinary ``if``
or ``for`` is therefore decided at compile time and costs nothing at run time, while
`when` and `counting` make branches and loops.

This is the only package that builds LLVM IR.
"""

from .control import (
    Variable,
    Variables,
    as_long_as,
    counting,
    counting_down,
    leave,
    set_bits,
    variables,
    when,
)
from .lanes import (
    Lanes,
    ceil_div,
    clip,
    constant,
    joined,
    maximum,
    minimum,
    opaque,
    round_up,
    select,
    vector_of,
    word,
)
from .machine import (
    add_shared,
    call,
    call_named,
    float_status,
    load_shared,
    set_float_status,
    set_shared_bits,
)
from .memory import load, prefetch, stack_words, store
from .power import power, whole_power, whole_root
from .tracing import Body, define, routine

__all__ = [
    "Body",
    "Lanes",
    "Variable",
    "Variables",
    "add_shared",
    "as_long_as",
    "call",
    "call_named",
    "ceil_div",
    "clip",
    "constant",
    "counting",
    "counting_down",
    "define",
    "float_status",
    "joined",
    "leave",
    "load",
    "load_shared",
    "maximum",
    "minimum",
    "opaque",
    "power",
    "prefetch",
    "round_up",
    "routine",
    "select",
    "set_bits",
    "set_float_status",
    "set_shared_bits",
    "stack_words",
    "store",
    "variables",
    "vector_of",
    "when",
    "whole_power",
    "whole_root",
    "word",
]
