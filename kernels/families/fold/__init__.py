"""Kernels that merge the states of taps: extremes, sums, norms and variances."""
