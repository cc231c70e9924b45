"""An error has the right type, names the argument, and shows what was given."""

import numpy as np
import pytest

import fracpool as fp

X, GRAD = np.ones((1, 6, 6, 2)), np.ones((1, 2, 2, 2))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ksize": 0}, ValueError, "ksize must be at least 1, got 0"),
        ({"ksize": 3.0}, TypeError, "ksize must hold integers, got 3.0"),
        ({"ksize": (3.0, 3.0)}, TypeError, "ksize must hold integers, got 3.0"),
        ({"ksize": True}, TypeError, "ksize must hold integers, got True"),
        ({"ksize": (3, 3, 3)}, ValueError, "ksize has 3 entries.*one per spatial axis"),
        ({"ksize": 7}, ValueError, "ksize 7 does not fit axis H of size 6.*data_format"),
        ({"ksize": (2, 3, 3, 1)}, ValueError, "leave the batch axis"),
        ({"strides": -1}, ValueError, "strides must be at least 1, got -1"),
        ({"dilation": 3}, ValueError, "ksize 3 at dilation 3 does not fit"),
        ({"padding": "reflect"}, ValueError, "padding must be 'VALID'.*got 'reflect'"),
        ({"padding": None}, TypeError, "padding must hold integers, got None"),
        ({"padding": [(1, 1, 1)] * 2}, ValueError, "padding takes a .before, after. pair"),
        ({"convention": "ceil"}, ValueError, "convention must be.*'FULL'; got 'ceil'"),
        ({"convention": "FULL", "ceil_mode": True}, ValueError, "pick one"),
        ({"ceil_mode": "no"}, TypeError, "ceil_mode must be True or False, got 'no'"),
        ({"data_format": "NHHC"}, ValueError, "data_format must name each axis.*'NHHC'"),
        ({"data_format": "HWC"}, ValueError, "data_format 'HWC' names 3 axes"),
        ({"data_format": list("NHWC")}, TypeError, "data_format must be a string"),
    ],
)
def test_window_arguments(options, error, message):
    for function, *arrays in [
        (fp.max_pool, X),
        (fp.avg_pool, X),
        (fp.lp_pool, X, 2),
        (fp.output_shape, X.shape),
        (fp.max_pool_grad, X, GRAD),
        (fp.avg_pool_grad, X.shape, GRAD),
    ]:
        for remembered in (3, (3, 3)):  # 3.0 must not pass for an earlier 3
            function(*arrays, remembered)
        with pytest.raises(error, match=message):
            function(*arrays, **{"ksize": 3, **options})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fp.max_pool(X[0], 3), ValueError, "data_format is needed.*'HWC' or 'CHW'"),
        (lambda: fp.max_pool(1.0, 1), ValueError, "x must have 1 to 5 axes"),
        (lambda: fp.output_shape((1,) * 6, 1), ValueError, "^input_shape must have 1 to 5"),
        (lambda: fp.avg_pool_grad((), 1.0, 1), ValueError, "^input_shape must have 1 to 5"),
        (lambda: fp.area_pool_grad((), 1.0), ValueError, "^input_shape must have 1 to 5"),
        (lambda: fp.fractional_avg_pool_grad((), 1.0), ValueError, "^input_shape must have 1 to"),
        (lambda: fp.max_pool_grad_from_indices((), 1.0, 0), ValueError, "^grad must have 1 to 5"),
        (lambda: fp.max_unpool(1.0, 0, ()), ValueError, "^values must have 1 to 5"),
        (lambda: fp.max_pool([[1], [1, 2]], 1), ValueError, "x cannot be read"),
        (lambda: fp.max_pool(X, (1, 1, 1, 2), return_indices=True), ValueError, "return_indices"),
        (lambda: fp.avg_pool(X, 3, divisor=0), ValueError, "divisor must be at least 1, got 0"),
        (lambda: fp.avg_pool(X, 3, nodata=[0]), TypeError, "nodata must be one number"),
        (lambda: fp.avg_pool(X, 3, dtype="real"), TypeError, "dtype must name.*'real'"),
        (lambda: fp.lp_pool(X, -1, 3), ValueError, "p must be positive, got -1"),
        (lambda: fp.adaptive_avg_pool(X, 0), ValueError, "output_size 0"),
        (lambda: fp.fractional_avg_pool(X), ValueError, "exactly one of pooling_ratio"),
        (lambda: fp.fractional_avg_pool(X, 7), ValueError, "pooling_ratio 7.0 leaves nothing"),
        (lambda: fp.fractional_avg_pool(X, output_size=7), ValueError, r"output_size \(7, 7\)"),
        (lambda: fp.fractional_avg_pool(X, 2, seed=1.5), TypeError, "seed must hold integers"),
        (lambda: fp.fractional_max_pool(X, sequences=[[0, 7]] * 2), ValueError, r"within \[0, 6\]"),
        (
            lambda: fp.fractional_max_pool_grad(X, GRAD, [0, 6], [0, 6]),
            ValueError,
            "grad has shape",
        ),
        (lambda: fp.fractional_avg_pool_grad(X.shape, GRAD, [0, 3, 6]), ValueError, "sequences"),
        (lambda: fp.avg_pool_grad(X.shape, GRAD, 2), ValueError, "grad has shape"),
        (lambda: fp.max_unpool([1.0], [-2], (4,)), ValueError, "indices holds -2"),
        (lambda: fp.max_unpool([1.0], [2**32], (4,)), ValueError, "indices holds 4294967296"),
        (lambda: fp.max_unpool([1.0], [0.0], (4,)), TypeError, "indices must hold integers"),
    ],
)
def test_other_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_ordinary_spellings_are_not_errors():
    expected = fp.output_shape(X.shape, 3, 2, "SAME")
    for ksize in (np.int8(3), np.array(3), [3, 3], np.array([1, 3, 3, 1], "uint64")):
        options = {"convention": "valid", "ceil_mode": np.False_, "data_format": "nhwc"}
        assert fp.output_shape(np.array(X.shape), ksize, 2, "same", **options) == expected
