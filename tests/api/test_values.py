"""Values that are easy to misread: odd bools, huge integers, NA, and numbers near `nodata`."""

import math
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import pytest
import reference

import fracpool as fp
from fracpool.kernels.switches import switched

FLOAT32_LOWEST = float(np.finfo("f4").min)


def stored_oddly(truth, rng):
    return (truth * rng.integers(1, 256, truth.shape)).astype("u1").view(bool)


@pytest.mark.parametrize(
    "pool",
    [
        partial(fp.avg_pool, ksize=2),
        partial(fp.sum_pool, ksize=3, dtype="i1"),
        partial(fp.max_pool, ksize=2, return_indices=True),
        partial(fp.min_pool, ksize=2),
        partial(fp.var_pool, ksize=3),
        partial(fp.median_pool, ksize=2),
        partial(fp.mode_pool, ksize=3),
        partial(fp.count_pool, ksize=2, nodata=True),
        partial(fp.area_pool, output_size=5),
        lambda x: fp.lp_pool_grad(x, x[::2, ::2], 3, 2),
        lambda x: fp.max_pool_grad(x, x[::2, ::2], 2),
        lambda x: fp.avg_pool_grad((24, 36), x, 2),
        lambda x: fp.avg_pool_grad(x.shape, np.ones((6, 9)), 2, present=x),
        lambda x: fp.area_pool_grad(x.shape, np.ones((5, 5)), present=x),
        lambda x: fp.avg_pool(np.ma.MaskedArray(np.arange(216.0).reshape(x.shape), x), 2).data,
    ],
)
def test_a_bool_is_true_if_its_byte_is_not_zero(pool, rng):
    truth = rng.random((12, 18)) < 0.6
    assert np.asarray(pool(stored_oddly(truth, rng))).tobytes() == np.asarray(pool(truth)).tobytes()


def test_odd_bools_in_a_large_image(rng):
    truth = rng.random((200, 300)) < 0.5
    expected = truth.reshape(100, 2, 150, 2).mean((1, 3))
    np.testing.assert_array_equal(fp.avg_pool(stored_oddly(truth, rng), 2), expected)


def huge_integers(dtype, rng):
    """Blocks of 6: close together at the ends of the range and about 2**53, and far apart."""
    lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    levels = [lowest, highest - 99, 2**53 - 50, 2**60 + 2**32 - 50, 0]
    near = [level + int(offset) for level in levels for offset in rng.integers(100, size=12)]
    far = rng.integers(lowest, highest, 60, dtype, endpoint=True).tolist()
    opposed = [lowest, highest] * 3 + [-(2**60) - 1 if lowest else 0, 2**60 + 3] * 3
    return np.array(near + far + opposed, dtype)


def of_blocks(function, x, length=6):
    return [function(block) for block in x.reshape(-1, length).tolist()]


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_variances_of_huge_integers(dtype, rng):
    x = huge_integers(dtype, rng)
    expected = np.array(of_blocks(reference.variance, x), float)
    np.testing.assert_allclose(fp.var_pool(x, 6), expected, 1e-13)


@pytest.mark.parametrize(("shape", "ksize"), [((5000,), 40), ((70, 80), 5)])
def test_a_moving_deviation_does_not_depend_on_the_level(shape, ksize, rng):
    x = rng.integers(-99, 99, shape)
    expected = fp.std_pool(x.astype(float), ksize, 1, "SAME")
    np.testing.assert_allclose(fp.std_pool(x + 2**62, ksize, 1, "SAME"), expected, 1e-13)


@pytest.mark.parametrize("dtype", ["i8", "u8"])
@pytest.mark.parametrize("q", [0.125, 0.5, 0.75])
def test_quantiles_of_huge_integers(dtype, q, rng):
    x = huge_integers(dtype, rng)
    expected = of_blocks(partial(reference.quantile, q=q), x)
    assert fp.quantile_pool(x, q, 6, dtype=dtype).tolist() == list(map(round, expected))
    np.testing.assert_allclose(fp.quantile_pool(x, q, 6), np.array(expected, float), 3e-16)


def test_a_quantile_of_huge_integers_is_exact_at_any_q(rng):
    x = rng.integers(-(2**63), 2**63, 120)
    for q in rng.uniform(0.01, 1, 5):
        expected = of_blocks(partial(reference.quantile, q=q), x, 2)
        assert fp.quantile_pool(x, q, 2, dtype="i8").tolist() == list(map(round, expected))


def test_quantiles_of_ordinary_integers_are_numpys(rng):
    x = rng.integers(-9999, 9999, (20, 6))
    np.testing.assert_allclose(
        fp.quantile_pool(x, 0.3, 6, axis=1)[:, 0], np.quantile(x, 0.3, 1), 3e-16
    )


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_a_huge_quantile_steps_off_nodata_on_its_own_side(dtype):
    nodata = 2**62
    x = np.array([-2, 5, -1, 4], "i8") + nodata  # so a quarter below it, and a quarter above
    result = fp.quantile_pool(x, 0.25, 2, nodata=nodata, dtype=dtype)
    assert result.tolist() == [nodata - 1, nodata + 1]


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_means_of_huge_integers_with_gaps(dtype, rng):
    x = huge_integers(dtype, rng)
    hidden = np.ma.MaskedArray(x, np.arange(x.size) % 6 == 1)
    kept = np.delete(x.reshape(-1, 6), 1, 1)
    for divisor, count in (("exclude_padding", 5), ("include_padding", 5), (2**40 + 1, 2**40 + 1)):
        expected = [round(Fraction(total, count)) for total in of_blocks(sum, kept, 5)]
        assert fp.avg_pool(hidden, 6, divisor=divisor, dtype=dtype).tolist() == expected


def test_an_area_mean_of_huge_integers_at_an_odd_ratio(rng):
    x = rng.integers(-(2**63), 2**63, (751, 733))
    covers = {axis: reference.covers(size, 2) for axis, size in enumerate(x.shape)}
    sums = covers[0] @ x.astype(object) @ covers[1].T
    expected = [[round(Fraction(total, x.size)) for total in row] for row in sums]
    assert fp.area_pool(x, 2, dtype="i8").tolist() == expected


@pytest.mark.parametrize("kind", [pd.array, pd.Series, pd.Index])
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("Int64", 2**62 + 1),
        ("UInt64", 2**64 - 1),
        ("Int8", -7),
        ("Float32", 0.5),
        ("boolean", True),
    ],
)
def test_nullable_dtypes_are_read_exactly(kind, dtype, value):
    result = fp.min_pool(kind([value, None, None, None], dtype=dtype), 2)
    assert result.dtype == pd.api.types.pandas_dtype(dtype).numpy_dtype
    assert result.tolist() == [value, None]
    assert type(fp.min_pool(kind([value, value], dtype=dtype), 2)) is np.ndarray


def test_a_frame_masks_na_but_not_nan():
    frame = pd.DataFrame({"a": pd.array([2, None, None, None]), "b": [1.0, 3, np.nan, 5]})
    result = fp.avg_pool(frame, 2, axis=0)
    np.testing.assert_array_equal(result.filled(-1), [[2, 2], [-1, np.nan]])
    stamps = pd.DataFrame({"a": pd.array([2**60 + 1, None]), "b": [2**60 + 3, 0]})
    assert fp.max_pool(stamps, 2, axis=0).tolist() == [[2**60 + 1, 2**60 + 3]]


@pytest.mark.parametrize("flags", [1, 0], ids=["flags", "no flags"])
@pytest.mark.parametrize("overlapping", [False, True])
def test_the_longest_cell_does_not_overflow(overlapping, flags):
    for size in (300, 301, 302):  # the later ones are shaped from a template
        x, edges = np.full((size, 40), 3.3e38, "f4"), [[*range(99), size], [0, 1, 2, 3, 40]]
        with switched(flags=flags):
            result = fp.fractional_avg_pool(x, sequences=edges, overlapping=overlapping)[0]
        np.testing.assert_allclose(result, 3.3e38, 2e-6)


@pytest.mark.parametrize(
    ("pool", "data", "nodata"),
    [
        (fp.var_pool, [4.0, 4], 0),
        (fp.std_pool, [1, 5], 2),
        (fp.sum_pool, [-3.0, 3], 0),
        (partial(fp.sum_pool, dtype="f4"), [-9000, -999], -9999),
        (partial(fp.lp_pool, p=2), [3.0, 4], 5),
        (partial(fp.lp_pool, p=math.inf), [-5.0, 4], 5),
        (partial(fp.quantile_pool, q=0, method="lower", dtype="f4"), [1 + 2.0**-40, 2], 1),
    ],
)
def test_a_float_result_steps_off_nodata(pool, data, nodata):
    result = pool(np.array([*data, nodata, nodata]), ksize=2, nodata=nodata)
    above = np.nextafter(result.dtype.type(nodata), result.dtype.type(np.inf))
    assert result.tolist() == [above, nodata]


def test_an_integer_variance_steps_off_nodata_but_an_integer_sum_is_exact():
    x = np.array([3, 3, -2, 2, 0, 0], "i2")
    assert fp.var_pool(x, 2, nodata=0, dtype="i2").tolist() == [1, 4, 0]
    assert fp.sum_pool(x, 2, nodata=0).tolist() == [6, 0, 0]
    assert fp.sum_pool(x.astype("f4"), 2, nodata=0, dtype="i4").tolist() == [6, 0, 0]


@pytest.mark.parametrize(
    ("dtype", "tag"),
    [("f4", -3.402823e38), ("f4", 3.402823e38), ("f4", -3.402824e38), ("f8", -1.797693e308)],
)
def test_a_rounded_tag_matches_the_end_of_the_range_too(dtype, tag):
    extreme = math.copysign(np.finfo(dtype).max, tag)
    held = float(np.array(min(tag, extreme, key=abs), dtype))
    x = np.array([extreme, 3, held, 5, extreme, held, -extreme, extreme], dtype)
    for pool in (fp.avg_pool, fp.min_pool, fp.median_pool):
        assert pool(x, 2, nodata=tag).tolist() == [3, 5, held, -extreme]
    assert fp.count_pool(x, 2, nodata=tag).tolist() == [1, 1, 0, 1]


def test_a_tag_that_is_only_roughly_the_end_matches_itself_alone():
    x = np.array([FLOAT32_LOWEST, -3.4028e38], "f4")
    assert fp.count_pool(x, 1, nodata=-3.4028e38).tolist() == [1, 0]


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_sum_steps_aside_from_the_extreme_that_nodata_matches(sign):
    halves, nodata = np.full(2, sign * np.finfo("f4").max / 2, "f4"), sign * 3.402823e38
    total = fp.sum_pool(halves, 2, nodata=nodata)
    assert fp.count_pool(total, 1, nodata=nodata) == 1
    np.testing.assert_allclose(total, 2.0 * float(halves[0]), 1e-6)


@pytest.mark.parametrize("dtype", ["u1", "i1", "?"])
def test_long_windows_of_bytes_end_where_they_should(dtype):
    """Their widest vector has more lanes than a signed byte can count."""
    for taps in range(1792, 2048, 17):
        x = np.zeros((3, 2 * taps), dtype)
        x[0, taps - 1] = x[1, taps] = x[2, taps + 100] = 1
        assert fp.max_pool(x, taps, axis=1).tolist() == [[1, 0], [0, 1], [0, 1]]
