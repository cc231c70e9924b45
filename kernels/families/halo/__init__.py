"""Kernels that work on a dense copy of a tile with its halo, so that a window is a set of offsets.

They know nothing of axes, strides or padding. A result lies at the offset of its window's corner,
and those at offsets where no window starts are never delivered.
"""
