"""Cases that other pooling libraries have got wrong. Other files cover each kind widely."""

import numpy as np
import pytest

import fracpool as fp


def check(result, expected, rtol=0):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(result, expected, rtol)


def test_max_nan_in_any_position():
    # A NaN must reach the output whether it is first, in the middle or last in its window.
    result = fp.max_pool(
        np.array([np.nan, 1, 2, 3, np.nan, 4, 5, 6, np.nan, 7, 9, 8], "f4"), 3, data_format="W"
    )
    check(result, np.array([np.nan, np.nan, np.nan, 9], "f4"))


def test_max_all_minus_inf_value():
    # A window of -inf (masked scores) has the maximum -inf, not the lowest finite float.
    result = fp.max_pool(np.array([-np.inf, -np.inf, -np.inf, -4], "f4"), 2, data_format="W")
    check(result, np.array([-np.inf, -4], "f4"))


def test_avg_nan_stays_local():
    # A running-sum shortcut must not carry a NaN into windows that do not hold it.
    result = fp.avg_pool(
        np.where(np.arange(60) == 4, np.nan, np.arange(60.0)), 15, 1, data_format="W"
    )
    check(result, np.where(np.arange(46) <= 4, np.nan, np.arange(46.0) + 7), rtol=1e-12)


def test_torch_ceil_overhang_not_counted():
    # With ceil_mode the divisor counts declared padding but not the part of the last window
    # beyond it.
    result = fp.compat.torch.avg_pool1d(
        np.array([[[3.0, 6, 9, 12, 15, 18]]]), 3, 2, 1, ceil_mode=True, count_include_pad=True
    )
    check(result, np.array([[[3.0, 9, 15, 9]]]), rtol=1e-12)


def test_torch_divisor_override_wins():
    # divisor_override applies to every window even when count_include_pad is False.
    result = fp.compat.torch.avg_pool2d(
        np.full((1, 1, 2, 2), 10.0), 2, 1, 1, count_include_pad=False, divisor_override=5
    )
    check(result, np.array([[[[2.0, 4, 2], [4, 8, 4], [2, 4, 2]]]]), rtol=1e-12)


def test_same_avg_excludes_padding():
    # Uneven SAME padding is neither zeros nor repeated edge values when padding is excluded.
    result = fp.avg_pool(
        np.array([4.0, 8, 12, 20, 40, 100]),
        3,
        2,
        "SAME",
        divisor="EXCLUDE_PADDING",
        data_format="W",
    )
    check(result, np.array([8.0, 24, 70]), rtol=1e-12)


def test_same_avg_includes_padding():
    # Including padding must equal zero-padding by hand and pooling with VALID.
    result = fp.avg_pool(
        np.array([4.0, 8, 12, 20, 40, 110]),
        3,
        2,
        "SAME",
        divisor="INCLUDE_PADDING",
        data_format="W",
    )
    check(result, np.array([8.0, 24, 50]), rtol=1e-12)


def test_same_sum_is_not_scaled_mean():
    # A sum over a padded window is the sum of the real cells, not their mean times the kernel
    # area.
    result = fp.sum_pool(np.array([[2.0, 3], [5, 7]]), 2, 1, "SAME", data_format="HW")
    check(result, np.array([[17.0, 10], [12, 7]]))


def test_torch_ceil_drops_window_in_padding():
    # ceil_mode drops a last window that would start in the trailing padding.
    result = fp.compat.torch.max_pool1d(
        np.array([[[-5.0, -1, -7, -3, -9, -2, -8]]]), 2, 2, 1, ceil_mode=True
    )
    check(result, np.array([[[-5.0, -1, -3, -2]]]))


def test_max_padding_never_wins():
    # On negative data the border holds real values, never a padded zero.
    result = fp.max_pool(-np.arange(1.0, 10).reshape(3, 3), 3, 2, 1, data_format="HW")
    check(result, np.array([[-1.0, -2], [-4, -5]]))


def test_same_lower_pads_in_front():
    # SAME_LOWER puts the odd padding cell before the data.
    result = fp.max_pool(np.array([1, 9, 2, 3, 8], "f4"), 2, 2, "SAME_LOWER", data_format="W")
    check(result, np.array([1, 9, 8], "f4"))


def test_torch_padding_beyond_window():
    # Padding so wide that a window sees no data is refused instead of leaking the lowest float.
    with pytest.raises(ValueError, match="pad"):
        fp.compat.torch.max_pool2d(np.ones((1, 1, 4, 4), "f4"), 2, 1, 3)


def test_window_larger_than_input():
    # A window that does not fit is an error naming the argument, not an empty array.
    with pytest.raises(ValueError, match="ksize"):
        fp.max_pool(np.ones((1, 3, 8, 2), "f4"), 4)


def test_empty_batch():
    # A batch with no items (no detections) gives an empty result of the right shape.
    result = fp.max_pool(np.zeros((0, 6, 10, 3), "f4"), 2)
    assert result.shape == (0, 3, 5, 3)


def test_ragged_edge_not_darkened():
    # Partial blocks at the edge of an image average only the pixels they hold.
    result = fp.avg_pool(np.full((7, 10), 180, "u1"), 4, 4, convention="FULL", data_format="HW")
    check(result, np.full((2, 3), 180.0), rtol=1e-12)


def test_ragged_edge_can_be_dropped():
    # The default drops the rows and columns that do not fill a block.
    result = fp.avg_pool(np.arange(35, dtype="u1").reshape(5, 7), 2, data_format="HW")
    check(result, np.array([[4.0, 6, 8], [18, 20, 22]]), rtol=1e-12)


def test_float16_large_window():
    # A half-precision mean needs a wider accumulator, because the sum here is far above 65504.
    result = fp.avg_pool(np.full((1, 80, 80, 2), 24, "f2"), 80)
    check(result, np.full((1, 1, 1, 2), 24, "f2"))


def test_float32_large_window():
    # Adding a million float32 values one by one drifts by a visible amount; the mean of a
    # constant is that constant.
    result = fp.avg_pool(np.full((1000, 1000), 287.3, "f4"), 1000, data_format="HW")
    check(result, np.full((1, 1), 287.3, "f4"), rtol=2e-6)


def test_uint8_mean_exact():
    # The mean of bright uint8 pixels neither wraps nor loses its fraction.
    result = fp.avg_pool(np.array([[255, 254, 1, 2], [253, 253, 2, 2]], "u1"), 2, data_format="HW")
    check(result, np.array([[253.75, 1.75]]))


def test_uint8_sum_does_not_wrap():
    # Binning counts must widen the type as numpy.sum does.
    result = fp.sum_pool(np.full((2, 4), 250, "u1"), 2, data_format="HW")
    check(result, np.array([[1000, 1000]], "u8"))


def test_bool_mask_max():
    # Max pooling a mask is dilation and must work on bool without a cast.
    result = fp.max_pool(np.array([0, 0, 1, 0, 0, 0], bool), 3, 1, "SAME", data_format="W")
    check(result, np.array([0, 1, 1, 1, 0, 0], bool))


def test_big_endian_input():
    # Arrays read from FITS and similar files are big-endian and must pool like any other.
    result = fp.avg_pool(np.arange(16).reshape(4, 4).astype(">f4"), 2, data_format="HW")
    check(result, np.array([[2.5, 4.5], [10.5, 12.5]], "f4"))


def test_flipped_strided_view():
    # A flipped, sliced and transposed view gives the same result as its copy.
    result = fp.max_pool(
        (np.arange(96.0) * 29 % 97).reshape(8, 12)[::-1, ::2].T, 2, data_format="HW"
    )
    check(
        result,
        (np.arange(96.0) * 29 % 97)
        .reshape(8, 12)[::-1, ::2]
        .T.reshape(3, 2, 4, 2)
        .max(axis=(1, 3)),
    )


def test_transposed_gradient():
    # An incoming gradient that is a transposed view is read by its strides, not by its memory
    # order.
    result = fp.max_pool_grad(
        np.arange(24.0).reshape(6, 4),
        np.array([[1.0, 2, 3], [4, 5, 6]]).T,
        2,
        2,
        "VALID",
        data_format="HW",
    )
    check(result, np.kron(np.array([[1.0, 4], [2, 5], [3, 6]]), np.array([[0.0, 0], [0, 1]])))


def test_tie_gradient_goes_to_first():
    # Tied maxima, common after ReLU, get the gradient once, at the first in row-major order.
    result = fp.max_pool_grad(
        np.array([[0.0, 0, 1, 6], [0, 0, 6, 6]]),
        np.array([[5.0, 7]]),
        2,
        2,
        "VALID",
        data_format="HW",
    )
    check(result, np.array([[5.0, 0, 0, 7], [0, 0, 0, 0]]))


def test_overlapping_gradient_accumulates():
    # A cell that wins several overlapping windows receives the sum of their gradients.
    result = fp.max_pool_grad(
        np.array([1.0, 2, 9, 4, 3, 0, 5]),
        np.array([1.0, 10, 100, 1000, 10000]),
        3,
        1,
        "VALID",
        data_format="W",
    )
    check(result, np.array([0.0, 0, 111, 1000, 0, 0, 10000]))


def test_avg_gradient_uses_forward_divisor():
    # The backward pass divides by the same per-window count as the forward pass.
    result = fp.avg_pool_grad(
        (4,), np.array([6.0, 12, 18, 24]), 3, 1, "SAME", divisor="EXCLUDE_PADDING", data_format="W"
    )
    check(result, np.array([7.0, 13, 22, 18]), rtol=1e-12)


def test_tf_argmax_ignores_padding():
    # Flat indices count in the unpadded input and leave the batch out by default.
    result = fp.compat.tf.max_pool_with_argmax(
        np.arange(18, dtype="f4").reshape(2, 3, 3, 1), 2, 2, "SAME"
    )[1]
    check(result, np.array([4, 5, 7, 8, 4, 5, 7, 8], "i8").reshape(2, 2, 2, 1))


def test_adaptive_uneven_windows():
    # When the sizes do not divide, each window runs from the floor of its start to the ceiling of
    # its end.
    result = fp.adaptive_avg_pool(np.array([3.0, 6, 9, 30, 60, 90, 300]), 3, data_format="W")
    check(result, np.array([6.0, 33, 150]), rtol=1e-12)


def test_skip_nan_ragged_mean():
    # Missing cells and the ragged edge both leave the divisor, and a block with no data is NaN.
    result = fp.avg_pool(
        np.array(
            [[2, np.nan, np.nan, np.nan, 5], [4, 9, np.nan, np.nan, np.nan], [1, 3, np.nan, 8, 7]],
            "f4",
        ),
        2,
        2,
        convention="FULL",
        skip_nan=True,
        data_format="HW",
    )
    check(result, np.array([[5, np.nan, 5], [2, 8, 7]], "f4"), rtol=1e-06)


def test_fractional_seeded_boundaries():
    # Equal seeds give the row boundaries that TensorFlow gives.
    result = fp.fractional_avg_pool(
        np.zeros((1, 13, 11, 1)),
        [1, 1.6, 1.4, 1],
        pseudo_random=True,
        overlapping=False,
        deterministic=True,
        seed=11,
        seed2=29,
    )[1]
    check(result, np.array([0, 2, 4, 5, 7, 9, 10, 12, 13], "i8"))


def test_fractional_overlapping_gradient():
    # Overlapping cells share their boundary row and the last cell is clipped to the input.
    result = fp.fractional_avg_pool_grad(
        (1, 5, 1, 1),
        np.array([12.0, 30]).reshape(1, 2, 1, 1),
        np.array([0, 2, 5]),
        np.array([0, 1]),
        overlapping=True,
    )
    check(result, np.array([4.0, 4, 14, 10, 10]).reshape(1, 5, 1, 1), rtol=1e-12)


def test_torch_fractional_unbatched_ratio():
    # Without a batch axis the output ratio still applies to the last two axes.
    result = fp.compat.torch.fractional_max_pool2d(
        np.zeros((3, 10, 20), "f4"), 2, output_ratio=(0.5, 0.75)
    )
    assert result.shape == (3, 5, 15)


def test_fractional_ratio_below_one():
    # A ratio in the PyTorch sense (below 1) given to the TensorFlow-style call is refused by
    # name.
    with pytest.raises(ValueError, match="pooling_ratio"):
        fp.fractional_max_pool(np.ones((1, 8, 8, 1), "f4"), [1, 0.7, 0.7, 1])
