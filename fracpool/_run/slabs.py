"""Cut a job into slabs, for the rare ones that need temporary arrays."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._check.memory import allocate
from .._containers.masks import Array
from .._model.geometry import Geometry, Shape
from .._model.windows import Regular, Windows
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

    def unmoved(cut: tuple[slice, ...]) -> tuple[slice, ...]:
        return tuple(cut[axis] if axis < len(cut) else slice(None) for axis in undo)

    for source, target, part in slabs(whole.transposed(order)):
        yield Slab(unmoved(source), unmoved(target), part.transposed(undo))


def _inputs(w: Windows | None, outputs: range) -> int:
    return (len(outputs) - 1) * w.stride + w.extent if type(w) is Regular else len(outputs)


def halved(geometry: Geometry, box: list[range], most: int) -> Iterator[list[range]]:
    """A box of results, in parts that have at most so many inputs as far as the windows allow."""
    sizes = list(map(_inputs, geometry.windows, box))
    spare = [n // (w.extent if w else 1) for n, w in zip(sizes, geometry.windows, strict=True)]
    axis = max(range(len(box)), key=lambda axis: spare[axis] * (len(box[axis]) > 1))
    is_small = math.prod(sizes) * switches.shrink**2 <= most
    # Neighbouring blocks both hold what their windows share, so none is cut below two windows.
    if is_small or len(box[axis]) < 2 or spare[axis] < 2:
        yield box
        return
    middle = len(box[axis]) // 2
    for half in (box[axis][:middle], box[axis][middle:]):
        yield from halved(geometry, [*box[:axis], half, *box[axis + 1 :]], most)


def part_of(geometry: Geometry, box: list[range]) -> Slab:
    sources, windows = [], []
    for w, outputs in zip(geometry.windows, box, strict=True):
        start, part = w.cut(outputs.start, outputs.stop) if w else (outputs.start, None)
        sources.append(slice(start, start + (part.size if part else len(outputs))))
        windows.append(part)
    target = tuple(slice(outputs.start, outputs.stop) for outputs in box)
    return Slab(
        tuple(sources), target, Geometry.of(tuple(s.stop - s.start for s in sources), windows)
    )
