"""The two ways in from Python: on the calling thread, or on Numba's pool.

A plan is the address of a record whose first word is its walker, a C function
of (plan, call, first task, stop task, worker). Arrays come as their `id`: one
compiled signature then serves every dtype and rank, and dispatch is at its
cheapest. The caller keeps them alive.
"""

from typing import Any

import numba

from .jit import entry
from .records import Call, on_stack, read_call, word
from .reducer import CACHE_LINE
from .vector import Lanes, call, call_c, load, load_shared, stack_words, store, traced, when

# NumPy's ABI puts an array's data pointer right after the object header.
_DATA_FIELD = object.__basicsize__ // 8

# Numba's own per-thread setting, by its C names: the Python wrappers cannot be cached.
_get_num_threads = numba.types.ExternalFunction("get_num_threads", numba.intp())
_set_num_threads = numba.types.ExternalFunction("set_num_threads", numba.void(numba.intc))

_run, _alarm = traced(call), traced(load_shared)


@traced
def _arrays(alarm: Lanes, *objects: Lanes) -> Any:
    src, src2, dst, dst2, scratch = (load(array, _DATA_FIELD, "int64") for array in objects)
    return Call(src, src2, dst, dst2, (scratch + (CACHE_LINE - 1)) & -CACHE_LINE, alarm)


@traced
def _nanoseconds(clock: Lanes, clock_id: Lanes) -> Lanes:
    time = stack_words(2)
    store(time, 0, clock * 0)
    store(time, 1, clock * 0)
    with when(clock != 0):
        call_c(clock, clock_id, time)
    return load(time, 0, "int64") * 1_000_000_000 + load(time, 1, "int64")


@traced
def _record(busy: Lanes, worker: Lanes, duration: Lanes) -> None:
    store(busy, worker, duration)


@entry((numba.int64,) * 8)
def run_serial(
    plan: int, lo: int, hi: int, src: int, src2: int, dst: int, dst2: int, scratch: int
) -> int:
    """Run tasks [lo, hi) and return the alarm word."""
    alarm = on_stack((0,))
    _run(word(plan, 0), plan, on_stack(_arrays(alarm, src, src2, dst, dst2, scratch)), lo, hi, 0)
    return _alarm(alarm)


@entry((numba.int64,) * 13, parallel=True)
def run_parallel(
    plan: int, lo: int, hi: int, src: int, src2: int, dst: int, dst2: int, scratch: int,
    threads: int, workers: int, busy: int, clock: int, clock_id: int,
) -> int:  # fmt: skip
    """As `run_serial`, in equal shares. `busy` receives each worker's time by `clock_gettime`."""
    alarm = on_stack((0,))
    arrays = on_stack(_arrays(alarm, src, src2, dst, dst2, scratch))
    hosts_threads = _get_num_threads()
    _set_num_threads(threads)
    for index in numba.prange(workers):
        worker = numba.int64(index)
        first, stop = (hi - lo) * worker // workers, (hi - lo) * (worker + 1) // workers
        started = _nanoseconds(clock, clock_id + 0 * worker)
        _run(word(plan, 0), plan, arrays, lo + first, lo + stop, worker)
        _record(busy, worker, _nanoseconds(clock, clock_id + 0 * worker) - started)
    _set_num_threads(hosts_threads)
    return _alarm(read_call(arrays).alarm)
