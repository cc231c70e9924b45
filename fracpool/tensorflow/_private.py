"""What TensorFlow offers under no public name. If any of it is gone, only TensorFlow's ops run."""

import tensorflow as tf

try:
    from tensorflow.python.eager.record import (
        could_possibly_record,
        record_operation,
        stop_recording,
    )
    from tensorflow.python.saved_model.save_context import in_save_context
    from tensorflow.python.util._pywrap_util_port import IsMklEnabled

    enclosing_xla_context = tf.__internal__.get_enclosing_xla_context
    EagerTensor = tf.__internal__.EagerTensor
    num_elements, shape_tuple = EagerTensor._num_elements, EagerTensor._shape_tuple
except (ImportError, AttributeError):
    IS_COMPLETE = False
else:
    IS_COMPLETE = True

__all__ = [
    "IS_COMPLETE",
    "EagerTensor",
    "IsMklEnabled",
    "could_possibly_record",
    "enclosing_xla_context",
    "in_save_context",
    "num_elements",
    "record_operation",
    "shape_tuple",
    "stop_recording",
]
