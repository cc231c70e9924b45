"""The kernel that sends values to indices, with its arrays against inaccessible pages."""

import numpy as np
import pytest
from guarded import guarded
from planned import first_launch

import fracpool as fp
from fracpool._model.strides import Strided
from fracpool._plan.scatter import Scattering, Sending
from fracpool.kernels.switches import switched


@pytest.fixture(autouse=True)
def always_parallel():
    with switched(shrink=16):
        yield


@pytest.mark.parametrize(
    ("index_dtype", "shrink"),
    [("int32", 16), ("int64", 16), ("int64", 256)],  # the last has wide offsets
)
@pytest.mark.parametrize(
    ("planes", "sources", "targets", "channels"),
    [
        (70, 5, 9, 1),
        (9, 7, 11, 3),
        (2, 3001, 9000, 1),
        (3, 400, 700, 21),
        (1, 300, 500, 53),
        (301, 7, 5, 1),
        (2, 0, 5, 2),
    ],
    ids=[
        "tiny planes",
        "tiny pixels",
        "long plane",
        "odd channels",
        "one shared plane",
        "a short last group",
        "no sources",
    ],
)
@pytest.mark.parametrize("order", ["pooled", "rising", "shuffled"])
def test_scatter(planes, sources, targets, channels, index_dtype, shrink, order, rng):
    grad = rng.integers(-20, 21, (planes, sources, channels)).astype("float32")
    indices = rng.integers(-1, targets, grad.shape).astype(index_dtype)
    if order == "pooled":  # each within a source's worth of its own place
        near = np.arange(sources)[:, None] + rng.uniform(-0.9, 1.9, grad.shape)
        indices = (near * targets / max(sources, 1)).clip(0, targets - 1).astype(index_dtype)
    indices = np.sort(indices, axis=1) if order == "rising" else indices
    expected = np.zeros((planes, targets + 1, channels), grad.dtype)
    np.add.at(expected, (np.arange(planes)[:, None, None], indices, np.arange(channels)), grad)
    for end in (False, True):
        out = guarded(np.full((planes, targets, channels), 77, grad.dtype), end)
        arrays = guarded(grad, end), guarded(indices, end)
        with switched(shrink=shrink, threads=4):
            fp.max_pool_grad_from_indices(out.shape, *arrays, data_format="NWC", out=out)
        np.testing.assert_array_equal(out, expected[:, :-1])


@pytest.mark.parametrize("k", [3, 13])
def test_indices_from_pooling_let_threads_share_a_plane(k, rng):
    x = rng.standard_normal((1, 70, 23, 5), "float32")
    grad, indices = fp.max_pool(x, k, 1, k // 2, return_indices=True)
    arrays = grad, indices, np.empty_like(x)
    layouts = tuple(Strided(a.shape, a.strides, a.itemsize) for a in arrays)
    launch = Scattering(Sending("float32", "int64", adds=True), layouts, range(1, 3), threads=4)
    launch.run((), *map(id, arrays), 0)
    assert launch._start(*map(id, arrays), 0) == 0
    with switched(threads=4):  # shuffled ones are sent again by one thread, but just this once
        fp.max_pool_grad_from_indices(x.shape, grad, rng.permuted(indices, axis=1))
        assert first_launch(fp.max_pool_grad_from_indices, x.shape, grad, indices).tiles == 4


def test_bands_of_a_plane_add_in_the_order_of_one_thread(rng):
    x = rng.standard_normal((1, 70, 23, 5), "float32")
    grad, indices = fp.max_pool(x, 3, 1, 1, return_indices=True)
    grad *= rng.standard_normal(grad.shape, "float32")
    results = []
    for count in (1, 2, 7):
        with switched(threads=count):
            results.append(fp.max_pool_grad_from_indices(x.shape, grad, indices).tobytes())
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("bad", [-2, 100, 2**32 - 1, 2**32 + 1, -(2**63), 2**63 - 1])
@pytest.mark.parametrize("place", [0, 20, 49])
def test_scatter_refuses_a_position_in_a_group_or_a_tail(bad, place):
    indices = np.arange(50)
    indices[place] = bad
    with pytest.raises(ValueError, match="indices"):
        fp.max_pool_grad_from_indices((100,), np.ones(50, "float32"), indices)


def test_a_mask_hides_only_the_indices_under_it():
    indices = np.array([2**64 - 1, 1], "uint64")
    assert fp.max_unpool([5, 7], np.ma.array(indices, mask=[1, 0]), (3,)).tolist() == [0, 7, 0]
    with pytest.raises(ValueError, match="indices holds"):
        fp.max_unpool([5, 7], np.ma.array(indices, mask=[0, 0]), (3,))


@pytest.mark.filterwarnings("error")
def test_half_gradients_overflow_without_a_warning():
    grad = np.full(2, 6e4, "float16")
    assert fp.max_pool_grad_from_indices((2,), grad, [0, 0]).tolist() == [np.inf, 0]
    assert fp.max_pool_grad([0.0, 1.0, 0.0], grad, 2, 1).tolist() == [0, np.inf, 0]


INTEGER_GRADIENTS = {
    "max": lambda g, **o: fp.max_pool_grad([1, 9, 2], g, 2, 1, **o),
    "indices": lambda g, **o: fp.max_pool_grad_from_indices((3,), g, [1, 1], **o),
    "cells": lambda g, **o: fp.fractional_max_pool_grad(
        [1, 9, 2], g, [0, 1, 3], overlapping=True, **o
    ),
}


@pytest.mark.parametrize("gradient", INTEGER_GRADIENTS.values(), ids=INTEGER_GRADIENTS)
@pytest.mark.parametrize(
    ("dtype", "end"), [("int64", 2**63 - 1), ("int64", -(2**63)), ("uint64", 2**64 - 1)]
)
def test_an_integer_gradient_reaches_the_end_of_its_dtype_and_never_wraps(gradient, dtype, end):
    half, out = end // 2, np.full(3, 7, dtype)
    assert gradient(np.array([half, end - half], dtype)).tolist() == [0, end, 0]
    for second in end - half + (1 if end > 0 else -1), end:
        with pytest.raises(ValueError, match=f"grad adds up to more than {dtype}"):
            gradient(np.array([half, second], dtype), out=out)
    assert out.tolist() == [7] * 3


def test_integer_gradients_may_cancel():
    grad = np.array([2**63 - 1, 2**63 - 1, 1 - 2**63, -5])
    assert fp.max_pool_grad_from_indices((1,), grad, [0] * 4).tolist() == [2**63 - 6]
