"""The ways in which a host limits threads, other than by `set_num_threads`."""

import os
import sys

import pytest
from programs import HAS_OPENMP, POOLING, WATCHING, each_layer, run

from fracpool._threads import system

pytestmark = [
    pytest.mark.hosts,
    pytest.mark.skipif(system.cpus() < 2, reason="one CPU leaves nothing to limit"),
]
needs_openmp = pytest.mark.skipif(
    not (HAS_OPENMP and sys.platform == "linux"), reason="this system has no GNU OpenMP"
)
# The machine's own quota is not what is tested.
NO_QUOTA = """
    from fracpool._threads import system

    system.cpu_quota = lambda: 2
"""


@each_layer
def test_omp_num_threads_holds_until_set_num_threads(layer):
    program = """
        import numba

        numba.get_num_threads()  # which sets OpenMP's own count
        print(fp.get_num_threads(), threads_of(pool))
        fp.set_num_threads(2)
        print(fp.get_num_threads(), threads_of(pool))
    """
    output = run(POOLING, WATCHING, program, OMP_NUM_THREADS="1,4", **layer)
    assert output.split() == ["1", "1", "2", "2"]


@pytest.mark.parametrize("junk", ["", "0", "-1", "many"])
def test_junk_in_omp_num_threads_is_ignored(junk):
    assert run(POOLING, NO_QUOTA, "print(fp.get_num_threads())", OMP_NUM_THREADS=junk) == "2"


@needs_openmp
@each_layer
def test_threadpool_limits_take_effect_at_once(layer):
    program = """
        from threadpoolctl import threadpool_limits

        for _ in range(2):  # the pool starts within the first block
            with threadpool_limits(1):
                print(fp.get_num_threads(), threads_of(pool))
            print(fp.get_num_threads(), threads_of(pool))
        fp.set_num_threads(2)
        with threadpool_limits(1):
            print(threads_of(pool))
    """
    output = run(POOLING, WATCHING, NO_QUOTA, program, OMP_NUM_THREADS=None, **layer)
    assert "".join(output.split()) == "112211222"


@needs_openmp
@pytest.mark.parametrize("host", ["", "import ctypes; ctypes.CDLL('libgomp.so.1')"])
def test_a_thread_that_openmp_pinned_keeps_its_workers(host):
    program = f"""
        assert (os.sched_getaffinity(0) == {os.sched_getaffinity(0)}) != {bool(host)}
        print(threads_of(pool), threads_of(pool), len(os.sched_getaffinity(0)))
    """
    variables = {"OMP_PROC_BIND": "close", "OMP_NUM_THREADS": None, "NUMBA_NUM_THREADS": None}
    parts = "import os", host, POOLING, WATCHING, NO_QUOTA, program
    assert run(*parts, NUMBA_THREADING_LAYER="omp", **variables) == "2 2 1"


def test_workers_have_a_clock_by_which_to_notice_stalls():
    program = """
        import time
        from fracpool._threads import launcher as threads

        fp.set_num_threads(2)
        pool()
        fp.set_num_threads(2)  # which ends any pause
        started = time.perf_counter()
        fp.max_pool(x, 2)
        taken = time.perf_counter() - started
        print(0 < threads._pool.board.elapsed <= taken)
    """
    assert run(POOLING, program) == "True"
