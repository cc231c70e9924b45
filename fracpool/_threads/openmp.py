"""The process's OpenMP runtime, through which other libraries limit threads."""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator


def runtimes(file: str = "libgomp.so.1") -> list[ctypes.CDLL]:
    """Those that a library may bind to: one that a framework brought, and then its own."""
    libraries: list[ctypes.CDLL] = []
    for name in (None, file) if os.name == "posix" else ():
        with contextlib.suppress(OSError):
            libraries.append(ctypes.PyDLL(name))  # it keeps the GIL, which makes its calls quick
    return [library for library in libraries if hasattr(library, "omp_get_max_threads")]


def _load() -> ctypes.CDLL | None:
    """Load it on import, since threadpoolctl limits only the libraries that it finds loaded."""
    if {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"} & os.environ.keys():
        loader = threading.Thread(target=runtimes)  # it pins the thread that loads it
        loader.start()
        loader.join()
    return next(iter(runtimes()), None)


def _variable() -> int:
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (outermost.isdecimal() and int(outermost)) or sys.maxsize


# The variable is read here too: there may be no runtime, and starting Numba's layer overrides it.
_RUNTIME, BOUND = _load(), _variable()
_ask: Callable[[], int] = _RUNTIME.omp_get_max_threads if _RUNTIME else lambda: BOUND
max_threads_address = ctypes.cast(_ask, ctypes.c_void_p).value if _RUNTIME else 0  # type: ignore[arg-type]
# Counts the CPUs that its threads may run on, even if it has pinned the calling one.
cpus: Callable[[], int] | None = _RUNTIME.omp_get_num_procs if _RUNTIME else None


def max_threads() -> int:
    """The limit for the calling thread."""
    threads = _ask()
    return threads if threads < BOUND else BOUND


@contextlib.contextmanager
def settings_kept() -> Iterator[None]:
    """Undo what a block does to the calling thread's team size and nesting."""
    with contextlib.ExitStack() as undoing:
        for library in runtimes():
            undoing.callback(library.omp_set_num_threads, library.omp_get_max_threads())
            undoing.callback(library.omp_set_max_active_levels, library.omp_get_max_active_levels())
        yield
