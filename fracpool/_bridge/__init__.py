"""What the TensorFlow, JAX and Keras adapters share. It imports no framework."""
