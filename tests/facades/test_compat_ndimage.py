"""`fracpool.compat.ndimage` without SciPy. The conformance tests compare it with SciPy."""

import sys

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fracpool.compat import ndimage

LINE = np.uint16([5, 9, 1, 7, 7, 3, 8, 2])


@pytest.fixture(autouse=True)
def without_scipy(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)


def test_an_even_opening_stays_below_its_input():
    assert_array_equal(ndimage.grey_opening(LINE, 2), [5, 5, 1, 7, 7, 3, 3, 2])
    assert_array_equal(ndimage.white_tophat(LINE, 2), [0, 4, 0, 0, 0, 0, 5, 0])


def test_integer_averages_are_truncated_after_each_axis():
    assert ndimage.uniform_filter(np.int8([[1, 1], [0, 3]]), 2, float)[1, 1] == 1.25
    assert ndimage.uniform_filter(np.int8([[1, 1], [0, 2]]), 2)[1, 1] == 0


def test_the_output_may_be_the_input():
    x = LINE.copy()
    assert ndimage.median_filter(x, 3, output=x) is x
    assert_array_equal(x, [5, 5, 7, 7, 7, 7, 3, 2])


def test_holes_and_nan_get_the_right_answer():
    assert_array_equal(ndimage.median_filter(LINE, footprint=[1, 0, 1, 0, 1])[2:6], [5, 7, 7, 3])
    assert_array_equal(ndimage.median_filter([1, np.nan, 2, 3, 4], 3), [np.nan] * 3 + [3, 4])


@pytest.mark.parametrize("name", sorted({*ndimage.__all__} - {"patch"}))
def test_dask_arrays_stay_lazy(name, rng):
    x = rng.integers(0, 3, (20, 30), "u1")
    arguments = [np.tri(3)] if "binary" in name else [3, 4][name[:4] not in ("rank", "perc") :]
    lazy = getattr(ndimage, name)(da.from_array(x, (7, 11)), *arguments)
    assert isinstance(lazy, da.Array)
    assert_array_equal(lazy.compute(), getattr(ndimage, name)(x, *arguments), strict=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"structure": [0, 1, 0]}, "needs SciPy for a structure"),
        ({"size": 3, "origin": 2}, "origin"),
        ({"size": (3, 3)}, "size"),
        ({"size": 3, "mode": "edge"}, "mode"),
        ({"size": 3, "axes": 1}, "axes"),
        ({"size": 3, "output": np.zeros(3)}, "output"),
        ({"size": 3, "mode": "constant", "cval": -1}, "cval"),
    ],
)
def test_errors_name_the_argument(options, message):
    with pytest.raises(ValueError, match=message):
        ndimage.grey_erosion(LINE, **options)
