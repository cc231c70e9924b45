"""The one place that chooses between the calling thread and Numba's pool."""

import contextlib
import ctypes
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numba
import numpy as np

from .._check.values import integer
from ..kernels.cuts import cuts
from ..kernels.runtime import forks
from ..kernels.runtime.jit import first_use
from ..kernels.runtime.launch import Board, invoke, launch
from ..kernels.runtime.workers import team_threads
from ..kernels.switches import on_change
from ..kernels.target import CACHE_LINE
from ..kernels.vector import round_up
from ..kernels.vector.records import structure
from . import openmp, system, threading_layer

# Ctrl-C is seen only between launches. Of more work than this, so much runs first, and then parts
# that should take these seconds. They grow only so fast, since the first tasks may be the cheapest.
BYTES_PER_LAUNCH, SECONDS_PER_LAUNCH, MOST_GROWTH = 64 << 20, 0.1, 8
# A launch waits for every worker, so one that has lost its core stalls it. If parallel runs keep
# losing to serial ones, calls run serially for a pause, which doubles while that goes on. The
# credit is the time that they may lose first; each run that wins restores a share of its own.
CREDIT_SECONDS, EARNED_SHARE = 0.01, 0.25
SHORTEST_PAUSE, LONGEST_PAUSE = 0.01, 0.32
# How long a reading of the CPU affinity is trusted, and how long launches reuse a count unasked.
RECOUNT_SECONDS, BOARD_SECONDS = 0.1, 0.01

# Takes the handles of a source, its mask or indices, a result, and its mask or indices.
# Returns the alarm word. `kernels.runtime.objects` tells what a handle is.
Launcher = Callable[[int, int, int, int], int]


@dataclass(slots=True)
class Tasks:
    """Work that is ready to run on any arrays of its shapes and strides."""

    address: int  # of a record whose first word is the kernel that walks the tasks
    count: int
    work: int  # roughly the bytes that pass through the kernels
    scratch_bytes: int  # per worker
    kept: Any  # where the record lies, and what it points into
    nbytes: int = 0


class _Pool:
    def __init__(self) -> None:
        self.limit: int | None = None
        # The one process that may use the pool: OpenMP does not survive a fork, whichever library
        # started it. A fork from C runs none of Python's hooks, so only the id tells of it.
        self.owner = None if system.was_forked() else os.getpid()
        self.threads, self.recount_at = 1, 0.0
        self.credit, self.pause = CREDIT_SECONDS, SHORTEST_PAUSE
        self.is_ready = self.has_serial_blocks = False
        self._callbacks = self.count, self.settle  # the board does not keep them alive
        self.board = structure(Board)(system.clock(), cuts.worker_bytes)
        self.board.count_threads, self.board.settle = map(id, self._callbacks)
        self.address = ctypes.addressof(self.board)
        self.capacity: int = numba.config.NUMBA_NUM_THREADS
        self.cpus: Callable[[], int] = system.cpus
        self.tensor_threads: Callable[[], int] = openmp.max_threads
        # OpenMP may have pinned this thread to one CPU, which Numba then takes for all there are.
        if openmp.cpus:
            self.cpus = openmp.cpus
            if "NUMBA_NUM_THREADS" not in os.environ:
                self.capacity = max(self.capacity, self.cpus())

    def allowed(self) -> int:
        """The most threads for any call."""
        if os.getpid() != self.owner:
            return 1
        return min(self.capacity, self.limit or min(self.cpus(), system.cpu_quota()))

    def threads_at_hand(self) -> int:
        """The most threads for a call from this thread now. It is quick, and asks no library."""
        if (now := time.perf_counter()) >= self.recount_at:
            self.threads, self.recount_at = self.allowed(), now + RECOUNT_SECONDS
        return 1 if _calling_thread.serial else self.threads

    def wanted(self, has_tensors: int = False) -> int:
        """What the host asks for. A `with` block can change it, so it is read for each launch."""
        return self.limit or (self.tensor_threads() if has_tensors else openmp.max_threads())

    def start(self) -> None:
        """Get the pool ready, or find that it is unusable."""
        with first_use():
            if os.getpid() != self.owner:
                self.threads = 1
                return
            if self.is_ready:
                return
            try:
                name = threading_layer.start()
            except (RuntimeError, ValueError) as error:  # no such layer, or no more threads
                self.owner, self.threads = None, 1
                message = f"fracpool will use one thread, as Numba's pool did not start: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
                return
            if name != "omp":  # the others have only the threads and the CPUs that Numba saw
                self.capacity, self.cpus = numba.config.NUMBA_NUM_THREADS, system.cpus
                self.recount_at = 0.0
            self._slots = np.zeros((self.capacity + 1) * CACHE_LINE, np.uint8)
            crew = self.board.crew
            crew.slots = round_up(self._slots.ctypes.data, CACHE_LINE)
            if hasattr(os, "fork"):  # a child trusts its parent's count for a moment
                forks.lock_in_children(self.address + type(self.board).lock.offset)
            if name == "workqueue":
                start, serve = team_threads().addresses
                crew.team = invoke()(start, self.capacity - 1, serve, 0, 0, 0)
            crew.parallel_for, crew.get_num_threads, crew.set_num_threads = (
                threading_layer.functions()
            )
            self.is_ready = True

    def count(self, has_tensors: int) -> int:
        """The threads for a launch from this thread, with the pool ready for them."""
        is_ready, board = self.is_ready, self.board  # first, since a start may lower the count
        at_hand = self.threads_at_hand()
        threads = min(at_hand, self.wanted(has_tensors))
        if threads > 1 and not is_ready:
            self.start()
            return self.count(has_tensors)
        if (is_ready or at_hand == 1) and not self.has_serial_blocks:
            board.threads = min(at_hand, self.limit or openmp.BOUND)
            board.limit = 0 if self.limit else openmp.max_threads_address
            board.holds_until = board.asked_at + BOARD_SECONDS
        return threads

    def run(self, tasks: Tasks, lo: int, hi: int, *handles: int) -> int:
        return launch()(self.address, tasks.address, lo, hi, *handles)

    def settle(self, _: int) -> int:
        elapsed, board = self.board.elapsed, self.board
        lost = min(elapsed - board.serial_estimate, 0.9 * CREDIT_SECONDS)  # one hiccup is forgiven
        self.credit += EARNED_SHARE * elapsed if lost < 0 else -lost
        if self.credit >= CREDIT_SECONDS:
            self.credit, self.pause = CREDIT_SECONDS, SHORTEST_PAUSE
        elif self.credit < 0:
            self.threads, board.holds_until = 1, 0
            self.recount_at = time.perf_counter() + self.pause
            self.credit, self.pause = 0.0, min(2 * self.pause, LONGEST_PAUSE)
        board.settles_each = self.credit < CREDIT_SECONDS
        return 0


_pool = _Pool()
threads_at_hand = _pool.threads_at_hand
on_change.append(lambda: setattr(_pool.board, "worker_bytes", cuts.worker_bytes))


def compile_driver() -> None:
    """Compile what a launch on many threads needs, even if this machine has no use for it."""
    launch()
    _pool.start()


def follow_for_tensors(get_num_threads: Callable[[], int]) -> None:
    """Let a framework limit the threads of calls on its tensors, which come as addresses."""
    _pool.tensor_threads = get_num_threads


def set_num_threads(n: int) -> None:
    """Limit the threads that one call may use, for the whole process.

    It takes the place of ``OMP_NUM_THREADS``, threadpoolctl's limits, a CPU quota and
    PyTorch's count, and changes none of them. Results do not depend on it.

    Parameters
    ----------
    n : int
        At least 1. More than ``NUMBA_NUM_THREADS``, by default the number of
        CPUs, means that many.

    Examples
    --------
    >>> before = fp.get_num_threads()
    >>> fp.set_num_threads(1)
    >>> fp.get_num_threads()
    1
    >>> fp.set_num_threads(before)
    """
    _pool.limit, _pool.recount_at, _pool.board.holds_until = integer("n", n), 0.0, 0.0


def get_num_threads() -> int:
    """Tell how many threads one call may use.

    Returns
    -------
    int
        What `set_num_threads` allowed, or else the least of the CPUs that the
        process may use and OpenMP's limit; at most ``NUMBA_NUM_THREADS``, and 1 in
        a forked child.

    Examples
    --------
    >>> fp.get_num_threads() >= 1
    True
    """
    return min(_pool.allowed(), _pool.wanted())


class _Local(threading.local):
    serial = False


_calling_thread = _Local()


@contextlib.contextmanager
def on_this_thread() -> Iterator[None]:
    """Keep the calls in a block away from the pool."""
    was_serial = _calling_thread.serial
    _pool.has_serial_blocks, _pool.board.holds_until = True, 0.0  # each launch must now ask
    try:
        _calling_thread.serial = True
        yield
    finally:
        _calling_thread.serial = was_serial


def _run_in_parts(tasks: Tasks, *handles: int) -> int:
    most_threads, lo = _pool.allowed(), 0
    if tasks.count <= most_threads:  # as the bands of a scatter are, which share one alarm word
        return _pool.run(tasks, 0, tasks.count, *handles)
    threads = min(most_threads, _pool.wanted(handles[0] < 0))
    share = tasks.count * BYTES_PER_LAUNCH // tasks.work
    while lo < tasks.count:
        share = round_up(max(share, 1), threads)
        hi, started = min(lo + share, tasks.count), time.perf_counter()
        if alarm := _pool.run(tasks, lo, hi, *handles):
            return alarm
        taken = max(time.perf_counter() - started, SECONDS_PER_LAUNCH / MOST_GROWTH)
        lo, share = hi, int(share * SECONDS_PER_LAUNCH / taken)
    return 0


def workers_for(tasks: int, work: int) -> int:
    """How many threads a launch would use now."""
    worthwhile = work // cuts.worker_bytes
    return max(min(threads_at_hand(), _pool.wanted(), tasks, worthwhile), 1)


def launcher(tasks: Tasks) -> Launcher:
    """The quickest way to run them. It keeps them alive."""
    start: Any
    if tasks.work > BYTES_PER_LAUNCH:
        start = partial(_run_in_parts, tasks)
    else:
        start = partial(launch(), _pool.address, tasks.address, 0, tasks.count)
    start.tasks = tasks
    return start
