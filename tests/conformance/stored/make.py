"""Store models and programs as the installed release writes them, with the answers it gives.

    python make.py FOLDER

e410e1c wrote format-1, and 6bafafa format-2. Never make a folder again: people hold files like
these, and every later release must load them.
"""

import pickle
import sys
from pathlib import Path

import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import fracpool.nn as ours
from fracpool.compat import torch as functional

ARGUMENTS = {
    "MaxPool": (3, 2, 1, 1, False, True),
    "AvgPool": (3, 2, 1, True, False),
    "AdaptiveMaxPool": (3, True),
    "AdaptiveAvgPool": (3,),
    "LPPool": (2, 3, 2, True),
    "MaxUnpool": (2,),
    "FractionalMaxPool": (2, None, 0.6),
}
SIZES = (4, 7, 9)
STEPS = 2


def every_layer():
    """Only classes of PyTorch and fracpool, so that loading needs nothing from this script."""
    layers = nn.ModuleDict({"convolution": nn.Conv2d(2, 2, 1)})
    for name in ours.__all__:
        if name[:-2] in ARGUMENTS:
            layers[name] = getattr(ours, name)(*ARGUMENTS[name[:-2]])
    layers["seeded"] = ours.FractionalAvgPool2d(1.44, seed=-5, seed2=3)
    layers["unseeded"] = ours.FractionalAvgPool2d((1.3, 1.7), overlapping=True)
    layers["sized"] = ours.FractionalAvgPool2d(output_size=(5, 4), pseudo_random=True, seed=2)
    layers["fixed"] = ours.FractionalAvgPool2d(1.44, deterministic=True)
    return layers


def inputs_for(name):
    rank = int(name[-2]) if name[:-2] in ARGUMENTS else 2
    x = torch.rand(1, 2, *SIZES[-rank:])
    return (x, torch.rand(x.shape).flatten(2).argsort().view(x.shape)) if "Unpool" in name else (x,)


def answers(model, inputs):
    """Some more training steps, then evaluation."""
    torch.manual_seed(0)
    modes = [True] * STEPS + [False]

    def run(name, mode):
        # Its draws must not change the samples of PyTorch's fractional layers.
        with torch.no_grad(), torch.random.fork_rng(enabled=name == "unseeded"):
            return model.train(mode)[name](*inputs[name])

    return [{name: run(name, mode) for name in model} for mode in modes]


class Pool(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            [
                ours.MaxPool2d((3, 2), (2, 1), (1, 0), (1, 2), ceil_mode=True),
                ours.AvgPool2d(3, 2, 1, True, False),
                ours.AvgPool2d(2, divisor_override=-3),
                ours.AdaptiveMaxPool2d((None, 4)),
                ours.AdaptiveAvgPool2d((3, None)),
                ours.FractionalMaxPool2d(2, (4, 5), _random_samples=torch.rand(1, 2, 2)),
                ours.FractionalAvgPool2d(1.44, seed=7),
                ours.FractionalAvgPool2d(1.3, pseudo_random=True, overlapping=True).eval(),
            ]
        )

    def forward(self, x):
        return [layer(x) for layer in self.layers]


class PoolWithIndices(Pool):
    def __init__(self):
        super().__init__()
        self.layers = self.layers[:1].extend([self.layers[3], self.layers[5]])
        for layer in self.layers:
            layer.return_indices = True


class Spread(nn.Module):
    def forward(self, grad):
        spread, seeds = torch.ops.fracpool.spread, torch.tensor([3, -4])
        window = [3, 3, 2, 2, 1, 1, 1, 1, 0, 1, 0]
        return [
            spread(grad, None, "avg", 2, window, False, [1, 2, 13, 18]),
            spread(grad, None, "adaptive_avg", 2, [7, 9], True, [1, 2, 10, 11]),
            spread(grad, seeds, "fractional_avg", 2, [7, 9, 0, 1], False, [1, 2, 10, 11]),
        ]


class Scatter(nn.Module):
    def __init__(self):
        super().__init__()
        self.unpool = ours.MaxUnpool2d(2)

    def forward(self, x, indices):
        added = torch.ops.fracpool.scatter(x, indices // 2 - 1, [5, 7], True, True)
        return [self.unpool(x, indices), added]


class Gradient(nn.Module):
    """Both passes of a maximum that keeps a byte for each winner."""

    def forward(self, x):
        layer = None, "max", 2, [3, 3, 2, 2, 1, 1, 1, 1, 0], False
        maxima, places = torch.ops.fracpool._pool_with_places(x, *layer)
        return [maxima, torch.ops.fracpool._gather(maxima, *layer, x.shape, places)]


class Counting(nn.Module):
    """As the compiler records a seeded layer in training."""

    def __init__(self):
        super().__init__()
        self.register_buffer("step", torch.tensor(3))

    def forward(self, x):
        step, advance = torch.ops.fracpool.choose_step(self.step, 7)
        self.step.add_(advance)
        seeds = torch.stack([torch.full_like(step, 7), step])
        return [torch.ops.fracpool.pool(x, seeds, "fractional_avg", 2, [5, 6, 0, 0], False)]


def public_functions():
    functions = {name: getattr(functional, name) for name in functional.__all__}
    return functions | {n: getattr(ours, n) for n in ("patch", "replace_pools", "restore_pools")}


def store_program(path, module, inputs):
    program = torch.export.export(module, inputs)
    for node in program.graph.nodes:  # these name the files of the machine that exported
        for key in ("stack_trace", "from_node", "nn_module_stack"):
            node.meta.pop(key, None)
    torch.export.save(program, path)
    run = torch.export.load(path).module()
    results = [run(*inputs) for _ in range(STEPS)]
    return inputs, [y if torch.is_tensor(y) else list(y) for y in results]  # not fx's own list


def main(folder):
    folder.mkdir()
    (folder / "functions.pickle").write_bytes(pickle.dumps(public_functions()))
    torch.manual_seed(0)
    model = every_layer()
    inputs = {name: inputs_for(name) for name in model}
    for name in [*model] * 3:
        model[name](*inputs[name])
    torch.save(model, folder / "model.pt")
    torch.save(model.state_dict(), folder / "state.pt")
    expected = {"model": (inputs, answers(model, inputs))}

    (x,) = inputs["MaxPool2d"]
    last, unpooled = x.to(memory_format=torch.channels_last), inputs["MaxUnpool2d"]
    # An export holds PyTorch's ops, unless it is of a graph that has ours already.
    for name, module, arguments in [
        ("pool", make_fx(Pool())(x), (x,)),
        ("pool_with_indices", make_fx(PoolWithIndices())(last), (last,)),
        ("spread", Spread(), (x,)),
        ("scatter", make_fx(Scatter())(*unpooled), unpooled),
        ("_gather", Gradient(), (x,)),
        ("choose_step", Counting(), (x,)),
        ("training", model["seeded"].train(), (x,)),
        ("evaluation", model["sized"].eval(), (x,)),
    ]:
        expected[name] = store_program(folder / f"{name}.pt2", module, arguments)
    torch.save(expected, folder / "expected.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
