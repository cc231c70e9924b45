"""The kernel that sends values to indices, with its arrays against inaccessible pages."""

import numpy as np
import pytest
from guarded import guarded

import fracpool as fp
from fracpool._plan import scatter as scatter_plan
from fracpool._run import scatter, threads


@pytest.fixture(autouse=True)
def always_parallel(monkeypatch):
    monkeypatch.setattr(threads, "BYTES_PER_WORKER", 64)


@pytest.mark.parametrize(
    ("index_dtype", "narrow_offsets"), [("int32", 2**31), ("int64", 2**31), ("int64", 0)]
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
def test_scatter(
    planes, sources, targets, channels, index_dtype, narrow_offsets, order, rng, monkeypatch
):
    monkeypatch.setattr(scatter_plan, "NARROW_OFFSETS", narrow_offsets)
    monkeypatch.setattr(scatter, "threads_at_hand", lambda: 4)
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
        job = scatter_plan.Sending(grad.shape, out.shape, range(1, 2), "float32", index_dtype, True)
        sender = scatter.Sender(job)
        assert sender.send(guarded(grad, end), guarded(indices, end), out)
        np.testing.assert_array_equal(out, expected[:, :-1])
        assert sender.shares_planes or order != "pooled"


def test_bands_of_a_plane_add_in_the_order_of_one_thread(rng, monkeypatch):
    x = rng.standard_normal((1, 70, 23, 5), "float32")
    grad, indices = fp.max_pool(x, 3, 1, 1, return_indices=True)
    grad *= rng.standard_normal(grad.shape, "float32")
    results = []
    for count in (1, 2, 7):
        monkeypatch.setattr(scatter, "threads_at_hand", lambda count=count: count)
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
