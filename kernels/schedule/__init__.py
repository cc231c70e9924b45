"""Classify a call, cut it into tiles, fill its tables, and walk it. This is compiled too."""
