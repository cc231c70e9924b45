"""Tell whether our kernels may run on a tensor, where it is and as it is being traced."""

import functools

import tensorflow as tf

from . import _private


def is_compiling() -> bool:
    if tf.executing_eagerly() or not _private.IS_COMPLETE:
        return False
    return _private.enclosing_xla_context() is not None


def obstacle(x: tf.Tensor) -> str | None:
    """Why only TensorFlow's ops may run, if that is so."""
    if not _private.IS_COMPLETE:
        return "an unsupported release of TensorFlow"
    if tf.executing_eagerly():
        return None if _is_host(x.device) else "another device"
    if is_compiling():
        return "compiled by XLA"
    if _private.in_save_context():
        return "being saved"
    if not tf.compat.v1.executing_eagerly_outside_functions():
        return "a TF1 graph"
    if _is_in_dataset():
        return "an input pipeline"
    devices = [device.name for device in tf.config.list_logical_devices()]
    if not all(map(_is_local, devices)):  # a worker cannot call into this process
        return "a cluster"
    requested = tf.no_op().device
    return None if all(map(_is_host, [requested] if requested else devices)) else "another device"


def kernels_can_run(x: tf.Tensor) -> bool:
    return obstacle(x) is None


def _is_in_dataset() -> bool:
    """`tf.data` rebuilds a pipeline from its graph alone, so it would not find our kernels."""
    graph = tf.compat.v1.get_default_graph()
    while graph.building_function:
        if graph.name.startswith("Dataset_"):
            return True
        graph = graph.outer_graph
    return False


def _is_local(device: str) -> bool:
    return tf.DeviceSpec.from_string(device).job in (None, "localhost")


@functools.cache
def _is_host(device: str) -> bool:
    return tf.DeviceSpec.from_string(device).device_type == "CPU" and _is_local(device)
