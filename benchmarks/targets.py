"""Measure the promises that need no rival, and print each beside its bound."""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from workers import median_time

import fracpool as fp

Figure = tuple[str, float, float | None]  # what was measured, its value, and its bound
ROUNDS = 7
# Some seconds of tiny calls, to outlast a spell in which another program shares the core.
REPEATS = 2000
FIRST_RESULT = """
import time
start = time.perf_counter()
import numba
imported = time.perf_counter()
import numpy as np, fracpool as fp
making = time.perf_counter()
x = np.ones((8, 64, 112, 112), np.float32)
made = time.perf_counter()  # new pages can take longer than all the rest, and are not ours
fp.max_pool(x, 3, 2, 1, data_format="NCHW")
print((time.perf_counter() - start - (made - making)) / (imported - start))
"""

_rng = np.random.default_rng(0)


def _data(*shape: int) -> Any:
    return _rng.standard_normal(shape, np.float32)


def _ratio(call: Callable[[], Any], base: Callable[[], Any]) -> float:
    rounds = [(median_time(call), median_time(base)) for _ in range(ROUNDS)]
    return min(ours for ours, _ in rounds) / min(theirs for _, theirs in rounds)


def start_up() -> Iterator[Figure]:
    def ratio(cache: str) -> float:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an install has its bytecode
        return float(subprocess.check_output([sys.executable, "-c", FIRST_RESULT], env=environment))

    with tempfile.TemporaryDirectory() as folder:
        caches = [f"{folder}/{index}" for index in range(ROUNDS)]
        cold, warm = (float(np.median([*map(ratio, caches)])) for _ in range(2))
    yield "Import and first result over `import numba`, empty cache", cold, 5
    yield "Import and first result over `import numba`, full cache", warm, 1.35


def tiny_calls() -> Iterator[Figure]:
    def microseconds(call: Callable[[], Any], number: int) -> float:
        return 1e6 * min(timeit.repeat(call, number=number, repeat=REPEATS)) / number

    x, planes = _data(1, 10, 10, 16), _data(1, 16, 10, 10)
    yield "2x2 max of 10x10x16, NHWC, us", microseconds(lambda: fp.max_pool(x, 2), 500), 3
    yield (
        "The same, NCHW, us",
        microseconds(lambda: fp.max_pool(planes, 2, data_format="NCHW"), 500),
        3,
    )
    x = _data(1, 28, 28, 16)
    yield (
        "Fractional max of 28x28x16, fixed seed, us",
        microseconds(lambda: fp.fractional_max_pool(x, 1.4, seed=1), 100),
        None,
    )
    yield (
        "The same, with new cells, us",
        microseconds(lambda: fp.fractional_max_pool(x, 1.4), 100),
        None,
    )


def new_shapes() -> Iterator[Figure]:
    """What the first call on a shape costs beyond the third."""
    whole, ones = _data(170, 170), np.ones(170 * 170, np.float32)
    shapes = list(itertools.product(range(70, 170), repeat=2))
    kinds: dict[str, Callable[[Any, Any], Any]] = {
        "3x3 max": lambda x, _: fp.max_pool(x, 3, 2),
        "3x3 max of a crop": lambda x, _: fp.max_pool(whole[: len(x), : x.shape[1]], 3, 2),
        "adaptive average": lambda x, _: fp.adaptive_avg_pool(x, 31),
        "fractional average": lambda x, _: fp.fractional_avg_pool(x, 1.44),
        "average's gradient": lambda x, grad: fp.avg_pool_grad(x.shape, grad, 2),
        "maximum's gradient": lambda x, grad: fp.max_pool_grad(x, grad, 2),
    }

    def seconds(pool: Callable[[Any, Any], Any], h: int, w: int) -> list[float]:
        arrays = (ones[: a * b].reshape(a, b) for a, b in ((h, w), (h // 2, w // 2)))
        return timeit.repeat(functools.partial(pool, *arrays), number=1, repeat=1)

    for name, pool in kinds.items():
        batches = _rng.permutation(shapes)[: 200 * ROUNDS].reshape(ROUNDS, -1, 2).tolist()
        times = [
            [[seconds(pool, *shape) for shape in batch] for _ in range(3)] for batch in batches
        ]
        first, _, third = np.median(times, axis=(2, 3)).min(axis=0)
        yield f"A new shape's extra cost, {name}, us", 1e6 * (first - third), 10


def long_windows() -> Iterator[Figure]:
    shapes = {"NCHW": (1, 8, 512, 512), "NHWC": (1, 192, 192, 64)}
    for pool, (layout, shape) in itertools.product((fp.max_pool, fp.avg_pool), shapes.items()):
        x = _data(*shape)
        calls = (functools.partial(pool, x, k, 1, "SAME", data_format=layout) for k in (63, 9))
        yield f"63x63 over 9x9, {pool.__name__}, {layout}", _ratio(*calls), 2


def ten_times_the_input() -> Iterator[Figure]:
    x = _data(320, 112, 112, 64)
    out = np.ones((320, 56, 56, 64), np.float32)
    calls = (functools.partial(fp.max_pool, x[:n], 3, 2, 1, out=out[:n]) for n in (320, 32))
    yield "1 GB over 100 MB", _ratio(*calls), 12


def missing_data() -> Iterator[Figure]:
    x = _data(4096, 4096)
    holes = _rng.random(x.shape) < 0.1
    kinds: dict[str, tuple[Any, dict[str, Any]]] = {
        "skip_nan": (np.where(holes, np.nan, x), {"skip_nan": True}),
        "nodata": (np.where(holes, -9999, x), {"nodata": -9999}),
        "a mask": (np.ma.MaskedArray(x, holes), {}),
    }
    for pool, window in itertools.product((fp.max_pool, fp.avg_pool), ((2, 2, 0), (3, 1, 1))):
        plain = functools.partial(pool, x, *window)
        calls = [
            functools.partial(pool, data, *window, **options) for data, options in kinds.values()
        ]
        name = f"{pool.__name__} {window[0]}x{window[0]}, stride {window[1]}"
        yield (
            f"Slowest of {', '.join(kinds)} over plain, {name}",
            max(_ratio(c, plain) for c in calls),
            2,
        )


def extra_memory() -> Iterator[Figure]:
    for shape, dtype, layout in (
        ((3000, 4000, 3), "uint8", "HWC"),
        ((128, 512, 512), "uint16", "DHW"),
    ):
        x = np.ones(shape, dtype)
        halve = functools.partial(fp.avg_pool, x, 2, dtype=dtype, data_format=layout)
        halve()  # not the compiler's memory
        tracemalloc.start()
        result = halve()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield (
            f"Extra memory to halve {dtype}, % of the input",
            100 * (peak - result.nbytes) / x.nbytes,
            10,
        )


def table_memory() -> Iterator[Figure]:
    def adapt_often(x: Any) -> None:
        for shorter in range(320):
            fp.adaptive_avg_pool(x[shorter:], 500_000)

    in_volume = {"data_format": "DHW", "return_indices": True}
    cases: dict[str, tuple[Any, Callable[[Any], Any]]] = {
        "31x31x1 with indices": (
            _data(1000, 1000, 1),
            lambda x: fp.max_pool(x, (31, 31, 1), 1, **in_volume),
        ),
        "windows over four axes": (
            _data(1, 200, 200, 4, 2),
            lambda x: fp.max_pool(x, (1, 31, 31, 2, 2), 1),
        ),
        "20 million rows": (np.ones((20_000_000, 2), np.uint8), lambda x: fp.max_pool(x, 2, 1)),
        "320 adaptive lengths": (_data(2_000_001), adapt_often),
    }
    for name, (x, pool) in cases.items():
        tracemalloc.start()
        results = pool(x)
        arrays = results if isinstance(results, tuple) else [] if results is None else [results]
        peak = tracemalloc.get_traced_memory()[1] - sum(array.nbytes for array in arrays)
        tracemalloc.stop()
        yield f"Memory beyond the arrays, {name}, MB", peak / 1e6, 100


def busy_core() -> Iterator[Figure]:
    def mean_time(threads: int) -> float:
        fp.set_num_threads(threads)
        calls, start = 0, time.perf_counter()
        while time.perf_counter() - start < 1:
            fp.max_pool(x, 3, 2, 1)
            calls += 1
        return (time.perf_counter() - start) / calls

    x, threads = _data(1, 112, 112, 64), fp.get_num_threads()
    mean_time(threads)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        try:
            alone, shared = np.mean([(mean_time(1), mean_time(threads)) for _ in range(3)], axis=0)
        finally:
            hog.kill()
    yield "Mean call beside a busy process, over one thread's", shared / alone, 1.5


def main() -> int:
    print("| Measure | Value | Bound |\n| --- | ---: | ---: |")
    missed = False
    for measure in (
        start_up,
        tiny_calls,
        new_shapes,
        long_windows,
        ten_times_the_input,
        missing_data,
        extra_memory,
        table_memory,
        busy_core,
    ):
        for name, value, bound in measure():
            misses = bound is not None and bool(value > bound)
            print(f"| {name} | {value:.3g} | {bound or ''}{' (missed)' * misses} |", flush=True)
            missed |= misses
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
