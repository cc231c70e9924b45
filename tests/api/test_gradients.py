"""Gradients with missing data, and that of a norm, against sums made one window at a time."""

import decimal
import itertools
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import reference

import fracpool as fp
from fracpool.kernels.switches import switched

SHAPE = (2, 13, 17)
# The options, and each pooled axis's windows.
WINDOWS = {
    "tiles": ({"ksize": 2}, (2, 2), (2, 2)),
    "sliding": ({"ksize": 3, "strides": 1, "padding": 1}, (3, 1, (1, 1)), (3, 1, (1, 1))),
    "gaps": ({"ksize": 2, "strides": 5, "padding": 3}, (2, 5, (3, 3)), (2, 5, (3, 3))),
    "dilated": (
        {"ksize": (2, 3), "strides": (1, 2), "dilation": (3, 2), "ceil_mode": True},
        (2, 1, (0, 0), 3, "ceil_mode"),
        (3, 2, (0, 0), 2, "ceil_mode"),
    ),
    "long": ({"ksize": (13, 15), "strides": 1}, (13, 1), (15, 1)),
}


@pytest.fixture(params=WINDOWS)
def window(request):
    options, *axes = WINDOWS[request.param]
    axes = {a: reference.regular_axis(SHAPE[a], *axis) for a, axis in enumerate(axes, 1)}
    return options | {"data_format": "NHW"}, axes


@pytest.fixture(params=["whole", "blocks"])
def cut(request):
    with switched(shrink=56 if request.param == "blocks" else 1):  # of about 40 elements
        yield


def gradient_for(axes, rng):
    return rng.normal(size=(SHAPE[0], len(axes[1]), len(axes[2])))


def spread(grad, axes, shares):
    """`shares` takes the index of a window's elements, and gives each one's part."""
    result = np.zeros(SHAPE)
    for n, i, j in np.ndindex(grad.shape):
        if axes[1][i] and axes[2][j]:
            at = (n, *np.ix_(axes[1][i], axes[2][j]))
            result[at] += grad[n, i, j] * shares(at)
    return result


def first_largest(values, present):
    best = np.where(present, values, -np.inf).argmax()
    return (np.arange(values.size) == best).reshape(values.shape) & present


def holed(x, present):
    return [
        (np.where(present, x, np.nan), {"skip_nan": True}),
        (np.where(present, x, 99), {"nodata": 99}),
        (np.ma.MaskedArray(np.where(present, x, 99), ~present), {}),
    ]


def test_a_missing_element_wins_nothing(window, rng):
    (options, axes), present = window, rng.random(SHAPE) < 0.5
    x, grad = rng.integers(0, 5, SHAPE).astype(float), gradient_for(axes, rng)
    expected = spread(grad, axes, lambda at: first_largest(x[at], present[at]))
    for array, missing in holed(x, present):
        np.testing.assert_allclose(fp.max_pool_grad(array, grad, **options, **missing), expected)


def test_the_lowest_value_still_wins_beside_a_missing_one():
    assert fp.max_pool_grad([np.nan, -np.inf], [1.0], 2, skip_nan=True).tolist() == [0, 1]
    x = np.array([9, 0, 9, 9], "uint8")
    assert fp.max_pool_grad(x, [1, 2], 2, nodata=9).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("divisor", ["EXCLUDE_PADDING", "INCLUDE_PADDING", 7])
def test_an_average_is_shared_among_the_present(window, cut, divisor, rng):
    (options, axes), present = window, rng.random(SHAPE) < 0.5
    grad, taps = gradient_for(axes, rng), np.prod(np.broadcast_to(options["ksize"], 2))

    def shares(at):
        counts = {
            "EXCLUDE_PADDING": present[at].sum(),
            "INCLUDE_PADDING": taps - (~present[at]).sum(),
        }
        return present[at] / max(counts.get(divisor, divisor), 1)

    result = fp.avg_pool_grad(SHAPE, grad, **options, divisor=divisor, present=present)
    np.testing.assert_allclose(result, spread(grad, axes, shares), atol=1e-14)


@pytest.mark.parametrize("overlapping", [False, True])
def test_cells(overlapping, cut, rng):
    cells, present = ([1, 2, 5, 9, 12], [0, 3, 4, 11, 17]), rng.random(SHAPE) < 0.5
    axes = {a: reference.fractional_axis(SHAPE[a], cells[a - 1], overlapping) for a in (1, 2)}
    x, grad = rng.integers(0, 5, SHAPE).astype(float), gradient_for(axes, rng)
    options = {"overlapping": overlapping, "data_format": "NHW"}
    np.testing.assert_allclose(
        fp.fractional_avg_pool_grad(SHAPE, grad, *cells, **options, present=present),
        spread(grad, axes, lambda at: present[at] / max(present[at].sum(), 1)),
    )
    expected = spread(grad, axes, lambda at: first_largest(x[at], present[at]))
    for array, missing in holed(x, present):
        result = fp.fractional_max_pool_grad(array, grad, *cells, **options, **missing)
        np.testing.assert_allclose(result, expected)


@pytest.mark.parametrize("sizes", [(5, 7), (1, 1), (20, 4)])
def test_adaptive_windows(sizes, cut, rng):
    axes = {a: reference.adaptive_axis(SHAPE[a], sizes[a - 1]) for a in (1, 2)}
    grad, present = gradient_for(axes, rng), rng.random(SHAPE) < 0.5
    np.testing.assert_allclose(
        fp.adaptive_avg_pool_grad(SHAPE, grad, data_format="NHW", present=present),
        spread(grad, axes, lambda at: present[at] / max(present[at].sum(), 1)),
    )


def test_a_missing_element_gets_zero_even_from_infinity():
    present = np.array([True, False, False, False, True, True])
    result = fp.avg_pool_grad((6,), [np.inf, np.nan, 2], 2, present=present)
    assert result.tolist() == [np.inf, 0, 0, 0, 1, 1]


def norm_shares(x, p):
    if p == np.inf:
        return np.sign(x) * first_largest(abs(x), x == x)
    with np.errstate(all="ignore"):
        return np.where(
            x == 0, 0, np.sign(x) * (abs(x) / (abs(x) ** p).sum() ** (1 / p)) ** (p - 1)
        )


@pytest.mark.parametrize("p", [0.5, 1, 2, 3.5, np.inf])
def test_the_gradient_of_a_norm(window, cut, p, rng):
    options, axes = window
    x, grad = rng.integers(-3, 4, SHAPE).astype(float), gradient_for(axes, rng)
    x[0, :6] = 0
    expected = spread(grad, axes, lambda at: norm_shares(x[at], p))
    masked = np.ma.MaskedArray(np.where(x == 0, 99, x), x == 0)
    # It does not depend on the scale, but these powers leave the range of a float.
    for array in x, masked, x * 2.0**1022, x * 2.0**-1070:
        result = fp.lp_pool_grad(array, grad, p, **options)
        np.testing.assert_allclose(result, expected, 1e-11, 1e-13 * abs(expected).max())


@pytest.mark.parametrize(
    ("x", "grad", "p"),
    [
        ([1e-3, -1e-3, 0.9e-3], 1.0, 200),
        ([1e300, 1e-300, 0], 1.0, 0.5),
        ([1e200, -1e-200], 1e300, 2),
        ([3.0, 4.0], 1e308, 3),
        ([1e-100, 2e-100], -1e-300, 2),
        ([1.0, 2, 3], 1e-300, 1e-3),
        ([1.0, -1, 0.5], 1.0, 10**5),
    ],
)
def test_a_norms_gradient_is_right_wherever_it_is_representable(x, grad, p):
    sizes, power = [abs(decimal.Decimal(value)) for value in x], decimal.Decimal(p)
    norm = sum(size**power for size in sizes) ** (1 / power)
    terms = [size and decimal.Decimal(grad) * (size / norm) ** (power - 1) for size in sizes]
    expected = np.sign(x) * np.array(terms, float)
    np.testing.assert_allclose(fp.lp_pool_grad(x, [grad], p, len(x)), expected, 1e-12)


def test_nan_and_infinity_reach_only_their_own_windows():
    result = fp.lp_pool_grad([np.nan, 1, -np.inf, 1, 3, 4], [1.0, 1, 5], 2, 2)
    np.testing.assert_allclose(result, [np.nan, np.nan, -1, 0, 3, 4])


GRADIENTS = {
    "max": lambda x, g, m, **o: fp.max_pool_grad(x, g, 3, 2, nodata=1, **o),
    "avg": lambda x, g, m, **o: fp.avg_pool_grad(x.shape, g, 3, 2, present=m, **o),
    "lp": lambda x, g, m, **o: fp.lp_pool_grad(x, g, 2, 3, 2, **o),
    "lp inf": lambda x, g, m, **o: fp.lp_pool_grad(x, g, np.inf, 3, 2, **o),
}
every_gradient = pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)


@pytest.fixture
def arrays(rng):
    x, grad = (rng.integers(0, 6, shape).astype(float) for shape in ((2, 9, 11, 3), (2, 4, 5, 3)))
    return x, grad, x != 1


@every_gradient
def test_views_layouts_and_out(gradient, arrays, cut):
    expected = gradient(*arrays)
    forms = [np.asfortranarray, lambda a: a.repeat(2, 2)[:, :, ::2], lambda a: a[::-1].copy()[::-1]]
    forms += [lambda a: a.astype(a.dtype.newbyteorder(">"))]
    for form, out_form in itertools.pairwise([*forms, forms[0]]):
        out = out_form(np.full(expected.shape, np.nan))
        assert gradient(*map(form, arrays), out=out) is out
        for result in out, gradient(*map(form, arrays)):
            np.testing.assert_allclose(result, expected, 1e-14)
    planar = gradient(*(np.moveaxis(a, 3, 1).copy() for a in arrays), data_format="NCHW")
    np.testing.assert_allclose(np.moveaxis(planar, 1, 3), expected, 1e-14)
    assert gradient(*(a[:0] for a in arrays)).shape == (0, 9, 11, 3)


@every_gradient
@pytest.mark.parametrize(
    ("dtype", "rtol"), [("float32", 1e-6), (ml_dtypes.bfloat16, 2**-8), ("uint8", 1e-14)]
)
def test_dtypes(gradient, arrays, dtype, rtol):
    x, grad, present = arrays
    result = gradient(x.astype(dtype), grad.astype(dtype), present)
    widened = "uint64" if gradient is GRADIENTS["max"] else "float64"
    assert result.dtype == (widened if dtype == "uint8" else dtype)
    np.testing.assert_allclose(result.astype(float), gradient(*arrays), rtol)


@every_gradient
def test_explaining_writes_nothing(gradient, arrays):
    out = np.full(arrays[0].shape, 7.0)
    assert str(fp.explain(gradient, *arrays, out=out))
    assert (out == 7).all()


@pytest.mark.parametrize("ksize", [3, 600])
def test_no_temporary_has_the_size_of_the_input(ksize):
    x, out = np.ones((600, 600)), np.empty((600, 600))
    grad, present = np.ones(fp.output_shape(x.shape, ksize, 1)), x > 0
    calls = [lambda: fp.avg_pool_grad(x.shape, grad, ksize, 1, present=present, out=out)]
    calls += [lambda p=p: fp.lp_pool_grad(x, grad, p, ksize, 1, out=out) for p in (2, 999, np.inf)]
    for call in calls:
        with switched(shrink=6):  # blocks of about 4,000 elements
            call(), call()  # these compile, and fill them
            tracemalloc.start()
            call()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < x.nbytes / 3


def test_bad_arguments_are_named():
    x, grad = np.ones(4), np.ones(2)
    for error, message, call in [
        (TypeError, "present must hold bool", lambda: fp.avg_pool_grad(4, grad, 2, present=x)),
        (ValueError, "present has shape", lambda: fp.avg_pool_grad(4, grad, 2, present=grad > 0)),
        (ValueError, "grad has shape", lambda: fp.avg_pool_grad(4, x, 2, present=x > 0)),
        (ValueError, "grad has shape", lambda: fp.lp_pool_grad(x, x, 2, 2)),
        (ValueError, "p must be positive", lambda: fp.lp_pool_grad(x, grad, 0, 2)),
        (ValueError, "out overlaps x", lambda: fp.lp_pool_grad(x, grad, 2, 2, out=x)),
        (ValueError, "boundary", lambda: fp.lp_pool_grad(x, grad, 2, 2, boundary="wrap")),
        (ValueError, "nodata", lambda: fp.max_pool_grad([1, 2, 3, 4], grad, 2, nodata=0.5)),
        (TypeError, "skip_nan", lambda: fp.max_pool_grad(x, grad, 2, skip_nan="yes")),
    ]:
        with pytest.raises(error, match=message):
            call()
