"""Time the window statistics beside the libraries that people use for them.

python benchmarks/window_statistics.py [REGEX]

Each row is the rival's time over fracpool's, beside the least that it should be.
"""

import re
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import bottleneck
import cv2
import numpy as np
import polars
import tinybrain
import xarray as xr
from scipy import ndimage, stats
from skimage import data as pictures
from skimage import morphology
from skimage.filters import rank
from skimage.measure import block_reduce
from unrepeated import Row, data, report

import fracpool as fp

SIDE = 1680  # every block size divides it


def modes() -> Iterator[Row]:
    def tinybrain_mode(x: Any, factors: tuple[int, ...]) -> Any:
        return tinybrain.downsample_segmentation(x.T, factors[::-1])

    def scipy_mode(x: Any, k: int) -> Any:
        blocks = x.reshape(len(x) // k, k, -1, k).swapaxes(1, 2)
        return stats.mode(blocks.reshape(*blocks.shape[:2], -1), -1)

    for dtype, factors in (("uint32", (2, 2, 2)), ("uint64", (2, 2, 2)), ("uint8", (2, 2, 2))):
        x = data(16, 80, 64, dtype=dtype).repeat(3, 0).repeat(5, 1).repeat(7, 2)
        ours = partial(fp.mode_pool, x, factors, axis=(0, 1, 2))
        yield (
            f"2x2x2 mode of {dtype} labels; tinybrain",
            ours,
            partial(tinybrain_mode, x, factors),
            3,
        )
    for dtype, k in (("uint8", 4), ("uint16", 3), ("uint8", 8), ("int32", 10)):
        x = data(SIDE // 2, SIDE // 2, dtype=dtype) % 12
        yield (
            f"{k}x{k} mode of {dtype}; SciPy",
            partial(fp.mode_pool, x, k),
            partial(scipy_mode, x, k),
            30,
        )


def blocks() -> Iterator[Row]:
    for name, dtype, k, least in (
        ("median", "float32", 2, 60),
        ("median", "uint16", 3, 30),
        ("median", "float64", 4, 30),
        ("median", "float32", 16, 5),
        ("nanmedian", "float32", 8, 15),
        ("nanmedian", "float64", 10, 5),
        ("std", "float32", 4, 30),
        ("std", "uint16", 5, 15),
        ("var", "float64", 2, 30),
    ):
        x, skips = data(SIDE, SIDE, dtype=dtype), name.startswith("nan")
        x = np.where(x > 1.5, np.nan, x) if skips else x
        ours = partial(getattr(fp, f"{name.removeprefix('nan')}_pool"), x, k, skip_nan=skips)
        theirs = partial(block_reduce, x, k, getattr(np, name))
        yield f"{k}x{k} {name} of {dtype}; scikit-image", ours, theirs, least


def filters() -> Iterator[Row]:
    def median(x: Any, k: int, boundary: str) -> Any:
        return fp.median_pool(x, k, 1, "SAME", boundary=boundary, dtype=x.dtype)

    for dtype, k in (
        ("uint16", 3),
        ("uint8", 3),
        ("float32", 3),
        ("uint16", 5),
        ("uint8", 9),
        ("uint8", 25),
    ):
        x = data(SIDE, SIDE, dtype=dtype)
        ours, theirs = partial(median, x, k, "nearest"), partial(cv2.medianBlur, x, k)
        yield f"{k}x{k} median filter of {dtype}; OpenCV", ours, theirs, 1
    for dtype, k in (("float32", 11), ("float64", 7), ("uint16", 21)):
        x = data(400, 400, dtype=dtype)
        ours, theirs = partial(median, x, k, "reflect"), partial(ndimage.median_filter, x, k)
        yield f"{k}x{k} median filter of {dtype}; SciPy", ours, theirs, 5
    for k in (5, 9, 21):
        x = data(SIDE, SIDE)
        ours = partial(fp.avg_pool, x, k, 1, "SAME", boundary="mirror")
        yield f"{k}x{k} mirrored box of float32; OpenCV", ours, partial(cv2.blur, x, (k, k)), 2


def footprints() -> Iterator[Row]:
    def patched(function: Any, *arguments: Any) -> Any:
        with fp.compat.ndimage.patch():
            return function(*arguments)

    for dtype, radius, least in (("uint8", 3, 2), ("uint8", 15, 8), ("float32", 40, 15)):
        x, disc = data(1024, 1024, dtype=dtype), morphology.disk(radius)
        ours = partial(fp.max_pool, x, footprint=disc, padding="SAME")
        yield (
            f"Dilation of {dtype}, radius {radius}; OpenCV",
            ours,
            partial(cv2.dilate, x, disc),
            least,
        )
    x, disc = data(1024, 1024), morphology.disk(15)
    ours = partial(fp.avg_pool, x, footprint=disc, padding="SAME", boundary="mirror")
    theirs = partial(cv2.filter2D, x, -1, (disc / disc.sum()).astype("float32"))
    yield "Mean of float32, radius 15; OpenCV", ours, theirs, 3
    theirs = partial(morphology.white_tophat, data(1024, 1024, dtype="uint16"), morphology.disk(7))
    yield "Top-hat of uint16, radius 7, patched; scikit-image", partial(patched, theirs), theirs, 50


def long_filters() -> Iterator[Row]:
    photo = np.tile(pictures.camera(), (2, 2))
    noise = data(1024, 1024, dtype="uint8")
    images = {
        "uint8": photo,
        "uint16": photo * np.uint16(256) + noise,
        "float32": photo + noise / np.float32(256),
    }
    for dtype, k, least in (
        ("uint8", 101, 1.2),
        ("uint16", 21, 1),
        ("uint16", 101, 0.55),
        ("float32", 41, 0.45),
    ):
        ours = partial(fp.median_pool, images[dtype], k, 1, "SAME", boundary="nearest", dtype=dtype)
        yield (
            f"{k}x{k} median of a {dtype} photo; OpenCV on bytes",
            ours,
            partial(cv2.medianBlur, photo, k),
            least,
        )
    disc = morphology.disk(20)
    ours = partial(fp.median_pool, photo, footprint=disc, padding="SAME", dtype="uint8")
    yield "Median of uint8, radius 20; scikit-image", ours, partial(rank.median, photo, disc), 5
    volume = data(24, 64, 64, dtype="uint16")
    ours = partial(fp.median_pool, volume, 9, 1, "SAME", axis=(0, 1, 2), boundary="reflect")
    yield "9x9x9 median of uint16; SciPy", ours, partial(ndimage.median_filter, volume, 9), 30
    ours = partial(fp.mode_pool, photo // 16, 31, 1, "SAME")
    theirs = partial(rank.majority, photo // 16, np.ones((31, 31), "uint8"))
    yield "31x31 majority filter; scikit-image", ours, theirs, 5
    walk = data(2_000_000, dtype="float64").cumsum()
    for k, least in ((5001, 1.5), (50_001, 1.3)):
        theirs = partial(polars.Series(walk).rolling_median, k)
        yield (
            f"Moving median of {k:,} float64; polars",
            partial(fp.median_pool, walk, k, 1),
            theirs,
            least,
        )


def moving() -> Iterator[Row]:
    x = data(32, 50_000, dtype="float64")
    for name, k in (("std", 500), ("std", 20), ("mean", 1000), ("median", 21), ("median", 500)):
        pool = getattr(fp, f"{name.replace('mean', 'avg')}_pool")
        ours, theirs = partial(pool, x, k, 1, axis=1), getattr(bottleneck, f"move_{name}")
        yield f"Moving {name} of {k} float64; Bottleneck", ours, partial(theirs, x, k, axis=1), 1
    image = data(SIDE, SIDE)
    yield (
        "Global median of float32; NumPy",
        partial(fp.median_pool, image, SIDE),
        partial(np.median, image),
        1,
    )


def areas() -> Iterator[Row]:
    for dtype, channels, size, least in (
        ("uint8", 3, (277, 370), 4),
        ("uint8", 1, (700, 933), 4),
        ("uint16", 3, (1280, 1707), 4),
        ("float32", 1, (1533, 2044), 3),
    ):
        x = data(2100, 2800, channels, dtype=dtype)
        yield (
            f"Area of 2100x2800x{channels} {dtype} to {size[0]}x{size[1]}; OpenCV",
            partial(fp.area_pool, x, size, axis=(0, 1), dtype=dtype),
            partial(cv2.resize, x, size[::-1], interpolation=cv2.INTER_AREA),
            least,
        )


def named() -> Iterator[Row]:
    x = xr.DataArray(data(24, 360, 720), dims=("time", "lat", "lon"))
    for name, k in (("mean", 4), ("std", 3)):
        pool = getattr(fp, f"{name.replace('mean', 'avg')}_pool")
        ours = partial(pool, x, {"lat": k, "lon": k}, skip_nan=True)
        yield f"{k}x{k} {name} by name; xarray", ours, getattr(x.coarsen(lat=k, lon=k), name), 15


def main() -> int:
    warnings.simplefilter("ignore", RuntimeWarning)
    rows = (
        row
        for kind in (modes, blocks, filters, long_filters, footprints, moving, areas, named)
        for row in kind()
    )
    return report(row for row in rows if re.search("".join(sys.argv[1:]), row[0]))


if __name__ == "__main__":
    sys.exit(main())
