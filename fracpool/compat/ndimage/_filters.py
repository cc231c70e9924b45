"""Averages, extremes and ranks. Each function is documented in SciPy, under the same name."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import avg_pool, max_pool, min_pool, quantile_pool, sum_pool
from ._arguments import Output, Window, input_of
from ._scipy import NoPooling, or_scipy


def _uniform(given: Any, size: Any, output: Any, *placement: Any) -> Any:
    x = input_of(given)
    out = Output.of(output, x, narrows_floats=True)
    window = Window.of(x, out, size, None, *placement)
    if out.dtype.kind == "f":
        # With several modes, SciPy's tests expect the very bits of one axis after the other.
        is_mixed = len({side.boundary for side in window.sides}) > 1
        for part in window.by_axis() if is_mixed else [window]:
            x = part.pool(avg_pool, x, dtype=out.dtype.newbyteorder("="))
        return out.filled(x)
    if x.dtype.kind == "b" or x.dtype.itemsize > 4:
        raise NoPooling("a truncated average of bool or of 64-bit integers")
    for part in window.by_axis():  # SciPy truncates after each
        is_small = part.taps << 8 * x.dtype.itemsize <= 1 << 24  # so exact in float32
        sums = part.pool(sum_pool, x, dtype=np.float32 if is_small else np.float64)
        sums /= part.taps
        x = sums.astype(x.dtype)
        del sums  # so that the next pass can have its memory
    return out.filled(x if window.sides else x.copy())


def _extreme(function: Callable[..., Any], given: Any, output: Any, *window: Any) -> Any:
    x = input_of(given)
    out = Output.of(output, x)
    return out.filled(Window.of(x, out, *window).pool(function, x))


def _ranked(rank_among: Callable[[int], int], given: Any, output: Any, *placed: Any) -> Any:
    x = input_of(given)
    out = Output.of(output, x)
    window = Window.of(x, out, *placed, separable=False)
    taps = window.taps
    rank = rank_among(taps)
    if not -taps <= rank < taps:
        raise ValueError(f"rank {rank} is not within the window's {taps} elements")
    rank %= taps
    if rank in (0, taps - 1):
        return out.filled(window.pool(max_pool if rank else min_pool, x))
    return out.filled(window.pool(quantile_pool, x, q=rank / (taps - 1), method="nearest"))


@or_scipy
def uniform_filter(
    input: Any, size: Any = 3, output: Any = None, mode: Any = "reflect", cval: Any = 0.0,
    origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The mean of a box around each element."""
    return _uniform(input, size, output, mode, cval, origin, axes)


@or_scipy
def uniform_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: Any = 0,
) -> Any:  # fmt: skip
    """The mean of `size` elements along one axis."""
    return _uniform(input, [size], output, [mode], cval, [origin], [axis])


@or_scipy
def maximum_filter(
    input: Any, size: Any = None, footprint: Any = None, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The largest element of a box or a footprint around each."""
    return _extreme(max_pool, input, output, size, footprint, mode, cval, origin, axes)


@or_scipy
def maximum_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: Any = 0,
) -> Any:  # fmt: skip
    """The largest of `size` elements along one axis."""
    return _extreme(max_pool, input, output, [size], None, [mode], cval, [origin], [axis])


@or_scipy
def minimum_filter(
    input: Any, size: Any = None, footprint: Any = None, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The least element of a box or a footprint around each."""
    return _extreme(min_pool, input, output, size, footprint, mode, cval, origin, axes)


@or_scipy
def minimum_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: Any = 0,
) -> Any:  # fmt: skip
    """The least of `size` elements along one axis."""
    return _extreme(min_pool, input, output, [size], None, [mode], cval, [origin], [axis])


@or_scipy
def median_filter(
    input: Any, size: Any = None, footprint: Any = None, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The middle element of each window. Of an even count, that is the upper one."""
    return _ranked(lambda taps: taps // 2, input, output, size, footprint, mode, cval, origin, axes)


@or_scipy
def rank_filter(
    input: Any, rank: int, size: Any = None, footprint: Any = None, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The element of this rank in each window. A negative rank counts from the largest."""
    rank = operator.index(rank)
    return _ranked(lambda _: rank, input, output, size, footprint, mode, cval, origin, axes)


@or_scipy
def percentile_filter(
    input: Any, percentile: float, size: Any = None, footprint: Any = None, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The element of rank ``int(taps * percentile / 100)`` in each window."""
    if not -100 <= percentile <= 100:
        raise ValueError(f"percentile must be from -100 to 100, not {percentile}")
    percent = percentile + 100.0 if percentile < 0 else percentile

    def rank_among(taps: int) -> int:
        return -1 if percent == 100 else int(float(taps) * percent / 100.0)

    return _ranked(rank_among, input, output, size, footprint, mode, cval, origin, axes)
