"""`fracpool.nn` against `torch.nn`."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import torch
from doc_examples import failures
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd

import fracpool as fp
import fracpool.nn as ours
from fracpool.nn import FractionalAvgPool2d, FractionalCellMaxPool2d, replace_pools, restore_pools

ARGUMENTS = {
    "MaxPool": (3, 2, 1, 1, False, True),
    "AvgPool": (3, 2, 1, True, False),
    "AdaptiveMaxPool": (3, True),
    "AdaptiveAvgPool": (3,),
    "LPPool": (2, 3, 2, True),
    "MaxUnpool": (3, 2, 1),
    "FractionalMaxPool": (2, None, 0.6),
}
LAYERS = [name for name in ours.__all__ if hasattr(nn, name)]


def inputs_for(name):
    torch.manual_seed(0)
    x = torch.rand(2, 3, *(5, 6, 8)[-int(name[-2]) :], requires_grad=True)
    indices = torch.rand(x.shape).flatten(2).argsort().view(x.shape)
    return (x, indices) if "Unpool" in name else (x,)


def seeded(module, inputs):
    torch.manual_seed(1)
    return module(*inputs)


def network():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(3, 2, 1), nn.LPPool2d(2, 2, 1)
    return nn.Sequential(*layers, nn.Sequential(nn.AvgPool2d(2, 1), nn.AdaptiveAvgPool2d((1, 1))))


def test_every_pooling_layer_is_offered():
    assert set(LAYERS) == {name for name in dir(nn) if "pool" in name.lower()}


@pytest.mark.parametrize("name", LAYERS)
def test_a_replaced_layer_runs_our_op_and_gives_the_same(name):
    theirs, inputs = getattr(nn, name)(*ARGUMENTS[name[:-2]]), inputs_for(name)
    mine = replace_pools(copy.deepcopy(theirs))
    assert type(mine) is getattr(ours, name)
    assert inspect.signature(type(mine)) == inspect.signature(type(theirs))
    for module in (mine, copy.deepcopy(mine), pickle.loads(pickle.dumps(mine))):
        assert type(module) is type(mine)
        torch.testing.assert_close(seeded(module, inputs), seeded(theirs, inputs))
    with torch.autograd.profiler.profile() as profile:
        mine(*inputs)
    assert any(event.name.startswith("fracpool::") for event in profile.function_events)


def compiled_graphs(function, inputs):
    """What Inductor would be given: the forward graph, and the backward one in training."""
    graphs = []

    def keep(graph, _):
        graphs.append([(node.target, len(node.args)) for node in graph.graph.nodes])
        return make_boxed_func(graph)

    torch.compiler.reset()
    y = torch.compile(function, fullgraph=True, backend=aot_autograd(fw_compiler=keep))(*inputs)
    y = y[0] if isinstance(y, tuple) else y
    if y.requires_grad:
        y.sum().backward()
    return graphs


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_a_replaced_layer_compiles_to_the_stock_graph(name, training):
    layers = (getattr(module, name)(*ARGUMENTS[name[:-2]]) for module in (ours, nn))
    with torch.set_grad_enabled(training):
        mine, theirs = (compiled_graphs(layer, inputs_for(name)) for layer in layers)
    assert mine == theirs and len(mine) == 1 + training


@pytest.mark.parametrize("name", LAYERS)
def test_other_devices_go_to_pytorch(name):
    inputs = [x.to("meta") for x in inputs_for(name)]
    layers = (getattr(module, name)(*ARGUMENTS[name[:-2]]) for module in (ours, nn))
    torch.testing.assert_close(*(layer(*inputs) for layer in layers))


@pytest.mark.parametrize("name", LAYERS)
def test_a_replaced_layer_says_so_until_it_is_restored(name):
    layer = getattr(nn, name)(*ARGUMENTS[name[:-2]])
    model, before = nn.Sequential(layer), repr(layer)
    assert f"(0): fracpool.nn.{before}" in repr(replace_pools(model))
    assert restore_pools(model) is model and model[0] is layer
    assert type(layer) is getattr(nn, name) and repr(layer) == before
    assert b"fracpool" not in pickle.dumps(model)


@pytest.mark.parametrize("function", [ours.patch, restore_pools])
def test_docstring(function):
    assert not failures(function.__doc__, function.__name__)


def test_restoring_leaves_alone_what_pytorch_lacks():
    class Custom(ours.MaxPool2d):
        pass

    model = restore_pools(nn.Sequential(Custom(2), FractionalAvgPool2d(2)))
    assert [type(layer) for layer in model] == [Custom, FractionalAvgPool2d]
    assert "fracpool" not in repr(model[0])
    with pytest.raises(TypeError, match="model"):
        restore_pools([model])


def test_replacing_leaves_the_rest_as_it_was():
    class Custom(nn.MaxPool2d):
        pass

    shared, calls = nn.MaxPool2d(2).eval(), []
    handle = shared.register_forward_hook(lambda *_: calls.append(1))
    model = nn.Sequential(shared, Custom(1), shared, network())
    state = copy.deepcopy(model.state_dict())
    assert replace_pools(replace_pools(model)) is model
    assert model[0] is model[2] and type(model[0]) is ours.MaxPool2d and type(model[1]) is Custom
    assert model.training and not model[0].training
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    model(torch.rand(2, 3, 32, 32))
    handle.remove()
    model(torch.rand(2, 3, 32, 32))
    assert len(calls) == 2
    with pytest.raises(TypeError, match="model"):
        replace_pools([shared])


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize(
    "run",
    [
        lambda m, x: torch.compile(m, fullgraph=True, backend="aot_eager")(x),
        lambda m, x: torch.export.export(m, (x,)).module()(x + 1),
        lambda m, x: torch.jit.trace(m, x)(x + 1),
        lambda m, x: torch.fx.symbolic_trace(m[4])(x),
        lambda m, x: torch.func.vmap(m)(x[:, None]),
        lambda m, x: torch.func.grad(lambda x: m(x).sum())(x),
        lambda m, x: torch.func.jvp(m, (x,), (x,)),
        lambda m, x: torch.inference_mode()(m)(x),
    ],
    ids=["compile", "export", "trace", "fx", "vmap", "grad", "jvp", "inference"],
)
def test_a_replaced_model_works_with_pytorchs_tools(run):
    torch.manual_seed(0)
    model, x = network().eval(), torch.rand(2, 3, 12, 12)
    torch.testing.assert_close(run(replace_pools(copy.deepcopy(model)), x), run(model, x))


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.rand(1, 2, 23, 19, dtype=torch.float64, requires_grad=True)


def native(x, **options):
    return fp.fractional_avg_pool(x.detach().numpy(), 1.44, data_format="NCHW", **options)[0]


@pytest.mark.parametrize("options", [{}, {"pseudo_random": True, "overlapping": True}])
def test_fractional_training_steps_count_up_seed2(x, options):
    layer = FractionalAvgPool2d(1.44, seed=-5, seed2=3, **options)
    for step in range(3):
        np.testing.assert_allclose(layer(x).detach(), native(x, seed=-5, seed2=3 + step, **options))
    resumed = FractionalAvgPool2d(1.44, seed=-5, seed2=3, **options)
    resumed.load_state_dict(layer.state_dict())
    copies = resumed, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    following = layer(x)
    assert all(torch.equal(other(x), following) for other in copies)


@pytest.mark.parametrize("options", [{}, {"pseudo_random": True}, {"overlapping": True}])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_cell_maxima_are_those_of_the_function(x, options, dtype):
    layer, x = FractionalCellMaxPool2d(1.44, seed=-5, seed2=3, **options), x.detach().to(dtype)
    for training, seed2, image in [(True, 3, x), (True, 4, x[0]), (False, 3, x)]:
        expected, *_ = fp.fractional_max_pool(
            x.double().numpy(), 1.44, seed=-5, seed2=seed2, data_format="NCHW", **options
        )
        y = layer.train(training)(image)
        assert y.dtype == dtype
        np.testing.assert_array_equal(y.double(), expected if image is x else expected[0])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.uint8])
def test_a_cast_of_the_model_leaves_the_step_exact(x, dtype):
    layer, step = FractionalAvgPool2d(1.44, seed=2**40 + 1), 2**24 + 1
    layer.step.fill_(step)
    nn.Sequential(layer).type(dtype)
    np.testing.assert_allclose(layer(x).detach(), native(x, seed=2**40 + 1, seed2=step))
    assert layer.state_dict()["step"].item() == step + 1


@pytest.mark.parametrize("kind", [FractionalAvgPool2d, FractionalCellMaxPool2d])
def test_a_layer_made_on_the_meta_device_can_be_initialised(x, kind):
    with torch.device("meta"):
        layer = kind(1.44, seed=1)
    layer.to_empty(device="cpu").step.fill_(99)
    layer.reset_parameters()  # as FSDP does
    assert torch.equal(layer(x), kind(1.44, seed=1)(x))


def test_fractional_cells_are_fixed_if_deterministic_or_evaluating(x):
    for layer in (FractionalAvgPool2d(1.44, deterministic=True), FractionalAvgPool2d(1.44).eval()):
        for _ in range(2):
            np.testing.assert_allclose(layer(x).detach(), native(x, deterministic=True))


@pytest.mark.parametrize("kind", [FractionalAvgPool2d, FractionalCellMaxPool2d])
def test_fractional_gradients_follow_the_cells_of_their_own_step(x, kind):
    layer = kind(output_size=(9, 13), overlapping=True, seed=1)
    for y in [layer(x), layer(x)]:
        grad = torch.rand_like(y)
        torch.testing.assert_close((torch.autograd.grad(y, x, grad)[0] * x).sum(), (grad * y).sum())
    assert torch.autograd.gradcheck(layer.eval(), x, fast_mode=True)
    assert torch.autograd.gradgradcheck(layer, x, fast_mode=True)


def test_compiled_fractional_layer_moves_on_without_recompiling(x):
    torch.compiler.reset()
    layer, twin = (FractionalAvgPool2d(1.44, seed=1) for _ in range(2))
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for _ in range(3):
            results = compiled(x), twin(x)
            torch.testing.assert_close(*results)
            torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))
    smaller = x.detach()[..., :17, :12]
    torch.testing.assert_close(compiled(smaller), twin(smaller))


def test_fractional_layer_refuses_bad_arguments(x):
    for options in [{}, {"pooling_ratio": 0.5}, {"pooling_ratio": 2, "output_size": 2}]:
        with pytest.raises(ValueError, match="pooling_ratio"):
            FractionalAvgPool2d(**options)
    with pytest.raises(ValueError, match="always_random"):
        FractionalCellMaxPool2d(2, deterministic=True, always_random=True)
    with pytest.raises(TypeError, match="always_random"):
        FractionalCellMaxPool2d(2, always_random="yes")
    with pytest.raises(TypeError, match="seed"):
        FractionalAvgPool2d(2, seed=1.5)
    with pytest.raises(ValueError, match="output_size"):
        FractionalAvgPool2d(output_size=40)(x)
    with pytest.raises(ValueError, match="pooling_ratio"):
        FractionalAvgPool2d(40)(x)
    for bad in (x.long(), x.detach().to_sparse(), x.detach().numpy()):
        with pytest.raises(TypeError, match="input"):
            FractionalAvgPool2d(2)(bad)
