"""A maximum's gradient for short windows, by way of a byte for each winner.

A winner's *place* is its tap's row-major number in the whole window, padding included.
`find` writes the places, and `gather` gives each input the gradients of the windows that name it.
"""
