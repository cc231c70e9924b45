"""TensorFlow's pooling on our kernels, with tensors and gradients. This imports TensorFlow."""

from . import nn, raw_ops
from ._patch import patch

__all__ = ["nn", "patch", "raw_ops"]
