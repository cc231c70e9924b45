"""Every specialised kernel, on a geometry that hits its edges, against the slow reference.

Inputs and outputs lie against inaccessible pages, and outputs start as junk.
Tiles are made tiny, so that small arrays cross every kind of seam.
"""

from typing import NamedTuple

import numpy as np
import pytest
import reference
from guarded import guarded

import fracpool as fp
from fracpool._check.geometry import Geometry, window_geometry
from fracpool._check.reduction import reduction
from fracpool._check.windows import cells
from fracpool._plan import choice
from fracpool._plan import tiling as _tiling
from fracpool._run import threads as _threads
from fracpool._run.reduce import reduce, reduce_with_indices
from fracpool._run.winners import send_to_winners
from fracpool.kernels.target import VECTOR_BYTES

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

    def geometry(self):
        options = self.k, self.s, self.pad, self.d, "VALID", False, self.layout
        return window_geometry.__wrapped__(self.shape, *options)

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

    def geometry(self):
        drawn = self.sequences()
        windows = [
            cells(n, drawn[a], True) if a in drawn else None for a, n in enumerate(self.shape)
        ]
        return Geometry(self.shape, windows)

    def axes(self):
        return {
            a: reference.fractional_axis(self.shape[a], s, True)
            for a, s in self.sequences().items()
        }


CASES = {
    "channel tail": Case("fold", "NHWC", (2, 9, 12, WIDE), (3, 3), (2, 2), 1),
    "dilated and empty": Case("fold", "NHWC", (1, 6, 7, WIDE), (3, 3), (2, 2), 5, 2),
    "volume of pixels": Case("fold", "NDHWC", (2, 4, 5, 6, WIDE), (2, 2, 2), (2, 2, 2)),
    "overlapping pixels": Case("fold fold", "NHWC", (2, 8, 13, WIDE), (5, 5), (1, 1), 2),
    "long windows": Case("slide slide", "NHWC", (1, 21, 20, WIDE), (9, 11), (1, 1), 4),
    "long in a volume": Case("slide shift", "NCDHW", (1, 2, 4, 33, 19), (2, 11, 3), (1, 1, 1), 1),
    "very long windows": Case("slide slide", "NHWC", (1, 50, 41, WIDE), (37, 35), (1, 3), 17),
    "long blocks": Case("pile", "NWC", (2, 200, WIDE), (131,), (73,), ((30, 40),)),
    "long blocks of rows": Case("pile sweep", "DHW", (3, 41, 43), (2, 18, 20), (1, 19, 21), 1),
    "whole images": Case("pile", "NHWC", (3, 9, 13, WIDE), (9, 13), (1, 1)),
    "whole images, a vector wide": Case("pile", "NHWC", (3, 19, 13, 4 * LANES), (19, 13), (1, 1)),
    "whole pictures": Case("pile fold", "NHWC", (3, 19, 11, 3), (19, 11), (1, 1)),
    "short rows": Case("fold shift", "NCHW", (3, 9, 3, 15), (3, 5), (1, 1), ((1, 1), (1, 1))),
    "small planes": Case("stencil", "NCHW", (3, 5, 9, 11), (3, 5), (1, 1), ((1, 1), (2, 2))),
    "lopsided planes": Case("stencil", "NHWC", (5, 4, 8, 3), (9, 2), (1, 1), ((2, 6), (0, 1))),
    "padded stride": Case("unzip", "NCHW", (1, 3, 9, 301), (3, 3), (2, 2), 1),
    "stacked planes": Case("unzip", "NCHW", (3, 9, 13, 11), (3, 3), (2, 2), 1),
    "stacked cells": Cells("pick", "NCHW", (2, 9, 9, 13), (6, 9)),
    "one window per row": Case("unzip", "NCHW", (3, 5, 9, 4), (3, 3), (2, 2)),
    "one line, one window": Case("unzip", "NCHW", (3, 5, 9, 4), (1, 3), (2, 2)),
    "rows at stride 1": Case("unzip", "HW", (5, 171), (3, 3), (1, 1), 1),
    "quartered pixels": Case("unzip", "HWC", (14, 91, 3), (4, 4), (4, 4)),
    "halved volume": Case("unzip", "NCDHW", (1, 2, 4, 5, 4 * LANES), (2, 2, 3), (2, 2, 2), 1),
    "plain signal": Case("shift", "NWC", (2, 211, 3), (4,), (1,)),
    "only padding": Case("fold shift", "NCHW", (1, 2, 5, 9), (3, 3), (2, 2), ((4, 1), (150, 170))),
    "halved planes": Case("unzip", "NCHW", (2, 3, 6, 37), (2, 2), (2, 2)),
    "halved pixels": Case("unzip", "HWC", (7, 91, 3), (2, 2), (2, 2)),
    "levels": Case("slide shift", "HWC", (30, 70, 3), (11, 47), (1, 1), ((5, 5), (23, 20))),
    "dilated levels": Case("fold shift", "NCW", (1, 3, 400), (13,), (3,), 7, 3),
    "far apart": Case("pick", "NCHW", (1, 3, 7, 120), (2, 3), (2, 11), 1),
    "cells": Cells("pick", "NCHW", (2, 2, 13, 131), (9, 90)),
    "tall cells": Cells("fold pick", "HWC", (31, 47, 2), (4, 30)),
    "wide cells": Cells("fold", "NHWC", (2, 11, 13, WIDE), (8, 9)),
    "whole planes": Case("sweep", "NCHW", (3, 7, 7, 7), (7, 7), (1, 1)),
    "long rows": Case("pile sweep", "HW", (45, 211), (19, 23), (20, 17), 9),
}
ONE_PER_KERNEL = [
    "channel tail",
    "long windows",
    "levels",
    "halved pixels",
    "cells",
    "whole planes",
    "small planes",
    "whole images",
    "stacked planes",
]


def each(names=CASES):
    return pytest.mark.parametrize("case", [pytest.param(CASES[name], id=name) for name in names])


@pytest.fixture(autouse=True)
def specialised_and_finely_tiled(monkeypatch):
    monkeypatch.setattr(choice, "SMALL_ELEMENTS", 0)
    monkeypatch.setattr(_tiling, "TILE_BYTES", 16 * VECTOR_BYTES)
    monkeypatch.setattr(_tiling, "DIRECT_TILE_BYTES", 64 * VECTOR_BYTES)
    monkeypatch.setattr(_tiling, "PLANES_TILE_BYTES", 1024)
    monkeypatch.setattr(_tiling, "STACK_BYTES", 0)
    monkeypatch.setattr(_tiling, "PILE_BYTES", 4 * VECTOR_BYTES)
    monkeypatch.setattr(_tiling, "SLIDE_BYTES", 4 * VECTOR_BYTES)
    monkeypatch.setattr(_threads, "BYTES_PER_WORKER", 64)


def run(x, geometry, r):
    """The result, which is the same with the arrays against either end of their memory."""
    junk = np.full(geometry.shape if r.backward else geometry.out_shape, 77, r.dtype)
    low, high = (reduce(guarded(x, end), geometry, r, guarded(junk, end)) for end in (False, True))
    assert low.tobytes() == high.tobytes()
    return high


def integers(rng, shape, dtype="float32"):
    """Few distinct values, so that ties abound and sums are exact."""
    return rng.integers(-20, 21, shape).astype(dtype)


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@each()
def test_case_takes_the_route_it_is_there_for(case):
    route = choice.choose_route(case.geometry(), reduction("max", np.dtype("float32")))
    assert " ".join(filter(None, (route.across, route.along))) == case.route


@each()
def test_maximum(case, rng):
    x = integers(rng, case.shape) - 30  # negative, so that a stray zero would win
    assert_identical(
        run(x, case.geometry(), reduction("max", x.dtype)), reference.extreme(x, case.axes())
    )


@each()
def test_mean(case, rng):
    x = integers(rng, case.shape)
    result = run(x, case.geometry(), reduction("mean", x.dtype, "EXCLUDE_PADDING"))
    np.testing.assert_array_equal(result, reference.mean(x, case.axes()).astype(x.dtype))


@each()
def test_mean_gradient(case, rng):
    geometry = case.geometry()
    grad = integers(rng, geometry.out_shape)
    result = run(grad, geometry, reduction("mean gradient", grad.dtype, "EXCLUDE_PADDING"))
    np.testing.assert_allclose(
        result, reference.mean_grad(case.shape, grad, case.axes()), atol=2e-5
    )


@each()
def test_winners(case, rng):
    x = integers(rng, case.shape)
    x[x < -5] = -np.inf
    expected = reference.extreme(x, case.axes())
    for end in (False, True):
        out = guarded(np.full_like(expected, 77), end)
        _, indices = reduce_with_indices(
            guarded(x, end), case.geometry(), reduction("max", x.dtype), out
        )
        assert_identical(out, expected)
        np.testing.assert_array_equal(indices, reference.winners(x, case.axes()))


@each([*ONE_PER_KERNEL, "overlapping pixels", "padded stride", "one line, one window"])
def test_one_nan_is_noticed_wherever_it_lies(case, rng):
    geometry, axes = case.geometry(), case.axes()
    for position in [0, -1, *rng.integers(np.prod(case.shape), size=4)]:
        x = integers(rng, case.shape)
        x.flat[position] = np.nan
        assert_identical(run(x, geometry, reduction("max", x.dtype)), reference.extreme(x, axes))


@each(["channel tail", "padded stride", "small planes"])
def test_one_nan_among_halves_is_noticed(case, rng):
    x = integers(rng, case.shape, "float16")
    x.flat[x.size // 2] = np.nan
    geometry, r = case.geometry(), reduction("max", x.dtype)
    assert_identical(run(x, geometry, r), reference.extreme(x, case.axes()))
    indices = reduce_with_indices(x, geometry, r)[1]
    np.testing.assert_array_equal(indices, reference.winners(x, case.axes()))


@each(["channel tail", "cells", "whole planes"])
def test_last_nan_wins_the_index_and_the_gradient(case, rng):
    geometry, axes = case.geometry(), case.axes()
    x, grad = integers(rng, case.shape), integers(rng, geometry.out_shape)
    x[x > 15] = np.nan
    indices = reduce_with_indices(x, geometry, reduction("max", x.dtype))[1]
    np.testing.assert_array_equal(indices, reference.winners(x, axes))
    result = send_to_winners(guarded(x, True), guarded(grad, True), geometry, guarded(x, True))
    np.testing.assert_array_equal(result, reference.max_grad(x, grad, axes))


@each(
    [
        "channel tail",
        "overlapping pixels",
        "long in a volume",
        "small planes",
        "padded stride",
        "whole images",
        "halved planes",
        "cells",
        "whole planes",
    ]
)
def test_first_of_two_zeros_wins(case, rng):
    x = rng.choice(np.array([-1, -1, -1, -1, 0.0, -0.0], "float32"), case.shape)
    assert_identical(
        run(x, case.geometry(), reduction("max", x.dtype)), reference.extreme(x, case.axes())
    )


@each(["padded stride", "overlapping pixels"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_only_a_zero_that_wins_costs_a_second_try(case, dtype, monkeypatch):
    x, r = np.ones(case.shape, dtype), reduction("max", np.dtype(dtype))
    planes = np.moveaxis(x, (case.layout.index("H"), case.layout.index("W")), (0, 1))
    planes[:, 3] = -0.0
    with monkeypatch.context() as patched:
        patched.setattr("fracpool._run.reduce._fill_in_order", None)
        assert (run(x, case.geometry(), r) == 1).all()
    planes[:], planes[3, 4], planes[4, 3] = -1, 0.0, -0.0
    assert_identical(run(x, case.geometry(), r), reference.extreme(x, case.axes()))


@each(ONE_PER_KERNEL)
def test_bytes(case, rng):
    x, geometry, axes = (
        rng.integers(0, 256, case.shape).astype("uint8"),
        case.geometry(),
        case.axes(),
    )
    smallest = run(x, geometry, reduction("min", x.dtype))
    np.testing.assert_array_equal(smallest, reference.extreme(x, axes, largest=False))
    rounded = run(x, geometry, reduction("mean", x.dtype, "EXCLUDE_PADDING", "uint8"))
    np.testing.assert_array_equal(rounded, np.rint(reference.mean(x, axes)))


@each(ONE_PER_KERNEL)
def test_missing_doubles(case, rng):
    x, axes = integers(rng, case.shape, "float64"), case.axes()
    x[x > 10] = np.nan
    mask = guarded(rng.random(case.shape) < 0.5, True)
    present = ~mask & ~np.isnan(x)
    counts = reference.total(present, axes).astype(int)
    r = reduction("mean", x.dtype, "EXCLUDE_PADDING", None, True)
    result = reduce(np.ma.MaskedArray(guarded(x, True), mask), case.geometry(), r)
    np.testing.assert_array_equal(result.mask, counts == 0)
    expected = reference.mean(np.where(present, x, 0), axes, np.maximum(counts, 1))
    np.testing.assert_allclose(result.filled(0), expected, rtol=1e-15)


@each(["channel tail", "halved planes", "whole planes"])
def test_mean_of_values_whose_sum_overflows(case, rng):
    x = rng.random(case.shape, "float32")
    geometry, r = case.geometry(), reduction("mean", x.dtype, "EXCLUDE_PADDING")
    ordinary = run(x, geometry, r)
    x[0] = 3e38
    result = run(x, geometry, r)
    np.testing.assert_allclose(result[0], 3e38, rtol=2e-6)
    np.testing.assert_array_equal(result[1:], ordinary[1:])
