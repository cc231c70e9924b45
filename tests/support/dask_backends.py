"""A program that pools the arrays of the library that it is given by name."""

import importlib
import sys

import dask
import dask.array.core
import numpy as np
import pytest

import fracpool as fp

library, rng = importlib.import_module(sys.argv[1]), np.random.default_rng(0)
assert library.Array is not dask.array.core.Array
dask.config.set(scheduler="sync")


def check(pool, x, chunks):
    lazy, expected = pool(library.from_array(x, chunks, asarray=False)), pool(x)
    assert type(lazy) is library.Array
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert lazy.compute().tolist() == expected.tolist()
    return lazy, expected


POOLS = [
    lambda x: fp.max_pool(x, 2),
    lambda x: fp.max_pool(x, 3, 1, "SAME"),
    lambda x: fp.max_pool(x, 2, 5, 6),
    lambda x: fp.adaptive_max_pool(x, (1, 20)),
    lambda x: fp.fractional_max_pool(x, 1.5, overlapping=True, seed=1)[0],
    lambda x: fp.max_pool(fp.max_pool(x + x, 3, 2), 2, 1),
]
x = rng.integers(0, 99, (11, 13)).astype("float32")
for pool in POOLS:
    for chunks in -1, 4, ((1, 0, 7, 3), (6, 1, 6)):
        lazy, expected = check(pool, x, chunks)
        # Optimizers move these through the pooling.
        assert lazy[:, 1:].compute().tolist() == expected[:, 1:].tolist()
        assert lazy[0, -1].compute() == expected[0, -1]
        assert (lazy.rechunk(2) + 1).compute().tolist() == (expected + 1).tolist()
lazy, expected = check(POOLS[0], np.ma.masked_equal(np.sign(x // 20), 1), 3)
assert lazy.map_blocks(np.ma.filled, meta=x[:0, :0]).compute().max() == 1
check(lambda x: fp.max_pool(x, 3, 1, data_format="NW"), x[:0], 4)
check(lambda x: fp.max_pool(x, 3, 1, 2), x[:0], 4)

source = library.from_array(x, 4)
results = [fp.max_pool(source, 2), fp.min_pool(source, 2), fp.max_pool(source, 2, nodata=98)]
assert len({result.name for result in results}) == 3
assert fp.max_pool(source, 2).name == results[0].name

computed = []


def record(block):
    computed.append(block.size)
    return block


sliding = fp.max_pool(library.arange(100.0, chunks=10).map_blocks(record, meta=np.empty(0)), 3, 1)
assert not any(computed)
assert sliding[52:55].compute().tolist() == [54, 55, 56]
assert 0 < sum(computed) <= 20
with pytest.raises(TypeError, match="only forward pooling"):
    fp.max_pool_grad(source, x, 1)
