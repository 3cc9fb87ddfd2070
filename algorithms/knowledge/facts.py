"""A set of triples, indexed so that the facts about anything are one slice of one array."""

from typing import Self

import numpy as np

from algorithms.arrays import Array, Ints
from algorithms.errors import DamagedModelError, FitError
from algorithms.stored import Stored


class Facts(Stored, tag="facts"):
    """Holds each (head, relation, tail) both ways: relation r + `relations` is r's reciprocal."""

    entities: int
    relations: int
    keys: Ints
    """Sorted: (relation · entities + head) · entities + tail."""

    @classmethod
    def of(cls, triples: Ints, entities: int, relations: int) -> Self:
        """From rows of head, relation and tail codes. Repeats count once."""
        if 2 * relations * entities**2 >= 2**63:
            raise FitError(
                f"{entities:,} entities with {relations:,} relations are too many to index."
            )
        heads, kinds, tails = both_ways(triples, relations).astype(np.int64).T
        keys = np.sort((kinds * entities + heads) * entities + tails)
        return cls(entities=entities, relations=relations, keys=keys[np.diff(keys, prepend=-1) > 0])

    def __len__(self) -> int:
        return len(self.keys) // 2

    def triples(self, positions: Ints | slice = slice(None)) -> Ints:
        """The facts at these positions of `keys`; the reciprocal ones are the second half."""
        rest, tails = np.divmod(self.keys[positions], self.entities)
        kinds, heads = np.divmod(rest, self.entities)
        return np.column_stack([heads, kinds, tails])

    def joined(self, triples: Ints) -> Self:
        """These facts, and those of `triples` that have no code of -1."""
        both = np.concatenate([self.triples(slice(len(self))), triples[(triples >= 0).all(axis=1)]])
        return self.of(both, self.entities, self.relations)

    def find(self, relations: Ints, *ends: Ints) -> tuple[Ints, Ints]:
        """Where each relation's facts start and stop; with `ends`, those of that head and tail."""
        first, span = relations.astype(np.int64), self.entities**2
        first *= span
        for end in ends:
            span //= self.entities
            first = first + end.astype(np.int64) * span
        return np.searchsorted(self.keys, first), np.searchsorted(self.keys, first + span)

    def holds(self, heads: Ints, relations: Ints, tails: Ints) -> Array:
        starts, stops = self.find(relations, heads, tails)
        return starts < stops

    def verify(self) -> None:
        limit = 2 * self.relations * self.entities**2
        if len(self.keys) and not 0 <= self.keys[0] <= self.keys[-1] < limit:
            raise DamagedModelError("Its facts do not match its entities.")


def both_ways(triples: Ints, relations: int) -> Ints:
    """The triples, then their reciprocals."""
    return np.concatenate([triples, triples[:, ::-1] + np.array([0, relations, 0])])


def expand(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Every position in these ranges, beside the number of its range."""
    lengths = stops - starts
    owners = np.repeat(np.arange(len(starts)), lengths)
    return np.arange(len(owners)) + (stops - lengths.cumsum())[owners], owners
