"""The enumerations of the public API."""

import enum

from ..kernels.vector import ceil_div
from .values import integer


class Divisor(enum.IntEnum):
    """What an average divides by.

    ``EXCLUDE_PADDING`` is the number of real elements in the window.
    ``INCLUDE_PADDING`` is the window's full size, wherever it lies.

    Examples
    --------
    >>> fp.avg_pool([4.0, 8.0], 2, 1, 1, divisor=fp.Divisor.EXCLUDE_PADDING)
    array([4., 6., 8.])
    >>> fp.avg_pool([4.0, 8.0], 2, 1, 1, divisor=fp.Divisor.INCLUDE_PADDING)
    array([2., 6., 4.])
    """

    EXCLUDE_PADDING = 0
    INCLUDE_PADDING = 1


class PoolingConvention(enum.IntEnum):
    """What happens to a last window that does not fit: ``VALID`` drops it, ``FULL`` keeps it.

    Examples
    --------
    >>> fp.max_pool([1, 2, 3, 4, 5], 2, convention=fp.PoolingConvention.FULL)
    array([2, 4, 5])
    """

    VALID = 0
    FULL = 1

    def get_output(self, input: int, kernel: int, stride: int, pad: int) -> int:
        """Count the windows along one axis.

        Parameters
        ----------
        input, kernel, stride, pad : int
            The axis's size, the window's size, the stride, and the padding on each side.

        Returns
        -------
        int
            The floor (``VALID``) or the ceiling (``FULL``) of
            ``(input + 2 * pad - kernel) / stride``, plus 1.

        Examples
        --------
        >>> [convention.get_output(5, 2, 2, 0) for convention in fp.PoolingConvention]
        [2, 3]
        """
        padded = integer("input", input, 0, None) + 2 * integer("pad", pad, 0)
        outputs = count_windows(self, padded, integer("kernel", kernel), integer("stride", stride))
        if outputs < 1:
            raise ValueError(f"kernel {kernel} does not fit input {input} with pad {pad}")
        return outputs


def count_windows(convention: PoolingConvention, padded: int, extent: int, stride: int) -> int:
    room = padded - extent
    return 1 + (ceil_div(room, stride) if convention is PoolingConvention.FULL else room // stride)
