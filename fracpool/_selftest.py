"""Compare every kernel with NumPy, on the CPU at hand.

Each kernel runs each trial that can reach it, on the first case that does. To cover a new
operation add a `Trial`, and name in `KERNELS` any kernel of it that is not a family.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ._api.adaptive import adaptive_max_pool, area_pool
from ._api.fractional import fractional_max_pool_grad
from ._api.gradients import avg_pool_grad, max_pool_grad
from ._api.regular import avg_pool, max_pool, min_pool
from ._api.statistics import median_pool, mode_pool, var_pool
from ._run.explain import Report, steps_of
from ._types import Array
from .compat.torch import fractional_max_pool2d
from .kernels.families.routes import BLOCK_KERNELS, family_names
from .kernels.switches import switched
from .kernels.target import VECTOR_BYTES

_FAMILIES = [*family_names(), *BLOCK_KERNELS]
KERNELS = [
    *_FAMILIES,
    "scatter",
    "find_rows",
    "find_channels",
    "gather_rows",
    "gather_channels",
    *["cell_gradient"] * (VECTOR_BYTES == 64),
    "planewise_rows",
    "planewise_channels",
]


class Case(NamedTuple):
    """Square windows over an NCHW array."""

    shape: tuple[int, int, int, int]
    ksize: int
    stride: int
    padding: int
    channels_last: bool = False  # in memory

    def laid_out(self, x: Array) -> Array:
        return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if self.channels_last else x

    def pool(self, function: Callable[..., Any], *arrays: Any, **options: Any) -> Any:
        window = self.ksize, self.stride, self.padding
        return function(*arrays, *window, data_format="NCHW", **options)

    def taps(self, x: Array, padding: float) -> Array:
        """Each window's elements, along a new last axis."""
        widths = [(0, 0)] * 2 + [(self.padding, self.padding)] * 2
        padded = np.pad(x.astype(np.float64), widths, constant_values=padding)
        windows = sliding_window_view(padded, (self.ksize, self.ksize), (2, 3))  # type: ignore[call-overload]
        windows = windows[:, :, :: self.stride, :: self.stride]
        return windows.reshape(*windows.shape[:4], -1)

    def places(self, x: Array) -> Array:
        """As `taps`, of flat positions in `x`. Padding lies just beyond the last."""
        return self.taps(np.arange(x.size).reshape(x.shape), x.size).astype(np.int64)


# Odd sizes leave part of a vector at the end of each row.
CASES = [
    Case((2, 3, 37, 131), 3, 2, 1),
    Case((4, 35, 9, 11), 3, 1, 1),
    Case((2, 67, 19, 21), 3, 2, 1, channels_last=True),
    Case((9, 35, 7, 7), 7, 1, 0),
    Case((2, 67, 31, 31), 13, 1, 6, channels_last=True),
    Case((1, 2, 19, 131), 17, 1, 0),
    Case((1, 1, 1100, 4), 3, 1, 1),
]
# The call to make, and what it should return.
Attempt = tuple[Callable[[], Any], Array]


def _of_taps(
    function: Callable[..., Any], reduce: Callable[..., Array], padding: float, case: Case, x: Array
) -> Attempt:
    return partial(case.pool, function, x), reduce(case.taps(x, padding), axis=-1)


def _winners(case: Case, x: Array) -> Array:
    taps = case.taps(x, -np.inf).argmax(axis=-1, keepdims=True)
    return np.take_along_axis(case.places(x), taps, -1)[..., 0]


def _indices(case: Case, x: Array) -> Attempt:
    expected = _winners(case, x) % x[0, 0].size
    return lambda: case.pool(max_pool, x, return_indices=True)[1], expected


def _summed_at(places: Array, shares: Array, x: Array) -> Array:
    return np.bincount(places.ravel(), shares.ravel(), x.size + 1)[:-1].reshape(x.shape)


def _max_gradient(case: Case, x: Array) -> Attempt:
    winners = _winners(case, x)
    grad = case.laid_out((winners % 7 + 1).astype(x.dtype))
    return partial(case.pool, max_pool_grad, x, grad), _summed_at(winners, grad, x)


def _average_gradient(case: Case, x: Array) -> Attempt:
    places = case.places(x)
    grad, is_real = case.laid_out((places.min(axis=-1) % 7 + 1).astype(x.dtype)), places < x.size
    shares = is_real * (grad / is_real.sum(axis=-1))[..., None]
    return partial(case.pool, avg_pool_grad, x.shape, grad), _summed_at(places, shares, x)


def _fractional_max(case: Case, x: Array) -> Attempt:
    # In eighths, and at a pace of exactly 1.5, no start depends on rounding.
    samples = np.random.default_rng(0).integers(8, size=(*x.shape[:2], 2)) / 8
    thirds = [(size - 2) // 3 for size in x.shape[2:]]
    x = case.laid_out(x[:, :, : 3 * thirds[0] + 2, : 3 * thirds[1] + 2].copy())
    expected = sliding_window_view(x, (2, 2), (2, 3)).max(axis=(-2, -1))  # type: ignore[call-overload]
    for axis, third in zip((2, 3), thirds, strict=True):
        sample = samples[..., 3 - axis, None]
        starts = ((np.arange(2 * third + 1) + sample) * 1.5).astype(int)
        starts -= (sample * 1.5).astype(int)
        starts[..., -1] = 3 * third
        expected = np.take_along_axis(expected, np.expand_dims(starts, 5 - axis), axis)
    sizes = expected.shape[2:]
    return partial(fractional_max_pool2d, x, 2, sizes, _random_samples=samples), expected


def _cell_gradient(case: Case, x: Array) -> Attempt:
    """Cells as long as the windows, so that their winners are known."""
    tiled = case._replace(stride=case.ksize, padding=0)
    winners = _winners(tiled, x)
    grad = case.laid_out((winners % 7 + 1).astype(x.dtype))
    edges = [np.arange(count + 1) * case.ksize for count in grad.shape[2:]]
    call = partial(fractional_max_pool_grad, x, grad, *edges, data_format="NCHW")
    return call, _summed_at(winners, grad, x)


def _triangle(
    function: Callable[..., Any], reduce: Callable[..., Array], case: Case, x: Array
) -> Attempt:
    footprint = np.tri(case.ksize, dtype=bool)
    options = {"strides": case.stride, "padding": case.padding, "boundary": "constant"}
    call = partial(function, x, footprint=footprint, data_format="NCHW", **options)
    return call, reduce(case.taps(x, 0)[..., footprint.ravel()], axis=-1)


def _mode(taps: Array, axis: int) -> Array:
    ordered = np.sort(taps, axis)
    counts = sum(ordered == ordered[..., [tap]] for tap in range(taps.shape[axis]))
    return np.take_along_axis(ordered, np.argmax(counts, axis, keepdims=True), axis)[..., 0]


def _area(case: Case, x: Array) -> Attempt:
    size, outputs = x.shape[3], case.ksize + 2
    expected = x.repeat(outputs, 3).reshape(*x.shape[:3], outputs, size).mean(4, np.float64)
    return partial(area_pool, x, outputs, axis=3), expected


def _adaptive_max(case: Case, x: Array) -> Attempt:
    """Windows of two elements, each of which starts one further on."""
    expected = np.maximum(x[..., :-1], x[..., 1:])
    return partial(adaptive_max_pool, x, x.shape[3] - 1, axis=3), expected


class Trial(NamedTuple):
    name: str
    attempt: Callable[[Case, Array], Attempt]
    dtypes: tuple[str, ...]
    rtol: float = 0
    has_nan: bool = False  # if the dtype can


_max = partial(_of_taps, max_pool, np.max, -np.inf)
_average = partial(_of_taps, avg_pool, np.nanmean, np.nan)
TRIALS = [
    Trial("max", _max, ("float16", "float32", "uint8"), has_nan=True),
    Trial("min", partial(_of_taps, min_pool, np.min, np.inf), ("float64", "int16")),
    Trial("average", _average, ("float32", "uint8"), 2e-6),
    Trial("average", _average, ("float16",), 1e-3),
    Trial("average gradient", _average_gradient, ("float32",), 2e-6),
    Trial("variance", partial(_of_taps, var_pool, np.nanvar, np.nan), ("float64",), 1e-12),
    Trial("median", partial(_of_taps, median_pool, np.nanmedian, np.nan), ("float32", "uint8")),
    Trial("mode", partial(_of_taps, mode_pool, _mode, np.nan), ("uint8",)),
    Trial("footprint max", partial(_triangle, max_pool, np.max), ("float32",), has_nan=True),
    Trial("footprint average", partial(_triangle, avg_pool, np.mean), ("float32", "uint8"), 2e-6),
    Trial("adaptive max", _adaptive_max, ("float32",)),
    Trial("area", _area, ("uint8",), 1e-12),
    Trial("indices", _indices, ("float32", "uint8")),
    Trial("max gradient", _max_gradient, ("float32", "float64")),
    Trial("gradient over cells", _cell_gradient, ("float32",)),
    Trial("fractional max", _fractional_max, ("float16", "float32"), has_nan=True),
]


def _attempts(trial: Trial, dtype: str) -> Iterator[Attempt]:
    for case in CASES:
        x = np.random.default_rng(0).integers(-100, 101, case.shape).astype(dtype)
        if trial.has_nan and x.dtype.kind == "f":
            x.flat[::997] = np.nan
        yield trial.attempt(case, case.laid_out(x))


def _reaches(call: Callable[[], Any], kernel: str) -> bool:
    return any(isinstance(step, Report) and kernel in step.kernels for step in steps_of(call))


def _agree(result: Array, expected: Array, rtol: float) -> bool:
    return result.shape == expected.shape and np.allclose(result, expected, rtol, 0, equal_nan=True)


def run_trials() -> Iterator[tuple[str, dict[str, bool]]]:
    """Each kernel's name, and for each trial that reached it, whether the result was right."""
    trials = [
        (f"{trial.name} of {dtype}", list(_attempts(trial, dtype)), trial.rtol)
        for trial in TRIALS
        for dtype in trial.dtypes
    ]
    for kernel in KERNELS:
        outcomes = {}
        with switched(family=kernel if kernel in _FAMILIES else ""):
            for name, attempts, rtol in trials:
                for call, expected in attempts:
                    if _reaches(call, kernel):
                        outcomes[name] = _agree(call(), expected, rtol)
                        break
        yield kernel, outcomes
