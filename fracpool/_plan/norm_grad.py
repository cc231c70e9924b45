"""The gradient of an Lp norm y: each window gives x its ``grad * sign(x) * (|x| / y) ** (p - 1)``.

That is a power of x times a sum over windows, which the kernels make. Where either factor might
leave the range of a float64, the terms are taken one at a time instead, in logarithms.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._check.masks import Array, is_masked
from .._check.reduction import mean, reduction
from .._check.windows import check_gradient
from .._model.geometry import Geometry, Shape
from .._model.operations import Max, Min, Norm, Reduction
from .._model.regions import Region, Slices, split, whole_of
from .._model.windows import Regular
from .._run.cache import cached
from .._run.program import Arrays, Program
from ..kernels.cuts import cuts
from ..kernels.vector import ceil_div
from .direct import Layouts, empty_program, plan_directly, pool_part
from .masked_mean_grad import by_blocks
from .passes import plan_passes
from .scatter import Operand

# The binary exponents that a power and a gradient may have for their product to be safe.
POWER_BITS, GRAD_BITS = 600, 380
_SPREAD = mean(np.dtype(np.float64), 1)._replace(backward=True)
_pool = functools.partial(pool_part, plan_passes)


def _floats(x: Array) -> Array:
    """A masked element is like a zero: it adds nothing to a norm, and gets no gradient."""
    return (np.ma.filled(x, 0) if is_masked(x) else x).astype(np.float64, copy=False)


def _bits(x: Array) -> float:
    """How far from 1 its elements lie, zeros apart, in powers of two."""
    sizes = np.abs(x)
    if not math.isfinite(largest := sizes.max(initial=1)):
        return math.inf
    # As unsigned integers less one, zeros are the largest.
    least = (sizes.view(np.uint64) - np.uint64(1)).min(keepdims=True) + np.uint64(1)
    return 1 + max(math.log2(largest), -math.log2(least.view(np.float64).item() or 1))


def _clipped(piece: Region) -> Geometry:
    """Its windows over its own elements alone, as though the others were padding."""
    sizes = tuple(part.stop - part.start for part in piece.inner)
    windows = [
        w._replace(size=size, before=w.before + part.start) if type(w) is Regular else None
        for w, part, size in zip(piece.geometry.windows, piece.inner, sizes, strict=True)
    ]
    return Geometry.of(sizes, windows)


def _axis_taps(w: Any) -> Iterator[tuple[slice, slice]]:
    """Elements and their windows: a tap of all windows at a time, or all taps of one window."""
    if w is None:
        yield slice(None), slice(None)
        return
    by_tap = w.taps <= w.outputs
    count, pitch, step = (
        (w.outputs, w.dilation, w.stride) if by_tap else (w.taps, w.stride, w.dilation)
    )
    for index in range(min(w.taps, w.outputs)):
        first = index * pitch - w.before
        lo, hi = max(ceil_div(-first, step), 0), min(ceil_div(w.size - first, step), count)
        if lo < hi:
            elements = slice(first + lo * step, first + (hi - 1) * step + 1, step)
            yield elements, slice(lo, hi) if by_tap else slice(index, index + 1)


def _taps(geometry: Geometry) -> Iterator[tuple[Slices, ...]]:
    for axes in itertools.product(*map(_axis_taps, geometry.windows)):
        yield tuple(zip(*axes, strict=True))


def _log_ratio(x: Array, largest: Array) -> Array:
    """``log2(|x| / largest)``, even where that quotient is too small for a float."""
    (a, i), (b, j) = np.frexp(np.abs(x)), np.frexp(largest)
    return np.where(np.abs(x) == largest, 0, np.log2(a / b) + (i - j))


class _Windows:
    """Some whole windows, whose elements may be too many to copy, and so come in pieces."""

    def __init__(self, x: Array, grad: Array, p: float, geometry: Geometry, order: Shape) -> None:
        self.x, self.grad, self.p, self.geometry, self.order = x, _floats(grad), p, geometry, order

    def pieces(self, within: Slices = ()) -> Iterator[Region]:
        return split(
            self.geometry, self.order, cuts.block_elements, 0, within or whole_of(self.x.shape)
        )

    def _norms(self, p: float) -> Array:
        return _floats(_pool(self.x, self.geometry, reduction(Norm(p), self.x.dtype, "float64")))

    @functools.cached_property
    def _shares(self) -> Array | None:
        """``grad * y ** (1 - p)``, if that is safe."""
        norms, p = self._norms(self.p), self.p
        if max(p, 1) * _bits(norms) > POWER_BITS or _bits(self.grad) > GRAD_BITS:
            return None
        return self.grad / (norms + (norms == 0)) ** (p - 1)

    @functools.cached_property
    def _logarithms(self) -> tuple[Array, Array]:
        """Each window's largest magnitude, and the logarithm of what it gives to that."""
        largest, sums = self._norms(math.inf), np.zeros(self.grad.shape)
        for piece in self.pieces():
            x = _floats(self.x[piece.own])
            tops = largest[piece.outputs]
            totals = sums[piece.outputs]
            for elements, windows in _taps(_clipped(piece)):
                powers = np.exp2(self.p * _log_ratio(x[elements], tops[windows]))
                within = tuple(a for a, size in enumerate(tops[windows].shape) if size == 1)
                totals[windows] += powers.sum(within, keepdims=True)
        return largest, np.log2(np.abs(self.grad)) + (1 / self.p - 1) * np.log2(sums)

    def _term_by_term(self, x: Array, piece: Region) -> Array:
        largest, logs, grad = (a[piece.outputs] for a in (*self._logarithms, self.grad))
        sums = np.zeros(x.shape)
        for elements, windows in _taps(_clipped(piece)):
            log = logs[windows] + (self.p - 1) * _log_ratio(x[elements], largest[windows])
            sums[elements] += np.copysign(np.exp2(log), grad[windows])
        return _signed(sums, x)

    def _extremes(self, kind: Max) -> tuple[Array, Array]:
        arrays, r = Arrays(self.x), reduction(kind, self.x.dtype)._replace(indices="int64")
        layout = self.x.strides, Layouts.of(arrays.mask, None)
        program = cached(
            plan_directly, self.geometry, r.reading(self.x.dtype, is_masked(self.x)), *layout
        )
        return program.fill(arrays), arrays.second

    @functools.cached_property
    def _winners(self) -> Array:
        """Where each window's first largest magnitude lies among the pooled axes, or -1."""
        (high, at_high), (low, at_low) = map(self._extremes, (Max(), Min()))
        high, low = _floats(high), -_floats(low)
        return np.where((low > high) | ((low == high) & (at_low < at_high)), at_low, at_high)

    def _to_winners(self, piece: Region, shape: Shape) -> Array:
        rest, grad = self._winners[piece.outputs], self.grad[piece.outputs]
        indices: list[Array] = list(np.indices(rest.shape, sparse=True))
        is_here = rest >= 0
        for axis in reversed(self.geometry.pooled_axes):
            rest, index = np.divmod(rest, self.geometry.shape[axis])
            indices[axis] = index - piece.own[axis].start
            is_here &= (indices[axis] >= 0) & (indices[axis] < shape[axis])
        flat = np.ravel_multi_index(tuple(indices), shape, "clip")
        return np.bincount(flat[is_here], grad[is_here], math.prod(shape)).reshape(shape)

    def gradient(self, piece: Region) -> Array:
        x, p = _floats(self.x[piece.own]), self.p
        if p == 1:
            return _signed(_pool(self.grad[piece.outputs], _clipped(piece), _SPREAD), x)
        if p == math.inf:
            return _signed(self._to_winners(piece, x.shape), x)
        if max(p, 1) * _bits(x) > POWER_BITS or self._shares is None:
            return self._term_by_term(x, piece)
        sums = _pool(self._shares[piece.outputs], _clipped(piece), _SPREAD)
        sums *= x if p == 2 else np.copysign((np.abs(x) + (x == 0)) ** (p - 1), x) * (x != 0)
        return sums


def _signed(sums: Array, x: Array) -> Array:
    """A zero gets no gradient, though for p < 1 the slope beside it is infinite."""
    return np.where(x == 0, 0, sums * np.sign(x))


def _fill(p: float, order: Shape, arrays: Arrays, block: Region) -> None:
    x, grad = arrays.masked_x[block.inputs], arrays.grad[block.outputs]
    windows = _Windows(x, grad, p, block.geometry, order)
    with np.errstate(all="ignore"):
        for piece in windows.pieces(block.inner):
            arrays.result[block.inputs][piece.own] = windows.gradient(piece)


def plan_norm_grad(
    geometry: Geometry, r: Reduction, strides: Shape, grad: Operand, layouts: Layouts
) -> Program:
    assert isinstance(r.operation, Norm)
    check_gradient(geometry, grad.shape)
    unpooled = Geometry.of(geometry.shape, [None] * len(strides))
    plain = r.reading(r.dtype, masked=False).giving(r.operation.result_dtype(grad.dtype))
    program = empty_program(unpooled, plain, strides, layouts)
    return by_blocks(
        program, geometry, functools.partial(_fill, r.operation.p, program.result.order)
    )
