"""Make a template of a call, from which compiled code shapes others that have its outline."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._model.geometry import Geometry, Shape
from .._model.windows import Regular
from ..kernels.reduce.elements import size_of
from ..kernels.runtime.launch import invoke
from ..kernels.shape.resize import Template as Record
from ..kernels.shape.resize import schedule_offset
from ..kernels.switches import switches
from ..kernels.vector.records import ordered
from .outline import (
    LISTED_WINDOWS,
    MANY_PLANES,
    SMALL_ELEMENTS,
    SMALL_PLANE,
    SMALL_TAPS,
    THIN_ROW,
    regular_bounds,
)
from .plan import Plan
from .problem import SHAPER, Problem, axis_record
from .strides import address_of, packed

# The windows of a shape. Along each axis they must repeat with their stride.
PeriodicRule = Callable[[Shape], Geometry]

# Each stride costs a table with as many entries.
LONGEST_STRIDE = 64
# The first guess at a plan's size, and at what each element of each axis adds.
_LEAST_BYTES, _INDEX_BYTES = 4 << 10, 80
_BYTE = np.dtype(np.uint8)


@dataclass(slots=True)
class Template:
    problem: Problem  # whose choice serves them all
    record: int
    tables: list[bytes]  # that record, and what it points into
    function: int
    pack: Callable[..., bytes]
    unpack: Callable[..., Shape]

    def resized(
        self, source: Shape, strides: Shape, shape: Shape
    ) -> tuple[Plan, Shape, Shape] | None:
        """The plan, the result's shape, and that in the order of memory, if the call is alike."""
        size, rank = _LEAST_BYTES + _INDEX_BYTES * min(sum(shape), 1 << 12), len(shape)
        memory, sizes = np.empty(size, _BYTE), self.pack(*source, *strides, *shape)
        if address := invoke()(self.function, self.record, id(sizes), id(memory), size, 0):
            words = self.unpack(memory)
            return (
                Plan(address, words[-3], words[-2], words[-1], memory),
                words[:rank],
                words[rank:-3],
            )
        return None


def _least_size(w: Regular) -> int:
    """From here on no window is trimmed or whole, and none has padding at both ends."""
    return w.extent + 2 * w.stride


def _remainders(rule: PeriodicRule, shape: Shape, axis: int, w: Regular) -> bytes:
    words, bounds = [], regular_bounds(w)
    for remainder in range(w.stride):
        size = w.size + w.stride + (remainder - w.size) % w.stride
        try:
            other = rule((*shape[:axis], size, *shape[axis + 1 :])).windows[axis]
        except ValueError:  # a facade refuses such a size
            other = None
        if type(other) is Regular and regular_bounds(other) is bounds:
            words += [1, other.outputs - size // w.stride, other.before, other.counted_room - size]
        else:
            words += [0] * 4
    return packed(words)


def template_of(
    problem: Problem, geometry: Geometry, order: Shape, rule: PeriodicRule, most_elements: int
) -> Template | None:
    """`order` is that of the axes in memory. None for a call that is not like most others."""
    job, (_, pooled, channels, axes) = problem.choice.job, problem.folded
    first, outline, windows = axes[1], job.outline, [w for w in pooled if type(w) is Regular]
    if (
        problem.access
        or outline.plane
        or outline.long_axis
        or outline.wide_positions
        or outline.thin_row
    ):
        return None
    if first < 0 or axes[1:-1] != [*range(first, first + len(windows))]:
        return None
    for axis in (*order[:first], *order[first + len(windows) :]):
        # An axis may have been folded away only because it is short.
        idle = geometry.windows[axis]
        if idle and (type(idle) is not Regular or job.r.indices or idle.taps * idle.stride > 1):
            return None
    for w, axis in zip(windows, order[first:], strict=False):
        if w != geometry.windows[axis] or w.size < _least_size(w) or w.stride > LONGEST_STRIDE:
            return None
        if w.outputs == 1 or w.dilation > 1:
            return None
    small = SMALL_ELEMENTS // switches.shrink
    least, most = (
        (0, min(small, SMALL_TAPS // job.outline.taps))
        if outline.small
        else (small + 1, most_elements)
    )
    if not least <= max(map(math.prod, geometry[:2])) <= most:
        return None

    tables, records = [packed(order)], b""
    for index, w in enumerate(windows):
        tables.append(_remainders(rule, geometry.shape, order[first + index], w))
        most_outputs = LISTED_WINDOWS // switches.shrink if w is windows[-1] else most
        # Thin rows have a kernel of their own, which rounds differently.
        thin = THIN_ROW // channels if w is windows[-1] and not outline.small else 0
        least_size = max(_least_size(w), thin + 1)
        records += axis_record(w) + packed([least_size, most_outputs, address_of(tables[-1])])
    record = ordered(
        Record,
        recipe=problem.choice.recipe,
        rank=len(order),
        order=address_of(tables[0]),
        first_pooled=first,
        pooled=len(windows),
        axes=address_of(records),
        element_bytes=size_of(job.r.source),
        backward=job.r.operation.backward,
        channels=channels,
        least_elements=least,
        most_elements=most,
        many_planes=MANY_PLANES,
        small_plane=SMALL_PLANE,
    )
    tables += [records, packed(record)]
    rank = len(order)
    to_header = schedule_offset(rank) - 16 * rank + 8
    pack, unpack = (
        struct.Struct(f"{3 * rank}q").pack,
        struct.Struct(f"{2 * rank}q{to_header}x3q").unpack_from,
    )
    return Template(problem, address_of(tables[-1]), tables, SHAPER.addresses[1], pack, unpack)
