"""What is timed. Shapes are channels-last, and every workload runs in both layouts."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SEEDS = {"seed": 3, "seed2": 5}


class Workload(NamedTuple):
    """`op` is "max", "avg" or "argmax", or "max_grad" or "avg_grad" for a backward pass alone.

    Windows are regular (`k`, `s`, `pad`), fractional (`ratio`) or adaptive (`to`).
    """

    name: str
    op: str
    shape: tuple[int, ...]
    k: int = 0
    s: int = 0
    pad: int = 0
    ratio: float = 0
    overlapping: bool = False
    to: int = 0
    dtype: str = "float32"
    channels_first: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape) - 2

    @property
    def layout(self) -> str:
        spatial = "DHW"[-self.rank :]
        return f"NC{spatial}" if self.channels_first else f"N{spatial}C"

    @property
    def spatial(self) -> tuple[int, ...]:
        return tuple(axis for axis, letter in enumerate(self.layout) if letter not in "NC")

    @property
    def out_sizes(self) -> tuple[int, ...]:
        sizes = self.shape[1:-1]
        if self.ratio:
            return tuple(int(np.float32(n) / np.float32(self.ratio)) for n in sizes)
        return tuple(self.to or (n + 2 * self.pad - self.k) // self.s + 1 for n in sizes)

    def arrays(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The input, and a gradient of the output."""
        rng, (batch, *sizes, channels) = np.random.default_rng(0), self.shape

        def draw(spatial: Any) -> NDArray[Any]:
            shape = (
                (batch, channels, *spatial) if self.channels_first else (batch, *spatial, channels)
            )
            if np.dtype(self.dtype).kind == "u":
                return rng.integers(0, np.iinfo(self.dtype).max, shape, self.dtype)
            return rng.standard_normal(shape, np.float32).astype(self.dtype)

        return draw(sizes), draw(self.out_sizes)


W = Workload

SETS = {
    "networks": [
        W("resnet stem", "max", (8, 112, 112, 64), 3, 2, 1),
        W("resnet stem, batch 1", "max", (1, 112, 112, 64), 3, 2, 1),
        W("vgg", "max", (8, 56, 56, 256), 2, 2),
        W("yolo sppf", "max", (8, 20, 20, 256), 5, 1, 2),
        W("yolo spp", "max", (4, 19, 19, 512), 13, 1, 6),
        W("dilate a mask", "max", (1, 512, 512, 1), 31, 1, 15),
        W("lenet", "max", (1, 10, 10, 16), 2, 2),
        W("inception", "avg", (8, 35, 35, 288), 3, 1, 1),
        W("densenet", "avg", (8, 56, 56, 128), 2, 2),
        W("global 7x7", "avg", (16, 7, 7, 2048), 7, 1),
        W("halve a photo", "avg", (1, 1080, 1920, 3), 2, 2),
        W("resnet stem backward", "max_grad", (8, 112, 112, 64), 3, 2, 1),
        W("vgg backward", "max_grad", (8, 56, 56, 256), 2, 2),
        W("inception backward", "avg_grad", (8, 35, 35, 288), 3, 1, 1),
        W("densenet backward", "avg_grad", (8, 56, 56, 128), 2, 2),
        W("fractional avg", "avg", (8, 94, 94, 64), ratio=1.414),
        W("overlapping avg", "avg", (8, 94, 94, 64), ratio=1.414, overlapping=True),
        W("overlapping max", "max", (8, 94, 94, 64), ratio=1.414, overlapping=True),
        W("overlapping avg backward", "avg_grad", (8, 94, 94, 64), ratio=1.414, overlapping=True),
        W("overlapping max backward", "max_grad", (8, 94, 94, 64), ratio=1.414, overlapping=True),
    ],
    "unlike": [
        W("21 channels max", "max", (3, 97, 131, 21), 3, 2, 1),
        W("21 channels avg", "avg", (3, 97, 131, 21), 3, 1, 1),
        W("alexnet", "max", (16, 55, 55, 96), 3, 2),
        W("rgb by 3", "avg", (2, 719, 1001, 3), 3, 3),
        W("rgba by 4", "max", (2, 600, 802, 4), 4, 4),
        W("grey by 4", "avg", (1, 2001, 1503, 1), 4, 4),
        W("rgb by 16", "avg", (1, 1024, 1024, 3), 16, 16),
        W("grey 3x3", "max", (1, 1023, 1025, 1), 3, 1, 1),
        W("rgb blur 9x9", "avg", (1, 601, 803, 3), 9, 1),
        W("96 channels 9x9", "max", (2, 45, 45, 96), 9, 1, 4),
        W("11x11 stride 4", "max", (8, 227, 227, 3), 11, 4),
        W("11x11 stride 3", "avg", (4, 61, 61, 96), 11, 3),
        W("4x4 planes", "avg", (512, 4, 4, 96), 4, 4),
        W("7x7 planes", "avg", (128, 7, 7, 96), 3, 1, 1),
        W("8x8 planes", "max", (256, 8, 8, 64), 2, 2),
        W("13x13 planes", "max", (64, 13, 13, 96), 3, 2),
        W("mnist", "max", (512, 28, 28, 1), 2, 2),
        W("21 channels backward", "max_grad", (3, 97, 131, 21), 3, 2, 1),
        W("rgb by 3 backward", "max_grad", (4, 227, 227, 3), 3, 3),
        W("8x8 planes backward", "max_grad", (256, 8, 8, 64), 2, 2),
        W("5x5 stride 3 backward", "avg_grad", (4, 61, 61, 96), 5, 3),
        W("global backward", "avg_grad", (32, 7, 7, 512), 7, 1),
        W("rgb by 4 backward", "avg_grad", (2, 400, 601, 3), 4, 4),
        W("ratio 1.1", "max", (64, 19, 19, 32), ratio=1.1),
        W("ratio 3.3", "avg", (4, 201, 157, 21), ratio=3.3),
        W("ratio 7.7", "max", (2, 500, 500, 3), ratio=7.7, overlapping=True),
        W("ratio 5.2 backward", "max_grad", (4, 150, 150, 4), ratio=5.2),
        W("ratio 2.9 backward", "avg_grad", (4, 101, 157, 21), ratio=2.9, overlapping=True),
    ],
    "family": [
        W("resnet stem indices", "argmax", (8, 112, 112, 64), 3, 2, 1),
        W("vgg indices", "argmax", (8, 56, 56, 256), 2, 2),
        W("global max indices", "argmax", (16, 14, 14, 512), to=1),
        W("signal max", "max", (16, 16000, 32), 4, 4),
        W("signal avg", "avg", (16, 16000, 32), 5, 1, 2),
        W("signal smoothing", "avg", (16, 4000, 16), 4, 1),
        W("video max", "max", (2, 16, 56, 56, 64), 3, 2, 1),
        W("volume avg", "avg", (1, 96, 96, 96, 8), 2, 2),
        W("global avg", "avg", (16, 14, 14, 1024), to=1),
        W("global max", "max", (16, 14, 14, 1024), to=1),
        W("global avg, large planes", "avg", (8, 112, 112, 32), to=1),
        W("global max, large planes", "max", (8, 56, 56, 128), to=1),
        W("adaptive avg", "avg", (16, 13, 13, 256), to=6),
        W("adaptive max", "max", (8, 60, 60, 128), to=7),
    ],
    "images": [
        W("halve a uint8 photo", "avg", (1, 3000, 4000, 3), 2, 2, dtype="uint8"),
        W("halve a uint16 volume", "avg", (1, 128, 512, 512, 1), 2, 2, dtype="uint16"),
        W("halve float16 features", "avg", (8, 56, 56, 128), 2, 2, dtype="float16"),
    ],
}
