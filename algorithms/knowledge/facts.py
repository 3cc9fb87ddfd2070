"""A set of triples, sorted so that the facts that share a relation and a head are adjacent."""

from typing import Self

import numpy as np

from algorithms.arrays import Array, Ints
from algorithms.errors import DamagedModelError, FitError
from algorithms.stored import Stored


class Facts(Stored, tag="facts"):
    """Holds each (head, relation, tail), and also (tail, relation + `relations`, head)."""

    entities: int
    """The number of entities."""
    relations: int
    """The number of relations, not counting their reciprocals."""
    keys: Ints
    """The sorted key of each fact: (relation · entities + head) · entities + tail."""

    @classmethod
    def of(cls, triples: Ints, entities: int, relations: int) -> Self:
        """Index rows of head, relation and tail codes. A repeated row counts once."""
        if 2 * relations * entities**2 >= 2**63:
            raise FitError(
                f"{entities:,} entities with {relations:,} relations are too many to index."
            )
        heads, relation_codes, tails = with_reciprocals(triples, relations).astype(np.int64).T
        keys = np.sort((relation_codes * entities + heads) * entities + tails)
        return cls(entities=entities, relations=relations, keys=keys[np.diff(keys, prepend=-1) > 0])

    def __len__(self) -> int:
        return len(self.keys) // 2

    def triples(self, positions: Ints | slice = slice(None)) -> Ints:
        """Decode the facts at these positions of `keys`, whose second half is the reciprocals."""
        rest, tails = np.divmod(self.keys[positions], self.entities)
        relation_codes, heads = np.divmod(rest, self.entities)
        return np.column_stack([heads, relation_codes, tails])

    def joined(self, triples: Ints) -> Self:
        """Return these facts together with those of `triples` that have no code of -1."""
        both = np.concatenate([self.triples(slice(len(self))), triples[(triples >= 0).all(axis=1)]])
        return self.of(both, self.entities, self.relations)

    def find(self, relations: Ints, *ends: Ints) -> tuple[Ints, Ints]:
        """Return where each relation's facts start and stop in `keys`.

        `ends` may give the heads, or the heads and the tails, to narrow each range to those.
        """
        first, span = relations.astype(np.int64), self.entities**2
        first *= span
        for end in ends:
            span //= self.entities
            first = first + end.astype(np.int64) * span
        return np.searchsorted(self.keys, first), np.searchsorted(self.keys, first + span)

    def holds(self, heads: Ints, relations: Ints, tails: Ints) -> Array:
        """Return a mask of the triples that are among the facts."""
        starts, stops = self.find(relations, heads, tails)
        return starts < stops

    def verify(self) -> None:
        limit = 2 * self.relations * self.entities**2
        if len(self.keys) and not 0 <= self.keys[0] <= self.keys[-1] < limit:
            raise DamagedModelError("Its facts do not match its entities.")


def with_reciprocals(triples: Ints, relations: int) -> Ints:
    """Return the triples followed by their reciprocals."""
    return np.concatenate([triples, triples[:, ::-1] + np.array([0, relations, 0])])


def expand_ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """List every position in these ranges, and the index of the range that each comes from."""
    lengths = stops - starts
    origins = np.repeat(np.arange(len(starts)), lengths)
    return np.arange(len(origins)) + (stops - lengths.cumsum())[origins], origins
