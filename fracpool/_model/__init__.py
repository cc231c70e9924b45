"""What a call means: its windows and its operation. All of it is immutable."""
