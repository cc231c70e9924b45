"""Whole programs that use PyTorch and fracpool, each in a process of its own."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import fracpool

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def python(tmp_path):
    # The package without the checkout, whose kernels/ would hide Hugging Face's of that name.
    (tmp_path / "fracpool").symlink_to(Path(fracpool.__file__).parent)

    def run(*args):
        done = subprocess.run(
            [sys.executable, *map(textwrap.dedent, args)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(tmp_path), "NUMBA_NUM_THREADS": "2"},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_a_loader_worker_may_be_the_first_to_import_us(python):
    program = """
        import sys
        import torch

        torch.set_num_threads(2)
        x = torch.rand(4, 40, 61, 75)
        expected = torch.nn.functional.max_pool2d(x, 3, 2, 1)  # starts OpenMP in the parent

        def pool(_):
            from fracpool.compat.torch import max_pool2d
            return max_pool2d(x, 3, 2, 1)

        loader = torch.utils.data.DataLoader(
            range(3), num_workers=1, collate_fn=pool, multiprocessing_context="fork", timeout=120
        )
        print([torch.equal(y, expected) for y in loader], "fracpool" in sys.modules)
    """
    assert python("-c", program).strip() == "[True, True, True] False"


def test_pytorchs_threads_and_generator_are_left_alone(python):
    program = """
        import sys
        import fracpool as fp
        import fracpool.compat.torch
        assert "torch" not in sys.modules

        import torch
        from fracpool._run import threads as _threads
        from fracpool.nn import FractionalAvgPool2d

        fp.set_num_threads(2)
        x = torch.rand(4, 40, 61, 75, requires_grad=True)
        state = torch.get_rng_state()
        for threads in (1, 3):
            torch.set_num_threads(threads)
            fp.compat.torch.max_pool2d(x, 3, 2, 1).sum().backward()
            fp.compat.torch.fractional_max_pool2d(x.detach().numpy(), 2, 40)
            FractionalAvgPool2d(1.5)(x)
            print(torch.get_num_threads(), torch.equal(state, torch.get_rng_state()))
        assert _threads._pool.driver is not None, "no call used threads"
    """
    assert python("-c", program).split() == ["1", "True", "3", "True"]


def test_the_first_call_may_be_a_compiled_one(python):
    program = """
        import torch
        from fracpool.compat.torch import max_pool2d

        x = torch.rand(1, 2, 6, 6)
        pool = torch.compile(lambda x: max_pool2d(x, 2), fullgraph=True, backend="eager")
        print(torch.equal(pool(x), torch.nn.functional.max_pool2d(x, 2)))
    """
    assert python("-c", program).strip() == "True"


def figure(label, output):
    return float(re.search(rf"{label}: +([-+.\de]+)", output)[1])


def test_pretrained_resnet_is_unchanged_by_replace_pools(python):
    output = python(str(EXAMPLES / "resnet.py"), "--no-timing")
    assert figure("layers replaced", output) == 2
    assert re.search(r"before: .*cat.*\nafter: .*cat", output)
    assert figure("logits", output) < 1e-5
    assert figure("input gradients", output) < 1e-4


def test_a_network_with_fractional_pooling_learns_digits(python):
    assert figure("held-out accuracy", python(str(EXAMPLES / "digits.py"))) > 95
