"""Masks that a framework's own conversion would drop, and its types as sizes."""

import jax
import numpy as np
import pytest
import tensorflow as tf
from carriers import HOLED, every_carrier

import fracpool as fp
import fracpool.jax as fj
import fracpool.tensorflow as ftf


@every_carrier
def test_a_mask_is_refused(carry):
    with pytest.raises(TypeError, match="x has a mask"):
        fj.max_pool(carry(HOLED), 2)
    with pytest.raises(TypeError, match="input has a mask"):
        ftf.nn.max_pool2d(carry(HOLED[None, None]), 1, 1, "VALID")


def test_a_list_of_tracers_is_no_mask():
    assert jax.jit(lambda a: fj.max_pool([a, 2 * a], 2))(3.0).tolist() == [6]


def test_a_tensor_shape_is_a_size():
    x = tf.reshape(tf.range(16.0), (1, 4, 4, 1))
    results = [module.nn.avg_pool(x, x.shape[1:3], 1, "VALID") for module in (fp.compat.tf, ftf)]
    assert np.ravel([*results, fp.avg_pool(x, x.shape[1:3])]).tolist() == [7.5] * 3
    assert fp.avg_pool_grad(x.shape, results[0], 4).shape == (1, 4, 4, 1)
    with pytest.raises(TypeError, match="ksize"):
        fp.avg_pool(x, tf.TensorShape(None))
