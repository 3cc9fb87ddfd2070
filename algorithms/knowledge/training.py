"""Trains embeddings by Adagrad on a sampled softmax, in which a true tail competes with negatives.

A batch shares one sample of negative entities, so that the scores and both of their gradients are
matrix products.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.knowledge.embedding_kernels import adagrad_rows, add_n3_gradient, add_rows, compose
from algorithms.knowledge.facts import Facts
from algorithms.numerics.distances import squared_norms
from algorithms.parallel import chunks, parallel_map

# The scores of this many triples against the negatives fit in a core's cache.
_SHARD_TRIPLES = 256
# Smaller probabilities add nothing to a gradient, and their denormal products are slow.
_MIN_LOG_PROBABILITY = np.float32(-30)


class NegativeSample(NamedTuple):
    """The entities that every tail of a batch competes with."""

    entities: Ints
    """Their codes, in increasing order."""
    vectors: Floats
    offsets: Floats
    """Added to each score. Its term −log P(sampled) makes the softmax's sum unbiased."""


class Gradients(NamedTuple):
    """The summed loss of some triples, and its gradient for each vector that took part."""

    loss: float
    heads: Floats
    relations: Floats
    tails: Floats
    sample: Floats


def query_vectors(is_complex: bool, heads: Floats, relations: Floats) -> Floats:
    """Return the vectors q that tails are scored against."""
    compose(is_complex, heads, relations, queries := np.empty_like(heads))
    return queries


def score_offsets(is_complex: bool, tails: Floats) -> Floats:
    """Return what each tail's score adds to q·t.

    That is 0 for ComplEx. TransE's −½‖q − t‖² equals q·t − ½‖t‖², less a constant.
    """
    return np.zeros(len(tails), np.float32) if is_complex else -squared_norms(tails) / 2


class Trainer:
    """Holds the embeddings of entities and relations, and trains them one epoch at a time.

    Args:
        is_complex: True for ComplEx, and false for TransE.
        width: The number of real values in a vector.
        negatives: How many entities are sampled for each batch.
        penalty: The weight of the N3 penalty.
        rate: Adagrad's learning rate.
        seed: Fixes the initial vectors, the order of the facts and the samples.
    """

    def __init__(
        self,
        facts: Facts,
        *,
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
        self._squared_gradients = np.zeros_like(self.entities), np.zeros_like(self.relations)
        self._negatives = min(negatives, facts.entities)
        counts = np.bincount(self._triples[:, 2], minlength=facts.entities)
        self._probabilities = _inclusion_probabilities(counts, negatives)
        self._batch_size = int(np.clip(len(self._triples) // 40, 16, 4 * _SHARD_TRIPLES))

    def epoch(self) -> float:
        """Make one pass over the facts and their reciprocals, and return their mean loss."""
        rng, loss = self._rng, 0.0
        triples, order = rng.permutation(self._triples), rng.permutation(len(self.entities))
        # This is systematic sampling: evenly spaced thresholds draw each entity at most once.
        cumulative = self._probabilities[order].cumsum()[:-1]
        for batch in chunks(len(triples), self._batch_size):
            thresholds = np.arange(self._negatives) + rng.random()
            drawn = np.unique(order[np.searchsorted(cumulative, thresholds)])
            loss += self._step(triples[batch], drawn)
        return loss / len(triples)

    def sample(self, entities: Ints) -> NegativeSample:
        vectors = self.entities[entities]
        offsets = score_offsets(self._is_complex, vectors) - np.log(self._probabilities[entities])
        return NegativeSample(entities, vectors, offsets.astype(np.float32))

    def gradients(self, sample: NegativeSample, triples: Ints) -> Gradients:
        """Compute the softmax loss, and the gradients of that loss plus the N3 penalty."""
        heads, tails = self.entities[triples[:, 0]], self.entities[triples[:, 2]]
        relations, is_complex = self.relations[triples[:, 1]], self._is_complex
        queries = query_vectors(is_complex, heads, relations)
        true_scores = np.vecdot(queries, tails) + score_offsets(is_complex, tails)
        negative_scores = queries @ sample.vectors.T
        negative_scores += sample.offsets
        positions = np.searchsorted(sample.entities[:-1], triples[:, 2])
        drawn = np.flatnonzero(sample.entities[positions] == triples[:, 2])
        negative_scores[drawn, positions[drawn]] = -np.inf

        max_scores = np.maximum(negative_scores.max(axis=1), true_scores)
        negative_scores -= max_scores[:, None]
        np.maximum(negative_scores, _MIN_LOG_PROBABILITY, out=negative_scores)
        np.exp(negative_scores, out=negative_scores)
        negative_mass = negative_scores @ np.ones(negative_scores.shape[1], np.float32)
        total = negative_mass + np.exp(true_scores - max_scores)
        loss = float((np.log(total) + max_scores - true_scores).sum())

        # The division by `total` is applied to the narrow matrices, where it costs less.
        miss_probability, inverse = (negative_mass / total)[:, None], 1 / total[:, None]
        query_gradient = negative_scores @ sample.vectors * inverse - miss_probability * tails
        sample_gradient = negative_scores.T @ (queries * inverse)
        if is_complex:
            head_gradient = query_vectors(True, query_gradient, _conjugate(relations))
            relation_gradient = query_vectors(True, query_gradient, _conjugate(heads))
            tail_gradient = -miss_probability * queries
        else:
            head_gradient, relation_gradient = query_gradient, query_gradient.copy()
            tail_gradient = miss_probability * (tails - queries)
            sample_gradient -= negative_scores.T @ inverse * sample.vectors
        add_n3_gradient(heads, self._penalty, head_gradient)
        add_n3_gradient(relations, self._penalty, relation_gradient)
        add_n3_gradient(tails, self._penalty, tail_gradient)
        return Gradients(loss, head_gradient, relation_gradient, tail_gradient, sample_gradient)

    def _step(self, triples: Ints, drawn: Ints) -> float:
        shards = [triples[part] for part in chunks(len(triples), _SHARD_TRIPLES)]
        parts = parallel_map(partial(self.gradients, self.sample(drawn)), shards)
        entity_gradients, relation_gradients = [], []
        for shard, part in zip(shards, parts, strict=True):
            heads, relations, tails = shard.T
            entity_gradients += [(heads, part.heads), (tails, part.tails), (drawn, part.sample)]
            relation_gradients.append((relations, part.relations))
        self._update(self.entities, self._squared_gradients[0], entity_gradients)
        self._update(self.relations, self._squared_gradients[1], relation_gradients)
        return sum(part.loss for part in parts)

    def _update(
        self, vectors: Floats, squared_gradients: Floats, parts: list[tuple[Ints, Floats]]
    ) -> None:
        """Sum the gradients that `parts` hold for each row, and take an Adagrad step."""
        rows, slots = np.unique(np.concatenate([rows for rows, _ in parts]), return_inverse=True)
        totals = np.zeros((len(rows), vectors.shape[1]), np.float32)
        for _, gradients in parts:
            add_rows(slots[: len(gradients)], gradients, totals)
            slots = slots[len(gradients) :]
        adagrad_rows(rows, totals, self._rate, vectors, squared_gradients)


def _conjugate(vectors: Floats) -> Floats:
    return vectors * np.array([1, -1], np.float32).repeat(vectors.shape[1] // 2)


def _inclusion_probabilities(counts: Ints, size: int) -> Floats:
    """Return each entity's probability of being in a sample of `size`.

    Half of the probability is spread evenly, and half in proportion to the entities' `counts` of
    facts. No probability exceeds 1.
    """
    if size >= len(counts):
        return np.ones(len(counts))
    weights, certain = counts + counts.mean(), np.zeros(len(counts), bool)
    while True:
        scale = (size - certain.sum()) / weights[~certain].sum()
        probabilities: Floats = np.where(certain, 1, weights * scale)
        if probabilities.max() <= 1:
            return probabilities
        certain |= probabilities > 1
