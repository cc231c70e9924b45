"""`fracpool.jax` against the native functions and against JAX's own ops."""

import inspect
from functools import partial

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
from jax.sharding import AxisType, PartitionSpec
from jax.test_util import check_grads
from spying import count_calls

import fracpool as fp
import fracpool.jax as fj
from fracpool.jax import _primitive

jax.config.update("jax_num_cpu_devices", 2)  # for `shard_map`

IMAGES = (2, 7, 9, 3)
CELLS = [[0, 1, 3, 5, 7], [0, 3, 4, 9]]
CALLS = {
    "max": lambda m, x: m.max_pool(x, 3, 2, "SAME"),
    "max dilated": lambda m, x: m.max_pool(x, 2, 1, [(4, 0), (1, 5)], dilation=(2, 3)),
    "max of channels": lambda m, x: m.max_pool(x, (1, 2, 1, 2), convention="FULL"),
    "min": lambda m, x: m.min_pool(x, (2, 3), 2, 1, ceil_mode=True, data_format="NCHW"),
    "avg": lambda m, x: m.avg_pool(x, 4, 3, "SAME_LOWER"),
    "avg of all taps": lambda m, x: m.avg_pool(x, 3, 2, 1, divisor="INCLUDE_PADDING"),
    "sum of split axes": lambda m, x: m.sum_pool(x, 2, 1, data_format="NHCW"),
    "adaptive avg": lambda m, x: m.adaptive_avg_pool(x, (3, 11)),
    "adaptive max": lambda m, x: m.adaptive_max_pool(x, (3, 4)),
    "adaptive max of blocks": lambda m, x: m.adaptive_max_pool(x, (1, 3)),
    "avg of adaptive blocks": lambda m, x: m.adaptive_avg_pool(x, (7, 3)),
    "cell avg": lambda m, x: m.fractional_avg_pool(x, sequences=CELLS, overlapping=True)[0],
    "cell max": lambda m, x: m.fractional_max_pool(x, sequences=CELLS, overlapping=True)[0],
}
WITH_INDICES = [
    lambda m, x: m.max_pool(x, 2, 1, 3, dilation=2, return_indices=True),
    lambda m, x: m.min_pool(x, 2, data_format="NCHW", return_indices=True),
    lambda m, x: m.adaptive_max_pool(x, 3, return_indices=True),
]


@pytest.fixture(scope="module", autouse=True, params=["as routed", "kernels only"])
def route(request):
    """On arrays as small as these, most steps are otherwise left to XLA."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "kernels only":
            patch.setattr(_primitive, "is_for_xla", lambda *_: False)
        jax.clear_caches()
        yield request.param
    jax.clear_caches()


# For tests whose calls take one route whatever their size.
once = pytest.mark.parametrize("route", ["as routed"], indirect=True, scope="module")


@pytest.fixture
def calls(monkeypatch):
    return count_calls(monkeypatch)


def tied(rng, shape=IMAGES, dtype="float32"):
    return rng.integers(0, 9, shape).astype(dtype)


def assert_close(ours, theirs, tolerance=1e-5):
    for mine, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert isinstance(mine, jax.Array)
        assert mine.shape == expected.shape
        assert mine.dtype == jax.dtypes.canonicalize_dtype(expected.dtype)
        as_floats = (np.asarray(each, float) for each in (mine, expected))
        np.testing.assert_allclose(*as_floats, rtol=tolerance, atol=tolerance)


def with_derivatives(function, x):
    y, change = jax.jvp(function, (x,), (jnp.cos(jnp.arange(x.size)).reshape(x.shape),))
    return y, change, jax.vjp(function, x)[1](change)[0]


def slopes(native, x, movable=True):
    """The gradient of the sum of its results, by differences. The values are at least 1 apart."""
    steps = np.eye(x.size, dtype=x.dtype).reshape(-1, *x.shape) * movable / 2
    before = native(x)
    return np.reshape([2 * (native(x + step) - before).sum() for step in steps], x.shape)


def exported(function, x):
    module = jax.export.export(jax.jit(function))(x)
    assert "custom_call @fracpool" not in module.mlir_module()
    return module.call(x)


def test_gradient_under_jit():
    gradient = jax.jit(jax.grad(lambda x: fj.max_pool(x, 2, 1).sum()))
    assert_close(gradient(np.float32([1, 5, 2])), np.float32([0, 2, 0]), 0)


@pytest.mark.parametrize("name", CALLS)
def test_our_kernels_and_jax_ops_agree_with_the_native_function(name, rng, calls, route):
    x, step = tied(rng), partial(with_derivatives, partial(CALLS[name], fj))
    stock = exported(step, x)
    assert not any("_grad" in name for name in calls)
    ours = jax.block_until_ready(jax.jit(step)(x))
    is_xlas = route == "as routed" and name.startswith(("avg", "sum"))
    assert any("_grad" in name for name in calls) != is_xlas
    assert_close(ours, stock)
    assert_close(ours[0], CALLS[name](fp, x))


@pytest.mark.parametrize("call", WITH_INDICES)
def test_indices(call, rng):
    x = tied(rng)
    assert_close(call(fj, x), call(fp, x), 0)
    assert_close(exported(partial(call, fj), x), call(fp, x), 0)
    assert jax.grad(lambda x: jnp.tanh(call(fj, x)[0]).sum())(x).any()


@pytest.mark.parametrize("name", ["max", "avg", "cell max"])
def test_second_derivatives_in_both_modes(name, rng):
    x = rng.permutation(np.prod(IMAGES)).reshape(IMAGES).astype("float32") / 100
    check_grads(jax.jit(lambda x: CALLS[name](fj, x) ** 2), (x,), 2, eps=1e-3, atol=0.05, rtol=0.05)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "bfloat16"])
def test_dtypes(dtype, rng):
    x = tied(rng, dtype=jnp.dtype(dtype))
    for name in ("max_pool", "avg_pool", "sum_pool"):
        assert_close(getattr(fj, name)(x, 2), getattr(fp, name)(x, 2))


def test_an_integer_mean_and_an_empty_batch(rng):
    x = tied(rng, dtype="uint8")
    assert_close(fj.avg_pool(x, 2, dtype="uint8"), fp.avg_pool(x, 2, dtype="uint8"), 0)
    assert fj.max_pool(x[:0], 2).shape == fj.sum_pool(x[:0], 2, nodata=0).shape == (0, 3, 4, 3)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_nan_and_infinities(dtype, rng):
    x = tied(rng, (2, 12, 12, 16), jnp.dtype(dtype))
    for value in (np.nan, np.inf, -np.inf):
        x[rng.random(x.shape) < 0.05] = value
    for name in ("max_pool", "min_pool", "avg_pool"):
        for window in ((2,), (3, 1, "SAME"), (12,)):
            assert_close(getattr(fj, name)(x, *window), getattr(fp, name)(x, *window), 1e-2)


def test_a_long_sum_is_accurate():
    assert_close(fj.avg_pool(np.full(300_000, 0.1, "f4"), 100_000, 50_000), np.full(5, 0.1), 2e-7)


def test_axis_gives_the_order_of_the_sizes(rng):
    x = tied(rng, (2, 3, 4, 2, 6, 2))
    expected = x.reshape(2, 3, 2, 2, 2, 2, 3, 2).max((3, 6))
    assert_close(fj.max_pool(x, (3, 2), axis=(-2, 2)), expected, 0)


@pytest.mark.parametrize("boundary", ["reflect", "mirror", "nearest", "wrap"])
def test_boundaries_are_scipys(boundary, rng):
    x = tied(rng, (5, 6))
    expected = scipy.ndimage.uniform_filter(x, (4, 3), mode=boundary)
    assert_close(fj.avg_pool(x, (4, 3), 1, "SAME_LOWER", boundary=boundary), expected)


@pytest.mark.parametrize(
    "window",
    [
        {"ksize": 3, "strides": 2, "padding": 9, "boundary": ("mirror", "reflect")},
        {"ksize": (2, 3), "padding": (0, 1), "ceil_mode": True, "boundary": "wrap"},
        {"ksize": 4, "convention": "FULL", "boundary": (None, "nearest"), "axis": (1, 0)},
    ],
    ids=["longer than the axis", "ceil mode", "one axis"],
)
def test_boundaries_are_the_native_ones_under_every_transform(window, rng):
    stack = rng.permutation(60).reshape(2, 5, 6).astype("float32")
    for name in ("max_pool", "avg_pool"):
        pool, native = (partial(getattr(m, name), **window) for m in (fj, fp))
        assert_close(jax.jit(jax.vmap(pool))(stack), np.stack([*map(native, stack)]))
        assert_close(exported(pool, stack[0]), native(stack[0]))
        gradient = jax.jit(jax.vmap(jax.grad(lambda x, pool=pool: pool(x).sum())))(stack)[0]
        assert_close(gradient, slopes(native, stack[0]), 1e-3)


def test_more_than_three_axes(rng):
    x, axis = tied(rng, (3, 4, 2, 3, 4)), (4, 0, 1, 3)
    for call in (
        lambda m, x: m.max_pool(x, (2, 3, 2, 1), 1, "SAME", axis=axis),
        lambda m, x: m.adaptive_avg_pool(x, (3, 2, 1, 2), axis=axis),
    ):
        step = partial(with_derivatives, partial(call, fj))
        ours = jax.jit(step)(x)
        assert_close(ours[0], call(fp, x))
        assert_close(ours, exported(step, x))


WITH_HOLES = {
    "max": lambda m, x, **o: m.max_pool(x, 2, 1, "SAME", **o),
    "min at a boundary": lambda m, x, **o: m.min_pool(x, 2, 2, 1, boundary="wrap", **o),
    "avg": lambda m, x, **o: m.avg_pool(x, 2, 1, 1, divisor="INCLUDE_PADDING", **o),
    "sum": lambda m, x, **o: m.sum_pool(x, 2, 1, "SAME", **o),
    "adaptive avg": lambda m, x, **o: m.adaptive_avg_pool(x, (4, 3), axis=(1, 0), **o),
    "adaptive max": lambda m, x, **o: m.adaptive_max_pool(x, (3, 4), **o),
    "cell avg": lambda m, x, **o: m.fractional_avg_pool(x, sequences=CELLS, **o)[0],
    "cell max": lambda m, x, **o: m.fractional_max_pool(x, sequences=CELLS, **o)[0],
}


@pytest.mark.parametrize("name", WITH_HOLES)
def test_missing_data_under_every_transform(name, rng):
    stack = rng.permutation(126).reshape(2, 7, 9).astype("float32")
    stack[rng.random(stack.shape) < 0.4] = np.nan
    stack[:, :3, :3], stack[:, 2, 4] = np.nan, -9
    options = {"skip_nan": True, "nodata": -9, "min_count": 3}
    pool, native = (partial(WITH_HOLES[name], m, **options) for m in (fj, fp))

    def step(x):
        y, backward = jax.vjp(pool, x)
        return y, backward(jnp.where(y == -9, jnp.nan, 1))[0]

    y, gradient = jax.jit(jax.vmap(step))(stack)
    assert_close(y, np.stack([*map(native, stack)]))
    assert 0 < (y[0] == -9).sum() < y[0].size
    assert_close(gradient[0], slopes(native, stack[0], stack[0] != -9), 1e-3)


def test_min_count_alone_blanks_the_windows_at_the_edge():
    y, backward = jax.vjp(lambda x: fj.avg_pool(x, 2, 2, 1, min_count=2), jnp.arange(4.0))
    assert_close((y, *backward(y)), (np.array([np.nan, 1.5, np.nan]), np.array([0, 0.75, 0.75, 0])))


@pytest.mark.parametrize("name", ["adaptive avg", "cell avg"])
@pytest.mark.parametrize("given, wanted", [("uint8", "uint8"), ("float32", "float16")])
def test_dtype_of_an_average(name, given, wanted, rng):
    x = tied(rng, (7, 9), given)
    ours = jax.jit(partial(WITH_HOLES[name], fj, dtype=wanted))(x)
    assert_close(ours, WITH_HOLES[name](fp, x, dtype=wanted), 1e-3)


@pytest.mark.parametrize("hole, option", [(np.nan, {"skip_nan": True}), (-9, {"nodata": -9})])
def test_a_missing_element_gets_no_gradient(hole, option):
    x = np.float32([2, hole, 4, 6, hole, hole])
    pools = [(fj.avg_pool, 2), (fj.sum_pool, 2), (fj.max_pool, 2)]
    gradients = [[1, 0, 0.5, 0.5, 0, 0], [1, 0, 1, 1, 0, 0], [1, 0, 0, 1, 0, 0]]
    for (pool, size), expected in zip(pools, gradients, strict=True):
        y, backward = jax.vjp(lambda x, f=pool, size=size: f(x, size, **option), x)
        np.testing.assert_equal(y[2].item(), hole)
        assert_close(backward(jnp.ones(3)), np.float32(expected))
    with pytest.raises(NotImplementedError, match="only on a CPU"):
        exported(lambda x: fj.avg_pool(x, 2, **option), x)


def test_vmap_of_grad_and_grad_of_vmap(rng):
    stack = tied(rng, (7, 4, 9))

    def loss(x):
        return (fj.max_pool(x, 3, 2, 1) ** 2).sum()

    expected = np.stack([jax.grad(loss)(stack[:, i]) for i in range(4)], 1)
    assert_close(jax.jit(jax.vmap(jax.grad(loss), 1, 1))(stack), expected)
    assert_close(jax.grad(lambda x: jax.vmap(jax.checkpoint(loss), 1)(x).sum())(stack), expected)


def test_hessian():
    hessian = jax.hessian(lambda x: (fj.max_pool(x, 2, 1) ** 2).sum())(np.float32([1, 5, 2]))
    assert_close(hessian, np.diag(np.float32([0, 4, 0])))


@once
@pytest.mark.parametrize("pseudo_random", [False, True])
def test_each_key_has_its_own_cells(pseudo_random, rng):
    x, keys = tied(rng, (30, 18)), jax.random.split(jax.random.key(0), 8)

    def step(key):
        def total(x):
            y, *cells = fj.fractional_avg_pool(x, (1.44, 1.2), key=key, pseudo_random=pseudo_random)
            return y.sum(), (y, *cells)

        return jax.grad(total, has_aux=True)(x)

    gradients, (outputs, rows, columns) = jax.jit(jax.vmap(step))(keys)
    assert outputs.shape[1:] == fp.fractional_avg_pool(x, (1.44, 1.2))[0].shape
    assert len({tuple(each.tolist()) for each in columns}) > 2
    assert set(np.diff(rows).ravel()) == {1, 2}
    assert (rows[:, 0] == 0).all() and (rows[:, -1] == 30).all()
    for gradient, y, *cells in zip(gradients, outputs, rows, columns, strict=True):
        assert_close(y, fp.fractional_avg_pool(x, sequences=cells)[0])
        assert_close(gradient, fp.fractional_avg_pool_grad(x.shape, np.ones_like(y), *cells))
    assert_close(jax.jit(step)(keys[3])[1][1], rows[3], 0)
    again = jax.jit(lambda *cells: fj.fractional_avg_pool(x, sequences=cells)[0])
    assert_close(again(rows[3], columns[3]), outputs[3])


@once
@pytest.mark.parametrize("options", [{}, {"skip_nan": True}, {"pseudo_random": True}], ids=str)
@pytest.mark.parametrize("pool", [fj.fractional_avg_pool, fj.fractional_max_pool])
def test_shard_map_sums_the_gradients_of_each_devices_cells(pool, options):
    mesh = jax.make_mesh((2,), ("d",), axis_types=(AxisType.Auto,))
    x, keys = np.sin(np.arange(20, dtype="f4")), jax.random.split(jax.random.key(0))
    each = jax.vmap(lambda key, x: pool(x, 1.5, key=key, **options)[0], (0, None))
    split, whole = PartitionSpec("d"), PartitionSpec()
    sharded = jax.shard_map(each, mesh=mesh, in_specs=(split, whole), out_specs=split)
    alone = jax.shard_map(
        lambda keys, x: pool(x, 1.5, key=keys[0], **options)[0][None],
        mesh=mesh, in_specs=(split, whole), out_specs=split,
    )  # fmt: skip

    def gradient(function):
        return jax.jit(jax.grad(lambda x: (function(keys, x) ** 2).sum()))(x)

    assert_close(gradient(sharded), gradient(each))
    assert_close(gradient(alone), gradient(each))


@once
def test_bad_traced_cells_are_an_error_when_they_run():
    pool = jax.jit(lambda edges: fj.fractional_max_pool(jnp.ones(9), sequences=[edges])[0])
    with pytest.raises(Exception, match=r"ValueError: sequences"):
        pool(jnp.array([0, 7, 3, 9])).block_until_ready()


def test_export_with_symbolic_batch_and_channels(rng):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 7, 9, channels"), "float32")
    module, x = jax.export.export(jax.jit(partial(CALLS["max"], fj)))(spec), tied(rng)
    assert_close(module.call(x), CALLS["max"](fp, x))


def test_training_gives_the_same_weights(rng, calls, route):
    x = rng.standard_normal((4, 8, 8, 3), "float32")
    start = [rng.standard_normal(shape, "float32") for shape in ((3, 4), (4, 2))]

    def stock(x, first, function):
        return jax.lax.reduce_window(x, first, function, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

    def trained(largest, total):
        def loss(weights):
            return ((total(jnp.tanh(largest(x @ weights[0])) @ weights[1]) - 1) ** 2).mean()

        weights, gradient = start, jax.jit(jax.grad(loss))
        for _ in range(5):
            weights = jax.tree.map(lambda w, g: w - 0.01 * g, weights, gradient(weights))
        return jax.block_until_ready(weights)

    expected = trained(
        lambda x: stock(x, -np.inf, jax.lax.max), lambda x: stock(x, 0.0, jax.lax.add)
    )
    assert np.abs(expected[0] - start[0]).max() > 0.01
    ours = trained(lambda x: fj.max_pool(x, 3, 2, "SAME"), lambda x: fj.sum_pool(x, 3, 2, "SAME"))
    assert_close(ours, expected, 1e-4)
    others = ["max_pool", "sum_pool", "sum_pool_grad"] if route == "kernels only" else []
    assert calls == dict.fromkeys(["max_pool_grad", *others], 5)


@once
@pytest.mark.parametrize(
    "name, call",
    [
        ("ksize", lambda x: fj.max_pool(x, 20)),
        ("ksize", lambda x: fj.max_pool(x, (2, 2, 2))),
        ("strides", lambda x: fj.max_pool(x, 2, (2, 1, 1, 1))),
        ("padding", lambda x: fj.max_pool(x, 2, 2, "FULL")),
        ("data_format", lambda x: fj.max_pool(x[0], 2)),
        ("axis", lambda x: fj.max_pool(x, 2, axis=(1, -3))),
        ("boundary", lambda x: fj.max_pool(x, 2, boundary="edge")),
        ("divisor", lambda x: fj.avg_pool(x, 2, divisor=0)),
        ("dtype", lambda x: fj.avg_pool(x, 2, dtype="complex64")),
        ("nodata", lambda x: fj.max_pool(x.astype("uint8"), 2, nodata=-1)),
        ("min_count", lambda x: fj.max_pool(x, 2, min_count=0)),
        ("min_count", lambda x: fj.max_pool(x.astype("uint8"), 2, 2, 1, min_count=2)),
        ("return_indices", lambda x: fj.max_pool(x, 2, boundary="wrap", return_indices=True)),
        ("output_size", lambda x: fj.fractional_max_pool(x, output_size=8)),
        ("output_size", lambda x: fj.adaptive_avg_pool(x, 0)),
        ("key", lambda x: fj.fractional_max_pool(x, 1.5)),
        ("pooling_ratio", lambda x: fj.fractional_max_pool(x, 0.5, key=jax.random.key(0))),
        ("sequences", lambda x: fj.fractional_max_pool(x, sequences=[[0, 8], [0, 9]])),
        ("mask", lambda x: fj.max_pool(np.ma.ones(4), 2)),
    ],
)
def test_bad_arguments_are_named_while_tracing(name, call):
    with pytest.raises((TypeError, ValueError), match=name):
        jax.eval_shape(call, jnp.ones(IMAGES))


@once
def test_signatures_hold_the_native_arguments():
    for name in fj.__all__:
        ours, native = (inspect.signature(getattr(m, name)).parameters for m in (fj, fp))
        other_windows = {"footprint", "output_size", "sequences"} if "ksize" in native else set()
        for argument in native.keys() - {"out", "seed", "seed2", "deterministic", *other_windows}:
            default = inspect.Parameter.empty if argument == "ksize" else native[argument].default
            assert ours[argument].default == default
            assert ours[argument].kind == native[argument].kind
