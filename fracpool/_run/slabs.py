"""Cut a job into slabs, for the rare ones that need temporary arrays."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from .._check.geometry import Geometry, Shape
from .._check.windows import Windows

# Small enough for the temporaries to stay in a cache, large enough to repay planning each slab.
SLAB_ELEMENTS = 1 << 19


class Slab(NamedTuple):
    """Both indices keep a C-contiguous array so."""

    source: tuple[slice, ...]
    target: tuple[slice, ...]
    geometry: Geometry


def slabs(whole: Geometry) -> Iterator[Slab]:
    """Slabs along the outermost axis that gives small ones, but no deeper than the first pooled."""
    if max(map(math.prod, (whole.shape, whole.out_shape))) <= SLAB_ELEMENTS:
        yield Slab((), (), whole)
        return

    def each_step(axis: int) -> int:
        """The elements for each output along an axis."""
        inputs, outputs = (math.prod(shape[axis:]) for shape in (whole.shape, whole.out_shape))
        return max(inputs, outputs) // max(whole.out_shape[axis], 1)

    axis = 0
    while not whole.windows[axis] and each_step(axis) > SLAB_ELEMENTS:
        axis += 1
    windows, count = whole.windows[axis], whole.out_shape[axis]
    # Neighbouring slabs both read what their windows share, so each takes several windows' worth.
    sharing = windows.longest * windows.step * count // max(windows.size, 1) if windows else 1
    step = max(SLAB_ELEMENTS // max(each_step(axis), 1), sharing, 1)
    parts: dict[tuple[int, Windows | None], Geometry] = {}  # equal slabs share their plans
    for outer in itertools.product(*map(range, whole.shape[:axis])):
        before = tuple(slice(index, index + 1) for index in outer)
        for lo in range(0, count, step):
            hi = min(lo + step, count)
            start, part = windows.cut(lo, hi) if windows else (lo, None)
            size = part.size if part else hi - lo
            if (size, part) not in parts:
                shape: Shape = (*[1] * axis, size, *whole.shape[axis + 1 :])
                parts[size, part] = Geometry(
                    shape, (*whole.windows[:axis], part, *whole.windows[axis + 1 :])
                )
            yield Slab(
                (*before, slice(start, start + size)), (*before, slice(lo, hi)), parts[size, part]
            )
