"""Rank random calls by their time per byte, to find where a kernel falls off a cliff.

python benchmarks/cliffs.py [--seed N] [--calls N] [--shown N]

A call's cost is its time over that of copying as many bytes as it reads and writes.
"""

import argparse
import math
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import fracpool as fp

ELEMENTS = 1 << 20
DTYPES = ["float32"] * 5 + ["uint8", "uint8", "uint16", "float16", "float64", "int64"]
# Quantiles and modes are left out: their cost is meant to grow with the window.
KINDS = ["max", "avg", "sum", "lp", "std", "indices", "avg_grad", "max_grad", "adaptive", "area"]


def seconds(call: Callable[[], Any]) -> float:
    call()
    times: list[float] = []
    while len(times) < 2 or (len(times) < 20 and sum(times) < 0.05):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


class Draw:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def one_of(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def size(self, most: float) -> int:
        """Evenly spread in its logarithm."""
        return int(max(most, 1) ** self.rng.random() + 0.5)

    def array(self) -> tuple[Any, tuple[int, ...]]:
        """With the axes to pool."""
        channels, rank = self.one_of(1, 1, 1, 3, self.size(512)), self.one_of(1, 2, 2, 2, 3)
        planes = self.one_of(1, self.size(ELEMENTS / channels / 4**rank))
        shares = self.rng.dirichlet([3] * rank)
        sizes = [max(round((ELEMENTS / channels / planes) ** share), 2) for share in shares]
        x = self.rng.integers(0, 100, (planes, *sizes, channels)).astype(self.one_of(*DTYPES))
        return x, tuple(range(1, rank + 1))

    def window(self, sizes: list[int]) -> dict[str, Any]:
        taps, dilation = self.one_of(2, 3, self.size(12), self.size(300)), self.one_of(1, 1, 1, 2)
        ksize = [max(min(taps, (size - 1) // dilation + 1), 1) for size in sizes]
        strides, padding = self.one_of(1, 2, 3, ksize), self.one_of("VALID", "SAME")
        return {"ksize": ksize, "strides": strides, "padding": padding, "dilation": dilation}

    def call(self) -> tuple[Any, "partial[Any]"]:
        (x, axis), kind = self.array(), self.one_of(*KINDS)
        sizes = [x.shape[a] for a in axis]
        if kind in ("adaptive", "area"):
            pool = fp.area_pool if kind == "area" else fp.adaptive_avg_pool
            return x, partial(pool, x, output_size=[self.size(n) for n in sizes], axis=axis)
        window = self.window(sizes) | {"axis": axis}
        if kind.endswith("grad"):
            grad = np.ones(fp.output_shape(x.shape, **window), np.float32)
            given = x.shape if kind == "avg_grad" else x
            return x, partial(getattr(fp, f"{kind[:3]}_pool_grad"), given, grad, **window)
        own = {"indices": {"return_indices": True}, "lp": {"p": self.one_of(1, 2, 2.5, 3)}}
        pool = getattr(fp, f"{kind.replace('indices', 'max')}_pool")
        return x, partial(pool, x, **own.get(kind, {}), **window)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in (("seed", 0), ("calls", 200), ("shown", 25)):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    source, target = np.ones((2, 4 * ELEMENTS), np.uint8)
    per_byte = seconds(partial(np.copyto, target, source)) / (2 * source.nbytes)
    draw, rows = Draw(args.seed), []
    for _ in range(args.calls):
        x, call = draw.call()
        result = call()
        moved = x.nbytes + sum(a.nbytes for a in (result if type(result) is tuple else [result]))
        options = {key: value for key, value in call.keywords.items() if key != "axis"}
        kernels = ", ".join(re.findall("kernels: (.*)", str(fp.explain(call)))[:2])
        text = f"{call.func.__name__} {x.dtype} {x.shape} {options}: {kernels}"
        rows.append((seconds(call) / (moved * per_byte), text))
    rows.sort(reverse=True)
    for cost, text in rows[: args.shown]:
        print(f"{cost:7.1f}  {text}")
    mean = math.exp(sum(math.log(cost) for cost, _ in rows) / len(rows))
    print(f"median {rows[len(rows) // 2][0]:.1f}, geometric mean {mean:.1f}")


if __name__ == "__main__":
    main()
