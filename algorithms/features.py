"""What the columns of a matrix mean, so that a model can speak in the user's names and units."""

from enum import IntEnum
from typing import Self

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.stored import Stored


class Kind(IntEnum):
    """The kind of a feature's values. Before preprocessing, any but a count may be NaN."""

    NUMBER = 0
    CATEGORY = 1
    """A code from 0, where 0 is the commonest category. An unseen category is NaN."""
    INDICATOR = 2
    """0 or 1."""
    COUNT = 3
    """How often a token occurs in a text."""
    PIXEL = 4
    """A brightness from 0 to 1."""


class Features(Stored, tag="features"):
    """The name, kind, source column and scaling of each column of a matrix."""

    names: list[str]
    kinds: Ints
    sources: Ints
    """For each feature, the position in `inputs` of its column, or -1 if it has several."""
    inputs: list[str]
    """The names of the user's columns."""
    offsets: Floats
    scales: Floats
    """In the user's units, a value is `value * scale + offset`."""
    levels: dict[int, list[str]]
    """For each category feature, by position, the name of each code."""
    image_shape: tuple[int, int, int] | None = None
    """Height, width and channels, when the features are the pixels of one image, in that order."""

    @classmethod
    def numbers(cls, names: list[str], sources: Ints, inputs: list[str]) -> Self:
        """Describe numeric features that are not scaled."""
        return cls(
            names=names,
            kinds=np.full(len(names), Kind.NUMBER, np.int8),
            sources=sources,
            inputs=inputs,
            offsets=np.zeros(len(names)),
            scales=np.ones(len(names)),
            levels={},
        )

    @classmethod
    def plain(cls, width: int, categories: dict[int, int] | None = None) -> Self:
        """Describe `width` features named x0, x1 and so on.

        They are numbers, except at the positions in `categories`, which gives the number of codes
        of each.
        """
        names = [f"x{position}" for position in range(width)]
        features = cls.numbers(names, np.arange(width), names)
        for position, size in (categories or {}).items():
            features.kinds[position] = Kind.CATEGORY
            features.levels[position] = list(map(str, range(size)))
        return features

    def __len__(self) -> int:
        return len(self.names)

    def take(self, positions: Ints) -> Self:
        """Select the features at `positions`."""
        kept = positions.tolist()
        return type(self)(
            names=[self.names[at] for at in kept],
            kinds=self.kinds[positions],
            sources=self.sources[positions],
            inputs=self.inputs,
            offsets=self.offsets[positions],
            scales=self.scales[positions],
            levels={new: self.levels[old] for new, old in enumerate(kept) if old in self.levels},
        )

    def joined(self, other: "Features") -> Self:
        """Append the `other` features, which must come from the same input columns."""
        return type(self)(
            names=self.names + other.names,
            kinds=np.append(self.kinds, other.kinds),
            sources=np.append(self.sources, other.sources),
            inputs=self.inputs,
            offsets=np.append(self.offsets, other.offsets),
            scales=np.append(self.scales, other.scales),
            levels=self.levels | {len(self) + at: names for at, names in other.levels.items()},
        )

    def by_name(self, values: Floats) -> dict[str, float]:
        """Key one value for each feature by the feature's name."""
        return dict(zip(self.names, values.tolist(), strict=True))

    def by_input(self, values: Floats) -> dict[str, float]:
        """Sum one value for each feature by the user's column that the feature came from."""
        known = self.sources >= 0
        sums = np.bincount(self.sources[known], values[known], len(self.inputs))
        named = {self.inputs[at]: float(sums[at]) for at in np.unique(self.sources[known])}
        return named | {self.names[at]: float(values[at]) for at in np.flatnonzero(~known)}
