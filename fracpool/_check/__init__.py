"""From the caller's arguments to the model, or to an error that names the argument."""
