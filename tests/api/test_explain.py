"""Seeing inside: `explain`, the log of compiles, and the developer's switch."""

import re

import numpy as np
import pytest
from planned import kernels_of
from programs import finish, run, start

import fracpool as fp
from fracpool.kernels.runtime.jit import kernel
from fracpool.kernels.runtime.launch import invoke
from fracpool.kernels.switches import switched

X = np.zeros((4, 64, 64, 32), np.float32)


def facts_of(function, *args, **kwargs):
    return dict(re.findall(r"(\w+): +(.*)", str(fp.explain(function, *args, **kwargs))))


def test_it_tells_kernels_tiles_threads_scratch_and_copies():
    wide = np.zeros((4, 32, 32, 128), np.float32)  # on any CPU
    facts = facts_of(fp.max_pool, wide, (5, 4), 1)
    assert facts["kernels"] == "quartet -> direct" and facts["copies"] == "none"
    assert int(facts["tiles"]) >= int(facts["threads"]) >= 1
    assert "0 bytes" not in facts["scratch"][:7] and "bytes per thread" in facts["scratch"]
    assert "copied a tile at a time" in facts_of(fp.max_pool, X[..., ::-1], 2)["copies"]
    assert (
        "copied out of scratch"
        in facts_of(fp.max_pool, X, 2, out=X[:, ::2, ::2].copy()[::-1])["copies"]
    )


def test_it_follows_gradients_facades_and_work_outside_the_kernels():
    grad = np.zeros((4, 32, 32, 32), np.float16)
    text = str(fp.explain(fp.max_pool_grad, X, grad, 2))
    assert all(part in text for part in ("argmax_direct", "scatter", "grad is copied whole"))
    assert kernels_of(fp.compat.onnx.GlobalAveragePool, X) == "horizontal"
    assert kernels_of(fp.compat.torch.fractional_max_pool2d, X, 2, 9) == "planewise_rows"
    assert kernels_of(fp.fractional_avg_pool, X, 1.5) == "direct"
    assert "too narrow" in str(fp.explain(fp.sum_pool, X, 2, dtype="int8"))
    assert str(fp.explain(fp.max_pool, X[:0], 2)) == "no kernel runs"


def test_it_writes_nothing_and_leaves_calls_as_they_were():
    x, out = np.ones((8, 8)), np.full((4, 4), 7.0)
    for _ in range(2):
        out[...] = 7
        fp.explain(fp.max_pool, x, 2, out=out)
        fp.explain(fp.max_pool_grad_from_indices, (4, 4), x, np.ones((8, 8), int), out=out[::-1])
        fp.explain(fp.max_pool_grad, x[:4, :4], x[:2, :2], 2, out=out.astype(">f8"))
        assert (out == 7).all()
        assert (fp.max_pool(x, 2, out=out) == 1).all()


@pytest.mark.parametrize("size", [8, 400])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, out: fp.max_pool(x, 3, 1, 1, out=out),
        lambda x, out: fp.median_pool(np.ma.masked_less(x, 0), 3, 1, 1, boundary="wrap", out=out),
        lambda x, out: fp.avg_pool(x, 3, 1, 1, boundary="mirror", out=out),
        lambda x, out: fp.max_pool_grad(x, x, 3, 1, 1, out=out),
        lambda x, out: fp.lp_pool_grad(x, x, 2, 3, 1, 1, out=out),
        lambda x, out: fp.avg_pool_grad(x.shape, x, 3, 1, 1, present=x > 0, out=out),
    ],
)
def test_it_leaves_the_values_and_the_mask_of_out_alone(call, size):
    mask = np.eye(size, dtype=bool)
    out = np.ma.MaskedArray(np.full(mask.shape, 7.0), mask.copy())
    fp.explain(call, np.ones(mask.shape), out)
    assert (out.data == 7).all() and (out.mask == mask).all()


def test_bad_arguments_are_refused_as_in_the_call():
    with pytest.raises(ValueError, match="ksize 99"):
        fp.explain(fp.max_pool, X, 99)
    with pytest.raises(TypeError, match="function must be"):
        fp.explain("max_pool", X, 2)
    assert fp.max_pool([1, 2], 2).tolist() == [2]


def test_a_compile_is_foretold_logged_and_dumped(tmp_path):
    program = """
        import logging, sys, numpy as np, fracpool as fp
        x = np.zeros((4, 64, 64, 32), np.float32)
        print(*(fp.explain(fp.max_pool, x, 2) for _ in range(2)), sep="\\n")
        logging.basicConfig(level=logging.INFO, stream=sys.stdout)
        fp.max_pool(x, 2)
        print(fp.explain(fp.max_pool, x, 2))
    """
    switch = f"family=permute,dump={tmp_path}"
    output = run(
        program, NUMBA_CACHE_DIR=tmp_path / "cache", FRACPOOL_DEV=switch, NUMBA_NUM_THREADS=1
    )
    assert output.count("compile: needed, for permute") == 2 and output.endswith("not needed")
    assert "INFO:fracpool:compiled fracpool_permute_" in output
    for suffix in ("ll", "s"):
        (dump,) = tmp_path.glob(f"fracpool_permute_*.{suffix}")
        assert dump.stem in dump.read_text()


@pytest.mark.parametrize("switch", ["famly=direct", "family=fold", "shrink=much"])
def test_a_misspelt_switch_is_refused(switch):
    program = "import fracpool as fp; fp.max_pool([1, 2], 2)"
    assert "FRACPOOL_DEV" in finish(start("-c", program, FRACPOOL_DEV=switch), status=1)


def test_variants_that_are_spelt_alike_run_their_own_code():
    @kernel
    def add(amount):
        return lambda number: number + amount

    @kernel
    def multiply(amount):
        return lambda number: number * amount

    codes = add(3), add(-3), multiply(3), multiply(-3)
    assert [invoke()(code.address, 5, 0, 0, 0, 0) for code in codes] == [8, 2, 15, -15]


def test_it_counts_regions_checks_cells_and_spares_a_huge_out():
    assert "the first of 8" in str(fp.explain(fp.sum_pool, np.empty(2**22, "i1"), 1, dtype="u1"))
    with pytest.raises(ValueError, match="min_count"):
        fp.explain(fp.fractional_max_pool, np.ones((9, 9), "u1"), 1.5, min_count=9)
    with switched(memory=1 << 10):
        assert kernels_of(fp.max_pool, X, 1, out=np.empty_like(X))
