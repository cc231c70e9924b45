"""The kernels that run on blocks, on random windows, against the slow reference."""

import math
from functools import partial

import numpy as np
import pytest
import reference
from guarded import guarded, guarded_like
from kernel_cases import assert_identical, finely_tiled  # noqa: F401
from planned import all_kernels_of

import fracpool as fp
from fracpool.kernels.switches import switched

BOUNDARIES = [None, "reflect", "mirror", "nearest", "wrap", "constant"]
STATISTICS = {
    "max": (fp.max_pool, max),
    "min": (fp.min_pool, min),
    "sum": (fp.sum_pool, sum),
    "avg": (fp.avg_pool, reference.exact_mean),
    "count": (fp.count_pool, len),
    "var": (fp.var_pool, reference.variance),
    "lp": (partial(fp.lp_pool, p=2), lambda taps: math.hypot(*taps)),
    "median": (fp.median_pool, reference.quantile),
    "lower": (
        partial(fp.quantile_pool, q=0.3, method="lower"),
        partial(reference.quantile, q=0.3, method="lower"),
    ),
    "mode": (fp.mode_pool, reference.mode),
    "first": (partial(fp.mode_pool, ties="first"), partial(reference.mode, ties="first")),
}


def view_of(x, rng):
    """The same values, in another order, with gaps or backwards."""
    order, steps = rng.permutation(x.ndim), rng.choice([1, 1, 1, 2, -1], x.ndim)
    base = np.zeros(np.multiply(x.shape, abs(steps))[order], x.dtype).transpose(np.argsort(order))
    view = base[tuple(slice(None, None, step) for step in steps)]
    view[...] = x
    return guarded_like(view, rng.random() < 0.5)


def is_row_major(x):
    """Only then is it settled which of two zeros wins."""
    return (np.diff(np.abs(x.strides)) <= 0).all()


def check(name, kernel, x, footprint, rng, gaps=None, box=False, spaced=True, boundary=()):
    """`footprint` has an axis for each of `x`, and those of length 1 are not pooled."""
    function, exact = STATISTICS[name]
    pooled = np.array(footprint.shape) > 1
    strides, dilation = (
        np.where(pooled & may & (rng.random(x.ndim) < 0.2), rng.integers(2, 4, x.ndim), 1)
        for may in (spaced, spaced)
    )
    reach = (np.array(footprint.shape) - 1) * dilation
    before = rng.integers(reach + 1)
    pads = np.stack([before, np.maximum(rng.integers(reach + 1), reach + 1 - before - x.shape)], 1)
    boundary = rng.choice(boundary or BOUNDARIES)
    options = {
        "axis": np.flatnonzero(pooled).tolist(),
        "strides": strides[pooled].tolist(),
        "dilation": dilation[pooled].tolist(),
        "padding": pads[pooled].tolist(),
        "boundary": boundary,
        "cval": 1,
    }
    options |= {"ksize": footprint.squeeze().shape} if box else {"footprint": footprint.squeeze()}
    present, given = rng.random(x.shape) > (0.3 if gaps else -1), x
    if gaps == "nan":
        given, options["skip_nan"] = np.where(present, x, np.nan), True
    given = view_of(given, rng)
    if gaps == "mask":
        given = np.ma.MaskedArray(given, view_of(~present, rng))
    windows = reference.under_footprint(x, present, footprint, strides, pads, dilation, boundary, 1)
    expected = reference.of_each(windows, exact, name != "count")
    is_empty = np.equal(expected, None)

    if is_empty.any() and x.dtype.kind != "f" and not gaps and name in ("lower", "mode", "first"):
        with pytest.raises(ValueError, match="give nodata or a mask"):
            function(given, **options)
        return
    assert kernel in all_kernels_of(function, given, **options), options
    result = function(given, **options)
    if gaps == "mask" and name != "count":
        np.testing.assert_array_equal(np.ma.getmaskarray(result), is_empty)
    elif gaps == "nan":
        assert np.isnan(result[is_empty]).all()
    if gaps != "mask":
        out = guarded(np.full_like(result, 77), rng.random() < 0.5)
        np.testing.assert_array_equal(function(given, out=out, **options), result)
    result, expected = np.asarray(result)[~is_empty], expected[~is_empty].astype(result.dtype)
    if name in ("avg", "var", "lp"):
        np.testing.assert_allclose(result, expected, 3e-7, 1e-12, err_msg=str(options))
    elif name in ("max", "min") and x.dtype.kind == "f" and is_row_major(given):
        assert_identical(result, expected)
    else:
        np.testing.assert_array_equal(result, expected, str(options))


def values(rng, shape, dtype, name=""):
    if name in ("max", "min") and dtype[0] == "f":
        return rng.choice(
            np.array([-0.0, 0, -1, 1, -2, 2], dtype),
            shape,
            p=[0.03] * 2 + [0.94 / 2 * (name == "max"), 0.94 / 2 * (name == "min")] * 2,
        )
    top = 4 if name in ("mode", "first") and rng.random() < 0.5 else 120
    return rng.integers(-top * (dtype[0] != "u"), top, shape).astype(dtype)


def random_footprint(rng, rank):
    shape = rng.integers(2, [40, 9, 5][rank - 1], rank)
    footprint = rng.random(shape) < rng.choice([0.3, 0.9])
    footprint.flat[rng.choice(footprint.size, 2, replace=False)] = True, False
    return footprint


def with_spare_axes(rng, footprint, results=300):
    side = round(results ** (1 / footprint.ndim))
    shape = rng.integers(1, 2 * side, footprint.ndim).tolist()
    for at in rng.choice([0, 1, 9], rng.integers(2)):
        at = min(at, len(shape))
        shape.insert(at, int(rng.integers(1, 4)))
        footprint = np.expand_dims(footprint, at)
    return shape, footprint


@pytest.mark.parametrize(
    ("name", "kernel", "dtype", "gaps"),
    [
        ("max", "chords", "f4", None),
        ("min", "chords", "u1", "mask"),
        ("sum", "chords", "i2", None),
        ("avg", "chords", "f4", None),
        ("avg", "chords", "f4", "nan"),
        ("avg", "chords", "u1", None),
        ("count", "chords", "f8", "mask"),
        ("var", "chords", "f8", "nan"),
        ("lp", "chords", "f4", None),
        ("median", "rank_walk", "f4", "nan"),
        ("lower", "rank_walk", "i2", None),
        ("mode", "label_votes", "u1", "mask"),
        ("first", "label_votes", "i8", None),
    ],
)
def test_random_footprints(name, kernel, dtype, gaps, rng):
    for rank in [2] * 10 + [1, 3] * 4:
        shape, footprint = with_spare_axes(rng, random_footprint(rng, rank))
        check(name, kernel, values(rng, shape, dtype, name), footprint, rng, gaps)


@pytest.mark.parametrize(
    ("name", "kernel", "dtype", "gaps"),
    [
        ("median", "rank_walk", "u1", "mask"),
        ("median", "rank_walk", "f8", None),
        ("median", "column_counts", "i1", "mask"),
        ("lower", "column_counts", "u1", None),
        ("mode", "label_votes", "f4", "nan"),
        ("first", "label_votes", "u1", "mask"),
    ],
)
def test_long_boxes(name, kernel, dtype, gaps, rng):
    others = [(2, 2), (2, 3), (4, 17)] * 3 if "column" in kernel else [(150,), (301,), (4, 5, 3)]
    for sides in [(9, 8), (21, 3), (3, 210), *others]:
        shape, box = with_spare_axes(rng, np.ones(sides, bool))
        x = values(rng, np.maximum(shape, box.shape), dtype, name)
        if x.dtype.kind == "f" and not gaps:
            x.flat[0] = np.nan
        with switched(family=kernel):
            check(name, kernel, x, box, rng, gaps, box=True)


@pytest.mark.parametrize(("sides", "dtype"), [((3, 3), "u1"), ((4, 5), "f4"), ((3, 2, 3), "i2")])
def test_networks(sides, dtype, rng):
    for turn in range(8):
        x = values(rng, rng.integers(1, [6] * (len(sides) - 1) + [150]), dtype)
        if dtype == "f4":
            x.flat[-1] = np.nan
        with switched(family="network"):
            name, box = ("median", "lower")[turn % 2], np.ones(sides, bool)
            check(name, "network", x, box, rng, box=True, spaced=False, boundary=BOUNDARIES[1:])


@pytest.mark.parametrize("side", [3, 7, 45])
def test_full_sized_blocks(side, rng):
    """Their ranks fill many bins, and unfilled padding leaves rims around a network."""
    x = (rng.standard_normal((150, 290)) + np.arange(290) / 9).astype("f4")
    padded = np.pad(x, side // 2, constant_values=np.nan)
    taps = np.lib.stride_tricks.sliding_window_view(padded, (side, side))[::7, ::3]
    expected = np.nanquantile(taps.reshape(*taps.shape[:2], -1), [0.5, 0.9], 2, method="lower")
    with switched(shrink=1):
        call = partial(fp.quantile_pool, x, ksize=side, strides=1, padding="SAME", method="lower")
        assert ("rank_walk" if side > 7 else "network") in all_kernels_of(call, q=0.9)
        np.testing.assert_array_equal(call(q=0.9)[::7, ::3], expected[1])
        np.testing.assert_array_equal(call(q=[0.5, 0.9])[:, ::7, ::3], expected)


@pytest.mark.parametrize(("side", "step"), [(20, 1), (255, 1), (257, 1), (40, 9)])
def test_column_counts_of_all_bytes(side, step, rng):
    """From 2**16 taps on, the counters are wider. Plateaus fill them."""
    x = (rng.integers(0, 90, (side + 40, side + 300)) + np.arange(side + 300)).astype("u1")
    x[: side + 2, : side + 2] = 255
    call = partial(fp.quantile_pool, x, [0, 0.31, 1], side, step)
    taps = np.lib.stride_tricks.sliding_window_view(x, (side, side))[:: 13 * step, :: 23 * step]
    with switched(shrink=1):
        assert "column_counts" in all_kernels_of(call)
        np.testing.assert_allclose(call()[:, ::13, ::23], np.quantile(taps, [0, 0.31, 1], (2, 3)))


@pytest.mark.parametrize(("rows", "columns"), [(39, 39), (67, 15)])
def test_rings_span_several_bands(rows, columns, rng):
    distances = np.hypot(np.linspace(-19, 19, rows)[:, None], np.linspace(-19, 19, columns))
    ring = (distances < 19.5) & (distances % 8 > 3)
    check("median", "rank_walk", values(rng, (12, 15), "f4"), ring, rng, "nan")


def test_a_footprint_is_data(rng):
    x = values(rng, (40, 50), "f4")
    for function in (fp.max_pool, fp.median_pool):
        function(x, footprint=np.eye(3))
        assert "not needed" in str(fp.explain(function, x, footprint=np.tri(19)))


@pytest.mark.parametrize("level", [3e38, 1.1, 1e-43])
def test_float32_averages_hold_from_end_to_end(level):
    x = np.full((70, 90), level, "f4")
    np.testing.assert_allclose(
        fp.avg_pool(x, footprint=np.tri(41), padding="SAME")[20:], x[20:], 2e-6
    )


def test_nothing_is_subtracted_from_a_running_sum():
    x = np.ones((9, 60), "f4")
    x[4, 5], x[4, 30] = np.inf, 1e30
    means = fp.avg_pool(x, footprint=np.tri(7))
    assert (means[:, 6:24] == 1).all() and (means[:, 31:] == 1).all()


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("avg", "chords"),
        *(("median", kernel) for kernel in ("network", "column_counts", "rank_walk")),
        ("mode", "label_votes"),
    ],
)
def test_each_kernel_can_be_forced(name, kernel, rng):
    box = kernel != "chords"
    footprint = np.tri(3, 3, 2 * box, bool)
    x = values(rng, (9, 70), "u1" if "column" in kernel else "f4", name)
    with switched(family=kernel):
        check(name, kernel, x, footprint, rng, box=box, spaced=False, boundary=["wrap"])


@pytest.mark.parametrize("boundary", [None, "reflect"])
@pytest.mark.parametrize(
    ("name", "dtype", "side", "stride", "kernel"),
    [
        ("median", "f4", 9, 1, "network"),
        ("median", "f4", 15, 2, "rank_walk"),
        ("median", "u1", 15, 1, "column_counts"),
        ("first", "f4", 15, 1, "label_votes"),
    ],
)
def test_dilated_boxes_share_their_work_by_phases(name, dtype, side, stride, kernel, boundary, rng):
    x, pool = values(rng, (201, 205), dtype), STATISTICS[name][0]
    call = partial(pool, x, side, stride, side * bool(boundary), dilation=(2, 3), boundary=boundary)
    with switched(shrink=1):
        assert kernel in all_kernels_of(call)
        result = call()
    with switched(family="tally" if name == "first" else "rank_search"):
        np.testing.assert_array_equal(result, call())


@pytest.mark.parametrize("ties", ["smallest", "first"])
@pytest.mark.parametrize("run", [1, 3])
def test_a_leader_among_many_groups_of_labels(ties, run, rng):
    """In a rising series it leaves at every step."""
    for labels in np.arange(3000), rng.integers(0, 2000, 3000):
        x = labels.repeat(run)
        call = partial(fp.mode_pool, x, 999, 1, ties=ties)
        with switched(shrink=1):
            assert "label_votes" in all_kernels_of(call)
            result = call()
        starts = range(0, len(result), 37)
        assert result[::37].tolist() == [reference.mode([*x[i : i + 999]], ties) for i in starts]
