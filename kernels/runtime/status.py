"""Let the CPU notice NaN, overflow and underflow.

A maximum that keeps NaN takes three instructions and a plain one takes one, but
x86 sets a status flag when the plain one meets a NaN, and others when a sum or a power
leaves its range. So tiles take a fast path, and the rare one that set a flag is repeated.
"""

import functools
import math

from ..switches import switches
from ..target import IS_X86
from ..vector import (
    Body,
    Lanes,
    Variable,
    constant,
    float_status,
    opaque,
    select,
    set_float_status,
    when,
    word,
)
from .jit import kernel
from .launch import invoke

SAW_NAN, SAW_OVERFLOW, SAW_UNDERFLOW = 0x1, 0x8, 0x10  # as in x86's MXCSR


class Watch:
    """Looks at some of those flags. A launch starts with them clear."""

    def __init__(self, watched: Lanes) -> None:
        self._watched = watched

    def raised(self) -> Lanes:
        """The watched flags that were set since the last look."""
        if not IS_X86:
            return word(0)
        raised = Variable(0)
        with when(self._watched != 0, likely=None):  # a look waits for all arithmetic before it
            raised.set(float_status() & self._watched)
        with when(raised.get() != 0):
            set_float_status(float_status() & ~self._watched)
        return raised.get()


@kernel
def probe() -> Body:
    def provoke() -> Lanes:
        watch = Watch(word(SAW_NAN | SAW_OVERFLOW))
        # Opaque on the way in and out, which pins the arithmetic between the looks at the status.
        numbers = (constant(number, "float64").bits() for number in (math.nan, 1.5e308))
        nan, huge = (opaque(bits).view("float64") for bits in numbers)
        opaque(select(nan > huge, nan, huge).bits())
        opaque((huge + huge).bits())
        return watch.raised()

    return provoke


@functools.cache
def _flags_are_kept() -> bool:
    return invoke()(probe().address, 0, 0, 0, 0, 0) == SAW_NAN | SAW_OVERFLOW


def flags_work() -> bool:
    """False on other CPUs, and under emulators that do not keep the flags."""
    return IS_X86 and bool(switches.flags) and _flags_are_kept()
