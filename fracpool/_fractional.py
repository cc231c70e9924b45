"""Fractional pooling, with TensorFlow's cells."""

import functools
from typing import Any

import numpy as np

from ._arrays import as_array, as_input
from ._checks import flag, integers, shape_of
from ._forward import pool
from ._geometry import Geometry, Layout, Shape, layout_of
from ._options import Divisor
from ._reduction import Reduction, reduction
from ._run import reduce
from ._scatter import as_gradient, send_to_winners
from ._sequences import checked, draw, seeds_of, sizes_for_ratio
from ._windows import Ints, cells


# Fixed seeds repeat their cells, and a backward pass shares those of its forward pass. This
# cache is apart from the regular one, which a stream of fresh cells would otherwise flush.
REMEMBERED_CELLS, REMEMBERED_BOUNDARIES = 32, 1 << 14


def _geometry(shape: Shape, layout: Layout, sequences: list[Ints], overlapping: Any) -> Geometry:
    small = sum(map(len, sequences)) <= REMEMBERED_BOUNDARIES
    build = _cells_geometry if small else _cells_geometry.__wrapped__
    return build(shape, layout, flag("overlapping", overlapping), *(s.tobytes() for s in sequences))


@functools.lru_cache(maxsize=REMEMBERED_CELLS)
def _cells_geometry(shape: Shape, layout: Layout, overlapping: bool, *packed: bytes) -> Geometry:
    sequences = (np.frombuffer(boundaries, np.int64) for boundaries in packed)
    by_axis = dict(zip(layout.spatial, sequences, strict=True))
    windows = [cells(n, by_axis[i], overlapping) if i in by_axis else None for i, n in enumerate(shape)]
    return Geometry(shape, windows)


def _given_geometry(shape: Shape, sequences: Any, overlapping: Any, data_format: Any) -> Geometry:
    layout = layout_of(shape, data_format)
    return _geometry(shape, layout, checked(sequences, [shape[axis] for axis in layout.spatial]), overlapping)


def _fractional_pool(kind, x, pooling_ratio, pseudo_random, overlapping, deterministic, seed, seed2, output_size, sequences, data_format, out):
    x = as_input(x)
    layout = layout_of(x.shape, data_format)
    sizes = tuple(x.shape[axis] for axis in layout.spatial)
    pseudo_random = flag("pseudo_random", pseudo_random)
    seeds = seeds_of(seed, seed2, flag("deterministic", deterministic))
    if sum(choice is not None for choice in (pooling_ratio, output_size, sequences)) != 1:
        raise ValueError("give exactly one of pooling_ratio, output_size and sequences")
    if sequences is not None:
        boundaries = checked(sequences, sizes)
    elif output_size is not None:
        out_shape = layout.resized("output_size", x.shape, integers("output_size", output_size, 0))
        boundaries = draw(sizes, tuple(out_shape[axis] for axis in layout.spatial), pseudo_random, seeds)
    else:
        boundaries = draw(sizes, sizes_for_ratio(layout, x.shape, pooling_ratio), pseudo_random, seeds)
    geometry = _geometry(x.shape, layout, boundaries, overlapping)
    return pool(x, geometry, reduction(kind, x.dtype, Divisor.EXCLUDE_PADDING), out), *boundaries


def fractional_avg_pool(x, pooling_ratio=None, *, pseudo_random=False, overlapping=False, deterministic=False, seed=0, seed2=0, output_size=None, sequences=None, data_format=None, out=None):
    return _fractional_pool("mean", x, pooling_ratio, pseudo_random, overlapping, deterministic, seed, seed2, output_size, sequences, data_format, out)


def fractional_max_pool(x, pooling_ratio=None, *, pseudo_random=False, overlapping=False, deterministic=False, seed=0, seed2=0, output_size=None, sequences=None, data_format=None, out=None):
    return _fractional_pool("max", x, pooling_ratio, pseudo_random, overlapping, deterministic, seed, seed2, output_size, sequences, data_format, out)


def fractional_avg_pool_grad(input_shape, grad, *sequences, overlapping=False, data_format=None, out=None):
    geometry = _given_geometry(shape_of("input_shape", input_shape), sequences, overlapping, data_format)
    grad = as_gradient(grad, geometry.out_shape)
    return reduce(grad, geometry, reduction("mean gradient", grad.dtype, Divisor.EXCLUDE_PADDING), out)


def fractional_max_pool_grad(x, grad, *sequences, overlapping=False, data_format=None, out=None):
    x = as_array("x", x)
    return send_to_winners(x, grad, _given_geometry(x.shape, sequences, overlapping, data_format), out)


def pooling_sequences(input_size, output_size, *, pseudo_random=False, seed=0, seed2=0):
    sizes, outputs = shape_of("input_size", input_size), integers("output_size", output_size)
    outputs = (outputs,) * len(sizes) if isinstance(outputs, int) else outputs
    if len(outputs) != len(sizes):
        raise ValueError(f"output_size {outputs} must have an entry for each of input_size {sizes}")
    return tuple(draw(sizes, outputs, flag("pseudo_random", pseudo_random), seeds_of(seed, seed2, False)))
