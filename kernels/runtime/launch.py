"""The ways in from Python: on the calling thread, on Numba's pool, or for a short errand.

A plan is the address of a record whose first word is its walker, a C function
of (plan, call, first task, stop task, worker).

Memory comes as a *handle*: the `id` of a NumPy array, which is far quicker to get
than its address, or else an address with its sign flipped, or 0 for none. One compiled
signature so serves every dtype and rank, and tensors too. The caller keeps it alive.

Kernels run with standard floats on every thread, so none need mind the mode of its host.
"""

import math
import sys
from functools import partial
from typing import NamedTuple

import numba

from ..target import CACHE_LINE
from ..vector import (
    Body,
    Lanes,
    Variable,
    add_shared,
    as_long_as,
    call,
    call_named,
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
    word,
)
from ..vector.machine import standard_floats, try_lock, unlock
from ..vector.records import Address, on_stack, read, update
from . import team
from .jit import entry, kernel
from .records import Call, Header

# NumPy's ABI puts an array's data pointer right after the object header.
_DATA_FIELD = object.__basicsize__ // 8
_SCRATCH_FIELD = 8 * Header._fields.index("scratch_bytes")
# The content of a bytes object lies this far beyond its `id`, and so do those of a tuple's members.
BYTES_HEADER, TUPLE_HEADER = bytes.__basicsize__ - 1, tuple.__basicsize__

# Numba's own per-thread setting, by its C names: the Python wrappers cannot be cached.
_get_num_threads = numba.types.ExternalFunction("get_num_threads", numba.intp())
_set_num_threads = numba.types.ExternalFunction("set_num_threads", numba.void(numba.intc))


def address_of(handle: Lanes) -> Lanes:
    address = Variable(-handle)
    with when(handle > 0, likely=True):
        address.set(load(handle, _DATA_FIELD))
    return address.get()


def _open_call(*handles: Lanes) -> Lanes:
    src, src2, dst, dst2, scratch = map(address_of, handles)
    alarm = stack_words(1)
    store(alarm, 0, word(0))
    aligned = (scratch + (CACHE_LINE - 1)) & -CACHE_LINE
    return on_stack(Call(src, src2, dst, dst2, aligned, alarm, word(0), word(0)))


_open, _load = traced(_open_call), traced(load)


@traced
def _call(function: Lanes, *words: Lanes) -> Lanes:
    with standard_floats():
        result = call(function, *words)
    return result


@traced
def _alarm(arrays: Lanes) -> Lanes:
    return load_shared(read(Call, arrays).alarm)


@entry((numba.int64,) * 6)
def invoke(function: int, a: int, b: int, c: int, d: int, e: int) -> int:
    """Call a kernel that takes up to five words, and is too quick to give up the GIL for."""
    return _call(function, a, b, c, d, e)


@traced
def _allocate(size: Lanes) -> Lanes:
    return call_named("PyMem_RawMalloc", size + CACHE_LINE)


@traced
def _free(address: Lanes) -> None:
    call_named("PyMem_RawFree", address)


@entry((numba.int64,) * 7, nogil=True)
def run_serial(plan: int, lo: int, hi: int, src: int, src2: int, dst: int, dst2: int) -> int:
    """Run tasks [lo, hi) and return the alarm word."""
    scratch = _allocate(_load(plan + _SCRATCH_FIELD))
    if not scratch:
        raise MemoryError("there is no memory left for the scratch of a pooling call")
    arrays = _open(src, src2, dst, dst2, -scratch)
    _call(_load(plan), plan, arrays, lo, hi, 0)
    _free(scratch)
    return _alarm(arrays)


# The board starts with a cache line of words: the clock's function, its argument, and the seconds
# in its tick; the seconds that the last launch took, and that one thread would have taken; when
# this one started; a lock; and the team that stands in for Numba's pool, or 0.
LINE_WORDS = CACHE_LINE // 8
CLOCK, CLOCK_ID, TICK, ELAPSED, SERIAL_ESTIMATE, _STARTED, LOCK, TEAM = range(8)
# In place of an alarm word: another thread has the pool, or the parent process has.
BUSY = -(1 << 62)
# Then each worker has a line, its slot: its share's next task and stop, and its own estimate.
_NEXT, _STOP, _ESTIMATE = range(3)
# A worker claims this part of what is left of a share, but at least the second part of all of it.
CLAIM, SMALLEST_CLAIM = 3, 16


def _seconds(slots: Lanes) -> Lanes:
    board, time = slots - CACHE_LINE, stack_words(2)
    clock, tick = load(board, CLOCK), load(board, TICK, "float64")
    if sys.platform == "win32":  # QueryPerformanceCounter
        call(clock, time)
        return tick * load(time)
    call(clock, load(board, CLOCK_ID), time)  # clock_gettime
    return tick * load(time, 1) + load(time, 0)


@traced
def _deal(slots: Lanes, lo: Lanes, hi: Lanes, workers: Lanes) -> None:
    store(slots - CACHE_LINE, _STARTED, _seconds(slots))
    for worker in counting(0, workers):
        slot = slots + worker * CACHE_LINE
        store(slot, _NEXT, lo + (hi - lo) * worker // workers)
        store(slot, _STOP, lo + (hi - lo) * (worker + 1) // workers)
        store(slot, _ESTIMATE, constant(math.inf, "float64"))  # it may never turn up


class _Job(NamedTuple):
    plan: Address
    arrays: Address
    slots: Address
    tasks: Lanes
    workers: Lanes


def _take_tasks(job: _Job, worker: Lanes) -> None:
    """Take one's own share, which the last call left in this core's cache, then help the others."""
    plan, arrays, slots, tasks, workers = job
    started, done, own = _seconds(slots), Variable(0), on_stack(read(Call, arrays))
    for turn in counting(worker, worker + workers):
        slot = slots + select(turn < workers, turn, turn - workers) * CACHE_LINE
        stop = load(slot, _STOP)
        with as_long_as(partial(_has_tasks, slot, stop)):
            least = tasks // (workers * SMALLEST_CLAIM) + 1
            claim = maximum((stop - load_shared(slot)) // CLAIM, least)
            first = add_shared(slot, claim)
            with when(first < stop, likely=True):
                last = minimum(first + claim, stop)
                update(Call, own, resumed=done.get())
                call(load(plan), plan, own, first, last, worker)
                done.add(last - first)
    taken = _seconds(slots) - started
    estimate = select(done.get() > 0, taken * tasks / maximum(done.get(), 1), math.inf)
    store(slots + worker * CACHE_LINE, _ESTIMATE, estimate)


def _has_tasks(slot: Lanes, stop: Lanes) -> Lanes:
    return load_shared(slot) < stop


@traced
def _work(worker: Lanes, *job: Lanes) -> None:
    with standard_floats():
        _take_tasks(_Job(*job), worker)


@traced
def _work_with(members: Lanes, *words: Lanes) -> None:
    job = _Job(*words)
    with team.helping(members, job.workers - 1, on_stack(job)), standard_floats():
        _take_tasks(job, word(0))


@kernel
def team_threads() -> tuple[Body, Body]:
    """The function that starts a team, and the one that its members run."""

    def serve(member: Lanes) -> None:
        for job, worker in team.jobs(member):
            with standard_floats():
                _take_tasks(read(_Job, job), worker)

    return team.start, serve


def start_team(size: int) -> int:
    start, serve = team_threads().addresses
    return invoke()(start, size, serve, 0, 0, 0)


@traced
def _file_report(slots: Lanes, workers: Lanes) -> None:
    best, board = Variable(constant(math.inf, "float64")), slots - CACHE_LINE
    for worker in counting(0, workers):
        best.set(minimum(load(slots + worker * CACHE_LINE, _ESTIMATE, "float64"), best.get()))
    store(board, ELAPSED, _seconds(slots) - load(board, _STARTED, "float64"))
    store(board, SERIAL_ESTIMATE, best.get())


# The lock is taken here and not in Python, where Ctrl-C could come before its release.
_try_lock, _unlock = traced(try_lock), traced(unlock)


@entry((numba.int64,) * 11, parallel=True, nogil=True)
def run_parallel(
    plan: int, lo: int, hi: int, scratch: int, src: int, src2: int, dst: int, dst2: int,
    threads: int, workers: int, board: int,
) -> int:  # fmt: skip
    """As `run_serial`, and tell on the board how long it took. Or do nothing, and return `BUSY`."""
    if not _try_lock(board + 8 * LOCK):
        return BUSY
    arrays, slots = _open(src, src2, dst, dst2, scratch), board + CACHE_LINE
    _deal(slots, lo, hi, workers)
    members = _load(board + 8 * TEAM)
    if members:
        _work_with(members, plan, arrays, slots, hi - lo, workers)
    else:
        hosts_threads = _get_num_threads()
        _set_num_threads(threads)
        for worker in numba.prange(workers):
            _work(numba.int64(worker), plan, arrays, slots, hi - lo, workers)
        _set_num_threads(hosts_threads)
    _file_report(slots, workers)
    _unlock(board + 8 * LOCK)
    return _alarm(arrays)
