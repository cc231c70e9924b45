"""The TensorFlow facade and the native functions against TensorFlow itself."""

import inspect
import os

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # oneDNN refuses other calls, and only on some CPUs

import numpy as np
import pytest
import tensorflow as tf

import fracpool as fp
from fracpool.compat import tf as ours

REFUSALS = (ValueError, TypeError, tf.errors.OpError)
TOLERANCES = {"float16": 2e-2, "bfloat16": 2e-1, "float32": 1e-5, "float64": 1e-13}
FLOATS = ["float32", "float64", "float16", "bfloat16"]
FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def sizes(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def values(rng, shape, dtype="float32"):
    """Quarters or integers, so that ties are common."""
    whole = rng.integers(0 if dtype[0] == "u" else -9, 10, shape)
    return tf.cast(whole / 4 if "float" in dtype else whole, dtype)


def images(rng, spatial=2, dtype="float32", low=1):
    return values(
        rng, sizes(rng, 1, 2, 1) + sizes(rng, low, 8, spatial) + sizes(rng, 1, 4, 1), dtype
    )


def assert_same(got, want, note, exact=True):
    if isinstance(want, tuple):
        for a, b in zip(got, want, strict=True):
            assert_same(a, b, note, exact)
        return
    want = np.asarray(want)
    assert (type(got), got.dtype, got.shape) == (np.ndarray, want.dtype, want.shape), note
    tolerance = 0 if exact else TOLERANCES.get(want.dtype.name, 0)
    np.testing.assert_allclose(
        got.astype(float), want.astype(float), tolerance, tolerance, err_msg=str(note)
    )


def compare(name, **arguments):
    """Both sides agree or both refuse. Give TensorFlow's result, or None."""
    space = "raw_ops" if name[0].isupper() else "nn"
    function = getattr(getattr(ours, space), name)
    note = name, {k: (v.shape, v.dtype) if tf.is_tensor(v) else v for k, v in arguments.items()}
    try:
        want = getattr(getattr(tf, space), name)(**arguments)
    except REFUSALS as error:
        try:
            function(**arguments)
        except (ValueError, TypeError):
            return None
        pytest.fail(f"{note} was accepted, but TensorFlow says {error}")
    averages = "avg" in name.lower() or arguments.get("pooling_type") == "AVG"
    assert_same(function(**arguments), want, note, exact=not averages)
    return want


def window(rng):
    ksize, strides = ([1, *sizes(rng, 1, high, 2), 1] for high in (4, 3))
    return {"ksize": ksize, "strides": strides, "padding": pick(rng, ["VALID", "SAME"])}


def spatial_window(rng, n):
    ksize = sizes(rng, 1, 4, n)
    widest = min(*ksize, 2) + 1 if n == 3 else 3  # see test_same_never_pads_below_zero
    return ksize, sizes(rng, 1, widest, n)


def pairs(rng, ksize):
    return [sizes(rng, 0, k - 1, 2) for k in ksize]


@pytest.mark.parametrize("space", ["nn", "raw_ops"])
def test_signatures(space):
    def described(function):
        equivalents = [([], ()), (tf.int64, np.int64)]
        return [
            (p.name, next((b for a, b in equivalents if repr(a) == repr(p.default)), p.default))
            for p in inspect.signature(function).parameters.values()
        ]

    names = [name for name in vars(getattr(ours, space)) if name[0] != "_"]
    assert len(names) == {"nn": 12, "raw_ops": 13}[space]
    for name in names:
        mine, theirs = (getattr(getattr(root, space), name) for root in (ours, tf))
        assert described(mine) == described(theirs), name


@pytest.mark.parametrize("op", ["max_pool", "avg_pool"])
def test_windows(rng, op):
    accepted = 0
    for _ in range(500):
        n = pick(rng, [1, 2, 2, 3])
        dtypes = FLOATS + ["int8", "uint8", "int32", "int64"] * (op == "max_pool")
        x = images(rng, n, "float32" if n == 3 else pick(rng, dtypes))
        k, s = spatial_window(rng, n)
        padding = pick(rng, ["VALID", "SAME", "SAME", pairs(rng, [1, *k, 1])])
        ksize, strides = (
            pick(rng, [k, [1, *k, 1], k[0], k[:1]]),
            pick(rng, [s, [1, *s, 1], None, 2]),
        )
        name = pick(rng, [op, f"{op}{n}d"])
        want = compare(name, input=x, ksize=ksize, strides=strides, padding=padding)
        if (
            want is not None
            and isinstance(padding, str)
            and np.ndim(ksize) == 0 == np.ndim(strides)
        ):
            first = np.moveaxis(x.numpy(), -1, 1)
            got = getattr(ours, name)(first, ksize, strides, padding, FORMATS[n][1])
            assert_same(np.moveaxis(got, 1, -1), want, name, exact=op == "max_pool")
        accepted += want is not None
    assert accepted > 300


def test_same_never_pads_below_zero():
    """TensorFlow's 3-D kernel does, unlike its 2-D one. We follow the latter."""
    x = tf.reshape(tf.range(6.0), (1, 1, 1, 6, 1))
    assert tf.nn.max_pool3d(x, 1, 3, "SAME").numpy().ravel().tolist() == [1, 4]
    assert_same(ours.max_pool3d(x, 1, 3, "SAME")[0], tf.nn.max_pool2d(x[0], 1, 3, "SAME"), "3-D")


def test_pool(rng):
    accepted = 0
    for _ in range(300):
        n = pick(rng, [1, 2, 3])
        options = {
            "pooling_type": pick(rng, ["MAX", "AVG"]),
            "strides": pick(rng, [None, sizes(rng, 1, 2, n)]),
            "dilations": pick(rng, [None, sizes(rng, 1, 2, n)]),
            "padding": pick(rng, ["VALID", "VALID", "SAME"]),
        }
        x = images(rng, n, low=5)
        accepted += (
            compare("pool", input=x, window_shape=sizes(rng, 1, 3, n), **options) is not None
        )
    assert accepted > 120


def test_max_pool_and_its_gradients(rng):
    for _ in range(150):
        dtype = pick(rng, ["float32", "float64", "float16", "int32"])
        x, options = images(rng, 2, dtype, low=4), window(rng)
        y = compare("MaxPoolV2", input=x, **options)
        forward = {"orig_input": x, "orig_output": y}
        compare("MaxPoolGradV2", **forward, grad=values(rng, y.shape, dtype), **options)
        compare("MaxPoolGradGradV2", **forward, grad=values(rng, x.shape, dtype), **options)
        explicit = np.ravel(pairs(rng, options["ksize"])).tolist()
        options.update(padding="EXPLICIT", explicit_paddings=explicit)
        y = compare("MaxPool", input=x, **options)
        grad = values(rng, y.shape, dtype)
        compare("MaxPoolGrad", orig_input=x, orig_output=y, grad=grad, **options)


def test_avg_pool_and_its_gradient(rng):
    for _ in range(150):
        dtype = pick(rng, FLOATS[:3])
        x, options = images(rng, 2, dtype, low=3), window(rng)
        grad = values(rng, compare("AvgPool", value=x, **options).shape, dtype)
        compare("AvgPoolGrad", orig_input_shape=tf.shape(x), grad=grad, **options)


def test_argmax_and_its_gradient(rng):
    for _ in range(150):
        x = images(rng, low=4)
        options = {**window(rng), "include_batch_in_index": pick(rng, [False, True])}
        compare(
            "max_pool_with_argmax", input=x, output_dtype=pick(rng, [tf.int32, tf.int64]), **options
        )
        y, argmax = compare("MaxPoolWithArgmax", input=x, **options)
        grad = values(rng, y.shape)
        compare("MaxPoolGradWithArgmax", input=x, grad=grad, argmax=argmax, **options)


def test_channel_windows(rng):
    accepted = 0
    for _ in range(80):
        k, s = pick(rng, [(2, 2), (3, 3), (4, 4), (1, 2), (2, 1)])
        options = {"ksize": [1, pick(rng, [1, 1, 1, 2]), 1, k], "strides": [1, 1, 1, s]}
        x = values(rng, (2, 3, 4, 6))
        accepted += compare("MaxPoolV2", input=x, padding="VALID", **options) is not None
    assert accepted > 20


@pytest.mark.parametrize("shape", [(0, 4, 4, 2), (2, 4, 4, 0), (2, 0, 4, 2), (1, 1, 4, 2)])
@pytest.mark.parametrize("padding", ["VALID", "SAME"])
@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "max_pool_with_argmax"])
def test_empty_results(shape, padding, name):
    want = compare(name, input=tf.ones(shape), ksize=2, strides=2, padding=padding)
    assert (want is None) == ("argmax" in name and 0 in shape)


def test_fractional_ops_and_their_gradients(rng):
    for _ in range(200):
        dtype, overlapping = pick(rng, ["float32", "float64", "int32", "int64"]), rng.random() < 0.5
        x = values(rng, (2, *sizes(rng, 6, 20, 2), 2), dtype)
        seed, seed2 = sizes(rng, -(2**62), 2**62, 2)
        options = {
            "value": x,
            "pooling_ratio": [1, *rng.uniform(1.2, 4, 2).tolist(), 1],
            "pseudo_random": rng.random() < 0.5,
            "overlapping": overlapping,
        }
        seeds = {"deterministic": True, "seed": seed, "seed2": seed2}
        assert compare("FractionalAvgPool", **options, **seeds)
        y, rows, columns = compare("FractionalMaxPool", **options, **seeds)
        cells = {
            "row_pooling_sequence": rows,
            "col_pooling_sequence": columns,
            "overlapping": overlapping,
        }
        grad = values(rng, y.shape, dtype)
        compare("FractionalMaxPoolGrad", orig_input=x, orig_output=y, out_backprop=grad, **cells)
        if overlapping and "int" in dtype:
            grad *= 420**2  # whole shares: truncating a sum of inexact ones depends on their order
        shape = tf.shape(x, tf.int64)
        compare("FractionalAvgPoolGrad", orig_input_tensor_shape=shape, out_backprop=grad, **cells)


@pytest.mark.parametrize("global_seed", [None, 0, 7, -3, 2**40])
def test_fractional_seeds(rng, global_seed):
    tf.random.set_seed(global_seed)
    try:
        for seed in [1, -1, 2**31 - 1, 2**45, *sizes(rng, 2, 10**6, 6)]:
            x = values(rng, (1, 17, 23, 1))
            assert compare("fractional_max_pool", value=x, pooling_ratio=1.4, seed=seed)
            assert compare(
                "fractional_avg_pool", value=x, pooling_ratio=[1, 1.4, 1.7, 1], seed=seed
            )
    finally:
        tf.random.set_seed(None)


@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "max_pool2d", "max_pool_with_argmax"])
@pytest.mark.parametrize(
    "change",
    [
        {"ksize": 0},
        {"ksize": [2, 2, 2]},
        {"ksize": [2, 2, 2, 1]},
        {"ksize": [1, 2, 2, 2]},
        {"ksize": "two"},
        {"ksize": 12},
        {"strides": -1},
        {"strides": [2, 1, 1, 1]},
        {"padding": "same"},
        {"padding": "EXPLICIT"},
        {"padding": 1},
        {"padding": [[0, 0], [2, 0], [0, 0], [0, 0]]},
        {"padding": [[1, 1], [1, 1]]},
        {"data_format": "NWHC"},
        {"input": tf.ones((4, 4))},
        {"input": tf.ones((1, 4, 4, 2), tf.complex64)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_window_refusals(name, change):
    valid = {"input": tf.ones((2, 4, 4, 2)), "ksize": 2, "strides": 2, "padding": "VALID"}
    assert compare(name, **valid | change) is None


@pytest.mark.parametrize("name", ["FractionalAvgPool", "FractionalMaxPool"])
@pytest.mark.parametrize(
    "change",
    [
        {"pooling_ratio": 1.5},
        {"pooling_ratio": [1.5, 1.5]},
        {"pooling_ratio": [1, 0.5, 1, 1]},
        {"pooling_ratio": [1, 9, 1, 1]},
        {"pooling_ratio": [1, 1, 1, 2]},
        {"seed": 3},
        {"value": tf.ones((0, 4, 4, 2))},
        {"value": tf.ones((4, 4, 2))},
        {"value": tf.ones((1, 4, 4, 2), tf.float16)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_fractional_refusals(name, change):
    valid = {"value": tf.ones((2, 4, 4, 2)), "pooling_ratio": [1, 1.5, 1.5, 1]}
    assert compare(name, **valid | change) is None


@pytest.mark.parametrize("pseudo_random", [False, True])
def test_native_sequences_bit_for_bit(rng, pseudo_random):
    for _ in range(600):
        x = np.zeros((1, *sizes(rng, 5, 64, 2), 1), np.float32)
        ratio = [1, *rng.uniform(1, 5, 2).round(pick(rng, [0, 1, 6])).tolist(), 1]
        seed, seed2 = sizes(rng, -(2**63), 2**63 - 2, 2)
        options = {"seed": seed, "seed2": pick(rng, [0, seed2]), "pseudo_random": pseudo_random}
        want = tf.raw_ops.FractionalAvgPool(
            value=x, pooling_ratio=ratio, deterministic=True, **options
        )
        for function in (fp.fractional_avg_pool, fp.fractional_max_pool):
            assert_same(function(x, ratio, **options), want, (x.shape, ratio, options))


@pytest.mark.parametrize("op", ["max", "avg"])
def test_native_ops_and_gradients(rng, op):
    for trial in range(150):
        n = 2 if trial < 2 else pick(rng, [1, 2, 3])
        shape = (2, 40, 37, 19) if trial < 2 else images(rng, n, low=4).shape
        # Distinct values, as TensorFlow credits every tie in 3-D.
        x = rng.permutation(np.prod(shape)).reshape(shape).astype(np.float32) / np.prod(shape)
        x, layout = x.astype(np.float32), {"data_format": FORMATS[n][0]}
        options = *spatial_window(rng, n), pick(rng, ["VALID", "SAME"])
        with tf.GradientTape() as tape:
            tape.watch(source := tf.constant(x))
            y = getattr(tf.nn, f"{op}_pool")(source, *options, **layout)
        grad, note = values(rng, y.shape), (shape, options)
        assert_same(getattr(fp, f"{op}_pool")(x, *options, **layout), y, note, op == "max")
        got = getattr(fp, f"{op}_pool_grad")(
            x if op == "max" else x.shape, grad, *options, **layout
        )
        assert_same(got, tape.gradient(y, source, grad), note, op == "max")
