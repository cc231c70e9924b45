"""Ctrl-C is seen soon, and leaves everything working."""

import faulthandler
import signal
import sys

import numpy as np
import pytest
from programs import PARALLEL, POOLING, each_layer, run

import fracpool as fp
from fracpool._threads import launcher as threads

pytestmark = pytest.mark.hosts
needs_timer = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="there is no timer")
# The timer's signal then does just what Ctrl-C does.
TIMER = """
    import signal, time

    signal.signal(signal.SIGALRM, signal.default_int_handler)
"""
# Each would take half a minute or more, on the family that is forced below.
LONG_CALLS = {
    "indices": "fp.max_pool(np.ones((3000, 3000), 'f4'), 201, 1, return_indices=True)",
    "few rows": "fp.max_pool(np.ones((1800, 8000), 'u1'), 1701, 1, return_indices=True)",
    "a signal": "fp.max_pool(np.ones(4_000_000, 'f4'), 500_000, 1, return_indices=True)",
    "medians": "fp.median_pool(np.random.rand(4000, 4000), 101, 1)",
    "shared medians": "fp.median_pool(np.broadcast_to(np.random.rand(999, 999), (200, 999, 999)), "
    "101, 1, axis=(1, 2))",
    "modes": "fp.mode_pool(np.random.rand(2_000_000), 10_000, 1)",
    "shared modes": "fp.mode_pool(np.broadcast_to(np.random.rand(999, 999), (99, 999, 999)), "
    "101, 1, axis=(1, 2))",
    "tied modes": "fp.mode_pool(np.broadcast_to(np.arange(10**6), (99, 10**6)), 200_001, 1, "
    "axis=1, ties='first')",
}
FAMILIES = {
    "indices": "argmax_horizontal",
    "few rows": "argmax_horizontal",
    "a signal": "argmax_horizontal",
    "medians": "rank_search",
    "modes": "tally",
}


@needs_timer
@pytest.mark.parametrize("name", LONG_CALLS)
def test_a_long_call_is_cut_short(name):
    program = f"""
        from fracpool._threads import launcher as threads

        def launch(*arguments):  # so that the signal comes in a kernel, and not in a compile
            if not sent:
                sent.append(time.process_time() + 0.3)
                signal.setitimer(signal.ITIMER_REAL, 0.3)
            return run(*arguments)

        fp.set_num_threads(2)
        pool()
        sent, run, threads._pool.run = [], threads._pool.run, launch
        try:
            {LONG_CALLS[name]}
        except KeyboardInterrupt:
            print(time.process_time() - sent[0])
        pool()
    """
    # In CPU time, which a busy machine does not stretch: a second of each thread's.
    forced = {"FRACPOOL_DEV": f"family={FAMILIES[name]}"} if name in FAMILIES else {}
    assert float(run(PARALLEL, TIMER, program, NUMBA_NUM_THREADS=3, **forced)) < 2


@needs_timer
@each_layer
def test_interrupts_at_any_moment_leave_the_pool_working(layer):
    program = """
        from concurrent.futures import ThreadPoolExecutor
        from fracpool._threads import launcher as threads

        def is_shared():
            fp.set_num_threads(3)  # which ends any pause after a stall
            threads._pool.board.elapsed = 0
            pool()
            return threads._pool.board.elapsed > 0

        part = x[:128].copy()
        fp.max_pool(part, 2)
        threads.CREDIT_SECONDS = threads._pool.credit = 1e9
        for delay in np.random.default_rng(0).uniform(1e-6, 1e-4, 1000):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    fp.max_pool(part, 2)
            except KeyboardInterrupt:
                pass
        print(is_shared(), ThreadPoolExecutor().submit(is_shared).result())
    """
    variables = {"OMP_WAIT_POLICY": "passive", **layer}
    assert run(PARALLEL, TIMER, program, **variables) == "True True"


def test_an_interrupt_inside_llvm_is_neither_lost_nor_harmful(tmp_path):
    """One that comes while LLVM works is handled in its next callback, which cannot raise."""
    program = """
        import signal
        from llvmlite.binding import ExecutionEngine
        from fracpool.kernels.runtime.jit import kernel
        from fracpool.kernels.runtime.launch import invoke

        def find_module(*arguments):  # which each callback does first
            signal.raise_signal(signal.SIGINT)
            return original(*arguments)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        call, original = invoke(), ExecutionEngine._find_module_ptr
        for _ in ("compiled", "loaded, which calls no Python"):
            code = kernel(lambda: lambda number: number + 3)()
            ExecutionEngine._find_module_ptr = find_module
            try:
                code.address
            except KeyboardInterrupt:
                print("interrupted")
            ExecutionEngine._find_module_ptr = original
            print(call(code.address, 5, 0, 0, 0, 0))
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    """
    assert run(program, NUMBA_CACHE_DIR=tmp_path).split() == ["interrupted", "8", "8"]


@pytest.mark.skipif(not hasattr(faulthandler, "register"), reason="it sets no C handler here")
@pytest.mark.parametrize("chains", [False, True])
def test_the_hosts_c_handler_stays_during_and_after_a_compile(chains, tmp_path):
    program = f"""
        import faulthandler, signal, sys
        from fracpool.kernels.runtime.jit import kernel

        def interrupt():
            signal.raise_signal(signal.SIGINT)
            return lambda: None

        signal.signal(signal.SIGINT, signal.default_int_handler)
        faulthandler.register(signal.SIGINT, sys.stdout, all_threads=False, chain={chains})
        fp.pooling_sequences(9, 4)
        for step in (lambda: kernel(interrupt)().address, interrupt):
            try:
                step()
            except KeyboardInterrupt:
                print("KeyboardInterrupt", flush=True)
    """
    output = run(POOLING, program, NUMBA_CACHE_DIR=tmp_path)
    assert (output.count("Stack ("), output.count("KeyboardInterrupt")) == (2, 2 * chains)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's `struct sigaction`")
def test_the_flags_of_the_hosts_handler_stay_too():
    program = """
        import ctypes, signal

        def flags():
            action = (ctypes.c_int * 64)()
            ctypes.CDLL(None).sigaction(signal.SIGINT, None, action)
            return action[34]

        signal.signal(signal.SIGINT, signal.default_int_handler)
        plain = flags()
        signal.siginterrupt(signal.SIGINT, False)
        restarting = flags()
        pool()
        print(plain != restarting == flags())
    """
    assert run(POOLING, program) == "True"


def test_launches_are_sized_by_their_time_if_a_plan_understates_its_work(monkeypatch):
    now, launches = [0.0], []

    def launch(_plan, lo, hi, *_):
        now[0] += (hi - lo) * 1e-4
        launches.append(range(lo, hi))
        return 0

    monkeypatch.setattr(threads.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(threads._pool, "run", launch)
    plan = threads.Tasks(0, 100_000, 1000 * threads.BYTES_PER_LAUNCH, 0, np.empty(0))
    assert threads.launcher(plan)(0, 0, 0, 0) == 0
    assert [task for tasks in launches for task in tasks] == list(range(plan.count))
    assert 900 < max(map(len, launches)) <= 1000 + fp.get_num_threads()
