import sys

import numpy as np
import pytest

from fracpool.compat import tf

ops = tf.raw_ops
WINDOW = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
IMAGES, POOLED = np.ones((2, 4, 4, 2), np.float32), np.ones((2, 2, 2, 2), np.float32)


def row(values, dtype=np.float32):
    return np.array(values, dtype).reshape(1, 1, -1, 1)


@pytest.mark.parametrize("op", [ops.FractionalAvgPool, ops.FractionalMaxPool])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(
    ("pseudo_random", "rows", "columns"),
    [
        (False, [0, 1, 3, 4, 6, 8, 10], [0, 1, 3, 5, 7, 9, 11, 13]),
        (True, [0, 2, 3, 5, 7, 8, 10], [0, 2, 4, 5, 7, 9, 11, 13]),
    ],
)
def test_golden_sequences(op, dtype, pseudo_random, rows, columns):
    x = np.ones((1, 10, 13, 1), dtype)
    y, *sequences = op(x, [1, 1.44, 1.73, 1], pseudo_random, deterministic=True, seed=1, seed2=2)
    assert [sequence.tolist() for sequence in sequences] == [rows, columns]
    np.testing.assert_array_equal(y, np.ones((1, 6, 7, 1), dtype), strict=True)


@pytest.mark.parametrize("seed", [42, 42 + 2**31 - 1])
def test_a_seed_joins_the_default_global_seed(seed, monkeypatch):
    monkeypatch.delitem(sys.modules, "tensorflow", raising=False)
    columns = tf.nn.fractional_avg_pool(np.ones((1, 12, 17, 1)), [1, 2, 2.5, 1], seed=seed)[2]
    assert columns.tolist() == [0, 3, 6, 9, 12, 14, 17]


def test_seed_zero_draws_afresh():
    first, second = (tf.fractional_max_pool(np.ones((1, 2, 300, 1)), 1.5)[2] for _ in range(2))
    assert first.tolist() != second.tolist()


def test_integers_round_toward_zero():
    y = ops.FractionalAvgPool(row([1, 2, -1, -2, 2**60, 2**60 + 3], np.int64), [1, 1, 2, 1])[0]
    assert y.ravel().tolist() == [1, -1, 2**60 + 1]
    grad = ops.FractionalAvgPoolGrad([1, 1, 51, 1], row([49, -5], np.int32), [0, 1], [0, 49, 51])
    assert grad.ravel().tolist() == [1] * 49 + [-2] * 2


def test_fractional_max_gradient_takes_a_ratio_of_one(rng):
    x = rng.random((1, 4, 4, 1))
    y, *sequences = tf.fractional_max_pool(x, 1.0)
    np.testing.assert_array_equal(ops.FractionalMaxPoolGrad(x, y, 2 * y, *sequences), 2 * x)


def test_nan_and_infinity_survive():
    y = ops.MaxPool(row([1, np.nan, -np.inf, -np.inf]), [1, 1, 2, 1], [1, 1, 2, 1], "VALID")
    np.testing.assert_array_equal(y, row([np.nan, -np.inf]))


def test_no_strides_means_one():
    assert tf.avg_pool(row([1, 3, 7]), [1, 2], None, "SAME").ravel().tolist() == [2, 5, 7]


def test_lists_take_32_bit_dtypes():
    assert tf.max_pool([[[1.0]]], 1, 1, "VALID").dtype == np.float32
    assert tf.max_pool([[[1]]], 1, 1, "VALID").dtype == np.int32


@pytest.mark.parametrize(("with_batch", "second"), [(False, [6, 7]), (True, [14, 15])])
def test_argmax_round_trip(with_batch, second):
    x = np.arange(1.0, 17.0).reshape(2, 2, 2, 2)
    y, argmax = tf.max_pool_with_argmax(x, 2, 2, "VALID", "NHWC", "int32", with_batch)
    assert (argmax.dtype, argmax.ravel().tolist()) == (np.int32, [6, 7, *second])
    sent = ops.MaxPoolGradWithArgmax(x, y, argmax, **WINDOW, include_batch_in_index=with_batch)
    np.testing.assert_array_equal(sent, np.where(np.isin(x, y), x, 0))


def test_channels_first_gradients(rng):
    x, grad = rng.random((2, 4, 6, 3)), rng.random((2, 2, 3, 3))
    y = ops.MaxPool(x, **WINDOW)
    window = [1, 1, 2, 2], [1, 1, 2, 2], "VALID", "NCHW"
    for op, third in [(ops.MaxPoolGradV2, grad), (ops.MaxPoolGradGradV2, -x)]:
        got = op(*(np.moveaxis(array, 3, 1) for array in (x, y, third)), *window)
        np.testing.assert_array_equal(np.moveaxis(got, 1, 3), op(x, y, third, **WINDOW))


def test_a_window_that_just_misses_gives_nothing():
    x = np.ones((1, 1, 4, 2), np.float32)
    y = ops.MaxPool(x, **WINDOW)
    assert y.shape == ops.MaxPoolGradGradV2(x, y, x, **WINDOW).shape == (1, 0, 2, 2)
    np.testing.assert_array_equal(ops.MaxPoolGrad(x, y, y, **WINDOW), 0 * x, strict=True)
    np.testing.assert_array_equal(ops.AvgPoolGrad(x.shape, y, **WINDOW), 0 * x, strict=True)


@pytest.mark.parametrize(
    ("error", "word", "call"),
    [
        (ValueError, "padding", lambda: tf.max_pool(IMAGES, 2, 2, "same")),
        (TypeError, "padding", lambda: tf.max_pool(IMAGES, 2, 2, 1)),
        (ValueError, "padding", lambda: tf.avg_pool(IMAGES, 2, 2, [[0, 0]] * 4)),
        (ValueError, "ksize", lambda: tf.max_pool(IMAGES, 9, 1, "VALID")),
        (TypeError, "ksize", lambda: tf.max_pool(IMAGES, (2.0, 2.0), 1, "VALID")),
        (ValueError, "channels", lambda: tf.avg_pool(IMAGES, [1, 1, 1, 2], 1, "VALID")),
        (ValueError, "batch", lambda: tf.max_pool(IMAGES, 2, [2, 1, 1, 1], "VALID")),
        (ValueError, "data_format", lambda: tf.max_pool(IMAGES, 2, 2, "VALID", "NWC")),
        (ValueError, "input", lambda: tf.max_pool1d(IMAGES, 2, 2, "VALID")),
        (TypeError, "input", lambda: tf.avg_pool(IMAGES.astype(int), 2, 2, "VALID")),
        (ValueError, "pooling_type", lambda: tf.pool(IMAGES, [2, 2], "MIN")),
        (ValueError, "strides", lambda: tf.pool(IMAGES, [2, 2], "MAX", [3, 3])),
        (ValueError, "dilations", lambda: tf.pool(IMAGES, [2, 2], "MAX", [2, 2], dilations=[2, 2])),
        (TypeError, "Targmax", lambda: ops.MaxPoolWithArgmax(IMAGES, **WINDOW, Targmax="f4")),
        (TypeError, "Targmax", lambda: ops.MaxPoolWithArgmax(IMAGES, **WINDOW, Targmax="what")),
        (ValueError, "explicit", lambda: ops.MaxPool(IMAGES, **WINDOW, explicit_paddings=[0] * 8)),
        (ValueError, "orig_output", lambda: ops.MaxPoolGrad(IMAGES, IMAGES, POOLED, **WINDOW)),
        (TypeError, "grad", lambda: ops.MaxPoolGrad(IMAGES, POOLED, POOLED.astype(int), **WINDOW)),
        (
            ValueError,
            "argmax",
            lambda: ops.MaxPoolGradWithArgmax(IMAGES, POOLED, np.full(POOLED.shape, 32), **WINDOW),
        ),
        (TypeError, "pooling_ratio", lambda: tf.fractional_avg_pool(IMAGES, 1.5)),
        (ValueError, "value", lambda: tf.fractional_max_pool(IMAGES[:0], 1.5)),
        (ValueError, "deterministic", lambda: ops.FractionalMaxPool(IMAGES, [1, 2, 2, 1], seed=1)),
    ],
)
def test_errors_name_the_argument(error, word, call):
    with pytest.raises(error, match=word):
        call()


def test_integer_gradients_do_not_wrap():
    x = np.array([1, 9, 2], "int32").reshape(1, 1, 3, 1)
    window, cells = ([1, 1, 2, 1], [1] * 4, "VALID"), ([0, 1], [0, 1, 3], True)
    calls = [
        lambda g: ops.MaxPoolGrad(x, g, g, *window),
        lambda g: ops.MaxPoolGradWithArgmax(x, g, np.ones(g.shape, int), *window),
        lambda g: ops.FractionalMaxPoolGrad(x, g, g, *cells),
    ]
    for call in calls:
        assert call(np.full((1, 1, 2, 1), -(2**30), "int32")).min() == -(2**31)
        with pytest.raises(ValueError, match="adds up to 2147483648"):
            call(np.full((1, 1, 2, 1), 2**30, "int32"))


def test_a_huge_seed_is_not_zero():
    with pytest.raises(ValueError, match="must be 0 unless deterministic"):
        ops.FractionalMaxPool(np.ones((1, 3, 3, 1)), [1] * 4, seed=2**64)
