"""How often each value of the categorical features occurs."""

from typing import Self

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel
from algorithms.features import Features
from algorithms.stored import Stored


class Levels(Stored, tag="category_levels"):
    """Gives each feature a run of slots: one a level, and a last one for any other value or NaN."""

    positions: Ints
    starts: Ints
    """The first slot of each feature, then the number of slots."""

    @classmethod
    def of(cls, features: Features, positions: Ints) -> Self:
        """Features without named levels have two, 0 and 1."""
        sizes = [len(features.levels.get(at, (0, 1))) + 1 for at in positions.tolist()]
        return cls(positions=positions, starts=np.cumsum([0, *sizes]))

    @property
    def owners(self) -> Ints:
        """For each slot, which of these features it belongs to."""
        return np.repeat(np.arange(len(self.positions)), np.diff(self.starts))

    @property
    def others(self) -> Ints:
        """Each feature's last slot."""
        return self.starts[1:] - 1

    def count(self, X: Floats, weight: Floats, groups: Ints, count: int) -> Floats:
        """The weight of the rows in each slot: slots by groups."""
        counts = np.zeros((self.starts[-1], count))
        if len(self.positions):
            _count_slots(X, weight, groups, self.positions, self.starts, counts)
        return counts

    def sums(self, values: Floats) -> Floats:
        """`values`, one row a slot, summed by feature."""
        return np.add.reduceat(values, self.starts[:-1]) if len(values) else values

    def fits(self, width: int, slots: int) -> bool:
        """Whether kernels may use these levels on rows this wide and a table this long."""
        return bool(
            self.starts.shape == (len(self.positions) + 1,)
            and (self.starts[0], self.starts[-1]) == (0, slots)
            and (np.diff(self.starts) > 0).all()
            and np.isin(self.positions, np.arange(width)).all()
        )


@kernel(inline=True)
def slot_of(value: float, start: int, stop: int) -> int:
    """The slot of a value, among those of its feature."""
    return start + int(value) if 0 <= value < stop - start - 1 else stop - 1


@kernel
def _count_slots(
    X: Floats, weight: Floats, groups: Ints, positions: Ints, starts: Ints, counts: Floats
) -> None:
    for row in range(len(X)):
        for at in range(len(positions)):
            slot = slot_of(X[row, positions[at]], starts[at], starts[at + 1])
            counts[slot, groups[row]] += weight[row]
