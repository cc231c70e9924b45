"""Quantiles and modes. They have no small state, so a kernel looks at all of a window at once."""
