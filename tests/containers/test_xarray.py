"""Pooling by dimension names, against xarray's own coarsen and rolling."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from xarray.testing import assert_allclose, assert_identical

import fracpool as fp


@pytest.fixture
def ds(rng):
    air = rng.integers(0, 99, (7, 6, 9)).astype(float)
    air[rng.random(air.shape) < 0.1] = np.nan
    return xr.Dataset(
        {
            "air": (("time", "lat", "lon"), air, {"units": "K"}),
            "height": (("lon", "lat"), rng.integers(0, 99, (9, 6)).astype(float)),
            "zonal": ("lat", rng.integers(0, 99, 6).astype(float)),
            "source": ((), "model", {"version": 2}),
        },
        coords={
            "time": pd.date_range("2021-03-01", periods=7, unit="ns"),
            "lat": ("lat", np.linspace(-50, 50, 6, dtype="f4"), {"units": "degrees_north"}),
            "lon": np.arange(0, 360, 40),
            "area": (("lat", "lon"), rng.integers(1, 9, (6, 9))),
            "member": 3,
        },
        attrs={"title": "test"},
    )


def series(coordinate):
    return xr.DataArray(np.zeros(len(coordinate)), {"t": coordinate}, "t")


@pytest.mark.parametrize(("pool", "name"), [(fp.avg_pool, "mean"), (fp.max_pool, "max")])
@pytest.mark.parametrize("window", [{"lon": 2, "lat": 4}, {"time": 2}, {"lon": 4, "time": 3}])
@pytest.mark.parametrize("edge", ["trim", "pad"])
def test_coarsen(ds, pool, name, window, edge):
    for x in ds.drop_vars("source"), ds.air:
        expected = getattr(x.coarsen(window, boundary=edge), name)(keep_attrs=True)
        result = pool(x, window, skip_nan=True, ceil_mode=edge == "pad")
        assert_identical(result, expected)
        assert result.lat.dtype == np.float32


def test_rolling(ds):
    expected = ds.air.rolling(lon=3, time=5, center=True, min_periods=1).mean()
    result = fp.avg_pool(ds.air, {"lon": 3, "time": 5}, 1, "SAME", skip_nan=True)
    assert_allclose(result, expected)
    assert_identical(result.coords.to_dataset(), ds.air.coords.to_dataset())
    trailing = fp.avg_pool(ds.air.variable, {"lon": 4}, 1)
    assert_allclose(trailing, ds.air.rolling(lon=4).mean().variable[..., 3:])


def test_what_lacks_the_dimensions_passes_through(ds):
    ds = ds.assign_coords(band=("lat", list("abcdef"))).set_xindex("band")
    result = fp.max_pool(ds, {"time": 2})
    assert_identical(result.drop_dims("time"), ds.drop_dims("time"))
    assert list(result) == list(ds) and result.sel(band="b").lat == -30
    assert "band" in fp.max_pool(ds.air, {"time": 2}).xindexes


def test_options_by_name_with_defaults_for_the_rest(ds):
    named = {"strides": {"lat": 1}, "padding": {"lon": (2, 1)}, "dilation": {"lat": 2}}
    listed = {"strides": (3, 1), "padding": ((2, 1), 0), "dilation": (1, 2)}
    expected = fp.max_pool(ds.height.values, (3, 2), **listed)
    for options in named, listed:
        result = fp.max_pool(ds, {"lon": 3, "lat": 2}, **options)
        np.testing.assert_array_equal(result.height, expected)
        np.testing.assert_array_equal(
            result.zonal, np.maximum(ds.zonal[:4].data, ds.zonal[2:].data)
        )
        assert result.lon.values.tolist() == [0, 80, 200, 300]


def test_options_about_values_leave_the_coordinates_alone(ds):
    result = fp.avg_pool(ds.height, {"lon": 3}, divisor=1, nodata=40, dtype="float32")
    assert (result.lon.values.tolist(), result.lon.dtype) == ([40, 160, 280], np.float64)
    assert fp.lp_pool(ds.height, 2, {"lon": 3}).lon.values.tolist() == [40, 160, 280]


def test_a_lazy_object_stays_lazy(ds):
    def refuse(*_, **__):
        raise AssertionError("computed")

    ds = ds.assign_coords(seen=ds.time.variable + np.timedelta64(1, "h"))
    ds = ds.assign_coords(label=("lon", list("abcdefghi")))
    with dask.config.set(scheduler=refuse):
        lazy = fp.avg_pool(ds.chunk(lon=4, time=3), {"lon": 2, "time": 2}, skip_nan=True)
    assert all(isinstance(lazy[name].data, da.Array) for name in ("air", "area", "seen", "label"))
    assert_identical(lazy.compute(), fp.avg_pool(ds, {"lon": 2, "time": 2}, skip_nan=True))


TIMES = {
    # Early in a year, where xarray's floats still hold a fraction of a nanosecond.
    "odd nanoseconds": np.datetime64("2021-01-02", "ns") + np.arange(12) ** 2 * 1_000_000_007,
    "seconds": np.datetime64("2021-03-01", "s") + np.arange(12),
    "NaT": np.array(["NaT"] * 4 + ["1969-12-31", "1970-01-04"], "M8[ns]"),
    "durations": np.arange(12).astype("m8[h]").astype("m8[ns]"),
    "noleap": xr.date_range("2000-02-20", periods=12, calendar="noleap"),
    "360_day": xr.date_range("0001-01-01", periods=12, freq="MS", calendar="360_day"),
}


@pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)
@pytest.mark.parametrize("size", [2, 3])
def test_times_are_those_of_coarsen(times, size):
    result, expected = fp.max_pool(series(times), {"t": size}), series(times).coarsen(t=size).max()
    assert_identical(result, expected)
    assert result.t.dtype == expected.t.dtype


def test_nanoseconds_survive_five_centuries():
    times = np.array(["1700-01-01"] * 2 + ["2200-01-01"] * 2, "M8[ns]") + np.array([0, 2, 0, 2])
    np.testing.assert_array_equal(fp.max_pool(series(times), {"t": 2}).t, times[::2] + 1)


def test_a_time_zone_is_kept():
    times = pd.date_range("2021-03-27", periods=6, freq="12h", tz="Europe/Paris")
    assert fp.max_pool(series(times), {"t": 3}).indexes["t"].equals(times[1::3])


def test_dates_as_data_are_averaged_but_not_summed(ds):
    ds = ds.assign(ends=ds.time.variable.to_base_variable())
    result = fp.avg_pool(ds, {"time": 2})
    np.testing.assert_array_equal(result.ends, result.time)
    with pytest.raises(TypeError, match=r"datetime64.*variable 'ends'"):
        fp.sum_pool(ds, {"time": 2})


def test_labels_are_taken_from_the_middle():
    x = series(list("abcdef"))
    assert fp.max_pool(x, {"t": 3}).t.values.tolist() == ["b", "e"]
    assert "".join(fp.max_pool(x, {"t": 2}, 2, 2).t.values) == "aacef"
    stacked = xr.DataArray(np.ones((2, 2)), {"a": ["p", "q"], "b": [1, 2]}).stack(t=("a", "b"))
    result = fp.max_pool(stacked, {"t": 2})
    assert (result.a.values.tolist(), result.b.values.tolist()) == (["p", "q"], [1.5, 1.5])


def test_a_window_of_padding_lies_nowhere():
    for coordinate in [4, 6], TIMES["seconds"][:2], TIMES["noleap"][:2]:
        result = fp.max_pool(series(coordinate), {"t": 2}, 2, 2)
        assert result.t.isnull().values.tolist() == [True, False, True]


@pytest.mark.parametrize("boundary", ["wrap", "reflect", {"lon": "wrap", "time": "nearest"}])
def test_centred_windows_with_a_boundary_keep_the_grid(ds, boundary):
    x = ds.air.drop_vars("area").assign_coords(lon=np.arange(9) * 0.1, name=("lon", [*"abcdefghi"]))
    result = fp.max_pool(x, {"lon": 3, "time": 5}, 1, "SAME", boundary=boundary)
    assert_identical(result.coords.to_dataset(), x.coords.to_dataset())


def test_a_window_that_wraps_lies_at_the_seam(ds):
    window = {"lon": 2, "lat": 2}, 2, 1
    result = fp.max_pool(ds, *window, boundary={"lon": "wrap"})
    assert result.lon.values.tolist() == [-20, 60, 140, 220, 300]
    assert result.lat.values.tolist() == [-50, -20, 20, 50]
    assert result.height[0, 0] == ds.height[[-1, 0], 0].max()
    assert result.zonal[0] == ds.zonal[0]


def test_a_given_size(ds):
    pool, average = fp.adaptive_max_pool, fp.adaptive_avg_pool
    result = pool(ds, {"lat": 4, "lon": 2})
    np.testing.assert_array_equal(result.height, pool(ds.height.values, (2, 4)))
    np.testing.assert_allclose(result.lon, average(ds.lon.values, 2))
    np.testing.assert_allclose(result.area, average(ds.area.values, (4, 2)))


def test_areas_lie_at_their_centres(ds):
    result = fp.area_pool(ds.assign_coords(slope=ds.lat * 3.0 + ds.lon), {"lat": 4, "lon": 2})
    np.testing.assert_array_equal(result.height, fp.area_pool(ds.height.values, (2, 4)))
    assert result.lon.values.tolist() == [70, 250]
    assert (result.lat.values.tolist(), result.lat.dtype) == ([-45, -15, 15, 45], np.float32)
    np.testing.assert_allclose(result.slope, result.lat * 3 + result.lon)


@pytest.mark.parametrize("size", [{"pooling_ratio": 1.5}, {"output_size": 4}])
def test_all_variables_get_the_same_cells(size):
    lon, lat = xr.DataArray(np.arange(90.0), dims="lon"), xr.DataArray(np.arange(61.0), dims="lat")
    ds = xr.Dataset({"both": lat * 0 + lon, "x": lon, "y": lat}, {"lon": lon, "lat": lat})
    named = {name: {"lon": value, "lat": value} for name, value in size.items()}
    result, columns, rows = fp.fractional_max_pool(ds, **named)
    for values in result.both[0], result.x:
        np.testing.assert_array_equal(values, columns[1:] - 1)
    np.testing.assert_array_equal(result.y, rows[1:] - 1)
    np.testing.assert_array_equal(result.lon, (columns[:-1] + columns[1:] - 1) / 2)
    seeded = fp.fractional_avg_pool(ds.both, **named, seed=3, overlapping=True)[0]
    plain = fp.fractional_avg_pool(ds.both.values, **size, axis=(1, 0), seed=3, overlapping=True)
    np.testing.assert_array_equal(seeded, plain[0])
    np.testing.assert_array_equal(seeded.lon, seeded[0])


def test_indices(ds):
    values, indices = fp.max_pool(ds, {"lat": 2, "lon": 3}, return_indices=True)
    assert_identical(values, fp.max_pool(ds, {"lat": 2, "lon": 3}))
    assert list(indices) == ["air", "height", "zonal"] and not indices.air.attrs
    np.testing.assert_array_equal(ds.height.values.ravel()[indices.height], values.height)
    assert_identical(fp.max_pool(ds.air, {"lat": 2, "lon": 3}, return_indices=True)[1], indices.air)


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "ksize must name .*'lon'.*'depth'", {"ksize": {"depth": 2}}),
        (ValueError, "ksize must name", {"ksize": {}}),
        (TypeError, "ksize must hold integers", {"ksize": {"lat": 1.5}}),
        (ValueError, "ksize .* does not fit .*variable 'air'", {"ksize": {"lat": 7}}),
        (ValueError, "strides must be .*'lon'", {"strides": {"lon": 1}}),
        (ValueError, "dilation must be", {"dilation": (1, 1)}),
        (ValueError, "axis cannot be given", {"axis": 0}),
        (ValueError, "data_format cannot be given", {"data_format": "NHW"}),
        (ValueError, "out cannot be given", {"out": np.empty(3)}),
        (TypeError, "ksize names dimensions, .*xarray objects", {"x": np.ones(4)}),
        (TypeError, "ksize names dimensions, .*not list", {"x": [1, 2]}),
    ],
)
def test_bad_arguments_are_named(ds, error, message, options):
    with pytest.raises(error, match=message):
        fp.avg_pool(**{"x": ds, "ksize": {"lat": 2}} | options)
