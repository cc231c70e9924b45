"""`out` is filled and returned, or refused and left as it was."""

import numpy as np
import pytest

import fracpool as fp

X = np.arange(63.0).reshape(7, 9) * 29 % 31
GRAD = np.arange(1.0, 13).reshape(3, 4)
INDICES = np.arange(12).reshape(3, 4) * 5
CELLS = [0, 2, 5, 7], [0, 1, 4, 6, 9]

# Each is the array to pass, and a function of that and `out`.
CALLS = {
    "max": (X, lambda x, out: fp.max_pool(x, 3, 2, out=out)),
    "indices": (X, lambda x, out: fp.max_pool(x, 3, 2, return_indices=True, out=out)[0]),
    "avg": (X, lambda x, out: fp.avg_pool(x, 3, 2, out=out)),
    "checked sum": (X, lambda x, out: fp.sum_pool(x, 3, 2, dtype="int64", out=out)),
    "lp": (X, lambda x, out: fp.lp_pool(x, 2, 3, 2, out=out)),
    "adaptive": (X, lambda x, out: fp.adaptive_max_pool(x, 3, out=out)),
    "fractional": (X, lambda x, out: fp.fractional_avg_pool(x, 1.5, seed=1, out=out)[0]),
    "max gradient, x": (X, lambda x, out: fp.max_pool_grad(x, GRAD, 3, 2, out=out)),
    "max gradient": (GRAD, lambda g, out: fp.max_pool_grad(X, g, 3, 2, out=out)),
    "avg gradient": (GRAD, lambda g, out: fp.avg_pool_grad(X.shape, g, 3, 2, out=out)),
    "adaptive gradient": (GRAD, lambda g, out: fp.adaptive_avg_pool_grad(X.shape, g, out=out)),
    "cell gradient": (GRAD, lambda g, out: fp.fractional_avg_pool_grad((7, 9), g, *CELLS, out=out)),
    "from indices": (
        GRAD,
        lambda g, out: fp.max_pool_grad_from_indices((7, 9), g, INDICES, out=out),
    ),
    "unpool": (INDICES, lambda i, out: fp.max_unpool(GRAD, i, X.shape, out=out)),
}
every_call = pytest.mark.parametrize(("array", "call"), CALLS.values(), ids=CALLS)


@every_call
def test_out_is_filled_however_it_is_stored(array, call):
    expected = call(array, None)
    junk = np.full_like(expected, 77)
    for out in [
        junk.copy(),
        junk.copy("F"),
        junk.repeat(2, axis=1)[::-1, ::2],
        junk.astype(junk.dtype.newbyteorder(">")),
        np.ma.array(junk.copy(), mask=True),
    ]:
        assert call(array, out) is out
        assert out.tolist() == expected.tolist()


@every_call
def test_a_wrong_out_is_refused_and_left_intact(array, call):
    junk = np.full_like(call(array, None), 77)
    for error, message, out in [
        (ValueError, "out has shape", junk[1:]),
        (ValueError, "out has shape", junk[None]),
        (TypeError, "out has dtype", junk.astype("float32")),
        (TypeError, "out must be a NumPy array", junk.tolist()),
        (ValueError, "out is read-only", np.broadcast_to(junk, junk.shape)),
        (ValueError, "out is a broadcast", np.lib.stride_tricks.as_strided(junk, strides=(0, 8))),
        (ValueError, "elements overlap", np.lib.stride_tricks.as_strided(junk, strides=(8, 8))),
        (ValueError, "elements overlap", np.lib.stride_tricks.as_strided(junk, strides=(16, 8))),
    ]:
        with pytest.raises(error, match=message):
            call(array, out)
        assert (np.asarray(out) == 77).all()


@every_call
def test_out_may_touch_an_input_but_not_overlap_it(array, call):
    expected = call(array, None)
    memory = np.zeros(array.size + expected.size, array.dtype)
    inside = memory[: array.size].reshape(array.shape)
    inside[...] = array
    overlapping, touching = (
        memory[start : start + expected.size].view(expected.dtype).reshape(expected.shape)
        for start in (array.size - 1, array.size)
    )
    with pytest.raises(ValueError, match="out overlaps"):
        call(inside, overlapping)
    np.testing.assert_array_equal(call(inside, touching), expected)


def test_the_rows_of_out_may_interleave():
    out = np.lib.stride_tricks.as_strided(np.zeros(9), (3, 2), (16, 24))
    assert fp.max_pool(X[:3, :2], 1, out=out).tolist() == X[:3, :2].tolist()


def test_errors_in_the_data_leave_out_intact():
    out = np.full(3, 77)
    with pytest.raises(ValueError, match="indices holds 3"):
        fp.max_unpool([1, 2], [0, 3], (3,), out=out)
    with pytest.raises(ValueError, match="cannot hold"):
        fp.sum_pool([1, 1, 1, 2**62, 2**62], 3, 1, out=out)
    assert out.tolist() == [77] * 3


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_a_masked_input_needs_an_out_with_a_mask_of_its_own(dtype):
    x = np.ma.array([1.0, 2, 3, 4], mask=[1, 1, 0, 0])
    with pytest.raises(TypeError, match="out must be a masked array"):
        fp.sum_pool(x, 3, 1, 1, dtype=dtype, out=np.zeros(4, dtype))
    with pytest.raises(ValueError, match="shares its mask"):
        fp.sum_pool(x, 3, 1, 1, dtype=dtype, out=np.ma.array(np.zeros(4, dtype), mask=x.mask))
    out = np.ma.zeros(4, dtype)
    assert fp.sum_pool(x, 3, 1, 1, dtype=dtype, out=out) is out
    assert out.tolist() == [None, 3, 7, 7]
