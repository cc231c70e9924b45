"""An ordinary SciPy and scikit-image script, run without and with `patch()`.

    python examples/scipy_script.py [PICTURE.png]

It finds the galaxies in scikit-image's Hubble Deep Field (NASA). Needs ``fracpool[demo]``.
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage
from skimage import data, feature, filters, morphology

import fracpool as fp


def find_galaxies(image: Any) -> dict[str, Any]:
    clean = filters.median(image, morphology.disk(2))
    background = ndimage.median_filter(clean, footprint=morphology.disk(10))
    spots = morphology.white_tophat(clean, morphology.disk(15))
    peaks = feature.peak_local_max(spots, min_distance=9, threshold_abs=120)
    return {"median": clean, "background": background, "top-hat": spots, "peaks": peaks}


def timed(image: Any) -> tuple[dict[str, Any], float]:
    start = time.perf_counter()
    return find_galaxies(image), time.perf_counter() - start


def draw(results: dict[str, Any], path: Path) -> None:
    figure = Figure((10, 3.1), layout="constrained")
    for axes, name in zip(figure.subplots(1, 3), results, strict=False):
        axes.imshow(results[name], cmap="gray")
        axes.set(title=name, xticks=[], yticks=[])
    axes.scatter(*results["peaks"].T[::-1], s=30, facecolors="none", edgecolors="orange", lw=0.5)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


def main() -> None:
    image = data.hubble_deep_field()[..., 1]
    expected, stock = timed(image)
    with fp.compat.ndimage.patch():
        first = timed(image)[1]
        results, patched = timed(image)
    for name, result in results.items():
        np.testing.assert_array_equal(result, expected[name], strict=True)
    print(f"{len(results['peaks'])} peaks, and equal results")
    print(f"SciPy {stock:.3f} s; patched {patched:.3f} s, and {first:.3f} s the first time")
    if sys.argv[1:]:
        draw(results, Path(sys.argv[1]))


if __name__ == "__main__":
    main()
