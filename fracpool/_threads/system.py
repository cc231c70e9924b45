"""What the operating system tells of this process."""

import ctypes
import functools
import math
import multiprocessing
import os
import sys
import time

from .._cgroups import limits

_FORKED_WITHOUT_EXEC = 0x40


def was_forked() -> bool:
    """Whether this process began as a fork, perhaps before it imported us."""
    if not hasattr(os, "fork"):
        return False
    try:
        with open("/proc/self/stat", "rb") as stat:
            return bool(int(stat.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, ValueError, IndexError):
        is_child = multiprocessing.parent_process() is not None
        return is_child and multiprocessing.get_start_method(allow_none=True) != "spawn"


def cpus() -> int:
    """Those that this thread may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def cpu_quota() -> int:
    """The CPUs' worth of time that a container allows, rounded up."""
    quotas = *limits("cpu.max"), *limits("cpu.cfs_quota_us", "cpu.cfs_period_us")  # v2, and v1
    return min((math.ceil(quota / period) for quota, period in quotas), default=sys.maxsize)


def clock() -> tuple[int, int, float]:
    """A clock that compiled code can call: its address, its argument, and the seconds in a tick."""
    if sys.platform == "win32":
        kernel, rate = ctypes.WinDLL("kernel32"), ctypes.c_int64()
        kernel.QueryPerformanceFrequency(ctypes.byref(rate))
        function, argument, tick = kernel.QueryPerformanceCounter, 0, 1 / rate.value
    else:
        function, argument, tick = ctypes.CDLL(None).clock_gettime, time.CLOCK_MONOTONIC, 1e-9
    return ctypes.cast(function, ctypes.c_void_p).value or 0, argument, tick
