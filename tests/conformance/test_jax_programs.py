"""`fracpool.jax` harms no program: not its sharding, its compiled form, its cache or its exit."""

import collections
import re
from functools import partial

import jax
import jax.export
import numpy as np
import pytest
from doc_examples import ROOT, failures, page_examples
from jax.interpreters import mlir
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from programs import run

import fracpool as fp
import fracpool.jax as fj
from fracpool.jax import _ffi, _stock

jax.config.update("jax_num_cpu_devices", 2)

set_mesh = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh
BATCH = PartitionSpec("d")
CELLS = [[0, 1, 3, 5, 8], [0, 3, 4, 6, 8]]
# With the number of our kernels in a forward and backward pass.
CALLS = {
    "max": (lambda x: fj.max_pool(x, 2), 1),
    "channels first": (lambda x: fj.min_pool(x, 2, data_format="NCHW"), 1),
    "avg": (lambda x: fj.avg_pool(x, 3, 2, "SAME"), 0),
    "boundary": (lambda x: fj.sum_pool(x, 3, 1, 1, boundary="wrap"), 0),
    "mapped": (jax.vmap(lambda x: fj.max_pool(x, 2, axis=(0, 1))), 1),
    "adaptive": (lambda x: fj.adaptive_avg_pool(x, 6), 2),
    "missing data": (lambda x: fj.max_pool(x, 2, nodata=3), 2),
    "given cells": (lambda x: fj.fractional_max_pool(x, sequences=CELLS)[0], 2),
    "drawn cells": (lambda x: fj.fractional_avg_pool(x, 1.3, key=jax.random.key(0))[0], 2),
}


@pytest.fixture
def x(rng):
    return rng.integers(0, 9, (6, 8, 8, 2)).astype("float32")


def mesh_of(axis_type=AxisType.Auto):
    return jax.make_mesh((2,), ("d",), axis_types=(axis_type,))


def both_passes(pool):
    def step(x):
        y, backward = jax.vjp(pool, x)
        return y, backward(y)[0]

    return jax.jit(step)


def compiled_text(function, *arrays):
    return jax.jit(function).lower(*arrays).compile().as_text()


def kernels_in(text):
    return text.count('custom_call_target="fracpool"')


def assert_close(ours, theirs):
    for mine, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(mine, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("way", ["auto", "explicit", "shard_map"])
@pytest.mark.parametrize("name", CALLS)
def test_a_batch_stays_sharded(name, way, x):
    pool, kernels = CALLS[name]
    expected = both_passes(pool)(x)
    mesh = mesh_of(AxisType.Explicit if way == "explicit" else AxisType.Auto)
    if way == "shard_map":
        pool = jax.shard_map(pool, mesh=mesh, in_specs=BATCH, out_specs=BATCH)
    with set_mesh(mesh):
        sharded = jax.device_put(x, NamedSharding(mesh, BATCH))
        step = both_passes(pool).lower(sharded).compile()
        results = step(sharded)
    assert_close(results, expected)
    assert [each.addressable_shards[0].data.shape[0] for each in results] == [3, 3]
    assert not re.search("all-gather|all-reduce|all-to-all", step.as_text())
    assert kernels_in(step.as_text()) == kernels


@pytest.mark.parametrize("name", CALLS)
def test_other_shardings_give_the_same_results(name, x):
    step, mesh = both_passes(CALLS[name][0]), mesh_of()
    for spec in (PartitionSpec(None, "d"), PartitionSpec(None, None, None, "d")):
        assert_close(step(jax.device_put(x, NamedSharding(mesh, spec))), step(x))
    split = partial(jax.lax.with_sharding_constraint, shardings=NamedSharding(mesh, BATCH))
    for uneven in (x[:1], x[:3]):
        assert_close(jax.jit(lambda x: step(split(x)))(uneven), step(uneven))


@pytest.mark.parametrize("name", ["max", "avg", "given cells"])
def test_jaxs_own_ops_under_shard_map(name, x):
    pool, mesh = CALLS[name][0], mesh_of()
    sharded = jax.device_put(x, NamedSharding(mesh, BATCH))
    step = both_passes(jax.shard_map(pool, mesh=mesh, in_specs=BATCH, out_specs=BATCH))
    assert_close(jax.jit(jax.export.export(step)(sharded).call)(sharded), both_passes(pool)(x))


def test_xla_splits_a_large_image_that_our_kernels_would_gather():
    pool, shape = partial(fj.max_pool, ksize=5, strides=1, padding="SAME"), (1, 1024, 1024, 1)
    rows = NamedSharding(mesh_of(), PartitionSpec(None, "d"))
    assert kernels_in(compiled_text(pool, jax.ShapeDtypeStruct(shape, "f4"))) == 1
    text = compiled_text(pool, jax.ShapeDtypeStruct(shape, "f4", sharding=rows))
    assert kernels_in(text) == 0 and "all-gather" not in text


@pytest.mark.parametrize("size, stride, padding", [(2, 2, "VALID"), (3, 2, "SAME"), (3, 1, "SAME")])
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_a_small_network_compiles_to_what_xlas_op_gives(kind, size, stride, padding):
    def stock(x):
        window = (1, size, size, 1), (1, stride, stride, 1), padding
        if kind == "max":
            return jax.lax.reduce_window(x, -np.inf, jax.lax.max, *window)
        return jax.lax.reduce_window(x, 0.0, jax.lax.add, *window) / size**2

    def ours(x):
        if kind == "max":
            return fj.max_pool(x, size, stride, padding)
        return fj.avg_pool(x, size, stride, padding, divisor="INCLUDE_PADDING")

    def ops(pool):
        def network(x, *weights):
            for w in weights:
                x = jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, layouts)
                x = pool(jax.nn.relu(x))
            return x

        layouts, shapes = ("NHWC", "HWIO", "NHWC"), [(8, 32, 32, 3), (3, 3, 3, 16), (3, 3, 16, 32)]
        text = compiled_text(network, *(jax.ShapeDtypeStruct(shape, "f4") for shape in shapes))
        return collections.Counter(re.findall(r"= (\S+ [\w-]+)\(", text))

    found = ops(ours)
    names = {op.split()[1] for op in found}
    if kind == "max" and _stock.XLA_SKIPS_NAN:  # so slices stand in for it
        assert "slice" in names and not names & {"custom-call", "gather", "conditional"}
    else:
        assert "reduce-window" in names and found == ops(stock)


@pytest.mark.parametrize(
    "pool, shape, forward, backward",
    [
        (lambda x: fj.max_pool(x, 2), (64, 112, 112, 64), 0, 1),
        (lambda x: fj.max_pool(x, 3, 2, 1), (1, 112, 112, 64), 0, 1),
        (lambda x: fj.max_pool(x, 3, 2, 1), (8, 112, 112, 64), 1, 1),
        (lambda x: fj.avg_pool(x, 9, 1), (1, 512, 512, 1), 1, 1),
        (lambda x: fj.avg_pool(x, 8), (8, 32, 32, 32), 0, 1),
        (lambda x: fj.adaptive_avg_pool(x, 1), (256, 7, 7, 2048), 0, 0),
        (lambda x: fj.adaptive_avg_pool(x, 2), (1, 7, 7, 1), 1, 1),
        (lambda x: fj.max_pool(x, 2, skip_nan=True), (1, 4, 4, 1), 1, 1),
    ],
)
def test_our_kernels_run_where_they_pay(pool, shape, forward, backward):
    x = jax.ShapeDtypeStruct(shape, "f4")
    assert kernels_in(compiled_text(pool, x)) == forward
    assert kernels_in(compiled_text(both_passes(pool), x)) == forward + backward


@pytest.mark.parametrize("lost", ["the FFI's version", "the FFI's header", "a private attribute"])
def test_jaxs_own_ops_run_if_we_cannot_reach_xla(lost, x, monkeypatch, tmp_path):
    expected = fp.max_pool(x, 2)
    expected = expected, fp.max_pool_grad(x, expected, 2)
    if lost == "the FFI's version":
        monkeypatch.setattr(_ffi, "MAJOR_VERSION", 99)
    elif lost == "the FFI's header":
        monkeypatch.setattr(jax.ffi, "include_dir", lambda: tmp_path)
        monkeypatch.setattr(_ffi, "_version", _ffi._version.__wrapped__)
    else:
        monkeypatch.delattr(mlir, "SPMDAxisContext")
    step = both_passes(partial(fj.max_pool, ksize=2)).lower(x).compile()
    assert kernels_in(step.as_text()) == 0
    assert_close(step(x), expected)


PROGRAM = """
    import jax, jax.numpy as jnp, numpy as np
    import fracpool.jax as fj

    jax.config.update("jax_num_cpu_devices", 2)
    mesh = jax.sharding.Mesh(jax.devices(), "d")
    split = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("d"))
"""


def test_programs_come_from_the_persistent_cache(tmp_path):
    program = """
        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        x = np.arange(32, dtype="f4").reshape(2, 4, 4, 1)
        for size in {}:
            step = jax.jit(jax.grad(lambda x: fj.max_pool(x, size, 1).sum()))
            for placed in (x, jax.device_put(x, split)):
                assert np.count_nonzero(np.asarray(step(placed))) == 2 * (5 - size) ** 2
        print(*(sum(event.endswith(end) for event in events) for end in ("hits", "misses")))
    """
    # The second process meets the steps in another order.
    assert run(PROGRAM, program.format((2, 3)), JAX_COMPILATION_CACHE_DIR=tmp_path) == "0 4"
    assert run(PROGRAM, program.format((3, 2)), JAX_COMPILATION_CACHE_DIR=tmp_path) == "4 0"


@pytest.mark.parametrize("place", ["jax.devices()[1]", "split"])
def test_python_exits_while_a_program_still_runs(place):
    program = f"""
        def step(_, a):
            return jnp.tanh(a @ a) + fj.adaptive_max_pool(a, 7, axis=1)[:, :1]

        steps = jax.jit(lambda a, count: jax.lax.fori_loop(0, count, step, a))
        a = jax.device_put(np.ones((200, 200), "f4"), {place})
        steps(a, 1).block_until_ready()
        steps(a, 1000)
        del a
        print("leaving")
    """
    assert run(PROGRAM, program) == "leaving"


def test_a_signal_that_stops_the_handler_at_its_door_is_an_error():
    program = """
        import sys

        def interrupt(frame, event, _):
            if frame.f_code.co_name == "_attempt":
                raise KeyboardInterrupt

        jax.config.update("jax_cpu_enable_async_dispatch", False)
        pool, x = jax.jit(lambda x: fj.adaptive_max_pool(x, 2)), np.float32([1, 2, 3])
        pool(x).block_until_ready()
        sys.settrace(interrupt)
        try:
            pool(x).block_until_ready()
        except Exception as error:
            print("KeyboardInterrupt" in str(error), pool(x).tolist())
    """
    header = PROGRAM.split("    jax.config")[0]
    assert run(header, program) == "True [2.0, 3.0]"


def test_the_examples_of_the_manual():
    assert not failures(page_examples(ROOT / "docs" / "jax.md", True), "jax.md")


@pytest.mark.parametrize(
    "batch, strides, padding, axis",
    [
        ((2,), None, "VALID", None),
        ((2,), (2, 1), [(1, 0), (2, 1)], None),
        ((), None, "SAME", (-3, -2)),
        ((2, 3), (2, 2), "SAME", (-3, -2)),
    ],
)
def test_the_calls_for_flax_users(batch, strides, padding, axis, rng):
    flax = pytest.importorskip("flax.linen.pooling")
    x, window = rng.standard_normal((*batch, 7, 8, 3), "float32"), (2, 3)
    for theirs, ours in (
        (flax.max_pool, fj.max_pool),
        (flax.min_pool, fj.min_pool),
        (flax.avg_pool, partial(fj.avg_pool, divisor="INCLUDE_PADDING")),
        (partial(flax.avg_pool, count_include_pad=False), fj.avg_pool),
    ):
        theirs = partial(theirs, window_shape=window, strides=strides, padding=padding)
        ours = partial(ours, ksize=window, strides=strides or 1, padding=padding, axis=axis)
        assert_close(both_passes(ours)(x), both_passes(theirs)(x))
