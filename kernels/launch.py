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
from .target import CACHE_LINE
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
    maximum,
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


@entry((numba.int64,) * 8)
def run_serial(
    plan: int, lo: int, hi: int, scratch: int, src: int, src2: int, dst: int, dst2: int
) -> int:
    """Run tasks [lo, hi) and return the alarm word."""
    alarm = on_stack((0,))
    _run(word(plan, 0), plan, on_stack(_arrays(alarm, src, src2, dst, dst2, scratch)), lo, hi, 0)
    return _alarm(alarm)


# The board starts with a cache line of words: `clock_gettime` and its clock, or zeros, and
# two floats about the last launch: its seconds, and those that one thread would have taken.
LINE_WORDS = CACHE_LINE // 8
CLOCK, CLOCK_ID, ELAPSED, SERIAL_ESTIMATE = range(4)
# Then each worker has a line, its slot: its share's next task and stop, and its own estimate.
_NEXT, _STOP, _ESTIMATE = range(3)
# A bite is this part of what is left of a share, but no smaller than the second part of all of it.
BITE, SMALLEST_BITE = 3, 16


def _seconds(slots: Lanes) -> Lanes:
    clock, clock_id = (load(slots - CACHE_LINE, field, "int64") for field in (CLOCK, CLOCK_ID))
    time = stack_words(2)
    store(time, 0, constant(0, "int64", 2))
    with when(clock != 0, likely=True):
        call_c(clock, clock_id, time)
    return load(time, 1, "int64").to("float64") * 1e-9 + load(time, 0, "int64")


_now = traced(_seconds)


@traced
def _deal(slots: Lanes, lo: Lanes, hi: Lanes, workers: Lanes) -> None:
    for worker in counting(0, workers):
        slot = slots + worker * CACHE_LINE
        store(slot, _NEXT, lo + (hi - lo) * worker / workers)
        store(slot, _STOP, lo + (hi - lo) * (worker + 1) / workers)


@traced
def _work(
    plan: Lanes, arrays: Lanes, slots: Lanes, tasks: Lanes, worker: Lanes, workers: Lanes
) -> None:
    """Take one's own share, which the last call left in this core's cache, then help the others."""
    started, done = _seconds(slots), Variable(constant(0, "int64"))
    own = stack_words(len(Call._fields))
    for field in range(len(Call._fields)):
        store(own, field, load(arrays, field, "int64"))
    for turn in counting(worker, worker + workers):
        slot = slots + select(turn < workers, turn, turn - workers) * CACHE_LINE
        stop = load(slot, _STOP, "int64")
        with as_long_as(partial(_has_tasks, slot, stop)):
            least = tasks / (workers * SMALLEST_BITE) + 1
            bite = maximum((stop - load_shared(slot)) / BITE, least)
            first = add_shared(slot, bite)
            with when(first < stop, likely=True):
                last = minimum(first + bite, stop)
                store(own, Call._fields.index("resumed"), done.get())
                call(load(plan, 0, "int64"), plan, own, first, last, worker)
                done.set(done.get() + last - first)
    taken = _seconds(slots) - started
    estimate = select(done.get() > 0, taken * tasks / done.get(), math.inf)
    store(slots + worker * CACHE_LINE, _ESTIMATE, estimate)


def _has_tasks(slot: Lanes, stop: Lanes) -> Lanes:
    return load_shared(slot) < stop


@traced
def _file_report(slots: Lanes, workers: Lanes, started: Lanes) -> None:
    best = Variable(constant(math.inf, "float64"))
    for worker in counting(0, workers):
        best.set(minimum(load(slots + worker * CACHE_LINE, _ESTIMATE, "float64"), best.get()))
    store(slots - CACHE_LINE, ELAPSED, _seconds(slots) - started)
    store(slots - CACHE_LINE, SERIAL_ESTIMATE, best.get())


@entry((numba.int64,) * 11, parallel=True)
def run_parallel(
    plan: int, lo: int, hi: int, scratch: int, src: int, src2: int, dst: int, dst2: int,
    threads: int, workers: int, board: int,
) -> int:  # fmt: skip
    """As `run_serial`, and tell on the board how long it took."""
    alarm, slots = on_stack((0,)), board + CACHE_LINE
    started = _now(slots)
    arrays = on_stack(_arrays(alarm, src, src2, dst, dst2, scratch))
    _deal(slots, lo, hi, workers)
    hosts_threads = _get_num_threads()
    _set_num_threads(threads)
    for worker in numba.prange(workers):
        _work(plan, arrays, slots, hi - lo, numba.int64(worker), workers)
    _set_num_threads(hosts_threads)
    _file_report(slots, workers, started)
    return _alarm(read_call(arrays).alarm)
