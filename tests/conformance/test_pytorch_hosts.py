"""PyTorch's thread count and float mode, each in a process of its own."""

import os

import pytest
from programs import POOLING, WATCHING, run

pytestmark = pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="one CPU leaves nothing to limit")
TENSOR = """
    from fracpool._threads import system

    system.cpu_quota = lambda: 2
    tensor = torch.from_numpy(x)[None]

    def pool_tensor():
        assert np.array_equal(fp.compat.torch.max_pool2d(tensor, 2)[0], expected)
"""


@pytest.mark.parametrize("imports", [("import torch", POOLING), (POOLING, "import torch")])
def test_tensors_follow_pytorchs_count_on_any_thread(imports):
    program = """
        from concurrent.futures import ThreadPoolExecutor

        for count in (2, 1, 2):
            torch.set_num_threads(count)
            on_another = ThreadPoolExecutor().submit(threads_of, pool_tensor).result()
            print(threads_of(pool_tensor), on_another, torch.get_num_threads())
    """
    for variable in (None, 1):  # as torchrun sets it
        output = run(*imports, WATCHING, TENSOR, program, OMP_NUM_THREADS=variable)
        assert "".join(output.split()) == "222111222"


def test_pinning_by_pytorch_costs_no_threads():
    program = """
        import os

        torch.set_num_threads(2)
        print(len(os.sched_getaffinity(0)), threads_of(pool), threads_of(pool_tensor))
    """
    variables = {"OMP_PROC_BIND": "close", "NUMBA_THREADING_LAYER": "omp"}
    assert run("import torch", POOLING, WATCHING, TENSOR, program, **variables) == "1 2 2"


def test_maxima_are_elements_during_and_after_flush_denormal():
    program = """
        tiny = np.full((1024, 1024), 1e-40, np.float32)
        for flushes in (True, False):
            torch.set_flush_denormal(flushes)
            for _ in range(20):
                fp.set_num_threads(2)  # which ends any pause after a stall
                assert fp.max_pool(tiny, 2).tobytes() == tiny[:256].tobytes()
    """
    run("import torch", POOLING, program)
