"""The compiled half of fracpool. docs/architecture.md tells how its parts fit.

Kernels see addresses, element offsets and window tables. They trust the plan
that made them, never raise, and report through the alarm word instead.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

if __name__ == "kernels":
    # A clone's root is on the path, and Hugging Face's package of this name is meant. Make way for
    # it. If it is absent, stay empty: transformers imports whatever it finds, to ask its version.
    __path__.clear()
    _elsewhere = [
        root for root in sys.path if not os.path.isfile(os.path.join(root, "kernels", "target.py"))
    ]
    if (_spec := PathFinder.find_spec(__name__, _elsewhere)) and _spec.loader:
        sys.modules[__name__] = module_from_spec(_spec)
        _spec.loader.exec_module(sys.modules[__name__])
