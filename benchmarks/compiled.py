"""Models under ``torch.compile``, before and after ``fracpool.nn.replace_pools``.

    python benchmarks/compiled.py [--seconds S] [--threads N]

Fails if any replaced model is more than 5% slower than the stock one. Needs torch and a C++
compiler.
"""

import contextlib
import copy
import sys

import torch
from patched import lenet, race, stem, step_of
from torch import nn

from fracpool.nn import replace_pools


def vgg():
    widths = (3, 32), (32, 64), (64, 128)
    blocks = [(nn.Conv2d(*pair, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for pair in widths]
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.AdaptiveAvgPool2d(1))


def cases():
    """Between convolutions, where Inductor works channels-last."""
    yield "LeNet", lenet(), torch.randn(1, 1, 28, 28)
    yield "LeNet", lenet(), torch.randn(64, 1, 28, 28)
    yield "Three VGG blocks", vgg(), torch.randn(16, 3, 64, 64)
    yield "ResNet stem", stem().append(nn.Conv2d(64, 64, 1)), torch.randn(4, 3, 224, 224)


def contenders(model, x, training):
    torch.compiler.reset()
    # The copy shares the weights, so neither model gains from where they lie in memory.
    replaced = replace_pools(copy.deepcopy(model, {id(p): p for p in model.parameters()}))
    compiled = (torch.compile(m, fullgraph=True, dynamic=False) for m in (model, replaced))
    return [(step_of(m, x, training), contextlib.nullcontext) for m in compiled]


if __name__ == "__main__":
    sys.exit(race(__doc__, "replaced", cases(), contenders))
