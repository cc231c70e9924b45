"""Threads of our own, which stand in for Numba's `workqueue` layer.

That layer aborts the process if two threads launch at once, and nothing tells whether the host's
code is in it. Ours are CPython's portable native threads, and never take the GIL.

A team is an array of `Member`s. The calling thread is worker 0, and they are the others.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from ..vector import Lanes, as_long_as, call_named, counting, when, word
from ..vector.records import Address, bytes_in, each, read, update, write


class Member(NamedTuple):
    wake: Address  # a lock that serves as a signal: releasing it gives one, acquiring it takes one
    done: Address  # another
    job: Address
    worker: Lanes


def _give(signal: Lanes) -> None:
    call_named("PyThread_release_lock", signal)


def _take(signal: Lanes, waits: bool = True) -> Lanes:
    return call_named("PyThread_acquire_lock", signal, int(waits)).to("int32")


def start(size: Lanes, serve: Lanes) -> Address:
    """Make a team for good, whose threads run `serve(member)`. It can spare any that fail."""
    team = call_named("PyMem_RawMalloc", size * bytes_in(Member))
    for index in counting(0, size):
        wake, done = (call_named("PyThread_allocate_lock") for _ in range(2))
        _take(wake)
        _take(done)
        member = team + index * bytes_in(Member)
        write(member, Member(wake, done, word(0), index + 1))
        call_named("PyThread_start_new_thread", serve, member)
    return team


def jobs(member: Lanes) -> Iterator[tuple[Address, Lanes]]:
    """An endless loop at run time, over the jobs that a member is woken for, with its number."""
    wake, done, _, worker = read(Member, member)
    with as_long_as(lambda: _take(wake) != 0):
        yield read(Member, member).job, worker
        _give(done)


@contextlib.contextmanager
def helping(team: Lanes, size: Lanes, job: Address) -> Iterator[None]:
    """Let members help with a job during a block, which must leave none of it to start."""
    for index in counting(0, size):
        update(Member, team + index * bytes_in(Member), job=job)
        _give(read(Member, team, index).wake)
    yield
    for member in each(Member, team, size):
        with when(_take(member.wake, waits=False) == 0, likely=True):  # else it has not woken yet
            _take(member.done)
