"""Kernels that find where extremes lie, and send gradients there."""
