"""The way in for arrays that may be lazy. It does not import Dask, which is optional."""

from typing import Any

import numpy as np

from .._model.geometry import CellEdges
from .._plan.pool import Pool


def pool_any(pool: Pool, x: Any, out: Any, given: Any = None, cells: CellEdges = ()) -> Any:
    """`Pool.forward`, for any result of `as_input`."""
    if isinstance(x, np.ndarray):
        return pool.forward(x, out, given, cells)
    if pool.reduction.indices or out is not None:
        raise ValueError(
            f"{'return_indices' if pool.reduction.indices else 'out'} does not work with a "
            "Dask array, whose result is lazy; leave it out, or compute x first"
        )
    from .dask import pool_lazily

    geometry, r = pool.rule(x.shape, given).with_edges(cells), pool.reduction
    if not (layers := len(r.operation.layers)):
        return pool_lazily(x, geometry, r)
    singles = (r._replace(operation=r.operation.layer(n)) for n in range(layers))
    return np.stack([pool_lazily(x, geometry, single) for single in singles])
