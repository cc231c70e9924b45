"""Send a forward pass to the code that can run it."""

from typing import Any

import numpy as np

from ._checks import flag
from ._exact import reduce_any
from ._geometry import Geometry
from ._reduction import Reduction
from ._run import reduce_with_indices


def pool(x: Any, geometry: Geometry, r: Reduction, out: Any, return_indices: Any = False) -> Any:
    """`x` is a result of `as_input`."""
    with_indices = return_indices is not False and flag("return_indices", return_indices)
    if isinstance(x, np.ndarray):
        return (reduce_with_indices if with_indices else reduce_any)(x, geometry, r, out)
    if with_indices or out is not None:
        raise ValueError(
            f"{'return_indices' if with_indices else 'out'} does not work with a Dask array, "
            "whose result is lazy; leave it out, or compute x first"
        )
    from ._dask import pool_lazily  # Dask is optional

    return pool_lazily(x, geometry, r)
