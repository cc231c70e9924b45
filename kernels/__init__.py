"""The compiled half of fracpool. docs/architecture.md tells how its parts fit.

Kernels see addresses, element offsets and window tables. They trust the plan
that made them, never raise, and report through the alarm word instead.
"""

if __name__ != "fracpool.kernels":
    # Compiled code records its module's name, so a second name would poison the cache.
    raise ImportError(
        "this folder is fracpool.kernels; import it under that name, "
        "or leave the fracpool checkout to import another package called 'kernels'"
    )
