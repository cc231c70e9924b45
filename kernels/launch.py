"""The two ways in from Python: on the calling thread, or on Numba's pool.

A plan is the address of a record whose first word is its walker, a C function
of (plan, call, first task, stop task, worker). Arrays come as their `id`: one
compiled signature then serves every dtype and rank, and dispatch is at its
cheapest. The caller keeps them alive.
"""

import math
from functools import partial
from typing import Any

import numba

from .jit import entry
from .records import Call, on_stack, read_call, word
from .reducer import CACHE_LINE
from .vector import (
    Lanes,
    Variable,
    add_shared,
    as_long_as,
    call,
    call_c,
    constant,
    counting,
    load,
    load_shared,
    minimum,
    select,
    stack_words,
    store,
    traced,
    when,
)

# NumPy's ABI puts an array's data pointer right after the object header.
_DATA_FIELD = object.__basicsize__ // 8

# Numba's own per-thread setting, by its C names: the Python wrappers cannot be cached.
_get_num_threads = numba.types.ExternalFunction("get_num_threads", numba.intp())
_set_num_threads = numba.types.ExternalFunction("set_num_threads", numba.void(numba.intc))

_run, _alarm = traced(call), traced(load_shared)


@traced
def _arrays(alarm: Lanes, *objects: Lanes) -> Any:
    src, src2, dst, dst2, scratch = (load(array, _DATA_FIELD, "int64") for array in objects)
    return Call(
        src,
        src2,
        dst,
        dst2,
        (scratch + (CACHE_LINE - 1)) & -CACHE_LINE,
        alarm,
        constant(0, "int64"),
    )


def _nanoseconds(clock: Lanes, clock_id: Lanes) -> Lanes:
    time = stack_words(2)
    store(time, 0, constant(0, "int64"))
    store(time, 1, constant(0, "int64"))
    with when(clock != 0):
        call_c(clock, clock_id, time)
    return load(time, 0, "int64") * 1_000_000_000 + load(time, 1, "int64")


@entry((numba.int64,) * 8)
def run_serial(
    plan: int, lo: int, hi: int, src: int, src2: int, dst: int, dst2: int, scratch: int
) -> int:
    """Run tasks [lo, hi) and return the alarm word."""
    alarm = on_stack((0,))
    _run(word(plan, 0), plan, on_stack(_arrays(alarm, src, src2, dst, dst2, scratch)), lo, hi, 0)
    return _alarm(alarm)


# Each worker has a cache line of words: its share's next task and stop, and its estimate of
# how long one thread would have taken over all the tasks.
SLOT_WORDS = CACHE_LINE // 8
NEXT, STOP, ESTIMATE = range(3)
# A bite is this part of what is left of a share, but no smaller than the second part of all of it.
BITE, SMALLEST_BITE = 3, 16


@traced
def _deal(slots: Lanes, lo: Lanes, hi: Lanes, workers: Lanes) -> None:
    for worker in counting(0, workers):
        slot = slots + worker * CACHE_LINE
        store(slot, NEXT, lo + (hi - lo) * worker / workers)
        store(slot, STOP, lo + (hi - lo) * (worker + 1) / workers)


@traced
def _work(
    plan: Lanes,
    arrays: Lanes,
    slots: Lanes,
    tasks: Lanes,
    worker: Lanes,
    workers: Lanes,
    clock: Lanes,
    clock_id: Lanes,
) -> None:
    """Take one's own share, which the last call left in this core's cache, then help the others."""
    started, done = _nanoseconds(clock, clock_id), Variable(constant(0, "int64"))
    own = stack_words(len(Call._fields))
    for field in range(len(Call._fields)):
        store(own, field, load(arrays, field, "int64"))
    for turn in counting(worker, worker + workers):
        slot = slots + select(turn < workers, turn, turn - workers) * CACHE_LINE
        stop = load(slot, STOP, "int64")
        with as_long_as(partial(_has_tasks, slot, stop)):
            bite = (stop - load_shared(slot)) / BITE
            least = tasks / (workers * SMALLEST_BITE) + 1
            bite = select(bite > least, bite, least)
            first = add_shared(slot, bite)
            with when(first < stop, likely=True):
                last = minimum(first + bite, stop)
                store(own, Call._fields.index("resumed"), done.get())
                call(load(plan, 0, "int64"), plan, own, first, last, worker)
                done.set(done.get() + last - first)
    taken = (_nanoseconds(clock, clock_id) - started).to("float64")
    estimate = select(done.get() > 0, taken * tasks / done.get(), math.inf)
    store(slots + worker * CACHE_LINE, ESTIMATE, estimate * 1e-9)


def _has_tasks(slot: Lanes, stop: Lanes) -> Lanes:
    return load_shared(slot) < stop


@entry((numba.int64,) * 13, parallel=True)
def run_parallel(
    plan: int, lo: int, hi: int, src: int, src2: int, dst: int, dst2: int, scratch: int,
    threads: int, workers: int, slots: int, clock: int, clock_id: int,
) -> int:  # fmt: skip
    """As `run_serial`. Workers time themselves by `clock_gettime`, if its address is given."""
    alarm = on_stack((0,))
    arrays = on_stack(_arrays(alarm, src, src2, dst, dst2, scratch))
    _deal(slots, lo, hi, workers)
    hosts_threads = _get_num_threads()
    _set_num_threads(threads)
    for worker in numba.prange(workers):
        _work(plan, arrays, slots, hi - lo, numba.int64(worker), workers, clock, clock_id)
    _set_num_threads(hosts_threads)
    return _alarm(read_call(arrays).alarm)
