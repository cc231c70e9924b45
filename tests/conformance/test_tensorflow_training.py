"""`fracpool.tensorflow` against TensorFlow itself: gradients, graphs, saving and training."""

import inspect
import os

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # oneDNN refuses other calls, and only on some CPUs

import numpy as np
import programs
import pytest
import tensorflow as tf
from spying import count_calls
from tensorflow_cases import (
    CALLS,
    IMAGES,
    RATIO,
    WINDOW,
    assert_close,
    normal,
    of_unknown_size,
    with_gradient,
)

import fracpool as fp
import fracpool.tensorflow as ftf
from fracpool.tensorflow import _patch


@pytest.fixture
def calls(monkeypatch):
    return count_calls(monkeypatch)


@pytest.fixture
def patched(monkeypatch):
    """A patch that takes the small inputs of these tests too."""
    monkeypatch.setattr(_patch, "_is_worthwhile", lambda name, x: True)
    return ftf.patch


@pytest.mark.parametrize("space", ["nn", "raw_ops"])
def test_names_and_arguments_are_those_of_the_array_facade(space):
    ours, facade = getattr(ftf, space), getattr(fp.compat.tf, space)
    assert ours.__all__ == [name for name in dir(facade) if name[0] != "_"]
    for name in ours.__all__:
        theirs = inspect.signature(getattr(getattr(tf, space), name)).parameters
        assert list(inspect.signature(getattr(ours, name)).parameters) == list(theirs)


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(name, graph, rng, calls):
    shape, call = CALLS[name]
    x = normal(rng, shape)

    def step(x):
        return with_gradient(lambda x: call(ftf, x), x)

    ours = (of_unknown_size(step, len(shape)) if graph else step)(x)
    assert_close(ours, with_gradient(lambda x: call(tf, x), x))
    assert sorted(name.endswith("_grad") for name in calls.elements()) == [False, True]


@pytest.mark.parametrize("name", ["max", "dilated", "argmax", "cell avg"])
def test_static_shapes_are_tensorflows(name):
    shape, call = CALLS[name]
    spec = tf.TensorSpec((None, *shape[1:]))
    ours, theirs = (
        tf.function(lambda x, m=m: call(m, x), autograph=False).get_concrete_function(spec)
        for m in (ftf, tf)
    )
    assert ours.output_shapes.as_list() == theirs.output_shapes.as_list()


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
@pytest.mark.parametrize("name", ["max padded", "avg", "argmax", "cell avg", "cell max"])
def test_second_derivative(name, graph, rng):
    shape, call = CALLS[name]
    x, direction = normal(rng, shape, "float64"), normal(rng, shape, "float64")

    def curvature(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            gradient = with_gradient(lambda x: call(ftf, x), x)[1]
        return tape.gradient(gradient, x, direction)

    ahead, behind = (
        with_gradient(lambda x: call(tf, x), x + step * direction)[1] for step in (1e-6, -1e-6)
    )
    ours = (tf.function(curvature, autograph=False) if graph else curvature)(x)
    assert_close(ours, (ahead - behind) / 2e-6)


def test_tape_around_a_function_forward_mode_and_jacobian(rng, calls):
    x, call = normal(rng, (2, 4, 5, 1)), CALLS["max"][1]

    def derivatives(m):
        graph = with_gradient(tf.function(lambda x: call(m, x), autograph=False), x)
        with tf.autodiff.ForwardAccumulator(x, 2 * x) as accumulator:
            y = call(m, x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            z = call(m, x)
        return graph, accumulator.jvp(y), tape.jacobian(z, x)

    assert_close(derivatives(ftf), derivatives(tf))
    assert calls["max_pool_grad"]


def forward_mode(pool, x):
    with tf.autodiff.ForwardAccumulator(x, x * x) as accumulator:
        y = pool(x)
    return accumulator.jvp(y)


def in_a_branch(pool, x):
    def function(x):
        return tf.cond(tf.reduce_max(x) < 99, lambda: pool(x), lambda: 2 * pool(x))

    return with_gradient(tf.function(function, autograph=False), x)


@pytest.mark.parametrize(
    "transform",
    [tf.function(forward_mode, autograph=False), in_a_branch],
    ids=["forward mode in a graph", "tape around a branch"],
)
def test_transforms_of_a_graph(transform, rng, calls):
    x, call = normal(rng, IMAGES), CALLS["max"][1]
    assert_close(transform(lambda x: call(ftf, x), x), transform(lambda x: call(tf, x), x))
    assert calls["max_pool"]


def test_vectorized_map_batches_tensorflows_op(rng, calls):
    batches, call = normal(rng, (2, *IMAGES)), CALLS["max"][1]
    assert_close(*(tf.vectorized_map(lambda x, m=m: call(m, x), batches) for m in (ftf, tf)))
    assert not calls


def test_unseeded_pools_of_one_tensor_have_their_own_cells():
    pools = ftf.nn.fractional_avg_pool, ftf.nn.fractional_max_pool
    rows = tf.function(lambda x: [pool(x, RATIO)[1] for pool in pools], autograph=False)
    assert not np.array_equal(*rows(tf.ones((1, 200, 9, 1))))


@pytest.mark.parametrize("size", [9, None])
def test_a_tape_around_a_loop_that_draws_cells(size, calls):
    @tf.function(input_signature=[tf.TensorSpec((1, size, size, 1))], autograph=False)
    def totals(x):
        def add(total):
            return [total + tf.reduce_sum(ftf.nn.fractional_avg_pool(x, RATIO).output)]

        return tf.while_loop(lambda _: True, add, [0.0], maximum_iterations=2)[0]

    total, gradient = with_gradient(totals, tf.ones((1, 9, 9, 1)))
    assert_close((total, tf.reduce_sum(gradient)), (tf.constant(60.0), tf.constant(2 * 60.0**2)))
    assert calls == {"fractional_avg_pool": 2, "fractional_avg_pool_grad": 2}


def test_both_paths_of_a_skip_connection_reach_the_gradient():
    weights = tf.Variable([[[[0.0], [1.0]], [[2.0], [3.0]]]])
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(ftf.nn.max_pool2d(weights, 2, 1, "SAME") + weights)
    assert tape.gradient(total, weights).numpy().ravel().tolist() == [1, 1, 1, 5]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "uint8", "int32"])
def test_dtypes(dtype, rng, calls):
    x = tf.cast(rng.integers(0, 99, IMAGES), dtype)
    assert_close(ftf.nn.max_pool(x, 2, 2, "SAME"), tf.nn.max_pool(x, 2, 2, "SAME"), 0)
    assert calls == {"max_pool": 1}


def test_channels_first_works_in_a_graph(rng, calls):
    x = normal(rng, IMAGES)
    pool = of_unknown_size(lambda x: ftf.nn.avg_pool(x, 3, 2, "SAME", "NCHW"), 4)
    expected = tf.transpose(tf.nn.avg_pool(x, 3, 2, "SAME"), [0, 3, 1, 2])
    assert_close(pool(tf.transpose(x, [0, 3, 1, 2])), expected)
    assert calls == {"avg_pool": 1}


def test_other_calls_go_to_tensorflow(rng, calls):
    x, channels = normal(rng, (1, 2, 2, 4)), [1, 1, 1, 2]
    whole = tf.cast(9 * x, tf.int32)
    for call in (
        lambda m: m.nn.max_pool(x, channels, channels, "VALID"),
        lambda m: m.nn.max_pool(x[:0], 2, 2, "VALID"),
        lambda m: of_unknown_size(lambda x: m.nn.max_pool(x, 3, 2, "VALID"), 4)(x),
        lambda m: m.nn.fractional_avg_pool(whole, [1, 2, 2, 1], seed=1),
    ):
        assert_close(call(ftf), call(tf), 0)
    assert not calls


def test_bad_arguments_are_named():
    x = tf.ones(IMAGES)
    with pytest.raises(ValueError, match="ksize"):
        ftf.nn.max_pool(x, [2, 2, 2], 2, "SAME")
    with pytest.raises(ValueError, match="pooling_ratio"):
        ftf.nn.fractional_max_pool(x, 0.5)
    with pytest.raises(TypeError, match="input has a mask"):
        ftf.nn.avg_pool(np.ma.ones(IMAGES), 2, 2, "SAME")
    with pytest.raises(TypeError, match="grad cannot be converted to a float32"):
        ftf.raw_ops.MaxPoolGrad(x, x, tf.cast(x, tf.float64), WINDOW, WINDOW, "SAME")
    with pytest.raises(ValueError, match="grad"):
        ftf.raw_ops.AvgPoolGrad(IMAGES, x, WINDOW, WINDOW, "SAME")


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_raw_ops(graph, rng, calls):
    x, window = normal(rng, IMAGES), {"ksize": [1, 3, 2, 1], "strides": WINDOW, "padding": "SAME"}
    seeds = {"pooling_ratio": RATIO, "deterministic": True, "seed": 1, "seed2": 2}

    def everything(ops, x):
        y, found = ops.MaxPool(input=x, **window), ops.MaxPoolWithArgmax(input=x, **window)
        given = {"orig_input": x, "orig_output": y, **window}
        mean = ops.FractionalAvgPool(value=x, **seeds)
        top = ops.FractionalMaxPool(value=x, **seeds)
        cells = {"row_pooling_sequence": top[1], "col_pooling_sequence": top[2]}
        cells["out_backprop"] = mean.output
        return (
            (y, found, mean, top, ops.AvgPool(value=x, **window)),
            ops.MaxPoolV2(input=x, **{**window, "ksize": tf.constant(WINDOW)}),
            ops.MaxPoolGrad(grad=y, **given),
            ops.MaxPoolGradV2(grad=y, **given),
            ops.MaxPoolGradGradV2(grad=2 * x, **given),
            ops.MaxPoolGradWithArgmax(input=x, grad=y, argmax=found.argmax, **window),
            ops.AvgPoolGrad(orig_input_shape=tf.shape(x), grad=y, **window),
            ops.FractionalAvgPoolGrad(orig_input_tensor_shape=list(IMAGES), **cells),
            ops.FractionalMaxPoolGrad(orig_input=x, orig_output=top.output, **cells),
        )

    def ours(x):
        return everything(ftf.raw_ops, x)

    assert_close((of_unknown_size(ours, 4) if graph else ours)(x), everything(tf.raw_ops, x))
    for name in ("avg_pool", "max_pool", "fractional_avg_pool", "fractional_max_pool"):
        assert calls[name] and calls[f"{name}_grad"]


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_backward_ops_have_their_transposes_as_gradients(graph, rng):
    x, change, ops = normal(rng, IMAGES), normal(rng, IMAGES), ftf.raw_ops
    window = WINDOW, WINDOW, "SAME"
    y, argmax = ops.MaxPoolWithArgmax(x, *window)
    z, *cells = ops.FractionalMaxPool(x, RATIO)

    def both_products(backward, grad):
        with tf.GradientTape() as tape:
            tape.watch(grad)
            product = tf.reduce_sum(backward(grad) * change)
        return product, tf.reduce_sum(tape.gradient(product, grad) * grad)

    for backward, grad in [
        (lambda grad: ops.MaxPoolGradWithArgmax(x, grad, argmax, *window), y),
        (lambda grad: ops.FractionalMaxPoolGrad(x, z, grad, *cells), z),
        (lambda grad: ops.FractionalAvgPoolGrad(IMAGES, grad, *cells), z),
    ]:
        run = tf.function(both_products, autograph=False) if graph else both_products
        assert_close(*run(backward, grad), 1e-4)


def test_backward_ops_take_variables_in_a_graph(rng, calls):
    grad, window = tf.Variable(normal(rng, (2, 5, 6, 3))), {"ksize": WINDOW, "strides": WINDOW}
    given = {"orig_input_shape": IMAGES, "grad": grad, "padding": "SAME", **window}
    ours = tf.function(lambda: ftf.raw_ops.AvgPoolGrad(**given), autograph=False)
    assert_close(ours(), tf.raw_ops.AvgPoolGrad(**given))
    assert calls == {"avg_pool_grad": 1}


def test_an_array_operand_takes_the_dtype_of_the_tensors():
    x, pair = tf.constant([[[[0.0], [1.0]]]]), [1, 1, 2, 1]
    sent = ftf.raw_ops.MaxPoolGrad(x, x[:, :, 1:], np.full((1, 1, 1, 1), 7.0), pair, pair, "VALID")
    assert_close(sent, tf.constant([[[[0.0], [7.0]]]]), 0)


def test_fields_of_a_fractional_result_inside_a_function():
    x = tf.reshape(tf.range(16.0), (1, 4, 4, 1))
    pool = tf.function(lambda x: ftf.nn.fractional_max_pool(x, WINDOW, seed=3).output)
    assert pool(x).numpy().ravel().tolist() == [5, 7, 13, 15]


def test_seeded_cells_follow_the_global_seed():
    x, drawn = tf.ones((1, 40, 40, 1)), set()
    try:
        for seed in (1, 2):
            tf.random.set_seed(seed)
            ours = ftf.nn.fractional_avg_pool(x, RATIO, seed=7)
            assert_close(ours, tf.nn.fractional_avg_pool(x, RATIO, seed=7))
            drawn.add(tuple(ours.row_pooling_sequence.numpy()))
    finally:
        tf.random.set_seed(None)
    assert len(drawn) == 2


@pytest.mark.parametrize(
    "options", [{}, {"jit_compile": True}, {"input_signature": [tf.TensorSpec([None] * 4)]}]
)
def test_each_run_draws_new_cells_and_its_gradient_uses_them(options, rng):
    x = normal(rng, (1, 40, 47, 2))

    @tf.function(autograph=False, **options)
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y, *cells = ftf.nn.fractional_avg_pool(x, RATIO)
        return y, tape.gradient(y, x, y), cells

    runs = [step(x) for _ in range(3)]
    assert len({tuple(cells[0].numpy()) for *_, cells in runs}) == 3
    for y, gradient, cells in runs:
        assert [(len(each), each[-1]) for each in cells] == [(28, 40), (28, 47)]
        expected = fp.fractional_avg_pool(x, sequences=cells)[0]
        np.testing.assert_allclose(y, expected, atol=1e-6)
        expected = fp.fractional_avg_pool_grad(tuple(x.shape), y, *cells)
        np.testing.assert_allclose(gradient, expected, 1e-5)


@pytest.mark.parametrize("name", ["max", "cell avg", "cell max"])
def test_xla_runs_tensorflows_ops(name, rng, calls):
    shape, call = CALLS[name]
    x = normal(rng, shape)
    step = tf.function(lambda x: with_gradient(lambda x: call(ftf, x), x), jit_compile=True)
    assert_close(step(x), with_gradient(lambda x: call(tf, x), x))
    assert not calls


def test_xla_asks_for_the_size_of_fractional_input():
    pool = of_unknown_size(lambda x: ftf.nn.fractional_avg_pool(x, RATIO), 4, jit_compile=True)
    with pytest.raises(ValueError, match="known height and width"):
        pool(tf.ones(IMAGES))


class Network(tf.Module):
    def __init__(self, m):
        rng = np.random.default_rng(1)
        self.first = tf.Variable(normal(rng, (3, 3, 3, 4)) / 4)
        self.second = tf.Variable(normal(rng, (1, 1, 4, 2)) / 2)
        self.nn = lambda: m.nn

    @tf.function(input_signature=[tf.TensorSpec((None, *IMAGES[1:]))], autograph=False)
    def __call__(self, x):
        nn = self.nn()
        x = nn.max_pool2d(tf.nn.conv2d(x, self.first, 1, "SAME"), 2, 1, "SAME")
        x = nn.fractional_max_pool(tf.tanh(x), 1.2, seed=1).output
        x = nn.fractional_avg_pool(x, RATIO, overlapping=True, seed=2).output
        return nn.avg_pool2d(tf.nn.conv2d(x, self.second, 1, "SAME"), 2, 2, "SAME")


def trained(m, x):
    network = Network(m)

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((network.__call__.python_function(x) - 1) ** 2)
        for weight, gradient in zip(
            network.variables, tape.gradient(loss, network.variables), strict=True
        ):
            weight.assign_sub(0.3 * gradient)

    for _ in range(5):
        step()
    return [weight.value() for weight in network.variables]


def test_training_gives_the_same_weights(rng, calls, patched):
    x = normal(rng, IMAGES)
    expected = trained(tf, x)
    assert not calls
    assert np.abs(expected[0] - Network(tf).first).max() > 0.01
    assert_close(trained(ftf, x), expected)
    assert list(calls.values()) == [5] * 8
    with patched():
        assert_close(trained(tf, x), expected)
    assert list(calls.values()) == [10] * 8


def test_saved_models_load_without_us_and_determinism_is_tensorflows(rng, tmp_path, calls):
    x, network = normal(rng, IMAGES), Network(ftf)
    expected = network(x)
    assert len(calls) == 4
    np.savez(tmp_path / "data", x=x, y=expected, gradient=with_gradient(network, x)[1])
    tf.saved_model.save(network, tmp_path / "plain")
    traced = network.__call__.get_concrete_function()  # made before saving, so it names our step
    tf.saved_model.save(network, tmp_path / "traced", signatures=traced)
    for name in ("plain", "traced"):
        assert b"PyFunc" not in (tmp_path / name / "saved_model.pb").read_bytes()
    assert_close(
        tf.saved_model.load(tmp_path / "traced").signatures["serving_default"](x), [expected]
    )

    # One program for both, since TensorFlow takes seconds to import.
    program = f"""
        import sys, numpy as np, pytest, tensorflow as tf
        folder = {str(tmp_path)!r}
        data = np.load(folder + "/data.npz")
        x = tf.constant(data["x"])
        plain, traced = (tf.saved_model.load(folder + name) for name in ("/plain", "/traced"))
        np.testing.assert_allclose(plain(x), data["y"], atol=1e-5)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = traced.signatures["serving_default"](x)["output_0"]
            loss = tf.reduce_sum(y * y)
        np.testing.assert_allclose(y, data["y"], atol=1e-5)
        np.testing.assert_allclose(tape.gradient(loss, x), data["gradient"], atol=1e-5)
        print("fracpool" in sys.modules)

        import fracpool.tensorflow as ftf
        tf.config.experimental.enable_op_determinism()
        with pytest.raises(ValueError, match="non-zero seed"):
            ftf.nn.fractional_max_pool(x, 1.5)
        for ops in (tf.raw_ops, ftf.raw_ops):  # which do not ask for a seed
            pool = lambda x: ops.FractionalAvgPool(value=x, pooling_ratio=[1, 1.5, 1.5, 1])
            assert tf.function(pool, autograph=False)(x).output.shape == (2, 6, 7, 3)
    """
    assert programs.run(program) == "False"


def test_the_array_facade_refuses_only_what_a_tape_watches():
    ones, facade = tf.ones((1, 2, 2, 1)), fp.compat.tf
    weights, unwatched = tf.Variable(ones), tf.Variable(ones, trainable=False)
    window = WINDOW, WINDOW, "VALID"
    for pool in (
        lambda x: facade.nn.max_pool2d(x, 2, 1, "SAME"),
        lambda x: facade.nn.fractional_avg_pool(x, WINDOW)[0],
        lambda x: facade.raw_ops.MaxPoolGradGradV2(ones, ones[:, :1, :1], x, *window),
    ):
        with tf.GradientTape():
            for watched in (weights, 2 * weights, [weights[0]], tf.keras.Variable(ones)):
                with pytest.raises(TypeError, match=r"is watching .* fracpool\.tensorflow"):
                    pool(watched)
            for x in (ones, unwatched, tf.stop_gradient(weights)):
                assert (pool(x) == 1).all()
        assert (pool(weights) == 1).all()


def test_the_array_facade_refuses_a_mask():
    with pytest.raises(TypeError, match="input has a mask"):
        fp.compat.tf.nn.max_pool2d(np.ma.ones((1, 2, 2, 1)), 2, 1, "SAME")
