"""`fracpool.compat.torch` against `torch.nn.functional`."""

import inspect
import itertools
import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pytorch_calls import (
    FORMATS,
    TOLERANCES,
    differentiable_call,
    outcome,
    random_call,
    telling_strides,
)
from pytorch_kernels import kernels_run

from fracpool.compat import torch as ours

CALLS_PER_FUNCTION = 80


def is_nonsense(name, x, options):
    """Calls that we always refuse, though PyTorch forgets to check some of them."""
    takes_integers = name.startswith(("max_pool", "avg_pool")) and x.dtype != torch.bool
    if not x.numel() and not x.is_floating_point() and not takes_integers:
        return True
    return np.min(options.get("kernel_size", 1)) < 1 or np.min(options.get("padding", 0)) < 0


def compare(name, x, options, seed, differentiate):
    """Whether the call was a valid one."""
    if is_nonsense(name, x, options):
        with pytest.raises((ValueError, TypeError), match=r"kernel_size|padding|input"):
            getattr(ours, name)(x, **options)
        return False
    try:
        expected = outcome(getattr(F, name), x, options, seed, differentiate)
    except (RuntimeError, ValueError, TypeError, IndexError):
        with pytest.raises((ValueError, TypeError)):
            outcome(getattr(ours, name), x, options, seed, differentiate)
        return False
    if "unpool" in name and 0 in expected[0].shape[-int(name[-2]) :]:
        # Every index is out of range for an empty plane, and PyTorch does not look.
        with pytest.raises(ValueError, match="at least 1"):
            getattr(ours, name)(x, **options)
        return False
    actual = outcome(getattr(ours, name), x, options, seed, differentiate)
    exact = "max" in name or not x.is_floating_point()
    tolerance = 0 if exact else TOLERANCES[x.dtype]
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    if actual[0].numel():
        # Where PyTorch drops channels-last, we keep it.
        drops = name.startswith("fractional") or (name.endswith("3d") and name != "max_pool3d")
        if drops and x.dim() == int(name[-2]) + 2 and x.stride(1) == 1 < x.stride(-1):
            assert actual[0].movedim(1, -1).is_contiguous()
        else:
            assert telling_strides(actual[0]) == telling_strides(expected[0])

    if x.dtype != torch.bfloat16 and ("fractional" not in name or "_random_samples" in options):
        plain = {k: v.numpy() if torch.is_tensor(v) else v for k, v in options.items()}
        results = getattr(ours, name)(x.numpy(), **plain)
        for i, result in enumerate(results if isinstance(results, tuple) else [results]):
            assert type(result) is np.ndarray
            torch.testing.assert_close(
                torch.from_numpy(result),
                expected[i].detach(),
                rtol=tolerance,
                atol=tolerance,
                equal_nan=True,
            )
    return True


@pytest.mark.parametrize("name", ours.__all__)
def test_random_calls(name):
    r, accepted = random.Random(name), 0
    for seed in range(CALLS_PER_FUNCTION):
        torch.manual_seed(seed)
        x, options = random_call(name, r)
        try:
            accepted += compare(name, x, options, seed, x.is_floating_point() and r.random() < 0.6)
        except (Exception, pytest.fail.Exception) as error:
            raise AssertionError(f"{x.dtype} {x.shape} {x.stride()} {options}"[:300]) from error
    assert accepted > CALLS_PER_FUNCTION // 3


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("max_pool2d", {"kernel_size": 3, "stride": 2, "padding": 1}),
        ("avg_pool2d", {"kernel_size": 2}),
        ("adaptive_avg_pool2d", {"output_size": 1}),
        ("fractional_max_pool2d", {"kernel_size": 2, "output_size": (43, 50)}),
        ("fractional_max_pool2d", {"kernel_size": 3, "output_size": (20, 3)}),
    ],
)
def test_inputs_large_enough_for_threads(name, options, last):
    torch.manual_seed(0)
    x = torch.randn(4, 40, 61, 75)
    assert compare(name, x.to(memory_format=FORMATS[2]) if last else x, options, 0, True)


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", ours.__all__)
def test_signatures(name):
    theirs = getattr(F, f"{name}_with_indices", getattr(F, name))
    if not inspect.isbuiltin(theirs):
        assert parameters(getattr(ours, name)) == parameters(theirs)
        return
    # A built-in has only its schema, where the input is `self` and no stride is an empty one.
    schema = getattr(torch.ops.aten, name).default._schema.arguments
    mine = parameters(getattr(ours, name))
    assert [p[0] for p in mine] == ["input", *(a.name for a in schema[1:])]
    for (_, _, default), argument in zip(mine, schema, strict=True):
        value = argument.default_value if argument.has_default_value() else inspect.Parameter.empty
        assert default == ((value or [None])[0] if isinstance(value, list) else value)


@pytest.mark.parametrize("name", ours.__all__)
def test_first_and_second_derivatives(name):
    function, x = differentiable_call(name)
    fast = name.endswith("3d")
    assert torch.autograd.gradcheck(function, x, fast_mode=fast)
    assert torch.autograd.gradgradcheck(function, x, fast_mode=fast)


def assert_same_with_gradient(actual, expected, x):
    torch.testing.assert_close(actual, expected)
    grad = torch.rand_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, grad) for y in (actual, expected)))


@pytest.mark.parametrize("name", [name for name in ours.__all__ if name.endswith("2d")])
def test_compiles_to_one_graph_of_pytorchs_ops(name):
    torch.compiler.reset()
    function, x = differentiable_call(name)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    with kernels_run() as kernels:
        assert_same_with_gradient(compiled(x), function(x, F), x)
    assert kernels == []


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_a_vectorised_jacobian_sends_batched_gradients_back(name):
    x = torch.rand(1, 2, 4, 6)
    mine, theirs = (
        torch.autograd.functional.jacobian(lambda x, m=m: getattr(m, name)(x, 2), x, vectorize=True)
        for m in (ours, F)
    )
    torch.testing.assert_close(mine, theirs)


def test_compiles_once_for_all_sizes():
    def network(x, module=ours):
        y, indices = module.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)
        y = module.max_unpool2d(y, indices, 3, 2, 1)
        return module.adaptive_avg_pool2d(module.avg_pool2d(y, 2), (None, 2))

    torch.compiler.reset()
    compiled = torch.compile(network, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in [(2, 3, 11, 14), (4, 5, 17, 12)]:
            x = torch.rand(shape).to(memory_format=FORMATS[2]).requires_grad_()
            assert_same_with_gradient(compiled(x), network(x, F), x)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("size", [1, 3])
def test_ops_keep_the_promises_of_their_schemas(last, size):
    x = torch.rand(2, 3, 4, 5, requires_grad=True)
    _, indices = ours.adaptive_max_pool2d(x, size, True)
    y, ops = torch.rand(indices.shape, requires_grad=True), torch.ops.fracpool
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    for op, args in [
        (ops.pool, (x, None, "adaptive_avg", 2, [size, size], last)),
        (ops.pool_with_indices, (x, None, "adaptive_max", 2, [size, size], last)),
        (ops.spread, (y, None, "adaptive_avg", 2, [size, size], last, x.shape)),
        (ops.scatter, (y, indices, [4, 5], True, last)),
    ]:
        torch.library.opcheck(op.default, args, test_utils=checks)


def test_a_graph_recorded_without_gradients_can_be_differentiated():
    x = torch.rand(1, 2, 6, 6)
    graph = torch.fx.experimental.proxy_tensor.make_fx(lambda x: ours.max_pool2d(x, 2))(x)
    x = torch.rand(x.shape, requires_grad=True)
    assert_same_with_gradient(graph(x), F.max_pool2d(x, 2), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_kernels_read_the_tensor_and_write_the_result_in_place(dtype, memory_format):
    x = torch.rand(2, 3, 8, 43).to(dtype, memory_format=memory_format)

    def copied(pool, x):
        with torch.profiler.profile(record_shapes=True) as profile:
            y = pool(x, 3)
        assert y.is_contiguous(memory_format=torch._prims_common.suggest_memory_format(x))
        shapes = [e.input_shapes[0] for e in profile.events() if e.name == "aten::copy_"]
        return [shape for shape in shapes if len(shape) == x.dim()]

    assert copied(lambda x, k: ours.max_pool2d(x.clone(), k), x) == [list(x.shape)]
    assert not copied(lambda x, k: ours.fractional_max_pool2d(x, k, 5), x)
    views = x, x[..., 1:-1, :-1:2], x[..., ::2]  # PyTorch never takes the last for channels-last
    for pool, view in itertools.product((ours.max_pool2d, ours.avg_pool2d), views):
        assert not copied(pool, view)
        torch.testing.assert_close(pool(view, 3), pool(view.contiguous(), 3))


def test_fractional_pooling_of_a_view_goes_a_few_planes_at_a_time():
    for x in (
        torch.rand(2, 5, 400, 801)[..., ::2],
        torch.rand(9, 400, 801, 2).movedim(-1, 1)[..., ::2],
    ):
        samples = torch.rand(*x.shape[:2], 2)
        options = {"output_size": 9, "return_indices": True, "_random_samples": samples}
        expected = F.fractional_max_pool2d(x, 2, **options)
        torch.testing.assert_close(ours.fractional_max_pool2d(x, 2, **options), expected)


def test_a_tensor_without_its_values_in_memory_is_not_read():
    x = torch.rand(1, 2, 4, 4, dtype=torch.complex64).conj().imag
    assert x.is_neg()
    torch.testing.assert_close(ours.max_pool2d(x, 2), F.max_pool2d(x, 2))
    assert not ours.avg_pool2d(torch._efficientzerotensor(1, 2, 4, 4), 2).any()
    freed = torch.ones(1, 2, 4, 4)
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage was freed"):
        ours.max_pool2d(freed, 2)


def test_results_can_be_changed_in_place():
    x = torch.randn(1, 2, 6, 6, requires_grad=True)
    assert_same_with_gradient(ours.max_pool2d(x, 2).relu_(), F.max_pool2d(x, 2).relu_(), x)


def test_a_window_of_zeros_has_no_lp_gradient():
    x = torch.tensor([[0.0, 0.0, 3.0, 4.0]], requires_grad=True)
    assert_same_with_gradient(ours.lp_pool1d(x, 2, 2), F.lp_pool1d(x, 2, 2), x)


def test_a_window_of_padding_has_no_winner_and_no_gradient():
    x = torch.ones(1, 2, dtype=torch.float64, requires_grad=True)
    y, indices = ours.max_pool1d(x, 2, 1, 1, 3, return_indices=True)
    assert (y.item(), indices.item()) == (-math.inf, -1)
    assert not torch.autograd.grad(y, x, torch.ones_like(y))[0].any()


def test_an_adaptive_output_may_be_empty():
    x = torch.rand(1, 2, 4, 4)
    assert compare("adaptive_avg_pool2d", x, {"output_size": (0, 2)}, 0, False)


def test_a_fractional_output_may_be_empty():
    x = torch.rand(1, 2, 5, 5)
    for size in ({"output_size": (0, 1)}, {"output_ratio": (0.1, 0.5)}):
        assert compare("fractional_max_pool2d", x, {"kernel_size": 2, **size}, 0, True)


@pytest.mark.parametrize("name", ours.__all__)
def test_pooling_leaves_tensors_resizable(name):
    function, x = differentiable_call(name)
    x = x.detach()
    assert [tensor.resize_(9999).numel() for tensor in (function(x), x)] == [9999, 9999]


def test_other_kinds_of_tensor_are_refused():
    x = torch.rand(1, 4, 4)
    with pytest.raises(TypeError, match="dense"):
        ours.max_pool2d(x.to_sparse(), 2)
    with pytest.raises(TypeError, match="indices must be a tensor"):
        ours.max_unpool2d(x, np.zeros(x.shape, np.int64), 2)
    with pytest.raises(ValueError, match="indices is on device meta"):
        ours.max_unpool2d(x, x.long().to("meta"), 2)
