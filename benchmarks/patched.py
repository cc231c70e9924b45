"""Models with and without ``fracpool.nn.patch()``, from a lone tiny layer to a ResNet's stem.

    python benchmarks/patched.py [--seconds S] [--threads N]

Fails if any patched model is more than 5% slower than the stock one. Needs torch.
"""

import argparse
import contextlib
import statistics
import sys
import time
import timeit

import torch
from torch import nn

import fracpool as fp
import fracpool.nn

MOST_SLOWDOWN = 1.05
TURN_SECONDS = 0.002


def lenet():
    first = nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(6, 16, 5), nn.ReLU(), nn.AvgPool2d(2)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(256, 10))


def stem():
    return nn.Sequential(nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1))


def cases():
    """A name, a model and its input. Lone layers leave the patch nowhere to hide."""
    layers = {
        "max": nn.MaxPool2d(2),
        "average": nn.AvgPool2d(2),
        "global average": nn.AdaptiveAvgPool2d(1),
        "adaptive max": nn.AdaptiveMaxPool2d(3),
    }
    for name, layer in layers.items():
        for shape in [(1, 1, 4, 4), (4, 64, 16, 16), (8, 64, 64, 64)]:
            x = torch.randn(shape)
            yield name, layer, x
            if shape[1] > 1:
                yield f"{name}, channels last", layer, x.to(memory_format=torch.channels_last)
    yield "LeNet", lenet(), torch.randn(1, 1, 28, 28)
    yield "LeNet", lenet(), torch.randn(64, 1, 28, 28)
    yield "ResNet stem", stem(), torch.randn(4, 3, 224, 224)


def step_of(model, x, training):
    if not training:
        model.requires_grad_(False)
        return lambda: model(x)
    leaves = [x.detach().requires_grad_(), *model.requires_grad_().parameters()]
    grad = torch.ones_like(model(x))
    return lambda: torch.autograd.grad(model(leaves[0]), leaves, grad)


def contenders(model, x, training):
    """The stock step and ours, each with the context that it runs in."""
    step = step_of(model, x, training)
    return (step, contextlib.nullcontext), (step, fp.nn.patch)


def compare(sides, seconds):
    """The stock time, and ours over it. Short turns share out a noisy spell."""

    def turn(is_ours, calls):
        step, context = sides[is_ours]
        with context():
            timeit.timeit(step, number=1 + calls // 4)  # compiles, and refills the caches
            return timeit.timeit(step, number=calls) / calls

    calls = max(1, int(TURN_SECONDS / min(turn(True, 3), turn(False, 3))))
    pairs, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end or len(pairs) < 10:
        order = (False, True) if len(pairs) % 2 else (True, False)
        pairs.append({is_ours: turn(is_ours, calls) for is_ours in order})
    stock = statistics.median(pair[False] for pair in pairs)
    return stock, statistics.median(pair[True] / pair[False] for pair in pairs)


def race(description, label, cases, contenders):
    """Print a row for each case, and return whether any was too slow."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each comparison")
    parser.add_argument("--threads", type=int, help="for both libraries")
    args = parser.parse_args()
    if args.threads:
        torch.set_num_threads(args.threads)
        fp.set_num_threads(args.threads)

    worst = 0.0
    print(f"{f'stock time, and {label} over stock':47}{'inference':>20}{'training':>20}")
    for name, model, x in cases:
        results = [compare(contenders(model, x, mode), args.seconds) for mode in (False, True)]
        figures = "".join(f"{1e6 * stock:11.1f} us {ratio:5.2f}" for stock, ratio in results)
        print(f"{name:32}{'x'.join(map(str, x.shape)):15}{figures}", flush=True)
        worst = max(worst, *(ratio for _, ratio in results))
    print(f"worst: {worst:.2f}, allowed: {MOST_SLOWDOWN}")
    return worst > MOST_SLOWDOWN


if __name__ == "__main__":
    sys.exit(race(__doc__, "patched", cases(), contenders))
