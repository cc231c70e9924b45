"""Kernels ignore the floating-point mode of their host, and leave it as it was."""

import platform
import sys

import pytest
from programs import each_layer, run

pytestmark = [
    pytest.mark.hosts,
    pytest.mark.skipif(
        sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"),
        reason="the layout of fenv_t is known only there",
    ),
]
MODES = """
    import contextlib, ctypes, platform
    import numpy as np
    import fracpool as fp

    libm, is_arm = ctypes.CDLL("libm.so.6"), platform.machine() == "aarch64"
    # Bits of FPCR or MXCSR to flip, and the word of fenv_t that holds it.
    FLUSH, UPWARD, TRAPS = (1 << 24, 1 << 22, 0) if is_arm else (0x8040, 0x4000, 0x780)
    WORD, FLAGS = (0, 0) if is_arm else (7, 0x3F)

    def environment():
        libm.fegetenv(words := (ctypes.c_uint32 * 8)())
        return words

    @contextlib.contextmanager
    def mode(bits):
        before, changed = environment(), environment()
        changed[WORD] ^= bits
        libm.fesetenv(changed)
        yield
        after = environment()
        libm.fesetenv(before)
        assert after[WORD] | FLAGS == changed[WORD] | FLAGS

    rng = np.random.default_rng(0)
    tiny = rng.integers(1, 1000, (1, 4, 512, 512), np.uint32).view(np.float32)
    maxima = tiny.reshape(1, 4, 256, 2, 256, 2).max(axis=(3, 5))
    fp.set_num_threads(3)
"""


@each_layer
def test_workers_that_were_born_flushing_to_zero_keep_subnormals(layer):
    program = """
        with mode(FLUSH):
            results = [fp.max_pool(tiny, 2, data_format="NCHW")]
        for _ in range(30):
            fp.set_num_threads(3)  # which ends any pause after a stall
            results.append(fp.max_pool(tiny, 2, data_format="NCHW"))
        print({result.tobytes() for result in results} == {maxima.tobytes()})
    """
    assert run(MODES, program, **layer) == "True"


def test_no_mode_changes_a_result_or_traps():
    program = """
        halves = rng.integers(1, 1000, tiny.shape, np.uint16).view(np.float16)
        plain = rng.random(tiny.shape, np.float32)
        infinite = np.where(plain < 0.5, -np.inf, np.inf).astype(np.float32)
        samples, nchw = np.full((1, 4, 2), 0.5), {"data_format": "NCHW"}
        calls = {
            "max": lambda: fp.max_pool(tiny, 2, **nchw),
            "halves": lambda: fp.max_pool(halves, 2, **nchw),
            "small": lambda: fp.max_pool(tiny[0, 0, 0], 2),
            "average": lambda: fp.avg_pool(plain, 3, **nchw),
            "scatter": lambda: fp.max_pool_grad(tiny, maxima, 2, **nchw),
            "infinities": lambda: fp.max_pool_grad(plain, infinite[..., 1:, 1:], 2, 1, **nchw),
            "planewise": lambda: fp.compat.torch.fractional_max_pool2d(
                tiny, 2, 256, _random_samples=samples
            ),
        }
        with mode(TRAPS):  # the first call of all, which probes the flags
            fp.max_pool(plain, 2, **nchw)
        for name, call in calls.items():
            expected = call().tobytes()
            for bits in (FLUSH, UPWARD, TRAPS):
                for threads in (1, 3):
                    fp.set_num_threads(threads)
                    with mode(bits):
                        result = call()
                    assert result.tobytes() == expected, (name, bits, threads)
    """
    # Compiling is left out of it: Python and LLVM do not expect traps.
    warm = program.replace("with mode(TRAPS):", "if True:").partition("        for name")[0]
    run(MODES, warm, NUMBA_NUM_THREADS=3)
    run(MODES, program, NUMBA_NUM_THREADS=3)
