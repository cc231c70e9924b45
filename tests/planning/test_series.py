"""Seeded series of calls under one set of options: no call may depend on those before it."""

import numpy as np
import pytest
import reference
from guarded import guarded_like

import fracpool as fp

# The axis's taps, stride, padding and dilation, and what the padding holds.
WINDOWS = [(2, 2, 0, 1, None), (3, 2, 1, 1, None), (3, 1, 1, 1, "reflect"), (3, 1, 2, 2, "wrap")]
FORMS = [
    lambda x: x,
    lambda x: x.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    lambda x: np.pad(x, 1)[1:-1, 1:-1, 1:-1],
    lambda x: x[::-1].copy()[::-1],
]


def call_and_check(rng, shape, window):
    k, s, p, d, boundary = window
    values = rng.integers(-9, 9, shape).astype("float32")
    values[rng.random(shape) < rng.choice([0, 0, 0.05])] = np.nan
    x = guarded_like(FORMS[rng.integers(len(FORMS))](values), rng.random() < 0.5)
    axis_of = reference.filled_axis if boundary else lambda *a: reference.regular_axis(*a[:-1])
    axes = {axis: axis_of(shape[axis], k, s, (p, p), d, "floor", boundary) for axis in (0, 1)}
    options = {"ksize": k, "strides": s, "padding": p, "dilation": d, "data_format": "HWC"}
    for pool, expected in (fp.max_pool, reference.extreme), (fp.sum_pool, reference.total):
        wanted = expected(values, axes).astype("float32")
        out = guarded_like(FORMS[rng.integers(len(FORMS))](0 * wanted), True)
        result = pool(x, boundary=boundary, out=out if rng.random() < 0.3 else None, **options)
        np.testing.assert_array_equal(result, wanted)
    if not boundary:
        grad = rng.integers(1, 9, wanted.shape).astype("float32")
        expected = reference.max_grad(values, grad, axes)
        np.testing.assert_array_equal(fp.max_pool_grad(x, grad, **options), expected)


@pytest.mark.sweeps
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_a_series_of_calls(window, rng):
    shapes = [(*rng.integers(3, 45, 2).tolist(), int(rng.choice([1, 3, 16]))) for _ in range(5)]
    for _ in range(40):  # shapes recur, so that remembered programs meet other arrays
        call_and_check(rng, shapes[rng.integers(len(shapes))], window)
