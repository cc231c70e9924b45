"""`fracpool.nn.patch` changes who does the pooling, and nothing that a program can see."""

import contextlib
import copy
import io
import pickle
import random
import re

import pytest
import torch
import torch.nn.functional as F
from captum.attr import DeepLift
from pytorch_calls import TOLERANCES, differentiable_call, outcome, random_call, telling_strides
from pytorch_kernels import kernels_run, patch_every_size
from torch import nn
from torch.utils.checkpoint import checkpoint

from fracpool.compat import torch as ours
from fracpool.nn import patch, replace_pools, restore_pools

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")

CALLS_PER_FUNCTION = 60


@pytest.fixture
def every_size(monkeypatch):
    patch_every_size(monkeypatch)


class Network(nn.Module):
    """Pools with layers and with functions."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 32, 1)
        self.stem, self.head = nn.MaxPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(3)
        self.classify = nn.Linear(32 * 9, 4)

    def forward(self, x):
        x = F.avg_pool2d(self.second(self.stem(self.first(x).tanh())), 3, 1, 1)
        return self.classify(self.head(F.max_pool2d(x.tanh(), 2, 1)).flatten(1))


def test_a_patch_lasts_until_it_is_undone():
    before, x = dict(vars(F)), torch.rand(8, 64, 64, 64)
    handle = patch()
    try:
        with patch(), kernels_run() as nested:
            F.max_pool2d(x, 2)
        with kernels_run() as after_nested:
            F.max_pool2d(input=x, kernel_size=2)
    finally:
        handle.undo()
    with kernels_run() as undone:
        F.max_pool2d(x, 2)
    assert (nested, after_nested, undone) == (["pool"], ["pool"], [])
    assert vars(F) == before


def test_what_pytorch_does_faster_stays_with_it():
    with patch(), kernels_run() as kernels:
        F.max_pool2d(torch.rand(1, 1, 4, 4), 2)
        F.avg_pool2d(torch.rand(8, 64, 16, 16).to(memory_format=torch.channels_last), 2)
        F.adaptive_avg_pool2d(torch.rand(8, 64, 64, 64), output_size=(1, 1))
    assert kernels == []


def test_a_handle_counts_its_calls_by_what_became_of_them():
    x = torch.rand(8, 64, 64, 64)
    with patch() as outer:
        F.max_pool2d(x, 2)
        with patch() as inner, kernels_run() as kernels:
            F.avg_pool2d(x, 2)
            F.adaptive_avg_pool2d(x, 1)
            F.max_pool2d(x.long(), 2)
            F.max_pool2d(x.mT, 2)
            F.max_pool2d(x.to("meta"), 2)
            F.max_pool2d(nn.Parameter(x), 2)
            F.avg_pool2d(x, 2, out=torch.empty(0))
            torch.func.vmap(nn.MaxPool2d(2))(x)
            with torch.autograd.graph.save_on_cpu():
                F.max_pool2d(x, 2)
        F.max_pool2d(x, 2)
    with patch():
        F.max_pool2d(x, 2)
    reasons = ["global pooling", "dtype", "memory layout", "another device", "not a plain tensor"]
    reasons += ["arguments", "traced or transformed", "saved-tensor hooks"]
    assert kernels == ["pool"]
    assert inner.counts == dict.fromkeys(["kernels", *reasons], 1)
    assert outer.counts - inner.counts == {"kernels": 2}


@pytest.mark.parametrize("name", ours.__all__)
def test_a_small_call_is_counted_once(name):
    function, x = differentiable_call(name)
    with patch() as handle:
        function(x, F)
    assert handle.counts == {"small input": 1}


def test_counting_compiles_nothing_again():
    torch.compiler.reset()
    model, x = torch.compile(Network(), fullgraph=True, backend="eager"), torch.rand(1, 3, 16, 16)
    with patch() as handle, torch._dynamo.config.patch(error_on_recompile=True):
        for _ in range(3):
            model(x)
            F.max_pool2d(x, 2)
    assert handle.counts == {"compiled": 4, "small input": 3}


@pytest.mark.parametrize("patched", ["forward", "backward", "both"])
@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("name", ours.__all__)
def test_a_checkpoint_may_outlast_a_patch(name, use_reentrant, patched, every_size):
    function, x = differentiable_call(name)

    def gradient(forward, backward):
        x.grad = None
        torch.manual_seed(0)
        with forward():
            y = checkpoint(lambda x: function(x.exp(), F).sin(), x, use_reentrant=use_reentrant)
        with backward():
            y.sum().backward()
        return x.grad

    stock = contextlib.nullcontext
    passes = {"forward": (patch, stock), "backward": (stock, patch), "both": (patch, patch)}
    with kernels_run() as kernels:
        torch.testing.assert_close(gradient(*passes[patched]), gradient(stock, stock))
    assert bool(kernels) == use_reentrant


@pytest.mark.parametrize("name", ours.__all__)
def test_every_function_reaches_the_kernels(name, every_size):
    function, x = differentiable_call(name)
    expected = function(x, F)
    with patch() as handle, kernels_run() as kernels:
        torch.testing.assert_close(function(x, F), expected)
    assert len(kernels) == 1 and handle.counts == {"kernels": 1}


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_training_gives_the_same_weights(memory_format, every_size):
    torch.manual_seed(0)
    start, labels = Network().to(memory_format=memory_format), torch.randint(4, (16,))
    images = torch.randn(16, 3, 16, 16).to(memory_format=memory_format)

    def train(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        with kernels_run() as kernels:
            for _ in range(5):
                optimizer.zero_grad()
                F.cross_entropy(model(images), labels).backward()
                optimizer.step()
        return model.state_dict(), kernels

    expected, kernels = train(copy.deepcopy(start))
    assert kernels == [] and not torch.allclose(expected["first.weight"], start.first.weight)
    with patch():
        weights, kernels = train(copy.deepcopy(start))
    torch.testing.assert_close(weights, expected)
    assert kernels == (["find", "pool"] * 2 + ["spread", "gather"] * 2) * 5
    weights, kernels = train(replace_pools(copy.deepcopy(start)))
    torch.testing.assert_close(weights, expected)
    assert kernels == ["find", "pool", "spread", "gather"] * 5


def answer(name, x, options, seed, differentiate):
    """The results and the generator's next number, or the error."""
    try:
        return outcome(getattr(F, name), x, options, seed, differentiate), torch.rand(())
    except Exception as error:
        # Which of several bad indices is reported depends on PyTorch's threads.
        return None, (type(error), re.sub(r"max index: -?\d+", "", str(error)))


def assert_unchanged(name, x, options, seed=0, differentiate=False):
    """Whether the kernels ran."""
    expected, theirs = answer(name, x, options, seed, differentiate)
    with patch(), kernels_run() as kernels:
        actual, mine = answer(name, x, options, seed, differentiate)
    assert mine == theirs
    if expected is not None:
        tolerance = TOLERANCES.get(x.dtype, 0) if "max" not in name else 0
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
        for got, wanted in zip(actual, expected, strict=True):
            assert not got.numel() or telling_strides(got) == telling_strides(wanted)
    return expected is not None and bool(kernels)


@pytest.mark.parametrize("name", ours.__all__)
def test_random_calls_give_pytorchs_results_strides_and_errors(name, every_size):
    r, twists, reached = random.Random(name), random.Random(0), 0
    for seed in range(CALLS_PER_FUNCTION):
        torch.manual_seed(seed)
        x, options = random_call(name, r)
        if twists.random() < 0.15 and x.dim() > 1:
            a, b = twists.sample(range(x.dim()), 2)
            x = x.transpose(a, b).contiguous().transpose(a, b)
        if name == "max_pool3d" and x.is_floating_point():
            # If channels are last, PyTorch can index a window of -inf wrongly.
            x[x == -torch.inf] = -9
        differentiate = x.is_floating_point() and r.random() < 0.6
        try:
            reached += assert_unchanged(name, x, options, seed, differentiate)
        except AssertionError as error:
            raise AssertionError(f"{x.dtype} {x.shape} {x.stride()} {options}"[:300]) from error
    assert reached >= 10


@pytest.mark.parametrize(
    ("name", "dtype", "args"),
    [
        ("max_pool1d", torch.int64, (2,)),
        ("avg_pool3d", torch.bfloat16, (2,)),
        ("avg_pool2d", torch.float32, (2, 2, 0, 1)),
        ("avg_pool2d", torch.float32, (2, 2, 0, None)),
        ("avg_pool2d", torch.float32, (range(2, 4),)),
        ("avg_pool2d", torch.float32, ((),)),
        ("max_pool2d", torch.float32, (9,)),
        ("fractional_max_pool2d", torch.float32, (2, None, 0.5)),
        ("fractional_max_pool2d", torch.float32, (2, (2,))),
        ("adaptive_avg_pool1d", torch.float32, ((None,),)),
        ("max_unpool1d", torch.float32, (torch.arange(4).repeat(2, 1), 2, ())),
        ("max_unpool1d", torch.float32, (torch.arange(4).repeat(2, 1), 2, 2, 0, 8)),
    ],
)
def test_what_pytorch_refuses_is_refused_in_its_words(name, dtype, args, every_size):
    x = torch.ones(*(2, 4, 4, 4)[: int(name[-2]) + 1], dtype=dtype)
    with pytest.raises((IndexError, RuntimeError, TypeError)) as theirs:
        getattr(F, name)(x, *args)
    with patch(), pytest.raises(theirs.type) as mine:
        getattr(F, name)(x, *args)
    assert str(mine.value) == str(theirs.value)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ours.__all__)
def test_autocast_gives_pytorchs_dtypes(name, dtype, every_size):
    x = torch.rand(1, 2, *(4, 4, 5)[-int(name[-2]) :]).to(dtype)
    options = {"output_size" if "adaptive" in name else "kernel_size": 2}
    options |= {"norm_type": 2} if "lp" in name else {"output_size": 2} if "frac" in name else {}
    if "unpool" in name:
        options["indices"] = torch.rand(x.shape).flatten(2).argsort().view(x.shape)
    with torch.autocast("cpu"):
        assert answer(name, x, options, 0, False)[0] is not None
        assert assert_unchanged(name, x, options) or dtype == torch.bfloat16


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_small_average_keeps_every_argument(rank):
    name, x = f"avg_pool{rank}d", torch.rand(1, 2, *[7] * rank)
    changes = [{}, {"stride": 3}, {"stride": 2}, {"padding": 1}, {"ceil_mode": True}]
    changes += [{"padding": 1, "count_include_pad": False}] + [{"divisor_override": 2}] * (rank > 1)
    for options in changes:
        assert not assert_unchanged(name, x, {"kernel_size": 3, **options})

    def by_position(*window):
        try:
            return getattr(F, name)(x, *window).tolist()
        except (RuntimeError, TypeError) as error:
            return repr(error)

    for window in [(3, 3, 0.0), (3, 3, False), (3, 3.0), (3, None), (3, 0), (0, 0)]:
        expected = by_position(*window)
        with patch():
            assert by_position(*window) == expected


def test_an_average_still_takes_out(every_size):
    x, out = torch.rand(1, 2, 4, 4), torch.empty(0)
    with patch():
        assert F.avg_pool2d(x, 2, out=out) is out
    assert torch.equal(out, F.avg_pool2d(x, 2))


def test_a_pooled_transposed_sequence_can_be_viewed(every_size):
    sequence = torch.arange(8.0).reshape(1, 4, 2).transpose(1, 2)
    with patch():
        assert F.max_pool1d(sequence, 2).view(1, -1).tolist() == [[2, 6, 3, 7]]


@pytest.mark.filterwarnings("ignore::UserWarning:captum")
def test_captum_knows_the_layers(every_size):
    model = nn.Sequential(nn.MaxPool2d(2), nn.Flatten())
    x, baseline = torch.tensor([[[[1.0, 5], [2, 3]]]]), torch.tensor([[[[4.0, 0], [0, 0]]]])
    with patch(), kernels_run() as kernels:
        patched = DeepLift(model).attribute(x, baseline, target=0)
    restored = DeepLift(restore_pools(replace_pools(model))).attribute(x, baseline, target=0)
    assert patched.flatten().tolist() == restored.flatten().tolist() == [0, 1, 0, 0]
    assert "pool_with_indices" in kernels


@pytest.mark.filterwarnings("ignore::UserWarning:captum")
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_deeplift_knows_the_replaced_layers(rank):
    torch.manual_seed(0)
    pools = getattr(nn, f"MaxPool{rank}d")(2), getattr(nn, f"AvgPool{rank}d")(2)
    model, (x, baseline) = nn.Sequential(*pools, nn.Flatten()), torch.rand(2, 3, 1, *[4] * rank)
    expected = DeepLift(model).attribute(x, baseline, target=0)
    with kernels_run() as kernels:
        actual = DeepLift(replace_pools(model)).attribute(x, baseline, target=0)
    torch.testing.assert_close(actual, expected)
    assert "pool_with_indices" in kernels


def saved_script(model, x):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(model), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "record",
    [
        saved_script,
        torch.jit.trace,
        lambda m, x: pickle.loads(pickle.dumps(torch.fx.symbolic_trace(m))),
        lambda m, x: torch.export.export(m, (x,), dynamic_shapes=({0: torch.export.Dim("n")},)),
        lambda m, x: torch.compile(m, fullgraph=True, dynamic=True, backend="aot_eager"),
        lambda m, x: lambda x: torch.func.vmap(m)(x[:, None])[:, 0],
    ],
    ids=["script", "trace", "fx", "export", "compile", "vmap"],
)
def test_graphs_made_under_a_patch_are_pytorchs(record, every_size):
    torch.compiler.reset()
    model, x = Network().eval(), torch.rand(16, 3, 16, 16)
    with patch():
        graph = record(model, x[:5])
        graph = graph.module() if isinstance(graph, torch.export.ExportedProgram) else graph
        assert "fracpool" not in getattr(graph, "code", "")
        results = [graph(x)]
    with kernels_run() as kernels:
        results.append(graph(x))
    torch.testing.assert_close(results, [model(x)] * 2)
    assert kernels == []


@pytest.mark.parametrize("pool", [nn.MaxPool2d(2), nn.AvgPool2d(2), nn.AdaptiveMaxPool2d(4)])
def test_a_gradient_penalty_reaches_every_parameter(pool, every_size):
    model = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), pool, nn.ReLU(inplace=True))
    x = torch.rand(2, 3, 8, 8, requires_grad=True)

    def penalty():
        (grad,) = torch.autograd.grad(model[:2](x).sum(), x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), list(model.parameters()))

    expected = penalty()
    with patch() as handle:
        torch.testing.assert_close(penalty(), expected)
        model(x).sum().backward()
    assert handle.counts == {"kernels": 2}
