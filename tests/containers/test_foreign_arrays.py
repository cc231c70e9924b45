"""A mask is honoured or refused, however it arrives. Nothing lazy is computed in silence."""

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import pytest
import xarray as xr
from astropy import units
from astropy.nddata import NDData
from astropy.utils.masked import Masked
from carriers import CARRIERS, HOLED, PINT, Variable, astropy, every_carrier

import fracpool as fp


@every_carrier
def test_masked_elements_are_left_out(carry):
    assert fp.avg_pool(carry(HOLED), 2).tolist() == [[4, None]]
    assert fp.adaptive_max_pool(carry(HOLED), (1, 2)).tolist() == [[6, None]]
    assert fp.max_pool_grad(carry(HOLED), [[1.0, 5.0]], 2).tolist() == [[0] * 4, [0, 1, 0, 0]]


@every_carrier
def test_masked_gradients_and_indices_send_nothing(carry):
    grad, indices = np.ma.masked_equal([[8.0, 9.0]], 9), np.ma.masked_equal([[0, 3]], 0)
    assert fp.avg_pool_grad((1, 4), carry(grad), (1, 2)).tolist() == [[4, 4, 0, 0]]
    assert fp.max_pool_grad([[1, 2, 3, 4]], carry(grad), (1, 2)).tolist() == [[0, 8, 0, 0]]
    assert fp.max_unpool(grad.data, carry(indices), (1, 4)).tolist() == [[0, 0, 0, 9]]


@every_carrier
def test_a_mask_that_hides_nothing_gives_a_plain_array(carry):
    whole = np.ma.MaskedArray(np.ones((1, 1, 2)), np.zeros((1, 1, 2), bool))
    assert type(fp.max_pool(carry(whole[0]), (1, 2))) is np.ndarray
    assert fp.compat.onnx.GlobalMaxPool(carry(whole)).tolist() == [[[1]]]


@pytest.mark.parametrize("carry", [np.ma.asarray, *CARRIERS.values()], ids=["ma", *CARRIERS])
def test_what_cannot_honour_a_mask_refuses_it(carry):
    x, onnx = carry(HOLED[None, None]), fp.compat.onnx
    indices, sizes = carry(np.ma.masked_equal([[[0, 1]]], 1)), np.ma.masked_equal([0, 1, 2], 1)
    calls = [
        ("X", lambda: onnx.GlobalMaxPool(x)),
        ("X", lambda: onnx.AveragePool(x, kernel_shape=[2, 2])),
        ("I", lambda: onnx.MaxUnpool(np.ones((1, 1, 2)), indices, kernel_shape=[1])),
        ("input", lambda: fp.compat.tf.nn.max_pool2d(x, 1, 1, "VALID")),
        ("input", lambda: fp.compat.torch.max_pool2d(x, 2)),
        ("sequences", lambda: fp.fractional_max_pool([1, 2], sequences=[carry(sizes)])),
    ]
    for name, call in calls:
        with pytest.raises(TypeError, match=f"^{name} .*mask"):
            call()


@pytest.mark.parametrize("carry", [np.ma.asarray, astropy])
def test_a_masked_option_is_refused(carry):
    for ksize in np.ma.masked_equal([1, 2], 2), np.ma.masked_equal(2, 2):
        with pytest.raises(TypeError, match=r"^ksize"):
            fp.max_pool(np.ones((2, 2)), carry(ksize))
    with pytest.raises(TypeError, match=r"^nodata .*masked"):
        fp.max_pool(np.ones(2), 2, nodata=carry(np.ma.masked_equal(2.0, 2)))


def test_the_masked_constant_does_not_change_a_dtype():
    result = fp.max_pool([2**60 + 1, np.ma.masked], 2)
    assert (result.dtype, result.tolist()) == (np.int64, [2**60 + 1])


def test_an_out_whose_mask_would_go_stale_is_refused():
    with pytest.raises(TypeError, match="out has a mask"):
        fp.max_pool([1.0, 2.0], 2, out=Masked([0.0], [True]))


@pytest.mark.parametrize("carry", [Variable, astropy])
def test_chunks_that_carry_a_mask(carry):
    parts = [dask.delayed(carry)(part) for part in (HOLED[:, :1], HOLED[:, 1:])]
    arrays = [da.from_delayed(p, (2, n), float) for p, n in zip(parts, (1, 3), strict=True)]
    assert fp.avg_pool(da.concatenate(arrays, 1), 2).compute().tolist() == [[4, None]]


RASTER = np.ma.masked_equal(np.array([[-9999, -9999, 4, 6], [-9999, -9999, 8, 2]], "i2"), -9999)


@pytest.mark.parametrize(
    "carry", [np.ma.asarray, Variable, list, lambda m: da.from_array(m, 1, asarray=False)]
)
def test_the_fill_value_is_kept(carry):
    x = carry(RASTER)
    results = [fp.max_pool(x, 2), fp.avg_pool(x, 2), fp.avg_pool(x, 2, dtype="i2")]
    results += [fp.sum_pool(x, 2, dtype="i2"), fp.adaptive_max_pool(x, (1, 2))]
    filled = [result.filled().tolist() for result in dask.compute(*results)]
    assert filled == [[[-9999, value]] for value in (8, 5, 5, 20, 8)]


def test_a_fill_value_that_was_not_chosen_or_does_not_fit_gives_way_to_the_default():
    assert fp.max_pool(RASTER, 2, return_indices=True)[0].fill_value == -9999
    default = np.ma.MaskedArray(np.ones(1, "u1")).fill_value
    assert fp.avg_pool(RASTER, 2, dtype="u1").fill_value == default
    assert fp.avg_pool(np.ma.masked_equal([1e300, 1], 1e300), 2, dtype="f4").fill_value < np.inf
    for dtype in "u1", "i8", "f2", "f4", ml_dtypes.bfloat16:
        x = np.ma.MaskedArray(np.ones(2, dtype), [0, 1])
        assert fp.avg_pool(x, 2, dtype="f8").fill_value == 1e20
    assert np.isnan(fp.avg_pool(np.ma.MaskedArray([1.0], fill_value=np.nan), 1).fill_value)


def test_units_are_dropped():
    for x in units.Quantity([1.0, 3.0], "m"), PINT.Quantity(np.array([1.0, 3.0])):
        np.testing.assert_array_equal(fp.avg_pool(x, 2), np.array([2.0]), strict=True)
        assert type(fp.avg_pool(x, 2)) is np.ndarray


def test_nothing_lazy_is_computed_in_silence():
    def unreadable(block):
        raise AssertionError("computed")

    lazy = da.ones(4).map_blocks(unreadable, meta=np.empty(0))
    for x in PINT.Quantity(lazy), NDData(lazy):
        assert isinstance(fp.max_pool(x, 2), da.Array)
    for x in [lazy, lazy], [xr.DataArray(lazy)], NDData(lazy, mask=np.ones(4, bool)):
        with pytest.raises(TypeError, match=r"^x .*is lazy"):
            fp.max_pool(x, 1)
