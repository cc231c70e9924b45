"""Open a GeoTIFF or a CF file, pool it by name, write it, and read it back with other tools."""

from functools import partial

import netCDF4
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.enums import Resampling
from rasterio.warp import reproject

import fracpool as fp

pytestmark = pytest.mark.filterwarnings(
    "ignore:Use `@` matmul", "ignore:Transform that is non-rect"
)

CRS, NODATA, SCALE, OFFSET = rasterio.CRS.from_epsg(32633), -9999, 0.25, 100.0
NORTH_UP = Affine(30, 0, 500_000, 0, -20, 4_600_000)
GRIDS = {
    "north up": NORTH_UP,
    "south up": NORTH_UP * Affine.scale(1, -1),
    "rotated": Affine.translation(500_000, 4_600_000) * Affine.rotation(25) * Affine.scale(30, -30),
}
OPENINGS = {
    "raw": {},
    "masked": {"masked": True},
    "decoded": {"mask_and_scale": True},
    "lazy": {"mask_and_scale": True, "chunks": {"y": 7, "x": 16}},
}
each_opening = pytest.mark.parametrize("opening", OPENINGS.values(), ids=OPENINGS)


def square(size):
    return {"y": size, "x": size}


@pytest.fixture
def heights(rng):
    """As they are stored, with a hole that swallows whole windows."""
    stored = rng.integers(1, 3000, (24, 30)).astype(np.int16)
    stored[rng.random(stored.shape) < 0.1] = stored[4:14, 8:18] = NODATA
    return stored


def write_geotiff(path, stored, **placing):
    size = dict(zip(("height", "width"), stored.shape, strict=True))
    with rasterio.open(
        path, "w", count=1, dtype=stored.dtype, crs=CRS, nodata=NODATA, **size, **placing
    ) as file:
        file.write(stored, 1)
        file.scales, file.offsets = [SCALE], [OFFSET]
        file.update_tags(1, STATISTICS_MAXIMUM=stored.max())
    return path


def read_back(result, folder):
    """The physical values as GDAL sees them, and the transform."""
    result.rio.to_raster(folder / "result.tif")
    with rasterio.open(folder / "result.tif") as file:
        assert (file.crs, file.nodata) == (CRS, NODATA)
        assert "STATISTICS_MAXIMUM" not in file.tags() | file.tags(1)
        values = file.read(1, masked=True).astype(float).filled(np.nan)
        return values * file.scales[0] + file.offsets[0], file.transform


def physical(stored):
    return np.where(stored == NODATA, np.nan, stored * SCALE + OFFSET)


def assert_same_grid(actual, expected):
    assert_allclose(actual[:6], expected[:6], rtol=0, atol=1e-6)


def warped(stored, source, target, shape, resampling):
    result = np.empty(shape)
    grids = {"src_transform": source, "dst_transform": target, "src_crs": CRS, "dst_crs": CRS}
    reproject(
        physical(stored), result, src_nodata=np.nan, dst_nodata=np.nan, resampling=resampling,
        **grids,
    )  # fmt: skip
    return result


# The call, the new pixels in terms of the old, and the resampling of GDAL's that it amounts to.
RESAMPLINGS = {
    "blocks": (partial(fp.avg_pool, ksize={"y": 2, "x": 3}), Affine.scale(3, 2), "average"),
    "partial blocks": (
        partial(fp.max_pool, ksize=square(7), ceil_mode=True),
        Affine.scale(7),
        "max",
    ),
    "same": (
        partial(fp.min_pool, ksize=square(4), padding="SAME"),
        Affine.translation(-1, 0) * Affine.scale(4),
        "min",
    ),
    "adaptive": (partial(fp.adaptive_max_pool, output_size=square(6)), Affine.scale(5, 4), "max"),
    "area": (
        partial(fp.area_pool, output_size={"y": 16, "x": 8}),
        Affine.scale(3.75, 1.5),
        "average",
    ),
    "global": (
        partial(fp.adaptive_avg_pool, output_size=square(1)),
        Affine.scale(30, 24),
        "average",
    ),
    "cells": (
        lambda x, **options: fp.fractional_avg_pool(x, square(3.0), **options)[0],
        Affine.scale(3),
        "average",
    ),
}


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
@each_opening
@pytest.mark.parametrize(("pool", "pixels", "resampling"), RESAMPLINGS.values(), ids=RESAMPLINGS)
def test_resampling_is_gdals(tmp_path, heights, grid, opening, pool, pixels, resampling):
    path = write_geotiff(tmp_path / "dem.tif", heights, transform=grid)
    with rioxarray.open_rasterio(path, **opening) as dem:
        result = pool(dem, skip_nan=True)
        values, transform = read_back(result, tmp_path)
    assert_same_grid(transform, grid * pixels)
    assert_same_grid(result.rio.transform(), transform)
    # GDAL's footprints are only approximate on a rotated grid, so it works on an upright one.
    expected = warped(heights, NORTH_UP, NORTH_UP * pixels, values.shape, Resampling[resampling])
    assert_allclose(values, expected, rtol=1e-6)
    with rioxarray.open_rasterio(tmp_path / "result.tif") as written:
        for name in ("xc", "yc") if grid.b else ("x", "y"):
            if name in written.coords:
                assert_allclose(result[name], written[name], rtol=0, atol=1e-6)


# The call, the new pixels, and the part of xarray's centred 3x3 windows that it amounts to.
FILTERS = {
    "same": ((1, "SAME"), Affine.identity(), np.s_[:]),
    "valid": ((1, "VALID"), Affine.translation(1, 1), np.s_[1:-1]),
    "strided": ((2, 1), Affine.translation(-0.5, -0.5) * Affine.scale(2), np.s_[::2]),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@each_opening
@pytest.mark.parametrize("name", ["median", "std", "var"])
@pytest.mark.parametrize(("window", "pixels", "part"), FILTERS.values(), ids=FILTERS)
def test_filters_are_xarrays(tmp_path, heights, opening, name, window, pixels, part):
    path = write_geotiff(tmp_path / "dem.tif", heights, transform=NORTH_UP)
    with rioxarray.open_rasterio(path, **opening) as dem:
        result = getattr(fp, f"{name}_pool")(dem, square(3), *window, skip_nan=True)
        values, transform = read_back(result, tmp_path)
        assert (dem - result).shape == result.shape
    assert_same_grid(transform, NORTH_UP * pixels)
    rolling = xr.DataArray(physical(heights), dims=("y", "x")).rolling(square(3), 1, center=True)
    assert_allclose(values, getattr(rolling, name)()[part, part], rtol=1e-5)


@pytest.mark.parametrize(
    "pool",
    [
        partial(fp.adaptive_avg_pool, output_size={"y": 9, "x": 11}),
        lambda x: fp.fractional_avg_pool(x, square(1.7), seed=1)[0],
    ],
)
@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_uneven_windows_are_written_between_their_first_and_last(tmp_path, heights, grid, pool):
    path = write_geotiff(tmp_path / "dem.tif", heights, transform=grid)
    with rioxarray.open_rasterio(path) as dem:
        values, transform = read_back(pool(dem), tmp_path)
    assert_allclose(
        values, physical(pool(xr.DataArray(heights, dims=("y", "x"), attrs={"nodata": NODATA})))
    )
    rows, columns = (
        pool(xr.DataArray(each, dims=("y", "x"))) for each in np.indices(heights.shape)
    )
    for at, place in ((0, 0), (0.5, 0.5)), ((-1, -1), np.subtract(values.shape[::-1], 0.5)):
        centre = columns.values[at] + 0.5, rows.values[at] + 0.5
        assert_allclose(transform * tuple(place), grid * centre, rtol=0, atol=1e-6)


@each_opening
def test_counts_are_plain_numbers(tmp_path, heights, opening):
    path = write_geotiff(tmp_path / "dem.tif", heights, transform=NORTH_UP)
    with rioxarray.open_rasterio(path, **opening) as dem:
        fp.count_pool(dem, square(2), skip_nan=True).rio.to_raster(tmp_path / "counts.tif")
    with rasterio.open(tmp_path / "counts.tif") as file:
        assert (file.crs, file.nodata, file.scales, file.offsets) == (CRS, None, (1,), (0,))
        assert_array_equal(file.read(1), (heights != NODATA).reshape(12, 2, 15, 2).sum((1, 3)))


def test_a_dataset_of_bands(tmp_path, heights):
    path = write_geotiff(tmp_path / "dem.tif", heights, transform=NORTH_UP)
    with xr.open_dataset(path, engine="rasterio") as ds:
        result = fp.mode_pool(ds.isel(x=np.s_[6:]), square(3), skip_nan=True, ties="first")
        transform = read_back(result.band_data, tmp_path)[1]
    assert_same_grid(transform, NORTH_UP * Affine.translation(6, 0) * Affine.scale(3))
    with rasterio.open(path) as source, rasterio.open(tmp_path / "result.tif") as file:
        assert file.dtypes == ("int16",)
        expected = source.read(1, out_shape=(8, 10), resampling=Resampling.mode)[:, 2:]
        # GDAL leaves a block of only nodata at 0, which no height is.
        assert_array_equal(file.read(1), np.where(expected == 0, NODATA, expected))


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_ground_control_points(tmp_path, heights):
    corners = [(0, 0), (0, 30), (24, 0), (24, 30)]
    points = [GroundControlPoint(row, col, *NORTH_UP * (col, row)) for row, col in corners]
    with rioxarray.open_rasterio(write_geotiff(tmp_path / "sar.tif", heights, gcps=points)) as x:
        fp.avg_pool(x, {"y": 2, "x": 3}).rio.to_raster(tmp_path / "looks.tif")
    with rasterio.open(tmp_path / "looks.tif") as file:
        assert_same_grid(rasterio.transform.from_gcps(file.gcps[0]), NORTH_UP * Affine.scale(3, 2))


@pytest.fixture(params=["standard", "noleap"])
def climate(request, tmp_path, rng):
    """Twelve days of packed temperatures, on latitudes that descend."""
    with netCDF4.Dataset(tmp_path / "tas.nc", "w") as file:

        def add(name, dtype, dims, values, fill=None, **attrs):
            variable = file.createVariable(name, dtype, dims, fill_value=fill)
            variable.setncatts(attrs)
            variable[:] = values

        file.createDimension("nv", 2)
        days = {"units": "days since 2000-02-23", "calendar": request.param}
        for name, dtype, edges, attrs in (
            ("time", "i4", np.arange(13), days),
            ("lat", "f4", 60.1 - 0.3 * np.arange(10), {"units": "degrees_north"}),
            ("lon", "f8", 0.1 * np.arange(9), {"units": "degrees_east"}),
        ):
            file.createDimension(name, edges.size - 1)
            add(name, dtype, name, (edges[:-1] + edges[1:]) / 2, bounds=f"{name}_bnds", **attrs)
            add(f"{name}_bnds", dtype, (name, "nv"), np.stack([edges[:-1], edges[1:]], 1))
        add("crs", "i4", (), 0, crs_wkt=rasterio.CRS.from_epsg(4326).to_wkt())
        kelvin = np.ma.masked_greater(rng.uniform(250, 320, (12, 9, 8)), 310)
        kelvin[:, :3, :4] = np.ma.masked
        add(
            "tas", "i2", ("time", "lat", "lon"), kelvin, -32767, units="K", grid_mapping="crs",
            scale_factor=0.01, add_offset=280.0, valid_range=np.int16([-4000, 4000]),
            cell_methods="time: mean",
        )  # fmt: skip
    return tmp_path / "tas.nc"


DECODINGS = {
    "default": {},
    "all coordinates": {"decode_coords": "all"},
    "lazy": {"chunks": {"time": 5}},
    "raw": {"decode_cf": False},
}


def written(result, folder):
    """The values as netCDF's own library unpacks them, and the file as xarray reads it."""
    result.to_netcdf(folder / "result.nc")
    with netCDF4.Dataset(folder / "result.nc") as file:
        tas = file["tas"]
        assert (tas.grid_mapping, tas._FillValue, file["time"].bounds) == (
            "crs",
            -32767,
            "time_bnds",
        )
        assert "units" not in file["time_bnds"].ncattrs()
        values = tas[:].filled(np.nan)
    return values, xr.load_dataset(folder / "result.nc", decode_coords="all")


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize("decoding", DECODINGS.values(), ids=DECODINGS)
@pytest.mark.parametrize(("ours", "theirs"), [("avg", "mean"), ("max", "max"), ("var", "var")])
def test_climate_blocks_are_coarsens(tmp_path, climate, decoding, ours, theirs):
    window = {"time": 4, "lat": 3, "lon": 2}
    with xr.open_dataset(climate, **decoding) as ds:
        result = getattr(fp, f"{ours}_pool")(ds, window, skip_nan=True)
        values, back = written(result, tmp_path)
    source = xr.load_dataset(climate)
    expected = getattr(source.tas.coarsen(window), theirs)()
    assert_allclose(values, expected, rtol=1e-9)
    xr.testing.assert_allclose(back.tas.drop_vars("crs"), expected)
    for dim, size in window.items():
        assert_array_equal(back[dim], expected[dim])
        assert_array_equal(back[f"{dim}_bnds"][:, 0], source[f"{dim}_bnds"][::size, 0])
        assert_array_equal(back[f"{dim}_bnds"][:, 1], source[f"{dim}_bnds"][size - 1 :: size, 1])
    assert back.rio.crs.to_epsg() == 4326


# The call, xarray's means, and the days at which the windows begin and end.
PERIODS = {
    "trailing": (
        partial(fp.avg_pool, ksize={"time": 3}, strides=1, padding={"time": (2, 0)}),
        lambda tas: tas.rolling(time=3, min_periods=1).mean(),
        [(max(day - 2, 0), day + 1) for day in range(12)],
    ),
    "centred": (
        partial(fp.avg_pool, ksize={"time": 5}, strides=1),
        lambda tas: tas.rolling(time=5, min_periods=1, center=True).mean()[2:-2],
        [(day, day + 5) for day in range(8)],
    ),
    "partial": (
        partial(fp.avg_pool, ksize={"time": 5}, ceil_mode=True),
        lambda tas: [tas[:5].mean("time"), tas[5:10].mean("time"), tas[10:].mean("time")],
        [(0, 5), (5, 10), (10, 12)],
    ),
    "adaptive": (
        partial(fp.adaptive_avg_pool, output_size={"time": 5}),
        lambda tas: [tas[day * 12 // 5 : -(-(day + 1) * 12 // 5)].mean("time") for day in range(5)],
        [(0, 3), (2, 5), (4, 8), (7, 10), (9, 12)],
    ),
    "area": (
        partial(fp.area_pool, output_size={"time": 8}),
        lambda tas: tas[np.arange(24) // 2].variable.coarsen({"time": 3}, "mean"),
        [(1.5 * cell, 1.5 * cell + 1.5) for cell in range(8)],
    ),
    "cells": (
        lambda x, **options: fp.fractional_avg_pool(x, sequences={"time": [0, 7, 12]}, **options)[
            0
        ],
        lambda tas: [tas[:7].mean("time"), tas[7:].mean("time")],
        [(0, 7), (7, 12)],
    ),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("decoding", DECODINGS.values(), ids=DECODINGS)
@pytest.mark.parametrize("period", PERIODS)
def test_climate_periods(tmp_path, climate, decoding, period):
    pool, means, days = PERIODS[period]
    with xr.open_dataset(climate, **decoding) as ds:
        values, back = written(pool(ds, skip_nan=True), tmp_path)
    source = xr.load_dataset(climate, decode_coords="all")
    assert_allclose(values, means(source.tas), rtol=1e-9)
    xr.testing.assert_identical(back.lat_bnds, source.lat_bnds)
    with netCDF4.Dataset(tmp_path / "result.nc") as file:
        assert file["time"].units.startswith("days since 2000-02-23")
        assert_array_equal(file["time_bnds"][:], days)
        labels = np.arange(12) if period == "trailing" else np.mean(days, 1) - 0.5
        assert_array_equal(file["time"][:], labels)


@pytest.mark.parametrize("size", [(13, 17), (7, 40), (29, 9)])
def test_mode_overviews_of_any_size(size, rng, tmp_path):
    labels = rng.integers(0, 4, (61, 83), "u1")
    profile = {"height": 61, "width": 83, "count": 1, "dtype": "uint8", "transform": NORTH_UP}
    with rasterio.open(tmp_path / "labels.tif", "w", "GTiff", **profile) as file:
        file.write(labels, 1)
    with rasterio.open(tmp_path / "labels.tif") as file:
        expected = file.read(1, out_shape=size, resampling=Resampling.mode)
    assert_array_equal(fp.mode_pool(labels, output_size=size, ties="first"), expected)
