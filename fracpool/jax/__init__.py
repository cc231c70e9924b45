"""Pooling for JAX, under ``jit``, ``grad``, ``vmap`` and the rest. This imports JAX."""

from ._adaptive import adaptive_avg_pool, adaptive_max_pool
from ._fractional import fractional_avg_pool, fractional_max_pool
from ._regular import avg_pool, max_pool, min_pool, sum_pool

__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "fractional_avg_pool",
    "fractional_max_pool",
    "max_pool",
    "min_pool",
    "sum_pool",
]
