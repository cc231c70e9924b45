"""The one place that chooses between the calling thread and Numba's pool."""

import contextlib
import ctypes
import multiprocessing
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from .._check.values import integer
from .._plan.plan import Plan
from ..kernels.runtime.launch import (
    CLOCK,
    CLOCK_ID,
    ELAPSED,
    LINE_WORDS,
    SERIAL_ESTIMATE,
    run_parallel,
    run_serial,
)
from ..kernels.switches import switches
from ..kernels.target import CACHE_LINE
from .prepared import Launch

# A worker is worth waking for this much work; a launch costs some microseconds.
BYTES_PER_WORKER = 192 << 10
# Ctrl-C is seen only between launches.
BYTES_PER_LAUNCH = 1 << 30
# A launch waits for every worker, so one that has lost its core stalls it. If parallel runs keep
# losing to serial ones, calls run serially for a pause, which doubles while that goes on. The
# credit is the time that they may lose first; each run that wins restores a share of its own.
CREDIT_SECONDS, EARNED_SHARE = 0.01, 0.25
SHORTEST_PAUSE, LONGEST_PAUSE = 0.01, 0.32
# How long a reading of the CPU affinity is trusted.
RECOUNT_SECONDS = 0.1
# Per worker. Scratch that stays where it is also stays in that worker's cache.
KEPT_SCRATCH_BYTES = 64 << 10

_FORKED_WITHOUT_EXEC = 0x40
_NOTHING = np.empty(0, np.uint8)


def _was_forked() -> bool:
    """Whether this process began as a fork, perhaps before it imported us."""
    try:
        with open("/proc/self/stat", "rb") as stat:
            return bool(int(stat.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, ValueError, IndexError):
        is_child = multiprocessing.parent_process() is not None
        return is_child and multiprocessing.get_start_method(allow_none=True) != "spawn"


def _clock() -> tuple[int, int]:
    """`clock_gettime` and its clock, for workers to time themselves; zeros if there is none."""
    if not hasattr(time, "CLOCK_MONOTONIC") or sys.maxsize < 2**32:
        return 0, 0
    function = ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p)
    return function.value or 0, time.CLOCK_MONOTONIC


def _start_threading_layer() -> None:
    # Starting the layer fixes the start method, and under OpenMP resets the calling thread's
    # team size, which PyTorch shares. So do it from another thread, and free the method again.
    method = multiprocessing.get_start_method(allow_none=True)
    failures: list[Exception] = []

    def start() -> None:
        try:
            numba.get_num_threads()
        except Exception as error:
            failures.append(error)

    starter = threading.Thread(target=start)
    starter.start()
    starter.join()
    if method is None:
        multiprocessing.set_start_method(None, force=True)
    if failures:
        raise RuntimeError(failures[0])


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.limit: int | None = None
        # OpenMP does not survive a fork, whichever library started it.
        self.unusable = _was_forked()
        self.threads, self.recount_at = 1, 0.0
        self.credit, self.pause = CREDIT_SECONDS, SHORTEST_PAUSE
        self.driver: Any = None
        self.board: Any = None  # see `kernels.runtime.launch`
        self.board_address, self.scratch = 0, _NOTHING
        self.capacity: int = numba.config.NUMBA_NUM_THREADS

    def allowed(self) -> int:
        if self.unusable:
            return 1
        available: int = min(numba.config.NUMBA_NUM_THREADS, self.capacity)
        if self.limit is None and hasattr(os, "sched_getaffinity"):
            return min(available, len(os.sched_getaffinity(0)))
        return min(available, self.limit or available)

    def threads_at_hand(self) -> int:
        """How many threads a call from this thread would get now."""
        if (now := time.perf_counter()) >= self.recount_at:
            self.threads, self.recount_at = self.allowed(), now + RECOUNT_SECONDS
        return 1 if _calling_thread.serial else self.threads

    def start(self) -> bool:
        """Get the pool ready, and tell whether it is. The caller holds the lock."""
        if self.driver is None and not self.unusable:
            try:
                _start_threading_layer()
            except RuntimeError as error:  # no such layer, or no more threads
                self.unusable, self.threads = True, 1
                message = f"fracpool will use one thread, as Numba's pool did not start: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            else:
                board = np.zeros((self.capacity + 2) * LINE_WORDS, np.int64)
                board = board[-board.ctypes.data % CACHE_LINE // board.itemsize :]
                board[CLOCK], board[CLOCK_ID] = _clock()
                self.board, self.board_address = board.view(np.float64).data, board.ctypes.data
                self.driver = run_parallel()
        return not self.unusable

    def run(self, plan: Plan, lo: int, hi: int, *handles: int) -> int:
        """Run tasks on the pool if it is to be had, and else on this thread."""
        threads = self.threads_at_hand()
        # A second caller runs on its own thread: the workqueue layer would abort the process.
        if threads == 1 or hi - lo == 1 or not self.lock.acquire(False):
            return _run_here(plan, lo, hi, *handles)
        try:
            if self.driver is None and not self.start():
                return _run_here(plan, lo, hi, *handles)
            address, work, scratch_bytes = plan.address, plan.work, plan.scratch_bytes
            workers = min(threads, hi - lo, work * switches.shrink**3 // BYTES_PER_WORKER)
            scratch = self.scratch
            if scratch_bytes and len(scratch) < workers * scratch_bytes + CACHE_LINE:
                scratch = _scratch(plan, workers)
                if scratch_bytes <= KEPT_SCRATCH_BYTES:
                    self.scratch = scratch
            alarm: int = self.driver(
                address, lo, hi, id(scratch), *handles, threads, workers, self.board_address
            )
            elapsed, estimate = self.board[ELAPSED], self.board[SERIAL_ESTIMATE]
            if (elapsed > estimate or self.credit < CREDIT_SECONDS) and not alarm:
                self.settle(elapsed, estimate)
            return alarm
        finally:
            self.lock.release()

    def settle(self, elapsed: float, serial_estimate: float) -> None:
        lost = min(elapsed - serial_estimate, 0.9 * CREDIT_SECONDS)  # one hiccup is forgiven
        self.credit += EARNED_SHARE * elapsed if lost < 0 else -lost
        if self.credit >= CREDIT_SECONDS:
            self.credit, self.pause = CREDIT_SECONDS, SHORTEST_PAUSE
        elif self.credit < 0:
            self.threads, self.recount_at = 1, time.perf_counter() + self.pause
            self.credit, self.pause = 0.0, min(2 * self.pause, LONGEST_PAUSE)

    def after_fork(self) -> None:
        self.lock = threading.Lock()  # its holder, if any, did not come along
        self.unusable, self.threads = True, 1


_pool = _Pool()
threads_at_hand = _pool.threads_at_hand

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.after_fork)


def compile_driver() -> None:
    """Compile the parallel driver, even if this machine has no use for it."""
    with _pool.lock:
        _pool.start()


def set_num_threads(n: int) -> None:
    """Limit the threads that one call may use, for the whole process.

    Results do not depend on it. Numba's and PyTorch's own settings are left alone.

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
    _pool.limit, _pool.recount_at = integer("n", n), 0.0


def get_num_threads() -> int:
    """Tell how many threads one call may use.

    Returns
    -------
    int
        What `set_num_threads` allowed, or else the CPUs that the process may
        run on; at most ``NUMBA_NUM_THREADS``, and 1 in a forked child.

    Examples
    --------
    >>> fp.get_num_threads() >= 1
    True
    """
    return _pool.allowed()


class _Local(threading.local):
    serial = False


_calling_thread = _Local()


@contextlib.contextmanager
def on_this_thread() -> Iterator[None]:
    """Keep the calls in a block away from the pool."""
    was_serial, _calling_thread.serial = _calling_thread.serial, True
    try:
        yield
    finally:
        _calling_thread.serial = was_serial


def _scratch(plan: Plan, workers: int) -> NDArray[np.uint8]:
    size = plan.scratch_bytes
    return np.empty(workers * size + CACHE_LINE, np.uint8) if size else _NOTHING


def _run_here(plan: Plan, lo: int, hi: int, *handles: int) -> int:
    scratch = _scratch(plan, 1)
    return run_serial()(plan.address, lo, hi, id(scratch), *handles)


def _run_in_parts(plan: Plan, *handles: int) -> int:
    share = max(plan.tasks * BYTES_PER_LAUNCH // plan.work, _pool.allowed())
    for lo in range(0, plan.tasks, share):
        if alarm := _pool.run(plan, lo, min(lo + share, plan.tasks), *handles):
            return alarm
    return 0


def workers_for(tasks: int, work: int) -> int:
    """How many threads a launch would use now."""
    return max(min(threads_at_hand(), tasks, work * switches.shrink**3 // BYTES_PER_WORKER), 1)


def launcher(plan: Plan) -> Launch:
    """The quickest way to run a plan. The caller keeps the plan alive."""
    if plan.work > BYTES_PER_LAUNCH:
        return partial(_run_in_parts, plan)
    if plan.work * switches.shrink**3 >= 2 * BYTES_PER_WORKER:
        return partial(_pool.run, plan, 0, plan.tasks)
    if plan.scratch_bytes:
        return partial(_run_here, plan, 0, plan.tasks)
    return partial(run_serial(), plan.address, 0, plan.tasks, 0)
