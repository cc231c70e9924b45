"""Views are read and written where they lie, and no page or byte beyond their elements is."""

import tracemalloc

import numpy as np
import pytest
from guarded import PAGE, guarded_like
from kernel_cases import CASES, ONE_PER_KERNEL, assert_identical, each, integers
from planned import first_launch

import fracpool as fp
from fracpool.kernels.switches import switched


def within(x, axis, more=1, step=1):
    """`x` as every `step`-th element, or the first part, of an array that is longer on an axis."""
    shape = list(x.shape)
    shape[axis] = shape[axis] * abs(step) + more
    view = np.moveaxis(
        np.moveaxis(np.zeros(shape, x.dtype), axis, 0)[::step][: x.shape[axis]], 0, axis
    )
    view[...] = x
    return view


def paged(x, axis):
    """With rows that lie two pages apart, so that all end at the same place in their pages."""
    strides, run = list(x.strides), x.nbytes // np.prod(x.shape[: axis + 1])
    run = (run // PAGE + 2) * PAGE
    for outer in reversed(range(axis + 1)):
        strides[outer], run = run, run * x.shape[outer]
    view = np.ndarray(x.shape, x.dtype, np.zeros(run, np.uint8), 0, strides)
    view[...] = x
    return view


FORMS = {
    "cropped": lambda x: within(within(x, -1), -2, 3),
    "cropped in front": lambda x: within(x, 1, 2),
    "upside down": lambda x: within(x, 1 if x.ndim > 2 else 0, 0, -1),
    "last axis reversed": lambda x: within(x, -1, 0, -1),
    "last but one reversed": lambda x: within(x, -2, 0, -1),
    "every other": lambda x: within(x, -1, 0, 2),
    "paged": lambda x: paged(x, min(1, x.ndim - 2)),
    "paged rows": lambda x: paged(x, x.ndim - 2),
    "transposed and cropped": lambda x: within(x.T.copy(), 1).T,
}
NAMES = [*ONE_PER_KERNEL, "padded stride", "halved volume", "overlapping pixels", "only padding"]
forms = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@pytest.fixture
def finely_tiled():
    with switched(shrink=4):
        yield


@forms
@each(NAMES)
def test_a_view_gives_the_result_of_its_copy(case, form, rng, finely_tiled):
    x = integers(rng, case.shape)
    maxima, means = case.pool("max_pool", [x]), case.pool("avg_pool", [x])
    for end in (False, True):
        view = guarded_like(form(x), end)
        np.testing.assert_array_equal(case.pool("max_pool", [view]), maxima)
        np.testing.assert_array_equal(case.pool("avg_pool", [view]), means)


@forms
@each(["channel tail", "padded stride", "cells", "whole planes"])
def test_gradients_of_views_into_views(case, form, rng, finely_tiled):
    x = integers(rng, case.shape)
    grad = integers(rng, case.pool("max_pool", [x]).shape)
    for name, first in (("max_pool_grad", x), ("avg_pool_grad", x.shape)):
        expected = case.pool(name, [first, grad])
        first = guarded_like(form(x), True) if first is x else first
        out = guarded_like(form(np.full_like(x, 77)), True)
        case.pool(name, [first, guarded_like(form(grad), True)], out=out)
        np.testing.assert_allclose(out, expected, atol=2e-5)


@forms
@each(["channel tail", "padded stride", "halved volume", "long rows"])
def test_indices_of_a_view_and_their_gradient(case, form, rng, finely_tiled):
    x = integers(rng, case.shape)
    maxima, indices = case.pool("max_pool", [x], return_indices=True)
    pooled = case.pool("max_pool", [guarded_like(form(x), True)], return_indices=True)
    np.testing.assert_array_equal(pooled, (maxima, indices))
    views = [guarded_like(form(array), True) for array in (maxima, indices)]
    np.testing.assert_array_equal(
        fp.max_pool_grad_from_indices(x.shape, *views, data_format=case.layout),
        fp.max_pool_grad_from_indices(x.shape, maxima, indices, data_format=case.layout),
    )


@forms
@each(["channel tail", "halved pixels", "levels"])
def test_nothing_between_the_elements_of_out_is_written(case, form, rng, finely_tiled):
    x = integers(rng, case.shape)
    maxima = case.pool("max_pool", [x])
    for name, arrays, expected in (
        ("max_pool", [x], maxima),
        ("max_pool_grad", [x, maxima], case.pool("max_pool_grad", [x, maxima])),
    ):
        out = form(np.full_like(expected, 77))
        case.pool(name, arrays, out=out)
        np.testing.assert_array_equal(out, expected)
        out[...] = 0
        assert not (out if out.base is None else out.base).view(np.uint8).any()


@pytest.mark.parametrize("form", ["cropped", "paged rows", "last axis reversed"])
@each(["channel tail", "padded stride", "levels"])
def test_masks_and_signed_zeros_in_views(case, form, rng, finely_tiled):
    x = rng.choice(np.array([-1, -1, 0.0, -0.0], "float32"), case.shape)
    view, mask = guarded_like(FORMS[form](x), True, 0), rng.random(case.shape) < 0.5
    assert_identical(case.pool("max_pool", [view]), case.pool("max_pool", [x]))
    expected = case.pool("max_pool", [np.ma.MaskedArray(x, mask)]).filled(9)
    for own in (mask, guarded_like(FORMS[form](mask), True)):
        assert_identical(case.pool("max_pool", [np.ma.MaskedArray(view, own)]).filled(9), expected)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32", "float64"])
def test_narrow_pixels_are_gathered_in_any_order(dtype, rng):
    x = rng.integers(0, 200, (5, 83, 5)).astype(dtype)
    cuts = [np.s_[::-1], np.s_[:3], np.s_[2::-1], np.s_[1:2], np.s_[::2]]
    for channels in cuts:
        for columns in (np.s_[:], np.s_[::-1], np.s_[::3], np.s_[::-2]):
            view = x[:, columns, channels]
            for end in (False, True):  # a window of 1 copies
                result = fp.max_pool(guarded_like(view, end), 1, data_format="HWC")
                np.testing.assert_array_equal(result, view)
                result = fp.max_pool(guarded_like(view, end), (2, 1), 1, data_format="HWC")
                np.testing.assert_array_equal(result, np.maximum(view[1:], view[:-1]))


@pytest.mark.parametrize("dtype", [">f2", ">i2", ">f4", ">u8"])
def test_the_other_byte_order_is_read_and_written_in_place(dtype, rng):
    case = CASES["halved pixels"]
    x = rng.integers(0, 200, case.shape).astype(dtype)
    expected = case.pool("max_pool", [x.astype(dtype[1:])])
    assert not first_launch(case.pool, "max_pool", [x]).copies
    np.testing.assert_array_equal(case.pool("max_pool", [x]), expected, strict=True)
    out = np.zeros(expected.shape, dtype)
    np.testing.assert_array_equal(case.pool("max_pool", [x], out=out), expected)


@pytest.mark.parametrize("form", ["upside down", "last axis reversed", "paged rows"])
@each(["whole images", "long windows", "long rows", "long blocks of rows", "quartets"])
def test_windows_too_large_to_gather_are_fetched(case, form, rng):
    x = integers(rng, case.shape)
    view = guarded_like(FORMS[form](x), True)
    with switched(shrink=128):
        assert "a vector at a time" in first_launch(case.pool, "max_pool", [view]).copies[0]
        pooled = (
            case.pool("max_pool", [view]),
            case.pool("max_pool", [view], return_indices=True)[1],
        )
    np.testing.assert_array_equal(pooled, case.pool("max_pool", [x], return_indices=True))


LARGE_CALLS = {
    "halving": lambda x, y, i, out: fp.avg_pool(x, 2, data_format="HWC"),
    "global": lambda x, y, i, out: fp.adaptive_avg_pool(x, 1, data_format="HWC"),
    "indices": lambda x, y, i, out: fp.max_pool(x, 2, data_format="HWC", return_indices=True),
    "avg gradient": lambda x, y, i, out: fp.avg_pool_grad(
        x.shape, y, 2, data_format="HWC", out=out
    ),
    "from indices": lambda x, y, i, out: fp.max_pool_grad_from_indices(
        x.shape, y, i, data_format="HWC", out=out
    ),
}


@pytest.mark.parametrize("call", LARGE_CALLS.values(), ids=LARGE_CALLS)
@pytest.mark.parametrize("cut", [np.s_[::-1], np.s_[..., ::-1], np.s_[:, 100:600]], ids=str)
def test_no_view_is_copied_whole(call, cut):
    x, out = (np.ones((1000, 1000, 3), "float32")[cut] for _ in range(2))
    y, indices = (a[::-1] for a in fp.max_pool(x, 2, data_format="HWC", return_indices=True))
    call(x, y, indices, out)  # compiles
    tracemalloc.start()
    results = call(x, y, indices, out)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert results is not None and peak - kept < x.nbytes / 8


@pytest.mark.parametrize("layout, shape", [("NCW", (2, 3, 8)), ("NCHW", (2, 3, 6, 8))])
def test_positions_do_not_depend_on_the_layouts_of_input_mask_and_out(layout, shape, rng):
    x = rng.random(shape, np.float32)
    options = {"data_format": layout, "return_indices": True}
    expected = fp.max_pool(x, 2, **options)
    for x_order, other_order in ("FC", "CF", "FF"):
        data, out = np.array(x, order=x_order), np.empty_like(expected[0], order=other_order)
        masked = np.ma.MaskedArray(data, np.zeros(shape, bool, order=other_order))
        for result in fp.max_pool(data, 2, out=out, **options), fp.max_pool(masked, 2, **options):
            np.testing.assert_array_equal(result, expected)
