"""An array with holes, as each library would carry it."""

import collections

import numpy as np
import pint
import pytest
from astropy import units
from astropy.nddata import CCDData, NDData, NDDataArray
from astropy.utils.masked import Masked


class Variable:
    """Like netCDF4's, whose `mask` is only a switch."""

    mask = True

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return np.asanyarray(self.array)


def elements(m):
    return [elements(row) for row in m] if np.ndim(m) else m


def astropy(m):
    return Masked(m.data, np.ma.getmaskarray(m))


PINT = pint.UnitRegistry(None)
CARRIERS = {
    "__array__": Variable,
    "rows": list,
    "elements": elements,
    "deque of variables": lambda m: collections.deque(map(Variable, m)),
    "Masked": astropy,
    "Masked rows": lambda m: tuple(astropy(m)),
    "Masked behind __array__": lambda m: Variable(astropy(m)),
    "Masked quantity": lambda m: Masked(units.Quantity(m.data, "m", dtype=m.dtype), m.mask),
    "NDData": lambda m: NDData(m.data, mask=m.mask),
    "NDDataArray": lambda m: NDDataArray(m.data, mask=m.mask),
    "CCDData": lambda m: CCDData(m.data, mask=m.mask, unit="adu"),
    "pint": lambda m: PINT.Quantity(m),
}
every_carrier = pytest.mark.parametrize("carry", CARRIERS.values(), ids=CARRIERS)
HOLED = np.ma.masked_greater(np.array([[2.0, 900, 900, 900], [4, 6, 900, 900]]), 100)
