"""Build an image pyramid of a uint16 volume, Zarr to Zarr, a few chunks at a time.

    python examples/pyramid.py FOLDER [--shape D H W] [--levels N]

Level 0 is FOLDER/0.zarr, which is made up if it is not there. Each further level halves
every axis. Needs ``fracpool[dask]`` and ``zarr``.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import dask.array as da
import numpy as np
from dask.diagnostics import ProgressBar

import fracpool as fp

CHUNKS = (64, 256, 256)


def make_volume(path: Path, shape: tuple[int, ...]) -> None:
    """Write 12-bit noise, as a microscope's camera might."""
    rng = da.random.default_rng(0)
    rng.integers(0, 4096, shape, np.uint16, chunks=CHUNKS).to_zarr(str(path))


def halve(volume: da.Array) -> da.Array:
    """The rounded mean of each 2 x 2 x 2 block. An odd last plane, row or column is kept."""
    return fp.avg_pool(volume, 2, padding="SAME", data_format="DHW", dtype=volume.dtype)


def add_level(folder: Path, level: int, shrink: Callable[[da.Array], da.Array] = halve) -> da.Array:
    """Write a level from the one below it."""
    smaller = shrink(da.from_zarr(str(folder / f"{level - 1}.zarr"))).rechunk(CHUNKS)
    smaller.to_zarr(str(folder / f"{level}.zarr"), overwrite=True)
    return smaller


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the levels go")
    parser.add_argument("--shape", type=int, nargs=3, default=(128, 512, 512), help="of level 0")
    parser.add_argument("--levels", type=int, default=3, help="how many to add")
    args = parser.parse_args()

    with ProgressBar():
        if not (args.folder / "0.zarr").exists():
            print(f"level 0: making up a volume of shape {tuple(args.shape)}")
            make_volume(args.folder / "0.zarr", tuple(args.shape))
        for level in range(1, args.levels + 1):
            written = add_level(args.folder, level)
            print(f"level {level}: {written.shape} {written.dtype}")


if __name__ == "__main__":
    main()
