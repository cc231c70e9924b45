import itertools
import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.core import get_dependencies
from planned import first_launch

import fracpool as fp


def random_chunks(rng, shape):
    """Uneven chunks, some of them empty."""
    cuts = (np.sort(rng.integers(0, size + 1, rng.integers(0, 6))) for size in shape)
    return tuple(
        tuple(np.diff([0, *inner, size]).tolist()) for inner, size in zip(cuts, shape, strict=True)
    )


def random_window(rng, ndim):
    """Options that fit any size from 9 up. Some windows lie wholly in the padding."""
    options = {
        "ksize": rng.integers(1, 6, ndim).tolist(),
        "strides": rng.integers(1, 7, ndim).tolist(),
        "dilation": rng.integers(1, 3, ndim).tolist(),
        "padding": ["VALID", "SAME", rng.integers(0, 9, (ndim, 2)).tolist()][rng.integers(3)],
    }
    return options | [{}, {"ceil_mode": True}, {"convention": "FULL"}][rng.integers(3)]


def assert_same(lazy, expected, rtol=0):
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    blocks = dask.compute(*lazy.to_delayed().ravel(), scheduler="sync")
    for index, block in zip(np.ndindex(lazy.numblocks), blocks, strict=True):
        ends = [np.cumsum([0, *c])[i : i + 2] for c, i in zip(lazy.chunks, index, strict=True)]
        wanted = expected[tuple(slice(*pair) for pair in ends)]
        assert (type(block), block.shape, block.dtype) == (type(wanted), wanted.shape, wanted.dtype)
        np.testing.assert_array_equal(np.ma.getmaskarray(block), np.ma.getmaskarray(wanted))
        if rtol:
            np.testing.assert_allclose(np.ma.filled(block, 0), np.ma.filled(wanted, 0), rtol)
        else:
            np.testing.assert_array_equal(np.ma.filled(block, 0), np.ma.filled(wanted, 0))


def chunked(x, chunks):
    return da.from_array(x, chunks, asarray=False)


def reads(lazy):
    """The input chunks of each task."""
    graph = dict(lazy.dask)
    return [get_dependencies(graph, key) for key in lazy.dask.layers[lazy.name]]


CASES = {
    "max": (fp.max_pool, "float32", {}),
    "min": (fp.min_pool, "int16", {}),
    "sum": (fp.sum_pool, "int16", {}),
    "mean": (fp.avg_pool, "float32", {}),
    "kernel divisor": (fp.avg_pool, "float32", {"divisor": "INCLUDE_PADDING"}),
    "given divisor": (fp.avg_pool, "float32", {"divisor": 7}),
    "rounded mean": (fp.avg_pool, "uint16", {"dtype": "uint16"}),
    "checked mean": (fp.avg_pool, "int64", {"dtype": "int8", "divisor": "INCLUDE_PADDING"}),
    "skip_nan": (fp.avg_pool, "float32", {"skip_nan": True, "divisor": "INCLUDE_PADDING"}),
    "nodata": (fp.min_pool, "int16", {"nodata": 3}),
    "norm": (fp.lp_pool, "float32", {"p": 2}),
    "big-endian": (fp.max_pool, ">f4", {}),
}


@pytest.mark.parametrize("case", CASES)
def test_any_chunking_gives_the_result_in_memory(rng, case):
    pool, dtype, options = CASES[case]
    for _ in range(25):
        # Sums of small whole numbers are exact in any order, so even averages must be equal.
        x = rng.integers(0, 9, rng.integers(9, 20, 2)).astype(dtype)
        if x.dtype.kind == "f":
            x[rng.random(x.shape) < 0.03] = np.nan
        both = options | random_window(rng, 2)
        assert_same(pool(chunked(x, random_chunks(rng, x.shape)), **both), pool(x, **both))


@pytest.mark.parametrize("pool", [fp.max_pool, fp.avg_pool])
def test_masked_chunks(rng, pool):
    for _ in range(15):
        x = np.ma.masked_less(rng.integers(0, 9, (11, 14)).astype("float32"), 4)
        window = random_window(rng, 2)
        lazy = pool(chunked(x, random_chunks(rng, x.shape)), **window)
        assert isinstance(lazy._meta, np.ma.MaskedArray)
        assert_same(lazy, pool(x, **window))


@pytest.mark.parametrize(
    ("data_format", "shape", "ksize"),
    [
        ("W", (50,), 7),
        ("NHWC", (2, 9, 9, 3), 3),
        ("NHWC", (2, 6, 6, 8), (1, 2, 1, 3)),
        ("NHWC", (0, 9, 9, 3), 3),
        ("NCHW", (2, 3, 9, 9), 3),
        ("DHW", (9, 9, 9), 3),
    ],
)
def test_layouts_channel_windows_and_empty_batches(rng, data_format, shape, ksize):
    x = rng.random(shape, "float32")
    for _ in range(3):
        lazy = chunked(x, random_chunks(rng, shape))
        for pool, rtol in (fp.max_pool, 0), (fp.avg_pool, 4e-6):
            results = (pool(a, ksize, 2, "SAME", data_format=data_format) for a in (lazy, x))
            assert_same(*results, rtol)


@pytest.mark.parametrize("chunks", [(100, 128), (77, 131)])
def test_large_chunks_on_the_threaded_scheduler(rng, chunks):
    x = rng.integers(0, 2**16, (301, 385), "uint16")
    for window in (2,), (3, 2, 1):
        lazy = fp.avg_pool(chunked(x, chunks), *window, dtype="uint16")
        result = lazy.compute(scheduler="threads", num_workers=4)
        np.testing.assert_array_equal(result, fp.avg_pool(x, *window, dtype="uint16"))


@pytest.mark.parametrize("pool", [fp.adaptive_avg_pool, fp.adaptive_max_pool])
def test_adaptive_pooling_down_and_up(rng, pool):
    for _ in range(20):
        x = rng.integers(0, 9, rng.integers(1, 20, 2)).astype("float32")
        size = rng.integers(1, 30, 2)
        assert_same(pool(chunked(x, random_chunks(rng, x.shape)), size), pool(x, size))


@pytest.mark.parametrize("pool", [fp.fractional_avg_pool, fp.fractional_max_pool])
@pytest.mark.parametrize("overlapping", [False, True])
def test_fractional_sequences_are_drawn_once(rng, pool, overlapping):
    x = rng.integers(0, 9, (23, 31)).astype("float32")
    for options in {"pooling_ratio": 1.44}, {"sequences": [[2, 3, 9, 20], [0, 11, 12]]}:
        source = chunked(x, random_chunks(rng, x.shape))
        lazy, *sequences = pool(source, overlapping=overlapping, **options)
        for _ in range(2):
            assert_same(lazy, pool(x, sequences=sequences, overlapping=overlapping)[0])


def test_output_chunks_follow_the_input_chunks():
    x = da.zeros((30, 20), chunks=(10, (12, 8)))
    assert fp.max_pool(x, 3, 1, "SAME").chunks == x.chunks
    assert fp.max_pool(x, 3, 2, 1).chunks == fp.max_pool(x, 2).chunks == ((5, 5, 5), (6, 4))


def test_only_the_chunks_that_are_needed_are_computed():
    computed = []

    def record(block, block_id=None):
        computed.append(block_id[0])
        return block

    x = da.arange(100.0, chunks=10).map_blocks(record, meta=np.empty(0))
    sliding, skipping = fp.max_pool(x, 3, 1, "SAME"), fp.max_pool(x, 2, 40)
    assert computed == []
    assert sliding[52:55].compute().tolist() == [53, 54, 55]
    assert sorted(computed) == [4, 5, 6]
    computed.clear()
    assert skipping.compute().tolist() == [1, 41, 81]
    assert sorted(computed) == [0, 4, 8]


@pytest.mark.parametrize("ksize", [2, 3, 50, 999])
@pytest.mark.parametrize("stride", [1, 7])
def test_no_chunk_is_read_by_more_than_three_tasks_per_axis(ksize, stride):
    lazy = fp.max_pool(da.zeros(2000, chunks=1), ksize, stride, "SAME")
    assert np.bincount([key[1] for keys in reads(lazy) for key in keys]).max() <= 3


def test_a_hundred_thousand_chunks_make_as_many_tasks():
    lazy = fp.avg_pool(da.ones((4000, 2500), chunks=10, dtype="float32"), 3, 2, 1)
    assert len(lazy.dask.layers[lazy.name]) == lazy.npartitions == 100_000


def test_names_are_repeatable_and_tell_all_options_apart():
    def names():
        x = da.zeros((12, 12), chunks=6)
        options = [{}, {"strides": 1}, {"padding": 1}, {"dilation": 2}, {"skip_nan": True}]
        options += [{"nodata": 0}, {"nodata": 1}, {"dtype": "float32"}, {"divisor": 2}]
        options += [{"divisor": "INCLUDE_PADDING"}]
        results = [fp.avg_pool(x, 3, **each) for each in options]
        results += [pool(x, 3) for pool in (fp.max_pool, fp.min_pool, fp.sum_pool)]
        results += [fp.max_pool(other, 3) for other in (x + 1, x.rechunk(4))]
        results += [fp.lp_pool(x, p, 3) for p in (1, 2, np.inf)]
        results += [fp.fractional_max_pool(x, 1.5, seed=seed)[0] for seed in (1, 2)]
        results += [fp.fractional_max_pool(x, 1.5, seed=1, overlapping=True)[0]]
        return [result.name for result in results]

    assert names() == names()
    assert len(set(names())) == len(names())


@pytest.mark.parametrize("sequence", [None, np.arange(0, 121, 3)])
def test_tasks_can_be_pickled(sequence):
    x = da.ones(120, chunks=12, dtype="float32")
    lazy = (
        fp.max_pool(x, 3)
        if sequence is None
        else fp.fractional_max_pool(x, sequences=[sequence])[0]
    )
    for task in lazy.dask.layers[lazy.name].values():
        assert pickle.loads(pickle.dumps(task[0]))(np.ones(12, "float32")).tolist() == [1] * 4


@pytest.mark.parametrize("side", [1024, 1025])
def test_a_chunk_that_needs_no_halo_is_not_copied(side):
    x = np.zeros((side, side), "float32")
    lazy = fp.max_pool(da.from_array(x, -1), 8)
    lazy.compute(scheduler="sync")  # compiles
    tracemalloc.start()
    lazy.compute(scheduler="sync")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


def test_tasks_keep_to_their_own_thread():
    x = np.ones((1024, 1024), "float32")
    lazy, before = fp.max_pool(da.from_array(x, -1), 2), first_launch(fp.max_pool, x, 2).threads
    assert first_launch(lazy.compute, scheduler="sync").threads == 1
    assert first_launch(fp.max_pool, x, 2).threads == before


def test_errors_when_the_graph_is_built():
    x = da.arange(10.0, chunks=3)
    with pytest.raises(ValueError, match="return_indices does not work with a Dask array"):
        fp.max_pool(x, 2, return_indices=True)
    with pytest.raises(ValueError, match="out does not work with a Dask array"):
        fp.avg_pool(x, 2, out=np.empty(5))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        fp.max_pool(x[x > 2], 2)
    with pytest.raises(ValueError, match="does not fit"):
        fp.max_pool(x, 11)
    with pytest.raises(TypeError, match="complex"):
        fp.max_pool(x.astype(complex), 2)
    with pytest.raises(TypeError, match="only forward pooling"):
        fp.max_pool_grad(x, np.ones(5), 2)


def test_a_sum_that_does_not_fit_fails_when_computed():
    lazy = fp.sum_pool(da.full(9, 100, dtype="int16", chunks=2), 3, dtype="int8")
    with pytest.raises(ValueError, match="cannot hold the result 300"):
        lazy.compute()


def test_chunks_that_are_not_as_declared():
    def pooled(chunk, dtype):
        return fp.max_pool(da.from_delayed(dask.delayed(chunk), (6,), dtype), 3).compute()

    assert pooled(np.arange(6, dtype="int8"), "float32").tolist() == [2, 5]
    with pytest.raises(ValueError, match=r"shape \(4,\), but x.chunks gives it \(6,\)"):
        pooled(np.zeros(4, "float32"), "float32")
    with pytest.raises(TypeError, match=r"dtype float64, but x\.dtype is int16"):
        pooled(np.zeros(6), "int16")


def test_the_data_of_an_xarray(rng):
    x = rng.random((12, 15), "float32")
    labelled = xr.DataArray(x, dims=("y", "x")).chunk(5)
    assert_same(fp.max_pool(labelled.data, 3), fp.max_pool(x, 3))


@pytest.mark.hosts
def test_dask_is_not_imported_for_numpy_arrays():
    code = "import sys, fracpool; fracpool.max_pool([1, 2], 2); sys.exit('dask' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.hosts
def test_the_pyramid_example(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "pyramid.py"
    command = [sys.executable, script, tmp_path]
    run = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=300)
    assert "100% Completed" in run.stdout
    levels = [da.from_zarr(str(tmp_path / f"{n}.zarr")).compute() for n in range(4)]
    assert (levels[3].shape, levels[3].dtype) == ((16, 64, 64), np.uint16)
    for below, level in itertools.pairwise(levels):
        d, h, w = level.shape
        np.testing.assert_array_equal(
            level, np.rint(below.reshape(d, 2, h, 2, w, 2).mean((1, 3, 5)))
        )


@pytest.mark.hosts
def test_the_pyramid_example_takes_labels(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "pyramid.py"
    options = ["--labels", "--factor", "3", "--levels", "1", "--shape", "4", "7", "8"]
    subprocess.run([sys.executable, script, tmp_path, *options], check=True, timeout=300)
    below, level = (da.from_zarr(str(tmp_path / f"{n}.zarr")).compute() for n in range(2))
    assert level.shape == (2, 3, 3)
    for index in np.ndindex(level.shape):
        block = below[tuple(slice(3 * at, 3 * at + 3) for at in index)]
        so_far = np.cumsum(block.reshape(-1, 1) == np.arange(4), 0)
        assert level[index] == block.flat[so_far.max(1).argmax()]


def test_an_adaptive_output_may_be_larger_than_memory():
    x = da.zeros((10**6, 10**6), chunks=10**5)
    assert fp.adaptive_avg_pool(x, 500_000).shape == (500_000, 500_000)


@pytest.mark.hosts
@pytest.mark.parametrize("library", ["dask.array", "dask_array"])
def test_arrays_that_are_expressions(library):
    planning = {"DASK_ARRAY__QUERY_PLANNING": str(library == "dask.array")}
    command = [sys.executable, Path(__file__).parents[1] / "support" / "dask_backends.py", library]
    subprocess.run(command, check=True, env=os.environ | planning, timeout=300)
