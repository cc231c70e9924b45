"""A repeated call takes a shortcut. It must give, and refuse, what the first one did."""

import pickle

import numpy as np
import pytest

import fracpool as fp
from fracpool._run.cache import current_cache

FORMS = {
    "plain": np.asarray,
    "channels first": lambda x: np.ascontiguousarray(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1),
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=2)[:, :, ::2],
}


@pytest.fixture
def x(rng):
    return rng.standard_normal((2, 10, 12, 3), "float32")


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_indices_and_their_gradient(x, form):
    values, indices = fp.max_pool(x, 3, 2, return_indices=True)
    grad = fp.max_pool_grad_from_indices(x.shape, values, indices)
    for _ in range(3):
        pooled = fp.max_pool(form(x), 3, 2, return_indices=True)
        np.testing.assert_array_equal(pooled, (values, indices))
        np.testing.assert_array_equal(fp.max_pool_grad_from_indices(x.shape, *pooled), grad)


def test_a_nan_or_a_bad_index_is_noticed_on_a_later_call(x):
    for _ in range(2):
        values, indices = fp.max_pool(x, 2, return_indices=True)
        fp.max_pool_grad_from_indices(x.shape, values, indices)
    x[1, 1, 1, 1], indices[1, 1, 1, 1] = np.nan, 120
    assert fp.max_pool(x, 2, return_indices=True)[1][1, 0, 0, 1] == 13
    with pytest.raises(ValueError, match="indices holds 120"):
        fp.max_pool_grad_from_indices(x.shape, values, indices)


def test_out_is_checked_every_time(x):
    expected = fp.avg_pool(x, 3, 1, 1)
    for form in FORMS.values():
        out = form(np.zeros_like(x))
        assert fp.avg_pool(x, 3, 1, 1, out=out) is out
        np.testing.assert_array_equal(out, expected)
    read_only = np.zeros_like(x)
    read_only.flags.writeable = False
    for out in (x, read_only, expected[1:], expected.astype("float64")):
        with pytest.raises((TypeError, ValueError), match="out "):
            fp.avg_pool(x, 3, 1, 1, out=out)


def test_returned_and_given_boundaries_are_the_callers_own(x):
    expected, rows, columns = fp.fractional_avg_pool(x, 1.5, seed=1)
    kept = rows.copy()
    grad = fp.fractional_avg_pool_grad(x.shape, expected, rows, columns)
    rows[1] = 99
    again, *sequences = fp.fractional_avg_pool(x, 1.5, seed=1)
    np.testing.assert_array_equal(sequences[0], kept)
    np.testing.assert_array_equal(again, expected)
    np.testing.assert_array_equal(fp.fractional_avg_pool_grad(x.shape, again, *sequences), grad)
    with pytest.raises(ValueError, match="sequences must rise"):
        fp.fractional_avg_pool_grad(x.shape, expected, rows, columns)


def test_equal_numbers_of_the_wrong_type_are_refused(x):
    fp.fractional_max_pool(x, (1, 1.5), seed=1, overlapping=True)
    for spoilt in ({"pooling_ratio": (True, 1.5)}, {"seed": 1.0}, {"overlapping": 1.0}):
        options = {"pooling_ratio": (1, 1.5), "seed": 1, "overlapping": True, **spoilt}
        with pytest.raises(TypeError, match=next(iter(spoilt))):
            fp.fractional_max_pool(x, **options)


@pytest.mark.parametrize("option", [*fp.Divisor, *fp.PoolingConvention])
def test_options_pickle_by_their_public_names(option):
    assert pickle.loads(pickle.dumps(option)) is option
    assert b"fracpool._" not in pickle.dumps(option)


def test_the_shortcut_tells_layouts_and_types_apart(x):
    others = [x.view("int32"), x.view(">f4"), x[:1], x[:, ::-1], x.reshape(2, 12, 10, 3)]
    expected = [fp.max_pool(other, [2, 2]) for other in others]
    for _ in range(4):
        for other, result in zip([x, *others], [fp.max_pool(x, [2, 2]), *expected], strict=True):
            np.testing.assert_array_equal(fp.max_pool(other, (2, 2)), result, strict=True)
    for spoilt in ((2.0, 2), ((2,), 2), (True, 2), (2 + 2**63, 2)):
        with pytest.raises((TypeError, ValueError), match="ksize"):
            fp.max_pool(x, spoilt)


def test_the_shortcut_is_not_taken_for_options_that_change(x):
    sizes, nodata = [2, 2], np.array(0, "f4")
    for _ in range(4):
        fp.max_pool(x, sizes)
        first = fp.max_pool(x, 2, nodata=nodata)
    sizes[0], nodata[()] = 5, first.max()
    assert fp.max_pool(x, sizes).shape == (2, 2, 6, 3)
    assert fp.max_pool(x, 2, nodata=nodata).max() < first.max()


def test_the_shortcut_runs_no_planner_and_still_notices_nan(rng, monkeypatch):
    x = rng.standard_normal((70, 90), "f4")
    for turn in range(4):
        expected = fp.max_pool(x, (3, 2), 2)
        if turn == 2:
            monkeypatch.delattr("fracpool._plan.pool.Pool.forward")
    monkeypatch.undo()
    x[0, 0] = expected[0, 0] = np.nan
    np.testing.assert_array_equal(fp.max_pool(x, (3, 2), 2), expected)
    assert "kernels" in str(fp.explain(fp.max_pool, x, (3, 2), 2))


def test_options_that_are_new_objects_each_time_do_not_fill_the_cache(x):
    sizes, before = np.array([2]), len(current_cache())
    for _ in range(200):
        fp.max_pool(x, sizes[0], padding="same".upper(), nodata=float("-9999"))
    assert len(current_cache()) < before + 5
