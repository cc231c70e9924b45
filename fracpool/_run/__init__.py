"""Run a checked call on the caller's arrays: `pooling.Pooling` is the way in."""
