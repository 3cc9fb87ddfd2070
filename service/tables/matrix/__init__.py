"""Turns cells into the matrix that algorithms read."""
