"""The pyramid of examples/pyramid.py, by fracpool and by ``dask.array.coarsen``.

    python benchmarks/pyramid.py [--shape D H W] [--folder FOLDER]

Each job has its own process. The default volume takes 4.3 GB, and the run about 5 GB of disk
in a temporary folder. Fails if the results differ, or if fracpool's peak memory reaches 1 GB.
"""

import argparse
import math
import multiprocessing
import resource
import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np

EXAMPLE = runpy.run_path(str(Path(__file__).resolve().parents[1] / "examples" / "pyramid.py"))
LEVELS, REPEATS, MEMORY_LIMIT = 3, 5, 10**9
LARGEST_IN_MEMORY = (256, 1024, 1024)


def rounded_mean(blocks: np.ndarray, axis: Any = None) -> np.ndarray:
    return np.rint(blocks.mean(axis)).astype(blocks.dtype)


def coarsen(volume: da.Array) -> da.Array:
    return da.coarsen(rounded_mean, volume, {0: 2, 1: 2, 2: 2})


SHRINKERS = {"fracpool": EXAMPLE["means"], "coarsen": coarsen}


def make_volume(folder: Path, shape: tuple[int, ...]) -> None:
    EXAMPLE["make_volume"](folder / "0.zarr", shape)


def zarr_to_zarr(name: str, folder: Path) -> tuple[float, int]:
    """Seconds, with any compiling, and the peak resident bytes of this process."""
    started = time.perf_counter()
    for level in range(1, LEVELS + 1):
        EXAMPLE["add_level"](folder, level, SHRINKERS[name])
    seconds, peak = (
        time.perf_counter() - started,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    return seconds, peak * (1 if sys.platform == "darwin" else 1024)


def in_memory(name: str, folder: Path) -> float:
    """The best seconds for one level, from chunks in memory to chunks in memory."""
    volume = da.from_zarr(str(folder / "0.zarr"))[tuple(map(slice, LARGEST_IN_MEMORY))].persist()
    times = []
    for _ in range(1 + REPEATS):
        started = time.perf_counter()
        SHRINKERS[name](volume).persist()
        times.append(time.perf_counter() - started)
    return min(times[1:])


def levels_agree(*folders: Path) -> bool:
    levels = range(1, LEVELS + 1)
    pairs = [[da.from_zarr(str(folder / f"{n}.zarr")) for folder in folders] for n in levels]
    return all(dask.compute(*((ours == theirs).all() for ours, theirs in pairs)))


def alone(job: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(job, *args).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", type=int, nargs=3, default=(512, 2048, 2048))
    parser.add_argument("--folder", type=Path, help="where the temporary folder goes")
    args = parser.parse_args()
    shape = tuple(args.shape)
    if any(size < 1 or size % 2**LEVELS for size in shape):
        parser.error(f"coarsen needs a --shape of positive multiples of {2**LEVELS}, got {shape}")

    print(f"Zarr to Zarr: {LEVELS} levels of {shape} uint16, {2e-9 * math.prod(shape):.2f} GB")
    print(f"In memory: one level of {tuple(map(min, shape, LARGEST_IN_MEMORY))}\n")
    print("| | Zarr to Zarr | Peak memory | In memory |\n| --- | --- | --- | --- |", flush=True)
    with tempfile.TemporaryDirectory(dir=args.folder) as temporary:
        root, rows = Path(temporary).resolve(), {}
        alone(make_volume, root, shape)
        for name in SHRINKERS:
            (root / name).mkdir()
            (root / name / "0.zarr").symlink_to(root / "0.zarr")
            seconds, peak = alone(zarr_to_zarr, name, root / name)
            best = alone(in_memory, name, root)
            rows[name] = seconds, peak, best
            print(f"| {name} | {seconds:.1f} s | {peak / 1e6:.0f} MB | {best:.3f} s |", flush=True)
        if not alone(levels_agree, *(root / name for name in SHRINKERS)):
            sys.exit("the two pyramids differ")
    ratios = (theirs / ours for ours, theirs in zip(*rows.values(), strict=True))
    print("| coarsen / fracpool |", " | ".join(f"{ratio:.1f}x" for ratio in ratios), "|")
    if rows["fracpool"][1] >= MEMORY_LIMIT:
        sys.exit("fracpool's peak memory is not under 1 GB")


if __name__ == "__main__":
    main()
