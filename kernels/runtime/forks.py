"""Keep GNU OpenMP usable in a child. The handlers are compiled, as a fork from C runs no Python."""

import ctypes
from typing import Any

from llvmlite import binding

from ..vector import Body, call_named
from .jit import kernel

# Addresses differ between processes, so cached code calls these functions by name.
_PAUSES, _LAUNCH_THREADS = ("fracpool_pause_a", "fracpool_pause_b"), "fracpool_launch_threads"
_SOFT_PAUSE = 1


@kernel
def fork_handlers() -> tuple[Body, Body]:
    def before() -> None:
        for pause in _PAUSES:
            call_named(pause, _SOFT_PAUSE)

    def in_child() -> None:
        call_named(_LAUNCH_THREADS, 0)  # with this count, it only makes the caller the owner

    return before, in_child


def register(pauses: list[Any], launch_threads: int) -> None:
    """Take one or two runtimes' `omp_pause_resource_all`, and the address of Numba's start."""
    for name, pause in zip(_PAUSES, (pauses[0], pauses[-1]), strict=True):
        binding.add_symbol(name, ctypes.cast(pause, ctypes.c_void_p).value)
    binding.add_symbol(_LAUNCH_THREADS, launch_threads)
    before, in_child = map(ctypes.c_void_p, fork_handlers().addresses)
    libc = ctypes.CDLL(None)
    # glibc exports `pthread_atfork` only under this name, and with one more argument.
    at_fork = getattr(libc, "__register_atfork", None) or libc.pthread_atfork
    at_fork(before, None, in_child, None)
