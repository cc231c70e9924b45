"""The boundaries of fractional pooling: drawn from seeds, or checked when they are given."""

import functools
import os
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._model.geometry import CellEdges, Geometry, Shape
from .._model.windows import Cells, Ints, Windows, make
from ..kernels.runtime.launch import invoke
from ..kernels.schedule.sequences import cell_lengths, fill_sequence
from .arrays import as_plain
from .layout import Layout
from .memory import check_fits
from .values import REMEMBERED, entries, integer, is_sequence, real, shown

# For each spatial axis: its cells, and the least and the most gap between their boundaries.
Gaps = tuple[tuple[int, int, int], ...]

_INT64, _CELL_LENGTHS = np.dtype(np.int64), cell_lengths()
_MOST_GAP = 2**31 - 1  # that `cell_lengths` can tell
_FLOAT32, _TWO_SEEDS = struct.Struct("f"), struct.Struct("2Q")


def seeds_of(seed: Any, seed2: Any, deterministic: bool) -> tuple[int, int]:
    if not type(seed) is type(seed2) is int:
        seed, seed2 = integer("seed", seed, None, None), integer("seed2", seed2, None, None)
    if deterministic or seed or seed2:
        return seed % 2**64, seed2 % 2**64
    # From the system, so that forked workers differ and no global generator moves.
    return _TWO_SEEDS.unpack(os.urandom(16))


def ratios_of(pooling_ratio: Any) -> float | tuple[float, ...]:
    if type(pooling_ratio) is float or not is_sequence(pooling_ratio):
        return real("pooling_ratio", pooling_ratio)
    return tuple(
        [real("pooling_ratio", ratio) for ratio in entries("pooling_ratio", pooling_ratio)]
    )


@functools.lru_cache(maxsize=REMEMBERED)
def spatial_ratios(layout: Layout, given: float | tuple[float, ...]) -> tuple[float, ...]:
    """One for each spatial axis, from a result of `ratios_of`."""
    name, ratios = "pooling_ratio", layout.per_axis("pooling_ratio", given, 1.0)
    for axis, ratio in enumerate(ratios):
        if axis not in layout.spatial and ratio != 1:
            raise ValueError(f"{name} must be 1 on N and C of {layout.letters}, got {given}")
        if not ratio >= 1:
            raise ValueError(f"{name} is input size over output size, so at least 1; got {given}")
    return tuple([ratios[axis] for axis in layout.spatial])


def _single(number: float) -> float:
    return float(_FLOAT32.unpack(_FLOAT32.pack(number))[0])


def cell_count(size: int, ratio: float) -> int:
    """By TensorFlow's float32 division."""
    count = int(_single(_single(size) / _single(min(ratio, 2.0**64))))
    if count < 1:
        raise ValueError(f"pooling_ratio {ratio} leaves nothing of an axis of size {size}")
    return min(count, size)  # float32 may round a huge size up


def cell_counts(layout: Layout, shape: Shape, ratios: tuple[float, ...]) -> Shape:
    try:
        return tuple(map(cell_count, layout.spatial_sizes(shape), ratios))
    except ValueError as error:
        raise ValueError(f"{error}; the shape {shape} was {layout.reading}") from None


def sizes_for_ratio(layout: Layout, shape: Shape, pooling_ratio: Any) -> Shape:
    return cell_counts(layout, shape, spatial_ratios(layout, ratios_of(pooling_ratio)))


def even_gaps(sizes: Shape, outputs: Shape) -> Gaps:
    """Those of any cells that `draw` gives."""
    if not all(1 <= m <= n for n, m in zip(sizes, outputs, strict=True)):
        raise ValueError(f"output_size {outputs} must lie between 1 and the input size {sizes}")
    check_fits((sum(outputs),), _INT64.itemsize, "the table of windows for output_size")
    return tuple([(m, n // m, -(-n // m)) for n, m in zip(sizes, outputs, strict=True)])


def draw(sizes: Shape, gaps: Gaps, pseudo_random: bool, seeds: tuple[int, int]) -> list[Ints]:
    sequences, block, fill = [], 0, fill_sequence()
    for size, gap in zip(sizes, gaps, strict=False):
        sequences.append(sequence := np.empty(gap[0] + 1, _INT64))
        block = fill(id(sequence), gap[0], size, pseudo_random, seeds[0], seeds[1], block)
    return sequences


def pack(sequences: list[Ints]) -> CellEdges:
    return tuple(map(np.ndarray.tobytes, sequences))


def _packed(given: Any) -> bytes:
    """A copy, since kernels trust the boundaries and another thread might change the caller's."""
    sequence = given if type(given) is np.ndarray else as_plain("sequences", given)
    if sequence.ndim != 1 or sequence.size < 2:
        raise ValueError(f"sequences must each list at least 2 edges, got {shown(given)}")
    if sequence.dtype is not _INT64 and sequence.dtype.kind not in "iu":
        raise TypeError(f"sequences must hold integers, not {sequence.dtype}")
    return (sequence if sequence.dtype is _INT64 else sequence.astype(_INT64)).tobytes()


def checked(sequences: Any, sizes: Sequence[int]) -> tuple[CellEdges, Gaps]:
    if type(sequences) is not tuple:
        if not is_sequence(sequences):
            raise TypeError(
                f"sequences must hold one array per spatial axis, got {shown(sequences)}"
            )
        sequences = entries("sequences", sequences)
    if len(sequences) != len(sizes):
        raise ValueError(
            f"sequences must hold one array for each of the {len(sizes)} spatial axes, "
            f"got {len(sequences)}: {shown(sequences)}"
        )
    all_packed: CellEdges = ()
    gaps: Gaps = ()
    for size in sizes:
        packed = _packed(sequences[len(gaps)])
        lengths = invoke()(_CELL_LENGTHS.address, id(packed), len(packed) // 8, size, 0, 0)
        if not lengths:
            given = shown(sequences[len(gaps)])
            raise ValueError(f"sequences must rise strictly within [0, {size}], got {given}")
        most = lengths & _MOST_GAP
        all_packed += (packed,)
        gaps += ((len(packed) // 8 - 1, lengths >> 32, most if most < _MOST_GAP else size),)
    return all_packed, gaps


def unpacked(edges: CellEdges) -> list[Ints]:
    """Arrays for the caller to keep."""
    return [np.frombuffer(packed, _INT64).copy() for packed in edges]


def cell_geometry(shape: Shape, spatial: Shape, overlapping: bool, gaps: Gaps) -> Geometry:
    out_shape = list(shape)
    windows: list[Windows | None] = [None] * len(shape)
    for slot, (axis, (cells, least, most)) in enumerate(zip(spatial, gaps, strict=True)):
        out_shape[axis] = cells
        windows[axis] = make(Cells, (shape[axis], cells, overlapping, slot, least, most, None))
    return make(Geometry, (shape, tuple(out_shape), tuple(windows)))
