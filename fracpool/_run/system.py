"""What the operating system tells of this process."""

import contextlib
import ctypes
import functools
import math
import multiprocessing
import os
import sys
import time
from pathlib import Path

_FORKED_WITHOUT_EXEC = 0x40
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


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


def _quota_of(group: Path) -> int:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup v2, and v1
        with contextlib.suppress(OSError, ValueError):  # no quota is "max" in one, -1 in the other
            quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
            if quota > 0:
                return math.ceil(quota / period)
    return sys.maxsize


@functools.cache
def cpu_quota() -> int:
    """The CPUs' worth of time that a container allows, rounded up."""
    groups = []
    with contextlib.suppress(OSError, ValueError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                # Every ancestor's quota binds, and a container may see its own group as the root.
                own = Path(path.lstrip("/"))
                groups += [_CGROUPS / controllers / group for group in (own, *own.parents)]
    return min(map(_quota_of, groups), default=sys.maxsize)


def clock() -> tuple[int, int, float]:
    """A clock that compiled code can call: its address, its argument, and the seconds in a tick."""
    if sys.platform == "win32":
        kernel, rate = ctypes.WinDLL("kernel32"), ctypes.c_int64()
        kernel.QueryPerformanceFrequency(ctypes.byref(rate))
        function, argument, tick = kernel.QueryPerformanceCounter, 0, 1 / rate.value
    else:
        function, argument, tick = ctypes.CDLL(None).clock_gettime, time.CLOCK_MONOTONIC, 1e-9
    return ctypes.cast(function, ctypes.c_void_p).value or 0, argument, tick
