"""`fracpool.compat.ndimage` against SciPy, and under scikit-image."""

import inspect
import json
import pickle
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from programs import finish, run, start
from scipy import ndimage as scipys
from skimage import data, filters, morphology

from fracpool.compat import ndimage as ours

NAMES = sorted({*ours.__all__} - {"patch"})
MODES = ["reflect", "mirror", "nearest", "wrap", "constant", "grid-wrap", "grid-mirror"]
each_filter = pytest.mark.parametrize("name", NAMES)


def random_call(name, rng):
    rank = rng.choice([1, 2, 2, 3, 4])
    dtype = np.dtype(
        rng.choice(["u1", "i2", "f4", ">f8"] + ["?"] * (name[0] != "u" and "grad" not in name))
    )
    x = rng.integers(
        -50 * (dtype.kind == "i"), 100, rng.integers(5, [200, 30, 12, 7][rank - 1], rank)
    )
    x = (x > 20 if dtype.kind == "b" or "binary" in name else x).astype(dtype)
    x = x.astype(dtype.name) if rank == 1 else x  # SciPy ranks no swapped bytes in 1-D
    axes = sorted(rng.choice(rank, rng.integers(1, min(rank, 3) + 1), replace=False).tolist())
    sizes = rng.integers(2, 6, len(axes))
    origin = (rng.integers(sizes) - sizes // 2).tolist()
    footprint = rng.random(sizes) < 0.7
    footprint.flat[0] = True
    options = {"origin": origin, "axes": axes}
    if "binary" in name:
        options |= {"structure": footprint, "border_value": rng.integers(2), "brute_force": True}
        mask = rng.random(x.shape) < 0.8 if rng.random() < 0.3 else None
        return x, options | {"iterations": rng.integers(1, 4), "mask": mask}
    if "1d" in name:
        options = {"size": sizes[0], "axis": axes[0] - rank, "origin": origin[0]}
    elif "uniform" in name or rank == 1 or rng.random() < 0.4:  # SciPy may miss holes in 1-D
        options, footprint = options | {"size": sizes.tolist()}, np.ones(sizes)
    else:
        options["footprint"] = footprint
    if "rank" in name:
        options["rank"] = rng.integers(-footprint.sum(), footprint.sum())
    if "percentile" in name:
        options["percentile"] = rng.choice([rng.uniform(-100, 100), 100, 25])
    if rng.random() < 0.2 and rank > 1:
        options["output"] = np.float64
    return x, options | {"mode": str(rng.choice(MODES)), "cval": 1}


@each_filter
def test_signature(name):
    def parameters(module):
        given = inspect.signature(getattr(module, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in given]

    assert parameters(ours) == parameters(scipys)


@each_filter
def test_random_calls(name, rng):
    for _ in range(25):
        x, options = random_call(name, rng)
        expected = getattr(scipys, name)(x, **options)
        with ours.patch() as handle:
            result = getattr(ours, name)(x, **options)
        assert handle.counts == {"kernels": 1}, options
        assert result.flags.c_contiguous
        tolerance = 1e-6 * ("uniform" in name and expected.dtype.kind == "f")
        assert_allclose(
            result, expected, tolerance, 50 * tolerance, err_msg=str(options), strict=True
        )


SCIPYS_TESTS = """
import json, pytest, scipy.ndimage
from scipy._lib._array_api import xp_capabilities_table as capabilities
from fracpool.compat import ndimage
from fracpool.compat.ndimage import _scipy

_scipy.FEWEST_TAPS = 0
modules = [f"scipy.ndimage.tests.test_{name}" for name in ("filters", "morphology")]
with ndimage.patch() as handle:
    for name in _scipy._translations:  # SciPy's tests look its functions up by identity
        stand_in = getattr(scipy.ndimage, name)
        capabilities[stand_in] = capabilities[stand_in.unpatched]
    status = pytest.main(["-q", "-c", "/dev/null", "-p", "no:cacheprovider",
                          "-m", "not slow and not xslow", "--pyargs", *modules])
print(json.dumps(handle.counts))
raise SystemExit(status)
"""


def test_scipys_own_tests():
    counts = json.loads(run(SCIPYS_TESTS).splitlines()[-1])
    assert counts["kernels"] > 0.5 * sum(counts.values()) > 1000, counts


def test_scikit_image_gets_the_kernels():
    image, disc = data.coins(), morphology.disk(4)
    for call in (filters.median, morphology.white_tophat, morphology.closing):
        expected = call(image, disc)
        with ours.patch() as handle:
            assert_array_equal(call(image, disc), expected, strict=True)
        assert set(handle.counts) == {"kernels"}


def test_the_example(tmp_path):
    script, picture = Path(__file__).parents[2] / "examples" / "scipy_script.py", tmp_path / "a.png"
    assert "equal results" in finish(start(script, picture)) and picture.exists()


def test_what_the_patch_leaves_to_scipy():
    image, original = data.coins(), scipys.grey_erosion
    calls = {
        "a structure that is not flat": partial(original, image, structure=np.eye(3)),
        "a small input": partial(original, image[:9], 3),
        "an input that is no NumPy array": partial(original, da.from_array(image), 3),
        "an output that cannot hold the input's values": partial(original, image, 3, output="i1"),
    }
    for reason, call in calls.items():
        with ours.patch() as handle:
            result = scipys.grey_erosion(*call.args, **call.keywords)
        assert_array_equal(result, call(), strict=True)
        assert handle.counts == {reason: 1}
    assert scipys.grey_erosion is original


def test_small_inputs_get_the_right_answer_too():
    with ours.patch():
        assert_array_equal(scipys.uniform_filter([1, np.nan, 2, 3, 4] * np.ones(5))[3], 3)
        assert scipys.median_filter(np.array([5, 9, 1, 7, 7]), footprint=[1, 0, 1, 0, 1])[2] == 5
        assert (scipys.maximum_filter(np.full(5, 2**53 + 1), 3) == 2**53 + 1).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: scipys.minimum_filter(x, 3, output="f8", mode="constant", cval=0.1),
        lambda x: scipys.minimum_filter(x, 3, mode="constant", cval=-3.402824e38),
        lambda x: scipys.binary_erosion(x > 0.1, iterations=2, mask=x),
        lambda x: scipys.maximum_filter(
            (x * 9).astype("u1"), 3, None, None, "constant", 0.5, axes=iter([0, 1])
        ),
        lambda x: scipys.median_filter(x, 1),
        lambda x: scipys.uniform_filter((x * 9).astype("u1"), 1),
    ],
)
def test_odd_calls_under_the_patch(call, rng):
    x = rng.random((300, 300), "f4")
    expected = call(x)
    with ours.patch():
        assert_array_equal(call(x), expected, strict=True)


def test_errors_warnings_and_pickles_are_scipys():
    image = data.coins()
    with ours.patch():
        with pytest.raises(RuntimeError, match="rank not within"):
            scipys.rank_filter(image, 9, 3)
        with pytest.warns(UserWarning, match="ignoring size"):
            scipys.median_filter(image, 3, np.eye(3))
        assert pickle.loads(pickle.dumps(scipys.median_filter)) is scipys.median_filter
