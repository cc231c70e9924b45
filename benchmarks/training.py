"""Time training steps in TensorFlow and JAX, with and without us, against their bounds."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import tensorflow as tf

import fracpool.jax
import fracpool.tensorflow

Call = Callable[[], Any]
Figure = tuple[str, Call, Call, float]  # what is measured, the stock call, ours, the least speed-up
SECONDS, TURN_SECONDS = 3.0, 0.05
NO_SLOWER = 1 / 1.05

_rng = np.random.default_rng(0)


def _data(*shape: int) -> Any:
    return _rng.standard_normal(shape, np.float32)


def _median_times(*calls: Call) -> list[float]:
    """The calls take short turns, so that a busy spell of the machine falls on all of them."""
    times: list[list[float]] = [[] for _ in calls]
    for call in calls:
        call()
    end = time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        for call, own in zip(calls, times, strict=True):
            turn_end = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < turn_end:
                call()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]


def _step(forward: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def step(x: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = forward(x)
        return tape.gradient(y, x, y)

    return step


def fractional_average() -> Iterator[Figure]:
    x = tf.constant(_data(8, 94, 94, 64))

    def call(nn: Any, seed: int) -> Call:
        ratio = [1, 1.44, 1.44, 1]
        step = tf.function(_step(lambda x: nn.fractional_avg_pool(x, ratio, seed=seed).output))
        return lambda: step(x)

    for cells, seed in (("fixed", 1), ("new", 0)):
        name = f"Fractional average of 8x94x94x64, {cells} cells, `tf.function`"
        yield name, call(tf.nn, seed), call(fracpool.tensorflow.nn, seed), 8


def resnet_stem() -> Iterator[Figure]:
    x = jax.numpy.asarray(_data(8, 112, 112, 64))

    def call(forward: Callable[[Any], Any]) -> Call:
        @jax.jit
        def step(x: Any) -> Any:
            y, backward = jax.vjp(forward, x)
            return backward(y)

        return lambda: jax.block_until_ready(step(x))

    window = (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0))
    stock = call(lambda x: jax.lax.reduce_window(x, -np.inf, jax.lax.max, *window))
    ours = call(lambda x: fracpool.jax.max_pool(x, 3, 2, 1))
    yield "3x3 max of 8x112x112x64, `jax.jit`", stock, ours, 10


def patched_models() -> Iterator[Figure]:
    stock_pool = tf.nn.max_pool2d
    with fracpool.tensorflow.patch():
        patched_pool = tf.nn.max_pool2d

    def call(pool: Any, x: Any, kernel: Any, trains: bool, traces: bool) -> Call:
        def model(x: Any) -> Any:
            return pool(tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME")), 2, 2, "VALID")

        run = _step(model) if trains else model
        run = tf.function(run) if traces else run
        return lambda: run(x)

    # The middle size is the least at which the patch takes over.
    for shape in ((1, 8, 8, 4), (1, 64, 64, 64), (8, 64, 64, 64), (8, 128, 128, 4)):
        x, kernel = tf.constant(_data(*shape[:3], 3)), tf.constant(_data(1, 1, 3, shape[3]))
        for trains in (True, False):
            for traces in (True, False):
                name = (
                    f"Patched convolution and max of {'x'.join(map(str, shape))}, "
                    f"{'step' if trains else 'inference'}, {'`tf.function`' if traces else 'eager'}"
                )
                stock, ours = (
                    call(p, x, kernel, trains, traces) for p in (stock_pool, patched_pool)
                )
                yield name, stock, ours, NO_SLOWER


def main() -> int:
    print("| Measure | Stock, ms | Ours, ms | Speed-up | At least |")
    print("| --- | ---: | ---: | ---: | ---: |")
    missed = False
    for measure in (fractional_average, resnet_stem, patched_models):
        for name, *calls, bound in measure():
            stock, ours = _median_times(*calls)
            misses = stock / ours < bound
            times = f"{1e3 * stock:.3g} | {1e3 * ours:.3g}"
            aim = f"{bound:.2g}{' (missed)' * misses}"
            print(f"| {name} | {times} | {stock / ours:.3g} | {aim} |", flush=True)
            missed |= misses
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
