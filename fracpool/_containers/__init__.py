"""Arrays that are more than memory: with a mask, or in lazy chunks."""
