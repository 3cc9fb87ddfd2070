"""Filtered ranking metrics, which rank each true head or tail against the false ones only."""

from collections.abc import Callable

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.knowledge.facts import Facts, expand_ranges, with_reciprocals
from algorithms.parallel import chunks, parallel_map

Scorer = Callable[[Ints, Ints], Floats]
"""A scorer takes heads and relations, and returns a new matrix with every tail's score."""
_SCORES_PER_CHUNK = 2**21


def query_chunks(count: int, entities: int) -> list[slice]:
    """Split `count` queries into chunks whose scores take a few megabytes."""
    return chunks(count, max(8, _SCORES_PER_CHUNK // entities))


def filtered_ranks(score: Scorer, triples: Ints, known: Facts) -> Floats:
    """Rank each triple's tail, and then each triple's head. Ties share their mean rank."""
    queries = with_reciprocals(triples, known.relations)

    def rank(part: slice) -> Floats:
        heads, relations, tails = queries[part].T
        scores, rows = score(heads, relations), np.arange(len(heads))
        true_scores = scores[rows, tails][:, None]
        positions, origins = expand_ranges(*known.find(relations, heads))
        scores[origins, known.keys[positions] % known.entities] = -np.inf
        scores[rows, tails] = -np.inf
        ahead = [
            np.count_nonzero(s > t) + np.count_nonzero(s >= t)
            for s, t in zip(scores, true_scores, strict=True)
        ]
        return 1 + np.array(ahead) / 2

    return np.concatenate([[], *parallel_map(rank, query_chunks(len(queries), known.entities))])


def ranking_metrics(score: Scorer, triples: Ints, known: Facts) -> dict[str, float | None]:
    """Compute MRR and hits at k over heads and tails. A triple with a code of -1 is a miss."""
    rankable = triples[(triples >= 0).all(axis=1)]
    ranks = filtered_ranks(score, rankable, known)
    totals = {"mrr": 1 / ranks} | {f"hits_at_{k}": ranks <= k for k in (1, 3, 10)}
    count = 2 * len(triples)
    return {name: float(values.sum() / count) if count else None for name, values in totals.items()}


def popularity(facts: Facts) -> Scorer:
    """Return the baseline, which scores an entity by how often it completes the relation."""

    def score(heads: Ints, relations: Ints) -> Floats:
        distinct, positions = np.unique(relations, return_inverse=True)
        ranges = zip(*facts.find(distinct), strict=True)
        tails = (facts.keys[start:stop] % facts.entities for start, stop in ranges)
        counts = [np.bincount(part, minlength=facts.entities) for part in tails]
        return np.array(counts, np.float32)[positions]

    return score
