"""Spoil the arguments of valid calls: each gives a right result, a ValueError or a TypeError.

Set FRACPOOL_FUZZ_CALLS for a longer run, which also takes in more dtypes.
"""

import inspect
import math
import operator
import os
import random
from fractions import Fraction
from functools import partial

import numba
import numpy as np
import pytest
import reference

import fracpool as fp
from fracpool._api import warmup
from fracpool._check.values import shown
from fracpool.kernels.switches import switched

CALLS = int(os.environ.get("FRACPOOL_FUZZ_CALLS", 4600))
DTYPES = ["float64", "uint8", "float32", "int64"][: 1 + CALLS // 25_000]
FORMATS = ["W", "HW", "NCW", "HWC", "NHWC", "NCHW", "HCW", "NDHWC"]
DEFAULT_FORMATS = {1: "W", 2: "HW", 4: "NHWC", 5: "NDHWC"}

JUNK = [
    *(None, True, False, ..., object(), len, float, {}, {2}, b"2", 2j, np.ma.masked),
    *(0, 1, 3, 7, -1, -2, 2**31 - 1, 2**31, -(2**31), 2**63, 2**64, 10**400, -(10**5000)),
    *(0.0, 0.5, 1.5, 2.0, -2.5, 1e300, math.inf, -math.inf, math.nan, Fraction(3, 2)),
    *(np.int8(3), np.uint64(3), np.int64(-3), np.float32(1.5), np.True_, np.timedelta64(3)),
    *("", "3", "same", "SAME_LOWER", "full", "valid", "include_padding", "hw", "NC", "WW", "wß"),
    *("float64", "uint8", "complex64", "O", fp.Divisor.INCLUDE_PADDING, fp.PoolingConvention.FULL),
    *((), [], [[]], (3,), (3, 1), (3.0, 1.0), (True, 3), (0, 3), (-1, 3), (None, 3), ("3", "3")),
    *((1, 3, 3, 1), (1, 1, 1, 3), (3, 3, 3, 3), (3,) * 70, (2**31 - 1, 1), (2**62, 2**62)),
    *([(0, 1)], [(1, 0), (0, 2)], [(1, 2, 3)], [(1, -1)], [[[1]]], [[0, 1], [0]], [[0, 2**70]]),
    *(range(1, 3), range(2**70), memoryview(np.ones((2, 2))), np.array(3.0), np.array([3.0, 1])),
    *(np.ones((2, 3)), np.ones((0, 3)), np.ones((3, 0)), np.ones((1,) * 6), np.ones(3, complex)),
    *(np.ones(3, object), np.array(["a"]), np.ones(3, "M8[s]"), np.ones(3, "f8,f8")),
]


# What a call means, worked out without the package. These see only calls that it accepted.


def is_scalar(value):
    return not isinstance(value, (tuple, list, range)) and np.ndim(value) == 0


def whole(value, lowest=1):
    assert not isinstance(value, (bool, np.bool_))
    assert operator.index(value) >= lowest
    return operator.index(value)


def letters_of(shape, data_format):
    letters = DEFAULT_FORMATS[len(shape)] if data_format is None else data_format.upper()
    assert len(set(letters) & set("NCDHW")) == len(letters) == len(shape)
    return letters


def spatial_of(shape, a):
    if a["axis"] is None:
        letters = letters_of(shape, a["data_format"])
        return [axis for axis, letter in enumerate(letters) if letter in "DHW"]
    listed = [a["axis"]] if is_scalar(a["axis"]) else a["axis"]
    spatial = [range(len(shape))[whole(axis, -len(shape))] for axis in listed]
    assert a["data_format"] is None and len(set(spatial)) == len(spatial) > 0
    return spatial


def shape_of(value):
    return tuple(whole(size, 0) for size in ([value] if is_scalar(value) else value))


def spread(value, spatial, ndim, neutral):
    values = [value] * len(spatial) if is_scalar(value) else list(value)
    given = dict(zip(spatial if len(values) == len(spatial) else range(ndim), values, strict=True))
    return [given.get(axis, neutral) for axis in range(ndim)]


def regular_axes(shape, a):
    """The windows of each pooled axis, and the size of a whole window."""
    spatial, ndim = spatial_of(shape, a), len(shape)
    assert a.get("boundary") is None
    name = a["padding"].upper() if isinstance(a["padding"], str) else ""
    assert name in ("", "VALID", "SAME", "SAME_LOWER")
    full = getattr(a["convention"], "name", a["convention"]).upper() == "FULL"
    sizes = [a["ksize"], a["ksize"] if a["strides"] is None else a["strides"], a["dilation"]]
    columns = [map(whole, spread(value, spatial, ndim, 1)) for value in sizes]
    columns.append(spread(0 if name else a["padding"], spatial, ndim, 0))
    axes, size = {}, 1
    for axis, (n, k, s, d, pads) in enumerate(zip(shape, *columns, strict=True)):
        lo, hi = (whole(pad, 0) for pad in ((pads, pads) if is_scalar(pads) else pads))
        if axis not in spatial and (k, s, lo, hi) == (1, 1, 0, 0):
            continue
        if "SAME" in name:
            lo, hi = reference.same_pads(n, k, s, d, name == "SAME_LOWER")
            m = -(-n // s)
        else:
            room = Fraction(n + lo + hi - (k - 1) * d - 1, s)
            m = 1 + (math.ceil(room) if full or a["ceil_mode"] else math.floor(room))
            m -= bool(a["ceil_mode"]) and (m - 1) * s >= n + lo
        assert m >= 1
        axes[axis], size = Axis(n, m, k, s, d, lo), size * k
    return axes, size


class Axis:
    """Regular windows, listed on demand: there may be billions, or billions of taps in each."""

    def __init__(self, *numbers):
        self.n, self.m, self.k, self.s, self.d, self.lo = numbers

    def __getitem__(self, o):
        begin = o * self.s - self.lo
        return [t for t in range(self.n) if t in range(begin, begin + self.k * self.d, self.d)]

    def __len__(self):
        return self.m


def adaptive_axes(shape, sizes, a):
    spatial = spatial_of(shape, a)
    sizes = spread(sizes, spatial, len(shape), None)
    return {axis: reference.adaptive_axis(shape[axis], whole(sizes[axis])) for axis in spatial}


def fractional_axes(shape, sequences, a):
    axes = {}
    for axis, sequence in zip(spatial_of(shape, a), sequences, strict=True):
        sequence = [whole(boundary, 0) for boundary in np.asarray(sequence)]
        assert sequence == sorted(set(sequence)) and sequence[-1] <= shape[axis]
        axes[axis] = reference.fractional_axis(shape[axis], sequence, bool(a["overlapping"]))
    return axes


def check_drawn(sequences, sizes, outputs):
    for sequence, n, m in zip(sequences, sizes, outputs, strict=True):
        assert (sequence[0], sequence[-1], len(sequence)) == (0, n, m + 1)
        assert set(np.diff(sequence)) <= {n // m, n // m + 1}


def divisor_of(a, size):
    name = a["divisor"].name if isinstance(a["divisor"], fp.Divisor) else a["divisor"]
    if isinstance(name, str):
        return {"EXCLUDE_PADDING": None, "INCLUDE_PADDING": size}[name.upper()]
    return whole(name)


def nodata_of(a):
    return math.nan if a["nodata"] is None else float(a["nodata"])


def absent_in(x, a):
    return x == np.array(nodata_of(a)).astype(x.dtype if x.dtype.kind == "f" else float)


def area_shares(shape, axes):
    covers = {axis: reference.covers(shape[axis], len(axes[axis])) for axis in axes}
    return {axis: matrix * Fraction(1, shape[axis]) for axis, matrix in covers.items()}


def statistic_of(name, a):
    """The function of a window's elements if the reference has one, and how many it needs."""
    if name in ("var_pool", "std_pool"):
        ddof, power = whole(a["ddof"], 0), 0.5 if name == "std_pool" else 1
        return lambda taps: reference.variance(taps, ddof) ** power, ddof + 1
    if name == "quantile_pool":
        assert 0 <= float(a["q"]) <= 1
        return partial(reference.quantile, q=float(a["q"]), method=a["method"]), 1
    others = {
        "median_pool": reference.quantile,
        "mode_pool": partial(reference.mode, ties=a.get("ties")),
    }
    return others.get(name), 1


def expected_forward(name, a, axes, size=None):
    x, nodata, least = np.asarray(a["x"]), nodata_of(a), whole(a.get("min_count", 1), 0)
    sums_nothing, least = least == 0 and name in ("sum_pool", "lp_pool"), max(least, 1)
    absent, (function, needs) = absent_in(x, a), statistic_of(name, a)
    present, zeroed = reference.total(~absent, axes).astype(float), np.where(absent, 0, x)
    if name == "count_pool":
        return present
    if function:
        result = reference.statistic(x, ~absent, axes, function, needs).astype(float)
    elif name == "lp_pool":
        p = float(a["p"])
        assert p > 0
        result = reference.pool(
            zeroed.astype(float), axes, lambda t, _: reference.norm(t, p), float
        )
    elif name == "area_pool":
        sums = (reference.weighted_sums(y, area_shares(x.shape, axes)) for y in (zeroed, ~absent))
        result = np.divide(*(y.astype(float) for y in sums))
    elif "max" in name or "min" in name:
        largest = "max" in name
        losing = np.where(absent, -np.inf if largest else np.inf, x)
        result = reference.extreme(losing if absent.any() else x, axes, largest)
        indices = np.where(present >= least, reference.winners(losing, axes, largest), -1)
    else:
        result = reference.total(zeroed, axes).astype(float)
    if "avg" in name:
        divisor = size and divisor_of(a, size - reference.total(absent, axes).astype(float))
        result = result / np.maximum(present if divisor is None else divisor * 1.0, 1)
    if a.get("dtype") is not None and np.dtype(a["dtype"]).kind != "f":
        exact, result = result, np.rint(result)
        if name not in ("sum_pool", "var_pool", "std_pool"):
            result += (result == nodata) * np.where(exact < nodata, -1, 1)
    asked = a["skip_nan"] or (a["nodata"] is not None and math.isnan(nodata))
    if sums_nothing:
        result = np.where(present, result, 0)
    elif function or least > 1 or not math.isnan(nodata) or (asked and x.dtype.kind == "f"):
        result = np.where(present >= max(least, needs), result, nodata)
    return (result, indices) if a.get("return_indices") else result


def expected_fractional(name, a, sequences):
    x = np.asarray(a["x"])
    spatial = spatial_of(x.shape, a)
    sizes = [x.shape[axis] for axis in spatial]
    if a["sequences"] is not None:
        sequences = [np.asarray(sequence) for sequence in a["sequences"]]
    elif a["output_size"] is not None:
        outputs = spread(a["output_size"], spatial, x.ndim, None)
        check_drawn(sequences, sizes, [whole(outputs[axis]) for axis in spatial])
    else:
        ratios = spread(a["pooling_ratio"], spatial, x.ndim, 1)
        outputs = [int(np.float32(x.shape[i]) / np.float32(float(ratios[i]))) for i in spatial]
        check_drawn(sequences, sizes, outputs)
    return expected_forward(name, a, fractional_axes(x.shape, sequences, a)), *sequences


def expected_scatter(shape, values, a, adds):
    spatial, values, indices = sorted(spatial_of(shape, a)), *map(np.asarray, values)
    result = np.zeros(shape)
    for source in np.ndindex(values.shape):
        if whole(indices[source], -1) >= 0:
            place = np.unravel_index(indices[source], [shape[axis] for axis in spatial])
            moved = dict(zip(spatial, place, strict=True))
            target = tuple(moved.get(axis, at) for axis, at in enumerate(source))
            result[target] = values[source] + adds * result[target]
    return result


def expected_gradient(name, a):
    x = np.asarray(a["x"]) if "x" in a else np.zeros(shape_of(a["input_shape"]))
    grad, divisor = np.asarray(a["grad"]), None
    assert a.get("present") is None
    if name.startswith(("adaptive", "area")):
        axes = adaptive_axes(x.shape, [grad.shape[axis] for axis in spatial_of(x.shape, a)], a)
    elif "fractional" in name:
        axes = fractional_axes(x.shape, a["sequences"], a)
    else:
        axes, size = regular_axes(x.shape, a)
        divisor = divisor_of(a, size) if "divisor" in a else None
    assert grad.shape == pooled_shape(x.shape, axes)
    if "max" in name:
        absent = absent_in(x, a)
        return reference.max_grad(np.where(absent, -np.inf, x), grad, axes) * ~absent
    if name == "lp_pool_grad":
        return reference.norm_grad(x.astype(float), grad, axes, float(a["p"]))
    if name == "area_pool_grad":
        shares = {axis: share.T for axis, share in area_shares(x.shape, axes).items()}
        return reference.weighted_sums(grad, shares)
    return reference.mean_grad(x.shape, grad, axes, divisor)


def pooled_shape(shape, axes):
    return tuple(len(axes[i]) if i in axes else n for i, n in enumerate(shape))


def expected(name, a, result):
    if name == "output_shape":
        shape = shape_of(a["input_shape"])
        return pooled_shape(shape, regular_axes(shape, a)[0])
    if name == "pooling_sequences":
        sizes = shape_of(a["input_size"])
        check_drawn(result, sizes, spread(a["output_size"], range(len(sizes)), len(sizes), None))
        return result
    if name == "max_unpool":
        return expected_scatter(shape_of(a["output_shape"]), (a["values"], a["indices"]), a, False)
    if name == "max_pool_grad_from_indices":
        return expected_scatter(shape_of(a["input_shape"]), (a["grad"], a["indices"]), a, True)
    if name.endswith("_grad"):
        return expected_gradient(name, a)
    if name.startswith("fractional"):
        return expected_fractional(name, a, result[1:])
    if a.get("ksize") is not None:
        assert a["footprint"] is a["output_size"] is a["sequences"] is None
        return expected_forward(name, a, *regular_axes(np.shape(a["x"]), a))
    return expected_forward(name, a, adaptive_axes(np.shape(a["x"]), a["output_size"], a))


# Valid calls, and ways to spoil them.


def valid_arguments(name, draw):
    parameters = inspect.signature(getattr(fp, name)).parameters
    rng, letters = np.random.default_rng(draw.getrandbits(32)), draw.choice(FORMATS)
    shape = tuple(draw.randint(3, 5) if c in "DHW" else draw.choice([1, 2]) for c in letters)
    a = {key: p.default for key, p in parameters.items()} | {"data_format": letters, "axis": None}
    if draw.random() < 0.3:
        a |= {"data_format": None, "axis": spatial_of(shape, a)[::-1]}
    sizes, a["q"] = [shape[axis] for axis in spatial_of(shape, a)], 0.25
    a |= {"ksize": 3, "strides": draw.choice([None, 1, 2]), "input_size": sizes}
    a |= {"padding": draw.choice(["VALID", "SAME", 1]), "p": draw.choice([1, 2, 2.5])}
    a |= {"overlapping": draw.random() < 0.5, "return_indices": draw.random() < 0.3}
    a |= {"input_shape": shape, "output_shape": shape}
    a["x"] = rng.integers(0, 9, shape).astype(draw.choice(DTYPES))
    choices = {"pooling_ratio": 1.4, "output_size": [draw.randint(1, n) for n in sizes]}
    choices["sequences"] = [[0, draw.randint(1, n - 1), n] for n in sizes]
    if name in ("fractional_avg_pool", "fractional_max_pool"):
        choices = dict([draw.choice(list(choices.items()))])
    elif "ksize" in parameters:
        choices = {}
    a |= choices | {"seed": draw.randint(1, 99)}
    if "fractional" in name or "ksize" not in parameters:
        pooled = [2 if c in "DHW" else n for c, n in zip(letters, shape, strict=True)]
    else:
        pooled = pooled_shape(shape, regular_axes(shape, a)[0])
    a["grad"] = a["values"] = rng.integers(0, 9, pooled).astype(a["x"].dtype)
    a["indices"] = rng.integers(-1, math.prod(sizes), pooled)
    return {key: a[key] for key in parameters}


def spoiled(value, draw):
    """Junk, or a near miss."""
    if isinstance(value, np.ndarray) and value.ndim and value.size and draw.random() < 0.6:
        misses = [value[1:], value[..., :-1], value[None], value[0], value.T, value[::-1]]
        if value.dtype == np.int64:
            misses += [value + 99, value - 2, value.astype("u8"), value.astype("i1"), value * 1.0]
        return draw.choice(misses)
    if isinstance(value, (tuple, list)) and value and draw.random() < 0.6:
        members, at = list(value), draw.randrange(len(value))
        members[at : at + 1] = draw.choice([[], [value[at]] * 2, *[[spoiled(value[at], draw)]] * 4])
        return members
    return draw.choice([0, 1, 3, 4, 9, 2**31 - 1] if draw.random() < 0.2 else JUNK)


def call(name, a):
    if not (name.startswith("fractional") and name.endswith("_grad")):
        return getattr(fp, name)(**a)
    (_, first), (_, grad), (_, sequences), *options = a.items()
    a["sequences"] = sequences if isinstance(sequences, list) else [sequences]
    return getattr(fp, name)(first, grad, *a["sequences"], **dict(options))


def check(name, a, is_spoiled):
    try:
        result = call(name, a)
    except (ValueError, TypeError) as error:
        assert is_spoiled
        assert any(key in str(error) for key in a), "the message names no argument"
        return
    first = result[0] if isinstance(result, tuple) and result else result
    assert a.get("out") is None or first is a["out"]
    if isinstance(first, np.ndarray) and not first.size:
        return  # an empty batch may have billions of windows to list
    with np.errstate(all="ignore"):
        wanted = expected(name, a, result)
    assert isinstance(result, tuple) == isinstance(wanted, tuple)
    pairs = zip(result, wanted, strict=True) if isinstance(result, tuple) else [(result, wanted)]
    for ours, theirs in pairs:
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), 1e-5, 1e-300)


FUNCTIONS = [name for name in fp.__all__ if "pool" in name or name == "output_shape"]


@pytest.fixture
def little_memory():
    """On a machine this small, whatever fits is also quick to check."""
    with switched(memory=1 << 16):
        yield


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_call_is_right_or_refused(name, little_memory):
    for number in range(-(-CALLS // len(FUNCTIONS))):
        draw = random.Random(f"{name} {number}")
        a = valid_arguments(name, draw)
        keys = draw.sample(list(a), draw.choice([0, 1, 1, 1, 1, 1, 2, 2]))
        for key in keys:
            a[key] = spoiled(a[key], draw)
        if isinstance(a.get("out"), np.ndarray):
            a["out"] = a["out"].copy()
        try:
            check(name, a, bool(keys))
        except Exception as error:
            spoils = {key: shown(a[key]) for key in keys}
            raise AssertionError(f"call {number}, spoiled by {spoils}") from error


ORDINARY = [1, np.int8(5), np.array(7)]


@pytest.mark.parametrize("position", range(4))
def test_get_output_is_right_or_refused(position):
    name, taken = ("input", "kernel", "stride", "pad")[position], []
    for junk in [*JUNK, *ORDINARY]:
        numbers = [9, 3, 2, 1]
        numbers[position] = junk
        try:
            result = fp.PoolingConvention.VALID.get_output(*numbers)
        except (ValueError, TypeError) as error:
            assert name in str(error)
            continue
        n, k, s, p = (whole(number, 0) for number in numbers)
        assert result == (n + 2 * p - k) // s + 1 >= 1
        taken.append(junk)
    assert taken[-len(ORDINARY) :] == ORDINARY


def test_set_num_threads_is_right_or_refused(monkeypatch):
    monkeypatch.setattr(fp._threads.launcher._pool, "limit", None)
    capacity, taken = numba.config.NUMBA_NUM_THREADS, []
    for junk in [*JUNK, *ORDINARY]:
        before = fp.get_num_threads()
        try:
            fp.set_num_threads(junk)
        except (ValueError, TypeError) as error:
            assert str(error).startswith("n ") and fp.get_num_threads() == before
            continue
        assert fp.get_num_threads() == min(whole(junk), capacity)
        taken.append(junk)
    assert taken[-len(ORDINARY) :] == ORDINARY


def test_warmup_refuses_what_is_not_a_dtype(monkeypatch):
    warmed = set()
    monkeypatch.setattr(warmup, "_forward", lambda x, _: warmed.add(x.dtype.name))
    monkeypatch.setattr(warmup, "_backward", lambda x, _: None)
    monkeypatch.setattr(warmup, "compile_driver", lambda: None)
    for junk in JUNK:
        try:
            fp.warmup(junk)
        except (ValueError, TypeError) as error:
            assert "dtypes" in str(error)
    assert {"float64", "uint8"} <= warmed <= fp._check.reduction._DTYPES
