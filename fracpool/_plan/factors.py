"""The divisors of a mean and the weights of its gradient, which are products over the axes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._check.windows import Transposed, Windows
from ..kernels.reducer import Reducer
from .plan import Tables
from .precision import Arithmetic
from .tables import outer_product


def divisors(
    arithmetic: Arithmetic, windows: Windows, whole: Windows | None = None
) -> NDArray[Any]:
    """An axis's factor beyond the one that all windows share. `windows` may be cut from `whole`."""
    varies = arithmetic.varying and (whole or windows).common_divisor is None
    return windows.divisors() if varies else np.ones(windows.outputs)


def row_divisors(arithmetic: Arithmetic, axes: tuple[Windows, ...]) -> NDArray[np.float64]:
    """The shared factor, times those of some axes taken as one."""
    factors = outer_product([divisors(arithmetic, windows) for windows in axes])
    return factors * (arithmetic.divisor * arithmetic.gain)


def shares(axes: tuple[Windows, ...]) -> NDArray[np.float64]:
    """The weight of each tap of some axes taken as one."""
    return outer_product(
        [w.weights() if isinstance(w, Transposed) else np.ones(w.size) for w in axes]
    )


def weights(tables: Tables, stage: Reducer, axes: tuple[Windows, ...]) -> int:
    """The address of their `shares`, if the stage takes weights."""
    return tables.add(shares(axes), stage.briefly().accumulator) if stage.weighted else 0
