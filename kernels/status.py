"""Let the CPU notice NaN and overflow.

A maximum that keeps NaN takes three instructions and a plain one takes one, but
x86 notes for free that the plain one met a NaN, as it notes a sum that
overflowed. So kernels run hopefully, and the rare job that raised a flag is
repeated with more care.
"""

import functools
import math

import numba

from .jit import entry
from .records import SAW_NAN, SAW_OVERFLOW, on_stack
from .target import IS_X86
from .vector import (
    Lanes,
    float_status,
    load_shared,
    opaque,
    select,
    set_float_status,
    set_shared_bits,
    traced,
    when,
)


@traced
def start_watching(watched: Lanes) -> Lanes:
    """Clear the watched flags, and return the status to restore."""
    if not IS_X86:
        return watched
    status = float_status()
    with when((status & watched) != 0):
        set_float_status(status & ~watched)
    return status


@traced
def report(watched: Lanes, alarm: Lanes) -> None:
    if IS_X86:
        raised = float_status() & watched
        with when(raised != 0):
            set_shared_bits(alarm, raised)


@traced
def stop_watching(status: Lanes) -> None:
    if IS_X86:
        with when(float_status() != status):
            set_float_status(status)


@traced
def _provoke(nan: Lanes, huge: Lanes) -> None:
    # Opaque on the way in and out, which pins the arithmetic between the readings of the status.
    nan, huge = (opaque(number.bits()).view("float64") for number in (nan, huge))
    opaque(select(nan > huge, nan, huge).bits())
    opaque((huge + huge).bits())


_alarm = traced(load_shared)


@entry((numba.float64, numba.float64))
def _probe(nan: float, huge: float) -> int:
    alarm = on_stack((0,))
    status = start_watching(SAW_NAN | SAW_OVERFLOW)
    _provoke(nan, huge)
    report(SAW_NAN | SAW_OVERFLOW, alarm)
    stop_watching(status)
    return _alarm(alarm)


@functools.cache
def flags_work() -> bool:
    """False on other CPUs, and under emulators that do not keep the flags."""
    return IS_X86 and _probe()(math.nan, 1.5e308) == SAW_NAN | SAW_OVERFLOW
