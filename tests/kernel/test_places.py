"""The max gradient by way of one-byte places, with its arrays against inaccessible pages."""

from functools import partial

import numpy as np
import pytest
import reference
from guarded import guarded
from planned import all_kernels_of

import fracpool as fp
from fracpool.kernels.switches import switched
from fracpool.kernels.target import VECTOR_BYTES

# A dtype, and (size, ksize, stride, before, after) for each axis.
CASES = {
    "short rows": ("float32", (12, 2, 2, 0, 0), (8, 2, 2, 0, 0)),
    "a rest that no window holds": ("float32", (9, 2, 2, 0, 0), (71, 2, 2, 0, 0)),
    "stem": ("float32", (10, 3, 2, 1, 1), (70, 3, 2, 1, 1)),
    "nine holders": ("float64", (7, 3, 1, 1, 1), (33, 3, 1, 1, 1)),
    "odd strides": ("float16", (11, 2, 3, 1, 0), (50, 3, 3, 2, 1)),
    "gaps": ("float32", (139, 2, 4, 1, 1)),
    "a stride that starts in the padding": ("float32", (6, 3, 2, 2, 0), (43, 7, 4, 5, 3)),
    "volume": ("float32", (5, 3, 2, 1, 1), (6, 2, 2, 0, 1), (17, 5, 2, 3, 4)),
}


def windows(axes):
    """The options of a call, and the windows that the reference takes."""
    _, ksize, strides, *pads = zip(*axes, strict=True)
    options = {"ksize": ksize, "strides": strides, "padding": [*zip(*pads, strict=True)]}
    listed = {i + 1: reference.regular_axis(*axis[:3], axis[3:]) for i, axis in enumerate(axes)}
    return options | {"axis": tuple(listed)}, listed


def is_gathered(lanes, *arrays, **options):
    kernels = all_kernels_of(fp.max_pool_grad, *arrays, **options)
    return kernels == {f"find_{lanes}", f"gather_{lanes}"}


def awkward(rng, shape, dtype):
    """Full of ties, and with whole windows of -inf."""
    values = np.array([0.0, -0.0, 1, 2, -np.inf, np.nan], dtype)
    x = rng.choice(values, shape, p=[0.2, 0.2, 0.2, 0.2, 0.15, 0.05])
    x[0] = -np.inf
    return x


def check_gradient(dtype, axes, channels, lanes, rng):
    x = awkward(rng, (9, *(axis[0] for axis in axes), channels), dtype)
    options, listed = windows(axes)
    grad = rng.integers(1, 99, reference.winners(x, listed).shape).astype(dtype)
    for end in (False, True):
        arrays, out = (guarded(x, end), guarded(grad, end)), guarded(np.full_like(x, 77), end)
        with switched(shrink=16):
            assert is_gathered(lanes, *arrays, **options, out=out)
            fp.max_pool_grad(*arrays, **options, out=out)
        np.testing.assert_array_equal(out, reference.max_grad(x, grad, listed))


@pytest.mark.parametrize(("channels", "lanes"), [(1, "rows"), (67, "channels")])
@pytest.mark.parametrize("case", CASES)
def test_gradient(case, channels, lanes, rng):
    dtype, *axes = CASES[case]
    check_gradient(dtype, axes, channels, lanes, rng)


def test_pixels_at_a_long_stride_are_gathered_singly(rng):
    check_gradient("float32", [(5, 2, 1, 0, 1), (23, 7, 5, 3, 2)], 67, "channels", rng)


@pytest.mark.parametrize("overlapping", [False, True])
@pytest.mark.parametrize("rows", [(0, 1, 3, 4, 6, 7), (1, 3, 4, 5)], ids=["whole", "inner"])
def test_gradient_of_cells(rows, overlapping, rng):
    x, cells = awkward(rng, (2, 7, 13, 19), "float32"), (rows, (0, 2, 3, 5, 7, 8, 10, 11, 13))
    listed = {
        i + 1: reference.fractional_axis(x.shape[i + 1], cells[i], overlapping) for i in (0, 1)
    }
    grad = rng.integers(1, 99, reference.winners(x, listed).shape).astype(x.dtype)
    for end in (False, True):
        arrays, out = (
            (guarded(x, end), guarded(grad, end), *cells),
            guarded(np.full_like(x, 77), end),
        )
        call = partial(fp.fractional_max_pool_grad, *arrays, overlapping=overlapping, out=out)
        with switched(shrink=16):
            assert "gather_channels" in all_kernels_of(call)
            np.testing.assert_array_equal(call(), reference.max_grad(x, grad, listed))


@pytest.mark.parametrize(
    ("dtype", "channels", "overlapping", "longest"),
    [("f4", 1, True, 2), ("f4", 2, False, 3), ("f8", 1, True, 2), ("f2", 1, True, 4)],
)
def test_gradient_of_cells_over_narrow_pixels(dtype, channels, overlapping, longest, rng):
    for width in (4, 7, 15, 16, 17, 40):
        # The first cells may start late, and the last stop early.
        cells = [np.cumsum(rng.integers(1, longest + 1, n)) - rng.integers(2) for n in (31, width)]
        shape = (
            3,
            *(edges[-1] + rng.integers(3) + 8 * (edges[-1] < 8) for edges in cells),
            channels,
        )
        x = awkward(rng, shape, dtype)
        listed = {
            i + 1: reference.fractional_axis(shape[i + 1], cells[i], overlapping) for i in (0, 1)
        }
        grad = rng.integers(1, 99, reference.winners(x, listed).shape).astype(dtype)
        for end in (False, True):
            arrays, out = (guarded(x, end), guarded(grad, end)), guarded(np.full_like(x, 77), end)
            call = partial(
                fp.fractional_max_pool_grad, *arrays, *cells, overlapping=overlapping, out=out
            )
            with switched(shrink=32):
                assert ("cell_gradient" in all_kernels_of(call)) == (VECTOR_BYTES == 64)
                np.testing.assert_array_equal(call(), reference.max_grad(x, grad, listed))


@pytest.mark.parametrize(("order", "lanes"), [((0, 1, 2, 3), "channels"), ((0, 3, 1, 2), "rows")])
def test_sums_have_the_bits_of_a_scatter(order, lanes, rng):
    def laid_out(array):
        return array.transpose(order).copy().transpose(np.argsort(order))

    x = laid_out(rng.standard_normal((2, 20, 70, 19), "float32"))
    maxima, indices = fp.max_pool(x, 3, 2, 1, return_indices=True)
    grad = laid_out(rng.standard_normal(maxima.shape, "float32"))
    grad.flat[::7], grad.flat[::31], grad.flat[::37] = -0.0, np.inf, np.nan
    assert is_gathered(lanes, x, grad, 3, 2, 1)
    result = fp.max_pool_grad(x, grad, 3, 2, 1)
    assert result.strides == x.strides
    assert result.tobytes() == fp.max_pool_grad_from_indices(x.shape, grad, indices).tobytes()


@pytest.mark.parametrize(
    ("turn", "axes"),
    [
        (lambda x: x.swapaxes(1, 2).copy().swapaxes(1, 2), [(20, 2, 2, 0, 0), (70, 2, 2, 0, 0)]),
        (lambda x: x[:, ::-1], [(20, 2, 2, 0, 0), (70, 2, 2, 0, 0)]),
        (lambda x: x, [(20, 2, 2, 2, 0), (70, 2, 2, 0, 0)]),
        (lambda x: x, [(20, 2, 2, 0, 2), (70, 2, 2, 0, 0)]),
    ],
    ids=["columns first", "a view", "an empty first window", "an empty last window"],
)
def test_what_places_cannot_say_is_scattered(turn, axes, rng):
    x, (options, listed) = turn(awkward(rng, (3, 20, 70, 1), "float32")), windows(axes)
    grad = turn(rng.integers(1, 99, reference.winners(x, listed).shape).astype(x.dtype))
    assert not is_gathered("rows", x, grad, **options)
    expected = reference.max_grad(x, grad, listed)
    np.testing.assert_array_equal(fp.max_pool_grad(x, grad, **options), expected)


def test_only_contiguous_gradients_and_results_are_gathered(rng):
    x = awkward(rng, (3, 20, 70, 1), "float32")
    options, listed = windows([(20, 2, 2, 0, 0), (70, 2, 2, 0, 0)])
    grad = rng.integers(1, 99, (3, 10, 70, 1)).astype(x.dtype)[:, :, ::2]
    expected, wide = reference.max_grad(x, grad, listed), np.full((3, 20, 140, 1), 77, x.dtype)
    assert is_gathered("rows", x, grad.copy(), **options)
    np.testing.assert_array_equal(fp.max_pool_grad(x, grad, **options), expected)
    fp.max_pool_grad(x, grad.copy(), **options, out=wide[:, :, ::2])
    np.testing.assert_array_equal(wide[:, :, ::2], expected)
    assert (wide[:, :, 1::2] == 77).all()
    frozen = np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)
    for out, complaint in ((x, "out overlaps x"), (frozen, "out is read-only")):
        with pytest.raises(ValueError, match=complaint):
            fp.max_pool_grad(x, grad.copy(), **options, out=out)
