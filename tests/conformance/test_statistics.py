"""The statistics against NumPy, SciPy, scikit-image, Bottleneck, OpenCV, xarray and GDAL."""

from functools import partial

import bottleneck
import cv2
import numpy as np
import pytest
import rasterio
import tinybrain
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.enums import Resampling
from scipy import ndimage, stats
from skimage.measure import block_reduce

import fracpool as fp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Dataset has no geo")


def with_gaps(rng, shape):
    return np.where(rng.random(shape) < 0.3, np.nan, rng.standard_normal(shape))


@pytest.mark.parametrize("size", [(2, 2), (7, 5), (30, 40)])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (fp.median_pool, np.nanmedian),
        (partial(fp.std_pool, ddof=1), partial(np.nanstd, ddof=1)),
        (partial(fp.quantile_pool, q=0.3), partial(np.nanquantile, q=0.3)),
        (fp.count_pool, lambda x, axis: np.sum(~np.isnan(x), axis)),
    ],
)
def test_block_reduce(ours, theirs, size, rng):
    x = with_gaps(rng, (61, 123))
    result = ours(x, ksize=size, ceil_mode=True, skip_nan=True)
    assert_allclose(result, block_reduce(x, size, theirs, cval=np.nan), 1e-12, 1e-15)


@pytest.mark.parametrize("size", [2, 4, 20])
def test_scipy_mode(size, rng):
    x = rng.integers(0, 12, (3 * size, 80 * size), "u1")
    blocks = x.reshape(3, size, 80, size).swapaxes(1, 2).reshape(3, 80, -1)
    assert_array_equal(fp.mode_pool(x, size), stats.mode(blocks, -1).mode)


@pytest.mark.parametrize("mode", ["reflect", "mirror", "nearest", "wrap", ("wrap", "nearest")])
@pytest.mark.parametrize(("shape", "size"), [((190, 201), (3, 4)), ((9, 11), (8, 13))])
def test_scipy_filters(shape, size, mode, rng):
    x, window = rng.standard_normal(shape), (size, 1, "SAME_LOWER")
    assert_array_equal(
        fp.max_pool(x, *window, boundary=mode), ndimage.maximum_filter(x, size, mode=mode)
    )
    assert_array_equal(
        fp.min_pool(x, *window, boundary=mode), ndimage.minimum_filter(x, size, mode=mode)
    )
    smooth = ndimage.uniform_filter(x, size, mode=mode)
    assert_allclose(fp.avg_pool(x, *window, boundary=mode), smooth, atol=1e-14)
    if isinstance(mode, str):
        middle = fp.quantile_pool(x, 0.5, *window, boundary=mode, method="higher")
        assert_array_equal(middle, ndimage.median_filter(x, size, mode=mode))


@pytest.mark.parametrize("size", [5, 300])
@pytest.mark.parametrize("name", ["mean", "std", "median", "max", "sum"])
def test_bottleneck(name, size, rng):
    x, pool = with_gaps(rng, (3, 2000)), getattr(fp, f"{name.replace('mean', 'avg')}_pool")
    result = pool(x, size, 1, [(size - 1, 0)], axis=1, skip_nan=True, min_count=3)
    assert_allclose(result, getattr(bottleneck, f"move_{name}")(x, size, 3, axis=1), 1e-9, 1e-12)


@pytest.mark.parametrize(("dtype", "size"), [("u2", 3), ("u1", 5), ("u1", 15)])
def test_opencv_median(dtype, size, rng):
    x = rng.integers(0, np.iinfo(dtype).max + 1, (150, 170, 3), dtype)
    result = fp.median_pool(x, size, 1, "SAME", axis=(0, 1), boundary="nearest", dtype=dtype)
    assert_array_equal(result, cv2.medianBlur(x, size))


@pytest.mark.parametrize("size", [(41, 54), (200, 333), (100, 100), (1, 399)])
def test_opencv_area(size, rng):
    x = rng.integers(0, 256, (300, 400, 3), "u1")
    for image, most in ((x, 1), (x.astype("f4"), 0.3)):  # OpenCV drops slivers under 1e-3
        expected = cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA)
        result = fp.area_pool(image, size, axis=(0, 1), dtype=image.dtype)
        assert_allclose(result.astype(float), expected, atol=most)
        assert abs(result.astype(float) - expected).mean() < 0.01


def test_tinybrain_agrees_but_on_ties(rng):
    x = rng.integers(1, 4, (8, 10, 12), "u4")
    theirs, ours = (
        tinybrain.downsample_segmentation(x.T, (2, 2, 2))[0].T,
        fp.mode_pool(x, 2, axis=(0, 1, 2)),
    )
    blocks = x.reshape(4, 2, 5, 2, 6, 2)
    votes = [(blocks == y[:, None, :, None, :, None]).sum((1, 3, 5)) for y in (ours, theirs)]
    assert_array_equal(*votes)


@pytest.mark.parametrize("name", ["mean", "median", "var", "std", "max", "count"])
def test_xarray(name, rng):
    coords = {"y": np.linspace(-80, 80, 9), "x": np.arange(14.0)}
    x = xr.DataArray(with_gaps(rng, (2, 9, 14)), coords, ("t", "y", "x"), "rain", {"units": "mm"})
    pool = partial(getattr(fp, f"{name.replace('mean', 'avg')}_pool"), skip_nan=True)
    for given in (x, x.chunk(x=5)):
        coarse = getattr(x.coarsen(y=2, x=3, boundary="trim"), name)()
        xr.testing.assert_allclose(pool(given, {"y": 2, "x": 3}), coarse)
    if name != "count":
        rolling = getattr(x.rolling(x=4, center=True, min_periods=2), name)()
        assert_allclose(pool(x, {"x": 4}, 1, "SAME_LOWER", min_count=2), rolling, atol=1e-12)


def overview(x, shape, resampling, nodata=None):
    height, width = x.shape
    profile = {"driver": "GTiff", "count": 1, "dtype": x.dtype, "nodata": nodata}
    with rasterio.MemoryFile() as file:
        with file.open(height=height, width=width, **profile) as raster:
            raster.write(x, 1)
        with file.open() as raster:
            return raster.read(1, out_shape=shape, resampling=resampling)


@pytest.mark.parametrize("nodata", [None, 0])
@pytest.mark.parametrize("factor", [2, 4])
def test_gdal_mode(factor, nodata, rng):
    x = rng.integers(0, 5, (64, 96), "u1")
    result = fp.mode_pool(x, factor, ties="first", nodata=nodata)
    assert_array_equal(result, overview(x, result.shape, Resampling.mode, nodata))


@pytest.mark.parametrize("shape", [(32, 48), (25, 41)])
def test_gdal_average(shape, rng):
    x = np.where(rng.random((64, 96)) < 0.4, -9999, rng.random((64, 96)) * 100).astype("f4")
    assert_allclose(
        fp.area_pool(x, shape, nodata=-9999), overview(x, shape, Resampling.average, -9999), 1e-5
    )


def test_gdal_too_keeps_an_average_from_nodata():
    x = np.int16([[-1, 1, 3, 5], [1, -1, 3, 5]])
    assert_array_equal(
        fp.avg_pool(x, 2, nodata=0, dtype="i2"), overview(x, (1, 2), Resampling.average, 0)
    )
