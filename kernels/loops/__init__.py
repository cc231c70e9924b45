"""The loop nests that kernel families share."""
