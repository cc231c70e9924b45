"""Families whose lanes run along a row of results, for pixels too narrow to fill them."""
