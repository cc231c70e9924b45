"""Results by name align with xarray's own, and all that their metadata say is true."""

import copy
import json
from functools import partial

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from xarray.testing import assert_identical

import fracpool as fp

REGULAR = {
    name: getattr(fp, f"{name}_pool")
    for name in ["max", "min", "avg", "sum", "count", "var", "std", "median", "mode"]
} | {
    "lp": lambda x, *args, **options: fp.lp_pool(x, 2, *args, **options),
    "quantile": lambda x, *args, **options: fp.quantile_pool(x, 0.25, *args, **options),
}
# Each halves a dimension of six.
HALVING = {name: lambda x, dim, pool=pool: pool(x, {dim: 2}) for name, pool in REGULAR.items()} | {
    "adaptive_avg": lambda x, dim: fp.adaptive_avg_pool(x, {dim: 3}),
    "adaptive_max": lambda x, dim: fp.adaptive_max_pool(x, {dim: 3}),
    "area": lambda x, dim: fp.area_pool(x, {dim: 3}),
    "fractional_avg": lambda x, dim: fp.fractional_avg_pool(x, {dim: 2.0})[0],
    "fractional_max": lambda x, dim: fp.fractional_max_pool(x, {dim: 2.0})[0],
}
DAYS = pd.date_range("2019-12-29", periods=7, unit="ns").to_numpy()
CALENDARS = {
    "numbers": np.arange(7.0) ** 2,
    "datetime64": DAYS,
    "durations": DAYS - DAYS[0],
    "360_day": xr.date_range("1850-02-27", periods=7, calendar="360_day").to_numpy(),
}
each_calendar = pytest.mark.parametrize("edges", CALENDARS.values(), ids=CALENDARS)


def refuse(*_, **__):
    raise AssertionError("computed")


@pytest.fixture(params=["eager", "lazy"])
def run(request):
    """Makes a call, checking that its input is untouched and that a lazy one computes nothing."""

    def call(pool, x, *args, **options):
        x = x.chunk(dict.fromkeys(x.dims, 4)) if request.param == "lazy" else x
        before = copy.deepcopy(x)
        has_objects = any(v.dtype == object for v in getattr(x, "variables", {0: x}).values())
        with dask.config.set(scheduler="sync" if has_objects else refuse):
            result = pool(x, *args, **options)
        assert_identical(x, before)
        return result.compute(scheduler="sync")

    return call


def series(labels, **attrs):
    return xr.DataArray(np.zeros(len(labels)), {"t": ("t", labels, attrs)}, "t")


def values(data, dtype=None, encoding=None, **attrs):
    x = xr.DataArray(np.array(data, dtype), dims="t", attrs=attrs)
    x.encoding = encoding or {}
    return x


def bounded(edges, link="bounds"):
    cells = np.stack([edges[:-1], edges[1:]], 1)
    data = {"rain": ("t", np.ones(len(cells))), "t_bnds": (("t", "nv"), cells)}
    return xr.Dataset(data, {"t": ("t", edges[:-1], {link: "t_bnds"})})


def raster(height=10, width=13):
    """Pixels of 30 by 20, north up, with the top left corner at (600, 900)."""
    coords = {
        "y": 890 - 20.0 * np.arange(height),
        "x": 615 + 30.0 * np.arange(width),
        "crs": ((), 0, {"GeoTransform": "600 30 0 900 0 -20"}),
    }
    x = xr.DataArray(np.ones((height, width)), coords, ("y", "x"), "dem", {"res": (30.0, 20.0)})
    x.encoding["grid_mapping"] = "crs"
    return x


def geotransform(x):
    return [float(term) for term in x.crs.attrs["GeoTransform"].split()]


# Coordinates


@pytest.mark.parametrize("pool", REGULAR.values(), ids=REGULAR)
def test_a_filter_keeps_the_labels(pool):
    x = series(np.array([1, 2, 4, 8, 16, 32], "i2"), units="m")
    for window in ({"t": 3}, 1, "SAME"), ({"t": 3}, 1, {"t": (2, 0)}):
        result = pool(x, *window)
        assert_identical(result.t, x.t)
        assert result.t.dtype == np.int16


@pytest.mark.parametrize("dilation", [1, 2])
@each_calendar
def test_an_odd_window_takes_its_middle_label(edges, dilation):
    x = series(edges, actual_range=[0, 36]).assign_coords(name=("t", list("abcdefg")))
    result = fp.max_pool(x, {"t": 3}, 1, dilation=dilation)
    xr.testing.assert_equal(result, x[dilation:-dilation])
    assert not result.t.attrs and x.t.attrs


def test_a_filter_keeps_any_index():
    stacked = xr.DataArray(np.ones((2, 3)), {"a": ["p", "q"], "b": [1, 2, 3]}).stack(t=("a", "b"))
    assert_identical(fp.max_pool(stacked, {"t": 2}, 1, "SAME").unstack(), stacked.unstack())


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.parametrize("edge", ["trim", "pad"])
def test_blocks_have_the_bits_of_coarsen(rng, run, dtype, edge):
    coords = {
        "y": np.linspace(-80.1, 80.3, 23).astype(dtype),
        "x": ("x", np.linspace(0.05, 359.9, 100).astype(dtype), {"units": "degrees_east"}),
    }
    x = xr.DataArray(np.ones((23, 100)), coords)
    result = run(fp.max_pool, x, {"x": 9, "y": 3}, ceil_mode=edge == "pad")
    assert_identical(result, x.coarsen(x=9, y=3, boundary=edge).max())
    x = x.assign_coords(lat=(x.dims, rng.uniform(0, 90, x.shape).astype(dtype)))
    result = fp.max_pool(x, {"x": 9, "y": 3}, ceil_mode=edge == "pad")
    assert_identical(result, x.coarsen(x=9, y=3, boundary=edge).max())


@pytest.mark.parametrize("pool", HALVING.values(), ids=HALVING)
def test_blocks_are_blocks_however_they_are_asked_for(rng, pool):
    x = series(np.sort(rng.random(6, "f4")))
    x = x.assign_coords(seen=("t", DAYS[0] + np.sort(rng.integers(0, 10**17, 6)).astype("m8[ns]")))
    assert_identical(pool(x, "t").coords.to_dataset(), x.coarsen(t=2).max().coords.to_dataset())


def test_a_block_may_be_far_longer_than_the_axis():
    assert fp.max_pool(series([1, 2, 6]), {"t": 2**31 - 1}, ceil_mode=True).t.item() == 3


@pytest.mark.parametrize("size", [1, 4, 5, 9])
def test_areas_of_dates_are_even(size):
    result = fp.area_pool(series(DAYS), {"t": size})
    day = np.timedelta64(86_400 * 10**9, "ns")
    assert_array_equal(
        result.t, DAYS[0] + day * (7 * np.arange(1, 2 * size, 2) - size) // (2 * size)
    )


def test_one_dimension_is_kept_while_another_moves(run):
    x = raster(6, 6).drop_vars("crs").drop_encoding()
    x = x.assign_coords(xy=x.x + x.y**2)
    result = run(fp.max_pool, x, {"y": 3, "x": 2}, {"y": 1})
    assert_identical(result.xy, x.xy[:, 1:-1].coarsen(x=2).mean())


def test_a_coordinate_leaves_out_its_fill_value():
    x = series(np.arange(4)).assign_coords(lat=("t", [-999, 10, -999, -999], {"_FillValue": -999}))
    result = fp.max_pool(x, {"t": 2}).lat
    assert_array_equal([*result.values, result.attrs["_FillValue"]], [10, np.nan, np.nan])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([172, 175, 178, -179, -176, -173, -170, -167], [176.5, -171.5]),
        ([-172, -175, -178, 179, 176, 173, 170, 167], [-176.5, 171.5]),
        ([178, -179, -176, -173, -170, -167, -164, -161], [-177.5, -165.5]),
        ([358, 1, 4, 7, 10, 13, 16, 19], [2.5, 14.5]),
        ([100, 140, 180, -140, -100, -60, -20, 20], [160, -40]),
        ([-170, -90, 90, 170, 171, 172, 173, 174], [0, 172.5]),
    ],
)
def test_longitudes_go_the_short_way_round(run, labels, expected):
    lon = xr.Variable("t", np.float32(labels), {"units": "degrees_east"})
    swath = xr.Variable(("row", "t"), np.float32([labels, labels]), lon.attrs)
    x = xr.DataArray(np.ones((2, 8)), {"t": lon, "lon": swath}, ("row", "t"))
    result = run(fp.avg_pool, x, {"t": 4, "row": 2})
    assert result.t.values.tolist() == result.lon.values[0].tolist() == expected
    assert result.t.dtype == np.float32


def test_areas_cross_the_date_line():
    x = series([165, 175, -175, -165, -155], units="degrees_east")
    assert_allclose(fp.area_pool(x, {"t": 4}).t, [166.25, 178.75, -168.75, -156.25])


# Bounds


@pytest.mark.parametrize("pool", HALVING.values(), ids=HALVING)
@each_calendar
def test_bounds_are_outer_edges_under_every_function(pool, edges):
    assert_array_equal(pool(bounded(edges), "t").t_bnds, bounded(edges[::2]).t_bnds)


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({"ksize": {"t": 4}, "ceil_mode": True}, [(0, 4), (4, 6)]),
        ({"ksize": {"t": 5}, "strides": 1}, [(0, 5), (1, 6)]),
        ({"ksize": {"t": 3}, "strides": 2, "padding": 1}, [(0, 2), (1, 4), (3, 6)]),
        ({"ksize": {"t": 3}, "strides": 3, "padding": 1, "dilation": 2}, [(1, 4), (2, 5)]),
        (
            {"ksize": {"t": 2}, "strides": 1, "padding": {"t": (1, 0)}},
            [(0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6)],
        ),
    ],
)
@each_calendar
def test_bounds_of_other_windows(run, edges, window, expected):
    assert_array_equal(run(fp.sum_pool, bounded(edges), **window).t_bnds, edges[np.array(expected)])


def test_bounds_of_sizes_and_cells(run):
    ds = bounded(np.arange(0, 80, 10))
    assert run(fp.area_pool, ds, {"t": 2}).t_bnds.values.tolist() == [[0, 35], [35, 70]]
    assert_allclose(run(fp.area_pool, ds, {"t": 10}).t_bnds, bounded(np.arange(0, 71, 7)).t_bnds)
    assert run(fp.adaptive_max_pool, ds, {"t": 2}).t_bnds.values.tolist() == [[0, 40], [30, 70]]
    cells = fp.fractional_avg_pool(ds, sequences={"t": [1, 2, 7]}, overlapping=True)[0]
    assert cells.t_bnds.values.tolist() == [[10, 30], [20, 70]]


def test_bounds_beyond_the_ends():
    ds = bounded(np.arange(0, 50, 10))
    wrapped = fp.max_pool(ds, {"t": 2}, 2, 1, boundary="wrap")
    assert wrapped.t_bnds.values.tolist() == [[-10, 10], [10, 30], [30, 50]]
    padded = fp.max_pool(bounded(DAYS[:3]), {"t": 2}, 2, 2)
    assert padded.t_bnds.isnull().values.tolist() == [[True] * 2, [False] * 2, [True] * 2]


@pytest.mark.parametrize("rows", [1, -1])
@pytest.mark.parametrize("columns", [1, -1])
def test_bounds_keep_their_order(run, rows, columns):
    def arranged(edges):
        return bounded(edges).isel(t=np.s_[::rows], nv=np.s_[::columns]).transpose("nv", "t")

    result = run(fp.min_pool, arranged(np.arange(7)), {"t": 3})
    assert_identical(result.t_bnds.variable, arranged(np.arange(0, 7, 3)).t_bnds.variable)


def test_bounds_wherever_they_are_named_and_held():
    ds, expected = bounded(np.arange(5), "climatology"), [[0, 2], [2, 4]]
    assert fp.sum_pool(ds, {"t": 2}).t_bnds.values.tolist() == expected
    ds = ds.set_coords("t_bnds")
    ds.t.encoding["bounds"] = ds.t.attrs.pop("climatology")
    result = fp.sum_pool(ds, {"t": 2})
    assert result.coords["t_bnds"].values.tolist() == expected
    assert result.t.encoding == {"bounds": "t_bnds"}


def test_what_joined_files_repeat_is_not_summed():
    ds = bounded(np.arange(5)).assign(crs=((), "", {"grid_mapping_name": "latitude_longitude"}))
    ds.rain.attrs["grid_mapping"] = "crs"
    result = fp.sum_pool(xr.concat([ds, ds], "year", data_vars="all"), {"year": 2, "t": 2})
    assert result.t_bnds.values.tolist() == [[[0, 2], [2, 4]]]
    assert result.rain.values.tolist() == [[4, 4]] and result.crs.attrs == ds.crs.attrs


def test_bounds_over_the_date_line():
    ds = bounded(np.array([160.0, 170, 178, -174, -160]))
    ds.t.attrs["units"] = "degrees_east"
    assert fp.max_pool(ds, {"t": 4}).t_bnds.values.tolist() == [[160, -160]]
    assert_allclose(fp.area_pool(ds, {"t": 8}).t_bnds[4:6], [[178, -178], [-178, -174]])


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 1, 0, 3]])
@pytest.mark.parametrize("slant", [0, 0.3, -4])
def test_corners_of_a_curved_grid(run, order, slant):
    def grid(step):
        j, i = np.mgrid[0:7:step, 0:10:step]
        nodes = j * (1 + j / 9) + slant * i * (1 + i / 20)
        corners = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], -1)
        lat = ("j", "i"), corners.mean(-1), {"bounds": "corners"}
        return xr.Dataset({"corners": (("j", "i", "v"), corners[..., order])}, {"lat": lat})

    assert_array_equal(run(fp.sum_pool, grid(1), {"j": 3, "i": 3}).corners, grid(3).corners)


def test_polygons_have_no_outer_edges():
    ds = bounded(np.arange(5.0)).isel(nv=[0, 1, 1])
    for x in ds, ds.set_coords("t_bnds"):
        result = fp.max_pool(x, {"t": 2})
        assert list(result.variables) == ["rain", "t"] and not result.t.attrs


# Rasters

WINDOWS = {
    "blocks": (partial(fp.avg_pool, ksize={"y": 2, "x": 3}), (600, 90, 900, -40)),
    "partial": (partial(fp.avg_pool, ksize={"y": 4, "x": 4}, ceil_mode=True), (600, 120, 900, -80)),
    "too large": (partial(fp.avg_pool, ksize={"x": 40}, ceil_mode=True), (600, 1200, 900, -20)),
    "same": (partial(fp.avg_pool, ksize={"x": 4}, padding="SAME"), (570, 120, 900, -20)),
    "strided": (partial(fp.max_pool, ksize={"x": 3}, strides=2, padding=1), (585, 60, 900, -20)),
    "filter": (
        partial(fp.max_pool, ksize={"y": 2}, strides=1, padding="SAME"),
        (600, 30, 900, -20),
    ),
    "odd": (partial(fp.max_pool, ksize={"y": 3, "x": 5}, strides=1), (660, 30, 880, -20)),
    "even": (partial(fp.max_pool, ksize={"y": 2}, strides=1), (600, 30, 890, -20)),
    "area": (partial(fp.area_pool, output_size={"y": 4, "x": 15}), (600, 26, 900, -50)),
    "global": (partial(fp.adaptive_avg_pool, output_size={"y": 1, "x": 1}), (600, 390, 900, -200)),
}


@pytest.mark.parametrize(("pool", "grid"), WINDOWS.values(), ids=WINDOWS)
def test_labels_and_transform_tell_one_even_grid(run, pool, grid):
    left, width, top, height = grid
    for result in run(pool, raster()), run(pool, raster().to_dataset().reset_coords()):
        assert_allclose(geotransform(result), [left, width, 0, top, 0, height])
        assert_allclose(result.x, left + width * (np.arange(result.x.size) + 0.5))
        assert_allclose(result.y, top + height * (np.arange(result.y.size) + 0.5))
    assert_allclose(result.dem.attrs["res"], (width, -height))
    assert result.dem.encoding == {"grid_mapping": "crs"}
    unlabelled = pool(raster().drop_vars(["x", "y"]))
    assert_allclose(geotransform(unlabelled), geotransform(result))


def test_indices_lie_on_the_same_map():
    for x in raster(), raster().to_dataset():
        for result in fp.max_pool(x, {"x": 2}, return_indices=True):
            assert geotransform(result) == [600, 60, 0, 900, 0, -20]
    assert result.dem.encoding == {"grid_mapping": "crs"}


def test_a_transform_that_a_slice_left_behind():
    result = fp.max_pool(raster()[::-1, 3::2], {"y": 2, "x": 2})
    assert geotransform(result) == [675, 120, 0, 700, 0, 40]


def test_a_single_row_moves_with_its_pixel():
    result = fp.max_pool(raster(1), {"y": 2, "x": 2}, ceil_mode=True)
    assert result.y.item() == 880 and geotransform(result) == [600, 60, 0, 900, 0, -40]


def test_a_transform_runs_through_the_first_and_last_of_uneven_windows():
    result = fp.fractional_avg_pool(raster(), sequences={"x": [0, 1, 2, 13]})[0]
    assert result.x.values.tolist() == [615, 645, 825]
    assert geotransform(result) == [562.5, 105, 0, 900, 0, -20]
    assert geotransform(fp.adaptive_avg_pool(raster(), {"y": 1, "x": 4}))[3:] == [900, 0, -200]


def test_the_axes_of_a_map_may_have_any_names():
    x = raster(5, 5).rename(x="easting", y="northing")
    x.crs.attrs = {"crs_wkt": "any"}
    assert fp.avg_pool(x, {"easting": 2}, ceil_mode=True).easting.values.tolist() == [630, 690, 750]


def test_links_and_paces_that_no_longer_hold_go():
    attrs = {"frequency": "day", "cell_measures": "area: cell_area"}
    ds = xr.Dataset(
        {"a": ("t", np.arange(4.0), attrs), "t_bnds": (("t", "nv"), np.stack([DAYS[:4]] * 2, 1))},
        {"t": ("t", DAYS[:4], {"bounds": "t_bnds"})},
        {"time_coverage_resolution": "P1D"},
    )
    maxima, indices = fp.max_pool(ds, {"t": 2}, return_indices=True)
    assert not (maxima.attrs or maxima.a.attrs or indices.t.attrs)
    assert maxima.t.attrs == {"bounds": "t_bnds"}
    assert fp.max_pool(ds, {"t": 3}, 1, "SAME").a.attrs == attrs


@pytest.mark.parametrize(
    "attrs", [{"nodata": -3.402824e38}, {"_FillValue": -9999.0, "missing_value": -3.402823e38}]
)
def test_a_fill_value_of_seven_digits(attrs):
    x = values([np.finfo("f4").min, 2, 4, 6], "f4", **attrs)
    assert fp.avg_pool(x, {"t": 2}).values.tolist() == [2, 5]


def test_nullable_integers():
    big, labels = pd.array([2**60 + 1, 1, None, 3], "Int64"), pd.array(range(4), "Int64")
    ds = xr.Dataset({"a": ("t", big)}, {"n": ("t", labels)})
    if ds.a.dtype != "Int64":
        pytest.skip("this xarray makes floats of them")
    result = fp.max_pool(ds, {"t": 2})
    assert result.a.values.tolist() == [2**60 + 1, 3] and result.n.values.tolist() == [0.5, 2.5]


def test_only_the_map_is_made_even():
    stations = series(DAYS).expand_dims(station=2).assign_attrs(grid_mapping="crs")
    for x in raster().expand_dims(t=DAYS), stations:
        result = fp.max_pool(x, {"t": 4}, ceil_mode=True)
        assert_identical(result, x.coarsen(t=4, boundary="pad").max())


def test_other_ways_to_place_a_raster():
    points = {"features": [{"properties": {"row": 6, "col": 12}}]}
    attrs = {"transform": (3, 4, 100, 4, -3, 200), "res": 5, "gcps": json.dumps(points)}
    x = xr.Variable(("line", "sample"), np.ones((6, 12)), attrs | {"resolution": "5 m"})
    result = fp.max_pool(x, {"line": 2, "sample": 3}).attrs
    assert json.loads(result.pop("gcps"))["features"][0]["properties"] == {"row": 3, "col": 4}
    assert result == {"transform": (9, 8, 100, 12, -6, 200), "res": (15, 10)}
    x.attrs = {"transform": "log"}
    assert fp.max_pool(x, {"line": 2}).attrs == x.attrs


# Fill values, packing and units


@pytest.mark.parametrize("key", ["_FillValue", "missing_value", "nodata"])
def test_a_declared_fill_value_is_nodata(run, key):
    x = values([-9, 4, -9, -9], "i2", **{key: -9})
    for given in x, x.variable:
        result = run(fp.avg_pool, given, {"t": 2})
        assert result.values.tolist() == [4, -9] and result.attrs == {key: -9}
        assert result.attrs[key].dtype == result.dtype


@pytest.mark.parametrize("name", HALVING)
def test_every_function_heeds_the_fill_value(name):
    ds = xr.Dataset({"a": values([-9.0, 4, -9, -9, 3, 3], _FillValue=-9.0)})
    result = HALVING[name](ds.assign(b=values([7.0, 4, 7, 7, 3, 3], _FillValue=7.0)), "t")
    assert_array_equal(result.a[::2], result.b[::2])
    missing = [0, 0] if name == "count" else [-9, 7]
    assert [result.a[1], result.b[1]] == missing
    assert result.a.attrs == ({} if name == "count" else {"_FillValue": -9})


def test_nodata_overrides_the_attribute():
    result = fp.avg_pool(values([-9.0, 5, 0, 0], _FillValue=-9), {"t": 2}, nodata=0)
    assert result.values.tolist() == [-2, 0] and result.attrs == {"_FillValue": 0}


@pytest.mark.parametrize(
    ("attrs", "fill"),
    [
        ({"_FillValue": 1e20, "missing_value": [-9, -8]}, np.float32(1e20)),
        ({"_FillValue": np.nan, "missing_value": [1e20, -9, -8]}, np.nan),
        ({"_FillValue": "-9", "missing_value": -8, "nodata": 1e20}, -9),
    ],
)
def test_several_fill_values(run, attrs, fill):
    result = run(fp.avg_pool, values([1e20, 4, -9, -8], "f4", **attrs), {"t": 2})
    assert_array_equal(result, [4, fill])
    assert_array_equal([result.attrs[key] for key in attrs], fill)


@pytest.mark.parametrize("fill", [-9999, np.nan, 0.5, None, "none"])
def test_a_fill_value_that_no_element_can_be(fill):
    assert fp.avg_pool(values([0, 241], "u1", nodata=fill), {"t": 2}).item() == 120.5


def test_a_fill_value_that_the_result_cannot_hold(run):
    lowest = np.finfo("f8").min
    x = values([lowest, 4, lowest, lowest], _FillValue=lowest)
    result = run(fp.avg_pool, x, {"t": 2}, dtype="f4")
    assert_array_equal([*result.values, result.attrs["_FillValue"]], [4, np.nan, np.nan])
    result = run(fp.avg_pool, x, {"t": 4}, dtype="u1")
    assert result.item() == 4 and not result.attrs
    with pytest.raises(ValueError, match="uint8"):
        run(fp.avg_pool, x, {"t": 2}, dtype="u1")
    decoded = values([3.0, 5], encoding={"_FillValue": -9999})
    assert not fp.avg_pool(decoded, {"t": 2}, dtype="u1").encoding
    result = fp.avg_pool(decoded, {"t": 2}, dtype="i2")
    assert (result.attrs, result.encoding) == ({"_FillValue": -9999}, {})


def test_signed_storage_of_unsigned_numbers():
    x = values([-56, 100, -1, -1], "i1", _Unsigned="true", _FillValue=np.int8(-1))
    result = fp.avg_pool(x, {"t": 2})
    assert result.values.tolist() == [150, 255] and result.attrs == {"_FillValue": 255}


def stored(x):
    """What would be read back from a file."""
    return xr.decode_cf(xr.Dataset({"x": xr.conventions.encode_cf_variable(x.variable)})).x


@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("name", REGULAR)
def test_packed_values_read_back_right(run, name, offset):
    packing = {"scale_factor": 0.5, "add_offset": float(offset), "_FillValue": np.uint8(0)}
    raw = values([250, 253, 7, 9, 0, 0], "u1", units="K", valid_range=[1, 254], **packing)
    decoded, pool = stored(raw), partial(REGULAR[name], skip_nan=True)
    expected = pool(decoded.values, 2)
    result = run(pool, decoded, {"t": 2})
    assert_allclose(stored(result), expected)
    is_packed = name in ("max", "min", "mode")
    assert ("scale_factor" in result.encoding) == ("valid_range" in result.attrs) == is_packed
    assert result.encoding.get("_FillValue") == (None if name == "count" else 0)

    result = run(pool, raw, {"t": 2})
    assert_array_equal(result, pool(raw.values, 2, nodata=0))
    assert ("valid_range" in result.attrs) == (is_packed or name in ("avg", "median", "quantile"))
    if offset and name in ("sum", "lp"):
        assert result.attrs == {"_FillValue": 0}
    else:
        assert_allclose(stored(result), expected)


def test_flat_ground_is_not_stored_as_a_hole(run):
    result = run(fp.std_pool, values([5, 5, np.nan, np.nan], "f4", {"_FillValue": 0}), {"t": 2})
    assert_allclose(stored(result), [0, np.nan], atol=1e-44)


def test_a_missing_maximum_is_not_stored_as_an_integer():
    x = values([1.0, 2, 3], encoding={"dtype": "i2", "scale_factor": 0.5})
    result = fp.max_pool(x, {"t": 2}, ceil_mode=True, min_count=2)
    assert_array_equal(stored(result), [2, np.nan])


def test_attributes_follow_the_statistic():
    lasting = {"long_name": "wind"}
    x = values(
        [1.0, 2], units="m s-1", standard_name="wind_speed", cell_methods="t: mean",
        flag_values=[1, 2], actual_range=[1, 2], STATISTICS_MAXIMUM=2, **lasting,
    )  # fmt: skip
    speed = lasting | {"units": "m s-1", "standard_name": "wind_speed"}
    expected = {
        "max": speed | {"cell_methods": "t: mean t: maximum", "flag_values": [1, 2]},
        "avg": speed | {"cell_methods": "t: mean"},
        "quantile": speed,
        "var": lasting | {"units": "(m s-1)^2", "cell_methods": "t: mean t: variance"},
        "count": lasting | {"units": "1"},
    }
    assert {name: REGULAR[name](x, {"t": 2}).attrs for name in expected} == expected
    days = values([1.0, 2], units="days since 2000-01-01", calendar="noleap")
    assert fp.std_pool(days, {"t": 2}).attrs == {"units": "days"}


def test_a_pint_unit_stays():
    units = pytest.importorskip("pint").UnitRegistry()
    heat = xr.DataArray(units.Quantity(np.arange(4.0), "degC"), dims="t")
    heat = heat.assign_coords(depth=("t", units.Quantity(np.arange(4), "m")))
    expected = {"avg": "degC", "max": "degC", "std": "delta_degC", "var": "delta_degC ** 2"}
    for x in heat, heat.copy(data=units.Quantity(dask.array.arange(4.0, chunks=2), "degC")):
        for name, unit in expected.items():
            result = REGULAR[name](x, {"t": 2})
            assert result.data.units == units.Unit(unit) and result.depth.data.units == units.m
            assert type(result.data.magnitude) is type(x.data.magnitude)
            assert_array_equal(result.data.magnitude, REGULAR[name](np.arange(4.0), 2))
    assert type(fp.count_pool(heat, {"t": 2}).data) is np.ndarray
    labels = xr.Coordinates({"t": heat.depth.variable}, indexes={})
    assert fp.max_pool(heat.assign_coords(labels), {"t": 2}).t.attrs == {"units": "meter"}


# Dates as data


@pytest.mark.parametrize("calendar", ["datetime64", "durations", "360_day"])
@pytest.mark.parametrize("name", ["max", "min", "avg", "median", "mode"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"skip_nan": True},
        {"skip_nan": True, "min_count": 3},
        {"strides": 1, "padding": "SAME", "boundary": "wrap"},
    ],
    ids=str,
)
def test_dates_are_pooled_as_numbers_are(run, calendar, name, options):
    days, start = np.array([6, 0, 3, np.nan, 2, 4, 0, 0, 3]), CALENDARS[calendar][0]
    day = CALENDARS[calendar][1] - start
    x = xr.DataArray(np.array([start + int(n) * day for n in np.nan_to_num(days)]), dims="t")
    result = run(REGULAR[name], x.where(~np.isnan(days)), {"t": 3}, **options)
    expected = REGULAR[name](days, 3, **options)
    assert result.dtype == x.dtype
    assert_array_equal(result.isnull(), np.isnan(expected))
    known = ~np.isnan(expected)
    assert_allclose(np.float64((result.values[known] - start) / day), expected[known])


def test_other_results_of_dates():
    x = values([DAYS[2], DAYS[0], DAYS[1], "NaT"], "M8[ns]")
    assert fp.max_pool(x, {"t": 2}, return_indices=True)[1].values.tolist() == [0, 3]
    assert fp.max_pool(x, {"t": 2}, return_indices=True, skip_nan=True)[1].values.tolist() == [0, 2]
    assert fp.count_pool(x, {"t": 2}).values.tolist() == [2, 2]
    assert fp.count_pool(x, {"t": 2}, skip_nan=True, nodata=DAYS[0]).values.tolist() == [1, 1]
    assert_array_equal(fp.min_pool(x, {"t": 1}, nodata=DAYS[0]), x)
    assert fp.min_pool(x, {"t": 2}, nodata=DAYS[0])[0] == DAYS[2]
    assert fp.std_pool(x, {"t": 2})[0] == np.timedelta64(1, "D")
    assert fp.sum_pool(x - DAYS[0], {"t": 3})[0] == np.timedelta64(3, "D")
    assert fp.avg_pool(x - DAYS[0], {"t": 3}, divisor=6)[0] == np.timedelta64(12, "h")
    with pytest.raises(TypeError, match=r"divisor.*datetime64"):
        fp.avg_pool(x, {"t": 2}, divisor=1)
    with pytest.raises(TypeError, match=r"variance.*datetime64"):
        fp.var_pool(x, {"t": 2})
