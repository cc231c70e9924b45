"""skip_nan, nodata and masks leave elements out, from the divisor too."""

import numpy as np
import pytest
import reference

import fracpool as fp

NODATA = -9999.0
# As (shape in HWC, ksize, strides, padding).
NARROW, WIDE = ((9, 11, 1), 3, 2, 1), ((7, 6, 17), 3, 2, 1)
LARGE, LONG = ((70, 90, 1), 2, 2, 1), ((40, 36, 3), 18, 1, 2)


class Case:
    """Small integers, some of them missing in one of three ways."""

    def __init__(self, way, layout, rng):
        shape, ksize, strides, pad = layout
        self.way, self.window, self.size = way, (ksize, strides, pad), ksize**2
        self.axes = {
            i: reference.regular_axis(shape[i], ksize, strides, (pad, pad)) for i in (0, 1)
        }
        self.values = rng.integers(-9, 9, shape).astype(np.float32)
        self.absent = rng.random(shape) < 0.3
        self.absent[:ksize, :ksize] = True
        self.present = reference.total(~self.absent, self.axes).astype(int)
        self.sums = reference.total(self.filled(0), self.axes).astype(float)

    def filled(self, value):
        return np.where(self.absent, np.float32(value), self.values)

    def pool(self, function, **options):
        x, missing = {
            "skip_nan": (self.filled(np.nan), {"skip_nan": True}),
            "nodata": (self.filled(NODATA), {"nodata": NODATA}),
            "mask": (np.ma.array(self.filled(np.nan), mask=self.absent), {}),
        }[self.way]
        return function(x, *self.window, data_format="HWC", **missing, **options)

    def check(self, result, expected):
        assert np.ma.isMaskedArray(result) == (self.way == "mask") and result.dtype == np.float32
        nothing = NODATA if self.way == "nodata" else np.nan
        expected = np.where(self.present, expected, nothing)
        np.testing.assert_allclose(np.ma.filled(result, np.nan), expected, 1e-6)
        if self.way == "mask":
            np.testing.assert_array_equal(result.mask, self.present == 0)


every_way = pytest.mark.parametrize("way", ["skip_nan", "nodata", "mask"])


@every_way
@pytest.mark.parametrize("layout", [NARROW, WIDE, LARGE, LONG])
def test_averages_with_each_divisor(way, layout, rng):
    case = Case(way, layout, rng)
    absent = reference.counts(case.absent.shape, case.axes) - case.present
    for divisor, count in [
        ("EXCLUDE_PADDING", case.present),
        ("INCLUDE_PADDING", case.size - absent),
        (7, 7),
    ]:
        case.check(case.pool(fp.avg_pool, divisor=divisor), case.sums / np.maximum(count, 1))


@every_way
def test_sums_and_minima(way, rng):
    case = Case(way, NARROW, rng)
    case.check(case.pool(fp.sum_pool), case.sums)
    case.check(case.pool(fp.min_pool), reference.extreme(case.filled(np.inf), case.axes, False))


@every_way
@pytest.mark.parametrize("layout", [NARROW, WIDE, LARGE])
def test_maxima(way, layout, rng):
    case = Case(way, layout, rng)
    case.check(case.pool(fp.max_pool), reference.extreme(case.filled(-np.inf), case.axes))


@every_way
@pytest.mark.parametrize("layout", [NARROW, WIDE])
def test_indices_never_point_at_missing_data(way, layout, rng):
    case = Case(way, layout, rng)
    case.values[case.values < 0] = -np.inf  # still data, so it beats what is missing
    maxima, indices = case.pool(fp.max_pool, return_indices=True)
    ranks = np.where(case.absent, -2, np.maximum(case.values, -1))
    case.check(maxima, reference.extreme(case.filled(-np.inf), case.axes))
    np.testing.assert_array_equal(
        indices, np.where(case.present, reference.winners(ranks, case.axes), -1)
    )


def test_a_nan_that_is_not_declared_missing_still_spreads():
    x = np.array([1, np.nan, NODATA, 2, NODATA, 4], np.float32)
    np.testing.assert_array_equal(fp.max_pool(x, 3, nodata=NODATA), [np.nan, 4])
    np.testing.assert_array_equal(fp.avg_pool(x, 3, nodata=NODATA), [np.nan, 3])
    np.testing.assert_array_equal(fp.avg_pool(np.ma.masked_equal(x, NODATA), 3).data, [np.nan, 3])


def test_the_three_ways_combine():
    x = np.ma.array([np.nan, NODATA, 50, 2, 4, np.nan], "float32", mask=[0, 0, 1, 0, 0, 0])
    assert fp.avg_pool(x, 3, skip_nan=True, nodata=NODATA).tolist() == [None, 3]


def test_nodata_nan_means_skip_nan():
    assert fp.avg_pool(np.array([1, np.nan, 3], "float32"), 3, nodata=np.nan).tolist() == [2]


def test_nodata_is_rounded_as_the_array_would_store_it():
    assert fp.avg_pool(np.array([0.1, 1, 3], "float32"), 3, nodata=0.1).tolist() == [2]


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_integer_nodata_is_compared_exactly(dtype):
    top = int(np.iinfo(dtype).max)
    x = np.array([top, top - 1, top - 3, top, top, top], dtype)
    assert fp.max_pool(x, 3, nodata=top).tolist() == [top - 1, top]
    assert fp.avg_pool(x, 3, nodata=top, dtype=dtype).tolist() == [top - 2, top]


@pytest.mark.parametrize(("dtype", "nodata"), [("u1", -1), ("u1", 256), ("i4", 0.5), ("f4", 1e40)])
def test_nodata_must_be_a_value_of_the_dtype(dtype, nodata):
    with pytest.raises(ValueError, match="nodata"):
        fp.max_pool(np.ones(3, dtype), 3, nodata=nodata)


def test_an_integer_result_needs_a_way_to_say_nothing_was_left():
    x = np.array([1, 2, np.nan, np.nan, np.nan, np.nan])
    assert fp.avg_pool(x, 3, skip_nan=True, nodata=255, dtype="uint8").tolist() == [2, 255]
    assert fp.avg_pool(np.ma.masked_invalid(x), 3, dtype="uint8").tolist() == [2, None]
    with pytest.raises(ValueError, match="give nodata"):
        fp.avg_pool(x, 3, skip_nan=True, dtype="uint8")


def test_a_mask_is_not_dropped_after_a_plain_call():
    x = np.array([1, 9, 2], np.float32)
    assert fp.max_pool(x, 3).tolist() == fp.max_pool(x, 3).tolist() == [9]
    assert fp.max_pool(np.ma.array(x, mask=[0, 1, 0]), 3).tolist() == [2]
    assert np.ma.isMaskedArray(fp.max_pool(np.ma.array(x), 3))


def test_masks_reach_the_other_kinds_of_pooling():
    x = np.ma.array([3, 99, 4, 99, 99, 99], "float32", mask=[0, 1, 0, 1, 1, 1])
    assert fp.lp_pool(x, 2, 3).tolist() == [5, None]
    assert fp.adaptive_avg_pool(x, 2).tolist() == [3.5, None]
    assert fp.fractional_max_pool(x, sequences=[[0, 3, 6]])[0].tolist() == [4, None]
    assert fp.max_pool_grad(x, np.ones(2), 3).tolist() == [0, 0, 1, 0, 0, 0]


def test_a_mask_may_lie_differently_in_memory_from_its_data(rng):
    data, mask = rng.random((7, 9), np.float32), rng.random((7, 9)) < 0.5
    expected = fp.max_pool(np.ma.array(data, mask=mask), 3)
    assert (
        fp.max_pool(np.ma.array(np.asfortranarray(data), mask=mask), 3).tolist()
        == expected.tolist()
    )
