"""A facade goes on to compute with its results, which under `explain` no kernel has written."""

import numpy as np
import pytest

import fracpool as fp
from fracpool.compat import onnx, tf

WINDOW = [1, 2, 2, 1], [1, 2, 2, 1], "VALID"
RATIO, CELLS = [1, 2, 2, 1], ([0, 2, 4], [0, 2, 4], True)


def calls_of_tensorflow(dtype):
    x, y, ops = np.ones((2, 4, 4, 2), dtype), np.ones((2, 2, 2, 2), dtype), tf.raw_ops
    yield tf.max_pool, x, *WINDOW
    yield tf.pool, x, [2, 2], "MAX"
    yield tf.max_pool_with_argmax, x, *WINDOW
    yield tf.fractional_avg_pool, x, RATIO
    yield tf.fractional_max_pool, x, RATIO
    yield ops.MaxPoolWithArgmax, x, *WINDOW, np.int32, True
    yield ops.MaxPoolGrad, x, y, y, *WINDOW
    yield ops.MaxPoolGradGradV2, x, y, x, *WINDOW
    yield ops.MaxPoolGradWithArgmax, x, y, np.zeros(y.shape, int), *WINDOW
    yield ops.FractionalAvgPoolGrad, x.shape, y, *CELLS
    yield ops.FractionalMaxPoolGrad, x, y, y, *CELLS
    if dtype == "float32":
        yield tf.avg_pool, x, *WINDOW
        yield ops.AvgPoolGrad, x.shape, y, *WINDOW


@pytest.mark.parametrize(
    "call",
    [*calls_of_tensorflow("float32"), *calls_of_tensorflow("int32")],
    ids=lambda call: call[0].__name__,
)
def test_tensorflows(call):
    assert str(fp.explain(*call)).count("kernels:")


@pytest.mark.parametrize("name", [name for name in onnx.__all__ if name != "reference_ops"])
def test_onnxs(name):
    x, options = np.ones((2, 2, 4, 4), np.float32), {"kernel_shape": [2, 2]}
    inputs = (x, np.zeros(x.shape, int)) if name == "MaxUnpool" else (x,)
    if name == "MaxPool":
        options |= {"return_indices": True, "storage_order": 1}
    given = {} if name.startswith("Global") else options
    assert str(fp.explain(getattr(onnx, name), *inputs, **given)).count("kernels:")
