"""What each kernel family is worth: a call that it takes, timed with it and without.

python benchmarks/families.py [FAMILY ...]

It exits with 1 if a family does not take its call, or gains less than a tenth.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from cliffs import seconds

import fracpool as fp
from fracpool.kernels.switches import switched

LEAST_GAIN = 1.1
Workload = tuple[tuple[int, ...], str, Callable[[Any], Any]]

_planes = {"data_format": "NCHW"}
WORKLOADS: dict[str, Workload] = {
    "argmax_horizontal": (
        (8, 64, 56, 56),
        "f4",
        lambda x: fp.adaptive_max_pool(x, 1, return_indices=True, **_planes),
    ),
    "argmax_permute": ((999, 999), "f4", lambda x: fp.max_pool(x, 3, 2, return_indices=True)),
    "rank_search": ((1024, 1024), "f4", lambda x: fp.median_pool(x, 64)),
    "order_row": ((1024, 1024), "f4", lambda x: fp.median_pool(x, 2)),
    "order_channels": ((4, 64, 64, 64), "f4", lambda x: fp.median_pool(x, 2)),
    "broadcast": (
        (64, 512, 1, 1),
        "f4",
        lambda x: fp.adaptive_avg_pool_grad((64, 512, 7, 7), x, **_planes),
    ),
    "batch_lanes": ((64, 256, 7, 7), "f4", lambda x: fp.adaptive_avg_pool(x, 3, **_planes)),
    "stencil": ((8, 256, 20, 20), "f4", lambda x: fp.max_pool(x, 5, 1, 2, **_planes)),
    "adaptive_1d": ((3_000_000,), "f4", lambda x: fp.adaptive_avg_pool(x, 1_000_001)),
    "thin": ((100_000, 4), "f4", lambda x: fp.avg_pool(x, 3, 1, "SAME")),
    "deinterleave": ((2048, 2048), "u1", lambda x: fp.max_pool(x, 2)),
    "scan": ((2_000_000,), "f8", lambda x: fp.std_pool(x, 500, 1)),
    "shift": ((1024, 1024), "u1", lambda x: fp.max_pool(x, 21, 1)),
    "horizontal": ((64, 512, 7, 7), "f4", lambda x: fp.adaptive_avg_pool(x, 1, **_planes)),
    "downward": (
        (32, 32, 32, 32),
        "f4",
        lambda x: fp.fractional_max_pool(x, 1.44, seed=1, **_planes),
    ),
    "permute": ((64, 16384), "f4", lambda x: fp.fractional_max_pool(x, 1.44, seed=1, axis=1)),
    "quartet": ((4, 40, 40, 256), "f4", lambda x: fp.max_pool(x, 7, 1, 3)),
    "prefix_suffix": ((4, 80, 80, 64), "f4", lambda x: fp.max_pool(x, 31, 1, 15)),
    "accumulate": ((8, 56, 56, 256), "f4", lambda x: fp.adaptive_avg_pool(x, 1)),
}


def gain(family: str) -> float:
    shape, dtype, pool = WORKLOADS[family]
    call = partial(pool, np.random.default_rng(0).integers(0, 99, shape).astype(dtype))
    if family not in str(fp.explain(call)).split():
        return 0
    with switched(without=family):
        without = seconds(call)
    return without / seconds(call)


def main() -> None:
    gains = {family: gain(family) for family in sys.argv[1:] or WORKLOADS}
    for family, ratio in gains.items():
        print(f"{family:20}{ratio:8.2f}x")
    sys.exit(min(gains.values()) < LEAST_GAIN)


if __name__ == "__main__":
    main()
