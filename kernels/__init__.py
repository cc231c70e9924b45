"""The compiled half of fracpool.

Every array is folded to ``(planes, A, B, W, channels)``. ``B`` and ``W`` are
pooled axes, and ``A`` is the product of any pooled axes in front of them. The
output is cut into tiles, and each tile passes through one or two *stages*: the
first pools ``A`` and ``B`` into cache-sized scratch rows, the second pools
``W`` along those rows. See docs/architecture.md.

Kernels see addresses, element offsets and window tables. They trust the plan
that made them, never raise, and report through the alarm word instead.
"""

if __name__ != "fracpool.kernels":
    # Compiled code records its module's name, so a second name would poison the cache.
    raise ImportError(
        "this folder is fracpool.kernels; import it under that name, "
        "or leave the fracpool checkout to import another package called 'kernels'"
    )
