"""Pooling one window at a time, slowly and obviously. Shares no code with the package.

An axis is a list of windows, and a window is the list of its real taps.
"""

import collections
import itertools
import math
from fractions import Fraction

import numpy as np


def regular_axis(n, k, s=1, pads=(0, 0), d=1, rounding="floor"):
    lo, hi = pads
    room = Fraction(n + lo + hi - (k - 1) * d - 1, s)
    m = (math.floor(room) if rounding == "floor" else math.ceil(room)) + 1
    if rounding == "ceil_mode" and (m - 1) * s >= n + lo:
        m -= 1
    return [[t for t in range(o * s - lo, o * s - lo + k * d, d) if 0 <= t < n] for o in range(m)]


def same_pads(n, k, s, d=1, lower=False):
    total = max((math.ceil(n / s) - 1) * s + (k - 1) * d + 1 - n, 0)
    small, large = total // 2, total - total // 2
    return (large, small) if lower else (small, large)


def adaptive_axis(n, m):
    return [list(range(o * n // m, math.ceil(Fraction((o + 1) * n, m)))) for o in range(m)]


def fractional_axis(n, sequence, overlapping):
    pairs = itertools.pairwise(sequence)
    return [list(range(lo, min(hi + overlapping, n))) for lo, hi in pairs]


def _windows(x, axes):
    """Yield (output index, taps as (rest..., taps), the taps' flat positions)."""
    pooled = sorted(axes)
    moved = np.moveaxis(x, pooled, range(-len(pooled), 0))
    plane = moved.shape[-len(pooled) :]
    flat = moved.reshape(*moved.shape[: -len(pooled)], math.prod(plane))
    for index in itertools.product(*(range(len(axes[axis])) for axis in pooled)):
        grid = np.ix_(
            *(np.array(axes[axis][o], int) for axis, o in zip(pooled, index, strict=True))
        )
        positions = np.ravel_multi_index(grid, plane).ravel() if all(g.size for g in grid) else []
        positions = np.array(positions, int)
        yield index, flat[..., positions], positions


def pool(x, axes, reduce, dtype):
    """Apply `reduce(taps, positions)` over the last axis of every window's taps."""
    pooled = sorted(axes)
    rest = [size for axis, size in enumerate(x.shape) if axis not in axes]
    out = np.zeros((*rest, *(len(axes[axis]) for axis in pooled)), dtype)
    with np.errstate(all="ignore"):
        for index, taps, positions in _windows(x, axes):
            out[(..., *index)] = reduce(taps, positions)
    return np.moveaxis(out, range(-len(pooled), 0), pooled)


def _winner(taps, largest):
    """The first extreme, or the last NaN."""
    taps = taps.astype(np.float64) if taps.dtype.kind not in "biu" else taps
    best = taps.argmax(-1) if largest else taps.argmin(-1)
    nan = taps != taps
    return np.where(nan.any(-1), taps.shape[-1] - 1 - nan[..., ::-1].argmax(-1), best)


def identity(dtype, largest):
    if dtype.kind == "b":
        return not largest
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if largest else np.iinfo(dtype).max
    return -np.inf if largest else np.inf


def extreme(x, axes, largest=True):
    def reduce(taps, positions):
        if not positions.size:
            return identity(x.dtype, largest)
        return np.take_along_axis(taps, _winner(taps, largest)[..., None], -1)[..., 0]

    return pool(x, axes, reduce, x.dtype)


def winners(x, axes, largest=True):
    return pool(x, axes, lambda t, at: at[_winner(t, largest)] if at.size else -1, np.int64)


def total(x, axes):
    """Exact sums of integers, as Python integers; sums of floats in extended precision."""
    dtype = object if x.dtype.kind in "biu" else np.longdouble
    wide = x.astype(int if x.dtype.kind == "b" else x.dtype if dtype is object else float)
    return pool(wide.astype(dtype), axes, lambda taps, _: taps.sum(-1), dtype)


def counts(shape, axes):
    return pool(np.zeros(shape, bool), axes, lambda _, positions: positions.size, np.int64)


def mean(x, axes, divisor=None):
    divisor = np.maximum(counts(x.shape, axes), 1) if divisor is None else divisor
    with np.errstate(all="ignore"):
        return (total(x, axes) / divisor).astype(np.float64)


def _spread(x, grad, axes, shares):
    """Give each window's gradient to its taps, in the proportions `shares(taps)`."""
    pooled = sorted(axes)
    ends = range(-len(pooled), 0)
    shape = np.moveaxis(x, pooled, ends).shape
    flat = np.zeros((*shape[: -len(pooled)], math.prod(shape[-len(pooled) :])))
    grad = np.moveaxis(np.asarray(grad, np.float64), pooled, ends)
    for index, taps, positions in _windows(x, axes):
        if positions.size:
            flat[..., positions] += grad[(..., *index)][..., None] * shares(taps)
    return np.moveaxis(flat.reshape(shape), ends, pooled)


def mean_grad(shape, grad, axes, divisor=None):
    return _spread(np.zeros(shape), grad, axes, lambda taps: 1 / (divisor or taps.shape[-1]))


def max_grad(x, grad, axes):
    def shares(taps):
        return np.arange(taps.shape[-1]) == _winner(taps, True)[..., None]

    return _spread(x, grad, axes, shares)


def norm(taps, p):
    top = np.abs(taps).max(-1, initial=0)
    if p == math.inf:
        return top
    return top * ((np.abs(taps) / np.where(top, top, 1)[..., None]) ** p).sum(-1) ** (1 / p)


def norm_grad(x, grad, axes, p):
    def shares(taps):
        if p == math.inf:
            return np.sign(taps) * (np.arange(taps.shape[-1]) == np.abs(taps).argmax(-1)[..., None])
        return np.where(
            taps, np.sign(taps) * (np.abs(taps) / norm(taps, p)[..., None]) ** (p - 1), 0
        )

    return _spread(x, grad, axes, shares)


def filled_axis(n, k, s, pads, d, rounding, boundary):
    """As `regular_axis`, but the padding holds elements."""
    count = len(regular_axis(n, k, s, pads, d, rounding))
    after = max((count - 1) * s + (k - 1) * d + 1 - pads[0] - n, 0)
    mode = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}
    padded = np.pad(np.arange(n), (pads[0], after), mode[boundary]).tolist()
    return [padded[o * s : o * s + k * d : d] for o in range(count)]


def statistic(x, present, axes, function, least=1):
    """`function` of the list of each window's present elements, or None if they are too few."""

    def reduce(places, _):
        results = np.empty(places.shape[:-1], object)
        for index in np.ndindex(results.shape):
            taps = [values[place] for place in places[index].tolist() if kept[place]]
            if len(taps) >= least:
                has_nan = function is not len and any(tap != tap for tap in taps)
                results[index] = math.nan if has_nan else function(taps)
        return results

    values = (x if x.dtype.kind in "iu" else x.astype(float)).ravel().tolist()
    kept = np.broadcast_to(present, x.shape).ravel().tolist()
    return pool(np.arange(x.size).reshape(x.shape), axes, reduce, object)


def exact_mean(taps):
    return sum(map(Fraction, taps)) / len(taps)


def variance(taps, ddof=0):
    centre = exact_mean(taps)
    return sum((Fraction(tap) - centre) ** 2 for tap in taps) / (len(taps) - ddof)


def quantile(taps, q=0.5, method="linear"):
    ordered, place = sorted(taps), (len(taps) - 1) * q
    lower, higher = ordered[math.floor(place)], ordered[math.ceil(place)]
    if method in ("lower", "higher", "nearest"):
        return {"lower": lower, "higher": higher, "nearest": ordered[round(place)]}[method]
    share = Fraction(place) % 1 if method == "linear" else Fraction(1, 2)
    return lower if lower == higher else Fraction(lower) * (1 - share) + Fraction(higher) * share


def mode(taps, ties="smallest"):
    counts, reached = collections.Counter(), {}
    for tap in taps:
        counts[tap] += 1
        reached.setdefault(counts[tap], tap)
    top = max(reached)
    return reached[top] if ties == "first" else min(tap for tap in counts if counts[tap] == top)


def covers(n, m):
    """How much of each of n elements lies in each of m windows, in units of 1 / m."""
    ends = [(o * n, (o + 1) * n) for o in range(m)]
    rows = [[max(min(b, (t + 1) * m) - max(a, t * m), 0) for t in range(n)] for a, b in ends]
    return np.array(rows, object)


def weighted_sums(x, matrices):
    """Exact, as fractions. `matrices` maps axes to their weights, a row for each result."""
    plain = x if x.dtype.kind in "iu" else x.astype(float)
    sums = np.frompyfunc(Fraction, 1, 1)(plain.astype(object))
    for axis, matrix in matrices.items():
        sums = np.moveaxis(np.tensordot(matrix, sums, (1, axis)), 0, axis)
    return sums


def under_footprint(x, present, footprint, strides, pads, dilation, boundary, cval=0):
    """The list of each window's present elements. `footprint` has an axis for each of `x`."""
    values, present = (
        (x if x.dtype.kind in "iu" else x.astype(float)),
        present & np.ones(x.shape, bool),
    )
    if boundary in (None, "constant"):
        values = np.pad(values, pads, constant_values=values.dtype.type(cval))
        present = np.pad(present, pads, constant_values=boundary == "constant")
    else:
        mode = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}
        values, present = (np.pad(each, pads, mode[boundary]) for each in (values, present))
    taps = np.argwhere(footprint) * dilation
    rooms = np.subtract(values.shape, (np.array(footprint.shape) - 1) * dilation)
    windows = np.empty(-(-rooms // strides), object)
    for index in np.ndindex(windows.shape):
        places = tuple((taps + np.multiply(index, strides)).T)
        windows[index] = values[places][present[places]].tolist()
    return windows


def of_each(windows, function, least=1):
    """As `statistic`, for a result of `under_footprint`."""

    def result(taps):
        if len(taps) < least:
            return None
        return math.nan if function is not len and any(t != t for t in taps) else function(taps)

    return np.frompyfunc(result, 1, 1)(windows)
