"""Fast max, average and fractional pooling on NumPy arrays."""

from ._adaptive import adaptive_avg_pool, adaptive_avg_pool_grad, adaptive_max_pool
from ._fractional import (
    fractional_avg_pool,
    fractional_avg_pool_grad,
    fractional_max_pool,
    fractional_max_pool_grad,
    pooling_sequences,
)
from ._options import Divisor, PoolingConvention
from ._regular import (
    avg_pool,
    avg_pool_grad,
    lp_pool,
    max_pool,
    max_pool_grad,
    max_pool_grad_from_indices,
    max_unpool,
    min_pool,
    output_shape,
    sum_pool,
)
from ._threads import get_num_threads, set_num_threads
