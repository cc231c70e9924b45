"""Pool several small planes at once, one in each lane.

Rows of a few elements waste lanes, and need a shuffle for each tap. Once the planes are transposed
into scratch, every element is a whole vector, and a window of any kind is a few loads.
"""
