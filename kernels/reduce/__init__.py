"""What is computed in a window, apart from the loops that visit it."""
