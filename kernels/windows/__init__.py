"""Families whose lanes run along the window itself."""
