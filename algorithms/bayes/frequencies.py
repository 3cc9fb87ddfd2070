"""Tables that count how often each value of the categorical features occurs."""

from typing import Self

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel
from algorithms.features import Features
from algorithms.stored import Stored


class CategorySlots(Stored, tag="category_levels"):
    """The layout of a table with a run of rows, called slots, for each categorical feature.

    A feature has a slot for each of its levels, and a last one for NaN or any other value.
    """

    positions: Ints
    """Where the categorical features are in the matrix."""
    starts: Ints
    """The first slot of each feature, then the number of slots."""

    @classmethod
    def of(cls, features: Features, positions: Ints) -> Self:
        """Lay out the features at `positions`. One without named levels has two, 0 and 1."""
        sizes = [len(features.levels.get(at, (0, 1))) + 1 for at in positions.tolist()]
        return cls(positions=positions, starts=np.cumsum([0, *sizes]))

    @property
    def owners(self) -> Ints:
        """For each slot, which of these features it belongs to."""
        return np.repeat(np.arange(len(self.positions)), np.diff(self.starts))

    @property
    def others(self) -> Ints:
        """Each feature's last slot, which counts missing and unseen values."""
        return self.starts[1:] - 1

    def count(self, X: Floats, weight: Floats, groups: Ints, count: int) -> Floats:
        """Sum the weight of the rows in each slot and each of `count` groups."""
        counts = np.zeros((self.starts[-1], count))
        if len(self.positions):
            _count_slots(X, weight, groups, self.positions, self.starts, counts)
        return counts

    def sums(self, values: Floats) -> Floats:
        """Sum `values`, which has a row for each slot, by feature."""
        return np.add.reduceat(values, self.starts[:-1]) if len(values) else values

    def fits(self, width: int, slots: int) -> bool:
        """Return whether kernels stay in bounds with `width` features and a table of `slots`."""
        return bool(
            self.starts.shape == (len(self.positions) + 1,)
            and (self.starts[0], self.starts[-1]) == (0, slots)
            and (np.diff(self.starts) > 0).all()
            and np.isin(self.positions, np.arange(width)).all()
        )


@kernel(inline=True)
def slot_of(value: float, start: int, stop: int) -> int:
    """Find a value's slot, given that its feature's slots run from `start` to `stop`."""
    return start + int(value) if 0 <= value < stop - start - 1 else stop - 1


@kernel
def _count_slots(
    X: Floats, weight: Floats, groups: Ints, positions: Ints, starts: Ints, counts: Floats
) -> None:
    for row in range(len(X)):
        for at in range(len(positions)):
            slot = slot_of(X[row, positions[at]], starts[at], starts[at + 1])
            counts[slot, groups[row]] += weight[row]
