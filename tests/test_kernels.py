"""Every kernel family, on geometries that hit its edges, against the slow reference.

Inputs and outputs lie against inaccessible pages, and outputs start as junk.
Tiles are made tiny, so that small arrays cross every kind of seam.
"""

import logging
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import reference
from guarded import guarded, guarded_like
from planned import kernels_of

import fracpool as fp
from fracpool._plan.families import FAMILIES
from fracpool.kernels.runtime.jit import kernel
from fracpool.kernels.runtime.launch import invoke
from fracpool.kernels.runtime.status import flags_work
from fracpool.kernels.switches import switched
from fracpool.kernels.target import VECTOR_BYTES
from fracpool.kernels.vector import load, store

LANES = VECTOR_BYTES // 4
WIDE = 4 * LANES + 3  # channels that end in a partial vector


class Case(NamedTuple):
    route: str  # the kernels of a float32 maximum, which the first test holds it to
    layout: str
    shape: tuple
    k: tuple
    s: tuple
    pad: tuple | int = 0
    d: int = 1

    def pool(self, name, x, **options):
        """`name` is that of a function for evenly spaced windows."""
        window = {"dilation": self.d, "data_format": self.layout, **options}
        return getattr(fp, name)(*x, self.k, self.s, self.pad, **window)

    def axes(self):
        spatial = [axis for axis, letter in enumerate(self.layout) if letter not in "NC"]
        pads = self.pad if isinstance(self.pad, tuple) else [(self.pad, self.pad)] * len(spatial)
        options = zip(spatial, self.k, self.s, pads, strict=True)
        return {a: reference.regular_axis(self.shape[a], k, s, p, self.d) for a, k, s, p in options}


class Cells(NamedTuple):
    route: str
    layout: str
    shape: tuple
    outputs: tuple

    def sequences(self):
        spatial = [axis for axis, letter in enumerate(self.layout) if letter not in "NC"]
        drawn = fp.pooling_sequences([self.shape[axis] for axis in spatial], self.outputs, seed=5)
        return dict(zip(spatial, drawn, strict=True))

    def pool(self, name, x, **options):
        function = getattr(fp, f"fractional_{name}")
        options |= {"overlapping": True, "data_format": self.layout}
        if name.endswith("grad"):
            return function(*x, *self.sequences().values(), **options)
        return function(*x, sequences=list(self.sequences().values()), **options)[0]

    def axes(self):
        return {
            a: reference.fractional_axis(self.shape[a], s, True)
            for a, s in self.sequences().items()
        }


CASES = {
    "channel tail": Case("direct", "NHWC", (2, 9, 12, WIDE), (3, 3), (2, 2), 1),
    "dilated and empty": Case("direct", "NHWC", (1, 6, 7, WIDE), (3, 3), (2, 2), 5, 2),
    "volume of pixels": Case("direct", "NDHWC", (2, 4, 5, 6, WIDE), (2, 2, 2), (2, 2, 2)),
    "overlapping pixels": Case("quartet direct", "NHWC", (2, 8, 13, WIDE), (5, 5), (1, 1), 2),
    "strided pixels": Case("direct direct", "NHWC", (2, 19, 23, WIDE), (8, 9), (3, 4), 2),
    "quartets": Case(
        "quartet quartet", "NHWC", (2, 10, 5, WIDE), (9, 6), (1, 1), ((11, 4), (3, 9))
    ),
    "a signal in quartets": Case("quartet", "NWC", (3, 45, WIDE), (7,), (1,), ((2, 3),)),
    "eights": Case("deinterleave", "HW", (27, 301), (8, 8), (8, 8), 1),
    "long windows": Case(
        "prefix_suffix prefix_suffix", "NHWC", (1, 21, 20, WIDE), (10, 11), (1, 1), 4
    ),
    "long in a volume": Case(
        "prefix_suffix shift", "NCDHW", (1, 2, 4, 33, 19), (2, 11, 3), (1, 1, 1), 1
    ),
    "very long windows": Case(
        "prefix_suffix prefix_suffix", "NHWC", (1, 50, 41, WIDE), (37, 35), (1, 3), 17
    ),
    "padded signal": Case("direct shift", "NWC", (2, 70, 3), (3,), (1,), 1),
    "long blocks": Case("accumulate", "NWC", (2, 200, WIDE), (131,), (73,), ((30, 40),)),
    "long blocks of rows": Case(
        "accumulate horizontal", "DHW", (3, 41, 43), (2, 18, 20), (1, 19, 21), 1
    ),
    "whole images": Case("accumulate", "NHWC", (3, 9, 13, WIDE), (9, 13), (1, 1)),
    "whole images, a vector wide": Case(
        "accumulate", "NHWC", (3, 19, 13, 4 * LANES), (19, 13), (1, 1)
    ),
    "whole pictures": Case("accumulate direct", "NHWC", (3, 19, 11, 3), (19, 11), (1, 1)),
    "short rows": Case("quartet shift", "NCHW", (3, 9, 3, 15), (3, 5), (1, 1), ((1, 1), (1, 1))),
    "small planes": Case("stencil", "NCHW", (3, 5, 9, 11), (3, 5), (1, 1), ((1, 1), (2, 2))),
    "lopsided planes": Case("stencil", "NHWC", (9, 4, 8, 3), (9, 2), (1, 1), ((2, 6), (0, 1))),
    "padded stride": Case("deinterleave", "NCHW", (1, 3, 9, 301), (3, 3), (2, 2), 1),
    "stacked planes": Case("deinterleave", "NCHW", (3, 9, 13, 11), (3, 3), (2, 2), 1),
    "cells of middling planes": Cells("permute", "NCHW", (1, 9, 57, 59), (40, 41)),
    "stacked and far apart": Case("permute", "NCHW", (3, 9, 9, 43), (2, 3), (2, 10), 1),
    "thin under long windows": Case("thin", "HW", (523, 4), (2, 5), (1, 1), ((1, 0), (1, 3))),
    "nine lines": Case("deinterleave", "HW", (27, 301), (9, 3), (4, 2), 1),
    "very wide quartets": Case("quartet", "NWC", (1, 14, 131 * LANES + 3), (6,), (1,), 1),
    "cells abreast": Cells("abreast", "NCHW", (5, 7, 9, 13), (6, 9)),
    "a few results abreast": Cells("abreast", "NHWC", (171, 5, 3, 2), (2, 1)),
    "dilated abreast": Case(
        "abreast", "NCHW", (3, 7, 11, 13), (5, 5), (1, 2), ((9, 4), (2, 11)), 2
    ),
    "sharing abreast": Case("abreast", "NHWC", (19, 13, 10, 2), (9, 11), (1, 2), ((4, 5), (6, 5))),
    "sharing only padding": Case(
        "abreast", "NCHW", (1, 17, 6, 21), (7, 8), (1, 1), ((9, 2), (3, 12))
    ),
    "one window per row": Case("deinterleave", "NCHW", (3, 5, 9, 4), (3, 3), (2, 2)),
    "one line, one window": Case("deinterleave", "NCHW", (3, 5, 9, 4), (1, 3), (2, 2)),
    "rows at stride 1": Case("deinterleave", "HW", (5, 171), (3, 3), (1, 1), 1),
    "quartered pixels": Case("deinterleave", "HWC", (14, 91, 3), (4, 4), (4, 4)),
    "halved volume": Case(
        "deinterleave", "NCDHW", (1, 2, 4, 5, 4 * LANES), (2, 2, 3), (2, 2, 2), 1
    ),
    "plain signal": Case("shift", "NWC", (2, 211, 3), (4,), (1,)),
    "only padding": Case(
        "direct shift", "NCHW", (1, 2, 5, 9), (3, 3), (2, 2), ((4, 1), (150, 170))
    ),
    "halved planes": Case("deinterleave", "NCHW", (2, 3, 6, 37), (2, 2), (2, 2)),
    "halved pixels": Case("deinterleave", "HWC", (7, 91, 3), (2, 2), (2, 2)),
    "levels": Case("prefix_suffix shift", "HWC", (30, 70, 3), (11, 47), (1, 1), ((5, 5), (23, 20))),
    "moving window": Case("scan", "NCW", (1, 3, 1300), (261,), (1,)),
    "padded moving window": Case("scan", "NCW", (1, 2, 2100), (301,), (1,), ((320, 150),)),
    "moving pixels": Case("scan", "NWC", (2, 700, 2), (139,), (1,), ((70, 160),)),
    "strided moving window": Case("scan", "NCW", (1, 2, 1500), (403,), (3,), ((99, 201),)),
    "strided moving rows": Case("direct scan", "HWC", (3, 900, 2), (2, 263), (1, 2), 1),
    "padded moving windows": Case(
        "direct scan", "HW", (3, 700), (2, 257), (1, 1), ((0, 1), (140, 99))
    ),
    "thin rows": Case("thin", "HW", (523, 3), (3, 3), (1, 1), ((2, 1), (1, 2))),
    "thin and strided": Case("thin", "NHWC", (2, 601, 2, 2), (5, 2), (2, 2), 1),
    "dilated long windows": Case(
        "prefix_suffix prefix_suffix",
        "NHWC",
        (1, 29, 47, WIDE),
        (10, 13),
        (1, 2),
        ((20, 3), (4, 40)),
        3,
    ),
    "dilated levels": Case("direct shift", "NCW", (1, 3, 400), (13,), (3,), 7, 3),
    "far apart": Case("permute", "NCHW", (1, 3, 7, 120), (2, 3), (2, 11), 1),
    "cells": Cells("permute", "NCHW", (2, 2, 13, 131), (9, 90)),
    "tall cells": Cells("direct permute", "HWC", (31, 47, 2), (5, 30)),
    "slim cells": Cells("permute", "NHWC", (2, 11, 37, 13), (8, 26)),
    "wide cells": Cells("direct", "NHWC", (2, 11, 13, WIDE), (8, 9)),
    "whole planes": Case("horizontal", "NCHW", (3, 7, 7, 7), (7, 7), (1, 1)),
    "long rows": Case("accumulate horizontal", "HW", (45, 211), (19, 23), (20, 17), 9),
}
ONE_PER_KERNEL = [
    "channel tail",
    "long windows",
    "levels",
    "moving window",
    "strided moving window",
    "thin rows",
    "halved pixels",
    "cells",
    "whole planes",
    "small planes",
    "whole images",
    "stacked planes",
    "sharing abreast",
    "quartets",
]


def each(names=CASES):
    return pytest.mark.parametrize("case", [pytest.param(CASES[name], id=name) for name in names])


REGULAR = [name for name, case in CASES.items() if isinstance(case, Case)]


@pytest.fixture(autouse=True)
def finely_tiled():
    with switched(shrink=32):
        yield


def run(case, name, x, expected, *front, **options):
    """The result, which is the same with the arrays against either end of their memory."""
    junk = np.full_like(expected, 77)
    low, high = (
        case.pool(name, (*front, guarded(x, end)), out=guarded(junk, end), **options)
        for end in (False, True)
    )
    assert low.tobytes() == high.tobytes()
    return high


def integers(rng, shape, dtype="float32"):
    """Few distinct values, so that ties abound and sums are exact."""
    return rng.integers(-20, 21, shape).astype(dtype)


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


def check_maximum(case, x):
    expected = reference.extreme(x, case.axes())
    assert_identical(run(case, "max_pool", x, expected), expected)


def check_mean(case, x):
    expected = reference.mean(x, case.axes()).astype(x.dtype)
    np.testing.assert_array_equal(run(case, "avg_pool", x, expected), expected)


def check_mean_gradient(case, rng):
    grad = integers(rng, reference.counts(case.shape, case.axes()).shape)
    expected = reference.mean_grad(case.shape, grad, case.axes()).astype(grad.dtype)
    result = run(case, "avg_pool_grad", grad, expected, case.shape)
    np.testing.assert_allclose(result, expected, atol=2e-5)


def check_winners(case, x, rng):
    expected = reference.extreme(x, case.axes())
    for end in (False, True) if isinstance(case, Case) else ():
        out = guarded(np.full_like(expected, 77), end)
        _, indices = case.pool("max_pool", [guarded(x, end)], out=out, return_indices=True)
        assert_identical(out, expected)
        np.testing.assert_array_equal(indices, reference.winners(x, case.axes()))
    if isinstance(case, Cells):  # whose winners show only in their gradient
        check_max_gradient(case, x, rng)


def check_max_gradient(case, x, rng):
    grad = integers(rng, reference.counts(case.shape, case.axes()).shape)
    expected = reference.max_grad(x, grad, case.axes()).astype(grad.dtype)
    result = run(case, "max_pool_grad", grad, expected, guarded(x, True))
    np.testing.assert_array_equal(result, expected)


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
        Case("abreast", "NCHW", (3, 7, 41, 37), (21, 30), (2, 2), 9),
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
    with switched(family="stretch"):
        assert kernels_of(fp.adaptive_max_pool, x, outputs, axis=1) == "stretch"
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
    "horizontal": CASES["far apart"],
    "quartet": Case("", "HWC", (9, 47, 2), (3, 3), (1, 1), 1),
    "stencil": CASES["small planes"],
    "abreast": CASES["stacked planes"],
    "broadcast": Case("", "NHWC", (5, 7, 9, 3), (7, 9), (1, 1)),
    "argmax_direct": CASES["far apart"],
    "argmax_permute": CASES["channel tail"],
    "argmax_horizontal": CASES["padded stride"],
}


@pytest.mark.parametrize("name", [f.name for f in FAMILIES if f.kind in ("states", "indices")])
def test_each_family_can_be_forced(name, rng):
    if name == "stretch":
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
        "cells abreast",
        "sharing abreast",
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
        assert "block at a time" in str(fp.explain(fp.sum_pool, x, (3, 2), 1, 1))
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


@each(["dilated abreast", "quartets"])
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


@each(["far apart", "cells", "cells abreast"])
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
