"""From the arguments of fractional pooling to its cells, remembered when they may come again."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ._check.geometry import CACHED_GEOMETRIES, Geometry, Layout, Shape, layout_of
from ._check.options import Divisor
from ._check.reduction import reduction
from ._check.sequences import checked, draw, ratios_of, seeds_of, sizes_for_ratio
from ._check.values import flag, integers, remembered
from ._check.windows import Ints, cells
from ._run.pooling import Pooling

# Fixed seeds repeat their cells, and so do the boundaries they gave. These caches are apart
# from the regular one, which a stream of fresh cells would otherwise flush.
REMEMBERED_CELLS, REMEMBERED_BOUNDARIES = 32, 1 << 14

_INT64 = np.dtype(np.int64)
_reduction = functools.cache(reduction)


class Draw(NamedTuple):
    """The caller's arguments that choose random cells, unchecked."""

    pooling_ratio: Any
    output_size: Any
    pseudo_random: Any
    deterministic: Any
    seed: Any
    seed2: Any


class Cells(NamedTuple):
    pooling: Pooling
    boundaries: list[Ints]


def _cut(
    kind: str, dtype: Any, shape: Shape, layout: Layout, overlapping: Any, boundaries: list[Ints]
) -> Cells:
    overlaps = flag("overlapping", overlapping)
    by_axis = dict(zip(layout.spatial, boundaries, strict=True))
    windows = [
        cells(size, by_axis[axis], overlaps) if axis in by_axis else None
        for axis, size in enumerate(shape)
    ]
    r = _reduction(kind, dtype, Divisor.EXCLUDE_PADDING)
    return Cells(Pooling(Geometry(shape, windows), r), boundaries)


@remembered(CACHED_GEOMETRIES)
def _counts(shape: Shape, data_format: Any, ratios: Any, sizes: Any) -> tuple[Layout, Shape, Shape]:
    """The layout, and the inputs and the cells on each of its spatial axes."""
    layout = layout_of(shape, data_format)
    if sizes is None:
        outputs = sizes_for_ratio(layout, shape, ratios)
    else:
        outputs = layout.spatial_sizes(layout.resized("output_size", shape, sizes))
    return layout, layout.spatial_sizes(shape), outputs


def _drawn(
    kind: str, dtype: Any, shape: Shape, data_format: Any, overlapping: Any,
    ratios: Any, sizes: Any, pseudo_random: bool, seeds: tuple[int, int],
) -> Cells:  # fmt: skip
    layout, inputs, outputs = _counts(shape, data_format, ratios, sizes)
    boundaries = draw(inputs, outputs, pseudo_random, seeds)
    return _cut(kind, dtype, shape, layout, overlapping, boundaries)


def _given(
    kind: str, dtype: Any, shape: Shape, data_format: Any, overlapping: Any, sequences: Any
) -> Cells:
    layout = layout_of(shape, data_format)
    boundaries = checked(sequences, layout.spatial_sizes(shape))
    return _cut(kind, dtype, shape, layout, overlapping, boundaries)


_drawn_before = remembered(REMEMBERED_CELLS)(_drawn)


@remembered(REMEMBERED_CELLS)
def _given_before(
    kind: str, dtype: Any, shape: Shape, data_format: Any, overlapping: Any, *packed: bytes
) -> Cells:
    sequences = [np.frombuffer(sequence, _INT64) for sequence in packed]
    return _given(kind, dtype, shape, data_format, overlapping, sequences)


def _is_packable(sequence: Any) -> bool:
    is_plain = type(sequence) is np.ndarray and sequence.dtype == _INT64
    return is_plain and sequence.ndim == 1 and sequence.size <= REMEMBERED_BOUNDARIES


def given_cells(
    kind: str, dtype: Any, shape: Shape, data_format: Any, overlapping: Any, sequences: Any
) -> Cells:
    options = kind, dtype, shape, data_format, overlapping
    if type(sequences) not in (tuple, list) or not all(map(_is_packable, sequences)):
        sequences = checked(sequences, layout_of(shape, data_format).spatial_sizes(shape))
        if not all(map(_is_packable, sequences)):
            return _given(*options, sequences)
    return _given_before(*options, *[sequence.tobytes() for sequence in sequences])


def forward_cells(
    kind: str, x: Any, data_format: Any, overlapping: Any, given: Draw, sequences: Any
) -> tuple[Pooling, list[Ints]]:
    """The boundaries are the caller's to keep."""
    ratios, sizes, pseudo_random, deterministic, seed, seed2 = given
    seeds = seeds_of(seed, seed2, flag("deterministic", deterministic))
    pseudo_random = flag("pseudo_random", pseudo_random)
    if (ratios is None) + (sizes is None) + (sequences is None) != 2:
        raise ValueError("give exactly one of pooling_ratio, output_size and sequences")
    options = kind, x.dtype, x.shape, data_format, overlapping
    if sequences is not None:
        pooling, boundaries = given_cells(*options, sequences)
    else:
        ratios = None if ratios is None else ratios_of(ratios)
        sizes = None if sizes is None else integers("output_size", sizes, 0)
        is_small = max(x.shape, default=0) <= REMEMBERED_BOUNDARIES
        cut = _drawn_before if (deterministic or seed or seed2) and is_small else _drawn
        pooling, boundaries = cut(*options, ratios, sizes, pseudo_random, seeds)
    return pooling, [sequence.copy() for sequence in boundaries]
