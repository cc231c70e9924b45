"""Where the kernels cannot run, the functions and layers use PyTorch's ops; sizes stay symbolic."""

import functools
import math

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from pytorch_calls import differentiable_call
from pytorch_kernels import kernels_run
from pytorch_tools import TOOLS, Calling, dual, exported, saved_trace
from torch import nn
from torch.export import Dim

from fracpool.compat import torch as ours
from fracpool.nn import FractionalAvgPool2d, FractionalCellMaxPool2d, replace_pools

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*torch.jit.*deprecated", "ignore:There is a performance drop"
)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")  # about the constant indices
@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("name", ours.__all__)
def test_functions_work_with_pytorchs_tools(name, tool):
    function, x = differentiable_call(name)
    x, theirs = x.detach(), functools.partial(function, module=F)
    expected = TOOLS[tool](theirs, x) if tool in ("vmap", "grad", "jvp", "dual") else theirs(x)
    torch.testing.assert_close(TOOLS[tool](function, x), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_a_backward_pass_of_the_kernels_can_be_transformed(name):
    x = torch.rand(1, 2, 4, 5, requires_grad=True)

    def derivatives(pool):
        y = pool(x, 2, 1)

        def backward(grad):
            return torch.autograd.grad(y, x, grad, retain_graph=True)[0]

        hessian = torch.autograd.functional.hessian(
            lambda x: pool(x, 2, 1).square().sum(), x, vectorize=True
        )
        return dual(backward, y.detach()), TOOLS["jvp"](backward, y.detach()), hessian

    with kernels_run() as kernels:
        torch.testing.assert_close(derivatives(getattr(ours, name)), derivatives(getattr(F, name)))
    assert {"spread", "scatter"} & set(kernels)


@pytest.mark.parametrize(
    "pool",
    [
        lambda m, x: m.adaptive_avg_pool2d(x, 1),
        lambda m, x: m.avg_pool2d(x, (5, 7), 1, ceil_mode=True),
        lambda m, x: m.avg_pool2d(x, (5, 7), divisor_override=-3),
    ],
)
def test_the_gradient_of_a_channels_last_global_average_is_a_copy(pool, monkeypatch):
    x = torch.rand(2, 6, 5, 7).to(memory_format=torch.channels_last).requires_grad_()
    results, grad = (pool(ours, x), pool(F, x)), torch.rand(2, 6, 1, 1)
    monkeypatch.delattr("fracpool.compat.torch._kernels.run")
    (mine,), (theirs,) = (torch.autograd.grad(y, x, grad) for y in results)
    torch.testing.assert_close(mine, theirs)
    assert mine.stride() == x.stride()


@pytest.mark.parametrize("name", ours.__all__)
def test_other_devices_go_to_pytorch(name):
    with torch.device("meta"):
        function, x = differentiable_call(name)
    assert function(x).is_meta and function(x).shape == function(x, F).shape


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize("name", ["max_pool1d", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"])
def test_quantized_tensors_go_to_pytorch(name):
    x = torch.quantize_per_tensor(torch.rand(2, 6, 6), 0.01, 0, torch.quint8)
    assert torch.equal(getattr(ours, name)(x, 2), getattr(F, name)(x, 2))


def test_a_subclass_sees_an_op_that_it_knows():
    from torch.testing._internal.two_tensor import TwoTensor

    a, b = torch.rand(1, 2, 6, 6), torch.rand(1, 2, 6, 6)
    y = ours.max_pool2d(TwoTensor(a, b), 2)
    torch.testing.assert_close((y.a, y.b), (F.max_pool2d(a, 2), F.max_pool2d(b, 2)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ours.max_pool1d(x[0].long(), 2),
        lambda x: ours.avg_pool3d(x.bfloat16(), 2),
        lambda x: ours.max_pool2d(x, np.array([2, 3]), np.int64(2), ceil_mode=1),
        lambda x: ours.lp_pool2d(x, math.inf, [2], []),
        lambda x: ours.fractional_max_pool2d(x, 2, None, 0.5, False, x[:, :, 0, :2] * 0),
    ],
)
def test_what_only_we_accept_exports_too(function):
    x = torch.randint(9, (2, 2, 6, 7)).float()
    torch.testing.assert_close(exported(function, x)(x), function(x))


@pytest.mark.parametrize(
    "record",
    [
        lambda f, x: torch.fx.symbolic_trace(Calling(f)),
        saved_trace,
        lambda f, x: exported(f, x, (0, 2, 3)),
        lambda f, x: exported(f, x, (0, 2, 3), strict=True),
    ],
    ids=["fx", "trace", "export", "strict export"],
)
def test_sizes_stay_symbolic_in_a_graph(record):
    def function(x, module=ours):
        y, indices = module.max_pool2d(x, 2, return_indices=True)
        half = x.size(2) // 2, x.size(3) // 2
        return (
            module.max_unpool2d(y, indices, 2, output_size=x.size()),
            module.adaptive_avg_pool2d(x, half),
        )

    graph, x = record(function, torch.rand(2, 3, 9, 11)), torch.rand(5, 3, 15, 13)
    torch.testing.assert_close(graph(x), function(x, F))


@pytest.mark.parametrize("record", [lambda f, x: torch.fx.symbolic_trace(Calling(f)), saved_trace])
def test_a_window_may_be_the_size_of_the_input(record):
    graph = record(lambda x: ours.avg_pool2d(x, (x.size(2), x.size(3))), torch.rand(1, 2, 4, 5))
    x = torch.rand(1, 2, 6, 10)
    torch.testing.assert_close(graph(x), x.mean((2, 3), keepdim=True))


def test_sizes_stay_symbolic_when_compiled():
    graphs = []

    def backend(graph, _):
        graphs.append(graph.code)
        return graph

    def function(x, module=ours):
        y, indices = module.max_pool2d(x, 2, return_indices=True)
        return (
            module.max_unpool2d(y, indices, 2, output_size=x.size()),
            module.avg_pool2d(x, (x.size(2), x.size(3))),
            module.adaptive_max_pool2d(x, (x.size(2) // 2, x.size(3) - 1)),
            module.fractional_max_pool2d(x, 2, None, (0.5, 0.7), False, x[:, :, 0, :2]),
        )

    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    for shape in [(2, 3, 9, 11), (4, 5, 15, 13), (6, 2, 21, 17)]:
        x = torch.rand(shape)
        torch.testing.assert_close(compiled(x), function(x, F))
    # Only the windows of the last three follow the sizes.
    assert len(graphs) == 1 and graphs[0].count("torch.ops.fracpool") == 3


def through_onnx(model, x, **options):
    program = torch.onnx.export(model, (x,), verbose=False, **options)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())

    def run(x):
        return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])

    return run, {node.op_type for node in program.model_proto.graph.node}


def test_a_replaced_model_exports_to_onnx():
    layers = nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2, 1), nn.AdaptiveAvgPool2d(1)
    model, x = replace_pools(nn.Sequential(*layers)).eval(), torch.rand(2, 3, 12, 12)
    run, ops = through_onnx(model, x + 1)
    assert {"MaxPool", "AveragePool"} <= ops
    with kernels_run() as kernels:
        torch.testing.assert_close(run(x), model(x))
    assert kernels == ["pool"] * 3


@pytest.mark.parametrize("options", [{}, {"pseudo_random": True, "overlapping": True}])
@pytest.mark.parametrize("kind", [FractionalAvgPool2d, FractionalCellMaxPool2d])
def test_pooling_over_cells_exports_to_onnx(options, kind):
    layer = kind(1.44, seed=-3, seed2=2**63 + 5, **options).eval()
    shapes = ({2: Dim.DYNAMIC, 3: Dim.DYNAMIC},)
    run, _ = through_onnx(layer, torch.rand(2, 3, 13, 17), dynamic_shapes=shapes)
    x = torch.rand(2, 3, 108, 22)
    torch.testing.assert_close(run(x), layer(x))


def test_always_random_cells_export_to_onnx():
    x = torch.rand(1, 1, 50, 50)
    run, _ = through_onnx(FractionalCellMaxPool2d(1.44, always_random=True).eval(), x)
    passes = torch.cat([run(x) for _ in range(4)])
    assert len(passes.unique(dim=0)) == 4 and torch.isin(passes, x).all()
