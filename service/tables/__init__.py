"""Turns the bytes of a file into a typed table, and its cells into a matrix."""
