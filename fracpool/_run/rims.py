"""Pool with padding that holds values. Only the rim of the result needs them, and copies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._check.memory import check_fits
from .._check.out import check_out, check_out_mask
from .._check.windows import check_fillable
from .._containers.masks import Array, is_masked, split_mask
from .._model.boundary import Boundary, cut_filled
from .._model.geometry import Boundaries, Geometry, Shape
from .._model.windows import Ints, Regular, Windows
from .._plan.arithmetic import may_wrap
from ..kernels.switches import switches
from .pooling import Pooling, pool_over
from .prepared import explaining, prepared, report
from .results import with_mask
from .slabs import allocate_like, halved

# The elements that are copied at a time, as far as the windows allow.
COPIED_ELEMENTS = 1 << 18
# A smaller array is quicker to copy whole.
WHOLE_ELEMENTS = 1 << 15


class _Span(NamedTuple):
    """One axis of a block of results."""

    target: slice
    source: slice | Ints
    size: int
    windows: Windows | None


def _span(w: Windows | None, name: str | None, outputs: range) -> _Span:
    lo, hi, target = outputs.start, outputs.stop, slice(outputs.start, outputs.stop)
    if w is None:
        return _Span(target, target, hi - lo, None)
    source, part = cut_filled(w, name, lo, hi)
    return _Span(target, source, part.size, part)


class _Block(NamedTuple):
    target: tuple[slice, ...]
    source: tuple[slice, ...]
    remaps: list[tuple[int, Ints]]  # each an axis and its elements; the one that shrinks most first
    geometry: Geometry

    @classmethod
    def of(cls, whole: Geometry, boundary: Boundary, box: list[range]) -> "_Block":
        targets, origins, shape, windows = zip(
            *map(_span, whole.windows, boundary, box), strict=True
        )
        check_fits(shape, 8, "a block of x with the padding of its boundary")
        remaps = [(axis, at - at.min()) for axis, at in enumerate(origins) if type(at) is not slice]
        remaps.sort(key=lambda remap: len(remap[1]) / whole.shape[remap[0]])
        source = tuple(at if type(at) is slice else slice(at.min(), at.max() + 1) for at in origins)
        return cls(targets, source, remaps, Geometry.of(shape, windows))

    def taken_from(self, x: Array) -> Array:
        part = x[self.source]
        if self.remaps and part.shape[self.remaps[0][0]] <= len(self.remaps[0][1]):
            part = part.copy("K")  # one walk down a narrow strip, and not one for each column
        for index, (axis, elements) in enumerate(self.remaps):
            # `take` is quicker, but would first copy a view whole.
            part = part.take(elements, axis) if index else part[(slice(None),) * axis + (elements,)]
        return part


def _rim(geometry: Geometry, boundary: Boundary) -> Iterator[list[range]]:
    """Boxes of the results whose windows hold padding that has values."""
    box = [range(size) for size in geometry.out_shape]
    for axis, (w, name) in enumerate(zip(geometry.windows, boundary, strict=True)):
        if name and type(w) is Regular:
            for side in (range(w.inner.start), range(w.inner.stop, w.outputs)):
                if all(part := [*box[:axis], side, *box[axis + 1 :]]):
                    yield part
            box[axis] = w.inner


class _Plan(NamedTuple):
    geometry: Geometry
    is_rim: bool  # or else the blocks are the whole result
    blocks: list[_Block]
    nbytes: int


def _plan(pooling: "BoundedPooling", shape: Shape) -> _Plan:
    geometry, r, boundary = pooling.rule(shape, None), pooling.reduction, pooling.boundary
    check_fits(geometry.out_shape, r.dtype.itemsize)
    boxes = list(_rim(geometry, boundary))
    check_fillable(geometry, boundary)
    results, rim = math.prod(geometry.out_shape), sum(math.prod(map(len, box)) for box in boxes)
    is_large = math.prod(shape) * switches.shrink**2 > WHOLE_ELEMENTS and 2 * rim < results
    # A first pass takes the padding as no value, and must not refuse what the rim would mend.
    may_refuse = may_wrap(r, geometry.most_taps) or (r.is_mute and geometry.fewest_taps < r.least)
    is_rim = not boxes or (is_large and not may_refuse)
    boxes = boxes if is_rim else [[range(size) for size in geometry.out_shape]]
    blocks = [
        _Block.of(geometry, boundary, b)
        for box in boxes
        for b in halved(geometry, box, COPIED_ELEMENTS)
    ]
    nbytes = sum(1024 + sum(at.nbytes for _, at in block.remaps) for block in blocks)
    return _Plan(geometry, is_rim, blocks, nbytes)


@dataclass(frozen=True, eq=False)
class BoundedPooling(Pooling):
    boundary: Boundary = ()

    def run(self, x: Any, out: Any = None, given: Any = None, boundaries: Boundaries = ()) -> Any:
        if not isinstance(x, np.ndarray):
            return self._run_lazily(x, out, self.rule(x.shape, None), self.boundary)
        r = self._masked.reduction if is_masked(x) else self.reduction
        geometry, is_rim, blocks, _ = prepared(_plan, self, x.shape)
        if out is not None:
            check_out(out, geometry.out_shape, r.dtype, x=split_mask(x)[0])
            check_out_mask(out, x if r.gives_mask else np.asarray(x))
        # A refusal must leave `out` alone. Its mask is set once, since a hard one only grows.
        is_spared = out is None or (not is_rim and (r.is_mute or may_wrap(r, geometry.most_taps)))
        result: Any = None
        if not (is_rim and is_spared):
            values = allocate_like(x, geometry.out_shape, r.dtype) if is_spared else np.asarray(out)
            mask = allocate_like(x, values.shape, bool) if r.gives_mask else None
            result = with_mask(values, mask, None, x)
        if is_rim:
            result = super().run(x, result)
        if blocks:
            report(f"{len(blocks)} blocks of x are copied with the padding of their boundary")
        for block in blocks:
            pooled = pool_over(block.taken_from(x), block.geometry, self.reduction)
            if not explaining():
                result[block.target] = pooled
        if out is None or explaining():
            return result
        if is_spared:
            np.asarray(out)[...] = values
        return with_mask(values, split_mask(result)[1], out)
