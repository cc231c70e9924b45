"""Every statistic over footprints, output sizes and cells, with a constant, and several `q`."""

from functools import partial

import dask.array as da
import numpy as np
import pytest
import reference
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from planned import all_kernels_of

import fracpool as fp

RING = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]])
STATISTICS = [
    (fp.max_pool, max),
    (fp.min_pool, min),
    (fp.avg_pool, reference.exact_mean),
    (fp.sum_pool, sum),
    (partial(fp.lp_pool, p=1), lambda taps: sum(map(abs, taps))),
    (fp.count_pool, len),
    (fp.var_pool, reference.variance),
    (fp.std_pool, lambda taps: reference.variance(taps) ** 0.5),
    (fp.median_pool, reference.quantile),
    (partial(fp.quantile_pool, q=0.2), partial(reference.quantile, q=0.2)),
    (fp.mode_pool, reference.mode),
]
each_statistic = pytest.mark.parametrize(("function", "exact"), STATISTICS)


@pytest.fixture
def x(rng):
    return np.where(rng.random((23, 37)) < 0.2, np.nan, rng.integers(-5, 6, (23, 37)))


def floats(exact):
    return np.where(np.equal(exact, None), np.nan, exact).astype(float)


@each_statistic
def test_output_sizes_and_cells(function, exact, x):
    cells = [[0, 1, 9, 23], [0, 20, 22, 37]]
    kinds = [
        ({"output_size": (5, 7)}, [reference.adaptive_axis(23, 5), reference.adaptive_axis(37, 7)]),
        ({"sequences": cells}, [reference.fractional_axis(c[-1], c, False) for c in cells]),
    ]
    for windows, axes in kinds:
        expected = reference.statistic(x, x == x, dict(enumerate(axes)), exact, exact is not len)
        for given in (x, da.from_array(x, (8, 11))):
            assert_allclose(function(given, skip_nan=True, **windows), floats(expected), 1e-13)


@each_statistic
@pytest.mark.parametrize("shape", [np.ones((3, 3)), RING], ids=["box", "ring"])
def test_a_constant_fills_the_padding_across_chunks(function, exact, shape, x):
    windows = reference.under_footprint(x, x == x, shape, 1, 1, 1, "constant", 3)
    expected = floats(reference.of_each(windows, exact, exact is not len))
    options = {"footprint": shape, "padding": "SAME", "boundary": "constant", "cval": 3}
    assert_allclose(function(x, skip_nan=True, **options), expected, 1e-13, 1e-13)
    lazy = function(da.from_array(x, (8, 11)), skip_nan=True, **options)
    assert_allclose(lazy.compute(), expected, 1e-13, 1e-13)


def test_a_full_footprint_takes_the_kernels_of_a_box(x):
    full = all_kernels_of(fp.max_pool, x, footprint=np.ones((3, 5)))
    assert full == all_kernels_of(fp.max_pool, x, (3, 5), 1) and "chords" not in full


@pytest.mark.parametrize("skip_nan", [False, True])
def test_padding_may_count_under_a_footprint(skip_nan, x):
    x = x if skip_nan else np.nan_to_num(x)
    windows = reference.under_footprint(x, x == x, RING, 1, 1, 1, "constant", 0)
    means = fp.avg_pool(x, footprint=RING, padding=1, divisor="INCLUDE_PADDING", skip_nan=skip_nan)
    assert_allclose(means, floats(reference.of_each(windows, reference.exact_mean)), 1e-13)


def test_windows_by_name(x):
    named = xr.DataArray(x, {"y": np.arange(23.0), "x": np.arange(37.0)}, ("y", "x"))
    wedge = np.tri(3, 5)
    result = fp.max_pool(named, footprint=xr.DataArray(wedge.T, dims=("x", "y")), padding="SAME")
    xr.testing.assert_equal(
        result, named.copy(data=fp.max_pool(x, footprint=wedge, padding="SAME"))
    )
    months = fp.median_pool(named, sequences={"x": [0, 30, 37]})
    assert_array_equal(months, fp.median_pool(x, sequences=[[0, 30, 37]], axis=1))
    assert_array_equal(months.x, [14.5, 33])
    assert_array_equal(
        fp.var_pool(named, output_size={"y": 4}), fp.var_pool(x, output_size=4, axis=0)
    )


@pytest.mark.parametrize(
    "windows", [{"ksize": 4}, {"ksize": 15, "strides": 1}, {"footprint": RING}, {"output_size": 3}]
)
def test_several_quantiles(windows, x):
    shares, masked = [0.9, 0, 0.25], np.ma.masked_invalid(x)
    expected = np.stack([fp.quantile_pool(x, q, skip_nan=True, **windows) for q in shares])
    for given in (x, da.from_array(x, 16)):
        assert_array_equal(fp.quantile_pool(given, shares, skip_nan=True, **windows), expected)
    assert_array_equal(fp.quantile_pool(masked, shares, **windows).filled(np.nan), expected)
    out = np.zeros(expected.shape[::-1]).T
    assert fp.quantile_pool(x, shares, skip_nan=True, out=out, **windows) is out
    assert_array_equal(out, expected)


def test_several_quantiles_by_name(x):
    named = xr.DataArray(x, dims=("y", "x"))
    expected = named.quantile([0.1, 0.5], "x")
    result = fp.quantile_pool(named, [0.1, 0.5], {"x": 37}, skip_nan=True)
    xr.testing.assert_allclose(result.squeeze("x"), expected)


def test_a_min_count_of_zero():
    x, options = [np.nan, np.nan, 3, 4], {"skip_nan": True, "min_count": 0}
    assert_array_equal(fp.sum_pool(x, 2, **options), [0, 7])
    assert_array_equal(fp.lp_pool(x, p=2, ksize=2, **options), [0, 5])
    assert_array_equal(fp.avg_pool(x, 2, **options), [np.nan, 3.5])
    sums = fp.sum_pool(np.float32([0, 0, 1, -1]), 2, nodata=0, min_count=0)
    assert sums[0] == 0 != sums[1]


def test_a_constant_beside_durations():
    spans = xr.DataArray(np.array([10, 20, 30, 40, 50], "m8[s]"), dims="x")
    means = fp.avg_pool(spans, {"x": 3}, 1, "SAME", boundary="constant")
    assert_array_equal(means, np.array([10, 20, 30, 40, 30], "m8[s]"))


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "ksize"),
        ({"footprint": np.zeros((3, 3))}, "footprint"),
        ({"footprint": np.ones((0, 3))}, "footprint"),
        ({"footprint": [1, 0, 1]}, "footprint"),
        ({"footprint": np.eye(10)}, "footprint"),
        ({"footprint": RING * 2}, "footprint"),
        ({"footprint": np.broadcast_to(True, (10**6, 10**6))}, "footprint"),
        ({"footprint": RING, "dilation": 10**5, "padding": "SAME"}, "footprint"),
        ({"footprint": RING, "return_indices": True}, "footprint"),
        ({"footprint": RING, "ksize": 3}, "ksize and footprint"),
        ({"output_size": 2, "sequences": [[0, 9], [0, 9]]}, "output_size and sequences"),
        ({"output_size": 2, "strides": 2}, "strides"),
        ({"ksize": 3, "padding": 1, "boundary": "constant", "cval": -1}, "cval"),
    ],
)
def test_errors_name_the_argument(options, name):
    with pytest.raises((ValueError, TypeError), match=name):
        fp.max_pool(np.zeros((9, 9), "u1"), **options)
