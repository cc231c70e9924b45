"""Give tasks their neighbouring chunks, for Dask arrays that cannot be made from a graph.

These are the arrays of Dask's expression backend and of the dask-array package. A `blockwise`
task gets one chunk of each argument, so each neighbour is an argument: the array's own chunks,
in another order.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import dask.array
import numpy as np

from .._check.foreign import is_a

# For each axis and each task along it: the chunks that it reads.
Reads = Sequence[Sequence[Sequence[int]]]


def without_empty_chunks(x: Any) -> Any:
    """Slices cannot tell those from their neighbours."""
    chunks = tuple(tuple(size for size in axis if size) or (0,) for axis in x.chunks)
    return x if chunks == x.chunks else x.rechunk(chunks)


def _reordered(library: Any, x: Any, axis: int, chunks: list[int]) -> Any:
    if chunks == list(range(x.numblocks[axis])):
        return x
    edges, parts = [0, *itertools.accumulate(x.chunks[axis])], []
    for _, pairs in itertools.groupby(enumerate(chunks), lambda pair: pair[1] - pair[0]):
        run = [chunk for _, chunk in pairs]
        parts.append(x[(slice(None),) * axis + (slice(edges[run[0]], edges[run[-1] + 1]),)])
    return library.concatenate(parts, axis)


def _boxed(library: Any, values: Sequence[Any]) -> Any:
    """An array with one of the values in each chunk."""
    return library.from_array(np.fromiter(values, object, len(values)), chunks=1)


def _run(task: Callable[..., Any], slots: list[int], *blocks: Any) -> Any:
    boxes, neighbours = blocks[: len(slots)], blocks[len(slots) :]
    cuts, counts = zip(*(box[0] for box in boxes), strict=True)
    needed = np.arange(len(neighbours)).reshape(slots)[tuple(map(slice, counts))]
    return task(cuts, *(neighbours[place] for place in needed.flat))


def map_neighbours(
    task: Callable[..., Any], x: Any, cuts: Sequence[Sequence[Any]], reads: Reads, name: str,
    chunks: Sequence[tuple[int, ...]], meta: Any,
) -> Any:  # fmt: skip
    """The array of ``task(a cut of each axis, *the chunks that they read)``."""
    library = sys.modules["dask_array"] if is_a(x, "dask_array", "Array") else dask.array
    axes, neighbours = tuple(range(x.ndim)), [x]
    slots = [max(map(len, along)) for along in reads]
    for axis, along in enumerate(reads):
        # A task that reads fewer chunks than others gets its last one again.
        orders = [[read[min(s, len(read) - 1)] for read in along] for s in range(slots[axis])]
        neighbours = [_reordered(library, y, axis, order) for y in neighbours for order in orders]
    boxes = [
        _boxed(library, [*zip(cut, map(len, read), strict=True)])
        for cut, read in zip(cuts, reads, strict=True)
    ]
    return library.blockwise(
        functools.partial(_run, task, slots),
        axes,
        *itertools.chain(*((box, (axis,)) for axis, box in enumerate(boxes))),
        *itertools.chain(*((neighbour, axes) for neighbour in neighbours)),
        token=name,
        dtype=meta.dtype,
        meta=meta,
        adjust_chunks=dict(enumerate(chunks)),
        align_arrays=False,
    )
