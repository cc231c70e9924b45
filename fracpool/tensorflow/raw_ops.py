"""The pooling ops of ``tf.raw_ops``, forward and backward, with its signatures and results."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from .._types import Ratios, Sizes
from . import _fractional, _gradients, _regular
from ._tensors import entry_point, tensors
from ._windows import raw_pool

__all__ = [
    "AvgPool",
    "AvgPoolGrad",
    "FractionalAvgPool",
    "FractionalAvgPoolGrad",
    "FractionalMaxPool",
    "FractionalMaxPoolGrad",
    "MaxPool",
    "MaxPoolGrad",
    "MaxPoolGradGradV2",
    "MaxPoolGradV2",
    "MaxPoolGradWithArgmax",
    "MaxPoolV2",
    "MaxPoolWithArgmax",
]


def _stock(op: str, arguments: dict[str, Any]) -> Callable[..., Any]:
    """The same call to TensorFlow's op, given the `locals()` at the start of ours."""
    # Variables are read now, since a function with a custom gradient must not read any.
    read = {name: tf.convert_to_tensor(v) for name, v in arguments.items() if tf.is_tensor(v)}
    return partial(getattr(tf.raw_ops, op), **{**arguments, **read})


@entry_point
def MaxPool(
    input: Any,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    explicit_paddings: Sizes = (),
    data_format: str = "NHWC",
    name: str | None = None,
) -> tf.Tensor:
    """Take the largest value in each window."""
    stock = _stock("MaxPool", locals())
    (x,) = tensors(input=input)
    return _regular.pooled(
        raw_pool("max", x, ksize, strides, padding, data_format, explicit_paddings), x, stock
    )


@entry_point
def MaxPoolV2(
    input: Any,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
) -> tf.Tensor:
    """`MaxPool`, whose `ksize` and `strides` may be tensors."""
    stock = _stock("MaxPoolV2", locals())
    (x,) = tensors(input=input)
    return _regular.pooled(raw_pool("max", x, ksize, strides, padding, data_format), x, stock)


@entry_point
def AvgPool(
    value: Any,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
) -> tf.Tensor:
    """Average the real elements of each window."""
    stock = _stock("AvgPool", locals())
    (x,) = tensors(value=value)
    return _regular.pooled(raw_pool("avg", x, ksize, strides, padding, data_format), x, stock)


@entry_point
def MaxPoolWithArgmax(
    input: Any,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    Targmax: Any = tf.int64,
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> Any:
    """Give the maxima of NHWC images as `output`, and their flat positions as `argmax`."""
    stock = _stock("MaxPoolWithArgmax", locals())
    (x,) = tensors(input=input)
    pool = raw_pool("max", x, ksize, strides, padding, "NHWC")
    return _regular.pooled_with_argmax(pool, x, Targmax, include_batch_in_index, stock)


@entry_point
def FractionalAvgPool(
    value: Any,
    pooling_ratio: Ratios,
    pseudo_random: bool = False,
    overlapping: bool = False,
    deterministic: bool = False,
    seed: int = 0,
    seed2: int = 0,
    name: str | None = None,
) -> Any:
    """Average over random cells, and give their boundaries."""
    stock = _stock("FractionalAvgPool", locals())
    (x,) = tensors(value=value)
    cells = pooling_ratio, pseudo_random, overlapping, deterministic
    return _fractional.pooled("avg", x, *cells, lambda x: stock(value=x))


@entry_point
def FractionalMaxPool(
    value: Any,
    pooling_ratio: Ratios,
    pseudo_random: bool = False,
    overlapping: bool = False,
    deterministic: bool = False,
    seed: int = 0,
    seed2: int = 0,
    name: str | None = None,
) -> Any:
    """Take the largest value in each random cell, and give the cells' boundaries."""
    stock = _stock("FractionalMaxPool", locals())
    (x,) = tensors(value=value)
    cells = pooling_ratio, pseudo_random, overlapping, deterministic
    return _fractional.pooled("max", x, *cells, lambda x: stock(value=x))


@entry_point
def MaxPoolGrad(
    orig_input: Any,
    orig_output: Any,
    grad: Any,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    explicit_paddings: Sizes = (),
    data_format: str = "NHWC",
    name: str | None = None,
) -> tf.Tensor:
    """Send each window's gradient to its first maximum."""
    stock = _stock("MaxPoolGrad", locals())
    x, y, grad = tensors(orig_input=orig_input, orig_output=orig_output, grad=grad)
    pool = raw_pool("max", x, ksize, strides, padding, data_format, explicit_paddings)
    return _gradients.to_maxima(pool, x, y, grad, (), stock)


@entry_point
def MaxPoolGradV2(
    orig_input: Any,
    orig_output: Any,
    grad: Any,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
) -> tf.Tensor:
    """`MaxPoolGrad`, whose `ksize` and `strides` may be tensors."""
    stock = _stock("MaxPoolGradV2", locals())
    x, y, grad = tensors(orig_input=orig_input, orig_output=orig_output, grad=grad)
    pool = raw_pool("max", x, ksize, strides, padding, data_format)
    return _gradients.to_maxima(pool, x, y, grad, (), stock)


@entry_point
def MaxPoolGradGradV2(
    orig_input: Any,
    orig_output: Any,
    grad: Any,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
) -> tf.Tensor:
    """Read `grad`, which has the input's shape, at each window's first maximum."""
    stock = _stock("MaxPoolGradGradV2", locals())
    x, _, grad = tensors(orig_input=orig_input, orig_output=orig_output, grad=grad)
    pool = raw_pool("max", x, ksize, strides, padding, data_format)
    return _gradients.at_maxima(pool, x, grad, stock)


@entry_point
def MaxPoolGradWithArgmax(
    input: Any,
    grad: Any,
    argmax: Any,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """Add each window's gradient at the position that `MaxPoolWithArgmax` gave."""
    stock = _stock("MaxPoolGradWithArgmax", locals())
    (x, grad), (argmax,) = tensors(input=input, grad=grad), tensors(argmax=argmax)
    pool = raw_pool("max", x, ksize, strides, padding, "NHWC")
    return _gradients.to_argmax(pool, x, grad, argmax, include_batch_in_index, stock)


@entry_point
def AvgPoolGrad(
    orig_input_shape: Any,
    grad: Any,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
) -> tf.Tensor:
    """Share each window's gradient among its real elements."""
    stock = _stock("AvgPoolGrad", locals())
    (shape,), (grad,) = tensors(orig_input_shape=orig_input_shape), tensors(grad=grad)
    pool = raw_pool("avg", grad, ksize, strides, padding, data_format)
    return _gradients.shared_out(pool, shape, grad, (), stock)


@entry_point
def FractionalAvgPoolGrad(
    orig_input_tensor_shape: Any,
    out_backprop: Any,
    row_pooling_sequence: Any,
    col_pooling_sequence: Any,
    overlapping: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """Share each cell's gradient among its elements."""
    stock = _stock("FractionalAvgPoolGrad", locals())
    (shape,) = tensors(orig_input_tensor_shape=orig_input_tensor_shape)
    (grad,) = tensors(out_backprop=out_backprop)
    cells = tensors(
        row_pooling_sequence=row_pooling_sequence, col_pooling_sequence=col_pooling_sequence
    )
    pool = _fractional.cell_pool("avg", grad, overlapping)
    return _gradients.shared_out(pool, shape, grad, cells, stock)


@entry_point
def FractionalMaxPoolGrad(
    orig_input: Any,
    orig_output: Any,
    out_backprop: Any,
    row_pooling_sequence: Any,
    col_pooling_sequence: Any,
    overlapping: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """Send each cell's gradient to its first maximum."""
    stock = _stock("FractionalMaxPoolGrad", locals())
    x, y, grad = tensors(orig_input=orig_input, orig_output=orig_output, out_backprop=out_backprop)
    cells = tensors(
        row_pooling_sequence=row_pooling_sequence, col_pooling_sequence=col_pooling_sequence
    )
    pool = _fractional.cell_pool("max", x, overlapping)
    return _gradients.to_maxima(pool, x, y, grad, cells, stock)
