"""Time convolutional networks under `jax.jit`, with our pools and with XLA's own op."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from unrepeated import Call, Row, data, report

import fracpool.jax as fj

NO_SLOWER = 0.95
# The input, the channels after each convolution, and the pools: their kind, size and stride.
NETWORKS = {
    "Small CNN, one image": ((1, 32, 32, 3), (32, 64), "max", 2, 2),
    "Small CNN": ((64, 32, 32, 3), (32, 64), "max", 2, 2),
    "Small CNN of averages": ((64, 32, 32, 3), (32, 64), "avg", 2, 2),
    "Small CNN of overlapping windows": ((64, 32, 32, 3), (32, 64), "max", 3, 2),
    # From here on our kernels run. The first two are near the least work at which they do.
    "The same on twice the batch": ((128, 32, 32, 3), (32, 64), "max", 3, 2),
    "The same with averages": ((128, 32, 32, 3), (32, 64), "avg", 3, 2),
    "A ResNet's stem": ((8, 112, 112, 3), (64,), "max", 3, 2),
    "An Inception branch": ((8, 28, 28, 3), (192,), "max", 3, 1),
}


def _xlas_pool(kind: str, size: int, stride: int, x: jax.Array) -> jax.Array:
    window = (1, size, size, 1), (1, stride, stride, 1), "SAME"
    if kind == "max":
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, *window)
    return jax.lax.reduce_window(x, 0.0, jax.lax.add, *window) / size**2


def _our_pool(kind: str, size: int, stride: int, x: jax.Array) -> jax.Array:
    if kind == "max":
        return fj.max_pool(x, size, stride, "SAME")
    return fj.avg_pool(x, size, stride, "SAME", divisor="INCLUDE_PADDING")


def _inference(pool: Callable[[Any], Any], arrays: list[jax.Array]) -> Call:
    @jax.jit
    def network(x: jax.Array, *weights: jax.Array) -> jax.Array:
        layouts = "NHWC", "HWIO", "NHWC"
        for w in weights:
            x = jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layouts)
            x = pool(jax.nn.relu(x))
        return x

    return lambda: network(*arrays).block_until_ready()


def networks() -> Iterator[Row]:
    for name, (shape, channels, kind, size, stride) in NETWORKS.items():
        weights = [data(3, 3, *pair) for pair in pairwise((shape[-1], *channels))]
        arrays = jax.device_put([data(*shape), *weights])
        ours, xlas = (
            _inference(partial(pool, kind, size, stride), arrays)
            for pool in (_our_pool, _xlas_pool)
        )
        np.testing.assert_allclose(ours(), xlas(), rtol=1e-4, atol=1e-3)
        call = f"{size}x{size} {kind} at stride {stride}, on {'x'.join(map(str, shape))}"
        yield f"{name}: {call}; `reduce_window`", ours, xlas, NO_SLOWER


if __name__ == "__main__":
    sys.exit(report(networks()))
