"""`fracpool.compat.torch` on arrays, with no framework."""

import itertools
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from guarded import guarded
from numpy.testing import assert_array_equal

from fracpool._plan.planewise import pool_planewise
from fracpool.compat import torch as F

NAN, INF = np.nan, np.inf
IMAGE = np.zeros((1, 2, 6, 6), np.float32)


def row(*values, dtype=np.float32):
    return np.array([values], dtype)


def test_arrays_do_not_import_pytorch():
    program = (
        "import sys; from fracpool.compat.torch import max_pool1d; "
        "print(max_pool1d([[1.0, 2.0]], 2).tolist(), 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120)
    assert output.strip() == "[[2.0]] False"


def test_an_average_counts_padding_but_not_overhang():
    x = row(1, 2, 3, 4, 5, 6)
    assert_array_equal(F.avg_pool1d(x, 3, 2, 1, True), row(1, 3, 5, 3), strict=True)
    assert_array_equal(F.avg_pool1d(x, 3, 2, 1, True, False), row(1.5, 3, 5, 6))
    assert_array_equal(F.avg_pool2d(x[None], (1, 3), divisor_override=-2)[0], row(-3, -7.5))


def test_integer_averages_truncate_toward_zero():
    x = row(1, 2, -1, -2, 2**60, 2**60 + 3, dtype=np.int64)
    assert_array_equal(F.avg_pool1d(x, 2), row(1, -1, 2**60 + 1, dtype=np.int64), strict=True)


def test_ceil_mode_drops_a_window_in_the_padding_and_admits_a_long_one():
    assert_array_equal(F.max_pool1d(row(1, 2, 3, 4, 5), 2, 2, 1, ceil_mode=True), row(1, 3, 5))
    assert_array_equal(F.max_pool1d(row(*range(8)), 9, 2, ceil_mode=True), row(7))


def test_the_first_maximum_and_the_last_nan_win():
    x = row(NAN, 1, 2, 1, NAN, 2, NAN, NAN, NAN, -INF, -INF, -INF, 1, 4, 4)
    maxima, indices = F.max_pool1d(x, 3, return_indices=True)
    assert_array_equal(maxima, row(NAN, NAN, NAN, -INF, 4))
    assert_array_equal(indices, row(0, 4, 8, 9, 13, dtype=np.int64), strict=True)


def test_lp_is_signed_and_scales_partial_windows_up():
    assert_array_equal(F.lp_pool1d(row(-1, -2, 3), 1, 2, ceil_mode=True), row(-3, 6), strict=True)
    assert_array_equal(F.lp_pool1d(row(-1, -2), 3, 2), row(NAN))
    assert_array_equal(F.lp_pool1d(row(-1, -2), INF, 2), row(2))
    assert_array_equal(F.lp_pool1d(row(-1, -2), -INF, 2), row(1))


def test_adaptive_sizes_may_be_kept_larger_or_zero():
    assert F.adaptive_avg_pool2d(IMAGE, (None, 0)).shape == (1, 2, 6, 0)
    assert_array_equal(F.adaptive_avg_pool1d(row(2, 4), 3), row(2, 3, 4))


def test_unpooling_assigns_and_the_last_duplicate_stays():
    assert_array_equal(F.max_unpool1d(row(5, 7), [[1, 1]], 2), row(0, 7, 0, 0))
    assert_array_equal(F.max_unpool1d(row(5, 7), [[0, 4]], 2, output_size=[5]), row(5, 0, 0, 0, 7))


def test_fractional_windows_start_where_pytorchs_do():
    x = -np.arange(99, dtype=np.float32).reshape(1, 9, 11)  # each window's corner wins
    _, indices = F.fractional_max_pool2d(x, (3, 2), (5, 6), None, True, [[[0.25, 0.75]]])
    assert_array_equal(indices[0], np.add.outer(11 * np.array([0, 1, 3, 4, 6]), [0, 2, 4, 5, 7, 9]))


def test_fractional_windows_are_drawn_afresh_without_numpys_generator(rng):
    x, before = rng.random((4, 8, 20, 20), np.float32), np.random.get_state()
    first, second = (F.fractional_max_pool2d(x, 2, output_ratio=0.7) for _ in range(2))
    assert first.shape == (4, 8, 14, 14) and not np.array_equal(first, second)
    np.testing.assert_equal(np.random.get_state(), before)


def slow_fractional(x, kernel, outputs, samples):
    """One window at a time, with every operation on scalars of the input's dtype."""
    scalar, sizes = x.dtype.type, x.shape[2:]
    maxima = np.empty(x.shape[:2] + outputs, x.dtype)
    indices = np.empty(maxima.shape, np.int64)

    def start(i, u, n, k, m):
        if i == m - 1:
            return n - k
        pace = scalar(n - k) / scalar(m - 1)
        return min(int((scalar(i) + u) * pace) - int(u * pace), n - k)

    for plane in np.ndindex(x.shape[:2]):
        draws = samples[plane][::-1] if len(sizes) == 2 else samples[plane]
        for output in np.ndindex(outputs):
            corner = map(start, output, draws, sizes, kernel, outputs)
            taps = itertools.product(
                *(range(s, s + k) for s, k in zip(corner, kernel, strict=True))
            )
            best = next(taps)
            for tap in taps:
                if np.isnan(x[plane + tap]) or float(x[plane + tap]) > float(x[plane + best]):
                    best = tap
            maxima[plane + output] = x[plane + best]
            indices[plane + output] = np.ravel_multi_index(best, sizes)
    return maxima, indices


def channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("shape", "kernel", "outputs"),
    [
        ((2, 3, 7, 53), (2, 2), (5, 37)),
        ((2, 19, 6, 7), (3, 2), (4, 1)),
        ((1, 2, 3, 300), (1, 4), (3, 7)),
        ((1, 2, 1, 700), (1, 1), (1, 690)),
        ((2, 2, 6, 5, 22), (2, 1, 3), (3, 4, 15)),
    ],
)
def test_fractional_kernels_match_a_slow_reference(rng, dtype, shape, kernel, outputs):
    values = [NAN, -INF, -0.0, 0.0, -1, 1]
    x = rng.choice(values, shape, p=[0.05, 0.45, 0.15, 0.15, 0.1, 0.1]).astype(dtype)
    samples = rng.random((*shape[:2], len(kernel))).astype(dtype)
    maxima, indices = slow_fractional(x, kernel, outputs, samples)
    pool = F.fractional_max_pool2d if len(kernel) == 2 else F.fractional_max_pool3d
    for given in (x, channels_last(x)):
        actual = pool(given, kernel, outputs, None, True, samples)
        assert_array_equal(actual[1], indices, strict=True)
        assert actual[0].dtype == dtype and actual[0].tobytes() == maxima.tobytes()


def test_fractional_pooling_takes_any_view(rng):
    x, samples = rng.random((2, 3, 9, 8), np.float32), rng.random((2, 3, 2))
    expected = F.fractional_max_pool2d(x, 2, 5, _random_samples=samples)
    for view in (x.astype(">f4"), np.asfortranarray(x), x.repeat(2, -1)[..., ::2]):
        assert_array_equal(F.fractional_max_pool2d(view, 2, 5, _random_samples=samples), expected)


@pytest.mark.parametrize("shape", [(6, 9, 40, 1), (2, 9, 40, 3)])
@pytest.mark.parametrize("at_end", [False, True])
def test_no_sample_moves_a_window_off_its_plane(rng, shape, at_end):
    x = rng.random(shape, np.float32)
    samples = np.array([NAN, INF, -INF, 1e30, -7.5, 2e9]).repeat(2).reshape(6, 2)
    source, pooled = guarded(x, at_end), (shape[0], 6, 29, shape[-1])
    maxima, indices = np.empty(pooled, x.dtype), np.empty(pooled, np.int64)
    batch, *results = (np.moveaxis(array, -1, 1) for array in (source, maxima, indices))
    samples = samples.reshape(*batch.shape[:2], 2)
    pool_planewise(batch, "float32", (2, 2), samples, (0, 2, 3, 1), *results)
    assert indices.min() >= 0 and indices.max() < 9 * 40
    planes = (array.reshape(shape[0], -1, shape[-1]) for array in (x, indices))
    assert_array_equal(np.take_along_axis(*planes, 1).reshape(maxima.shape), maxima)


@pytest.mark.parametrize(
    ("error", "mentions", "call"),
    [
        (ValueError, "input must have shape", lambda: F.max_pool2d(IMAGE[0, 0], 2)),
        (ValueError, "empty", lambda: F.max_pool2d(IMAGE[:, :0], 2)),
        (ValueError, "kernel_size", lambda: F.max_pool2d(IMAGE, 7)),
        (ValueError, "kernel_size", lambda: F.max_pool2d(IMAGE, (2, 2, 2))),
        (TypeError, "kernel_size", lambda: F.max_pool2d(IMAGE, (2.0, 2))),
        (ValueError, "stride", lambda: F.max_pool2d(IMAGE, 2, 0)),
        (ValueError, "padding", lambda: F.max_pool2d(IMAGE, 3, 1, 2, 2)),
        (TypeError, "padding", lambda: F.max_pool2d(IMAGE, 3, 1, "SAME")),
        (TypeError, "ceil_mode", lambda: F.max_pool2d(IMAGE, 2, ceil_mode="yes")),
        (TypeError, "dtype", lambda: F.max_pool2d(IMAGE > 0, 2)),
        (TypeError, "masked", lambda: F.max_pool2d(np.ma.array(IMAGE), 2)),
        (TypeError, "dtype", lambda: F.avg_pool2d(IMAGE.astype(np.uint8), 2)),
        (ValueError, "divisor_override", lambda: F.avg_pool2d(IMAGE, 2, divisor_override=0)),
        (ValueError, "kernel_size", lambda: F.avg_pool3d(IMAGE, 3, 1, 1)),
        (ValueError, "output_size", lambda: F.adaptive_max_pool2d(IMAGE, (2,))),
        (ValueError, "output_size", lambda: F.adaptive_avg_pool2d(IMAGE, -1)),
        (ValueError, "memory", lambda: F.adaptive_avg_pool2d(IMAGE, 2**30)),
        (ValueError, "norm_type", lambda: F.lp_pool2d(IMAGE, 0, 2)),
        (TypeError, "norm_type", lambda: F.lp_pool2d(IMAGE, "2", 2)),
        (ValueError, "indices", lambda: F.max_unpool1d(row(1), [[2]], 2)),
        (ValueError, "indices", lambda: F.max_unpool1d(row(1), [[-1]], 2)),
        (ValueError, "indices", lambda: F.max_unpool1d(row(1), [[0, 1]], 2)),
        (TypeError, "indices", lambda: F.max_unpool1d(row(1), [[0.0]], 2)),
        (ValueError, "output_size", lambda: F.max_unpool1d(row(1), [[0]], 2, output_size=[4])),
        (ValueError, "output_ratio", lambda: F.fractional_max_pool2d(IMAGE, 2)),
        (ValueError, "output_ratio", lambda: F.fractional_max_pool2d(IMAGE, 2, None, NAN)),
        (ValueError, "output_size", lambda: F.fractional_max_pool2d(IMAGE, 2, 6)),
        (ValueError, "output_size", lambda: F.fractional_max_pool3d(IMAGE, 2, 1)),
    ],
)
def test_refusals_name_the_argument(error, mentions, call):
    with pytest.raises(error, match=mentions):
        call()


@pytest.mark.parametrize(
    "samples", [0.5, np.zeros((1, 2, 3)), np.full((1, 2, 2), NAN), np.full((1, 2, 2), -0.5)]
)
def test_bad_samples_are_refused(samples):
    with pytest.raises(ValueError, match="_random_samples"):
        F.fractional_max_pool2d(IMAGE, 2, 3, _random_samples=samples)
