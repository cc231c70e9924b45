"""Cut a job into slabs, for the rare ones that need temporary arrays."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._check.memory import allocate
from .._containers.masks import Array
from .._model.geometry import Geometry, Shape
from .._plan.strides import Strided, memory_orders, undoing
from ..kernels.switches import switches

# Small enough for the temporaries to stay in a cache, large enough to repay planning each slab.
SLAB_ELEMENTS = 1 << 19


class Slab(NamedTuple):
    """Both slices of a C-contiguous array are contiguous."""

    source: tuple[slice, ...]
    target: tuple[slice, ...]
    geometry: Geometry


def slabs(whole: Geometry) -> Iterator[Slab]:
    """Slabs along the outermost axis that gives small ones, but no deeper than the first pooled."""
    most = SLAB_ELEMENTS // switches.shrink**2
    if max(map(math.prod, (whole.shape, whole.out_shape))) <= most:
        yield Slab((), (), whole)
        return

    def each_step(axis: int) -> int:
        """The elements for each output along an axis."""
        inputs, outputs = (math.prod(shape[axis:]) for shape in (whole.shape, whole.out_shape))
        return max(inputs, outputs) // max(whole.out_shape[axis], 1)

    axis = 0
    while not whole.windows[axis] and each_step(axis) > most:
        axis += 1
    windows, count = whole.windows[axis], whole.out_shape[axis]
    # Neighbouring slabs both read what their windows share, so each takes several windows' worth.
    sharing = min(windows.extent, windows.size) * count // max(windows.size, 1) if windows else 1
    step = max(most // max(each_step(axis), 1), sharing, 1)
    for outer in itertools.product(*map(range, whole.shape[:axis])):
        before = tuple(slice(index, index + 1) for index in outer)
        for lo in range(0, count, step):
            hi = min(lo + step, count)
            start, part = windows.cut(lo, hi) if windows else (lo, None)
            size = part.size if part else hi - lo
            shape = (*[1] * axis, size, *whole.shape[axis + 1 :])
            geometry = Geometry.of(shape, (*whole.windows[:axis], part, *whole.windows[axis + 1 :]))
            yield Slab((*before, slice(start, start + size)), (*before, slice(lo, hi)), geometry)


def memory_order(x: Array) -> Shape:
    return memory_orders(Strided(x.shape, x.strides, x.itemsize))[1]


def allocate_like(x: Array, shape: Shape, dtype: Any) -> Array:
    """With its axes in the same order in memory."""
    order = memory_order(x)
    return allocate(tuple(shape[axis] for axis in order), dtype).transpose(undoing(order) or order)


def slabs_of(x: Array, whole: Geometry) -> Iterator[Slab]:
    """Slabs that follow the order of an array's axes in memory."""
    order = memory_order(x)
    undo = undoing(order) or order
    for *ends, part in slabs(whole.transposed(order)):
        source, target = ((*cut, *[slice(None)] * x.ndim) for cut in ends)
        yield Slab(
            *(tuple(cut[a] for a in undo) for cut in (source, target)), part.transposed(undo)
        )
