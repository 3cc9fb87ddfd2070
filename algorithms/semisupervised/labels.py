"""Telling the rows that have a label from those that do not."""

import numpy as np

from algorithms.arrays import Ints
from algorithms.errors import FitError
from algorithms.rows import Block


def labelled_rows(block: Block) -> Ints:
    """The positions of the rows that have a class and a weight, of which there must be one."""
    positions = np.flatnonzero((block.y >= 0) & (block.weight > 0))
    if not len(positions):
        raise FitError("No training row has a label: fill in the target of some.")
    return positions
