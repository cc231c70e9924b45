"""Read `fracpool.explain`."""

import re

import fracpool as fp


def facts_of(function, *args, **kwargs):
    """Those of the call's first launch."""
    pairs = re.findall(r"(\w+): +(.*)", str(fp.explain(function, *args, **kwargs)))
    return dict(reversed(pairs))


def kernels_of(function, *args, **kwargs):
    return facts_of(function, *args, **kwargs)["kernels"].replace(" -> ", " ")
