"""Draw statistics.png, from a photograph in scikit-image's samples (NASA, public domain)."""

from pathlib import Path

from matplotlib.figure import Figure
from skimage import color, data

import fracpool as fp

BLOCK = 8


def main() -> None:
    image = color.rgb2gray(data.astronaut())
    panels = {
        "512 x 512": image,
        "avg_pool": fp.avg_pool(image, BLOCK),
        "median_pool": fp.median_pool(image, BLOCK),
        "area_pool to 45 x 45": fp.area_pool(image, 45),
        "max_pool": fp.max_pool(image, BLOCK),
        "quantile_pool, q = 0.1": fp.quantile_pool(image, 0.1, BLOCK),
        "std_pool": fp.std_pool(image, BLOCK),
        "mode_pool of four classes": fp.mode_pool((image * 3.99).astype("uint8"), BLOCK),
    }
    figure = Figure(figsize=(10, 5.4), layout="constrained")
    for axes, (title, panel) in zip(figure.subplots(2, 4).flat, panels.items(), strict=True):
        axes.imshow(panel, cmap="gray", interpolation="nearest")
        axes.set_title(title, fontsize=11)
        axes.set_axis_off()
    figure.savefig(Path(__file__).with_name("statistics.png"), dpi=80)


if __name__ == "__main__":
    main()
