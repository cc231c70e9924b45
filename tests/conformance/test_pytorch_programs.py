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
        from fracpool._threads import launcher as _threads
        from fracpool.nn import FractionalAvgPool2d

        fp.set_num_threads(2)
        x = torch.rand(4, 40, 61, 75, requires_grad=True)
        state = torch.get_rng_state()
        for threads in (1, 3):
            torch.set_num_threads(threads)
            fp.compat.torch.max_pool2d(x, 3, 2, 1).sum().backward()
            fp.compat.torch.fractional_max_pool2d(x.detach().numpy(), 2, 40)
            FractionalAvgPool2d(1.5, seed=1)(x)
            print(torch.get_num_threads(), torch.equal(state, torch.get_rng_state()))
        assert _threads._pool.board.used > 1, "no call used threads"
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


@pytest.mark.parametrize(
    "gone",
    [
        "_C._len_torch_dispatch_stack _C._current_autograd_node _C._DisableFuncTorch",
        "_C._are_functorch_transforms_active _C._functorch.is_functorch_wrapped_tensor",
        "_C._has_storage _C._nn.adaptive_avg_pool2d",
        "autograd.forward_ad._current_level",
        "_jit_internal.boolean_dispatched",
    ],
    ids=lambda gone: gone.split()[0],
)
def test_where_a_private_name_is_gone_pytorch_keeps_the_calls(python, gone):
    program = """
        import contextlib, operator, sys
        import torch, torch._dynamo
        from torch.utils.checkpoint import checkpoint

        @contextlib.contextmanager
        def hidden():  # only briefly, since this PyTorch needs them itself
            paths = [f"torch.{path}".rsplit(".", 1) for path in sys.argv[1].split()]
            owners = [(operator.attrgetter(path)(sys.modules[__name__]), n) for path, n in paths]
            kept = [(owner, name, vars(owner).pop(name)) for owner, name in owners]
            yield
            for owner, name, value in kept:
                setattr(owner, name, value)

        x = torch.rand(8, 64, 64, 64)
        with hidden():
            import fracpool.nn
            with fracpool.nn.patch() as handle:
                results = [torch.nn.functional.avg_pool2d(x, 2), fracpool.nn.AvgPool2d(2)(x)]
        torch.testing.assert_close(results, [torch.nn.functional.avg_pool2d(x, 2)] * 2)

        x = torch.rand(1, 2, 23, 29, requires_grad=True)
        y = checkpoint(fracpool.nn.FractionalAvgPool2d(1.44, seed=1), x, use_reentrant=True)
        y.backward(y)
        torch.testing.assert_close((x.grad * x).sum(), y.square().sum())
        print(handle.counts["kernels"])
    """
    assert python("-c", program, gone).strip() == "0"


def figure(label, output):
    return float(re.search(rf"{label}: +([-+.\de]+)", output)[1])


def test_pretrained_resnet_is_unchanged_by_replace_pools(python):
    output = python(str(EXAMPLES / "resnet.py"), "--no-timing")
    assert figure("layers replaced", output) == 2
    assert re.search(r"before: .*cat.*\nafter: .*cat", output)
    assert figure("logits", output) < 1e-5
    assert figure("input gradients", output) < 1e-4


def test_a_network_with_fractional_pooling_learns_digits(python):
    output = python(str(EXAMPLES / "digits.py"))
    single, averaged = figure("1 pass", output), figure("12 passes", output)
    assert averaged > 97 and averaged > single > 90
