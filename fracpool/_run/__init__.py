"""Run prepared calls on the caller's memory."""
