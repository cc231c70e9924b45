"""Build an image pyramid of a volume or of its labels, Zarr to Zarr, a few chunks at a time.

    python examples/pyramid.py FOLDER [--shape D H W] [--levels N] [--factor F] [--labels]

Level 0 is FOLDER/0.zarr, which is made up if it is not there. Each further level shrinks
every axis by the factor. Needs ``fracpool[dask]`` and ``zarr``.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import dask.array as da
import numpy as np
from dask.diagnostics import ProgressBar

import fracpool as fp

CHUNKS = (64, 256, 256)


def make_volume(path: Path, shape: tuple[int, ...], values: int = 4096) -> None:
    """Write noise, by default of 12 bits as a microscope's camera might."""
    rng = da.random.default_rng(0)
    rng.integers(0, values, shape, np.uint16, chunks=CHUNKS).to_zarr(str(path))


# `ceil_mode` keeps a last, partial block. "SAME" would too, but shifts the grid at factors above 2.


def means(volume: da.Array, factor: int = 2) -> da.Array:
    return fp.avg_pool(volume, factor, ceil_mode=True, axis=(-3, -2, -1), dtype=volume.dtype)


def modes(labels: da.Array, factor: int = 2) -> da.Array:
    """The mean of two labels would be a third.

    By default the smallest of tied labels wins. That is the background, so objects would
    shrink at every level. The first of them favours no label.
    """
    return fp.mode_pool(labels, factor, ceil_mode=True, axis=(-3, -2, -1), ties="first")


def add_level(folder: Path, level: int, shrink: Callable[[da.Array], da.Array] = means) -> da.Array:
    """Write a level from the one below it."""
    smaller = shrink(da.from_zarr(str(folder / f"{level - 1}.zarr"))).rechunk(CHUNKS)
    smaller.to_zarr(str(folder / f"{level}.zarr"), overwrite=True)
    return smaller


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the levels go")
    parser.add_argument("--shape", type=int, nargs=3, default=(128, 512, 512), help="of level 0")
    parser.add_argument("--levels", type=int, default=3, help="how many to add")
    parser.add_argument("--factor", type=int, default=2, help="from one level to the next")
    parser.add_argument("--labels", action="store_true", help="take modes instead of means")
    args = parser.parse_args()
    shrink = functools.partial(modes if args.labels else means, factor=args.factor)

    with ProgressBar():
        if not (args.folder / "0.zarr").exists():
            print(f"level 0: making up a volume of shape {tuple(args.shape)}")
            make_volume(args.folder / "0.zarr", tuple(args.shape), 4 if args.labels else 4096)
        for level in range(1, args.levels + 1):
            written = add_level(args.folder, level, shrink)
            print(f"level {level}: {written.shape} {written.dtype}")


if __name__ == "__main__":
    main()
