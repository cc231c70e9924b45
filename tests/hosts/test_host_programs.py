"""Threads, forks, and the state of the program that calls us."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest
from programs import COUNT, FORKING, HAS_OPENMP, PARALLEL, POOLING, WATCHING, each_layer, run

import fracpool as fp
from fracpool._threads import launcher as _threads

pytestmark = pytest.mark.hosts
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
WORKQUEUE = {"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": 3}


@each_layer
def test_eight_threads_at_once(layer):
    program = """
        import numba
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda _: pool(), range(400)))
        print(numba.threading_layer())
    """
    assert run(PARALLEL, program, **layer) == layer["NUMBA_THREADING_LAYER"]


@each_layer
def test_the_host_may_run_its_own_parallel_code_in_another_thread(layer):
    program = """
        import threading

        def keep_counting():
            while not done.is_set():
                counts.append(count(100))

        def keep_pooling():
            while len(counts) < 200:
                pool()
            for _ in range(100):
                pool()

        pool()
        counts, done = [count(100)], threading.Event()
        threading.Thread(target=keep_counting).start()
        try:
            used = threads_of(keep_pooling)
        finally:
            done.set()
        print(used, *set(counts))
    """
    variables = {"OMP_WAIT_POLICY": "passive", **layer}
    assert run(PARALLEL, COUNT, WATCHING, program, **variables) == "3 100"


def test_under_workqueue_every_worker_of_our_own_team_takes_tasks():
    program = """
        import ctypes
        from fracpool._threads import launcher as threads
        from fracpool.kernels.runtime.workers import _ESTIMATE

        big, workers = np.ones((4096, 4096), np.float32), set()
        threads.CREDIT_SECONDS = threads._pool.credit = 1e9
        for _ in range(2000):
            assert fp.max_pool(big, 2).min() == 1
            slots = ctypes.string_at(threads._pool.board.crew.slots, 192)
            estimates = np.frombuffer(slots)[_ESTIMATE::8]
            workers.update(np.flatnonzero(np.isfinite(estimates)))
            if len(workers) == 3:
                break
        print(*sorted(workers))
    """
    assert run(PARALLEL, program, **WORKQUEUE) == "0 1 2"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may grant any stack")
def test_a_team_whose_threads_cannot_start_leaves_the_work_to_the_caller():
    program = """
        import numba, os, threading

        numba.get_num_threads()
        before = len(os.listdir("/proc/self/task"))
        threading.stack_size(1 << 60)
        for _ in range(3):
            pool()
        print(threads_of(pool), len(os.listdir("/proc/self/task")) - before)
    """
    assert run(PARALLEL, WATCHING, program, **WORKQUEUE) == "3 0"


@needs_fork
@each_layer
def test_fork_after_use_and_during_use(layer):
    program = """
        import threading

        def child():
            pool()
            assert fp.get_num_threads() == 1
            fp.warmup([])

        def keep_pooling():
            while not done.is_set():
                pool()

        pool()
        in_child(child)
        done = threading.Event()
        threading.Thread(target=keep_pooling).start()
        try:
            for _ in range(10):
                in_child(child)
        finally:
            done.set()
        print(fp.get_num_threads())
    """
    lines = run(PARALLEL, FORKING, program, **layer).splitlines()
    if layer["NUMBA_THREADING_LAYER"] == "tbb":  # it says so if its workers are busy at a fork
        lines = [line for line in lines if line and not line.startswith("Unable to join")]
    assert lines == ["3"]


@needs_fork
@each_layer
def test_first_import_in_the_fork_of_a_parent_that_used_threads(layer):
    program = f"""
        import multiprocessing

        def child():
            exec({textwrap.dedent(PARALLEL)!r} + "\\npool()", {{}})

        print(count(100))
        worker = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        worker.start()
        worker.join(120)
        assert worker.exitcode == 0
    """
    assert run(COUNT, program, **layer) == "100"


@needs_fork
@each_layer
def test_a_forked_child_may_run_the_hosts_own_parallel_code(layer):
    program = """
        os.dup2(1, 2)  # where TBB warns
        pool()
        count.compile("(int64,)")
        for fork in (c_fork, os.fork) * 2:
            in_child(lambda: print(count(100), flush=True), fork)
            fp.set_num_threads(3)  # which ends any pause after a stall
            pool()
    """
    assert run(PARALLEL, FORKING, COUNT, program, **layer).split() == ["100"] * 4


@needs_fork
@each_layer
def test_a_fork_from_c_pools_on_one_thread(layer):
    program = """
        from fracpool._threads import launcher as threads

        def child():
            threads._pool.board.elapsed = 0
            pool()
            fp.warmup([])
            print(fp.get_num_threads(), threads._pool.board.elapsed, flush=True)

        threads.CREDIT_SECONDS = threads._pool.credit = 1e9
        threads.RECOUNT_SECONDS = 1000  # so the child begins with the parent's count
        pool()
        in_child(child, c_fork)
        print(threads_of(pool))
    """
    assert run(PARALLEL, FORKING, WATCHING, program, **layer).split() == ["1", "0.0", "3"]


@needs_fork
@each_layer
def test_a_fork_from_c_before_our_first_call_leaves_the_hosts_pool_alone(layer):
    program = """
        from fracpool._threads import launcher as threads

        threads.RECOUNT_SECONDS = 1000  # so the child begins with the parent's count
        print(threads.threads_at_hand(), count(100), flush=True)
        in_child(pool, c_fork)
    """
    assert run(PARALLEL, FORKING, COUNT, program, **layer) == "3 100"


@pytest.mark.skipif(
    not (HAS_OPENMP and sys.platform == "linux" and shutil.which("cc")),
    reason="it takes GNU OpenMP and a C compiler",
)
def test_the_runtime_paused_for_a_fork_is_numbas_whatever_has_the_usual_name(tmp_path):
    """In conda, `libgomp.so.1` can be LLVM's, while the Numba from pip loads GNU's by another."""
    (tmp_path / "other.c").write_text("""
        int omp_get_max_threads(void) { return 3; }
        int omp_get_num_procs(void) { return 3; }
        int omp_get_max_active_levels(void) { return 1; }
        void omp_set_num_threads(int count) {}
        void omp_set_max_active_levels(int count) {}
        int omp_pause_resource_all(int kind) { return 0; }
    """)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", "other.so", "other.c"], cwd=tmp_path, check=True
    )
    other_runtime = f"""
        import ctypes

        def load(name, real=ctypes.PyDLL):
            return real({str(tmp_path / "other.so")!r} if name == "libgomp.so.1" else name)

        ctypes.PyDLL = load
    """
    program = """
        pool()
        count.compile("(int64,)")
        in_child(lambda: print(count(100), flush=True))
        print("other.so" in open("/proc/self/maps").read())
    """
    variables = {"NUMBA_THREADING_LAYER": "omp", "NUMBA_NUM_THREADS": 3}
    output = run(other_runtime, PARALLEL, FORKING, COUNT, program, **variables)
    assert output.split() == ["100", "True"]


@needs_fork
@each_layer
def test_after_a_warmup_on_the_main_thread_another_may_make_the_first_call(layer):
    program = """
        import os, threading

        os.dup2(1, 2)
        fp.warmup([])
        (thread := threading.Thread(target=pool)).start()
        thread.join()
        in_child(pool)
    """
    assert "non-main thread" not in run(PARALLEL, FORKING, program, **layer)


@needs_fork
def test_fork_during_a_compile(tmp_path):
    program = """
        import threading, time
        from fracpool.kernels.runtime import jit

        def define(*arguments, real=jit.define):
            compiling.set()
            time.sleep(0.3)
            return real(*arguments)

        compiling, jit.define = threading.Event(), define
        thread = threading.Thread(target=fp.pooling_sequences, args=(9, 4))
        thread.start()
        assert compiling.wait(120)
        in_child(lambda: print(*fp.pooling_sequences(6, 3), flush=True))
        thread.join()
    """
    assert run(POOLING, FORKING, program, NUMBA_CACHE_DIR=tmp_path) == "[0 2 4 6]"


@needs_fork
def test_fork_while_another_thread_is_inside_llvm():
    """As it is whenever it collects what a compile left behind."""
    program = """
        import threading, time
        from llvmlite.binding import ffi

        def linger():
            with ffi.lib._lock:
                inside.set()
                time.sleep(0.5)

        inside = threading.Event()
        threading.Thread(target=linger).start()
        assert inside.wait(120)
        in_child(lambda: print(*fp.pooling_sequences(6, 3), flush=True))
    """
    assert run(POOLING, FORKING, program) == "[0 2 4 6]"


@needs_fork
def test_a_server_may_run_only_the_childs_hooks():
    """As uWSGI does with `py-call-osafterfork`."""
    program = """
        import sys

        def child():
            sys.unraisablehook = lambda error: print(error.exc_value, flush=True)
            ctypes.pythonapi.PyOS_AfterFork_Child()
            print(*fp.pooling_sequences(6, 3), flush=True)

        in_child(child, c_fork)
    """
    assert run(POOLING, FORKING, program) == "[0 2 4 6]"


@needs_fork
def test_forked_workers_draw_different_cells():
    program = """
        fp.pooling_sequences(150, 100)
        for _ in range(2):
            in_child(lambda: print(fp.pooling_sequences(150, 100)[0].tolist(), flush=True))
    """
    assert len(set(run(POOLING, FORKING, program).splitlines())) == 2


@pytest.mark.parametrize("method", [None, "spawn"])
def test_the_hosts_settings_are_left_alone(method):
    program = f"""
        import multiprocessing, pickle, random, sys
        import numba

        if {method!r}:
            multiprocessing.set_start_method({method!r})
        states = random.getstate(), pickle.dumps(np.random.get_state())
        pool()
        fp.pooling_sequences(9, 4)
        assert states == (random.getstate(), pickle.dumps(np.random.get_state()))
        assert not {{"dask", "ml_dtypes", "onnx", "tensorflow", "torch"}} & set(sys.modules)
        print(multiprocessing.get_start_method(allow_none=True))

        numba.set_num_threads(2)
        fp.set_num_threads(3)
        pool()
        print(numba.get_num_threads())
    """
    assert run(PARALLEL, program, NUMBA_NUM_THREADS=3).split() == [str(method), "2"]


def test_a_pool_that_cannot_start_costs_only_a_warning():
    program = """
        import warnings

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            pool()
            pool()
        print(fp.get_num_threads(), sum("one thread" in str(w.message) for w in caught))
    """
    assert run(PARALLEL, program, NUMBA_NUM_THREADS=3, NUMBA_THREADING_LAYER="absent") == "1 1"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_the_default_follows_the_affinity_and_the_environment():
    program = """
        import os

        cpus = os.sched_getaffinity(0)
        assert fp.get_num_threads() == min(len(cpus), 3)
        os.sched_setaffinity(0, [min(cpus)])
        print(fp.get_num_threads())
        for limit in (2, 99):
            fp.set_num_threads(limit)
            print(fp.get_num_threads())
    """
    assert run(POOLING, program, NUMBA_NUM_THREADS=3).split() == ["1", "2", "3"]


def test_one_thread_never_starts_the_pool():
    program = """
        import numba

        pool()
        try:
            numba.threading_layer()
        except ValueError:
            print("not started")
    """
    assert run(POOLING, program, NUMBA_NUM_THREADS=1) == "not started"


@pytest.mark.parametrize("threads", [1, 3])
def test_kernels_release_the_gil(threads):
    # With so long a switch interval, the watcher runs only when we let go of the GIL. It can
    # see a half-written output only if that happens inside a kernel.
    program = f"""
        import sys, threading, time

        def watch():
            while not seen:
                if out[0, 0] == 1 and out[-1, -1] == 0:
                    seen.append(True)
                time.sleep(1e-4)

        big, seen = np.ones((4096, 4096), np.float32), []
        out = fp.max_pool(big, 2)
        sys.setswitchinterval(1000)
        threading.Thread(target=watch, daemon=True).start()
        for _ in range(1000):
            out[0, 0] = out[-1, -1] = 0
            fp.set_num_threads({threads})
            fp.max_pool(big, 2, out=out)
            if seen:
                break
        print(seen)
    """
    assert run(PARALLEL, program, NUMBA_NUM_THREADS=3) == "[True]"


def test_results_do_not_depend_on_the_threads():
    program = """
        results = set()
        for threads in (1, 2, 3, 5):
            digest = b""
            for call in (
                lambda: fp.avg_pool(x, 40, 1),
                lambda: fp.avg_pool_grad(x.shape, expected, 2),
                lambda: fp.max_pool_grad(x, expected, 2),
            ):
                fp.set_num_threads(threads)  # which also ends any pause after a stall
                digest += call().tobytes()
            results.add(digest)
        print(len(results))
    """
    assert run(POOLING, program, NUMBA_NUM_THREADS=5) == "1"


def test_an_unknown_attribute_is_an_attribute_error():
    assert not hasattr(fp, "max_pooling")


def tell(pool, elapsed, serial_estimate):
    pool.board.elapsed, pool.board.serial_estimate = elapsed, serial_estimate
    pool.settle(0)


class TestStalls:
    """`settle` hears how long a launch took, and how long one thread would have taken."""

    @pytest.fixture
    def pool(self, monkeypatch):
        monkeypatch.setattr(_threads.time, "perf_counter", lambda: 100.0)
        pool = _threads._Pool()
        pool.threads = 4
        return pool

    def test_one_stall_is_forgiven(self, pool):
        tell(pool, 5.0, 1e-4)
        assert pool.threads == 4

    def test_repeated_stalls_bring_ever_longer_pauses(self, pool):
        tell(pool, 8e-3, 1e-4)
        pauses = []
        for _ in range(7):
            pool.threads = 4
            tell(pool, 8e-3, 1e-4)
            assert pool.threads == 1
            pauses.append(pool.recount_at - 100)
        assert pauses == pytest.approx([0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.32])

    def test_good_launches_earn_forgiveness_again(self, pool):
        for _ in range(5):
            tell(pool, 8e-3, 1e-4)
        pool.threads = 4
        for _ in range(100):
            tell(pool, 1e-3, 4e-3)
        tell(pool, 8e-3, 1e-4)
        assert (pool.threads, pool.pause) == (4, _threads.SHORTEST_PAUSE)
