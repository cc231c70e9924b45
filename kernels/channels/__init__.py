"""Families whose lanes run along what lies under one tap: a pixel's channels, or a row."""
