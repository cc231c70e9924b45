"""From a checked call to its `Program`."""
