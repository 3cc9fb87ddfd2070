"""From the bytes of a file to a typed table, and from its cells to a matrix."""
