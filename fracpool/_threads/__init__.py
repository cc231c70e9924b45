"""Run tasks on the threads that the host allows."""
