"""Choose between our kernels and XLA's `reduce_window` for a step on the CPU.

XLA fuses its op with the neighbouring ones, and runs it on its own threads. A call of ours costs
a pass over memory, and threads that compete with XLA's for a while. It pays only where XLA reads
every element several times, and for milliseconds.
"""

import math

from .._bridge.spec import PoolSpec
from .._check.windows import Window
from .._model.geometry import Shape
from . import _stock

LEAST_READS = 1 << 23
LEAST_READS_PER_ELEMENT = 2
LONGEST_PLAIN_SUM = 1024  # taps; XLA adds them one by one, so its rounding error grows


def is_for_xla(pool: PoolSpec, step: str, x: Shape, y: Shape, devices: int) -> bool:
    """`x` and `y` are the shapes of the pool's input and output."""
    windows = pool.windows
    if not isinstance(windows, Window) or _stock.unsupported_options(pool):
        return False
    if pool.selects:
        if step != "forward":  # XLA's derivatives are far slower, and give NaN to another winner
            return False
    elif math.prod(windows.ksize) > LONGEST_PLAIN_SUM:
        return False
    if devices > 1:  # XLA can split its op along any axis, and ours only along the batch
        return True
    if step == "backward":  # a window for each input, unless it is a broadcast
        taps = (k for k, outputs in zip(windows.ksize, y[1:-1], strict=True) if outputs > 1)
        reads = math.prod(x) * math.prod(taps)
    else:
        reads = math.prod(y) * math.prod(windows.ksize)
    return reads < max(LEAST_READS, LEAST_READS_PER_ELEMENT * math.prod(x))
