"""Every kernel family, on geometries that hit its edges, against the slow reference.

Inputs and outputs lie against inaccessible pages, and outputs start as junk.
Tiles are made tiny, so that small arrays cross every kind of seam.
"""

import logging
from functools import partial

import numpy as np
import pytest
import reference
from guarded import guarded, guarded_like
from kernel_cases import (
    CASES,
    ONE_PER_KERNEL,
    WIDE,
    Case,
    assert_identical,
    check_max_gradient,
    check_maximum,
    check_mean,
    check_mean_gradient,
    check_winners,
    each,
    finely_tiled,  # noqa: F401
    integers,
    run,
)
from planned import kernels_of

import fracpool as fp
from fracpool.kernels.families.routes import family_names
from fracpool.kernels.runtime.jit import kernel
from fracpool.kernels.runtime.launch import invoke
from fracpool.kernels.runtime.status import flags_work
from fracpool.kernels.switches import switched
from fracpool.kernels.target import VECTOR_BYTES
from fracpool.kernels.vector import load, store

REGULAR = [name for name, case in CASES.items() if isinstance(case, Case)]


@each()
def test_case_takes_the_route_it_is_there_for(case):
    assert kernels_of(case.pool, "max_pool", [np.zeros(case.shape, "float32")]) == case.route


@each()
def test_maximum(case, rng):
    check_maximum(case, integers(rng, case.shape) - 30)  # negative, so that a stray zero would win


@each()
def test_mean(case, rng):
    check_mean(case, integers(rng, case.shape))


@each()
def test_mean_gradient(case, rng):
    check_mean_gradient(case, rng)


@pytest.mark.parametrize(
    "case",
    [
        Case("permute", "NHWC", (2, 13, 37, 13), (3, 3), (2, 2), 1),
        Case("prefix_suffix permute", "HW", (47, 171), (21, 63), (2, 2), 9),
        Case("batch_lanes", "NCHW", (3, 7, 41, 37), (21, 30), (2, 2), 9),
    ],
    ids=lambda case: case.route,
)
def test_strided_gradients_keep_their_lanes_full(case, rng):
    grad = case.pool("avg_pool", [integers(rng, case.shape)])
    assert kernels_of(case.pool, "avg_pool_grad", [case.shape, grad]) == case.route
    check_mean_gradient(case, rng)


@each()
def test_winners(case, rng):
    x = integers(rng, case.shape)
    x[x < -5] = -np.inf
    check_winners(case, x, rng)


def check_adaptive(shape, outputs, dtype, rng):
    x, axes = integers(rng, shape, dtype), {1: reference.adaptive_axis(shape[1], outputs)}
    with switched(family="adaptive_1d"):
        assert kernels_of(fp.adaptive_max_pool, x, outputs, axis=1) == "adaptive_1d"
        for pool, expected in (
            (fp.adaptive_max_pool, reference.extreme(x, axes)),
            (fp.adaptive_avg_pool, reference.mean(x, axes).astype(dtype)),
        ):
            for end in (False, True):
                out = guarded(np.full_like(expected, 77), end)
                assert_identical(pool(guarded(x, end), outputs, axis=1, out=out), expected)


@pytest.mark.parametrize(
    ("shape", "outputs", "dtype"),
    [((1, 3000, 1), 211, "float32"), ((3, 97, 1), 2500, "float32"), ((1, 2000, 2), 999, "float32")],
)
def test_adaptive_windows_are_placed_without_a_table(shape, outputs, dtype, rng):
    check_adaptive(shape, outputs, dtype, rng)


@pytest.mark.parametrize("spacing", [2, 3])
@pytest.mark.parametrize("channels", [17, 40, 104])
def test_a_gradient_with_idle_inputs_reads_within_its_array(spacing, channels, rng):
    """Stride and dilation share a factor, so only some inputs lie in any window."""
    for size in range(31, 36):
        check_mean_gradient(Case("", "NWC", (2, size, channels), (2,), (spacing,), 0, spacing), rng)


# For each family, a case that it can take, though another would be chosen.
FORCED = {
    "direct": CASES["halved pixels"],
    "accumulate": CASES["plain signal"],
    "prefix_suffix": CASES["overlapping pixels"],
    "deinterleave": Case("", "HWC", (9, 47, 2), (3, 7), (1, 1), 1),
    "shift": CASES["padded stride"],
    "thin": Case("", "NCW", (3, 200, 4), (2,), (1,), 1, 2),
    "scan": Case("", "NCW", (2, 2, 90), (17,), (1,)),
    "permute": CASES["channel tail"],
    "downward": Case("", "HWC", (9, 47, 2), (3, 2), (2, 1), ((4, 1), (1, 3))),
    "horizontal": CASES["far apart"],
    "quartet": Case("", "HWC", (9, 47, 2), (3, 3), (1, 1), 1),
    "stencil": CASES["small planes"],
    "batch_lanes": CASES["stacked planes"],
    "broadcast": Case("", "NHWC", (5, 7, 9, 3), (7, 9), (1, 1)),
    "argmax_direct": CASES["far apart"],
    "argmax_permute": CASES["channel tail"],
    "argmax_horizontal": CASES["padded stride"],
}


@pytest.mark.parametrize("name", family_names("states", "indices"))
def test_each_family_can_be_forced(name, rng):
    if name == "adaptive_1d":
        return check_adaptive((2, 1201, 1), 777, "float32", rng)
    case = FORCED[name]
    x = integers(rng, case.shape)
    with switched(family=name):
        if name == "broadcast":
            grad = case.pool("avg_pool", [x])
            assert kernels_of(case.pool, "avg_pool_grad", [case.shape, grad]) == name
            check_mean_gradient(case, rng)
        elif name.startswith("argmax"):
            assert kernels_of(case.pool, "max_pool", [x], return_indices=True) == name
            check_winners(case, x, rng)
        else:
            assert name in kernels_of(case.pool, "max_pool", [x]).split()
            check_maximum(case, x)
            check_mean(case, x)


@pytest.mark.parametrize("flags", [1, 0], ids=["flags", "no flags"])
@each([*ONE_PER_KERNEL, "overlapping pixels", "padded stride", "one line, one window"])
def test_one_nan_is_noticed_wherever_it_lies(case, flags, rng):
    for position in [0, -1, *rng.integers(np.prod(case.shape), size=4)]:
        x = integers(rng, case.shape)
        x.flat[position] = np.nan
        with switched(flags=flags):
            check_maximum(case, x)


@each(["channel tail", "padded stride", "small planes"])
def test_one_nan_among_halves_is_noticed(case, rng):
    x = integers(rng, case.shape, "float16")
    x.flat[x.size // 2] = np.nan
    check_maximum(case, x)
    check_winners(case, x, rng)


@each(["channel tail", "cells", "whole planes", "long windows", "levels"])
def test_last_nan_wins_the_index_and_the_gradient(case, rng):
    x = integers(rng, case.shape)
    x[x > 15] = np.nan
    check_winners(case, x, rng)
    check_max_gradient(case, x, rng)


@pytest.mark.parametrize("others", [(-1, -1), (-1, np.nan)], ids=["plain", "with NaN"])
@each(
    [
        "channel tail",
        "overlapping pixels",
        "long in a volume",
        "levels",
        "small planes",
        "padded stride",
        "stacked planes",
        "cells in lanes",
        "sharing in lanes",
        "quartets",
        "thin rows",
        "whole images",
        "halved planes",
        "cells",
        "tall cells",
        "whole planes",
    ]
)
def test_first_of_two_zeros_wins(case, others, rng):
    x = rng.choice(np.array([-1, -1, -1, -1, 0.0, -0.0], "float32"), case.shape)
    x.flat[:: x.size // 2], x.flat[-1] = others
    check_maximum(case, x)


@pytest.mark.parametrize(
    "case",
    [
        Case("quartet shift", "HW", (31, 171), (5, 5), (1, 1), 2),
        Case("accumulate shift", "HWC", (61, 93, 2), (10, 10), (5, 5), 3),
        Case("prefix_suffix prefix_suffix", "HWC", (31, 29, WIDE), (12, 13), (3, 3), 5),
    ],
    ids=lambda case: case.route,
)
def test_middling_windows_carry_places_unless_in_a_view(case, rng):
    x = integers(rng, case.shape)
    view = np.repeat(x, 2, axis=0)[::2]
    with switched(shrink=1):
        assert kernels_of(case.pool, "max_pool", [x], return_indices=True) == case.route
        assert "argmax" in kernels_of(case.pool, "max_pool", [view], return_indices=True)
        indices = case.pool("max_pool", [view], return_indices=True)[1]
    np.testing.assert_array_equal(indices, reference.winners(x, case.axes()))
    check_winners(case, x, rng)


@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_long_windows_carry_their_winners_places(dtype, rng):
    case = CASES["levels"]
    x = rng.choice(np.array([0.0, -0.0, 1, 1, 2]), (30, 140, 3)).astype(dtype)
    assert kernels_of(case.pool, "min_pool", [x[:, :70].copy()], return_indices=True) == case.route
    mask = rng.random(case.shape) < 0.9
    for given in (x[:, :70].copy(), x[::-1, ::2]):
        values, indices = case.pool("min_pool", [guarded_like(given, True)], return_indices=True)
        assert_identical(values, reference.extreme(given, case.axes(), largest=False))
        np.testing.assert_array_equal(indices, reference.winners(given, case.axes(), largest=False))
    _, indices = case.pool("max_pool", [np.ma.MaskedArray(given, mask)], return_indices=True)
    np.testing.assert_array_equal(
        indices, reference.winners(np.where(mask, -1.0, given), case.axes())
    )


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_long_windows_of_a_volume_take_two_passes(dtype, rng):
    case = Case("", "DHW", (40, 17, 19), (8, 9, 8), (1, 1, 1), ((3, 4), (0, 2), (1, 0)))
    x = rng.choice(np.array([0.0, -0.0, -1, -7, -3]), case.shape).astype(dtype)
    assert str(fp.explain(case.pool, "max_pool", [x])).startswith("a leading axis")
    check_maximum(case, x)
    expected = reference.mean(x, case.axes()).astype("f4")
    np.testing.assert_allclose(run(case, "avg_pool", x, expected, dtype="f4"), expected, 2e-7)
    expected = reference.total(x, case.axes()).astype("f8")
    np.testing.assert_array_equal(run(case, "sum_pool", x, expected, dtype="f8"), expected)


@pytest.mark.parametrize("divisor", ["exclude_padding", "include_padding", 7])
def test_two_passes_round_a_mean_of_integers_once(divisor, rng):
    x, window = rng.integers(-99, 99, (40, 30, 31), "int16"), (9, 1, 4)
    sums = fp.sum_pool(x, *window, axis=(0, 1, 2), dtype="f8")
    counts = fp.sum_pool(np.ones_like(x), *window, axis=(0, 1, 2), dtype="f8")
    expected = sums / {"exclude_padding": counts, "include_padding": 9**3, 7: 7}[divisor]
    means = fp.avg_pool(x, *window, axis=(0, 1, 2), divisor=divisor)
    np.testing.assert_array_equal(means, expected)


def test_very_many_short_rows_are_pooled_in_blocks(rng):
    x = integers(rng, (140_001, 3))
    with switched(shrink=1):
        assert "region at a time" in str(fp.explain(fp.sum_pool, x, (3, 2), 1, 1))
        padded = np.pad(x, 1)
        rows = padded[:-2] + padded[1:-1] + padded[2:]
        np.testing.assert_array_equal(fp.sum_pool(x, (3, 2), 1, 1), rows[:, :-1] + rows[:, 1:])


@pytest.mark.parametrize("p", [0.3, 1.5, 3, 4, 7, 8, 17.25])
def test_powers_over_the_whole_range(p, rng):
    x = np.ldexp(1 + rng.random(6000), rng.integers(-1074, 1022, 3000).repeat(2))
    x[:2000], x[-6:] = rng.random(2000), [0, 0, np.inf, 1, np.nan, 1]
    pairs = x.reshape(-1, 2).astype(np.longdouble)
    with np.errstate(all="ignore"):
        top = np.where(np.isfinite(pairs).all(1) & pairs.any(1), pairs.max(1), 1)
        expected = (((pairs / top[:, None]) ** p).sum(1) ** (1 / np.longdouble(p)) * top).astype(
            float
        )
    np.testing.assert_allclose(fp.lp_pool(x, p, 2), expected, 2e-13, 5e-324)
    np.testing.assert_allclose(fp.lp_pool(x[:2000], p, 2), expected[:1000], 3e-15)


@pytest.mark.parametrize("p", range(3, 9))
def test_whole_roots_of_whole_powers_are_exact(p):
    x = np.arange(1, 90) * 2.0 ** np.array([[0], [-1070 // p + 1], [1020 // p - 7]])
    np.testing.assert_array_equal(fp.lp_pool(x, p, 1), x)


@each(["padded stride", "overlapping pixels", "long rows"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_lone_tie_of_zeros_is_noticed(case, dtype):
    x = np.ones(case.shape, dtype)
    planes = np.moveaxis(x, (case.layout.index("H"), case.layout.index("W")), (0, 1))
    planes[:, 3] = -0.0
    check_maximum(case, x)
    planes[:], planes[3, 4], planes[4, 3] = -1, 0.0, -0.0
    check_maximum(case, x)


@each(["padded stride", "overlapping pixels", "levels"])
def test_a_masked_zero_does_not_give_its_sign(case, rng):
    x = rng.choice(np.array([-1, -1, 0.0, -0.0], "float32"), case.shape)
    mask = rng.random(case.shape) < 0.5
    result = case.pool("max_pool", [np.ma.MaskedArray(x, mask)])
    expected = reference.extreme(np.where(mask, -np.inf, x).astype("float32"), case.axes())
    assert_identical(result.filled(-np.inf), expected)


def test_careful_kernels_are_compiled_only_for_data_that_need_them(caplog, tmp_path):
    x = np.ones((2, 3, 40, 300), "float32")
    with switched(dump=str(tmp_path)), caplog.at_level(logging.INFO, "fracpool"):
        fp.min_pool(x, (5, 3), (3, 5), data_format="NCHW")
        clean = len(caplog.records)
        fp.min_pool(x - 2, (5, 3), (3, 5), data_format="NCHW")
        assert len(caplog.records) == clean
        x[1, 1, 1, 1] = np.nan
        assert np.isnan(fp.min_pool(x, (5, 3), (3, 5), data_format="NCHW")).sum() == 1
        assert len(caplog.records) == clean + flags_work()


@each([name for name in ONE_PER_KERNEL if name in REGULAR])
def test_bytes(case, rng):
    x, axes = rng.integers(0, 256, case.shape).astype("uint8"), case.axes()
    expected = reference.extreme(x, axes, largest=False)
    np.testing.assert_array_equal(run(case, "min_pool", x, expected), expected)
    rounded = run(case, "avg_pool", x, expected, dtype="uint8")
    np.testing.assert_array_equal(rounded, np.rint(reference.mean(x, axes)))


@each(["dilated in lanes", "quartets"])
def test_norms_and_variances_of_swapped_doubles(case, rng):
    x, axes = integers(rng, case.shape, ">f8"), case.axes()
    squares, window = reference.total(x**2, axes), (case.k, case.s, case.pad)
    norm = partial(fp.lp_pool, x, 2, *window, dilation=case.d, data_format=case.layout)
    assert kernels_of(norm) == case.route
    np.testing.assert_allclose(norm(), np.sqrt(squares), 1e-14)
    expected = reference.mean(x**2, axes) - reference.mean(x, axes) ** 2
    is_filled = reference.counts(case.shape, axes) > 0
    np.testing.assert_allclose(case.pool("var_pool", [x])[is_filled], expected[is_filled], 0, 1e-11)


@pytest.mark.parametrize(("channels", "stride"), [(VECTOR_BYTES // 8 - 1, 1), (3, 2), (1, 37)])
def test_a_scan_of_pixels_that_leave_lanes_over(channels, stride, rng):
    channels = min(channels, VECTOR_BYTES // 8)
    case = Case("scan", "WC", (1900, channels), (91,), (stride,), ((40, 95),))
    x = integers(rng, case.shape)
    with switched(family="scan"):
        assert kernels_of(case.pool, "max_pool", [x]) == "scan"
        check_mean(case, x)
        check_mean_gradient(case, rng)
        check_maximum(case, np.where(x > 18, np.copysign(0, x - 19.5), -1).astype("float32"))


@each(["far apart", "cells", "cells in lanes"])
def test_bytes_in_the_lanes_of_a_permute(case, rng):
    x = rng.integers(0, 256, case.shape).astype("uint8")
    check_maximum(case, x)
    expected = reference.mean(x, case.axes())
    np.testing.assert_array_equal(run(case, "avg_pool", x, expected), expected)


@each(ONE_PER_KERNEL)
def test_missing_doubles(case, rng):
    x, axes = integers(rng, case.shape, "float64"), case.axes()
    options = {"skip_nan": True} if isinstance(case, Case) else {}
    x[x > 10] = np.nan if options else 10
    mask = guarded(rng.random(case.shape) < 0.5, True)
    present = ~mask & ~np.isnan(x)
    counts = reference.total(present, axes).astype(int)
    result = case.pool("avg_pool", [np.ma.MaskedArray(guarded(x, True), mask)], **options)
    np.testing.assert_array_equal(result.mask, counts == 0)
    expected = reference.mean(np.where(present, x, 0), axes, np.maximum(counts, 1))
    np.testing.assert_allclose(result.filled(0), expected, rtol=1e-15)


@pytest.mark.parametrize("flags", [1, 0], ids=["flags", "no flags"])
@each(["channel tail", "halved planes", "whole planes", "overlapping pixels"])
def test_mean_of_values_whose_sum_overflows(case, flags, rng):
    x = rng.random(case.shape, "float32")
    ordinary = case.pool("avg_pool", [x])
    x[0] = 3e38
    with switched(flags=flags):
        result = run(case, "avg_pool", x, ordinary)
    np.testing.assert_allclose(result[0], 3e38, rtol=2e-6)
    np.testing.assert_array_equal(result[1:], ordinary[1:])


@pytest.mark.parametrize("width", sorted({16, VECTOR_BYTES}))
@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
def test_lanes_are_permuted_and_packed(dtype, width, rng):
    lanes = width // np.dtype(dtype).itemsize

    @kernel
    def shuffle(dtype, lanes):
        def run(values, positions):
            picked = load(values, 0, dtype, lanes).permute(load(positions, 0, "int32", lanes))
            store(values, 0, picked)
            return (picked > 0).packed() * 2 + (picked > 0).any()

        return run

    for _ in range(20):
        values, positions = integers(rng, lanes, dtype), rng.integers(lanes, size=lanes, dtype="i4")
        expected = values[positions]
        addresses = values.ctypes.data, positions.ctypes.data
        result = invoke()(shuffle(dtype, lanes).address, *addresses, 0, 0, 0)
        assert_identical(values, expected)
        assert result == (2 << np.flatnonzero(expected > 0)).sum() + (expected > 0).any()


@pytest.mark.parametrize("shape", [(70, 90), (50, 60, 3), (3, 40, 37)])
def test_sparse_zeros_under_long_windows_keep_their_signs(shape, rng):
    """Most windows take the sign from the one above them."""
    x = rng.choice(np.float32([-1, 0.0, -0.0]), shape, p=[0.99, 0.005, 0.005])
    axes = (1, 2) if shape[0] == 3 else (0, 1)
    for stride in (1, 2):
        windows = {a: reference.regular_axis(shape[a], 21, stride, (4, 4)) for a in axes}
        assert_identical(fp.max_pool(x, 21, stride, 4, axis=axes), reference.extreme(x, windows))


@pytest.mark.parametrize("width", [2, 6, 13])
def test_thin_rows_of_bytes(width, rng):
    case = Case("thin", "HW", (601, width), (2, 2), (1, 1), ((1, 0), (0, 1)))
    x = rng.integers(-128, 128, case.shape).astype("int8")
    assert kernels_of(case.pool, "max_pool", [x]) == "thin"
    check_maximum(case, x)


@pytest.mark.parametrize("channels", [48, 64])
@pytest.mark.parametrize("offset", [0, 1, 4, 15])
def test_windows_abreast_at_any_alignment(channels, offset, rng):
    case = Case("direct", "NHWC", (2, 4, 15, channels), (3, 3), (1, 1), 1)
    x, size = integers(rng, case.shape), np.prod(case.shape)
    memory = np.empty(size + 32, x.dtype)
    moved = memory[-memory.ctypes.data % 64 // 4 + offset :][:size].reshape(case.shape)
    moved[...] = x
    check_maximum(case, x)
    check_mean(case, x)
    with switched(family="direct"):
        for name in ("max_pool", "avg_pool"):
            assert kernels_of(case.pool, name, [moved]) == "direct"
            assert_identical(case.pool(name, [moved]), case.pool(name, [x]))
