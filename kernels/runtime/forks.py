"""What happens around a fork. The handlers are compiled, since a fork from C runs no Python."""

import ctypes
from typing import Any

from llvmlite import binding

from ..vector import Body, call_named
from ..vector.machine import address_named, try_lock
from .jit import kernel

# Addresses differ between processes, so cached code refers to these by name.
_LOCK, _LAUNCH_THREADS = "fracpool_lock", "fracpool_launch_threads"
_PAUSES = "fracpool_pause_a", "fracpool_pause_b"
_SOFT_PAUSE = 1


def _at_fork(before: int, in_child: int) -> None:
    libc = ctypes.CDLL(None)
    # glibc exports `pthread_atfork` only under this name, and with one more argument.
    register = getattr(libc, "__register_atfork", None) or libc.pthread_atfork
    register(ctypes.c_void_p(before), None, ctypes.c_void_p(in_child), None)


@kernel
def lock_at_fork() -> Body:
    def in_child() -> None:
        try_lock(address_named(_LOCK))

    return in_child


def lock_in_children(lock: int) -> None:
    """Have every child find the lock at this address taken, for good."""
    binding.add_symbol(_LOCK, lock)
    _at_fork(0, lock_at_fork().address)


@kernel
def pause_at_fork() -> tuple[Body, Body]:
    def before() -> None:
        for pause in _PAUSES:
            call_named(pause, _SOFT_PAUSE)

    def in_child() -> None:
        call_named(_LAUNCH_THREADS, 0)  # with this count, it only makes the caller the owner

    return before, in_child


def pause_openmp(pauses: list[Any], launch_threads: int) -> None:
    """Take one or two runtimes' `omp_pause_resource_all`, and the address of Numba's start."""
    for name, pause in zip(_PAUSES, (pauses[0], pauses[-1]), strict=True):
        binding.add_symbol(name, ctypes.cast(pause, ctypes.c_void_p).value)
    binding.add_symbol(_LAUNCH_THREADS, launch_threads)
    _at_fork(*pause_at_fork().addresses)
