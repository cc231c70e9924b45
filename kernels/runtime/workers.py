"""Share the tasks of a launch among the threads of Numba's pool, or of a team."""

import math
import sys
from functools import partial
from typing import NamedTuple

from ..target import CACHE_LINE
from ..vector import (
    Body,
    Lanes,
    Variable,
    add_shared,
    as_long_as,
    call,
    constant,
    counting,
    load,
    load_shared,
    maximum,
    minimum,
    routine,
    select,
    stack_words,
    store,
    when,
    word,
)
from ..vector.machine import standard_floats
from ..vector.records import Address, Real, on_stack, read, update
from ..vector.tracing import address_of_routine
from . import team
from .jit import kernel
from .records import Call

# Each worker has a cache line, its slot: its share's next task and stop, and its own estimate.
_NEXT, _STOP, _ESTIMATE = range(3)
# A worker claims this part of what is left of a share, but at least the second part of all of it.
CLAIM, SMALLEST_CLAIM = 3, 16


class Clock(NamedTuple):
    function: Address
    argument: Lanes
    tick: Real  # in seconds

    def seconds(self) -> Lanes:
        time = stack_words(2)
        if sys.platform == "win32":  # QueryPerformanceCounter
            call(self.function, time)
            return self.tick * load(time)
        call(self.function, self.argument, time)  # clock_gettime
        return self.tick * load(time, 1) + load(time, 0)


class Crew(NamedTuple):
    """The functions of Numba's threading layer, or else a team."""

    slots: Address
    team: Address
    parallel_for: Address  # which `prange` calls too
    get_num_threads: Address
    set_num_threads: Address


class _Job(NamedTuple):
    plan: Address
    arrays: Address
    slots: Address
    tasks: Lanes
    workers: Lanes
    clock: Clock


def _take_tasks(job: _Job, worker: Lanes) -> None:
    """Take one's own share, which the last call left in this core's cache, then help the others."""
    plan, arrays, slots, tasks, workers, clock = job
    started, done, own = clock.seconds(), Variable(0), on_stack(read(Call, arrays))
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
    taken = clock.seconds() - started
    estimate = select(done.get() > 0, taken * tasks / maximum(done.get(), 1), math.inf)
    store(slots + worker * CACHE_LINE, _ESTIMATE, estimate)


def _has_tasks(slot: Lanes, stop: Lanes) -> Lanes:
    return load_shared(slot) < stop


@routine
def _work(job: Lanes, worker: Lanes) -> None:
    with standard_floats():
        _take_tasks(read(_Job, job), worker)


@kernel
def team_threads() -> tuple[Body, Body]:
    """The function that starts a team, and the one that its members run."""

    def serve(member: Lanes) -> None:
        for job, worker in team.jobs(member):
            _work(job, worker)

    return team.start, serve


def _on_numbas_pool(crew: Crew, job: Lanes, workers: Lanes, threads: Lanes) -> None:
    """Its loop steps through the addresses of an array, which here number the workers from 1."""

    def loop(addresses: Lanes, counts: Lanes, _steps: Lanes, job: Lanes) -> None:
        for number in counting(load(addresses), load(addresses) + load(counts)):
            _work(job, number - 1)

    one, count, hosts_threads = stack_words(1), stack_words(1), call(crew.get_num_threads)
    store(one, 0, word(1))
    store(count, 0, workers)
    call(crew.parallel_for, address_of_routine(loop), one, count, one, job, 0, 1, threads)
    call(crew.set_num_threads, hosts_threads)


def share(
    crew: Crew, clock: Clock, plan: Lanes, arrays: Lanes, lo: Lanes, hi: Lanes, workers: Lanes,
    threads: Lanes,
) -> Lanes:  # fmt: skip
    """Run tasks [lo, hi), and return the seconds that one thread would have taken."""
    job = on_stack(_Job(plan, arrays, crew.slots, hi - lo, workers, clock))
    for worker in counting(0, workers):
        slot = crew.slots + worker * CACHE_LINE
        store(slot, _NEXT, lo + (hi - lo) * worker // workers)
        store(slot, _STOP, lo + (hi - lo) * (worker + 1) // workers)
        store(slot, _ESTIMATE, constant(math.inf, "float64"))  # it may never turn up
    with when(crew.team != 0, likely=None), team.helping(crew.team, workers - 1, job):
        _work(job, word(0))
    with when(crew.team == 0, likely=None):
        _on_numbas_pool(crew, job, workers, threads)
    best = Variable(constant(math.inf, "float64"))
    for worker in counting(0, workers):
        best.set(minimum(load(crew.slots + worker * CACHE_LINE, _ESTIMATE, "float64"), best.get()))
    return best.get()
