"""Choose the kernels for a kind of call, and have their schedule shaped for its sizes."""
