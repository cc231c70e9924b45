import numpy as np
import pytest

from fracpool.compat import onnx

SIX = np.arange(1, 7, dtype=np.float32).reshape(1, 1, 6)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"kernel_shape": [5]}, [3, 4]),
        ({"kernel_shape": [7]}, []),
        (
            {
                "kernel_shape": [3],
                "strides": [2],
                "pads": [1, 1],
                "ceil_mode": 1,
                "count_include_pad": 1,
            },
            [1, 3, 5, 3],
        ),
        ({"kernel_shape": [2], "strides": [3], "pads": [0, 1], "ceil_mode": 1}, [1.5, 4.5]),
        ({"kernel_shape": [2], "auto_pad": b"SAME_UPPER"}, [1.5, 2.5, 3.5, 4.5, 5.5, 6]),
        ({"kernel_shape": [2], "auto_pad": "SAME_LOWER"}, [1, 1.5, 2.5, 3.5, 4.5, 5.5]),
        # onnxruntime leaves the specification in the rest.
        ({"kernel_shape": [1], "strides": [3], "auto_pad": "SAME_UPPER"}, [1, 4]),
        ({"kernel_shape": [3], "dilations": [2], "auto_pad": "SAME_UPPER"}, [2, 3, 3, 4, 4, 5]),
        ({"kernel_shape": [3], "strides": [2], "auto_pad": "VALID", "ceil_mode": 1}, [2, 4]),
    ],
)
def test_windows(attributes, expected):
    got = onnx.AveragePool(SIX, **attributes)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, [[expected]], 1e-6)


@pytest.mark.parametrize("sizes", [(5,), (4, 5), (3, 4, 5), (3, 2, 4, 5)])
@pytest.mark.parametrize("storage_order", [0, 1])
def test_indices_span_the_whole_tensor(rng, sizes, storage_order):
    x = rng.random((2, 3, *sizes))
    y, indices = onnx.MaxPool(
        x, kernel_shape=[2] * len(sizes), storage_order=storage_order, return_indices=True
    )
    stored = x.transpose(0, 1, *range(x.ndim - 1, 1, -1)) if storage_order else x
    np.testing.assert_array_equal(stored.ravel()[indices], y)


def test_a_window_of_padding_has_no_index():
    window = {"kernel_shape": [2], "dilations": [3], "pads": [1, 1]}
    y, indices = onnx.MaxPool(np.ones((1, 2, 2)), **window, return_indices=True)
    assert (y.ravel().tolist(), indices.ravel().tolist()) == ([-np.inf] * 2, [-1, -1])


def test_nan_and_infinity_survive():
    y = onnx.MaxPool([[[1, np.nan, -np.inf, -np.inf]]], kernel_shape=[2], strides=[2])
    np.testing.assert_array_equal(y, [[[np.nan, -np.inf]]])


def test_lp_is_absolute_and_not_rescaled():
    y = onnx.LpPool([[[-1.0, -2.0, 3.0]]], kernel_shape=[2], strides=[2], p=1, ceil_mode=1)
    assert y.tolist() == [[[3, 3]]]


def test_global_pools(rng):
    x, over = rng.standard_normal((2, 3, 4, 5)), {"axis": (2, 3), "keepdims": True}
    np.testing.assert_array_equal(onnx.GlobalMaxPool(x), x.max(**over))
    np.testing.assert_allclose(onnx.GlobalAveragePool(x), x.mean(**over))
    np.testing.assert_allclose(onnx.GlobalLpPool(x), np.linalg.norm(x, **over))


def test_unpool_indexes_the_final_shape():
    y = onnx.MaxUnpool([[[5.0], [7.0]]], [[[1], [3]]], [1, 2, 3], kernel_shape=[2], strides=[2])
    assert y.tolist() == [[[0, 5, 0], [7, 0, 0]]]


@pytest.mark.parametrize(
    ("error", "change"),
    [
        (TypeError, {"kernel_shape": 2}),
        (TypeError, {"kernel_shape": [2.0]}),
        (ValueError, {"kernel_shape": [2, 2]}),
        (ValueError, {"kernel_shape": [8]}),
        (ValueError, {"strides": [0]}),
        (ValueError, {"pads": [2, 0]}),
        (ValueError, {"pads": [-1, 0]}),
        (ValueError, {"auto_pad": "SAME"}),
        (TypeError, {"auto_pad": ["VALID"]}),
        (TypeError, {"ceil_mode": "yes"}),
        (ValueError, {"X": SIX[0]}),
        (TypeError, {"X": SIX.astype(np.int32)}),
    ],
)
@pytest.mark.parametrize("op", [onnx.MaxPool, onnx.AveragePool, onnx.LpPool])
def test_errors_name_the_attribute(op, error, change):
    with pytest.raises(error, match=next(iter(change))):
        op(**{"X": SIX, "kernel_shape": [2]} | change)


@pytest.mark.parametrize(
    ("error", "change"),
    [
        (ValueError, {"I": [[[2]]]}),
        (ValueError, {"I": [[[-1]]]}),
        (ValueError, {"I": [0]}),
        (TypeError, {"I": [[[0.0]]]}),
        (ValueError, {"output_shape": [2, 1, 2]}),
        (ValueError, {"pads": [1, 1]}),
    ],
)
def test_unpool_errors(error, change):
    with pytest.raises(error, match=f"^{next(iter(change))} "):
        onnx.MaxUnpool(**{"X": [[[1.0]]], "I": [[[0]]], "kernel_shape": [2]} | change)
