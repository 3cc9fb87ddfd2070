"""From the bytes of a file to a typed table, and from cells to a matrix."""
