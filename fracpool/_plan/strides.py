"""What an array's strides say about the order and the gaps of its memory. They count bytes."""

import functools
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._model.geometry import Shape
from ..kernels.runtime.launch import BYTES_HEADER
from ..kernels.target import PAGE_BYTES
from ..kernels.views.copy import SHUFFLE_BYTES


class Strided(NamedTuple):
    shape: Sequence[int]
    strides: Sequence[int]
    itemsize: int

    def transposed(self, order: Shape) -> "Strided":
        shape, strides, itemsize = self
        return Strided([shape[axis] for axis in order], [strides[axis] for axis in order], itemsize)

    def contiguous_from(self) -> int:
        """The first axis from which on the array is contiguous: 0 if all of it is."""
        shape, strides, run = self
        axis = len(shape)
        while axis and (strides[axis - 1] == run or shape[axis - 1] == 1):
            axis -= 1
            run *= shape[axis]
        return 0 if 0 in shape else axis

    def joins(self, axis: int, later: int) -> bool:
        return self.strides[axis] == self.strides[later] * self.shape[later]

    def block(self) -> int:
        """The first axis from which on no gap is a page long, so each page holds an element."""
        span = self.itemsize
        for axis in reversed(range(len(self.shape))):
            if self.shape[axis] > 1 and abs(self.strides[axis]) - span >= PAGE_BYTES:
                return axis + 1
            span += abs(self.strides[axis]) * (self.shape[axis] - 1)
        return 0

    def span(self) -> int:
        lengths = (abs(step) * (size - 1) for size, step in zip(*self[:2], strict=True))
        return self.itemsize + sum(lengths)


def are_contiguous(shape: Shape, strides: Shape, run: int) -> bool:
    """The common case of `Strided.contiguous_from`, kept quick. `run` is the size of an element."""
    axis = len(shape)
    while axis:
        axis -= 1
        if strides[axis] != run and shape[axis] != 1:
            return False
        run *= shape[axis]
    return True


def keeping_together(order: Shape, together: Shape) -> Shape:
    """`order`, or the plain one with some axes adjacent, if `order` parts or shuffles them."""
    if not together:
        return order
    first = order.index(together[0])
    if order[first : first + len(together)] == together:
        return order
    later = [axis for axis in range(together[0], len(order)) if axis not in together]
    return (*range(together[0]), *together, *later)


def for_positions(order: Shape, last_pooled: int, arrays: Iterable[Strided]) -> Shape:
    """`order`, or with one axis behind the pooled ones if those there do not merge in all arrays.

    Unmerged, they would count in the winners' positions.
    """
    end = order.index(last_pooled) + 1
    if len(order) - end > 1 and any(x.transposed(order).contiguous_from() > end for x in arrays):
        return (*order[end:-1], *order[:end], order[-1])
    return order


def memory_orders(x: Strided) -> tuple[Shape, Shape]:
    """The axes from the outermost in memory to the innermost, and the order to give a result.

    That is the same for a transposition of a contiguous array, and otherwise the plain one.
    """
    plain = tuple(range(len(x.shape)))
    if not x.contiguous_from():
        return plain, plain
    distances = [-abs(stride) for stride in x.strides]
    order = tuple(sorted(plain, key=distances.__getitem__))
    if not x.transposed(order).contiguous_from():
        return order, order
    long_axes = [axis for axis in order if x.shape[axis] > 1]
    is_plain = long_axes == sorted(long_axes) or not all(x.strides[axis] for axis in long_axes)
    return plain if is_plain else order, plain


@functools.lru_cache(maxsize=256)
def undoing(order: Shape) -> Shape:
    """The inverse of a transposition, or () if it moves nothing."""
    inverse = sorted(range(len(order)), key=order.__getitem__)
    return () if inverse == sorted(order) else tuple(inverse)


def dense_strides(shape: Sequence[int], order: Sequence[int], itemsize: int) -> Shape:
    """Those of an array that is contiguous once it is transposed by `order`."""
    strides, run = [0] * len(shape), itemsize
    for axis in reversed(order):
        strides[axis], run = run, run * max(shape[axis], 1)
    return tuple(strides)


def packed(words: Sequence[int]) -> bytes:
    return struct.pack(f"{len(words)}q", *words)


def address_of(data: bytes) -> int:
    return id(data) + BYTES_HEADER


@functools.lru_cache(maxsize=256)
def _shuffle(pixel_stride: int, channels: int, channel_stride: int, itemsize: int) -> Sequence[int]:
    """The last four words of a `kernels.shape.records.View`."""
    pixel = [c * channel_stride + byte for c in range(channels) for byte in range(itemsize)]
    room = SHUFFLE_BYTES - (max(pixel) - min(pixel) + 1)
    if room < 0 or not len(pixel) <= abs(pixel_stride) < PAGE_BYTES:
        return 0, 0, 0, 0
    pixels = min(room // abs(pixel_stride) + 1, SHUFFLE_BYTES // len(pixel))
    # The spare bytes of a load lie the way that the row runs.
    start = min(pixel) if pixel_stride > 0 else max(pixel) + 1 - SHUFFLE_BYTES
    places = bytes(n * pixel_stride + byte - start for n in range(pixels) for byte in pixel)
    return pixels, start, *struct.unpack("2q", places.ljust(SHUFFLE_BYTES, b"\0"))


def view_record(x: Strided, kept: list[bytes]) -> list[int]:
    """The words of a `kernels.shape.records.View`. They point into what is added to `kept`."""
    (*_, channels), (*_, pixel_stride, channel_stride), axes = x.shape, x.strides, len(x.shape)
    kept.append(table := packed([*x.shape, *x.strides]))
    is_narrow = channels * x.itemsize <= SHUFFLE_BYTES and x.contiguous_from() > axes - 2
    shuffle = (
        _shuffle(pixel_stride, channels, channel_stride, x.itemsize) if is_narrow else (0,) * 4
    )
    return [axes, address_of(table), address_of(table) + 8 * axes, x.itemsize, *shuffle]
