"""Start Numba's threading layer, and undo what that does to the rest of the program."""

import functools
import multiprocessing

import numba
from llvmlite import binding

from ..kernels.runtime import forks
from . import openmp


@functools.cache
def start() -> str:
    """Return the layer's name. TBB takes the calling thread for the one that may fork."""
    method = multiprocessing.get_start_method(allow_none=True)
    try:
        with openmp.settings_kept():  # PyTorch shares them
            numba.get_num_threads()
    finally:
        if method is None:  # or the program could no longer choose one
            multiprocessing.set_start_method(None, force=True)
    name: str = numba.threading_layer()
    if name == "omp":
        _let_children_use_openmp()
    return name


def functions() -> list[int]:
    """The addresses of the layer's loop, and of the two that get and set its count of threads."""
    names = "numba_parallel_for", "get_num_threads", "set_num_threads"
    return [*map(binding.address_of_symbol, names)]


def _let_children_use_openmp() -> None:
    """GNU OpenMP's workers do not survive a fork, so Numba kills a child that would wait for them.

    Dismiss them before each fork. Parent and child then start new ones when they need them.
    """
    from numba.np.ufunc import omppool

    # Numba's library leads to its runtime. The usual name may be another's: in conda, LLVM's.
    runtimes = openmp.runtimes(omppool.__file__)
    # GCC 9 was the first to have this function.
    pauses = [getattr(library, "omp_pause_resource_all", None) for library in runtimes]
    if omppool.openmp_vendor == "GNU" and pauses and all(pauses):
        forks.pause_openmp(pauses, omppool.launch_threads)
