"""Count the calls that reach fracpool's own functions, to tell them from a framework's ops."""

import collections

import fracpool as fp


def count_calls(monkeypatch):
    """A counter by function name, which lasts as long as `monkeypatch`."""
    calls = collections.Counter()

    def counted(name, function):
        def call(*args, **kwargs):
            calls[name] += 1
            return function(*args, **kwargs)

        return call

    for name in fp.__all__:
        if "_pool" in name:
            monkeypatch.setattr(fp, name, counted(name, getattr(fp, name)))
    return calls
