"""The layers over random cells under PyTorch's tools, against the same layer run plainly."""

import copy
import functools
import io
import math
import random

import programs
import pytest
import torch
from pytorch_kernels import kernels_run
from pytorch_tools import TOOLS, saved_trace
from torch import nn
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import fracpool as fp
from fracpool.nn import FractionalAvgPool2d, FractionalCellMaxPool2d
from fracpool.nn._cell_counts import LONGEST_SYMBOLIC_AXIS, _integer_rule

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")

KINDS = FractionalAvgPool2d, FractionalCellMaxPool2d
both_kinds = pytest.mark.parametrize("kind", KINDS, ids=["average", "maximum"])
both_sources = pytest.mark.parametrize("seed", [5, 0], ids=["seeded", "unseeded"])
OPTIONS = [
    {"pooling_ratio": (1.44, 1.2)},
    {"output_size": (5, 7), "pseudo_random": True, "overlapping": True},
]
# Float32 rounds 108 / 1.44 and 12 / 1.2 up to whole numbers, but not 36 / 1.44 and 18 / 1.2.
SHAPES = [(3, 2, 36, 18), (4, 2, 108, 12), (2, 2, 11, 30)]

plain = functools.partial(checkpoint, use_reentrant=False)
reentrant = functools.partial(checkpoint, use_reentrant=True)


def direct(function, *inputs):
    return function(*inputs)


def twins(kind=FractionalAvgPool2d, seed=5, **options):
    layer = kind(**(options or {"pooling_ratio": 1.44}), seed=seed)
    return layer, copy.deepcopy(layer)


@pytest.fixture(autouse=True)
def fresh_start():
    torch.manual_seed(0)
    torch.compiler.reset()


def gradients(program, steps=2, **layer):
    """Of some training steps on one input, and the calls that the layer counted."""
    layer, x = twins(**layer)[0], torch.rand(1, 2, 23, 29, generator=torch.manual_seed(0))
    x.requires_grad_()
    for _ in range(steps):
        loss = program(lambda x: layer(x).square(), x).sum()
        loss.backward(retain_graph=True)
        loss.backward()
    return x.grad, layer.step


def offloaded(block, x):
    with torch.autograd.graph.save_on_cpu():
        y = block(x)
    return y.sin()


PROGRAMS = {
    "once": lambda through, block, x: through(block, x),
    "twice in a block": lambda through, block, x: through(lambda x: block(block(x)), x),
    "two blocks": lambda through, block, x: through(block, through(block, x)),
    "two views": lambda through, block, x: through(block, x) * through(block, x),
    "beside a plain call": lambda through, block, x: block(through(block, block(x))),
    "under other hooks": lambda through, block, x: through(lambda x: offloaded(block, x), x),
}


@pytest.mark.parametrize("through", [plain, reentrant], ids=["plain", "reentrant"])
@pytest.mark.parametrize("name", PROGRAMS)
@both_kinds
@both_sources
def test_checkpointing_changes_nothing(name, through, kind, seed):
    programs = (functools.partial(PROGRAMS[name], way) for way in (through, direct))
    torch.testing.assert_close(*(gradients(p, kind=kind, seed=seed) for p in programs))


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("inner", [plain, reentrant], ids=["plain", "reentrant"])
@pytest.mark.parametrize("outer", [plain, reentrant], ids=["plain", "reentrant"])
def test_checkpoints_may_nest(outer, inner):
    def program(outer, inner):
        return lambda block, x: outer(lambda x: block(inner(block, block(x))), x)

    torch.testing.assert_close(gradients(program(outer, inner)), gradients(program(direct, direct)))


@pytest.mark.parametrize("place", ["outside", "inside"])
@both_sources
def test_checkpointing_with_the_compiler(place, seed):
    compile = functools.partial(torch.compile, backend="aot_eager_decomp_partition")
    results = []
    for is_compiled in (True, False):
        layer, x = twins(seed=seed)[0], torch.rand(1, 2, 23, 29, generator=torch.manual_seed(0))

        def block(x, layer=layer):
            return layer(layer(x).square()).square()

        run = block
        if is_compiled and place == "outside":
            run = compile(lambda x, block=block: plain(block, x))
        elif is_compiled:
            run = functools.partial(plain, compile(block, fullgraph=True))
        x.requires_grad_()
        for _ in range(2):
            (run(x) * run(x)).sum().backward()
        results.append((x.grad, layer.step))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("budget", [0.0, 0.5, 1.0])
@both_sources
def test_inductor_may_repeat_calls_to_save_memory(seed, budget):
    x = torch.rand(1, 2, 23, 29, generator=torch.manual_seed(0), requires_grad=True)
    (layer, twin), results = twins(seed=seed), []
    compiled = torch.compile(lambda x: layer(layer(x).sin()), fullgraph=True)
    for run, ways in [
        (compiled, (direct, plain, reentrant)),
        (lambda x: twin(twin(x).sin()), (direct,) * 3),
    ]:
        torch.manual_seed(0)
        x.grad = None
        with torch._functorch.config.patch(activation_memory_budget=budget):
            math.prod(way(run, x) for way in ways).sum().backward()
        results.append(x.grad)
    torch.testing.assert_close((results[0], layer.step), (results[1], twin.step))


def test_a_checkpoint_of_a_seeded_layer_cannot_be_compiled_into_one_graph():
    layer, x = twins()[0], torch.rand(1, 1, 9, 9, requires_grad=True)
    with pytest.raises(torch._dynamo.exc.TorchDynamoException, match=r"(?i)side.effect"):
        torch.compile(lambda x: plain(layer, x), fullgraph=True, backend="eager")(x)


class Recomputing(torch.autograd.Function):
    """A checkpoint that is not PyTorch's."""

    @staticmethod
    def forward(ctx, block, x):
        ctx.block, ctx.x = block, x.detach().requires_grad_()
        return block(x)

    @staticmethod
    def backward(ctx, grad):
        with torch.enable_grad():
            return None, torch.autograd.grad(ctx.block(ctx.x), ctx.x, grad)[0]


def test_another_checkpoint_works_if_it_repeats_one_call():
    torch.testing.assert_close(gradients(Recomputing.apply), gradients(direct))
    with pytest.raises(RuntimeError, match="cannot tell which earlier call"):
        gradients(lambda block, x: Recomputing.apply(lambda x: block(block(x)), x))


def test_without_what_an_older_pytorch_lacks(monkeypatch):
    expected, (layer, twin), x = gradients(direct), twins(), torch.rand(1, 2, 23, 29)
    with monkeypatch.context() as briefly:  # since this PyTorch's checkpoints need it
        briefly.delattr(torch.compiler, "is_exporting")
        y = layer(x)
    assert torch.equal(y, twin(x))
    monkeypatch.delattr(torch._C._autograd, "_top_saved_tensors_default_hooks")
    torch.testing.assert_close(gradients(reentrant), expected)
    with pytest.raises(RuntimeError, match="cannot tell which earlier call"):
        gradients(plain)


def test_an_unexplained_call_in_a_backward_pass_is_refused():
    layer, x = twins()[0], torch.rand(1, 1, 9, 9, requires_grad=True)
    y = x.square()
    y.register_hook(lambda grad: grad + layer(grad).sum())
    with pytest.raises(RuntimeError, match="cannot tell which earlier call"):
        y.sum().backward()


@both_kinds
def test_pytorchs_ops_give_the_cells_of_the_kernels(kind):
    r = random.Random(0)
    for _ in range(120):
        sizes = r.randint(1, 40), r.randint(1, r.choice([12, 900]))
        layer = kind(
            output_size=[r.randint((size + 2) // 3, size) for size in sizes],
            pseudo_random=r.random() < 0.5,
            overlapping=r.random() < 0.5,
            seed=r.choice([0, -1, r.getrandbits(64)]),
            seed2=r.choice([0, 2**63 - 1, r.getrandbits(64)]),
        ).eval()
        x = torch.rand(2, 1, *sizes)
        x[0, 0, 0, 0] = torch.inf  # must stay in its cell
        with kernels_run() as kernels:
            torch.testing.assert_close(torch.func.vmap(layer)(x), layer(x))
        assert kernels == ["pool"]


@pytest.mark.parametrize("overlapping", [False, True])
@pytest.mark.parametrize("last", [False, True])
def test_the_first_maximum_of_a_cell_gets_its_gradient(overlapping, last):
    layer = FractionalCellMaxPool2d((1.44, 2.3), overlapping=overlapping, seed=3).eval()
    x = torch.randint(3, (2, 4, 23, 29)).float()  # full of ties
    x.view(-1)[::53], x[0, 0, :5] = torch.nan, -torch.inf
    x = x.to(memory_format=torch.channels_last) if last else x
    options = {"overlapping": overlapping, "data_format": "NCHW"}
    expected, *cells = fp.fractional_max_pool(x.numpy(), (1.44, 2.3), seed=3, **options)
    grad = torch.randint(1, 9, expected.shape).float()
    sent = fp.fractional_max_pool_grad(x.numpy(), grad.numpy(), *cells, **options)
    portable, backward = torch.func.vjp(layer, x)
    with kernels_run() as kernels:
        y = layer(x.requires_grad_())
        results = [(y, *torch.autograd.grad(y, x, grad)), (portable, *backward(grad))]
    assert kernels == ["pool_with_indices", "scatter"]
    assert y.is_contiguous(memory_format=torch.channels_last) == last
    wanted = torch.from_numpy(expected), torch.from_numpy(sent)
    torch.testing.assert_close(results, [wanted] * 2, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_pytorchs_ops_sum_16_bit_floats_widely(dtype):
    layer, x = FractionalAvgPool2d(output_size=1), torch.full((1, 1, 300, 300), 3.0, dtype=dtype)
    torch.testing.assert_close(torch.func.vmap(layer)(x), x[..., :1, :1])


@pytest.mark.parametrize("ratio", [1.0, 1.1, 1.2, 1.3, 2**0.5, 1.44, 1.5, 2.0, 7.3, 1000.1])
def test_the_integer_rule_for_sizes_is_the_float32_one(ratio):
    numerator, denominator, rises = _integer_rule(ratio)
    sizes = torch.arange(LONGEST_SYMBOLIC_AXIS + 1)
    slack = sum(amount * (sizes >= start) for start, amount in rises)
    counts = (sizes * denominator + slack) // numerator
    assert torch.equal(counts, (sizes.float() / torch.full(sizes.shape, ratio)).long())


def saved_export(layer, x, strict=False):
    shapes, file = (dict.fromkeys((0, 2, 3), Dim.DYNAMIC),), io.BytesIO()
    program = torch.export.export(layer, (x,), dynamic_shapes=shapes, strict=strict)
    assert "ops.fracpool" not in program.graph_module.code
    torch.export.save(program, file)
    return torch.export.load(io.BytesIO(file.getvalue())).module()


RECORDERS = {
    "trace": lambda layer, x: torch.jit.trace(layer, x, check_trace=False),
    "fx": lambda layer, x: torch.fx.symbolic_trace(nn.Sequential(layer)),
    "fx of the layer": lambda layer, x: torch.fx.symbolic_trace(layer),
    "export": saved_export,
    "strict export": functools.partial(saved_export, strict=True),
    "compile": lambda layer, x: torch.compile(
        layer, fullgraph=True, dynamic=True, backend="aot_eager"
    ),
}


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize("options", OPTIONS, ids=["ratio", "size"])
@pytest.mark.parametrize("recorder", RECORDERS)
@both_kinds
def test_a_graph_trains_on_the_same_cells_at_any_size(recorder, options, kind):
    layer, twin = twins(kind, **options)
    if recorder in ("trace", "export", "strict export"):  # which draw from PyTorch's generator
        twin = kind(**options)
    graph = RECORDERS[recorder](layer, torch.rand(3, 2, 20, 25))
    for shape in SHAPES:
        x, results = torch.rand(shape, requires_grad=True), []
        for run in (graph, twin):
            torch.manual_seed(shape[0])
            results.append(run(x))
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in results))


@pytest.mark.parametrize(
    "record",
    [RECORDERS["trace"], saved_export, lambda layer, x: make_fx(layer)(x)],
    ids=["trace", "export", "make_fx"],
)
@both_kinds
def test_a_recorded_training_graph_can_be_checkpointed(record, kind):
    for seed in (5, 0):
        x = torch.rand(2, 2, 23, 29, requires_grad=True)
        graph = record(twins(kind, seed)[0], x)
        assert not torch.equal(graph(x), graph(x))
        # TorchScript cannot be stopped early.
        for through in (functools.partial(plain, early_stop=False), reentrant):
            x.grad = None
            with torch.jit.optimized_execution(False):  # or the repeat runs another graph
                y = through(graph, x)
                y.backward(grad := torch.rand_like(y))
            # Both poolings are linear near x, so this holds only if both passes had one grid.
            torch.testing.assert_close((x.grad * x).sum(), (grad * y).sum())


def test_a_graph_with_fixed_cells_can_be_checkpointed():
    layer, x = twins()[0].eval(), torch.rand(3, 2, 20, 25, requires_grad=True)
    graph = RECORDERS["trace"](layer, x)
    results = reentrant(graph, x), layer(x)
    gradients = []
    for y in results:
        x.grad = None
        y.square().sum().backward()
        gradients.append(x.grad)
    torch.testing.assert_close(*gradients)


def test_one_compilation_serves_many_sizes():
    ratios = 1.44, 1.1, 2**0.5, 1.3
    model = nn.Sequential(*(KINDS[i % 2](ratio, seed=i // 2) for i, ratio in enumerate(ratios)))
    twin = copy.deepcopy(model)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in [(2, 3, 20, 25), (4, 5, 27, 14), (3, 2, 41, 38)]:
            x = torch.rand(shape)
            with torch.random.fork_rng():
                expected = twin(x)
            torch.testing.assert_close(compiled(x), expected)


def test_a_saved_trace_runs_at_another_size_or_fails():
    layer, x = FractionalAvgPool2d(2.0, seed=1).eval(), torch.rand(1, 1, 33, 32)
    torch.testing.assert_close(saved_trace(layer, torch.ones(1, 1, 8, 8))(x), layer(x))
    with pytest.raises(RuntimeError, match="exceeds dimension size"):
        saved_trace(FractionalAvgPool2d(output_size=9).eval(), x)(x[..., :8])


@both_kinds
def test_a_deep_network_exports_with_dynamic_sizes(kind):
    options = [{"pooling_ratio": 2**0.5}, {"pooling_ratio": 1.44}, {"output_size": 2}]
    blocks = [(nn.Conv2d(2, 2, 3), kind(**given)) for given in options]
    model = nn.Sequential(*(layer for block in blocks for layer in block)).eval()
    shapes = ({2: Dim("height", min=20), 3: Dim("width", min=20, max=500)},)
    program = torch.export.export(model, (torch.rand(1, 2, 30, 40),), dynamic_shapes=shapes)
    x = torch.rand(1, 2, 158, 21)
    torch.testing.assert_close(program.module()(x), model(x))


def test_an_fx_graph_follows_its_mode_and_runs_hooks_once():
    (layer, twin), x = twins(), torch.rand(1, 2, 23, 19)
    layer.register_forward_hook(lambda module, inputs, output: output + 1)
    graph = torch.fx.symbolic_trace(nn.Sequential(layer))
    for mode in (True, True, False, True):
        torch.testing.assert_close(graph.train(mode)(x), twin.train(mode)(x) + 1)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("tool", ["vmap", "grad", "jvp", "dual"])
@both_kinds
def test_under_torch_func(tool, training, kind):
    (layer, twin), x = twins(kind), torch.rand(2, 23, 19)
    for _ in range(2):
        cells = kind(1.44, seed=5, seed2=int(twin.step)).eval()
        twin.train(training)(x)
        leaf = x.clone().requires_grad_()
        expected = {
            "vmap": cells(torch.stack([x, 2 * x])),
            "grad": torch.autograd.grad(cells(leaf).square().sum(), leaf)[0],
        }.get(tool, (cells(x), cells(x * x)))
        torch.testing.assert_close(TOOLS[tool](layer.train(training), x), expected)
    assert layer.step == twin.step


def test_per_sample_gradients_with_the_buffer_as_an_argument():
    (layer, twin), x = twins(), torch.rand(3, 2, 23, 19, requires_grad=True)

    def loss(x, buffers):
        return torch.func.functional_call(layer, buffers, (x,)).square().sum()

    for _ in range(2):
        actual = torch.func.vmap(torch.func.grad(loss), (0, None))(x, dict(layer.named_buffers()))
        torch.testing.assert_close(actual, torch.autograd.grad(twin(x).square().sum(), x)[0])


@pytest.mark.parametrize("device", ["cpu", "meta"])
@both_kinds
@both_sources
def test_on_another_device(device, kind, seed):
    with torch.device(device):
        y = kind(1.44, seed=seed)(torch.empty(1, 2, 23, 19, device="meta"))
    assert y.is_meta and y.shape == (1, 2, 15, 13)


@both_kinds
def test_unseeded_layers_follow_pytorchs_generator(kind):
    x, layers = torch.rand(1, 1, 40, 40), [kind(1.44) for _ in range(2)]

    def run(seed):
        torch.manual_seed(seed)
        return torch.stack([layer(x) for layer in layers * 2])

    first = run(3)
    assert torch.equal(first, run(3))
    assert len(torch.cat([first, run(4)]).unique(dim=0)) == 8
    torch.manual_seed(3)
    torch.testing.assert_close(torch.func.vmap(layers[0])(x), first[0])


@both_kinds
def test_each_worker_and_epoch_gets_other_cells(kind):
    x, layer = torch.rand(1, 1, 50, 50), kind(1.44)
    loader = torch.utils.data.DataLoader(
        range(4), num_workers=2, collate_fn=lambda _: layer(x), multiprocessing_context="fork"
    )
    assert len(torch.cat([*loader, *loader]).unique(dim=0)) == 8


@both_kinds
@both_sources
def test_always_random_evaluates_as_it_trains(kind, seed):
    x, passes = torch.rand(1, 1, 50, 50), []
    for layer in (kind(1.44, seed=seed), kind(1.44, seed=seed, always_random=True).eval()):
        torch.manual_seed(1)
        with torch.inference_mode():
            passes.append(torch.cat([layer(x) for _ in range(4)]))
    assert torch.equal(*passes) and len(passes[1].unique(dim=0)) == 4
    assert "always_random=True" in repr(layer)


def test_manual_seed_means_the_same_in_another_process():
    program = """
        import torch, fracpool.nn
        torch.manual_seed(3)
        print(fracpool.nn.FractionalAvgPool2d(1.44)(torch.arange(40.0).expand(1, 2, 40)).tolist())
    """
    torch.manual_seed(3)
    here = FractionalAvgPool2d(1.44)(torch.arange(40.0).expand(1, 2, 40))
    assert programs.run(program) == str(here.tolist())


def test_manual_seed_leaves_a_seeded_series_alone():
    x = torch.rand(1, 1, 40, 40)
    expected = fp.fractional_avg_pool(x.numpy(), 1.44, seed=5, data_format="NCHW")[0]
    for seed in (1, 2):
        state = torch.manual_seed(seed).get_state()
        torch.testing.assert_close(twins()[0](x).numpy(), expected)
        assert torch.equal(state, torch.get_rng_state())
