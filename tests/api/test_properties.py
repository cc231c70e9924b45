"""Seeded random shapes, layouts and options through the public functions, against the reference."""

import math

import numpy as np
import pytest
import reference
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fracpool as fp

quick = settings(max_examples=120, derandomize=True, deadline=None, database=None)
LAYOUTS = ["W", "NWC", "NCW", "HW", "HWC", "NHWC", "NCHW", "HCW", "WNHC", "NDHWC", "NCDHW"]


@st.composite
def arrays(draw):
    """A float32 array full of ties, its layout, and its spatial axes."""
    layout = draw(st.sampled_from(LAYOUTS))
    spatial = [axis for axis, letter in enumerate(layout) if letter not in "NC"]
    longest = {1: 40, 2: 10, 3: 5}[len(spatial)]
    sizes = {"N": st.integers(1, 2), "C": st.sampled_from([1, 2, 3, 9, 17])}
    shape = [draw(sizes.get(letter, st.integers(1, longest))) for letter in layout]
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    return rng.integers(-4, 5, shape).astype("float32"), layout, spatial


@st.composite
def regular(draw):
    """An array, the options of some windows over it, and those windows for the reference."""
    x, layout, spatial = draw(arrays())
    k, s, d = ([draw(st.integers(1, most)) for _ in spatial] for most in (5, 4, 2))
    pads = [(draw(st.integers(0, 4)), draw(st.integers(0, 4))) for _ in spatial]
    padding, rounding = (
        pads,
        draw(st.sampled_from(["floor", "ceil", "ceil_mode", "SAME", "SAME_LOWER"])),
    )
    if rounding.startswith("SAME"):
        per_axis = zip((x.shape[axis] for axis in spatial), k, s, d, strict=True)
        pads = [reference.same_pads(*axis, lower=rounding == "SAME_LOWER") for axis in per_axis]
        padding, rounding = rounding, "floor"
    per_axis = zip(spatial, k, s, pads, d, strict=True)
    axes = {
        axis: reference.regular_axis(x.shape[axis], *rest, rounding) for axis, *rest in per_axis
    }
    assume(all(axes.values()))
    options = {"ksize": k, "strides": s, "padding": padding, "dilation": d, "data_format": layout}
    options |= {
        "convention": "FULL" if rounding == "ceil" else "VALID",
        "ceil_mode": rounding == "ceil_mode",
    }
    return x, options, axes


def gradient_for(y):
    return np.random.default_rng(y.size).integers(-9, 10, y.shape).astype("float32")


@quick
@given(regular(), st.booleans(), st.booleans())
def test_extremes_and_their_indices(case, largest, with_nan):
    x, options, axes = case
    x[x == 4] = np.nan if with_nan else -np.inf
    pool, expected = fp.max_pool if largest else fp.min_pool, reference.extreme(x, axes, largest)
    np.testing.assert_array_equal(pool(x, **options), expected, strict=True)
    values, indices = pool(x, **options, return_indices=True)
    np.testing.assert_array_equal(values, expected, strict=True)
    np.testing.assert_array_equal(indices, reference.winners(x, axes, largest), strict=True)
    assert fp.output_shape(x.shape, **options) == expected.shape


@quick
@given(regular())
def test_max_gradients(case):
    x, options, axes = case
    y, indices = fp.max_pool(x, **options, return_indices=True)
    grad = gradient_for(y)
    expected = reference.max_grad(x, grad, axes)
    np.testing.assert_array_equal(fp.max_pool_grad(x, grad, **options), expected)
    layout = {"data_format": options["data_format"]}
    np.testing.assert_array_equal(
        fp.max_pool_grad_from_indices(x.shape, grad, indices, **layout), expected
    )
    won = reference.max_grad(x, np.ones(y.shape), axes) > 0
    np.testing.assert_array_equal(fp.max_unpool(y, indices, x.shape, **layout), np.where(won, x, 0))


@quick
@given(regular(), st.sampled_from(["EXCLUDE_PADDING", "INCLUDE_PADDING", 7]))
def test_mean_and_its_gradient(case, divisor):
    x, options, axes = case
    number = {"EXCLUDE_PADDING": None, "INCLUDE_PADDING": math.prod(options["ksize"]), 7: 7}[
        divisor
    ]
    y = fp.avg_pool(x, **options, divisor=divisor)
    np.testing.assert_array_equal(y, reference.mean(x, axes, number).astype("float32"), strict=True)
    grad = gradient_for(y)
    back = fp.avg_pool_grad(x.shape, grad, **options, divisor=divisor)
    np.testing.assert_allclose(back, reference.mean_grad(x.shape, grad, axes, number), atol=1e-4)
    assert np.vdot(back, x.astype(float)) == pytest.approx(np.vdot(grad, y.astype(float)), abs=1e-2)


@quick
@given(regular(), st.sampled_from([1, 2, 2.5, math.inf]))
def test_sums_and_norms(case, p):
    x, options, axes = case
    np.testing.assert_array_equal(fp.sum_pool(x, **options), reference.total(x, axes))
    if p == math.inf:
        expected = np.maximum(reference.extreme(abs(x), axes), 0)
    else:
        expected = reference.total(abs(x).astype(float) ** p, axes).astype(float) ** (1 / p)
    np.testing.assert_allclose(fp.lp_pool(x, p, **options), expected, rtol=1e-6)


@quick
@given(arrays(), st.data())
def test_adaptive(case, data):
    x, layout, spatial = case
    sizes = [data.draw(st.integers(1, 8)) for _ in spatial]
    axes = {a: reference.adaptive_axis(x.shape[a], m) for a, m in zip(spatial, sizes, strict=True)}
    y = fp.adaptive_avg_pool(x, sizes, data_format=layout)
    np.testing.assert_array_equal(y, reference.mean(x, axes).astype("float32"))
    grad = gradient_for(y)
    back = fp.adaptive_avg_pool_grad(x.shape, grad, data_format=layout)
    np.testing.assert_allclose(back, reference.mean_grad(x.shape, grad, axes), atol=1e-4)
    values, indices = fp.adaptive_max_pool(x, sizes, data_format=layout, return_indices=True)
    np.testing.assert_array_equal(values, reference.extreme(x, axes))
    np.testing.assert_array_equal(indices, reference.winners(x, axes))


@quick
@given(arrays(), st.booleans(), st.data())
def test_fractional(case, overlapping, data):
    x, layout, spatial = case
    boundaries = (st.sets(st.integers(0, x.shape[axis]), min_size=2) for axis in spatial)
    sequences = [sorted(data.draw(each)) for each in boundaries]
    pairs = zip(spatial, sequences, strict=True)
    axes = {axis: reference.fractional_axis(x.shape[axis], s, overlapping) for axis, s in pairs}
    options = {"overlapping": overlapping, "data_format": layout}
    y, *returned = fp.fractional_avg_pool(x, sequences=sequences, **options)
    assert [sequence.tolist() for sequence in returned] == sequences
    np.testing.assert_array_equal(y, reference.mean(x, axes).astype("float32"))
    largest = fp.fractional_max_pool(x, sequences=sequences, **options)[0]
    np.testing.assert_array_equal(largest, reference.extreme(x, axes))
    grad = gradient_for(y)
    back = fp.fractional_avg_pool_grad(x.shape, grad, *sequences, **options)
    np.testing.assert_allclose(back, reference.mean_grad(x.shape, grad, axes), atol=1e-4)
    back = fp.fractional_max_pool_grad(x, grad, *sequences, **options)
    np.testing.assert_array_equal(back, reference.max_grad(x, grad, axes))


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_windows_over_channels(layout, rng):
    x = rng.integers(-4, 5, (2, 6, 7, 8)).astype("float32")
    ksize, strides = (1, 2, 3, 2), (1, 2, 1, 3)
    axes = {a: reference.regular_axis(x.shape[a], ksize[a], strides[a]) for a in (1, 2, 3)}
    y = fp.max_pool(x, ksize, strides, data_format=layout)
    np.testing.assert_array_equal(y, reference.extreme(x, axes))
    back = fp.max_pool_grad(x, gradient_for(y), ksize, strides, data_format=layout)
    np.testing.assert_array_equal(back, reference.max_grad(x, gradient_for(y), axes))
