"""The kernels of quantiles, modes, areas and variances on their edges, as in `test_kernels`."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
import reference
from guarded import guarded
from kernel_cases import CASES, LANES, WIDE, Case, finely_tiled, integers, run  # noqa: F401
from planned import kernels_of

import fracpool as fp
from fracpool.kernels.families.order.network import _comparators
from fracpool.kernels.families.routes import family_names
from fracpool.kernels.switches import switched

# `route` is the family that is forced.
ORDER = {
    "filter": Case("order_row", "HW", (5, 9 * LANES + 5), (3, 3), (1, 1), 1),
    "halved pixels": Case("order_row", "HWC", (6, 9 * LANES + 1, 2), (2, 2), (2, 2)),
    "held filter": Case("order_row", "HW", (9, 3 * LANES + 2), (5, 7), (2, 3), 6, 2),
    "wide pixels": Case("order_channels", "NHWC", (1, 5, 6, WIDE), (2, 3), (2, 2), 1),
    "held stack": Case("order_channels", "WC", (131, WIDE), (131,), (1,)),
    "whole planes": Case("order_transposed", "NCHW", (3, 13, 7, 7), (7, 7), (1, 1)),
    "far apart": Case("order_transposed", "HWC", (4, 120, 3), (2, 3), (2, 11), 1),
    "sliding": Case("long", "HW", (3, 260), (2, 5 * LANES + 3), (1, 1), ((1, 0), (5 * LANES, 9))),
    "long in pixels": Case("long", "WC", (700, 3), (211,), (97,), 30, 2),
}


def each(cases, names=None):
    return pytest.mark.parametrize("case", [pytest.param(cases[n], id=n) for n in names or cases])


def expected_of(case, x, function, present=True, dtype=None):
    exact = reference.statistic(x, present, case.axes(), function)
    return np.where(np.equal(exact, None), math.nan, exact).astype(dtype or x.dtype)


def check(case, name, x, function, dtype=None, **options):
    family = (
        case.route if case.route != "long" else "tally" if name == "mode_pool" else "rank_search"
    )
    present = ~np.isnan(x) if options.get("skip_nan") else True
    expected = expected_of(case, x, function, present, dtype)
    pool = case.pool
    if name == "quantile_pool":
        options |= function.keywords
        pool = partial(quantile_of, case)
    with switched(family=family):
        assert kernels_of(pool, name, [x], **options) == family
        for end in (False, True):
            out = guarded(np.full_like(expected, 77), end)
            np.testing.assert_array_equal(
                pool(name, [guarded(x, end)], out=out, **options), expected
            )


def quantile_of(case, name, arrays, q, **options):
    return case.pool(name, [*arrays, q], **options)


@pytest.mark.parametrize("name", family_names("quantile", "mode", "area"))
def test_each_family_can_be_forced(name, rng):
    x = rng.integers(0, 5, (6, 3 * LANES + 3)).astype("u1")
    with switched(family=name):
        if name.startswith("area"):
            assert name in kernels_of(fp.area_pool, x, (4, x.shape[1])).split()
            expected = x.repeat(2, 0).reshape(4, 3, -1).mean(1)
            np.testing.assert_array_equal(fp.area_pool(x, (4, x.shape[1])), expected)
            return
    case = Case(name, "HW", x.shape, (3, 3), (1, 1), 1)
    if name == "tally":
        check(case, "mode_pool", x, reference.mode)
    else:
        check(case, "median_pool", x, reference.quantile, "f8")


@pytest.mark.parametrize("count", range(1, 28))
def test_the_network_sorts(count, rng):
    """It sorts anything if it sorts all zeros and ones."""
    bits = np.arange(2**count) if count < 17 else rng.integers(2**count, size=2**17)
    wires = [bits >> place & 1 for place in range(count)]
    for i, j in _comparators(count):
        wires[i], wires[j] = wires[i] & wires[j], wires[i] | wires[j]
    assert all((a <= b).all() for a, b in itertools.pairwise(wires))


@each(ORDER)
def test_median_with_stray_nan(case, rng):
    x = rng.choice([-np.inf, 0.0, -0.0, 1e-40, *rng.standard_normal(300)], case.shape).astype("f4")
    x.flat[[0, x.size // 2, -1]] = np.nan

    def median(taps):
        return np.median(np.float32(taps))

    check(case, "median_pool", x, median)


@each(ORDER, ["filter", "held stack", "whole planes", "sliding"])
def test_quantile_of_bytes_from_end_to_end(case, rng):
    x = rng.choice(np.uint8([0, 0, 1, 127, 128, 200, 254, 255, 255]), case.shape)
    check(case, "quantile_pool", x, partial(reference.quantile, q=0.8, method="nearest"))


@pytest.mark.parametrize(
    ("family", "dtype"), [("rank_walk", "i1"), ("rank_walk", "u1"), ("rank_search", "f4")]
)
@pytest.mark.parametrize("values", [4, 256])
def test_a_window_that_slides_keeps_what_it_knew(family, dtype, values, rng):
    case = Case(family, "HWC", (3, 400, 2), (2, 70), (1, 2), ((1, 0), (80, 30)))
    x = rng.integers(-128, values - 128, case.shape).astype(dtype)
    x[:, 150:240], x[:, 300:] = 0, np.sort(x[:, 300:], 1)[:, ::-1]
    with switched(family=family):
        for q, method in ((0.5, "linear"), (0, "linear"), (1, "linear")):
            expected = expected_of(
                case, x, partial(reference.quantile, q=q, method=method), x != 0, "f4"
            )
            masked = np.ma.MaskedArray(guarded(x, True), x == 0)
            assert kernels_of(quantile_of, case, "quantile_pool", [masked], q, dtype="f4") == family
            result = quantile_of(case, "quantile_pool", [masked], q, dtype="f4")
            np.testing.assert_array_equal(result.filled(np.nan), expected)


@each(ORDER, ["halved pixels", "held stack", "long in pixels"])
def test_median_of_the_largest_integers_rounds_half_to_even(case, rng):
    x = rng.integers(-(2**63), 2**63, case.shape)
    expected = expected_of(case, x, lambda taps: round(reference.quantile(taps)))
    with switched(family=case.route.replace("long", "rank_search")):
        np.testing.assert_array_equal(run(case, "median_pool", x, expected, dtype="i8"), expected)


@each(ORDER, ["filter", "held filter", "sliding"])
def test_quantile_with_gaps(case, rng):
    x = np.where(rng.random(case.shape) < 0.4, np.nan, integers(rng, case.shape))
    quantile = partial(reference.quantile, q=0.25, method="linear")
    check(case, "quantile_pool", x, quantile, skip_nan=True)


@each(ORDER)
def test_mode(case, rng):
    x = rng.choice(np.float32([-0.0, 0.0, 1, 2, 3, np.inf, np.nan]), case.shape)
    ties = "first" if len(case.shape) == 2 else "smallest"
    check(case, "mode_pool", x, partial(reference.mode, ties=ties), ties=ties, skip_nan=True)


@each(ORDER, ["halved pixels", "held stack", "long in pixels"])
def test_mode_of_labels(case, rng):
    """With so many labels, the hash table fills up again and again."""
    x = rng.integers(0, 5 if case.k[0] == 2 else 90, case.shape).astype("u8") << np.uint64(57)
    check(case, "mode_pool", x, partial(reference.mode, ties="first"), ties="first")


def test_the_first_of_tied_modes_does_not_depend_on_the_order_in_memory(rng):
    x = rng.integers(0, 4, (6, 90)).astype("u1")
    expected = fp.mode_pool(x, 3, ties="first")
    assert (expected != fp.mode_pool(x.T.copy(), 3, ties="first").T).any()
    np.testing.assert_array_equal(fp.mode_pool(np.asfortranarray(x), 3, ties="first"), expected)


@each(
    CASES,
    [
        "channel tail",
        "long windows",
        "levels",
        "halved pixels",
        "whole images",
        "moving window",
        "padded moving windows",
        "whole planes",
        "far apart",
    ],
)
def test_variance_of_pressures(case, rng):
    x = (101325 + 5 * rng.standard_normal(case.shape)).astype("f4")
    x.flat[: x.size // 3] = 101325.3
    wide = x.astype(np.longdouble)
    expected = reference.pool(wide, case.axes(), lambda taps, _: taps.var(-1), np.float32)
    np.testing.assert_allclose(run(case, "var_pool", x, expected), expected, rtol=2e-7)


@pytest.mark.parametrize(
    ("route", "shape", "sizes"),
    [
        ("area_lines area_row", (23, 9 * LANES + 1, 3), {0: 7, 1: 4 * LANES + 3}),
        ("area_lines area_row", (2, 5, 3, 211), {1: 7, 2: 3, 3: 4}),
        ("area_row", (3, 9 * LANES + 1, 3), {1: 4 * LANES + 3}),
        ("area_lines", (7, 5, 131), {0: 3, 1: 8}),
    ],
)
def test_area_of_bytes_is_exact(route, shape, sizes, rng):
    x = rng.integers(0, 256, shape).astype("u1")
    covers = {axis: reference.covers(shape[axis], m) for axis, m in sizes.items()}
    exact = reference.weighted_sums(x, covers) / math.prod(shape[axis] for axis in sizes)
    expected, options = np.frompyfunc(round, 1, 1)(exact).astype("u1"), {"axis": list(sizes)}
    assert kernels_of(fp.area_pool, x, list(sizes.values()), dtype="u1", **options) == route
    for end in (False, True):
        out = guarded(np.full_like(expected, 77), end)
        fp.area_pool(guarded(x, end), list(sizes.values()), dtype="u1", out=out, **options)
        np.testing.assert_array_equal(out, expected)
    # The gradient is the transpose.
    grad = integers(rng, expected.shape, "f8")
    spread = fp.area_pool_grad(shape, guarded(grad, True), **options)
    np.testing.assert_allclose((spread * x).sum(), (grad * exact.astype(float)).sum(), rtol=1e-12)


@pytest.mark.parametrize("sides", [(2, 2, 2), (3, 1, 2), (2, 3, 5)])
@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0)])
def test_first_of_tied_labels_in_a_transposed_volume(sides, order, rng):
    x = rng.integers(0, 5, (44, 12, 31)).astype("u4")
    turned = np.ascontiguousarray(x.transpose(order)).transpose(np.argsort(order))
    for part, options in (np.s_[:], {}), (np.s_[1:, :, 2:], {"nodata": 0}), (np.s_[:5, :5], {}):
        first = partial(fp.mode_pool, ksize=sides, axis=(0, 1, 2), ties="first", **options)
        np.testing.assert_array_equal(first(turned[part]), first(x[part].copy()))
    assert "copied" not in str(fp.explain(first, turned))


def test_long_transposed_modes_share_their_code():
    first = partial(fp.mode_pool, np.zeros((120, 120), "u1", "F"), ties="first")
    first(9)
    assert "not needed" in str(fp.explain(first, (10, 11)))
