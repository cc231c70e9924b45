"""Pool a photograph three ways, run the backward passes, and draw them side by side."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from skimage import data

import fracpool as fp


def timed(name: str, call: Callable[[], Any]) -> Any:
    call()  # the first call compiles
    start = time.perf_counter()
    result = call()
    print(f"{name:28} {result.shape!s:15} {1e3 * (time.perf_counter() - start):6.2f} ms")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, nargs="?", default=Path("build/demo.png"))
    picture = parser.parse_args().picture

    x = data.astronaut().astype(np.float32) / 255  # Eileen Collins, by NASA; public domain
    print(f"{'photograph':28} {x.shape}")
    hwc: Any = {"data_format": "HWC"}
    _, *cells = fp.fractional_avg_pool(x, 5.5, seed=1, **hwc)
    largest = timed("max 8x8", lambda: fp.max_pool(x, 8, **hwc))
    mean = timed("average 8x8", lambda: fp.avg_pool(x, 8, **hwc))
    fractional = timed(
        "fractional average 5.5", lambda: fp.fractional_avg_pool(x, 5.5, seed=1, **hwc)[0]
    )
    # With each result as its own gradient, the backward pass shows where it came from.
    gradients = [
        timed("max, backward", lambda: fp.max_pool_grad(x, largest, 8, **hwc)),
        timed("average, backward", lambda: fp.avg_pool_grad(x.shape, mean, 8, **hwc)),
        timed(
            "fractional, backward",
            lambda: fp.fractional_avg_pool_grad(x.shape, fractional, *cells, **hwc),
        ),
    ]

    figure = Figure(figsize=(12, 6.4), layout="constrained")
    top, bottom = figure.subplots(2, 4)
    detail = np.s_[64:192, 160:288]
    names = ["photograph", "max", "average", "fractional average"]
    for column, (name, image, back) in enumerate(
        zip(names, [x, largest, mean, fractional], [x, *gradients], strict=True)
    ):
        top[column].imshow(image, interpolation="nearest")
        top[column].set_title(f"{name}, {image.shape[0]}x{image.shape[1]}")
        bottom[column].imshow(back[detail] / back[detail].max(), interpolation="nearest")
        bottom[column].set_title("its gradient, in detail" if column else "detail")
        top[column].set_axis_off()
        bottom[column].set_axis_off()
    picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture, dpi=100)
    print(f"saved {picture}")


if __name__ == "__main__":
    main()
