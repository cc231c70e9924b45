"""What is too large is refused at once, and what merely looks large is cheap."""

import contextlib
import tracemalloc

import dask.array as da
import numpy as np
import pytest

import fracpool as fp
from fracpool.kernels.switches import switched

MOST = 2**31 - 1
X = np.arange(12.0).reshape(3, 4)


@contextlib.contextmanager
def allocating_at_most(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] <= size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["ksize", "strides", "dilation", "padding"])
@pytest.mark.parametrize("value", [2**31, (1, 2**31), np.uint64(2**63), 10**100])
def test_window_arguments_stop_below_2_to_the_31(name, value):
    with pytest.raises(ValueError, match=rf"{name} must be below 2\*\*31"):
        fp.max_pool(X, **{"ksize": 3, name: value})


@pytest.mark.parametrize(
    "call",
    [
        lambda: fp.max_pool(X, 3, 1, MOST),
        lambda: fp.max_pool(X, 3, 1, 10**6, return_indices=True),
        lambda: fp.sum_pool(X, 3, 1, 10**6, dtype="int8"),
        lambda: fp.avg_pool(np.broadcast_to(1.0, (10**7, 10**7)), 10**7),
        lambda: fp.adaptive_avg_pool(X, 10**7),
        lambda: fp.adaptive_avg_pool_grad((10**8, 10**8), X),
        lambda: fp.avg_pool_grad((MOST, MOST), [[1.0]], MOST),
        lambda: fp.fractional_avg_pool_grad((2**60, 2**60), [[1.0]], [0, 1], [0, 1]),
        lambda: fp.max_unpool([1.0], [0], (2**60,)),
        lambda: fp.pooling_sequences((2**40,) * 60, MOST),
    ],
)
def test_what_cannot_fit_is_refused_before_any_table_is_built(call):
    fp.fractional_avg_pool_grad((1, 1), [[1.0]], [0, 1], [0, 1])  # compiles the check of sequences
    with allocating_at_most(1 << 20), pytest.raises(ValueError, match="cannot fit in memory"):
        call()


def test_a_result_larger_than_memory_can_go_to_out(tmp_path):
    x = np.arange(4096.0)
    out = np.memmap(tmp_path / "out", x.dtype, "w+", shape=4095)
    with switched(memory=1 << 12):
        with pytest.raises(ValueError, match="cannot fit in memory"):
            fp.max_pool(x, 2, 1)
        fp.max_pool(x, 2, 1, out=out)
    np.testing.assert_array_equal(out, x[1:])


def test_a_tall_output_needs_no_table_as_large_as_itself():
    x = np.ones((1, 3), np.uint8)
    fp.max_pool(x, (1, 3), 1, (2**20, 0))  # compiles
    with allocating_at_most(2**24 + (1 << 24)):
        result = fp.max_pool(x, (1, 3), 1, (2**23, 0))
    assert result.shape == (2**24 + 1, 1) and result.sum() == result[2**23, 0] == 1


@pytest.mark.parametrize("shape", [(3, 4), (70, 90)])
def test_a_huge_window_on_a_small_input_costs_what_the_input_costs(shape):
    x = np.arange(float(np.prod(shape))).reshape(shape)
    for pool, expected in [
        (lambda: fp.max_pool(x, MOST, 1, "SAME"), x.max()),
        (lambda: fp.avg_pool(x, MOST, 1, "SAME"), x.mean()),
        (lambda: fp.avg_pool(x, MOST, 1, "SAME", divisor="INCLUDE_PADDING"), x.sum() / MOST**2),
        (lambda: fp.avg_pool_grad(shape, x, MOST, 1, "SAME"), x.mean()),
        (lambda: fp.max_pool(x, 3, 1, "SAME", dilation=MOST), x),
        (lambda: fp.avg_pool(x, 3, 1, "SAME", dilation=MOST), x),
        (lambda: fp.max_pool(x, MOST, convention="FULL"), x.max()),
        (lambda: fp.max_pool(x, 3, MOST), x[2, 2]),
    ]:
        np.testing.assert_allclose(pool(), expected, 1e-12)
        with switched(), allocating_at_most(4 << 20):  # which forgets the plan, but not its kernels
            pool()


@pytest.mark.parametrize("ksize", [2, 4])
def test_taps_far_out_in_the_padding_need_no_scratch(ksize):
    x, window = np.ones((150, 150), np.float32), (ksize, 1, "SAME")
    for pool, expected in (fp.max_pool, -np.inf), (fp.avg_pool, 0):
        assert (pool(x, *window, dilation=MOST) == expected).all()
        with switched(), allocating_at_most(4 << 20):
            pool(x, *window, dilation=MOST)


def test_a_huge_dilation_costs_the_gradient_nothing():
    np.testing.assert_array_equal(fp.avg_pool_grad(X.shape, X, 3, 1, "SAME", dilation=MOST), X)


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: fp.max_pool(x, 2),
        lambda x: fp.max_pool(x, 2, return_indices=True),
        lambda x: fp.avg_pool(x, 3, 1, "SAME"),
        lambda x: fp.avg_pool(x, 100),
        lambda x: fp.avg_pool_grad(2 * x.size, x, 2),
        lambda x: fp.max_pool(x.reshape(1, -1, 16), 3, 1, data_format="NWC"),
    ],
)
def test_a_long_signal_needs_no_table_as_large_as_itself(pool):
    x = np.ones(1 << 23, np.float32)
    result = pool(x[: -(1 << 12)])  # compiles
    size = sum(part.nbytes for part in result) if isinstance(result, tuple) else result.nbytes
    with allocating_at_most(size + x.nbytes // 4):
        pool(x)


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: fp.avg_pool(x, 400_001, 1, "SAME"),
        lambda x: fp.avg_pool_grad(x.shape, x, 400_001, 1, "SAME"),
        lambda x: fp.avg_pool(x.reshape(-1, 2), 400_001, 3, "SAME", axis=0),
        lambda x: fp.std_pool(x, 400_001, 1, "SAME"),
    ],
)
def test_a_huge_moving_window_needs_no_scratch_as_large_as_itself(pool):
    x = np.ones(4_000_000, np.float32)
    size = pool(x).nbytes
    with switched(), allocating_at_most(size + (1 << 20)):
        pool(x)


@pytest.mark.parametrize("nodata", [None, 5])
def test_one_window_of_huge_integers_is_summed_where_it_lies(nodata):
    x = np.tile([2**62 + 7, -(2**62)], 1 << 20)
    for pool, expected in (fp.sum_pool, 7 << 20), (fp.avg_pool, 4):
        assert pool(x, x.size, dtype="i8", nodata=nodata).tolist() == [expected]
        with allocating_at_most(1 << 20):
            pool(x, x.size, dtype="i8", nodata=nodata)


@pytest.mark.parametrize("kind", [np.asarray, da.from_array])
@pytest.mark.parametrize(
    "window",
    [
        {"ksize": 10**8},
        {"ksize": (1, 10**8)},
        {"ksize": 10**4},
        {"dilation": 10**9},
        {"padding": 10**9, "strides": 10**9},
    ],
)
def test_a_boundary_does_not_fill_without_end(kind, window):
    x, window = kind(np.ones((10, 10))), {"ksize": 3, "strides": 1, "padding": "SAME"} | window
    with (
        allocating_at_most(1 << 20),
        pytest.raises(ValueError, match="ksize, dilation and padding"),
    ):
        fp.avg_pool(x, **window, boundary="wrap")


def test_a_boundary_may_repeat_a_short_axis_many_times():
    x = np.ones((2, 600_000), np.uint8)
    assert fp.max_pool(x, (41, 3), 1, "SAME", boundary="wrap").shape == x.shape


SECOND_TRIES = {
    "signed zeros": lambda x, **options: fp.max_pool(x, 3, 1, 1, **options),
    "narrow sums": lambda x, **options: fp.sum_pool(x, 3, 1, 1, dtype="int16", **options),
    "narrow means": lambda x, **options: fp.avg_pool(x, 5, 2, 2, dtype="int8", **options),
}


@pytest.mark.parametrize("pool", SECOND_TRIES.values(), ids=SECOND_TRIES)
def test_a_job_that_needs_temporaries_keeps_them_small(pool):
    x = np.full((2000, 1000), -0.0, np.float32)
    with switched(shrink=6), allocating_at_most(pool(x).nbytes + x.nbytes // 8):
        pool(x)


@pytest.mark.parametrize("pool", SECOND_TRIES.values(), ids=SECOND_TRIES)
@pytest.mark.parametrize("shrink", [64, 13], ids=["bands", "planes"])
@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, lambda x: np.ma.masked_less(x, -1)]
)
def test_slabs_give_the_result_of_the_whole(pool, shrink, form, rng):
    x = form(rng.choice(np.array([-9, -1, -1, -0.0, 0.0], np.float32), (2, 3, 31, 37)))
    whole = pool(x, data_format="NCHW")
    with switched(shrink=shrink):
        pieced = pool(x, data_format="NCHW")
    assert np.ma.filled(pieced, 5).tobytes() == np.ma.filled(whole, 5).tobytes()


def test_no_large_table_outlives_its_call():
    values = np.ones((1, 1, 1, 1 << 20), np.float32)
    indices = np.zeros(values.shape, np.int64)
    fp.max_unpool(values[..., :9], indices[..., :9], (1, 1, 1, 9))  # compiles
    tracemalloc.start()
    fp.max_unpool(values, indices, values.shape)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 1 << 20


def test_an_array_past_2_to_the_31_elements():
    x = np.zeros((2**15 + 32, 2**16), np.uint8)  # pages that are only read take no memory
    x[0, 0], x[2**15, 70], x[-1, -1] = 1, 2, 3
    result = fp.max_pool(x, 32)
    assert (result[0, 0], result[-1, 2], result[-1, -1], result.sum()) == (1, 2, 3, 6)
    values, indices = fp.max_pool(x, (1, 4), (x.shape[0] - 1, x.shape[1] - 4), return_indices=True)
    assert (values[1, 1], indices[1, 1]) == (3, x.size - 1)


@pytest.mark.parametrize("stride, dilation", [(1, 2), (2, 3), (4, 6)])
def test_huge_dilated_windows_are_pooled_by_phases(stride, dilation, rng):
    x, taps = rng.integers(0, 9, 150_001).astype(float), 20_001
    window = {"ksize": taps, "strides": stride, "padding": [(7, 50)], "dilation": dilation}
    assert "a phase at a time" in str(fp.explain(fp.sum_pool, x, **window))
    sums, padded = fp.sum_pool(x, **window), np.pad(x, (7, 50))
    for output in 0, 1, 2, 3, 999, len(sums) - 2, len(sums) - 1:
        assert sums[output] == padded[output * stride :: dilation][:taps].sum()
    grad = rng.integers(0, 9, sums.shape).astype(float)
    spread = fp.avg_pool_grad(x.shape, grad, divisor=1, **window)
    assert spread @ x == grad @ sums


@pytest.mark.parametrize(
    ("shape", "ksize", "strides"),
    [
        ((200_000, 3), (2, 2), (1, 1)),
        ((200_000, 8), (4, 4), (1, 1)),
        ((400_000, 4), (140_000, 2), (1, 2)),
    ],
)
def test_the_regions_of_a_tall_array_may_be_tall_too(shape, ksize, strides, rng):
    x = rng.integers(0, 9, shape).astype(float)
    assert "very many short rows" in str(fp.explain(fp.sum_pool, x, ksize, strides))
    totals, (h, w) = np.pad(x.cumsum(0).cumsum(1), (1, 0)), ksize
    expected = totals[h:, w:] - totals[h:, :-w] - totals[:-h, w:] + totals[:-h, :-w]
    np.testing.assert_array_equal(fp.sum_pool(x, ksize, strides), expected[:, :: strides[1]])
