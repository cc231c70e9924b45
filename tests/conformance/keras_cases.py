"""The tests of `fracpool.keras` on the backend that KERAS_BACKEND names. See `test_keras.py`."""

import contextlib
import pickle
from itertools import pairwise
from pathlib import Path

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
STORED = Path(__file__).with_name("stored") / "format-2"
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


def test_stored_models_and_layers_predict_as_they_did():
    expected = np.load(STORED / "keras_expected.npz")
    x, model = expected["x"], keras.saving.load_model(STORED / "model.keras")
    np.testing.assert_allclose(as_array(model(x)), expected["model"], atol=1e-5)
    assert int(model.optimizer.iterations) == 3
    layers = pickle.loads((STORED / "keras_layers.pickle").read_bytes())
    assert [layer.seed for layer in layers] == [2**31 - 5, 3, None, None, None]
    for number, (layer, in_model) in enumerate(zip(layers, model.layers[1:], strict=True)):
        assert layer.get_config() == in_model.get_config()
        np.testing.assert_allclose(as_array(layer(x)), expected[f"layer {number}"], atol=1e-6)
    assert np.isfinite(model.train_on_batch(x, expected["model"]))


@pytest.mark.parametrize("kind", NATIVE)
def test_always_random_draws_in_inference_too(kind, x, tmp_path):
    model = keras.Sequential([keras.Input(x.shape[1:]), kind(1.44, always_random=True, seed=1)])
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    in_training = kind(1.44, seed=1)
    passes = [model.predict(x, verbose=0), model.predict(x, verbose=0), as_array(model(x))]
    assert len({y.tobytes() for y in passes}) == 3
    for y in passes:
        np.testing.assert_allclose(y, as_array(in_training(x, training=True)), atol=1e-6)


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
def test_pytorchs_tracers_record_gathers(kind, x):
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    model = keras.Sequential([keras.Input(x.shape[1:]), kind(1.44, overlapping=True)])
    expected = as_array(model(x))
    graph = make_fx(lambda x: model(x))(torch.zeros(x.shape))
    np.testing.assert_allclose(graph(torch.tensor(x)), expected, atol=1e-6)


def through_onnx(model, x, folder):
    import onnxruntime

    model.export(str(folder / "model.onnx"), format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def through_openvino(model, x, folder):
    import openvino

    model.export(str(folder / "model.xml"), format="openvino", verbose=False)
    options = {"INFERENCE_PRECISION_HINT": "f32"}
    return openvino.Core().compile_model(folder / "model.xml", "CPU", options)(x)[0]


def through_saved_model(model, x, folder):
    import tensorflow as tf

    model.export(folder, verbose=False)
    assert b"PyFunc" not in (folder / "saved_model.pb").read_bytes()
    loaded = tf.saved_model.load(folder)
    return loaded.serve(x)


def through_litert(model, x, folder):
    import tensorflow as tf

    model.export(str(folder / "model.tflite"), format="litert", verbose=False)
    run = tf.lite.Interpreter(str(folder / "model.tflite")).get_signature_runner()
    (y,) = run(**dict.fromkeys(run.get_input_details(), x)).values()
    return y


# What Keras itself can export on each backend.
EXPORTS = {
    "tensorflow": [through_onnx, through_openvino, through_saved_model, through_litert],
    "jax": [through_onnx, through_saved_model],
    "torch": [through_onnx, through_openvino],
}[BACKEND]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("through", EXPORTS)
def test_an_export_loads_and_runs(through, x, tmp_path):
    layers = [
        FractionalMaxPooling2D(1.44, overlapping=True),
        FractionalAvgPooling2D((1.3, 1.2), seed=1),
        FractionalMaxPooling2D((1.5, 1), data_format="channels_first"),
    ]
    model = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Dense(3), *layers])
    expected = as_array(model(x))
    np.testing.assert_allclose(through(model, x, tmp_path), expected, atol=1e-5)


@only_tensorflow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("through", EXPORTS)
def test_a_patched_model_exports_as_ever(through, rng, tmp_path):
    import fracpool.tensorflow

    x = rng.standard_normal((1, 1280, 1280, 3), "float32")
    layers = [keras.layers.MaxPooling2D(2), keras.layers.AveragePooling2D(2)]
    model = keras.Sequential([keras.Input(batch_shape=x.shape), *layers])
    expected = model(x)
    with fracpool.tensorflow.patch() as patch:
        np.testing.assert_allclose(through(model, x, tmp_path), expected, atol=1e-6)
    assert patch.counts and not patch.counts["kernels"]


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
def test_a_saved_model_takes_images_of_any_size(x, tmp_path):
    model = keras.Sequential([keras.Input((None, None, 2)), FractionalMaxPooling2D(1.44)])
    expected = model(x)
    np.testing.assert_array_equal(through_saved_model(model, x, tmp_path), expected)


@only_tensorflow
def test_predict_runs_our_kernels(x, calls):
    model = keras.Sequential([keras.Input(x.shape[1:]), FractionalMaxPooling2D(1.44)])
    model.predict(x, verbose=0)
    assert calls == {"fractional_max_pool": 1}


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


@pytest.mark.skipif(BACKEND != "torch", reason="PyTorch's tensors")
@pytest.mark.parametrize("kind", NATIVE)
def test_lazily_negated_tensors_and_old_numpy(kind, x, calls, monkeypatch):
    import torch

    def read_only(tensor, from_dlpack=np.from_dlpack):  # as before NumPy 2.2.5
        array = from_dlpack(tensor)
        array.flags.writeable = False
        return array

    def passes(negate):
        leaf = negate(torch.tensor(x)).requires_grad_()
        y = kind(1.44, seed=1)(leaf)
        return y, *torch.autograd.grad(y, leaf, negate(y.detach()))

    monkeypatch.setattr(np, "from_dlpack", read_only)
    y, gradient = passes(torch._neg_view)
    torch.testing.assert_close((y, gradient), passes(torch.neg))
    assert list(calls.values()) == [2, 2]
    assert y.untyped_storage().resizable() and gradient.untyped_storage().resizable()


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
        {"always_random": "yes"},
        {"always_random": True, "deterministic": True},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        FractionalMaxPooling2D(**{"pooling_ratio": 2, **options})
