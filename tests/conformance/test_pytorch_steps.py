"""Training steps on tensors: what autograd keeps, and every way back through it."""

import pytest
import torch
import torch.nn.functional as F
from pytorch_kernels import kernels_run
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import fracpool as fp
from fracpool.compat import torch as ours


def fractional(module, x, size=(21, 30)):
    samples = torch.linspace(0, 0.99, x.shape[0] * x.shape[1] * 2, dtype=x.dtype)
    return module.fractional_max_pool2d(x, 2, size, _random_samples=samples.view(*x.shape[:2], 2))


# The input's shape, whether its channels are last, and the call.
STEPS = {
    "1-D": ((3, 7, 301), False, lambda m, x: m.max_pool1d(x, 3, 3, 1, ceil_mode=True)),
    "2x2": ((5, 6, 28, 28), False, lambda m, x: m.max_pool2d(x, 2)),
    "no batch": ((9, 31, 45), False, lambda m, x: m.max_pool2d(x, 2, ceil_mode=True)),
    "stem": ((2, 3, 30, 45), False, lambda m, x: m.max_pool2d(x, 3, 2, 1)),
    "stem, last": ((2, 21, 14, 15), True, lambda m, x: m.max_pool2d(x, 3, 2, 1)),
    "3-D, last": ((2, 16, 5, 8, 9), True, lambda m, x: m.max_pool3d(x, (1, 2, 3), (1, 2, 2))),
    "fractional": ((2, 3, 30, 45), False, fractional),
}
every_step = pytest.mark.parametrize("name", STEPS)
some_steps = pytest.mark.parametrize("name", ["stem", "stem, last", "fractional"])


def step_of(name, dtype=torch.float32):
    shape, last, pool = STEPS[name]
    torch.manual_seed(0)
    x = torch.randint(-3, 3, shape).to(dtype)  # full of ties
    x.view(-1)[::41], x.view(-1)[: shape[-1] * 3] = torch.nan, -torch.inf
    x = x.movedim(1, -1).contiguous().movedim(-1, 1) if last else x
    return pool, x.requires_grad_(), torch.randint(1, 9, pool(F, x).shape).to(dtype)


def assert_equal(mine, theirs):
    torch.testing.assert_close(mine, theirs, rtol=0, atol=0, equal_nan=True)


@every_step
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_autograd_keeps_a_byte_for_each_winner(name, dtype):
    (pool, x, grad), kept = step_of(name, dtype), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        y = pool(ours, x)
    with kernels_run() as kernels:
        (result,) = torch.autograd.grad(y, x, grad)
    is_placed = name != "fractional"
    assert set(kernels) == {"gather" if is_placed else "scatter"}
    assert kept[-1].nbytes == y.numel() * (1 if is_placed else 8)
    assert sum(t.nbytes for t in kept[:-1]) < 100
    assert result.stride() == x.stride()
    assert_equal((y, result), (pool(F, x), *torch.autograd.grad(pool(F, x), x, grad)))


@some_steps
def test_second_derivatives(name):
    (pool, x, grad), results = step_of(name), []
    weights = torch.randint_like(x, 9)
    for module in (ours, F):
        (first,) = torch.autograd.grad(pool(module, x), x, grad.requires_grad_(), create_graph=True)
        results.append(torch.autograd.grad(first, grad, weights))
    assert_equal(*results)


@some_steps
@pytest.mark.parametrize("form", ["expanded", "sliced", "negated", "batched"])
def test_any_form_of_gradient(name, form):
    pool, x, grad = step_of(name)
    grad = {
        "expanded": grad[:1, :, :1].expand(grad.shape),
        "sliced": torch.cat([grad, grad], 1)[:, grad.shape[1] :],
        "negated": torch.complex(grad, grad).conj().imag,
        "batched": torch.stack([grad, grad * 2]),
    }[form]
    options = {"is_grads_batched": form == "batched"}
    assert_equal(*(torch.autograd.grad(pool(m, x), x, grad, **options) for m in (ours, F)))


@some_steps
def test_a_checkpoint_may_be_watched_only_when_it_runs_again(name):
    pool, x, grad = step_of(name)
    y = checkpoint(lambda x: pool(ours, x), x, use_reentrant=False)
    with FlopCounterMode(display=False):
        y.backward(grad)
    assert_equal(x.grad, *torch.autograd.grad(pool(F, x), x, grad))


@pytest.mark.parametrize("name", ["stem", "stem, last"])
def test_one_compiled_graph_of_our_ops_gathers_for_all_sizes(name):
    pool, x, _ = step_of(name)
    layer = None, "max", 2, [3, 3, 2, 2, 1, 1, 1, 1, 0], STEPS[name][1]
    torch.compiler.reset()
    compiled = torch.compile(
        lambda x: torch.ops.fracpool._pool_with_places(x, *layer)[0],
        fullgraph=True,
        dynamic=True,
        backend="aot_eager",
    )
    with torch._dynamo.config.patch(error_on_recompile=True):
        for part in (x, x[..., :5, :7]):
            part = part.detach().clone().requires_grad_()
            y, expected = compiled(part), pool(F, part)
            with kernels_run() as kernels:
                result = torch.autograd.grad(y, part, torch.ones_like(y))
            assert kernels == ["gather"]
            assert_equal(
                (y, result), (expected, torch.autograd.grad(expected, part, torch.ones_like(y)))
            )


@pytest.mark.parametrize("name", ["stem", "average"])
def test_a_backward_pass_may_be_compiled_alone(name):
    pool, x, grad = step_of("stem")
    pool = pool if name == "stem" else lambda m, x: m.avg_pool2d(x, 3, 2, 1)
    torch.compiler.reset()
    y = pool(ours, x)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        y.backward(grad)
    torch.testing.assert_close(x.grad, *torch.autograd.grad(pool(F, x), x, grad))


def test_the_samples_may_change_before_the_backward_pass():
    _, x, grad = step_of("fractional")
    samples = torch.rand(2, 3, 2)
    results = [m.fractional_max_pool2d(x, 2, (21, 30), _random_samples=samples) for m in (ours, F)]
    samples.uniform_()
    assert_equal(*(torch.autograd.grad(y, x, grad) for y in results))


def test_windows_that_rounding_makes_one_both_send_their_gradients():
    x, samples = torch.rand(2, 4, 9, 80, requires_grad=True), torch.full((2, 4, 2), 1 - 2**-24)
    options = {"output_size": (8, 79), "_random_samples": samples}
    _, corners = F.fractional_max_pool2d(x * 0, 2, return_indices=True, **options)
    assert (corners.diff() == 0).any()
    results = [m.fractional_max_pool2d(x, 2, **options) for m in (ours, F)]
    grad = torch.randint_like(results[0], 9)
    assert_equal(*(torch.autograd.grad(y, x, grad) for y in results))


@some_steps
def test_the_input_and_what_is_saved_may_lie_otherwise_in_memory(name):
    pool, x, grad = step_of(name)
    negated = torch._neg_view(x.detach()).requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.mT.contiguous(), lambda t: t.mT):
        y = pool(ours, negated)
    assert_equal(*(torch.autograd.grad(y, negated, grad) for y in (y, pool(F, negated))))


class Stop(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, grad: None)


@pytest.mark.parametrize("pool", [ours.max_pool2d, ours.avg_pool2d])
@pytest.mark.parametrize("size", [2, [2, 2]], ids=["short way", "long way"])
def test_no_gradient_stays_none(pool, size):
    """An optimiser would decay the weights of a gradient of zeros."""
    x = torch.rand(4, 3, 32, 32, requires_grad=True)
    Stop.apply(pool(x, size)).sum().backward()
    assert x.grad is None


def test_a_backward_pass_is_explained():
    pool, x, _ = step_of("stem")
    assert "gather_rows" in str(fp.explain(pool(ours, x).sum().backward))


def test_a_repeated_small_call_still_heeds_all_that_dispatches():
    from torch.utils._python_dispatch import TorchDispatchMode

    class Listening(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            heard.append(str(function))
            return function(*args, **kwargs or {})

    def pool(x):
        return fp.compat.torch.avg_pool2d(x, 2)

    x, heard = torch.randn(2, 3, 6, 6), []
    for other in [x] * 4 + [x[:1], x.double(), x._neg_view(), x.clone().requires_grad_()] * 3:
        result, expected = pool(other), torch.nn.functional.avg_pool2d(other, 2)
        torch.testing.assert_close(result, expected)
        assert result.requires_grad == expected.requires_grad
    expected = pool(x)
    torch.testing.assert_close(torch.jit.trace(pool, x)(2 * x), 2 * expected)
    torch.testing.assert_close(torch.func.jvp(pool, (x,), (x,))[1], expected)
    assert pool(x.to("meta")).is_meta and pool(x).resize_(99).numel() == 99
    with torch.inference_mode():
        assert pool(x).is_inference()
    with Listening():
        pool(x)
    assert any("pool" in name for name in heard)
