"""Recommenders whose affinity is the product of a user's vector and an item's."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints
from algorithms.errors import DamagedModelError, FitError
from algorithms.numerics.top_k import top_k
from algorithms.parallel import chunks, parallel_map
from algorithms.recommend.base import NOTHING, Ranked, Recommender
from algorithms.recommend.blend import Terms
from algorithms.recommend.events import NO_HISTORY, History
from algorithms.recommend.pair_kernels import Readout, pair_values
from algorithms.recommend.ranking_kernels import BLOCK, best_products
from algorithms.stored import learned, read_only

_ITEMS_PER_THREAD = BLOCK << 9


class Scan(NamedTuple):
    """The item side of `best_products`."""

    vectors: Floats
    gain: Floats
    prior: Floats
    reaches: Floats
    ceilings: Floats

    @classmethod
    def of(cls, vectors: Floats, terms: Terms) -> "Scan":
        blocks = np.arange(0, len(terms.gain), BLOCK)
        reaches = np.pad(_lengths(vectors), (0, len(terms.gain) - len(vectors))) * terms.gain
        bounds = np.maximum.reduceat(reaches, blocks), np.maximum.reduceat(terms.prior, blocks)
        return cls(read_only(vectors), *terms, *bounds)

    def best(self, taste: Floats, n: int, allowed: Array) -> Ranked:
        count = len(self.gain)
        scores = np.empty(count, np.float32)

        def select(items: slice) -> Ints:
            best = np.empty(min(n, count), np.int32)
            held = best_products(*self, taste, allowed, items.start, items.stop, scores, best)
            return best[:held]

        if n < 1:
            return NOTHING
        if count <= _ITEMS_PER_THREAD:
            items = select(slice(0, count))
        else:
            items = np.concatenate(parallel_map(select, chunks(count, _ITEMS_PER_THREAD)))
            items = items[top_k(scores[items], n)]
        return Ranked(items, scores[items])


class Factorisation(Recommender, tag="factorisation"):
    """A taste is a float32 vector. Ranking is quickest when popular items are numbered first."""

    user_vectors_: Floats = learned()
    item_vectors_: Floats = learned()

    def predict(self, users: Any, items: Any) -> Floats:
        return self._values(self._no_taste, users, items)

    def predict_from(self, history: History, items: Ints) -> Floats:
        return self._values(read_only(self._taste(history)), np.full(len(items), -1), items)

    def parameter_count(self) -> int:
        return self.user_vectors_.size + self.item_vectors_.size

    def verify(self) -> None:
        super().verify()
        (users, items), width = self.seen_.shape, self.item_vectors_.shape[1]
        if self.user_vectors_.shape != (users, width) or len(self.item_vectors_) != items:
            raise DamagedModelError("Its vectors do not match its users and items.")

    def _require_memory(self, width: int) -> None:
        size = 4 * width * sum(self.seen_.shape) + 40 * self.seen_.nnz
        memory.require(size, f"Learning {width} numbers a user and an item", "lower `factors`")

    def _random_vectors(self, starts: Ints, width: int) -> Floats:
        """Where a fit starts from: small vectors for the rows that have entries."""
        vectors = np.random.default_rng(self.seed).random((len(starts) - 1, width), np.float32)
        vectors -= 0.5
        vectors[np.diff(starts) == 0] = 0
        return vectors

    def _values(self, stranger: Floats, users: Any, items: Any) -> Floats:
        """`predict`, where unknown users have the taste `stranger`."""
        if len(users) != len(items):
            raise FitError("Users and items need one entry for each pair.")
        users, items = np.array(users, np.int64), np.array(items, np.int64)
        pair_values(*self._pairing, stranger, users, items, values := np.empty(len(users)))
        return values

    def _readout(self) -> Readout:
        """How a product becomes what `predict` gives."""
        return 0.0, 1.0, 0.0, -np.inf, np.inf

    def _taste_of(self, user: int) -> Floats:
        # A copy is writable like a folded-in taste, so one compiled kernel serves both.
        taste: Floats = self.user_vectors_[user].copy()
        return taste

    def _affinities(self, users: Ints) -> Floats:
        products: Floats = self.user_vectors_[users] @ self.item_vectors_.T
        return products

    def _rank(self, taste: Floats, n: int, allowed: Array) -> Ranked:
        return self._scan.best(taste, n, allowed)

    def _similar(self, item: int, n: int, allowed: Array) -> Ranked:
        scan = self._cosines
        if not scan.gain[item]:
            return NOTHING
        taste = np.zeros(scan.vectors.shape[1], np.float32)
        taste[self._character] = scan.vectors[item, self._character] * scan.gain[item]
        items, cosines = scan.best(taste, n, allowed)
        return Ranked(items, cosines.clip(-1, 1))

    @property
    def _character(self) -> slice:
        """The coordinates that say what kind of item it is."""
        return slice(None)

    @cached_property
    def _no_taste(self) -> Floats:
        return read_only(self._taste(NO_HISTORY))

    @cached_property
    def _pairing(self) -> tuple[Floats, Floats, Readout]:
        return read_only(self.user_vectors_), read_only(self.item_vectors_), self._readout()

    @cached_property
    def _scan(self) -> Scan:
        return Scan.of(self.item_vectors_, self._terms)

    @cached_property
    def _cosines(self) -> Scan:
        lengths = _lengths(self.item_vectors_[:, self._character])
        gain = np.zeros(self.item_count, np.float32)
        np.divide(1, lengths, out=gain[: len(lengths)], where=lengths > 1e-12)
        prior = np.where(gain > 0, np.float32(0), np.float32(-np.inf))
        return Scan.of(self.item_vectors_, Terms(gain, prior))


def _lengths(vectors: Floats) -> Floats:
    lengths: Floats = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return lengths
