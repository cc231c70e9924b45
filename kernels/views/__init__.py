"""Move tiles between strided arrays and scratch."""
