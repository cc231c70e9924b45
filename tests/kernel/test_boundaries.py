"""A boundary is part of the source: one launch, which gives what a padded copy would."""

import numpy as np
import pytest
from guarded import guarded_like
from planned import launches_of

import fracpool as fp
from fracpool.kernels.switches import switched

NUMPY_MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}
# The shape, the pooled axes, and for those the taps, the stride and the padding.
CALLS = {
    "filter": ((70, 131), (0, 1), 3, 1, 1),
    "two stages": ((75, 301), (0, 1), 21, 1, 10),
    "strided pixels": ((2, 41, 43, 3), (1, 2), 5, 2, 2),
    "wide pixels": ((19, 23, 70), (0, 1), 3, 1, 1),
    "volume": ((9, 14, 40), (0, 1, 2), 3, 1, 1),
    "signal": ((3, 5000), (1,), 101, 1, 50),
    "far beyond": ((5, 7), (0, 1), 19, 1, 9),
}


@pytest.mark.parametrize("boundary", NUMPY_MODES)
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("shrink", [1, 32])
def test_it_gives_the_result_of_a_padded_copy(call, boundary, shrink, rng):
    shape, axis, ksize, strides, padding = call
    x = rng.integers(-99, 99, shape).astype("float32")
    x.flat[::1009] = np.nan
    widths = [(padding * (each in axis),) * 2 for each in range(x.ndim)]
    padded = np.pad(x, widths, NUMPY_MODES[boundary])
    with switched(shrink=shrink):
        for pool in fp.max_pool, fp.sum_pool:
            expected = pool(padded, ksize, strides, axis=axis)
            for view, at_end in (x, False), (x, True), (x[::-1].copy()[::-1], True):
                window = guarded_like(view, at_end), ksize, strides, padding
                assert len(launches_of(pool, *window, axis=axis, boundary=boundary)) == 1
                np.testing.assert_array_equal(pool(*window, axis=axis, boundary=boundary), expected)


def test_its_tiles_are_shared_among_the_threads():
    x = np.empty((1024, 1024), "float32")
    (filled,), (plain,) = (
        launches_of(fp.avg_pool, x, 21, 1, "SAME", boundary=mode) for mode in ("reflect", None)
    )
    assert filled.tiles > 4 and filled.threads == plain.threads


@pytest.mark.parametrize("masked", [False, True])
def test_tall_windows_are_copied_in_narrow_strips(masked):
    x = np.empty((8000, 8000), "float32")
    x = np.ma.MaskedArray(x, np.zeros(x.shape, bool)) if masked else x
    (launch,) = launches_of(fp.max_pool, x, (8000, 3), 1, (0, 1), boundary="reflect")
    assert launch.scratch_bytes < x.nbytes / 25
