"""Tell fracpool's kernels from PyTorch's, which give the same answers."""

import contextlib
import os
from unittest import mock

from fracpool._run.launch import PlainLaunch
from fracpool._run.program import Program


def _name_of(launch, has_indices):
    first = launch.codes[0].name.split("_")[0]
    if first in ("find", "gather", "scatter"):
        return first
    if has_indices:
        return "pool_with_indices"
    return "spread" if launch.choice.spec.backward else "pool"


@contextlib.contextmanager
def kernels_run():
    """Gives a list, which gains a name for what each launch on tensors does in the block."""
    names, launch_at, run = [], Program.launch_at, PlainLaunch.run

    def on_step(program, step, cells, *handles):
        names.append(_name_of(program.steps[step].launch, handles[3]))
        launch_at(program, step, cells, *handles)

    def on_planes(launch, cells, *handles):
        if launch.codes[0].name.startswith("planewise"):
            names.append("pool_with_indices" if handles[3] else "pool")
        run(launch, cells, *handles)

    with (
        mock.patch("fracpool.compat.torch._eager._fingerprint", lambda *_: os.urandom(8)),
        mock.patch.object(Program, "launch_at", on_step),
        mock.patch.object(PlainLaunch, "run", on_planes),
    ):
        yield names


def patch_every_size(monkeypatch):
    """Make `patch()` take the small inputs too, which it leaves to PyTorch for speed alone."""
    monkeypatch.setattr("fracpool.nn._stand_ins.FEWEST_BYTES", 0)
