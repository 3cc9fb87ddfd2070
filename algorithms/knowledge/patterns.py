"""Matches triple patterns that share variables against a set of facts, as a series of joins."""

from collections.abc import Sequence

import numpy as np

from algorithms.arrays import Ints
from algorithms.errors import FitError
from algorithms.knowledge.facts import Facts, expand_ranges

Term = int | str
"""A term is the code of an entity or a relation, or the name of a variable."""
Pattern = tuple[Term, Term, Term]
Bindings = dict[str, Ints]
"""Bindings give each variable's value in each partial match."""

MAX_WORK = 10_000_000


def match(
    facts: Facts, patterns: Sequence[Pattern], max_work: int = MAX_WORK
) -> tuple[Bindings, int]:
    """Find the values of the variables that make every pattern a fact, and count those matches.

    The pattern with the fewest matches is always joined next. Each look-up and each value that is
    held counts as work, and a step that would exceed `max_work` is refused before it is taken.
    """
    ends = {term for head, _, tail in patterns for term in (head, tail)}
    for _, relation, _ in patterns:
        if isinstance(relation, str) and relation in ends:
            raise FitError(f"The variable {relation!r} cannot be both a relation and an entity.")
    join, remaining = _Join(facts, max_work), list(patterns)
    while remaining and join.count:
        # A pattern whose relation is unknown costs a look-up for each relation.
        ready = [pattern for pattern in remaining if join.knows(pattern[1])]
        if not ready:
            join.try_each_relation(str(remaining[0][1]))
            continue
        ranges = {pattern: join.look_up(pattern) for pattern in ready}
        best = min(ready, key=lambda pattern: (ranges[pattern][1] - ranges[pattern][0]).sum())
        join.extend(best, *ranges[best])
        remaining.remove(best)
    return (join.bindings if join.count else {}), join.count


class _Join:
    """The partial matches of the patterns that have been joined so far."""

    def __init__(self, facts: Facts, max_work: int) -> None:
        self._facts, self._max_work, self._work = facts, max_work, 0
        self.bindings: Bindings = {}
        self.count = 1

    def knows(self, term: Term) -> bool:
        return not isinstance(term, str) or term in self.bindings

    def try_each_relation(self, variable: str) -> None:
        count, relations = self.count, self._facts.relations
        self._add_work(count * relations * (len(self.bindings) + 1))
        self._keep(np.repeat(np.arange(count), relations))
        self.bindings[variable] = np.tile(np.arange(relations), count)

    def look_up(self, pattern: Pattern) -> tuple[Ints, Ints]:
        """Return the range of facts that could extend each partial match by `pattern`."""
        self._add_work(self.count)
        head, relation, tail = pattern
        ends = [self._values(term) for term in (head, tail) if self.knows(term)]
        offset = self._facts.relations if self._is_backward(pattern) else 0
        return self._facts.find(self._values(relation) + offset, *ends)

    def extend(self, pattern: Pattern, starts: Ints, stops: Ints) -> None:
        """Replace each partial match by one for each fact in its range."""
        self._add_work(int((stops - starts).sum()) * (len(self.bindings) + 2))
        positions, origins = expand_ranges(starts, stops)
        heads, _, tails = self._facts.triples(positions).T
        if self._is_backward(pattern):
            heads, tails = tails, heads
        kept = heads == tails if pattern[0] == pattern[2] else slice(None)
        self._keep(origins[kept])
        for term, values in ((pattern[0], heads), (pattern[2], tails)):
            if isinstance(term, str):
                self.bindings[term] = values[kept]

    def _is_backward(self, pattern: Pattern) -> bool:
        return self.knows(pattern[2]) and not self.knows(pattern[0])

    def _values(self, term: Term) -> Ints:
        return self.bindings[term] if isinstance(term, str) else np.full(self.count, term)

    def _keep(self, matches: Ints) -> None:
        self.bindings = {name: values[matches] for name, values in self.bindings.items()}
        self.count = len(matches)

    def _add_work(self, work: int) -> None:
        self._work += work
        if self._work > self._max_work:
            raise FitError(
                f"These patterns need more than {self._max_work:,} steps: replace a variable "
                "by a value, or link the patterns by a shared one."
            )
