"""Draw windows.png. The windows are read back from the gradient of each output."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import fracpool as fp

SIZE = 10


def regular(**options: Any) -> tuple[int, Callable[[Any], Any]]:
    (outputs,) = fp.output_shape((SIZE,), 3, 2, **options)
    return outputs, lambda grad: fp.avg_pool_grad((SIZE,), grad, 3, 2, **options)


def fractional(overlapping: bool) -> tuple[int, Callable[[Any], Any]]:
    (cells,) = fp.pooling_sequences(SIZE, 4, seed=2)
    return 4, lambda grad: fp.fractional_avg_pool_grad(
        (SIZE,), grad, cells, overlapping=overlapping
    )


PANELS = {
    "VALID: ksize 3, stride 2": regular(),
    "FULL: the last window overhangs": regular(convention="FULL"),
    "SAME: padded at the end": regular(padding="SAME"),
    "SAME_LOWER: padded at the start": regular(padding="SAME_LOWER"),
    "Fractional: ratio 2.5": fractional(False),
    "Fractional, overlapping": fractional(True),
}

figure = Figure(figsize=(9, 3.6), layout="constrained")
for axes, (title, (outputs, spread)) in zip(
    figure.subplots(2, 3).flat, PANELS.items(), strict=True
):
    taps = np.array([spread(grad) > 0 for grad in np.eye(outputs)])
    axes.pcolormesh(taps, cmap="Blues", vmin=-0.1, vmax=1.4, edgecolors="white", linewidth=2)
    axes.set(ylim=(5, 0), aspect="equal", ylabel="window", frame_on=False)
    axes.set_title(title, fontsize=10, loc="left")
    axes.set_xticks(np.arange(SIZE) + 0.5, map(str, range(SIZE)))
    axes.set_yticks(np.arange(outputs) + 0.5, map(str, range(outputs)))
    axes.tick_params(length=0, labelsize=8)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=100)
