"""Read the programs of a call, without running them."""

from fracpool._run.explain import Report, steps_of


def launches_of(function, *args, **kwargs):
    return [step for step in steps_of(function, *args, **kwargs) if isinstance(step, Report)]


def first_launch(function, *args, **kwargs):
    return launches_of(function, *args, **kwargs)[0]


def kernels_of(function, *args, **kwargs):
    """Those of the first launch."""
    return " ".join(first_launch(function, *args, **kwargs).kernels)


def all_kernels_of(function, *args, **kwargs):
    return {name for launch in launches_of(function, *args, **kwargs) for name in launch.kernels}
