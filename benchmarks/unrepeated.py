"""Time the calls that programs make: new cells, new shapes, views, awkward values, tensors.

Each row is the baseline's time over fracpool's, beside the least that it should be.
"""

import functools
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from workers import median_time

import fracpool as fp

Call = Callable[[], Any]
Row = tuple[str, Call, Call, float]  # its name, ours, the baseline, and the least ratio
ROUNDS = 7
# The arrays of one timed call in a row of new shapes.
BATCH = 40

_rng = np.random.default_rng(0)


def data(*shape: int, dtype: str = "float32") -> Any:
    if dtype.startswith("float"):
        return _rng.standard_normal(shape, np.float32).astype(dtype, copy=False)
    return _rng.integers(0, 256, shape).astype(dtype)


def _seconds(ours: Call, baseline: Call) -> tuple[float, float]:
    def turn(call: Call) -> float:
        time.sleep(0.02)  # the other side's threads stop spinning
        return median_time(call)

    first, second = zip(*[(turn(ours), turn(baseline)) for _ in range(ROUNDS)], strict=True)
    return min(first), min(second)


def new_cells() -> Iterator[Row]:
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import tensorflow as tf

    def ours(x: Any, steps: bool) -> None:
        y, *cells = fp.fractional_avg_pool(x, 1.414, overlapping=True)
        if steps:
            fp.fractional_avg_pool_grad(x.shape, y, *cells, overlapping=True)

    def theirs(x: Any, shape: Any, steps: bool) -> None:
        ratios, ops = [1, 1.414, 1.414, 1], tf.raw_ops
        y, rows, columns = ops.FractionalAvgPool(value=x, pooling_ratio=ratios, overlapping=True)
        cells = {"row_pooling_sequence": rows, "col_pooling_sequence": columns}
        if steps:
            ops.FractionalAvgPoolGrad(
                orig_input_tensor_shape=shape, out_backprop=y, overlapping=True, **cells
            )

    for shape, steps in itertools.product([(1, 28, 28, 16), (32, 12, 12, 64)], (False, True)):
        x, sizes = data(*shape), "x".join(map(str, shape))
        yield (
            f"New cells on {sizes}{', with the gradient' * steps}; TensorFlow",
            functools.partial(ours, x, steps),
            functools.partial(theirs, tf.constant(x), tf.constant(shape, tf.int64), steps),
            2.5,
        )


def _on_new_shapes(pool: Callable[[Any], Any], sides: range, channels: int, dtype: str) -> Call:
    """No shape comes again before thousands of others have."""
    flat, pairs = (
        data(sides.stop**2 * channels, dtype=dtype),
        list(itertools.product(sides, sides)),
    )
    chosen = (pairs[i] for i in np.random.default_rng(1).permutation(len(pairs))[:30_000])
    arrays = itertools.cycle([flat[: h * w * channels].reshape(h, w, channels) for h, w in chosen])
    return lambda: sum(pool(x) is None for x in itertools.islice(arrays, BATCH))


def new_shapes() -> Iterator[Row]:
    import cv2
    import torch

    def shrink(k: int, x: Any) -> Any:
        return fp.avg_pool(x, k, data_format="HWC", dtype=x.dtype)

    def resize(k: int, x: Any) -> Any:
        h, w = len(x) // k, x.shape[1] // k
        return cv2.resize(x[: h * k, : w * k], (w, h), interpolation=cv2.INTER_AREA)

    for name, k, images, least in (
        ("Halve uint8 RGB of 120 to 700 pixels", 2, (range(120, 700), 3, "uint8"), 1),
        ("Shrink grey float32 of 60 to 400 pixels by 3", 3, (range(60, 400), 1, "float32"), 1.5),
    ):
        ours, theirs = (_on_new_shapes(functools.partial(f, k), *images) for f in (shrink, resize))
        yield f"{name}; OpenCV", ours, theirs, least
    maps, max_pool2d = (range(20, 200), 32, "float32"), torch.nn.functional.max_pool2d
    yield (
        "3x3 max at stride 2, 32 channels of 20 to 200 pixels; PyTorch",
        _on_new_shapes(lambda x: fp.max_pool(x[None], 3, 2, 1), *maps),
        _on_new_shapes(
            lambda x: max_pool2d(torch.from_numpy(x)[None].movedim(3, 1), 3, 2, 1), *maps
        ),
        2.5,
    )


def views() -> Iterator[Row]:
    photo, raster = data(2400, 3200, 4, dtype="uint8"), data(3000, 4000, 1)
    colours = np.ascontiguousarray(photo[..., :3])
    for name, view, least in (
        ("A crop of a photo", photo[200:2200, 100:2900], 0.7),
        ("A narrow crop of a raster", raster[:, 1000:3000], 0.7),
        ("A raster upside down", raster[::-1], 0.7),
        ("A big-endian raster", raster.astype(">f4"), 0.6),
        ("BGR as RGB", colours[..., ::-1], 0.5),
        ("RGB of RGBA", photo[..., :3], 0.5),
    ):
        dtype = view.dtype.newbyteorder("=")
        halve = functools.partial(fp.avg_pool, ksize=2, data_format="HWC", dtype=dtype)
        clean = np.ascontiguousarray(view, dtype)
        yield (
            f"{name}; a clean copy",
            functools.partial(halve, view),
            functools.partial(halve, clean),
            least,
        )


def values() -> Iterator[Row]:
    for layout, shape, window in (
        ("NCHW", (8, 64, 56, 56), (3, 2, 1)),
        ("NHWC", (8, 56, 56, 64), (5, 1, 2)),
    ):
        x, pool = data(*shape), functools.partial(fp.max_pool, data_format=layout)
        holed = x.copy()
        holed.flat[::400_000] = np.nan
        for name, awkward, least in (("x * (x > 0)", x * (x > 0), 0.6), ("A few NaN", holed, 0.7)):
            calls = (functools.partial(pool, array, *window) for array in (awkward, x))
            yield (
                f"{name}, {window[0]}x{window[0]} max {layout}; noise",
                next(calls),
                next(calls),
                least,
            )
    pool, x = functools.partial(fp.max_pool, ksize=9, strides=1), data(600, 600)
    calls = [functools.partial(pool, array) for array in (np.round(x / 6), x)]
    yield "A heat map rounded to -0.0 and 0.0, 9x9 max; noise", *calls, 0.6
    pool, x = functools.partial(fp.max_pool, ksize=2, strides=1), data(10**6, 6, dtype="uint8")
    calls = [functools.partial(pool, array) for array in (x, x.reshape(2000, -1))]
    yield "A million rows of 6 bytes, 2x2 max; long rows", *calls, 0.3


def small_tensors() -> Iterator[Row]:
    import torch

    for name, shape, size, last in (
        ("max_pool2d", (1, 16, 10, 10), 2, False),
        ("adaptive_avg_pool2d", (1, 512, 7, 7), 1, False),
        ("avg_pool2d", (1, 32, 14, 14), 2, True),
    ):
        x, modules = torch.from_numpy(data(*shape)), (fp.compat.torch, torch.nn.functional)
        x = x.contiguous(memory_format=torch.channels_last) if last else x
        ours, theirs = (functools.partial(getattr(module, name), x, size) for module in modules)
        sizes = "x".join(map(str, shape)) + ", channels last" * last
        yield f"`{name}` on {sizes}; PyTorch", ours, theirs, 1


def training_steps() -> Iterator[Row]:
    import torch

    def step(pool: Callable[[Any], Any], x: Any, grad: Any) -> Any:
        return torch.autograd.grad(pool(x), x, grad)

    steps: list[tuple[str, tuple[int, ...], dict[str, Any], bool, float]] = [
        ("adaptive_avg_pool2d", (8, 512, 7, 7), {"output_size": 1}, False, 1.5),
        ("max_pool2d", (64, 6, 28, 28), {"kernel_size": 2}, False, 6),
        ("max_pool2d", (8, 64, 112, 112), {"kernel_size": 3, "stride": 2, "padding": 1}, True, 2.2),
        ("fractional_max_pool2d", (32,) * 4, {"kernel_size": 2, "output_size": 22}, False, 6),
    ]
    for name, shape, options, last, least in steps:
        x, modules = torch.from_numpy(data(*shape)), (fp.compat.torch, torch.nn.functional)
        x = (x.contiguous(memory_format=torch.channels_last) if last else x).requires_grad_()
        pools = [functools.partial(getattr(module, name), **options) for module in modules]
        ours, theirs = (functools.partial(step, pool, x, pool(x).detach()) for pool in pools)
        sizes = "x".join(map(str, shape)) + ", channels last" * last
        yield f"`{name}` and its gradient on {sizes}; PyTorch", ours, theirs, least


def report(rows: Iterable[Row], heading: bool = True, calls: int = 1) -> int:
    """Print a table, and return whether a row misses. Each timed call makes so many `calls`."""
    if heading:
        print("| Call; baseline | fracpool, us | Baseline, us | Ratio | Least |")
        print("| --- | ---: | ---: | ---: | ---: |")
    missed = False
    for name, ours, baseline, least in rows:
        mine, theirs = (1e6 * seconds / calls for seconds in _seconds(ours, baseline))
        misses = theirs / mine < least
        figures = f"{mine:,.1f} | {theirs:,.1f} | {theirs / mine:.2f}"
        print(f"| {name} | {figures} | {least}{' (missed)' * misses} |", flush=True)
        missed |= misses
    return int(missed)


def main() -> int:
    kinds = views, values, small_tensors, training_steps, new_shapes, new_cells
    return max(report(rows(), rows is views, BATCH if rows is new_shapes else 1) for rows in kinds)


if __name__ == "__main__":
    sys.exit(main())
