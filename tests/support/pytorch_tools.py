"""PyTorch's tools that take a model out of Python."""

import io

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.export import Dim


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def saved_trace(function, x):
    file = io.BytesIO()
    traced = torch.jit.trace(Calling(function), x)
    assert "fracpool::" not in str(traced.inlined_graph)
    torch.jit.save(traced, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def exported(function, x, dynamic=(), strict=False):
    shapes = (dict.fromkeys(dynamic, Dim.DYNAMIC),)
    program = torch.export.export(Calling(function), (x,), dynamic_shapes=shapes, strict=strict)
    assert "ops.fracpool" not in program.graph_module.code
    return program.module()


def dual(function, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(function(forward_ad.make_dual(x, x * x))))


TOOLS = {
    "fx": lambda f, x: torch.fx.symbolic_trace(Calling(f))(x),
    "trace": lambda f, x: saved_trace(f, x + 1)(x),
    "export": lambda f, x: exported(f, x + 1)(x),
    "vmap": lambda f, x: torch.func.vmap(f)(torch.stack([x, 2 * x])),
    "grad": lambda f, x: torch.func.grad(lambda x: f(x).square().sum())(x),
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x * x,)),
    "dual": dual,
}
