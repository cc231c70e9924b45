"""However an array is stored, it gives the result of its plain copy."""

import ctypes
import itertools
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import fracpool as fp


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def unaligned(x):
    moved = np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)
    assert not moved.flags.aligned
    return moved


class OnlyDLPack:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


FORMS = {
    "read-only": read_only,
    "strided": lambda x: x.repeat(2, axis=-1)[..., ::2],
    "flipped": lambda x: np.flip(np.flip(x).copy()),
    "unaligned": unaligned,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "fortran": np.asfortranarray,
    "channels first in memory": lambda x: np.moveaxis(np.moveaxis(x, -1, 1).copy(), 1, -1),
    "list": np.ndarray.tolist,
    "memoryview": memoryview,
    "dlpack": OnlyDLPack,
    "xarray": xr.DataArray,
}

SHAPE, POOLED, CELLS = (2, 7, 9, 3), (2, 3, 4, 3), ([0, 2, 5, 7], [0, 1, 4, 6, 9])
CALLS = {
    "max": lambda x, g, i: fp.max_pool(x, 3, 2),
    "indices": lambda x, g, i: fp.max_pool(x, 3, 2, return_indices=True)[1],
    "avg": lambda x, g, i: fp.avg_pool(x, 3, 2, "SAME"),
    "checked sum": lambda x, g, i: fp.sum_pool(x, 3, 2, dtype="int16"),
    "adaptive": lambda x, g, i: fp.adaptive_avg_pool(x, (3, 4)),
    "fractional": lambda x, g, i: fp.fractional_max_pool(x, sequences=CELLS)[0],
    "max gradient": lambda x, g, i: fp.max_pool_grad(x, g, 3, 2),
    "avg gradient": lambda x, g, i: fp.avg_pool_grad(SHAPE, g, 3, 2),
    "from indices": lambda x, g, i: fp.max_pool_grad_from_indices(SHAPE, g, i),
    "unpool": lambda x, g, i: fp.max_unpool(g, i, SHAPE),
}


@pytest.fixture
def arrays(rng):
    """An input with many ties, a gradient, and indices with duplicates."""
    x, grad = (rng.integers(1, 6, shape).astype(float) for shape in (SHAPE, POOLED))
    return x, grad, rng.integers(-1, 20, POOLED)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_gives_the_same_result(form, arrays):
    formed, before = list(map(form, arrays)), [array.copy() for array in arrays]
    for name, call in CALLS.items():
        expected = call(*arrays)
        for _ in range(2):  # a repeated call takes a shortcut
            result = call(*formed)
            assert type(result) is np.ndarray and result.dtype == expected.dtype, name
            np.testing.assert_allclose(result, expected, 1e-14, err_msg=name)
    np.testing.assert_equal(list(arrays), before)


def test_every_memory_order_gives_the_same_result(arrays):
    for order, call in itertools.product(itertools.permutations(range(4)), CALLS.values()):
        moved = [array.transpose(order).copy().transpose(np.argsort(order)) for array in arrays]
        np.testing.assert_allclose(call(*moved), call(*arrays), 1e-14)


def test_broadcast_arrays(arrays):
    views = [np.broadcast_to(array[:1, :1], array.shape) for array in arrays]
    for call in CALLS.values():
        np.testing.assert_allclose(call(*views), call(*map(np.ascontiguousarray, views)), 1e-14)


def test_memory_maps(arrays, tmp_path):
    maps = []
    for number, array in enumerate(arrays):
        np.save(tmp_path / f"{number}.npy", array)
        maps.append(np.load(tmp_path / f"{number}.npy", mmap_mode="r"))
    for call in CALLS.values():
        np.testing.assert_array_equal(call(*maps), call(*arrays), strict=True)


def test_an_empty_batch_gives_an_empty_result(arrays):
    x, grad, indices = (array[:0] for array in arrays)
    for name in ("max", "indices", "checked sum", "adaptive", "fractional"):
        assert CALLS[name](x, grad, indices).shape == (0, 3, 4, 3)
    assert fp.max_pool_grad(x, grad, 3, 2).shape == x.shape
    assert fp.avg_pool_grad(x.shape, grad, 3, 2).shape == x.shape
    assert fp.max_unpool(grad, indices, x.shape).shape == x.shape


def test_an_empty_axis_with_padding_gives_empty_windows():
    assert fp.max_pool(np.ones((0, 3)), 3, 1, (2, 0)).tolist() == [[-np.inf]] * 2
    assert fp.avg_pool(np.ones((3, 0)), 3, 1, (0, 2)).tolist() == [[0, 0]]


@pytest.mark.parametrize("form", [np.asfortranarray, read_only, unaligned])
def test_a_contiguous_array_is_not_copied(form, rng):
    plain = rng.random((1000, 1000), np.float32)
    x = form(plain)
    np.testing.assert_array_equal(fp.max_pool(x, 2), plain.reshape(500, 2, 500, 2).max((1, 3)))
    tracemalloc.start()
    try:
        result = fp.max_pool(x, 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < result.nbytes + x.nbytes / 10
    assert result.flags.f_contiguous == x.flags.f_contiguous


def test_a_lazy_data_array_is_never_computed_silently(arrays):
    def unreadable(block):
        raise AssertionError("computed")

    x, grad, _ = arrays
    lazy = xr.DataArray(da.from_array(x).map_blocks(unreadable, meta=x[:0]))
    with pytest.raises(TypeError, match="Dask"):
        fp.max_pool_grad(lazy, grad, 3, 2)
    result = fp.max_pool(lazy, 3, 2)
    assert isinstance(result, da.Array) and result.shape == POOLED


def test_an_array_like_option_is_read_on_every_call():
    class Tensor:  # hashed by identity, as PyTorch's are
        shape, value = (), 1.0

        def __array__(self, dtype=None, copy=None):
            return np.array(self.value)

    p = Tensor()
    assert fp.lp_pool([3.0, 4.0, 0.0], p, 3).tolist() == [7]
    p.value = 2.0
    assert fp.lp_pool([3.0, 4.0, 0.0], p, 3).tolist() == [5]


def test_repeated_calls_keep_the_memory_orders_of_one_shape_apart(rng):
    x = rng.random((2, 6, 8, 4), np.float32)
    expected = x.reshape(2, 3, 2, 4, 2, 4).max(axis=(2, 4))
    planar = np.ascontiguousarray(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)
    forms = [x, planar, np.asfortranarray(x), x.repeat(2, 2)[:, :, ::2], x.astype(">f4")]
    for form in forms * 3:
        np.testing.assert_array_equal(fp.max_pool(form, 2), expected, strict=True)


class Shape:
    """Like TensorFlow's, which is no `Sequence` and no array."""

    def __init__(self, *sizes):
        self.sizes = sizes

    def __len__(self):
        return len(self.sizes)

    def __getitem__(self, index):
        return self.sizes[index]


@pytest.mark.parametrize("form", [Shape, lambda *sizes: (ctypes.c_int * len(sizes))(*sizes)])
def test_any_sequence_of_integers_is_a_size(form, arrays):
    x, grad, _ = arrays
    pairs = [
        (
            fp.max_pool(x, form(3, 2), form(2, 1), form(1, 0)),
            fp.max_pool(x, (3, 2), (2, 1), (1, 0)),
        ),
        (fp.adaptive_avg_pool(x, form(3, 4)), fp.adaptive_avg_pool(x, (3, 4))),
        (fp.avg_pool_grad(form(*SHAPE), grad, 3, 2), fp.avg_pool_grad(SHAPE, grad, 3, 2)),
        (fp.compat.tf.nn.max_pool2d(x, form(3, 3), 2, "VALID"), fp.max_pool(x, 3, 2)),
        (fp.compat.torch.max_pool2d(x, form(3, 1)), fp.compat.torch.max_pool2d(x, (3, 1))),
        (
            fp.fractional_max_pool(x, sequences=[form(*cells) for cells in CELLS])[0],
            fp.fractional_max_pool(x, sequences=CELLS)[0],
        ),
    ]
    for result, expected in pairs:
        np.testing.assert_array_equal(result, expected, strict=True)
    with pytest.raises(TypeError, match="ksize must hold integers, got None"):
        fp.max_pool(x, Shape(2, None))


@pytest.mark.parametrize("kind", [float, np.float32, np.float64])
def test_the_sign_of_an_earlier_nodata_leaves_no_trace(kind):
    for nodata in [0.0, -0.0] * 3:
        result = fp.avg_pool([0.0, 0.0, 1, 3], 2, nodata=kind(nodata))
        assert np.signbit(result).tolist() == [np.signbit(nodata), False]


def test_the_metadata_of_an_earlier_dtype_leaves_no_trace():
    fp.max_pool(np.ones(7, np.dtype("f8", metadata={"enum": 1})), 7, 5)
    assert fp.max_pool(np.ones(7), 7, 5).dtype.metadata is None


def test_an_integer_like_option_is_read_on_every_call():
    class Counter:
        value = 1

        def __index__(self):
            return self.value

    divisor = Counter()
    for divisor.value in 1, 2:
        assert fp.avg_pool([4.0, 4.0], 2, divisor=divisor).tolist() == [8 / divisor.value]
