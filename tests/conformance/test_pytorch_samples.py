"""The samples that PyTorch tests its own pooling on, for the functions, the layers and `patch`."""

import pytest
import torch
import torch.nn.functional as F
from pytorch_calls import telling_strides
from pytorch_kernels import kernels_run, patch_every_size
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db

import fracpool.nn
from fracpool.compat import torch as ours

# "grad" variants hold the unpooling samples without repeated indices, whose order is undefined.
OPS = [
    op
    for op in op_db
    if op.name.removeprefix("nn.functional.") in ours.__all__
    and ("unpool" not in op.name or op.variant_test_name == "grad")
]
MODULES = [info for info in module_db if info.module_cls.__name__ in fracpool.nn.__all__]


@pytest.fixture(autouse=True)
def every_size(monkeypatch):
    patch_every_size(monkeypatch)


def results_of(function, x, *args, **kwargs):
    """With the gradient last."""
    torch.manual_seed(0)
    x = x.detach().requires_grad_()
    results = function(x, *args, **kwargs)
    results = list(results) if isinstance(results, tuple) else [results]
    grad = torch.arange(results[0].numel(), dtype=x.dtype).view(results[0].shape) % 7
    return *results, *torch.autograd.grad(results[0], x, grad)


def assert_same(actual, expected, strides):
    torch.testing.assert_close(actual, expected, equal_nan=True)
    if strides and expected[0].numel():
        assert [*map(telling_strides, actual)] == [*map(telling_strides, expected)]


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_operator_samples(op):
    name, count, reached = op.name.removeprefix("nn.functional."), 0, 0
    for sample in op.sample_inputs("cpu", torch.float32):
        call = sample.input, *sample.args
        expected = results_of(getattr(F, name), *call, **sample.kwargs)
        samples = sample.kwargs.get("_random_samples")
        if samples is not None and not (samples.min() >= 0 and samples.max() <= 1):
            with pytest.raises(ValueError, match="_random_samples"):  # a documented departure
                getattr(ours, name)(*call, **sample.kwargs)
        else:
            assert_same(results_of(getattr(ours, name), *call, **sample.kwargs), expected, False)
        with fracpool.nn.patch(), kernels_run() as kernels:
            actual = results_of(getattr(F, name), *call, **sample.kwargs)
        assert_same(actual, expected, True)
        count, reached = count + 1, reached + bool(kernels)
    assert reached > count // 3


@pytest.mark.parametrize("op", [op for op in OPS if op.error_inputs_func], ids=lambda op: op.name)
def test_operator_errors_under_a_patch(op):
    for error in op.error_inputs("cpu"):
        sample = error.sample_input
        with fracpool.nn.patch(), pytest.raises(error.error_type, match=error.error_regex):
            function = getattr(F, op.name.removeprefix("nn.functional."))
            function(sample.input, *sample.args, **sample.kwargs)


@pytest.mark.parametrize("info", MODULES, ids=lambda info: info.name)
def test_module_samples(info):
    count, reached = 0, 0
    for sample in info.module_inputs_func(info, "cpu", torch.float32, False, training=True):
        made, given = sample.constructor_input, sample.forward_input
        layer = info.module_cls(*made.args, **made.kwargs).float()
        expected = results_of(layer, *given.args, **given.kwargs)
        with fracpool.nn.patch(), kernels_run() as kernels:
            assert_same(results_of(layer, *given.args, **given.kwargs), expected, True)
        fracpool.nn.replace_pools(layer)
        assert_same(results_of(layer, *given.args, **given.kwargs), expected, False)
        count, reached = count + 1, reached + bool(kernels)
    assert reached > count // 3
