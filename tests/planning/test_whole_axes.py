"""A few windows that span a large input."""

import numpy as np
import pytest
from kernel_cases import assert_identical, finely_tiled  # noqa: F401

import fracpool as fp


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
    x = rng.random((90, 3, 70))[::-1, ::-1, ::-1]
    assert "read forward" in str(fp.explain(fp.median_pool, x, (90, 70), axis=(0, 2)))
    expected = np.median(x, (0, 2), keepdims=True)
    np.testing.assert_allclose(fp.median_pool(x, (90, 70), axis=(0, 2)), expected, 1e-15)
