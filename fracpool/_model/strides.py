"""What an array's strides say about the order and the gaps of its memory. They count bytes."""

import ctypes
import functools
import math
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..kernels.runtime.objects import BYTES_HEADER
from .geometry import Shape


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

    def repeats_elements(self) -> bool:
        lengths = (abs(step) * (size - 1) for size, step in zip(*self[:2], strict=True))
        return self.itemsize + sum(lengths) < math.prod(self.shape) * self.itemsize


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
    plain, distances = tuple(range(len(x.shape))), [-abs(stride) for stride in x.strides]
    if distances == sorted(distances) or not x.contiguous_from():
        return plain, plain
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


def data_address(array_id: int) -> int:
    """Of the array with this `id`. It takes a fifth of the time of `ctypes.data`."""
    return ctypes.c_size_t.from_address(array_id + object.__basicsize__).value
