"""Give our layers the rules that Captum's DeepLift has for PyTorch's.

It looks rules up by exact type, and silently takes a layer that it does not know for linear.
"""

import sys


def share_rule(ours: type, theirs: type) -> None:
    rules = getattr(sys.modules.get("captum.attr._core.deep_lift"), "SUPPORTED_NON_LINEAR", {})
    if theirs in rules:
        rules.setdefault(ours, rules[theirs])
