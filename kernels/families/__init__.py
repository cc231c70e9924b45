"""The kernels, each beside the rule by which it is chosen."""
