"""Run a test's program in a process of its own, with a time limit."""

import importlib.metadata
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import fracpool

TIME_LIMIT = 300

# One kernel, on an array large enough to be shared among threads.
POOLING = """
    import numpy as np
    import fracpool as fp

    x = np.random.default_rng(0).random((1024, 1024), np.float32)
    expected = x.reshape(512, 2, 512, 2).max(axis=(1, 3))

    def pool():
        assert np.array_equal(fp.max_pool(x, 2), expected)
"""
FORKING = """
    import ctypes, os, signal, traceback

    c_fork = ctypes.PyDLL(None).fork  # as a server's, which runs none of Python's hooks

    def in_child(function, fork=os.fork):
        if (pid := fork()) == 0:
            signal.alarm(120)  # a hung child must not outlive the test
            try:
                function()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0
"""
# The host's own parallel code.
COUNT = """
    import numba

    @numba.njit(parallel=True)
    def count(n):
        total = 0
        for _ in numba.prange(n):
            total += 1
        return total
"""
# Whatever the machine has, calls go to a pool of three.
PARALLEL = POOLING + "    fp.set_num_threads(3)"
# Tells how many threads the calls in a function really used, going by the last launch of the pool.
WATCHING = """
    from fracpool._threads import launcher as threads

    threads.CREDIT_SECONDS = threads._pool.credit = 1e9  # so that no stall pauses the pool

    def threads_of(function):
        fp.warmup([])
        threads._pool.board.used = 1
        function()
        return threads._pool.board.used
"""


def _layer(name, is_there, **variables):
    variables |= {"NUMBA_THREADING_LAYER": name, "NUMBA_NUM_THREADS": 3}
    return pytest.param(variables, id=name, marks=pytest.mark.skipif(not is_there, reason="absent"))


def _tbb():
    """pip puts the library where the loader does not look."""
    is_installed = any(importlib.metadata.distributions(name="tbb"))
    return _layer("tbb", is_installed, LD_LIBRARY_PATH=Path(sys.prefix, "lib"))


def _has_openmp():
    try:
        return bool(importlib.import_module("numba.np.ufunc.omppool"))
    except ImportError:
        return False


HAS_OPENMP = _has_openmp()
each_layer = pytest.mark.parametrize(
    "layer", [_layer("omp", HAS_OPENMP), _tbb(), _layer("workqueue", True)]
)


def start(*arguments, root=None, **variables):
    """Start Python on the package under `root`. A variable set to None is removed."""
    root = root or Path(fracpool.__file__).parents[1]
    path = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, **variables}
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=root,
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0):
    """What it printed: to stdout if it should succeed, and otherwise to stderr."""
    with process:
        try:
            output, errors = process.communicate(timeout=TIME_LIMIT)
        finally:
            process.kill()
    assert process.returncode == status, errors
    return (errors if status else output).strip()


def run(*parts, **options):
    return finish(start("-c", "\n".join(map(textwrap.dedent, parts)), **options))
