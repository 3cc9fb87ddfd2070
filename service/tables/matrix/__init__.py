"""From cells to the matrix that algorithms read."""
