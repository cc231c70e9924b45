"""``python -m fracpool check``."""

import pytest
from programs import finish, start

from fracpool.kernels.families.routes import BLOCK_KERNELS, family_names

pytestmark = pytest.mark.hosts
CHECK = """
import runpy, sys
from fracpool import _selftest

{}
sys.argv[1:], sys.stdout = ["check"], sys.stderr
runpy.run_module("fracpool", run_name="__main__")
"""


def test_every_kernel_passes():
    lines = finish(start("-m", "fracpool", "check")).splitlines()
    passed = {line.partition(":")[0] for line in lines if line.endswith(" right")}
    others = "scatter", "planewise_rows", "gather_rows"
    assert passed >= {*others, *BLOCK_KERNELS, *family_names()}


def test_a_miscompiled_kernel_fails(tmp_path):
    fault = """
from fracpool.kernels.reduce.operations import Extreme
Extreme.beats = lambda self, new, old: new >= old  # the last of equals wins
_selftest.KERNELS[:] = ["argmax_direct"]
"""
    output = finish(start("-c", CHECK.format(fault), NUMBA_CACHE_DIR=tmp_path), status=1)
    assert "indices of float32 is WRONG" in output


def test_a_kernel_that_no_trial_reaches_fails():
    output = finish(start("-c", CHECK.format("_selftest.KERNELS[:] = ['new']")), status=1)
    assert "no trial reaches it" in output
