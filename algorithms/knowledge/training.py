"""Fits embeddings by Adagrad on a softmax over each true tail and a shared sample of entities.

Sharing the sample within a batch turns scoring and both gradients into matrix products.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.knowledge.embedding_kernels import (
    adagrad_rows,
    add_cubic_slope,
    add_rows,
    compose,
)
from algorithms.knowledge.facts import Facts
from algorithms.parallel import chunks, parallel_map

# The scores of so many triples against a sample stay in a core's cache.
_SHARD = 256
# Smaller probabilities teach nothing, and their denormal products are slow.
_NEGLIGIBLE_LOG = np.float32(-30)


class Sample(NamedTuple):
    """The entities that every tail of a batch competes with."""

    entities: Ints
    """In rising order."""
    vectors: Floats
    offsets: Floats
    """Added to each score: −log of the chance to be drawn, which makes the sum unbiased."""


class Slopes(NamedTuple):
    """The summed loss of some triples, and its gradient by each vector that took part."""

    loss: float
    heads: Floats
    relations: Floats
    tails: Floats
    sample: Floats


def composed(is_complex: bool, heads: Floats, relations: Floats) -> Floats:
    """The vectors q that tails are scored against."""
    compose(is_complex, heads, relations, queries := np.empty_like(heads))
    return queries


def affinity_offsets(is_complex: bool, tails: Floats) -> Floats:
    """What a score adds to q·t. TransE's −½‖q − t‖² is q·t − ½‖t‖², less a constant."""
    offsets: Floats = (
        np.zeros(len(tails), np.float32) if is_complex else -np.vecdot(tails, tails) / 2
    )
    return offsets


class Trainer:
    """Holds the vectors of entities and relations, and moves them an epoch at a time."""

    def __init__(
        self,
        facts: Facts,
        is_complex: bool,
        width: int,
        negatives: int,
        penalty: float,
        rate: float,
        seed: int,
    ) -> None:
        self._is_complex, self._penalty, self._rate = is_complex, penalty, rate
        self._rng = rng = np.random.default_rng(seed)
        self._triples = facts.triples()
        self.entities = 1e-3 * rng.standard_normal((facts.entities, width), np.float32)
        self.relations = 1e-3 * rng.standard_normal((2 * facts.relations, width), np.float32)
        self._squares = np.zeros_like(self.entities), np.zeros_like(self.relations)
        self._negatives = min(negatives, facts.entities)
        self._chances = _chances(
            np.bincount(self._triples[:, 2], minlength=facts.entities), negatives
        )
        self._batch_size = int(np.clip(len(self._triples) // 40, 16, 4 * _SHARD))

    def epoch(self) -> float:
        """One pass over the facts in both directions; returns their mean loss."""
        rng, loss = self._rng, 0.0
        triples, order = rng.permutation(self._triples), rng.permutation(len(self.entities))
        # Evenly spaced marks along the summed chances draw each entity at most once.
        summed = self._chances[order].cumsum()[:-1]
        for batch in chunks(len(triples), self._batch_size):
            marks = np.arange(self._negatives) + rng.random()
            loss += self._step(triples[batch], np.unique(order[np.searchsorted(summed, marks)]))
        return loss / len(triples)

    def sample(self, entities: Ints) -> Sample:
        vectors = self.entities[entities]
        offsets = affinity_offsets(self._is_complex, vectors) - np.log(self._chances[entities])
        return Sample(entities, vectors, offsets.astype(np.float32))

    def slopes(self, sample: Sample, triples: Ints) -> Slopes:
        """The softmax loss, and the gradients of that loss plus the N3 penalty."""
        heads, tails = self.entities[triples[:, 0]], self.entities[triples[:, 2]]
        relations, is_complex = self.relations[triples[:, 1]], self._is_complex
        queries = composed(is_complex, heads, relations)
        true = np.vecdot(queries, tails) + affinity_offsets(is_complex, tails)
        others = queries @ sample.vectors.T
        others += sample.offsets
        places = np.searchsorted(sample.entities[:-1], triples[:, 2])
        drawn = np.flatnonzero(sample.entities[places] == triples[:, 2])
        others[drawn, places[drawn]] = -np.inf

        top = np.maximum(others.max(axis=1), true)
        others -= top[:, None]
        np.exp(np.maximum(others, _NEGLIGIBLE_LOG, out=others), out=others)
        rest = others @ np.ones(others.shape[1], np.float32)
        total = rest + np.exp(true - top)
        loss = float((np.log(total) + top - true).sum())

        # Dividing by `total` is left to the narrow matrices.
        missed, inverse = (rest / total)[:, None], 1 / total[:, None]
        by_query = others @ sample.vectors * inverse - missed * tails
        by_sample = others.T @ (queries * inverse)
        if is_complex:
            by_head = composed(True, by_query, _conjugate(relations))
            by_relation = composed(True, by_query, _conjugate(heads))
            by_tail = -missed * queries
        else:
            by_head, by_relation, by_tail = by_query, by_query.copy(), missed * (tails - queries)
            by_sample -= others.T @ inverse * sample.vectors
        for vectors, slope in ((heads, by_head), (relations, by_relation), (tails, by_tail)):
            add_cubic_slope(vectors, self._penalty, slope)
        return Slopes(loss, by_head, by_relation, by_tail, by_sample)

    def _step(self, triples: Ints, drawn: Ints) -> float:
        shards = [triples[part] for part in chunks(len(triples), _SHARD)]
        parts = parallel_map(partial(self.slopes, self.sample(drawn)), shards)
        by_entity, by_relation = [], []
        for shard, part in zip(shards, parts, strict=True):
            by_entity += [
                (shard[:, 0], part.heads),
                (shard[:, 2], part.tails),
                (drawn, part.sample),
            ]
            by_relation.append((shard[:, 1], part.relations))
        self._descend(self.entities, self._squares[0], by_entity)
        self._descend(self.relations, self._squares[1], by_relation)
        return sum(part.loss for part in parts)

    def _descend(self, vectors: Floats, squares: Floats, parts: list[tuple[Ints, Floats]]) -> None:
        rows, slots = np.unique(np.concatenate([rows for rows, _ in parts]), return_inverse=True)
        totals = np.zeros((len(rows), vectors.shape[1]), np.float32)
        for _, slopes in parts:
            add_rows(slots[: len(slopes)], slopes, totals)
            slots = slots[len(slopes) :]
        adagrad_rows(rows, totals, self._rate, vectors, squares)


def _conjugate(vectors: Floats) -> Floats:
    return vectors * np.array([1, -1], np.float32).repeat(vectors.shape[1] // 2)


def _chances(counts: Ints, size: int) -> Floats:
    """Each entity's chance to be among `size` drawn: half evenly, half by its count of facts."""
    if size >= len(counts):
        return np.ones(len(counts))
    weights, certain = counts + counts.mean(), np.zeros(len(counts), bool)
    while True:
        scale = (size - certain.sum()) / weights[~certain].sum()
        chances: Floats = np.where(certain, 1, weights * scale)
        if chances.max() <= 1:
            return chances
        certain |= chances > 1
