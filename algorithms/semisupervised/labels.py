"""Finds the rows that have a label."""

import numpy as np

from algorithms.arrays import Ints
from algorithms.errors import FitError
from algorithms.rows import Block


def labelled_rows(block: Block) -> Ints:
    """Return the positions of the rows with a class and a weight, or raise if there is none."""
    positions = np.flatnonzero((block.y >= 0) & (block.weight > 0))
    if not len(positions):
        raise FitError("No training row has a label: fill in the target of some.")
    return positions
