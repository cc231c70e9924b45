"""Random calls of every forward function, with every option, against the slow reference."""

import math
import os
from fractions import Fraction
from functools import partial

import dask.array as da
import numpy as np
import pytest
import reference
from guarded import guarded_like

import fracpool as fp
from fracpool.kernels.switches import switched

BOUNDARIES = [None, "reflect", "mirror", "nearest", "wrap"]
METHODS = ["linear", "lower", "higher", "nearest", "midpoint"]
NAMES = ["count", "var", "std", "median", "quantile", "mode", "max", "avg", "sum", "lp"]
# Each dtype and kind of gap costs a compile, so the usual run has a few. This asks for them all.
SEEDS = int(os.environ.get("FRACPOOL_FUZZ", 0))
DTYPES = ["f2", "f4", "f8", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", ">f4", ">i2", "?"]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_array(rng, dtype, gaps, longest):
    """The array, the options that leave its gaps out, and where it has none."""
    shape = rng.integers(1, 6, rng.integers(1, 5))
    shape[rng.integers(len(shape))] = rng.integers(1, longest)
    floor = 0 if np.dtype(dtype).kind in "ub" else -4
    x, options = rng.integers(floor, pick(rng, [3, 9, 100]), shape).astype(dtype), {}
    present = rng.random(shape) > pick(rng, [0.05, 0.5])
    if gaps == "nan":
        x[~present], options = np.nan, {"skip_nan": True}
    elif gaps == "nodata":
        x[~present], present, options = 1, present & (x != 1), {"nodata": 1}
    elif gaps == "stray nan":
        x[rng.random(shape) < 0.02] = np.nan
    present = present if gaps in ("nan", "nodata", "mask") else np.ones(shape, bool)
    order = rng.permutation(x.ndim) if rng.random() < 0.3 else np.arange(x.ndim)
    moved = x.transpose(order).copy().transpose(np.argsort(order))
    if rng.random() < 0.3:
        axis = rng.integers(x.ndim)
        moved = np.flip(np.flip(moved, axis).repeat(2, axis), axis)[
            (slice(None),) * axis + (np.s_[::2],)
        ]
    x = guarded_like(moved, rng.random() < 0.5)
    return (np.ma.MaskedArray(x, ~present) if gaps == "mask" else x), options, present


def draw_windows(rng, shape):
    axes = rng.permutation(len(shape))[: rng.integers(1, 4)].tolist()
    rounding, windows, columns = pick(rng, ["floor", "floor", "ceil_mode"]), {}, []
    is_filled = rng.random() < 0.4
    for axis in axes:
        n, d = shape[axis], pick(rng, [1, 1, 1, 2])
        pads = pick(rng, [(0, 0), (1, 1), tuple(rng.integers(0, 7, 2).tolist())])
        k = int(rng.integers(1, min((n + sum(pads) - 1) // d + 1, pick(rng, [3, 5, 40])) + 1))
        s, boundary = pick(rng, [1, 2, k, 3, 11]), pick(rng, BOUNDARIES) if is_filled else None
        axis_of = (
            partial(reference.filled_axis, boundary=boundary)
            if boundary
            else reference.regular_axis
        )
        windows[axis] = axis_of(n, k, s, pads, d, rounding)
        columns.append((axis - len(shape) * pick(rng, [0, 1]), k, s, pads, d, boundary))
    names = "axis", "ksize", "strides", "padding", "dilation", "boundary"
    options = dict(zip(names, zip(*columns, strict=True), strict=True))
    return windows, options | {"ceil_mode": rounding == "ceil_mode"}


def draw_function(rng, name, x):
    """Its own options, what it does to a list of elements, and how many of them it needs."""
    rounds = x.dtype.kind in "iu" and rng.random() < 0.4
    dtype = {"dtype": pick(rng, [x.dtype, "i8"] if SEEDS else [x.dtype])} if rounds else {}
    if name in ("var", "std"):
        ddof = pick(rng, [0, 1])
        root = math.sqrt if name == "std" else Fraction
        return {"ddof": ddof}, lambda taps: root(reference.variance(taps, ddof)), ddof + 1
    if name == "quantile":
        own = {"q": pick(rng, [0, 0.25, 0.5, 0.875, 1]), "method": pick(rng, METHODS)}
        return own | dtype, partial(reference.quantile, **own), 1
    if name == "mode":
        own = {"ties": pick(rng, ["smallest", "first"])}
        return own, partial(reference.mode, **own), 1
    return {
        "count": ({}, len, 0),
        "median": (dtype, reference.quantile, 1),
        "max": ({}, max, 1),
        "avg": (dtype, reference.exact_mean, 1),
        "sum": ({}, sum, 1),
        "lp": ({"p": 2}, lambda taps: math.hypot(*taps), 1),
    }[name]


def check(result, expected, x, nodata, steps_aside):
    """`expected` holds exact numbers, and None for a missing one."""
    is_missing = np.equal(expected, None)
    assert result.shape == expected.shape
    if np.ma.isMaskedArray(result):
        np.testing.assert_array_equal(np.ma.getmaskarray(result), is_missing)
    else:
        assert not (np.ma.isMaskedArray(x) and is_missing.any())
        np.testing.assert_array_equal(result[is_missing], np.nan if nodata is None else nodata)
    got, exact = np.asarray(result)[~is_missing], expected[~is_missing]
    if steps_aside and nodata is not None:
        assert (got != nodata).all()
    if got.dtype.kind == "f":
        eps = max(np.finfo(got.dtype).eps * 4, 1e-13)
        with np.errstate(over="ignore"):
            np.testing.assert_allclose(got, exact.astype(float).astype(got.dtype), eps, eps)
        return
    moves = steps_aside and nodata is not None
    wanted = [round(v) + (moves and round(v) == nodata) * (-1 if v < 1 else 1) for v in exact]
    assert got.tolist() == wanted


def check_regular(rng, name, dtype, gaps, longest):
    x, missing, present = draw_array(rng, dtype, gaps, longest)
    windows, options = draw_windows(rng, x.shape)
    own, function, needs = draw_function(rng, name, x)
    if name != "count" and rng.random() < 0.3:
        missing["min_count"] = pick(rng, [2, 3, 7])
    least = max(needs, missing.get("min_count", 0))
    expected = reference.statistic(np.asarray(x), present, windows, function, least)
    is_released = name in ("max", "avg", "sum", "lp") and least == 1
    if is_released and not all(map(all, windows.values())):
        return  # what a window of only padding gives is tested with those functions
    call = partial(getattr(fp, f"{name}_pool"), **options, **own, **missing)
    picks = name in ("mode", "max", "sum") or own.get("method") in METHODS[1:4] or "dtype" in own
    if picks and x.dtype.kind != "f" and gaps == "none" and np.equal(expected, None).any():
        with pytest.raises(ValueError, match="min_count"):
            call(x)
        return
    nodata = None if name == "count" else missing.get("nodata")
    result = call(x)
    is_exact = name in ("mode", "max") or own.get("method") in METHODS[1:4]
    steps_aside = not (is_exact or (name == "sum" and result.dtype.kind != "f"))
    check(result, expected, x, nodata, steps_aside)
    if rng.random() < 0.2:
        lazy = call(
            da.from_array(x, tuple(rng.integers(n // 3, n) + 1 for n in x.shape), asarray=False)
        )
        check(lazy.compute(scheduler="sync"), expected, x, nodata, steps_aside)
    if rng.random() < 0.3:
        out = guarded_like(np.full((*result.shape, 2), 77, result.dtype)[..., 0], True)
        out = np.ma.MaskedArray(out) if np.ma.isMaskedArray(result) else out
        assert call(x, out=out) is out
        check(out, expected, x, nodata, steps_aside)


def check_area(rng, dtype, gaps, longest):
    x, missing, present = draw_array(rng, dtype, gaps, longest)
    axes = rng.permutation(x.ndim)[: rng.integers(1, 4)].tolist()
    sizes = [int(rng.integers(1, pick(rng, [1, 1, 3]) * x.shape[axis] + 1)) for axis in axes]
    covers = {a: reference.covers(x.shape[a], m) for a, m in zip(axes, sizes, strict=True)}
    reach = {axis: (matrix > 0).astype(int).astype(object) for axis, matrix in covers.items()}
    least = 1 if gaps in ("none", "stray nan") and x.dtype.kind != "f" else pick(rng, [1, 1, 3])
    data = np.asarray(x)
    is_nan = present & (data != data)
    sums = reference.weighted_sums(np.where(present & ~is_nan, data, 0), covers)
    weights = reference.weighted_sums(present, covers)
    expected = sums / np.where(weights == 0, 1, weights)
    expected[reference.weighted_sums(is_nan, reach) > 0] = math.nan
    expected[reference.weighted_sums(present, reach) < least] = None
    rounds = {"dtype": x.dtype} if x.dtype.kind in "iu" and rng.random() < 0.5 else {}
    call = partial(fp.area_pool, output_size=sizes, axis=axes, min_count=least, **missing, **rounds)
    check(call(x), expected, x, missing.get("nodata"), True)
    if rng.random() < 0.2:
        lazy = call(
            da.from_array(x, tuple(rng.integers(n // 3, n) + 1 for n in x.shape), asarray=False)
        )
        check(lazy.compute(scheduler="sync"), expected, x, missing.get("nodata"), True)

    grad = rng.integers(-9, 10, expected.shape).astype(float)
    shares = np.frompyfunc(Fraction, 1, 1)(grad) / np.where(weights == 0, 1, weights)
    for axis, matrix in covers.items():
        shares = np.moveaxis(np.tensordot(matrix.T, shares, (1, axis)), 0, axis)
    given = {} if present.all() else {"present": present}
    spread = fp.area_pool_grad(x.shape, grad, axis=axes, **given)
    np.testing.assert_allclose(spread, (shares * present).astype(float), atol=1e-12)


def check_call(rng, name, dtype, gaps, longest):
    if name == "area":
        check_area(rng, dtype, gaps, longest)
    else:
        check_regular(rng, name, dtype, gaps, longest)


@pytest.mark.parametrize(
    ("name", "dtype", "gaps"),
    [
        ("count", "f8", "mask"),
        ("var", "u1", "none"),
        ("std", "f8", "mask"),
        ("median", "i2", "nodata"),
        ("quantile", "f4", "nan"),
        ("mode", "u1", "none"),
        ("mode", "f8", "mask"),
        ("max", "u1", "none"),
        ("max", "f8", "mask"),
        ("avg", "i2", "nodata"),
        ("sum", "f4", "stray nan"),
        ("lp", "f4", "nan"),
        ("area", "i2", "nodata"),
        ("area", "f4", "stray nan"),
    ],
)
@pytest.mark.sweeps
def test_random_calls(name, dtype, gaps, rng):
    for _ in range(20):
        check_call(rng, name, dtype, gaps, 12)


@pytest.mark.parametrize("seed", range(max(SEEDS, 4)))
def test_random_calls_across_seams(seed):
    rng = np.random.default_rng(seed)
    name, dtype = pick(rng, [*NAMES, "area", "median", "mode", "area"]), pick(rng, DTYPES)
    floats = ["nan", "stray nan"] * ("f" in dtype)
    gaps = pick(rng, ["none", "none", "mask", *["nodata"] * (dtype != "?"), *floats])
    with switched(shrink=pick(rng, [1, 32, 32, 256])):
        check_call(rng, name, dtype, gaps, pick(rng, [20, 150, 400]))
