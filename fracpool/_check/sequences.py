"""The boundaries of fractional pooling: drawn from seeds, or checked when they are given."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..kernels.sequences import fill_sequence
from .arrays import as_array, check_fits
from .geometry import Layout, Shape
from .values import entries, integer, is_sequence, real, shown
from .windows import WINDOW_BYTES, Ints


def seeds_of(seed: Any, seed2: Any, deterministic: bool) -> tuple[int, int]:
    pair = integer("seed", seed, None, None) % 2**64, integer("seed2", seed2, None, None) % 2**64
    if deterministic or any(pair):
        return pair
    # From the system, so that forked workers differ and no global generator moves.
    return divmod(int.from_bytes(os.urandom(16), "little"), 2**64)


def ratios_of(pooling_ratio: Any) -> float | tuple[float, ...]:
    if type(pooling_ratio) is float or not is_sequence(pooling_ratio):
        return real("pooling_ratio", pooling_ratio)
    return tuple(
        [real("pooling_ratio", ratio) for ratio in entries("pooling_ratio", pooling_ratio)]
    )


def sizes_for_ratio(layout: Layout, shape: Shape, pooling_ratio: Any) -> Shape:
    """The spatial output sizes, by TensorFlow's float32 division."""
    name, given = "pooling_ratio", ratios_of(pooling_ratio)
    sizes = []
    for axis, (size, ratio) in enumerate(
        zip(shape, layout.per_axis(name, given, 1.0), strict=True)
    ):
        if axis not in layout.spatial:
            if ratio != 1:
                raise ValueError(f"{name} must be 1 on N and C of {layout.letters}, got {given}")
            continue
        if not ratio >= 1:
            raise ValueError(f"{name} is input size over output size, so at least 1; got {given}")
        outputs = int(np.float32(size) / np.float32(min(ratio, 2.0**64)))
        if outputs < 1:
            raise ValueError(
                f"{name} {given} leaves nothing of axis {layout.letters[axis]} of size {size}; "
                f"the shape {shape} was read as {layout.letters}"
            )
        sizes.append(min(outputs, size))  # float32 may round a huge size up
    return tuple(sizes)


def draw(sizes: Shape, outputs: Shape, pseudo_random: bool, seeds: tuple[int, int]) -> list[Ints]:
    if not all(1 <= m <= n for n, m in zip(sizes, outputs, strict=True)):
        raise ValueError(f"output_size {outputs} must lie between 1 and the input size {sizes}")
    check_fits((sum(outputs),), WINDOW_BYTES, "the table of windows for output_size")
    sequences, block = [np.empty(count + 1, np.int64) for count in outputs], 0
    for sequence, size in zip(sequences, sizes, strict=True):
        block = fill_sequence()(sequence, size, pseudo_random, *map(np.uint64, seeds), block)
    return sequences


def checked(sequences: Any, sizes: Sequence[int]) -> list[Ints]:
    if not is_sequence(sequences):
        raise TypeError(f"sequences must hold one array per spatial axis, got {shown(sequences)}")
    sequences = entries("sequences", sequences)
    if len(sequences) != len(sizes):
        raise ValueError(
            f"sequences must hold one array for each of the {len(sizes)} spatial axes, "
            f"got {len(sequences)}: {shown(sequences)}"
        )
    results = []
    for given, size in zip(sequences, sizes, strict=True):
        sequence = np.asarray(as_array("sequences", given))
        if sequence.ndim != 1 or sequence.size < 2:
            raise ValueError(f"sequences must each list at least 2 boundaries, got {shown(given)}")
        if sequence.dtype.kind not in "iu":
            raise TypeError(f"sequences must hold integers, not {sequence.dtype}")
        if sequence[0] < 0 or int(sequence[-1]) > size or (sequence[1:] <= sequence[:-1]).any():
            raise ValueError(f"sequences must rise strictly within [0, {size}], got {shown(given)}")
        results.append(sequence.astype(np.int64))
    return results
