"""Choose between our kernels and TensorFlow's ops: while tracing, and again when a graph runs."""

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.ops.parallel_for import pfor
from tensorflow.python.saved_model.save_context import in_save_context

HOST = "/job:localhost/replica:0/task:0/device:CPU:0"
_MARKER = f"fracpool_{uuid.uuid4().hex}"
# XLA refuses the marker's op by name, which is our one chance to say what to do.
_ADVICE = "fracpool_was_traced_without_XLA__give_this_inner_function_jit_compile_too"

# Or `vectorized_map` and `jacobian` test the marker for each member, and run a branch on none.
pfor.passthrough_stateful_ops.add("VarIsInitializedOp")


def is_compiling() -> bool:
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def kernels_can_run(x: tf.Tensor) -> bool:
    if tf.executing_eagerly():
        return _is_host(x.device)
    if is_compiling() or in_save_context():
        return False
    if not tf.compat.v1.executing_eagerly_outside_functions():  # a session has no marker
        return False
    if requested := tf.no_op().device:
        return _is_host(requested)
    return all(device.device_type == "CPU" for device in tf.config.get_visible_devices())


@functools.cache
def _is_host(device: str) -> bool:
    spec = tf.DeviceSpec.from_string(device)
    return spec.device_type == "CPU" and spec.job in (None, "localhost")


def _marker() -> tf.Tensor:
    with tf.device(HOST):
        return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=(), shared_name=_MARKER, name=_ADVICE)


@functools.cache
def _set_marker() -> None:
    with tf.init_scope(), tf.device(HOST):
        tf.raw_ops.AssignVariableOp(resource=_marker(), value=True)


def _is_this_process() -> tf.Tensor:
    """False once the graph has been saved and loaded, for only we set a variable of this name."""
    _set_marker()
    with tf.device(HOST):
        return tf.raw_ops.VarIsInitializedOp(resource=_marker())


def choose(
    x: tf.Tensor, least: Sequence[int], ours: Callable[[], Any], stock: Callable[[], Any]
) -> tf.Tensor:
    """`ours()` if our kernels can run and `x` has at least the shape `least`, or else `stock()`.

    The caller supplies the gradient.
    """
    too_short = any(n is not None and n < low for n, low in zip(x.shape, least, strict=True))
    if too_short or not kernels_can_run(x):
        return stock()
    if tf.executing_eagerly():
        return ours()

    # A graph holds both, because it may be saved after it was traced, as a concrete function.
    usable = _is_this_process()
    if not x.shape.is_fully_defined():
        usable &= tf.reduce_all(tf.shape(x) >= least)
    inferred = []

    def stock_branch() -> tf.Tensor:
        inferred.append(stock())
        return inferred[0]

    result = tf.stop_gradient(tf.cond(tf.logical_not(usable), stock_branch, ours))
    result.set_shape(inferred[0].shape)
    return result
