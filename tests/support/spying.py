"""Count the calls that reach fracpool's kernels, to tell them from a framework's ops."""

import collections

from fracpool._bridge.spec import Adaptive, Fractional, PoolSpec


def count_calls(monkeypatch):
    """A counter by the name of the native function, which lasts as long as `monkeypatch`."""
    calls = collections.Counter()

    def counted(method, suffix):
        def call(spec, *args):
            prefix = {Adaptive: "adaptive_", Fractional: "fractional_"}.get(type(spec.windows), "")
            calls[f"{prefix}{spec.kind}_pool{suffix}"] += 1
            return method(spec, *args)

        return call

    for name, suffix in ("forward", ""), ("winners", ""), ("backward", "_grad"):
        monkeypatch.setattr(PoolSpec, name, counted(getattr(PoolSpec, name), suffix))
    tangent, on_winners = PoolSpec.tangent, counted(PoolSpec.tangent, "")
    monkeypatch.setattr(  # an average's tangent is its forward pass, which is counted already
        PoolSpec, "tangent", lambda spec, *a: (on_winners if spec.selects else tangent)(spec, *a)
    )
    return calls
