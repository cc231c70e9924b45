"""Which calls go to SciPy, and the patch that brings SciPy's calls here."""

import functools
import importlib
import importlib.util
from collections import defaultdict
from collections.abc import Callable
from numbers import Real
from typing import Any, TypeVar, cast

import numpy as np

from ..._patch import Patch

Filter = Callable[..., Any]
_Filter = TypeVar("_Filter", bound=Filter)

# Below so many taps in all, SciPy is done before a new shape is planned.
FEWEST_TAPS = 1 << 20
# What a box costs SciPy for each element, in taps, if it runs axis by axis.
BOX_TAPS = 16
_RANKING = "median_filter", "rank_filter", "percentile_filter"

_translations: dict[str, Filter] = {}
_tally: defaultdict[str, int] = defaultdict(int)


class NoPooling(ValueError):
    """The message is the reason in `Patch.counts`, so it holds none of the call's values."""


def _attempt(translation: Filter, args: Any, kwargs: Any) -> Any:
    """The result, or the error. A translation writes `output` last, so SciPy can start afresh."""
    try:
        result = translation(*args, **kwargs)
    except (ValueError, TypeError) as error:
        _tally[str(error) if type(error) is NoPooling else "arguments that we refuse"] += 1
        return error.with_traceback(None)
    _tally["kernels"] += 1
    return result


def _scipys(name: str) -> Filter:
    function = getattr(importlib.import_module("scipy.ndimage"), name)
    return cast(Filter, getattr(function, "unpatched", function))


def or_scipy(translation: _Filter) -> _Filter:
    """SciPy gets the calls that `translation` refuses, so errors and warnings are its own."""
    name = translation.__name__
    _translations[name] = translation

    @functools.wraps(translation)
    def function(*args: Any, **kwargs: Any) -> Any:
        result = _attempt(translation, args, kwargs)
        if not isinstance(result, Exception):
            return result
        if importlib.util.find_spec("scipy") is None:
            raise (
                ValueError(f"{name} needs SciPy for {result}")
                if type(result) is NoPooling
                else result
            )
        return _scipys(name)(*args, **kwargs)

    return cast(_Filter, function)


def _scipy_will_do(name: str, x: Any, given: dict[str, Any]) -> bool:
    """Whether it is the quicker, and its answer no accident."""
    footprint, size = given.get("footprint", given.get("structure")), given.get("size")
    taps = max(getattr(footprint, "size", 0), BOX_TAPS)
    if name in _RANKING:
        if x.ndim == 1 and footprint is not None:  # whose holes it may ignore
            return False
        taps = max(taps, size**x.ndim if type(size) is int else 0)
    if x.size * taps >= FEWEST_TAPS or given.get("output") is x:
        return False
    if x.dtype.kind in "iu" and x.itemsize == 8:  # which it takes as float64
        ends: Any = x.min(initial=0), x.max(initial=0), given.get("cval", 0)
        return all(isinstance(end, Real) and abs(float(end)) < 2**53 for end in ends)
    return x.dtype.kind != "f" or bool(np.isfinite(x).all())


def _stand_in(name: str) -> Filter:
    original, translation = _scipys(name), _translations[name]
    parameters = translation.__code__.co_varnames

    @functools.wraps(original)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(parameters, args, strict=False), **kwargs)
        x = given.get("input")
        if not isinstance(x, np.ndarray):
            _tally["an input that is no NumPy array"] += 1
        elif _scipy_will_do(name, x, given):
            _tally["a small input"] += 1
        elif not isinstance(result := _attempt(translation, args, kwargs), Exception):
            return result
        return original(*args, **kwargs)

    # Pickle looks a function up by name, and only the public module has this one.
    stand_in.__module__ = "scipy.ndimage"
    stand_in.__dict__["unpatched"] = original
    return stand_in


def patch() -> Patch:
    """Put these filters into ``scipy.ndimage``, until ``undo()`` or the end of a ``with`` block.

    That reaches all code that calls them through the module, as scikit-image does, and all that
    imports them by name afterwards. Small inputs stay with SciPy.

    Returns
    -------
    Patch
        Its ``counts`` has the calls that ran on the kernels, and each reason for leaving one.
    """
    stand_ins = {name: _stand_in(name) for name in _translations}
    return Patch(importlib.import_module("scipy.ndimage"), stand_ins, _tally)
