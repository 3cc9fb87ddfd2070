"""Filtered ranking: how high each true head or tail stands among the entities that are not true."""

from collections.abc import Callable

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.knowledge.facts import Facts, both_ways, expand
from algorithms.parallel import chunks, parallel_map

Scorer = Callable[[Ints, Ints], Floats]
"""From heads and relations, reciprocal ones included, to a fresh array of every tail's score."""
_SCORES_AT_ONCE = 2**21


def query_chunks(count: int, entities: int) -> list[slice]:
    """Queries in pieces whose scores take a few megabytes."""
    return chunks(count, max(8, _SCORES_AT_ONCE // entities))


def filtered_ranks(score: Scorer, triples: Ints, known: Facts) -> Floats:
    """The rank of each triple's tail, then of each head. Ties share their mean rank."""
    queries = both_ways(triples, known.relations)

    def rank(part: slice) -> Floats:
        heads, relations, tails = queries[part].T
        scores, rows = score(heads, relations), np.arange(len(heads))
        true = scores[rows, tails][:, None]
        positions, owners = expand(*known.find(relations, heads))
        scores[owners, known.keys[positions] % known.entities] = -np.inf
        scores[rows, tails] = -np.inf
        ahead = [
            np.count_nonzero(s > t) + np.count_nonzero(s >= t)
            for s, t in zip(scores, true, strict=True)
        ]
        return 1 + np.array(ahead) / 2

    return np.concatenate([[], *parallel_map(rank, query_chunks(len(queries), known.entities))])


def ranking_metrics(score: Scorer, triples: Ints, known: Facts) -> dict[str, float | None]:
    """MRR and hits in both directions. A triple with a code of -1 cannot be ranked, and misses."""
    rankable = triples[(triples >= 0).all(axis=1)]
    ranks = filtered_ranks(score, rankable, known)
    totals = {"mrr": 1 / ranks} | {f"hits_at_{k}": ranks <= k for k in (1, 3, 10)}
    count = 2 * len(triples)
    return {name: float(values.sum() / count) if count else None for name, values in totals.items()}


def popularity(facts: Facts) -> Scorer:
    """The trivial model: how often an entity completes the relation, whatever the other end."""

    def score(heads: Ints, relations: Ints) -> Floats:
        kinds, places = np.unique(relations, return_inverse=True)
        tails = (facts.keys[a:b] % facts.entities for a, b in zip(*facts.find(kinds), strict=True))
        counts = [np.bincount(part, minlength=facts.entities) for part in tails]
        return np.array(counts, np.float32)[places]

    return score
