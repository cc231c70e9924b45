"""Plot the time of a median filter against its window, for each dtype and beside the rivals.

python benchmarks/medians.py PICTURE.png

It fails if fracpool's time more than quadruples from one size to the next.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import bottleneck
import cv2
import numpy as np
import polars
from matplotlib.figure import Figure
from scipy import ndimage
from skimage import data
from workers import median_time

import fracpool as fp

SIDES = [3, 5, 7, 9, 11, 13, 15, 21, 31, 45, 65, 101, 151, 201, 301]
# Sorting networks end at 63 taps.
LENGTHS = [3, 5, 7, 11, 15, 21, 31, 45, 63, 65, 101, 301, 1001, 5001, 50_001]
LARGEST_STEP = 4
Curve = tuple[str, Callable[[int], Any], list[int]]


def images() -> Iterator[Curve]:
    photo = np.tile(data.camera(), (2, 2))
    fine = photo + np.random.default_rng(0).random(photo.shape)
    options: dict[str, Any] = {"strides": 1, "padding": "SAME", "boundary": "nearest"}
    for x in (photo, (fine * 256).astype("u2"), fine.astype("f4"), fine):
        yield f"fracpool, {x.dtype}", partial(fp.median_pool, x, dtype=x.dtype, **options), SIDES
    yield "OpenCV, uint8", partial(cv2.medianBlur, photo), SIDES[:-1]
    yield "SciPy, float64", partial(ndimage.median_filter, fine), SIDES[:3]


def series() -> Iterator[Curve]:
    walk = np.random.default_rng(0).standard_normal(1 << 20).cumsum()
    for x in (walk.astype("i2"), walk.astype("f4"), walk):
        yield f"fracpool, {x.dtype}", partial(fp.median_pool, x, strides=1, dtype=x.dtype), LENGTHS
    yield "polars, float64", polars.Series(walk).rolling_median, LENGTHS
    yield "Bottleneck, float64", partial(bottleneck.move_median, walk), LENGTHS


def milliseconds(call: Callable[[], Any]) -> float:
    call()
    return 1e3 * median_time(call, 0.1)


def main() -> int:
    figure, steps = Figure((10, 4), layout="constrained"), []
    panels = {"A 1024x1024 photograph": images(), "A random walk of 2^20 steps": series()}
    for axes, (title, curves) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name, median, sizes in curves:
            times = np.array([milliseconds(partial(median, size)) for size in sizes])
            if is_ours := name.startswith("fracpool"):
                steps.append((times[1:] / times[:-1]).max())
            axes.loglog(sizes, times, ".-" if is_ours else ".:", label=name)
            print(name, *(f"{size}:{time:.3g}" for size, time in zip(sizes, times, strict=True)))
        axes.set(title=title, xlabel="The window's side", ylabel="ms")
        axes.legend(fontsize="small")
    figure.savefig(sys.argv[1], dpi=90)
    print(f"The largest step is {max(steps):.1f}x.")
    return int(max(steps) > LARGEST_STEP)


if __name__ == "__main__":
    sys.exit(main())
