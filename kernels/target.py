"""What the CPU that Numba compiles for can do."""

import os
import platform

from numba.core import config
from numba.core.codegen import get_host_cpu_features

_listed = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(name[1:] for name in _listed.split(",") if name.startswith("+"))

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
IS_ARM = platform.machine().lower() in ("aarch64", "arm64")

NATIVE_BYTES = 64 if "avx512bw" in FEATURES else 32 if "avx2" in FEATURES else 16
# The longest table of bytes that one shuffle looks up.
LOOKUP_BYTES = 64 if NATIVE_BYTES == 64 and "avx512vbmi" in FEATURES else 16

# LLVM splits vectors that are too wide, so the override lets any machine test any width.
VECTOR_BYTES = int(os.environ.get("_FRACPOOL_VECTOR_BYTES", NATIVE_BYTES))

CACHE_LINE = 64
# Far enough ahead to cover the latency of memory, near enough to stay in the first cache.
PREFETCH_BYTES = 2048
# The smallest page of any system: memory is accessible, or not, a page at a time.
PAGE_BYTES = 4096


def covering(count: int) -> int:
    """The least power of two that is at least `count`. Vectors have such numbers of lanes."""
    return 1 << max(count - 1, 0).bit_length()
