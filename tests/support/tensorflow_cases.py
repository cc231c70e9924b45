"""The calls and comparisons that the tests of `fracpool.tensorflow` share."""

import numpy as np
import tensorflow as tf

WINDOW, RATIO = [1, 2, 2, 1], [1, 1.44, 1.73, 1]
IMAGES = (2, 9, 11, 3)
PADS = [[0, 0], [1, 2], [0, 1], [0, 0]]
CALLS = {
    "max": (IMAGES, lambda m, x: m.nn.max_pool(x, 3, 2, "SAME")),
    "max 1-D": ((2, 9, 3), lambda m, x: m.nn.max_pool1d(x, 3, 2, "VALID")),
    "max padded": (IMAGES, lambda m, x: m.nn.max_pool2d(x, 3, 2, PADS)),
    "max 3-D": ((2, 4, 5, 6, 2), lambda m, x: m.nn.max_pool3d(x, 2, 2, "SAME")),
    "avg": (IMAGES, lambda m, x: m.nn.avg_pool2d(x, (3, 2), 2, "SAME")),
    "avg 1-D": ((2, 9, 3), lambda m, x: m.nn.avg_pool(x, 3, None, "SAME")),
    "avg 3-D": ((2, 4, 5, 6, 2), lambda m, x: m.nn.avg_pool3d(x, 2, 1, "VALID")),
    "dilated": (IMAGES, lambda m, x: m.nn.pool(x, [2, 2], "MAX", dilations=[2, 3])),
    "argmax": (IMAGES, lambda m, x: m.nn.max_pool_with_argmax(x, 3, 2, "SAME").output),
    "cell avg": (IMAGES, lambda m, x: m.nn.fractional_avg_pool(x, RATIO, True, True, 5).output),
    "cell max": (IMAGES, lambda m, x: m.nn.fractional_max_pool(x, 1.5, False, True, 5).output),
}


def normal(rng, shape, dtype="float32"):
    return tf.cast(rng.standard_normal(shape), dtype)


def assert_close(ours, theirs, tolerance=1e-5):
    for mine, expected in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
        assert isinstance(mine, tf.Tensor)
        assert (mine.dtype, mine.shape) == (expected.dtype, expected.shape)
        as_arrays = (tf.cast(each, tf.float64).numpy() for each in (mine, expected))
        np.testing.assert_allclose(*as_arrays, rtol=tolerance, atol=tolerance)


def with_gradient(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
        loss = tf.reduce_sum(y * y)
    return y, tape.gradient(loss, x)


def of_unknown_size(function, rank, **options):
    signature = [tf.TensorSpec([None] * rank)]
    return tf.function(function, input_signature=signature, autograph=False, **options)


def awkward_inputs(rng, shape):
    """Ties and near ties; then NaN, and -inf, in one element and in whole windows."""
    x = np.round(rng.standard_normal(shape, "float32")) + np.float32(1e-6) * (
        rng.random(shape) < 0.3
    )
    yield x
    for value in (np.nan, -np.inf):
        for share in (1.5 / x.size, 0.2, 0.9):
            yield np.where(rng.permuted(np.linspace(0, 1, x.size)).reshape(shape) < share, value, x)


def outcome(function, x):
    """TensorFlow refuses some gradients at NaN, and a program that it refuses may do anything."""
    try:
        return function(x)
    except tf.errors.InvalidArgumentError:
        return None


def assert_the_patch_changes_nothing(patch, name, rng):
    """In values or gradients, eagerly or in a graph. Returns the patch's counts."""
    shape, call = CALLS[name]

    def passes(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = call(tf, x)
        weights = tf.reshape(tf.range(1.0, tf.cast(tf.size(y), tf.float32) + 1), tf.shape(y))
        return y, tape.gradient(y, x, weights)

    def value(x):
        with tf.GradientTape():
            return call(tf, x)

    def outcomes():
        functions = [passes, value, *(tf.function(f, autograph=False) for f in (passes, value))]
        return [outcome(function, x) for function in functions for x in inputs]

    inputs = list(map(tf.constant, awkward_inputs(rng, shape)))
    expected = outcomes()
    with patch() as handle:
        for ours, theirs in zip(outcomes(), expected, strict=True):
            if theirs is not None:
                assert_close(ours, theirs)
    return handle.counts
