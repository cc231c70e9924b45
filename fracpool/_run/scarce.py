"""Mark the windows that have too few elements, after kernels that could not count them."""

from collections.abc import Callable

import numpy as np

from .._containers.masks import Array
from .._model.geometry import Geometry
from .._model.operations import Reduction
from .slabs import slabs_of

# Pools an array over a geometry.
Pool = Callable[[Array, Geometry, Reduction], Array]


def from_bits(bits: int, dtype: np.dtype[np.generic]) -> Array:
    return np.array(bits).astype(f"i{dtype.itemsize}").view(dtype)


def blank_scarce(
    x: Array, geometry: Geometry, r: Reduction, pool: Pool, result: Array, second: Array | None
) -> None:
    """`second` is the result's mask, or the winners' positions."""
    for source, target, part in slabs_of(x, geometry):
        is_scarce = pool(x[source], part, r.counting()) < r.least
        np.copyto(result[target], from_bits(r.fill, r.dtype), where=is_scarce)
        if second is not None:
            np.copyto(second[target], -1 if r.indices else True, where=is_scarce)
