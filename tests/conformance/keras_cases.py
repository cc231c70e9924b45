"""The tests of `fracpool.keras` on the backend that KERAS_BACKEND names. See `test_keras.py`."""

import contextlib
from itertools import pairwise

import keras
import numpy as np
import pytest
from spying import count_calls

import fracpool as fp
from fracpool.keras import FractionalAvgPooling2D, FractionalMaxPooling2D

BACKEND = keras.config.backend()
NATIVE = {
    FractionalAvgPooling2D: fp.fractional_avg_pool,
    FractionalMaxPooling2D: fp.fractional_max_pool,
}
as_array = keras.ops.convert_to_numpy
only_tensorflow = pytest.mark.skipif(BACKEND != "tensorflow", reason="TensorFlow's graphs")


@pytest.fixture
def calls(monkeypatch):
    return count_calls(monkeypatch)


@pytest.fixture
def x(rng):
    return rng.standard_normal((4, 20, 23, 2), "float32")


@pytest.mark.parametrize("kind", NATIVE)
@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_inference_has_the_cells_of_the_seed(kind, data_format, x):
    letters = "NHWC" if data_format == "channels_last" else "NCHW"
    x = x.transpose(["NHWC".index(letter) for letter in letters])
    options = {"seed": 0, "overlapping": True, "pseudo_random": True}
    layer = kind((1.44, 2.3), data_format=data_format, **options)
    expected = NATIVE[kind](x, (1.44, 2.3), seed2=1, data_format=letters, **options)[0]
    layer(x, training=True)
    np.testing.assert_allclose(as_array(layer(x)), expected, atol=1e-6)
    assert layer(keras.Input(x.shape[1:])).shape == (None, *expected.shape[1:])


def test_training_cells_are_new_and_follow_the_global_seed(x):
    def series(seed, **options):
        keras.utils.set_random_seed(seed)
        layer = FractionalAvgPooling2D(1.44, **options)
        return [as_array(layer(x, training=True)).tobytes() for _ in range(3)]

    assert len({*series(1), *series(2)}) == 6
    assert series(1) == series(1)
    assert len(set(series(1, pseudo_random=True))) > 1
    assert len(set(series(1, deterministic=True))) == 1


@pytest.mark.parametrize("jit_compile", [False] if BACKEND == "torch" else [False, True])
def test_each_step_of_fit_has_new_cells(jit_compile, x):
    model = keras.Sequential([keras.layers.Dense(1), FractionalMaxPooling2D(1.44, seed=1)])
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=jit_compile)
    targets = np.zeros((4, 13, 15, 1), "float32")
    history = model.fit(x, targets, epochs=3, shuffle=False, verbose=0).history
    assert len(set(history["loss"])) == 3
    assert model.evaluate(x, targets, verbose=0) == model.evaluate(x, targets, verbose=0)


def sliced(reduce, seed):
    """A layer without us: a slice and a reduction for each row of cells, then for each column."""

    def pool(x):
        sizes = tuple(x.shape[1:3])
        cells = fp.pooling_sequences(sizes, [n * 2 // 3 for n in sizes], seed=seed, seed2=1)
        for axis, edges in enumerate(cells, 1):
            parts = [keras.ops.take(x, np.arange(*pair), axis) for pair in pairwise(edges)]
            x = keras.ops.stack([reduce(part, axis) for part in parts], axis)
        return x

    return keras.layers.Lambda(pool)


def test_fit_gives_the_same_weights(x, calls):
    def weights(first, second):
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Conv2D(3, 3, activation="tanh"), first, second]
        model = keras.Sequential([keras.Input((8, 8, 2)), *layers])
        before = model.get_weights()
        model.compile(keras.optimizers.SGD(0.1), "mse")
        model.fit(
            x[:, :8, :8], np.ones((4, 2, 2, 3), "float32"), epochs=4, shuffle=False, verbose=0
        )
        assert np.abs(before[0] - model.get_weights()[0]).max() > 0.001
        return model.get_weights()

    expected = weights(sliced(keras.ops.max, 1), sliced(keras.ops.mean, 2))
    assert not any(name.startswith("fractional") for name in calls)
    ours = weights(
        FractionalMaxPooling2D(1.5, deterministic=True, seed=1),
        FractionalAvgPooling2D(1.5, deterministic=True, seed=2),
    )
    for mine, theirs in zip(ours, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-5)
    assert calls["fractional_max_pool_grad"] == calls["fractional_avg_pool_grad"] == 4


def test_an_unseeded_model_survives_saving(x, tmp_path):
    layers = [FractionalAvgPooling2D((1.3, 1.5), overlapping=True), FractionalMaxPooling2D(1.3)]
    model = keras.Sequential([keras.Input(x.shape[1:]), *layers])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(as_array(loaded(x)), as_array(model(x)))


def test_weights_alone_restore_an_unseeded_model(x, tmp_path):
    first, second = (
        keras.Sequential(
            [keras.Input(x.shape[1:]), keras.layers.Dense(1), FractionalAvgPooling2D(1.44)]
        )
        for _ in range(2)
    )
    first.save_weights(tmp_path / "model.weights.h5")
    second.load_weights(tmp_path / "model.weights.h5")
    np.testing.assert_array_equal(as_array(second(x)), as_array(first(x)))


class Rematerialized(keras.layers.Layer):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def call(self, x):
        return keras.remat(lambda x: self.layer(x, training=True) ** 2)(x)


@pytest.mark.parametrize("deterministic", [False, True])
def test_only_fixed_cells_can_be_rematerialized(deterministic, x, calls):
    pool = Rematerialized(FractionalAvgPooling2D(1.44, deterministic=deterministic))
    model = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Dense(1), pool])
    model.compile("sgd", "mse")
    refusal = pytest.raises(RuntimeError, match="being recomputed")
    if BACKEND == "jax":
        from jax.errors import UnexpectedTracerError

        refusal = pytest.raises(UnexpectedTracerError)
    with contextlib.nullcontext() if deterministic else refusal:
        model.train_on_batch(x, np.zeros((4, 13, 15, 1), "float32"))
        model.get_weights()  # waits for JAX
    assert calls["fractional_avg_pool_grad"] == deterministic


@pytest.mark.skipif(BACKEND != "torch", reason="PyTorch's tracers")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", NATIVE)
def test_pytorchs_tracers_record_gathers(kind, x, tmp_path):
    import onnxruntime
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    model = keras.Sequential([keras.Input(x.shape[1:]), kind(1.44, overlapping=True)])
    expected = as_array(model(x))
    graph = make_fx(lambda x: model(x))(torch.zeros(x.shape))
    np.testing.assert_allclose(graph(torch.tensor(x)), expected, atol=1e-6)
    model.export(tmp_path / "model.onnx", format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (y,) = session.run(None, {session.get_inputs()[0].name: x[:1]})
    np.testing.assert_allclose(y, expected[:1], atol=1e-6)


@pytest.mark.parametrize("kind", NATIVE)
def test_mixed_precision(kind, x):
    y = kind(1.44, seed=1, dtype="mixed_bfloat16")(x)
    assert keras.backend.standardize_dtype(y.dtype) == "bfloat16"
    expected = NATIVE[kind](x, 1.44, seed=1, seed2=1)[0]
    np.testing.assert_allclose(as_array(keras.ops.cast(y, "float32")), expected, atol=0.03)


@only_tensorflow
def test_images_of_unknown_size(x, calls):
    import tensorflow as tf

    layer = FractionalAvgPooling2D(1.44, seed=1)
    spec = [tf.TensorSpec((None, None, None, 2))]
    both = tf.function(lambda x: (layer(x), layer(x, training=True)), input_signature=spec)
    fixed, drawn = both(x)
    assert calls["fractional_avg_pool"] == 2
    np.testing.assert_array_equal(fixed, layer(x))
    np.testing.assert_array_equal(drawn, FractionalAvgPooling2D(1.44, seed=1)(x, training=True))


@only_tensorflow
def test_an_export_holds_only_tensorflows_ops(x, tmp_path):
    import tensorflow as tf

    model = keras.Sequential([keras.Input((None, None, 2)), FractionalMaxPooling2D(1.44)])
    expected = model(x)
    model.export(tmp_path, verbose=False)
    np.testing.assert_array_equal(tf.saved_model.load(tmp_path).serve(x), expected)
    assert b"PyFunc" not in (tmp_path / "saved_model.pb").read_bytes()


@only_tensorflow
def test_a_patch_reaches_the_layers_of_keras(calls):
    import tensorflow as tf

    import fracpool.tensorflow

    with fracpool.tensorflow.patch(), tf.GradientTape():
        keras.layers.MaxPooling2D(2)(np.ones((8, 128, 128, 64), "float32"))
    assert calls == {"max_pool": 1}


@pytest.mark.skipif(BACKEND != "torch", reason="PyTorch's autograd")
@pytest.mark.parametrize("kind", NATIVE)
def test_second_derivative_in_pytorch(kind):
    import torch

    layer = kind(1.5, overlapping=True, seed=1, dtype="float64")
    x = torch.randperm(30).double().reshape(1, 5, 6, 1).requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: layer(x) ** 2, (x,))


@pytest.mark.skipif(BACKEND != "torch", reason="PyTorch's compiler")
@pytest.mark.filterwarnings("error:Dynamo")
@pytest.mark.parametrize("kind", NATIVE)
def test_torch_compile_runs_gathers(kind, x, calls):
    import torch

    layer = kind(1.44, overlapping=True, seed=1)
    y = torch.compile(layer, backend="eager")(torch.tensor(x))
    assert not any(name.startswith("fractional") for name in calls)
    torch.testing.assert_close(y, layer(x))


@pytest.mark.parametrize(
    "options",
    [
        {"pooling_ratio": 0.5},
        {"pooling_ratio": [1, 2, 2, 1]},
        {"seed": 1.5},
        {"data_format": "NHWC"},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        FractionalMaxPooling2D(**{"pooling_ratio": 2, **options})
