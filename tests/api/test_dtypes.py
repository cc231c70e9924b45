"""Result dtypes, accumulators, and values at the ends of each dtype's range."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import reference

import fracpool as fp

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
HALVES = [np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)]
FLOATS = [*HALVES, np.dtype("float32"), np.dtype("float64")]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS]
AXES = {0: reference.regular_axis(9, 3, 2, (1, 1)), 1: reference.regular_axis(21, 3, 2, (1, 1))}


def sample(dtype, rng):
    """Over the whole range of an integer dtype, with a corner at each end of it."""
    if dtype not in INTEGERS:
        return (
            rng.random((9, 21)) < 0.3
            if dtype.kind == "b"
            else rng.normal(size=(9, 21)).astype(dtype)
        )
    info = np.iinfo(dtype)
    x = rng.integers(info.min, info.max, (9, 21), dtype, endpoint=True)
    x[:4, :4], x[-4:, -4:] = info.max, info.min
    return x


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_extremes_keep_the_dtype_and_are_exact(dtype, rng):
    x = sample(dtype, rng)
    for pool, largest in [(fp.max_pool, True), (fp.min_pool, False)]:
        result = pool(x, 3, 2, 1)
        assert result.dtype == dtype
        assert result.tobytes() == reference.extreme(x, AXES, largest).tobytes()
        only_padding = pool(x, 3, 2, 3)[0]
        assert (only_padding == reference.identity(dtype, largest)).all()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_averages_take_the_dtype_of_numpy_mean(dtype, rng):
    x = sample(dtype, rng)
    result = fp.avg_pool(x, 3, 2, 1)
    assert result.dtype == (dtype if dtype in FLOATS else np.float64)
    bound = (
        4 * float(ml_dtypes.finfo(result.dtype).eps) * reference.mean(abs(x.astype(float)), AXES)
    )
    assert (abs(result.astype(float) - reference.mean(x, AXES)) <= bound).all()


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_averages_are_exact_and_round_half_to_even(dtype, rng):
    x = sample(dtype, rng)
    exact = np.frompyfunc(lambda total, count: round(Fraction(total, count)), 2, 1)
    result = fp.avg_pool(x, 3, 2, 1, dtype=dtype)
    assert result.dtype == dtype
    assert (
        result.tolist() == exact(reference.total(x, AXES), reference.counts(x.shape, AXES)).tolist()
    )


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint32", "int64"])
def test_sums_widen_as_numpy_sum_does(dtype, rng):
    x = sample(np.dtype(dtype), rng)
    x = x >> 4 if dtype == "int64" else x
    result = fp.sum_pool(x, 3, 2, 1)
    assert result.dtype == x.sum().dtype
    assert result.tolist() == reference.total(x, AXES).tolist()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64"])
def test_an_integer_gradient_is_shared_out_in_fractions(dtype):
    assert fp.avg_pool_grad((2,), np.ones(2, dtype), 3, 1, 1).tolist() == [1, 1]


def test_halving_a_large_image_rounds_half_to_even(rng):
    image = rng.integers(0, 256, (64, 90, 3), np.uint8)
    expected = np.rint(image.reshape(32, 2, 45, 2, 3).mean(axis=(1, 3))).astype(np.uint8)
    result = fp.avg_pool(image, 2, data_format="HWC", dtype="uint8")
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("pool", "x", "options"),
    [
        (fp.sum_pool, np.full(3, 2**62), {}),
        (fp.sum_pool, np.full(3, -(2**62)), {}),
        (fp.sum_pool, np.full(3, 2**63, "uint64"), {}),
        (fp.sum_pool, np.full(3, 100), {"dtype": "uint8"}),
        (fp.sum_pool, np.full(3, 1), {"dtype": "bool"}),
        (fp.avg_pool, np.full(3, -1), {"dtype": "uint64"}),
        (fp.avg_pool, np.full(3, 100), {"dtype": "int8", "divisor": 1}),
        (fp.avg_pool, np.full(3, 255.5), {"dtype": "uint8"}),
        (fp.avg_pool, np.full(3, 2.0**63), {"dtype": "int64"}),
        (fp.avg_pool, np.full(3, np.nan), {"dtype": "int32"}),
        (fp.avg_pool, np.full(3, np.inf), {"dtype": "int32"}),
    ],
)
def test_a_result_that_would_wrap_round_is_refused(pool, x, options):
    with pytest.raises(ValueError, match="cannot hold"):
        pool(x, 3, **options)


def test_a_result_that_just_fits_is_given():
    assert fp.sum_pool([2**63 - 1, 2**63 - 1, -(2**63) + 1], 3).tolist() == [2**63 - 1]
    assert fp.sum_pool(np.array([2**63, 2**63 - 1, 0], "uint64"), 3).tolist() == [2**64 - 1]
    assert fp.sum_pool([100, 100, 55], 3, dtype="uint8").tolist() == [255]
    assert fp.avg_pool([0.5] * 3 + [1.5] * 3 + [254.5] * 3, 3, dtype="uint8").tolist() == [
        0,
        2,
        254,
    ]


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_half_precision_value_is_read_and_written(dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        wide = x.astype(np.float64)
        midpoints = ((wide[1:] + wide[:-1]) / 2).astype(dtype)  # every tie there is
        largest = np.maximum(wide[1:], wide[:-1])
    np.testing.assert_array_equal(fp.max_pool(x, 2, 1).astype(np.float64), largest)
    np.testing.assert_array_equal(fp.avg_pool(x, 2, 1).astype(float), midpoints.astype(float))


@pytest.mark.parametrize("dtype", [*HALVES, np.dtype("float32")], ids=str)
def test_a_large_constant_window_averages_to_the_constant(dtype):
    x = np.full((2000, 2000), 287.3, dtype)
    assert float(fp.avg_pool(x, 2000)[0, 0]) == pytest.approx(float(x[0, 0]), rel=2e-6)


@pytest.mark.parametrize(
    ("shape", "ksize", "strides"),
    [((1, 64, 64, 1), 61, 3), ((1, 300, 300, 1), 280, 1), ((1, 200, 200, 16), 190, 5)],
)
def test_float32_averages_are_within_the_promised_error(shape, ksize, strides, rng):
    x = (1000.1 + rng.random(shape) / 1000).astype(np.float32)  # rounding errors share a sign
    windows = np.lib.stride_tricks.sliding_window_view(x, (ksize, ksize), (1, 2))
    exact = windows[:, ::strides, ::strides].mean(axis=(-2, -1), dtype=np.float64)
    np.testing.assert_allclose(fp.avg_pool(x, ksize, strides), exact, rtol=2e-6)


@pytest.mark.parametrize(
    ("layout", "shape", "ksize", "strides"),
    [
        ("NHWC", (1, 70, 70, 40), 63, 1),
        ("NHWC", (1, 90, 90, 40), 70, 8),
        ("NHWC", (2, 33, 33, 80), 33, 33),
        ("NHWC", (2, 33, 33, 32), 33, 33),
        ("NCHW", (1, 2, 100, 100), 63, 1),
        ("NCHW", (1, 2, 200, 600), (200, 600), 1),
        ("NCHW", (1, 2, 200, 600), (100, 300), (100, 300)),
    ],
)
def test_float32_averages_survive_terms_that_a_running_sum_would_drop(
    layout, shape, ksize, strides
):
    # Beside 1, each of the others rounds away. The 1 comes first, for some window, in every stage.
    x, spatial = np.full(shape, 2.0**-24, np.float32), (layout.index("H"), layout.index("W"))
    np.moveaxis(x, spatial, (0, 1))[0, 0] = 1
    np.moveaxis(x, spatial, (0, 1))[-1, -1] = 1
    exact = fp.avg_pool(x.astype(np.float64), ksize, strides, data_format=layout)
    np.testing.assert_allclose(fp.avg_pool(x, ksize, strides, data_format=layout), exact, rtol=2e-6)


@pytest.mark.parametrize(("size", "ksize"), [(200, 3), (200, 40), (9000, 40)])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38])
def test_an_extreme_value_affects_only_its_own_windows(value, size, ksize, rng):
    x = rng.random(size, np.float32)
    x[100:103] = value  # their sum is beyond float32, but their mean is not
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), ksize)
    np.testing.assert_allclose(fp.avg_pool(x, ksize, 1), windows.mean(axis=1), rtol=2e-6)
    np.testing.assert_array_equal(fp.max_pool(x, ksize, 1), windows.max(axis=1))


def test_a_wider_dtype_holds_what_the_input_dtype_cannot():
    x = np.full(3, 60_000, np.float16)
    assert fp.sum_pool(x, 3, dtype="float32").tolist() == [180_000]


@pytest.mark.parametrize("dtype", ["complex64", "object", "U1", "M8[s]", "m8[s]", "f4,f4"])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(TypeError, match=r"^x must hold"):
        fp.max_pool(np.zeros(3, dtype), 3)
    with pytest.raises(TypeError, match=r"^grad must hold"):
        fp.avg_pool_grad((3,), np.zeros(1, dtype), 3)
    with pytest.raises(TypeError, match=r"^dtype must hold"):
        fp.avg_pool(np.zeros(3), 3, dtype=dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_global_pooling_of_many_planes_whatever_the_lanes_in_a_register(dtype, rng):
    x = rng.random((2, 64, 7, 7)).astype(dtype)
    result = fp.adaptive_avg_pool(x, 1, data_format="NCHW")
    np.testing.assert_allclose(result, x.mean(axis=(2, 3), keepdims=True), rtol=2e-6)
