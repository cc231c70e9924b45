"""Kernels that find the winners' positions, or send values to given ones."""
