"""Pool a Dask array: one task per output chunk, over a cut of the windows of each axis."""

import functools
import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.array.core import Array as DaskArray
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from .._check.arrays import as_array
from .._check.foreign import has_astropy_mask
from .._check.masks import Array, is_masked, masked_like
from .._check.memory import allocate
from .._check.windows import check_can_mark_missing
from .._model.geometry import Geometry
from .._model.operations import Count, Reduction
from .._model.windows import Cells, Regular, Windows
from .._plan.pool import Pool
from .._threads.launcher import on_this_thread
from ..kernels.schedule.padding import WRAP
from ..kernels.vector import ceil_div
from .dask_expressions import map_neighbours, without_empty_chunks


class _Piece(NamedTuple):
    """What one input chunk gives to a task's block, along one axis."""

    chunk: int
    chunk_size: int
    source: slice
    target: slice


class _Cut(NamedTuple):
    """One axis of one task."""

    size: int
    windows: Windows | None
    pieces: tuple[_Piece, ...]

    @property
    def outputs(self) -> int:
        return self.windows.outputs if self.windows else self.size


def _fingerprint(windows: Windows | None) -> str:
    return tokenize(*windows) if type(windows) is Cells else repr(windows)


def _output_edges(windows: Windows, edges: list[int]) -> list[int]:
    """Where output chunks meet: as near as can be to where the input chunks do."""
    if isinstance(windows, Regular):
        # Chunks shorter than the overlap of two windows share a task. Otherwise each would be
        # read by many tasks, and the graph would grow with the square of their number.
        kept, overlap = [0], windows.extent - windows.stride
        for edge in edges:
            if kept[-1] + overlap <= edge < windows.size:
                kept.append(edge)
        firsts = [min(ceil_div(edge, windows.stride), windows.outputs) for edge in kept]
    else:
        firsts = windows.starts().searchsorted(edges).tolist()
    return sorted({0, *firsts, windows.outputs})


def _pieces(edges: list[int], start: int, stop: int, to: int = 0) -> tuple[_Piece, ...]:
    """The parts of the chunks that hold the inputs [start, stop), for a block from `to` on."""
    if start == stop:  # only padding, but a chunk still tells whether there is a mask
        chunk = max(bisect_left(edges, start) - 1, 0)
        return (_Piece(chunk, edges[chunk + 1] - edges[chunk], slice(0, 0), slice(0, 0)),)
    pieces = []
    for chunk in range(bisect_right(edges, start) - 1, bisect_left(edges, stop)):
        begin, end = edges[chunk : chunk + 2]
        lo, hi = max(begin, start), min(end, stop)
        if lo < hi:
            source, target = slice(lo - begin, hi - begin), slice(to + lo - start, to + hi - start)
            pieces.append(_Piece(chunk, end - begin, source, target))
    return tuple(pieces)


def _cut(windows: Windows, edges: list[int], lo: int, hi: int) -> _Cut:
    start, part = windows.cut(lo, hi)
    if isinstance(part, Regular) and part.pad_mode == WRAP:
        length = (part.outputs - 1) * part.stride + part.extent
        first = -part.before % part.size
        if length < part.size < first + length:  # the axis's two ends, without all between them
            pieces = _pieces(edges, first, part.size)
            pieces += _pieces(edges, 0, first + length - part.size, part.size - first)
            return _Cut(length, part._replace(size=length, before=0), pieces)
    return _Cut(part.size, part, _pieces(edges, start, start + part.size))


def _cut_axis(windows: Windows | None, chunks: Sequence[int]) -> list[_Cut]:
    sizes = [int(size) for size in chunks]
    if windows is None:
        return [
            _Cut(size, None, (_Piece(chunk, size, slice(0, size), slice(0, size)),))
            for chunk, size in enumerate(sizes)
        ]
    edges = [0, *itertools.accumulate(sizes)]
    return [
        _cut(windows, edges, *ends) for ends in itertools.pairwise(_output_edges(windows, edges))
    ]


def _part_of(chunk: Any, pieces: tuple[_Piece, ...], dtype: np.dtype[Any]) -> Array:
    # Dask takes a shape and a dtype on trust, and kernels would read out of bounds.
    array, shape = as_array("a chunk of x", chunk), tuple(piece.chunk_size for piece in pieces)
    if array.shape != shape:
        raise ValueError(
            f"a chunk of x has shape {array.shape}, but x.chunks gives it {shape}; "
            "declare the right chunks where x is made"
        )
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(
            f"a chunk of x has dtype {array.dtype}, but x.dtype is {dtype}; "
            "declare the right dtype where x is made"
        )
    return array[tuple(piece.source for piece in pieces)].astype(dtype, copy=False)


def _gather(cuts: tuple[_Cut, ...], chunks: Sequence[Any], dtype: np.dtype[Any]) -> Array:
    """The inputs of a task as one array."""
    combinations = list(itertools.product(*(cut.pieces for cut in cuts)))
    parts = [
        _part_of(chunk, pieces, dtype) for chunk, pieces in zip(chunks, combinations, strict=True)
    ]
    if len(parts) == 1:
        return parts[0]
    shape = tuple(cut.size for cut in cuts)
    block = allocate(shape, dtype, "the input of one task")
    if any(map(is_masked, parts)):
        block = masked_like(parts, block, np.zeros(shape, bool))
    for part, pieces in zip(parts, combinations, strict=True):
        block[tuple(piece.target for piece in pieces)] = part
    return block


def _pool_chunks(r: Reduction, dtype: np.dtype[Any], cuts: tuple[_Cut, ...], *chunks: Any) -> Array:
    block = _gather(cuts, chunks, dtype)
    geometry, cells = Geometry.of(block.shape, [cut.windows for cut in cuts]).apart()
    with on_this_thread():  # Dask fills the cores
        return Pool.given_windows(r.reading(block.dtype, False)).forward(
            block, None, geometry, cells
        )


def _meta(x: Any, r: Reduction) -> Array:
    """An empty chunk of the result."""
    like, empty = x._meta, np.empty((0,) * x.ndim, r.dtype)
    is_carrier = (is_masked(like) or has_astropy_mask(like)) and type(r.operation) is not Count
    return masked_like([like], empty, empty.astype(bool)) if is_carrier else empty


def pool_lazily(x: Any, geometry: Geometry, r: Reduction) -> Any:
    has_graph = isinstance(x, DaskArray)
    x = x if has_graph else without_empty_chunks(x)
    check_can_mark_missing(geometry, r.reading(x.dtype, is_masked(x._meta)))
    axes = list(map(_cut_axis, geometry.windows, x.chunks))
    reads = [[[piece.chunk for piece in cut.pieces] for cut in axis] for axis in axes]
    chunks = tuple(tuple(cut.outputs for cut in axis) for axis in axes)
    label, meta = f"{r.operation.name}_pool", _meta(x, r)
    task = functools.partial(_pool_chunks, r, x.dtype)
    if not has_graph:
        return map_neighbours(task, x, axes, reads, label, chunks, meta)

    token = tokenize(x.name, x.chunks, repr(r), *map(_fingerprint, geometry.windows))
    source, name, tasks = x.name, f"{label}-{token}", dict[Any, Any]()
    for key, cuts, indices in zip(
        itertools.product([name], *(range(len(axis)) for axis in axes)),
        itertools.product(*axes),
        itertools.product(*reads),
        strict=True,
    ):
        # Bound here, or Dask would search the tuples for keys.
        tasks[key] = (functools.partial(task, cuts), *itertools.product([source], *indices))
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[x])
    return DaskArray(graph, name, chunks, meta=meta)
