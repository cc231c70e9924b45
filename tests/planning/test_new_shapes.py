"""Calls that never repeat: they give what any call does, with few kernels and little memory."""

import itertools
import sys
import tracemalloc

import numpy as np
import pytest
import reference
from guarded import guarded_like
from kernel_cases import (
    check_maximum,
    check_mean,
    check_mean_gradient,
    check_winners,
    each,
    integers,
)
from planned import launches_of

import fracpool as fp
from fracpool._plan.schedule import Scheduled
from fracpool._run.cache import CACHE_BYTES
from fracpool.kernels.switches import switched

WINDOWS = {
    "halving": {"ksize": 2},
    "padded": {"ksize": 3, "strides": 2, "padding": 1},
    "same": {"ksize": 3, "strides": 3, "padding": "SAME"},
    "same, lower": {"ksize": (2, 5), "strides": (1, 4), "padding": "SAME_LOWER"},
    "ceiling": {"ksize": 3, "strides": 2, "ceil_mode": True},
}


def axes_of(shape, ksize, strides=None, padding=0, ceil_mode=False):
    ks, ss = (np.broadcast_to(v, 2).tolist() for v in (ksize, strides or ksize))
    axes = {}
    for axis, n, k, s in zip((1, 2), shape[1:3], ks, ss, strict=True):
        is_named = isinstance(padding, str)
        pads = (
            reference.same_pads(n, k, s, lower="LOWER" in padding) if is_named else (padding,) * 2
        )
        axes[axis] = reference.regular_axis(n, k, s, pads, 1, "ceil_mode" if ceil_mode else "floor")
    return axes


@pytest.mark.sweeps
@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
@pytest.mark.parametrize("memory", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["plain", "transposed"])
def test_a_run_of_sizes_under_one_set_of_options(window, memory, rng):
    for _ in range(24):
        shape = rng.choice([1, 2, 9]), *rng.integers(3, 30, 2), rng.choice([8, 8, 8, 1])
        x = integers(rng, np.take(shape, memory)).transpose(np.argsort(memory))
        axes, y = axes_of(shape, **window), fp.avg_pool(x, **window)
        np.testing.assert_array_equal(y, reference.mean(x, axes).astype("float32"))
        assert y.transpose(memory).flags.c_contiguous
        indices = fp.max_pool(x, **window, return_indices=True)[1]
        np.testing.assert_array_equal(indices, reference.winners(x, axes))
        back = fp.avg_pool_grad(shape, y, **window)
        np.testing.assert_allclose(back, reference.mean_grad(shape, y, axes), atol=1e-5)


def test_earlier_sizes_let_no_wrong_call_through():
    for size in (40, 41):
        fp.avg_pool_grad((1, size, size, 8), np.ones((1, 20, 20, 8)), 2)
        fp.max_pool(np.ones((1, size, size, 8)), 3)
    with pytest.raises(ValueError, match="grad has shape"):
        fp.avg_pool_grad((1, 42, 42, 8), np.ones((1, 20, 20, 8)), 2)
    with pytest.raises(ValueError, match="does not fit"):
        fp.max_pool(np.ones((1, 2, 900, 8)), 3)
    x = np.arange(42.0 * 42 * 16).reshape(1, 42, 42, 16)[..., ::2]
    np.testing.assert_array_equal(fp.max_pool(x, 3), x[:, 2::3, 2::3])


@pytest.mark.parametrize(
    "ksize, strides, padding, dilation",
    [(3, 2, 1, 1), ((1, 2), (1, 2), 0, 1), ((1, 2), 2, 0, 1), (3, 1, (8, 1), (8, 1))],
)
def test_an_axis_that_was_too_short_to_pool_is_pooled_when_it_grows(
    ksize, strides, padding, dilation, rng
):
    window = [np.broadcast_to(v, 2).tolist() for v in (ksize, strides, padding, dilation)]
    for shape in (1, 5000), (1, 5100), (19, 700):
        x = integers(rng, shape)
        axes = {
            axis: reference.regular_axis(n, k, s, (p, p), d)
            for axis, (n, k, s, p, d) in enumerate(zip(shape, *window, strict=True))
        }
        y, indices = fp.max_pool(x, ksize, strides, padding, dilation=dilation, return_indices=True)
        np.testing.assert_array_equal(indices, reference.winners(x, axes))
        np.testing.assert_array_equal(fp.max_pool(x, ksize, strides, padding, dilation=dilation), y)


@pytest.mark.parametrize(
    ("earlier", "shape", "ksize"),
    [((10, 40, 40), (30, 40, 40), 8), ((3000, 100), (3000, 16), (2, 8))],
)
def test_earlier_sizes_do_not_change_the_rounding(earlier, shape, ksize, rng):
    x, axis = rng.random(shape, "float32"), tuple(range(len(shape)))
    with switched():  # forgets all calls
        expected = fp.avg_pool(x, ksize, 1, axis=axis)
    fp.avg_pool(np.ones(earlier, "float32"), ksize, 1, axis=axis)
    np.testing.assert_array_equal(fp.avg_pool(x, ksize, 1, axis=axis), expected)


@pytest.mark.parametrize("cut", [np.s_[:], np.s_[1:-2, 3:], np.s_[::-1, :, ::-1]])
def test_a_run_of_sizes_under_windows_that_follow_the_size(cut, rng):
    for _ in range(8):
        x = guarded_like(integers(rng, (*rng.integers(50, 64, 2), 2))[cut], True)
        sizes, counts, layout = x.shape[:2], rng.integers(22, 25, 2), {"data_format": "HWC"}
        axes = dict(enumerate(map(reference.adaptive_axis, sizes, counts)))
        y = fp.adaptive_avg_pool(x, counts, **layout)
        np.testing.assert_array_equal(y, reference.mean(x, axes).astype("float32"))
        back = fp.adaptive_avg_pool_grad(x.shape, y, **layout)
        np.testing.assert_allclose(back, reference.mean_grad(x.shape, y, axes), atol=1e-5)
        y, *cells = fp.fractional_max_pool(x, 1.4, seed=3, **layout)
        axes = dict(enumerate(map(reference.fractional_axis, sizes, cells, [False] * 2)))
        np.testing.assert_array_equal(y, reference.extreme(x, axes))
        np.testing.assert_array_equal(fp.adaptive_max_pool(x, 1, **layout)[0, 0], x.max((0, 1)))


@pytest.mark.parametrize("options", [{}, {"boundary": "reflect"}, {"dilation": 2}])
def test_a_new_shape_is_classified_and_shaped_in_compiled_code(options):
    def python_calls(size):
        x, events = np.ones((2, 3, size, 15), "f4"), []
        sys.setprofile(lambda frame, event, _: events.append(event))
        fp.avg_pool(x, 3, 2, 1, data_format="NCHW", **options)
        sys.setprofile(None)
        return events.count("call")

    with switched():  # forgets all calls
        first, *later = map(python_calls, range(13, 23, 2))
    assert max(later) < 60 < first


def test_a_new_shape_gets_the_memory_that_the_last_one_needed(monkeypatch):
    tries, shaped = [], Scheduled._shaped
    monkeypatch.setattr(Scheduled, "_shaped", lambda *a: tries.append(shaped(*a)) or tries[-1])
    with switched():
        for size in range(301, 309, 2):
            tries.clear()
            fp.adaptive_avg_pool(np.ones((size, size), "f4"), 7)
            assert (len(tries) > 1) == (size == 301)
        usual = tries[-1].nbytes
        fp.adaptive_avg_pool(np.ones((3001, 303), "f4"), (701, 7))
        fp.adaptive_avg_pool(np.ones((309, 307), "f4"), 7)
        assert tries[-1].nbytes == usual  # or a large call would crowd the cache


def test_a_gradient_is_laid_out_whatever_came_before():
    fp.adaptive_avg_pool_grad((2, 7, 7, 8), np.ones((8, 2)).T[:, None, None])
    assert fp.adaptive_avg_pool_grad((1, 7, 7, 8), np.ones((1, 1, 1, 8))).flags.c_contiguous
    for grad in (np.ones((2, 6)).T, np.ones((6, 1))):
        cells = (0, 1, 3, 4, 6, 7, 9), range(0, 2 * grad.shape[1] + 1, 2)
        result = fp.fractional_avg_pool_grad((9, 2 * grad.shape[1]), grad, *cells)
    assert result.flags.c_contiguous


def variants_of(calls):
    return {name for call in calls for launch in launches_of(call) for name in launch.variants}


IMAGE_CALLS = {
    "halving": lambda x, **layout: fp.avg_pool(x, 2, dtype=x.dtype, **layout),
    "same": lambda x, **layout: fp.avg_pool(x, 3, padding="SAME", **layout),
    "ceiling": lambda x, **layout: fp.max_pool(x, 3, 2, ceil_mode=True, **layout),
    "blur": lambda x, **layout: fp.avg_pool(x, 9, 1, "SAME", **layout),
    "blocks": lambda x, **layout: fp.max_pool(x, 16, **layout),
    "adaptive": lambda x, **layout: fp.adaptive_avg_pool(x, 7, **layout),
    "thumbnail": lambda x, **layout: fp.adaptive_avg_pool(x, 64, **layout),
    "enlarged": lambda x, **layout: fp.adaptive_max_pool(x, 224, **layout),
    "global": lambda x, **layout: fp.adaptive_avg_pool(x, 1, **layout),
    "fractional": lambda x, **layout: fp.fractional_max_pool(x, 1.414, seed=1, **layout),
}


@pytest.mark.parametrize("pool", IMAGE_CALLS.values(), ids=IMAGE_CALLS)
@pytest.mark.parametrize("layout, dtype", [("HWC", "uint8"), ("CHW", "float32")])
def test_the_size_of_an_image_hardly_chooses_its_kernel(pool, layout, dtype, rng):
    shapes = (
        (h, w, 3) if layout == "HWC" else (3, h, w) for h, w in rng.integers(30, 900, (300, 2))
    )
    calls = (lambda s=s: pool(np.empty(s, dtype), data_format=layout) for s in shapes)
    assert 1 <= len(variants_of(calls)) <= 3


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_oblong_feature_maps_share_their_adaptive_kernels(layout, rng):
    sizes = ((h, w) for h, w in rng.integers(20, 200, (200, 2)) if h != w and h % 32)
    shapes = ((1, h, w, 32) if layout == "NHWC" else (1, 32, h, w) for h, w in sizes)
    calls = (
        lambda s=s: fp.adaptive_avg_pool(np.empty(s, "f4"), 32, data_format=layout) for s in shapes
    )
    # The longest window has 4 to 8 taps: five classes and one for tiny planes, of two stages each.
    assert len(variants_of(calls)) <= 2 * 6


def test_windows_and_strides_share_kernels():
    arrays = {"NHWC": np.empty((2, 96, 96, 64), "f4"), "NCHW": np.empty((2, 64, 96, 96), "f4")}
    options = itertools.product(range(2, 33), range(1, 5), arrays)
    calls = (
        lambda k=k, s=s, f=f: fp.max_pool(arrays[f], k, s, data_format=f) for k, s, f in options
    )
    assert len(variants_of(calls)) < 50


@each(["channel tail", "volume of pixels", "long in a volume", "halved volume", "levels", "cells"])
def test_tables_that_are_too_large_are_made_in_pieces(case, rng):
    x = integers(rng, case.shape)
    with switched(shrink=4096):
        check_maximum(case, x)
        check_mean(case, x)
        check_mean_gradient(case, rng)
        check_winners(case, x, rng)


@pytest.mark.parametrize(
    "shape, dtype, pool",
    [
        (
            (150, 150, 1),
            "f4",
            lambda x: fp.max_pool(x, (31, 31, 1), 1, data_format="DHW", return_indices=True),
        ),
        ((1, 70, 70, 4, 2), "f4", lambda x: fp.max_pool(x, (1, 31, 31, 2, 2), 1)),
        ((2_000_000, 2), "u1", lambda x: fp.max_pool(x, 2, 1)),
        ((3_000_000,), "f4", lambda x: fp.adaptive_avg_pool(x, 1_000_001)),
        ((7,), "f4", lambda x: fp.adaptive_avg_pool(x, 3_000_000)),
        ((40, 400_000), "f4", lambda x: fp.max_pool(x, 31, 1)),
    ],
)
def test_memory_follows_the_arrays(shape, dtype, pool):
    x = np.ones(shape, dtype)
    tracemalloc.start()
    result = pool(x)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (np.asarray(result[0]) == 1).all() and peak - kept < 24 << 20


def test_kept_plans_are_bounded_in_bytes():
    x = np.ones(60_000, "f4")
    fp.adaptive_avg_pool(x, 15_001)  # compiles
    tracemalloc.start()
    for size in np.repeat(range(59_940, 60_000), 2):
        fp.adaptive_avg_pool(x[:size], 15_001)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert CACHE_BYTES / 2 < peak < 1.25 * CACHE_BYTES


def test_the_cells_of_kept_plans_count_too():
    x = np.ones(1_000_020, "u1")
    fp.fractional_max_pool(x, sequences=[np.arange(1_000_000)])  # compiles
    tracemalloc.start()
    for first in np.repeat(range(1, 13), 2):
        fp.fractional_max_pool(x, sequences=[np.arange(first, first + 1_000_000)])
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 1.25 * CACHE_BYTES
