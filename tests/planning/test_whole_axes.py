"""A few windows that span a large input."""

from functools import partial

import numpy as np
import pytest
from guarded import guarded_like
from kernel_cases import assert_identical, finely_tiled  # noqa: F401
from planned import all_kernels_of, first_launch, launches_of

import fracpool as fp
from fracpool.kernels.switches import switched


@pytest.mark.parametrize(
    ("shape", "axes"), [((9001,), (0,)), ((131, 50, 3), (0, 1)), ((2, 67, 41), (1, 2))]
)
@pytest.mark.parametrize("dtype", ["f4", ">i2"])
def test_slabs(shape, axes, dtype, rng):
    x, sizes = rng.integers(-99, 99, shape).astype(dtype), [shape[axis] for axis in axes]
    for pool, reduce in ((fp.avg_pool, np.mean), (fp.max_pool, np.max), (fp.min_pool, np.min)):
        assert "slabs" in str(fp.explain(pool, x, sizes, axis=axes))
        result = pool(x, sizes, axis=axes)
        assert_identical(result, reduce(x.astype(float), axes, keepdims=True).astype(result.dtype))


def test_slabs_leave_out_missing_data():
    x = np.full((2, 9000), np.nan)
    x[0, 8999] = -3
    np.testing.assert_array_equal(fp.max_pool(x, 9000, axis=1, skip_nan=True), [[-3], [np.nan]])


def test_a_flipped_median_is_read_forward(rng):
    x = rng.random((90, 33, 7))[::-1, ::-1, ::-1]
    assert "read forward" in str(fp.explain(fp.median_pool, x, (90, 7), axis=(0, 2)))
    expected = np.median(x, (0, 2), keepdims=True)
    np.testing.assert_allclose(fp.median_pool(x, (90, 7), axis=(0, 2)), expected, 1e-15)


VIEWS = {
    "a signal": lambda x: (x.ravel(), (0,)),
    "flipped": lambda x: (x[::-1, ::-1, ::-1], (0, 1, 2)),
    "a crop of planes": lambda x: (x[:, 1:, 2:-1], (1, 2)),
    "long lines": lambda x: (x.reshape(3, -1)[:, 5:].T, (0, 1)),
    "a crop of a volume": lambda x: (x[::-1, 1:, 2:-1], (0, 1, 2)),
    "pixels": lambda x: (x.reshape(70, -1, 3), (0, 1)),
    "reversed channels": lambda x: (x.reshape(70, -1, 3)[..., ::-1], (0, 1)),
    "two channels of three": lambda x: (x.reshape(70, -1, 3)[:, 1:, :2], (0, 1)),
    "one channel of three": lambda x: (x.reshape(70, -1, 3)[:, 2:, 1], (0, 1)),
    "every other sample": lambda x: (x.reshape(2, -1)[:, ::2], (1,)),
}


def huge_windows(view, dtype, rng):
    x, axes = VIEWS[view](rng.lognormal(3, 1, (3, 70, 263)).astype(dtype))
    return guarded_like(x, True), axes, {"ksize": [x.shape[axis] for axis in axes], "axis": axes}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", ["f4", "u1", ">i8"])
def test_a_huge_window_is_searched_in_slabs(view, dtype, rng):
    x, axes, window = huge_windows(view, dtype, rng)
    call = partial(fp.quantile_pool, x, [0, 0.5, 0.977, 1], **window)
    assert set(all_kernels_of(call)) == {"slab_search"}
    expected = np.quantile(x.astype(float), call.args[1], axes, keepdims=True)
    np.testing.assert_allclose(call(), expected, 2e-7)
    out = np.zeros((*expected.shape, 2), call().dtype)[..., 1]
    np.testing.assert_array_equal(call(out=out), call())


@pytest.mark.parametrize("step", [2000, 500, 1])
def test_many_quantiles_of_huge_windows_need_no_scratch_each(step):
    x, shares = np.zeros((3000, 3000), "f4"), np.linspace(0, 1, 101)
    with switched(shrink=1):
        one, many = (
            first_launch(fp.quantile_pool, x[:, :2000], q, 2000, step) for q in (0.5, shares)
        )
    assert many.scratch_bytes == one.scratch_bytes


def test_a_search_heeds_nan_in_any_slab(rng):
    x = rng.random((3, 20_000), "f4")
    x[0, -1] = x[1] = np.nan
    median = partial(fp.median_pool, x, 20_000, axis=1)
    assert set(all_kernels_of(median, skip_nan=True)) == {"slab_search"}
    np.testing.assert_array_equal(median()[:, 0], [np.nan, np.nan, np.median(x[2])])
    expected = [np.median(x[0, :-1]), np.nan, np.median(x[2])]
    np.testing.assert_array_equal(median(skip_nan=True)[:, 0], expected)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    ("pool", "reduce"),
    [(fp.avg_pool, np.ma.mean), (fp.std_pool, np.ma.std), (fp.count_pool, np.ma.count)],
)
def test_a_huge_window_with_gaps_is_folded_in_slabs(view, pool, reduce, rng):
    x, axes, window = huge_windows(view, "u2", rng)
    assert set(all_kernels_of(pool, x, nodata=20, **window)) == {"slab_fold"}
    expected = reduce(np.ma.masked_equal(x, 20), axis=axes, keepdims=True)
    np.testing.assert_allclose(pool(x, nodata=20, **window), expected, 1e-12)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    ("pool", "reduce"),
    [
        (fp.avg_pool, np.ma.mean),
        (fp.var_pool, np.ma.var),
        (fp.median_pool, np.ma.median),
        (fp.min_pool, np.ma.min),
    ],
)
def test_a_huge_masked_window_makes_many_tiles(view, pool, reduce, rng):
    data = rng.normal(50, 1, (3, 70, 263))
    x, axes = VIEWS[view](np.ma.masked_less(data, 49.5))
    window = {"ksize": [x.shape[axis] for axis in axes], "axis": axes}
    if x.ndim > len(axes):
        x[tuple(slice(None) if axis in axes else 1 for axis in range(x.ndim))] = np.ma.masked
    if pool is not fp.min_pool:
        assert min(launch.tiles for launch in launches_of(pool, x, **window)) >= 32
    result, expected = pool(x, **window), reduce(x, axis=axes, keepdims=True)
    np.testing.assert_array_equal(result.mask, np.ma.getmaskarray(expected))
    np.testing.assert_allclose(result.compressed(), np.ma.compressed(expected), 1e-12)


def test_slabs_of_an_extreme_keep_their_mask():
    x = np.ma.masked_all((3, 9000))
    x.data[...] = 7
    x[0, 8999], x[1, 4000], x[1, 8000] = -3, -0.0, 0.0
    assert "slabs" in str(fp.explain(fp.max_pool, x, 9000, axis=1))
    result = fp.max_pool(x, 9000, axis=1)[:, 0]
    assert result.mask.tolist() == [False, False, True]
    assert_identical(result.compressed(), np.array([-3, -0.0]))


def test_slabs_of_integers_add_up_exactly(rng):
    x = rng.integers(2**31, 2**32, (131, 70), "u4")
    assert "slabs" in str(fp.explain(fp.sum_pool, x, x.shape))
    assert_identical(fp.sum_pool(x, x.shape), x.sum(keepdims=True))
