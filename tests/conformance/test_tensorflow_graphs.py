"""A graph that pools on our kernels can still go wherever TensorFlow's own can."""

import contextlib
import gc
import os

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # oneDNN refuses other calls, and only on some CPUs

import numpy as np
import onnxruntime
import programs
import pytest
import tensorflow as tf
import tf2onnx
from spying import count_calls
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow_cases import CALLS, IMAGES, RATIO, assert_close, normal, with_gradient

import fracpool as fp
import fracpool.tensorflow as ftf

PHOTOGRAPH = (1, 640, 640, 3)  # large enough for the patch


@pytest.fixture
def calls(monkeypatch):
    return count_calls(monkeypatch)


def op_types(function):
    graph = function.graph.as_graph_def()
    inner = [node for each in graph.library.function for node in each.node_def]
    return sorted(node.op for node in [*graph.node, *inner])


@contextlib.contextmanager
def without_the_optimizer():
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


@pytest.mark.parametrize("name", CALLS)
def test_a_training_graph_that_has_run_our_kernels_freezes_without_them(name, rng, calls):
    shape, call = CALLS[name]
    x = normal(rng, shape)
    step = tf.function(lambda x: with_gradient(lambda x: call(ftf, x), x), autograph=False)
    expected = step(x)
    assert calls.total() == 2
    frozen = convert_variables_to_constants_v2(step.get_concrete_function(x))
    assert not {"EagerPyFunc", "PyFunc", "VarHandleOp"} & {*op_types(frozen)}
    assert_close(frozen(x), expected)
    assert calls.total() == 2


@pytest.mark.parametrize("name", ["max", "avg", "cell avg", "cell max"])
def test_a_traced_function_converts_to_onnx(name, rng):
    shape, call = CALLS[name]
    x, function = normal(rng, shape), tf.function(lambda x: call(ftf, x), autograph=False)
    model, _ = tf2onnx.convert.from_function(function, [tf.TensorSpec(shape, name="x")])
    (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x.numpy()})
    np.testing.assert_allclose(y, call(tf, x), atol=1e-6)


@pytest.mark.parametrize("name", ["max", "avg", "cell max"])
def test_the_patch_leaves_a_graph_without_a_tape_as_it_is(name):
    def traced():
        function = tf.function(lambda x: CALLS[name][1](tf, x), autograph=False)
        return op_types(function.get_concrete_function(tf.TensorSpec((4, *PHOTOGRAPH[1:]))))

    with ftf.patch():
        patched = traced()
    assert patched == traced()


def test_xla_compiles_a_function_that_was_traced_without_it(rng, calls):
    inner, x = tf.function(lambda x: CALLS["max"][1](ftf, x), autograph=False), normal(rng, IMAGES)
    expected = inner(x)
    assert_close(tf.function(lambda x: inner(x), autograph=False, jit_compile=True)(x), expected)
    assert calls == {"max_pool": 1}


def test_kernels_run_in_a_loop_and_after_the_session_is_cleared(rng, calls):
    def twice(m, x):
        def pool(x):
            return [m.nn.avg_pool(x, 4, 1, "SAME")]

        return tf.while_loop(lambda _: True, pool, [x], maximum_iterations=2)

    x = normal(rng, IMAGES)
    for _ in range(2):
        assert_close(tf.function(twice, autograph=False)(ftf, x), twice(tf, x))
        tf.keras.backend.clear_session()
        gc.collect()
    assert calls == {"avg_pool": 4}


@pytest.mark.parametrize("overlapping", [False, True])
def test_without_the_optimizer_even_a_callers_own_cells_run_on_tensorflow(overlapping, rng, calls):
    x = tf.round(normal(rng, IMAGES))  # with ties
    cells = tf.constant([0, 1, 9], tf.int64), tf.constant([0, 5, 7, 11], tf.int64)
    y = tf.constant(fp.fractional_max_pool(x, sequences=cells, overlapping=overlapping)[0])

    def passes(grad):
        ops, given = ftf.raw_ops, (*cells, overlapping)
        return (
            with_gradient(lambda grad: ops.FractionalMaxPoolGrad(x, y, grad, *given), grad),
            with_gradient(lambda grad: ops.FractionalAvgPoolGrad(IMAGES, grad, *given), grad),
        )

    expected = passes(y)
    calls.clear()
    with without_the_optimizer():
        assert_close(tf.function(passes, autograph=False)(y), expected)
    assert not calls


def traced_before(x):
    function = tf.function(lambda x: ftf.nn.max_pool2d(x, 2, 2, "VALID"), autograph=False)
    return function.get_concrete_function(x)


def under_a_tape(x):
    return with_gradient(lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"), x)[0]


PIPELINES = {
    "patched": lambda _: lambda x: tf.nn.avg_pool2d(x, 2, 2, "VALID"),
    "patched, under a tape": lambda _: under_a_tape,
    "ours": lambda _: lambda x: ftf.nn.avg_pool2d(x, 2, 2, "VALID"),
    "ours, unseeded": lambda _: lambda x: ftf.nn.fractional_max_pool(x, RATIO).output,
    "ours, traced before": traced_before,
}


def numbered_images():
    return tf.data.Dataset.range(4).map(lambda n: tf.fill(PHOTOGRAPH, tf.cast(n, tf.float32)))


@pytest.mark.parametrize("is_optimized", [True, False])
@pytest.mark.parametrize("name", PIPELINES)
def test_an_iterator_resumes_from_a_checkpoint(name, is_optimized, tmp_path):
    options = tf.data.Options()
    options.autotune.enabled = is_optimized
    options.experimental_optimization.apply_default_optimizations = is_optimized
    with ftf.patch():
        images = numbered_images().map(PIPELINES[name](tf.zeros(PHOTOGRAPH)))
    batches = iter(images.with_options(options))
    next(batches)
    checkpoint = tf.train.Checkpoint(batches=batches)
    path = checkpoint.save(tmp_path / "state")
    next(batches)
    checkpoint.restore(path)
    assert [np.unique(batch).tolist() for batch in batches] == [[1], [2], [3]]


def test_a_dataset_of_images_of_many_sizes_pools_on_tensorflow(calls):
    def pooled(m):
        images = tf.data.Dataset.range(4, 12).map(
            lambda n: tf.random.stateless_normal([1, n, n + 1, 2], [1, 2])
        )
        return list(images.map(lambda x: m.nn.avg_pool(x, 2, 2, "SAME"), num_parallel_calls=2))

    assert_close(pooled(ftf), pooled(tf))
    assert not calls


def fingerprints(pipeline):
    """What `snapshot` files a pipeline under. TensorFlow wavers between two, even for `x + 1`."""
    with ftf.patch():
        function = pipeline(tf.zeros(PHOTOGRAPH))
        return {int(numbered_images().map(function).fingerprint()) for _ in range(12)}


def test_another_process_would_find_a_snapshot():
    program = f"""
        import sys
        sys.path[:0] = {[os.path.dirname(path) for path in (__file__, programs.__file__)]}
        from test_tensorflow_graphs import PIPELINES, fingerprints
        for pipeline in PIPELINES.values():
            print(*fingerprints(pipeline))
    """
    # Both are new, since a fingerprint also depends on what else its process has traced.
    first, second = (programs.run(program).splitlines() for _ in range(2))
    for one, other, name in zip(first, second, PIPELINES, strict=True):
        assert set(one.split()) & set(other.split()), name
