"""Compile kernels, and run a plan's tiles through them."""
