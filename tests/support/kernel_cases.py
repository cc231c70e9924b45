"""Calls that reach each kernel and its edges, and their comparison with the slow reference."""

from typing import NamedTuple

import numpy as np
import pytest
import reference
from guarded import guarded

import fracpool as fp
from fracpool.kernels.switches import switched
from fracpool.kernels.target import VECTOR_BYTES

LANES = VECTOR_BYTES // 4
WIDE = 4 * LANES + 3  # channels that end in a partial vector
CELL_ROWS = "downward" if VECTOR_BYTES == 64 else "permute"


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
    "pixels abreast": Case("direct", "NHWC", (2, 5, 13, WIDE), (3, 3), (1, 1), 1),
    "dilated and empty": Case("direct", "NHWC", (1, 6, 7, WIDE), (3, 3), (2, 2), 5, 2),
    "volume of pixels": Case("direct", "NDHWC", (2, 4, 5, 6, WIDE), (2, 2, 2), (2, 2, 2)),
    "overlapping pixels": Case("quartet direct", "NHWC", (2, 8, 13, WIDE), (5, 4), (1, 1), 2),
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
    "cells of middling planes": Cells("downward", "NCHW", (1, 9, 57, 59), (40, 41)),
    "stacked and far apart": Case("permute", "NCHW", (3, 9, 9, 43), (2, 3), (2, 10), 1),
    "thin under long windows": Case("thin", "HW", (523, 4), (2, 5), (1, 1), ((1, 0), (1, 3))),
    "nine lines": Case("deinterleave", "HW", (27, 301), (9, 3), (4, 2), 1),
    "very wide quartets": Case("quartet", "NWC", (1, 14, 131 * LANES + 3), (6,), (1,), 1),
    "cells in lanes": Cells("batch_lanes", "NCHW", (5, 7, 9, 13), (6, 9)),
    "a few results in lanes": Cells("batch_lanes", "NHWC", (171, 5, 3, 2), (2, 1)),
    "dilated in lanes": Case(
        "batch_lanes", "NCHW", (3, 7, 11, 13), (5, 5), (1, 2), ((9, 4), (2, 11)), 2
    ),
    "sharing in lanes": Case(
        "batch_lanes", "NHWC", (19, 13, 10, 2), (9, 11), (1, 2), ((4, 5), (6, 5))
    ),
    "sharing only padding": Case(
        "batch_lanes", "NCHW", (1, 17, 6, 21), (7, 8), (1, 1), ((9, 2), (3, 12))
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
    "cells": Cells(CELL_ROWS, "NCHW", (2, 2, 13, 131), (9, 90)),
    "cells of narrow images": Cells(CELL_ROWS, "NCHW", (1, 2, 301, 13), (190, 9)),
    "long cells of pixels": Cells(CELL_ROWS, "HWC", (45, 93, 2), (19, 41)),
    "cells of a signal": Cells("permute", "NCW", (2, 3, 231), (170,)),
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
    "cells of a signal",
    "cells of middling planes",
    "whole planes",
    "small planes",
    "whole images",
    "stacked planes",
    "sharing in lanes",
    "quartets",
]


def each(names=CASES):
    return pytest.mark.parametrize("case", [pytest.param(CASES[name], id=name) for name in names])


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
