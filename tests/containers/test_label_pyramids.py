"""The pyramid example keeps the size of labelled objects."""

import runpy
from pathlib import Path

import dask.array as da
import numpy as np

import fracpool as fp

EXAMPLE = Path(__file__).parents[2] / "examples" / "pyramid.py"


def test_objects_keep_their_area(rng):
    labels, (y, x) = np.zeros((1, 1024, 1024), np.uint16), np.ogrid[:128, :128]
    for label, (row, column) in enumerate(np.ndindex(8, 8), 1):
        (top, left), radius = rng.uniform(48, 80, 2), rng.uniform(16, 40)
        disc = np.hypot(y - top, x - left) < radius
        labels[0, 128 * row :, 128 * column :][:128, :128][disc] = label
    ours, by_default, modes = da.from_array(labels, 512), labels, runpy.run_path(EXAMPLE)["modes"]
    for _ in range(4):
        ours, by_default = modes(ours), fp.mode_pool(by_default, 2, axis=(1, 2))
    area = np.mean(labels > 0)
    # Any majority rounds off a little of an object that ends up a few pixels wide.
    assert 0.9 < np.mean(ours.compute() > 0) / area < 1
    assert np.mean(by_default > 0) / area < 0.7
