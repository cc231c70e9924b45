"""The ways in from Python: to run the tasks of a plan, or for a short errand.

A plan is the address of a record whose first word is its walker, a C function
of (plan, call, first task, stop task, worker). Arrays come as the handles of `objects`.

Kernels run with standard floats on every thread, so none need mind the mode of its host.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from ..target import CACHE_LINE
from ..vector import (
    Lanes,
    Variable,
    call,
    call_named,
    constant,
    leave,
    load_shared,
    minimum,
    select,
    stack_words,
    store,
    when,
    word,
)
from ..vector.machine import standard_floats, try_lock, unlock
from ..vector.records import Address, Real, address_in, on_stack, read, update
from .jit import entry
from .objects import address_of, call_python
from .records import Call, Header
from .workers import Clock, Crew, share

# For less work than this, to get the GIL back from another thread could take far longer.
BRIEF_WORK = 64 << 10
# Per worker. Scratch that stays where it is also stays in that worker's cache.
KEPT_SCRATCH_BYTES = 1 << 20


class Board(NamedTuple):
    """What launches and Python tell each other of the threads. A process has one."""

    clock: Clock
    worker_bytes: Lanes  # as in `Cuts`
    # A Python function counts the threads for a launch, given whether its arrays are tensors.
    # It may let the count hold for a while, short of what a C function tells of OpenMP's limit.
    count_threads: Address
    asked_at: Real
    holds_until: Real
    threads: Lanes
    limit: Address
    # Another is told of a launch that took longer than one thread would have, or of each.
    settle: Address
    settles_each: Lanes
    # The rest belongs to the launch that holds the lock.
    lock: Lanes
    crew: Crew
    scratch: Address
    scratch_bytes: Lanes
    used: Lanes  # the threads of the last one, for tests to read
    elapsed: Real
    serial_estimate: Real


@entry
def invoke(function: Lanes, a: Lanes, b: Lanes, c: Lanes, d: Lanes, e: Lanes) -> Lanes:
    """Call a kernel that takes up to five words, and is too quick to give up the GIL for."""
    with standard_floats():
        result = call(function, a, b, c, d, e)
    return result


@contextlib.contextmanager
def _without_gil(is_wanted: Lanes) -> Iterator[None]:
    state = Variable(0)
    with when(is_wanted, likely=None):
        state.set(call_named("PyEval_SaveThread"))
    yield
    with when(is_wanted, likely=None):
        call_named("PyEval_RestoreThread", state.get())


def _threads(address: Lanes, has_tensors: Lanes) -> Lanes:
    board = read(Board, address)
    now, threads = board.clock.seconds(), Variable(board.threads)
    holds = (now < board.holds_until) & ~has_tensors
    with when(holds & (board.limit != 0), likely=True):
        threads.set(minimum(board.threads, call(board.limit).to("int32")))
    with when(~holds):
        update(Board, address, asked_at=now)
        threads.set(call_python(board.count_threads, word(has_tensors)))
    return threads.get()


def _scratch(address: Lanes, size: Lanes, has_lock: Lanes, may_keep: Lanes) -> tuple[Lanes, Lanes]:
    """Memory, or 0 if there is none. And what is to be freed afterward."""
    board = read(Board, address)
    memory, spare = Variable(board.scratch), Variable(0)
    with when(~has_lock | (size > board.scratch_bytes), likely=None):
        memory.set(call_named("PyMem_RawMalloc", size))
        spare.set(memory.get())
        with when(has_lock & may_keep & (memory.get() != 0)):
            update(Board, address, scratch=memory.get(), scratch_bytes=size)
            spare.set(board.scratch)
    return memory.get(), spare.get()


@entry
def launch(
    address: Lanes, plan: Lanes, lo: Lanes, hi: Lanes, src: Lanes, src2: Lanes, dst: Lanes,
    dst2: Lanes,
) -> Lanes:  # fmt: skip
    """Run tasks [lo, hi), on the pool if they are worth it and it is free. Return the alarm word.

    The lock is held only in here, so that Ctrl-C cannot come before its release.
    """
    header, lock, alarm = read(Header, plan), address_in(Board, address, "lock"), stack_words(1)
    least = read(Board, address).worker_bytes
    threads, has_lock = Variable(1), Variable(constant(False, bool))
    with when((header.work >= 2 * least) & (hi - lo > 1), likely=None):
        threads.set(_threads(address, src < 0))
    with when(threads.get() > 1, likely=None):
        has_lock.set(try_lock(lock))
    is_shared, board = has_lock.get(), read(Board, address)
    workers = select(is_shared, minimum(minimum(threads.get(), hi - lo), header.work // least), 1)
    size, may_keep = header.scratch_bytes, header.scratch_bytes <= KEPT_SCRATCH_BYTES
    scratch, spare = _scratch(address, workers * size + CACHE_LINE, is_shared, may_keep)

    store(alarm, 0, word(0))
    arrays = address_of(src), address_of(src2), address_of(dst), address_of(dst2)
    aligned = (scratch + CACHE_LINE - 1) & -CACHE_LINE
    record = on_stack(Call(*arrays, aligned, alarm, word(0), word(0)))
    has_lost = Variable(constant(False, bool))
    with when(scratch != 0, likely=True), _without_gil(is_shared | (header.work > BRIEF_WORK)):
        with when(~is_shared, likely=None), standard_floats():
            call(header.walker, plan, record, lo, hi, 0)
        with when(is_shared, likely=None):
            started = board.clock.seconds()
            estimate = share(board.crew, board.clock, plan, record, lo, hi, workers, threads.get())
            elapsed = board.clock.seconds() - started
            update(Board, address, used=threads.get(), elapsed=elapsed, serial_estimate=estimate)
            has_lost.set(elapsed > estimate)
            unlock(lock)
    call_named("PyMem_RawFree", spare)
    with when(scratch == 0):
        with when(is_shared):
            unlock(lock)
        leave(call_named("PyErr_NoMemory"))
    with when(is_shared & (has_lost.get() | (board.settles_each != 0))):
        call_python(board.settle, word(0))
    return load_shared(alarm)
