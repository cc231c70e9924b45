"""Fast max, average and fractional pooling on NumPy arrays."""

import gc
import importlib
import os
import sys
from types import ModuleType
from typing import TYPE_CHECKING

if sys.maxsize < 2**32:
    raise ImportError("fracpool needs a 64-bit Python, and this one is a 32-bit build")

# In a clone without symlinks, the link to `kernels/` is a plain file. Look where it points.
if os.path.isfile(os.path.join(__path__[0], "kernels")):
    __path__.append(os.path.dirname(__path__[0]))

# The many classes made here would set off a sweep of all Numba's objects, and none is garbage.
_collects = gc.isenabled()
try:
    gc.disable()
    from . import compat
    from ._api.adaptive import (
        adaptive_avg_pool,
        adaptive_avg_pool_grad,
        adaptive_max_pool,
        area_pool,
        area_pool_grad,
    )
    from ._api.explain import explain
    from ._api.fractional import (
        fractional_avg_pool,
        fractional_avg_pool_grad,
        fractional_max_pool,
        fractional_max_pool_grad,
        pooling_sequences,
    )
    from ._api.gradients import (
        avg_pool_grad,
        lp_pool_grad,
        max_pool_grad,
        max_pool_grad_from_indices,
        max_unpool,
    )
    from ._api.regular import avg_pool, lp_pool, max_pool, min_pool, output_shape, sum_pool
    from ._api.statistics import (
        count_pool,
        median_pool,
        mode_pool,
        quantile_pool,
        std_pool,
        var_pool,
    )
    from ._api.warmup import warmup
    from ._check.options import Divisor, PoolingConvention
    from ._pickles import register_moved_modules
    from ._threads.launcher import get_num_threads, set_num_threads
finally:
    if _collects:
        gc.enable()

__version__ = "0.2.0"

__all__ = [
    "Divisor",
    "PoolingConvention",
    "adaptive_avg_pool",
    "adaptive_avg_pool_grad",
    "adaptive_max_pool",
    "area_pool",
    "area_pool_grad",
    "avg_pool",
    "avg_pool_grad",
    "compat",
    "count_pool",
    "explain",
    "fractional_avg_pool",
    "fractional_avg_pool_grad",
    "fractional_max_pool",
    "fractional_max_pool_grad",
    "get_num_threads",
    "lp_pool",
    "lp_pool_grad",
    "max_pool",
    "max_pool_grad",
    "max_pool_grad_from_indices",
    "max_unpool",
    "median_pool",
    "min_pool",
    "mode_pool",
    "output_shape",
    "pooling_sequences",
    "quantile_pool",
    "set_num_threads",
    "std_pool",
    "sum_pool",
    "var_pool",
    "warmup",
]

# Pickles refer to a function by its module, which must therefore be the public one.
for _name in __all__:
    if _name != "compat":
        globals()[_name].__module__ = __name__
register_moved_modules()

# `nn` imports PyTorch, so it is loaded on first use and left out of `__all__`.
if TYPE_CHECKING:
    from . import nn as nn
else:

    def __getattr__(name: str) -> ModuleType:
        if name != "nn":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(".nn", __name__)
