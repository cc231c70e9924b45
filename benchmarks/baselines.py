"""Two engines that need no framework: plain NumPy, and a loop that only moves the bytes."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray
from workloads import SEEDS, Workload

import fracpool as fp

Array = NDArray[Any]


def _bounds(w: Workload) -> list[tuple[Array, Array]]:
    """The starts and stops of the windows on each spatial axis."""
    sizes, bounds = w.shape[1:-1], []
    sequences = fp.pooling_sequences(sizes, w.out_sizes, **SEEDS) if w.ratio else sizes
    for n, m, sequence in zip(sizes, w.out_sizes, sequences, strict=True):
        index = np.arange(m)
        if w.ratio:
            start, stop = sequence[:-1], sequence[1:] + w.overlapping
        elif w.to:
            start, stop = index * n // m, -(-(index + 1) * n // m)
        else:
            start, stop = index * w.s - w.pad, index * w.s - w.pad + w.k
        bounds.append((start.clip(0, n), stop.clip(0, n)))
    return bounds


def _taps(start: Array, stop: Array) -> list[Array]:
    """Each tap of every window. Short windows repeat their last one, which a maximum ignores."""
    return [np.minimum(start + tap, stop - 1) for tap in range((stop - start).max())]


def numpy(w: Workload, x: Array, grad: Array) -> Callable[[], Array]:
    axes = list(zip(w.spatial, _bounds(w), strict=True))

    def largest() -> Array:
        y = x
        for axis, bounds in axes:
            y = functools.reduce(np.maximum, (y.take(tap, axis) for tap in _taps(*bounds)))
        return y

    def mean(y: Array, backward: bool) -> Array:
        for axis, (start, stop) in axes:
            inputs = np.arange(x.shape[axis])[:, None]
            shares = (((start <= inputs) & (inputs < stop)) / (stop - start)).astype(np.float32)
            y = np.moveaxis(np.tensordot(y, shares.T if backward else shares, (axis, 0)), -1, axis)
        return y

    if w.op in ("max", "argmax"):
        return largest
    if w.op != "max_grad":
        return lambda: mean(x, False) if w.op == "avg" else mean(grad, True)

    maxima, flat, winners = largest(), np.arange(x.size).reshape(x.shape), np.int64(0)
    for taps in reversed(list(itertools.product(*(_taps(*bounds) for _, bounds in axes)))):
        where = functools.reduce(
            lambda y, tap: y.take(*tap), zip(taps, w.spatial, strict=True), flat
        )
        winners = np.where(x.take(where) == maxima, where, winners)
    return lambda: np.bincount(winners.ravel(), grad.ravel(), x.size).reshape(x.shape)


@numba.njit(parallel=True)
def _move(source: Array, target: Array) -> None:
    parts = max(source.size, target.size) // 8192 + 1
    for part in numba.prange(parts):
        read = source[part * source.size // parts : (part + 1) * source.size // parts]
        written = target[part * target.size // parts : (part + 1) * target.size // parts]
        digest = np.uint32(0)
        for index in range(read.size):
            digest = np.uint32(digest ^ read[index])
        for index in range(written.size):
            written[index] = digest


def copy(w: Workload, x: Array, grad: Array) -> Callable[[], None]:
    """Read what the pooling must read, and write what it must write into a ready buffer."""
    indices = 8 * grad.size
    read, written = {
        "argmax": (x.nbytes, grad.nbytes + indices),
        "avg_grad": (grad.nbytes, x.nbytes),
        "max_grad": (grad.nbytes + (x.nbytes if w.ratio else indices), x.nbytes),
    }.get(w.op, (x.nbytes, grad.nbytes))
    source, target = np.ones(read // 4, np.uint32), np.ones(written // 4, np.uint32)
    return lambda: _move(source, target)
