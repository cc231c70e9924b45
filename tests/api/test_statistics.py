"""What the statistics and their options mean, and the errors that name them."""

import math
import tracemalloc
from fractions import Fraction
from functools import partial

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fracpool as fp
from fracpool.kernels.switches import switched

NAN = math.nan


def test_labels_are_not_rounded_through_floats():
    x = np.array([[2**63 + 3, 2**63 + 3], [2**63 + 9, 7]], "u8")
    assert_array_equal(fp.mode_pool(x, 2), np.array([[2**63 + 3]], "u8"), strict=True)


@pytest.mark.parametrize(("ties", "winners"), [("smallest", [3, 3]), ("First", [3, 5])])
def test_ties_of_the_mode(ties, winners):
    assert fp.mode_pool([5, 3, 3, 5, 3, 5, 5, 3], 4, ties=ties).tolist() == winners


def test_an_infinity_makes_a_variance_nan_wherever_it_lies():
    x = np.array([1, np.inf, np.inf, 1, 1, -np.inf, -np.inf, 1])
    assert_array_equal(fp.var_pool(x, 2), [NAN] * 4)


def test_variance_at_the_ends_of_the_range():
    x = np.array([1e300, 1e300, -1e300, 1e300, np.inf, 1, np.inf, np.inf])
    assert_array_equal(fp.var_pool(x, 2), [0, np.inf, NAN, NAN])
    assert_array_equal(fp.var_pool(x[3:6], 1), [0, NAN, 0])
    assert_allclose(fp.std_pool(np.float32([3e38, -3e38, 1e-30, 3e-30]), 2), [3e38, 1e-30], 1e-6)


def test_quantiles_at_the_ends_of_the_range():
    x = np.array([-1.5e308, 1.5e308, 1.5e308, 1.7e308, np.inf, np.inf, -np.inf, 0])
    assert_array_equal(fp.median_pool(x, 2), [0, 1.6e308, np.inf, -np.inf])
    assert_allclose(fp.quantile_pool(x, 0.75, 2), [7.5e307, 1.65e308, np.inf, -np.inf])


@pytest.mark.parametrize("method", ["lower", "higher", "nearest", "midpoint", "linear"])
def test_ranks_round_as_numpy_s_do(method):
    x = np.arange(31.0) ** 2
    for q, taps in [(0.1, 6), (0.1, 11), (0.7, 11), (0.35, 31), (1 / 3, 4)]:
        result = fp.quantile_pool(x[:taps], q, taps, method=method)
        assert_allclose(result, [np.quantile(x[:taps], q, method=method)], 1e-15)


@pytest.mark.parametrize(
    ("x", "nodata", "dtype", "expected"),
    [
        (np.int16([-1, 1, -2, 1, -1, 2, 0, 0]), 0, "i2", [1, -1, 1, 0]),
        (np.int64([-1, 1, -2, 1, -1, 2, 0, 0]), 0, "i1", [1, -1, 1, 0]),
        (np.float32([4, 6, 3, 5]), 5, "f4", [np.nextafter(np.float32(5), np.float32(9)), 3]),
        (np.float32([254.75, 254.5, 0, 0]), 255, "u1", [254, 0]),
    ],
)
@pytest.mark.parametrize("function", [fp.avg_pool, fp.median_pool])
def test_valid_data_never_average_to_nodata(function, x, nodata, dtype, expected):
    assert_array_equal(function(x, 2, nodata=nodata, dtype=dtype), np.array(expected, dtype))


@pytest.mark.parametrize("flags", [1, 0], ids=["flags", "no flags"])
@pytest.mark.parametrize(
    ("dtype", "p", "far"), [("f8", 2, 1e300), ("f8", 3, 1e300), ("f4", 40, 1e37)]
)
def test_norms_neither_overflow_nor_underflow(dtype, p, far, flags):
    scales = np.array([far, 1 / far, 1, 0, np.inf, NAN])
    x = np.outer(scales, [3, -4]).astype(dtype).ravel()
    with switched(flags=flags):
        for cut in (np.s_[:2], np.s_[2:4], np.s_[:]):
            expected = (scales.repeat(2)[cut][::2]) * (3.0**p + 4.0**p) ** (1 / p)
            assert_allclose(fp.lp_pool(x[cut], p, 2), expected, 4 * np.finfo(dtype).eps)


def test_a_norm_ignores_an_underflow_that_came_before_it(rng):
    x, tiny = rng.random(400), float(rng.random() * 1e-200)
    expected = np.sqrt(x[::2] ** 2 + x[1::2] ** 2)  # NumPy leaves the flags clear
    before = [fp.lp_pool(x, 2, 2) for _ in range(3)][-1]
    assert tiny * tiny == 0
    assert_array_equal(fp.lp_pool(x, 2, 2), before)
    assert_allclose(before, expected, 3e-16)


@pytest.mark.parametrize("dtype", ["i8", "u8", ">i8"])
def test_means_of_the_largest_integers_are_exact(dtype, rng):
    x = rng.integers(0, 2**64, 300, "u8").astype(dtype)
    x[:6] = np.iinfo(x.dtype.name).max
    expected = [round(Fraction(sum(x[at : at + 6].tolist()), 6)) for at in range(295)]
    assert fp.avg_pool(x, 6, 1, dtype=dtype).tolist() == expected


def test_axis_takes_any_rank_and_its_own_order(rng):
    x = rng.random((2, 1, 3, 4, 6, 8))
    result, indices = fp.max_pool(x, (4, 2), axis=(-1, 3), return_indices=True)
    assert_array_equal(result, x.reshape(2, 1, 3, 2, 2, 6, 2, 4).max((4, 7)))
    assert result.shape == fp.output_shape(x.shape, (4, 2), axis=(-1, 3))
    rows, columns = np.divmod(indices, 8)
    a, b, c, _, d, _ = np.indices(result.shape, sparse=True)
    assert_array_equal(x[a, b, c, rows, d, columns], result)
    unpooled = fp.max_unpool(result, indices, x.shape, axis=(-1, 3))
    assert_array_equal(unpooled[unpooled > 0], x[unpooled > 0])
    assert_array_equal(fp.max_pool_grad(x, result, (4, 2), axis=(-1, 3)), unpooled)
    assert_array_equal(
        fp.max_pool_grad_from_indices(x.shape, result, indices, axis=(3, 5)), unpooled
    )


def test_sequences_and_sizes_follow_the_order_of_axis(rng):
    x = rng.random((9, 2, 13))
    y, columns, rows = fp.fractional_avg_pool(x, output_size=(5, 4), axis=(2, 0), seed=1)
    assert (y.shape, columns[-1], rows[-1]) == ((4, 2, 5), 13, 9)
    plain = {"data_format": "HCW"}
    assert_array_equal(y, fp.fractional_avg_pool(x, sequences=[rows, columns], **plain)[0])
    assert_array_equal(
        fp.fractional_avg_pool_grad(x.shape, y, columns, rows, axis=(2, 0)),
        fp.fractional_avg_pool_grad(x.shape, y, rows, columns, **plain),
    )
    assert_array_equal(
        fp.fractional_max_pool_grad(x, y, columns, rows, axis=(2, 0)),
        fp.fractional_max_pool_grad(x, y, rows, columns, **plain),
    )
    assert_array_equal(
        fp.adaptive_max_pool(x, (5, 4), axis=(2, 0)), fp.adaptive_max_pool(x, (4, 5), **plain)
    )
    assert_array_equal(
        fp.adaptive_avg_pool_grad(x.shape, y, axis=(2, 0)),
        fp.adaptive_avg_pool_grad(x.shape, y, **plain),
    )


@pytest.mark.parametrize(
    ("boundary", "padded"),
    [
        ("reflect", "ddcbaabcddcbaa"),
        ("mirror", "bcdcbabcdcbabc"),
        ("nearest", "aaaaaabcdddddd"),
        ("WRAP", "dabcdabcdabcda"),
    ],
)
def test_what_each_boundary_holds(boundary, padded):
    x = np.frombuffer(b"abcd", "u1")
    for given in (x, da.from_array(x, 1)):
        assert (
            np.asarray(fp.max_pool(given, 1, 1, 5, boundary=boundary)).tobytes() == padded.encode()
        )


def test_a_boundary_copies_only_the_rim(rng):
    x = rng.random((700, 600), "f4")
    options = {"boundary": ("wrap", "mirror"), "out": np.empty_like(x)}
    padded = np.pad(np.pad(x, [(2, 2), (0, 0)], "wrap"), [(0, 0), (2, 2)], "reflect")
    assert_array_equal(fp.max_pool(x, 5, 1, "SAME", **options), fp.max_pool(padded, 5, 1))
    assert peak_of(partial(fp.max_pool, x, 5, 1, "SAME", **options)) < x.nbytes / 8


def peak_of(call):
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_a_global_median_or_mode_needs_no_copy(rng):
    x = rng.standard_normal(3_000_001, "f4")
    x[rng.integers(x.size, size=9)] = 0.25
    assert fp.median_pool(x, x.size) == np.median(x) and fp.mode_pool(x, x.size) == 0.25
    for function in (fp.median_pool, fp.mode_pool):
        assert peak_of(partial(function, x, x.size)) < x.nbytes / 2


def test_a_few_long_windows_need_no_copy(rng):
    x = rng.standard_normal(1_000_000, "f4")
    whole = partial(fp.avg_pool, x, x.size, skip_nan=True, dtype="i4")
    for call in (partial(fp.area_pool, x, 7), whole):
        assert peak_of(call) < x.nbytes / 4


def test_missing_data_in_adaptive_and_fractional_windows():
    x, missing = np.array([1, NAN, 3, NAN, NAN, 6, 7, 9]), {"skip_nan": True, "min_count": 2}
    assert_array_equal(fp.adaptive_avg_pool(x, 3, **missing), [2, 4.5, 22 / 3])
    cells = {"sequences": [[0, 3, 6, 8]], **missing}
    assert_array_equal(fp.fractional_avg_pool(x, **cells)[0], [2, NAN, 8])
    assert_array_equal(fp.fractional_max_pool(x, **cells)[0], [3, NAN, 9])
    values, indices = fp.adaptive_max_pool(x, 4, return_indices=True, **missing)
    assert_array_equal([values, indices], [[NAN, NAN, NAN, 9], [-1, -1, -1, 7]])


def test_dtype_of_adaptive_and_fractional_averages():
    x = np.uint8([255, 254, 1, 2, 2])
    assert_array_equal(fp.adaptive_avg_pool(x, 2, dtype="u1"), np.uint8([170, 2]), strict=True)
    y, _ = fp.fractional_avg_pool(x, sequences=[[0, 2, 5]], dtype="u1")
    assert_array_equal(y, np.uint8([254, 2]), strict=True)


def test_a_window_of_only_padding_is_missing_in_the_statistics_alone():
    window = 1, 1, 1
    assert fp.avg_pool([5.0], *window).tolist() == [0, 5, 0]
    assert fp.count_pool([5.0], *window).tolist() == [0, 1, 0]
    for function in (fp.median_pool, fp.mode_pool):
        assert_array_equal(function([5.0], *window), [NAN, 5, NAN])


def test_a_count_has_no_mask():
    counts = fp.count_pool(np.ma.MaskedArray([1, 2, 3, 4], [1, 1, 0, 1]), 2)
    assert type(counts) is np.ndarray and counts.tolist() == [0, 1]


X = np.arange(24).reshape(4, 6)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        *(
            ("axis", partial(fp.max_pool, X, 2, axis=axis))
            for axis in (2, -3, (), (1, -1), 1.0, "0", True)
        ),
        ("axis and data_format", partial(fp.area_pool, X, 2, axis=0, data_format="HW")),
        ("ksize", partial(fp.mode_pool, X, (2, 2), axis=0)),
        ("ksize", partial(fp.mode_pool, X, {"x": 2})),
        ("ksize", partial(fp.max_pool, X, {"x": 2})),
        *(("boundary", partial(fp.avg_pool, X, 2, boundary=b)) for b in ("edge", 0, ["wrap"] * 3)),
        ("boundary", partial(fp.max_pool, X, 2, boundary="wrap", return_indices=True)),
        ("boundary", partial(fp.avg_pool, X[:0], 1, 1, 1, boundary="wrap")),
        *(("min_count", partial(fp.sum_pool, X, 2, min_count=n)) for n in (-1, 1.5, None, 5)),
        ("min_count", partial(fp.mode_pool, X, 1, 1, 1)),
        ("min_count", partial(fp.max_pool, da.from_array(X), 3, 1, 1, min_count=5)),
        ("min_count", partial(fp.fractional_max_pool, X, 1.5, min_count=3)),
        *(("ddof", partial(fp.var_pool, X, 2, ddof=ddof)) for ddof in (-1, 0.5)),
        *(
            ("q", partial(fp.quantile_pool, X, q, 2))
            for q in (-0.1, 50, NAN, [[0.5]], [], [0.5, 2], "a")
        ),
        ("method", partial(fp.quantile_pool, X, 0.5, 2, method="hazen")),
        ("ties", partial(fp.mode_pool, X, 2, ties=None)),
        ("dtype", partial(fp.median_pool, X * 20, 2, dtype="u1")),
        ("dtype", partial(fp.var_pool, X * 20, 2, dtype="u1")),
        ("dtype", partial(fp.median_pool, X * NAN, 2, dtype="u1")),
        ("output_size", partial(fp.area_pool, X, 0)),
    ],
)
def test_errors_name_the_argument(name, call):
    with pytest.raises((TypeError, ValueError), match=rf"\b{name}\b"):
        call()


@pytest.mark.parametrize("size", [9, 40_000])
def test_a_hard_mask_on_out_does_not_keep_what_the_boundary_fills(size):
    x = np.ma.MaskedArray(np.ones(size), np.arange(size) < 3)
    out = np.ma.MaskedArray(np.zeros(size), hard_mask=True)
    assert fp.avg_pool(x, 3, 1, 1, boundary="wrap", out=out) is out
    assert out[:3].tolist() == [1, None, 1]
