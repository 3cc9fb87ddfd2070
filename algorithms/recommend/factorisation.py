"""Recommenders whose affinity is the dot product of a user's factors and an item's."""

from functools import cached_property
from typing import Any

import numpy as np

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints
from algorithms.errors import DamagedModelError, FitError
from algorithms.recommend.base import EMPTY_RANKING, Ranked, Recommender
from algorithms.recommend.blend import ScoreTerms
from algorithms.recommend.events import NO_HISTORY, History
from algorithms.recommend.pair_kernels import OutputScale, predict_pairs
from algorithms.recommend.top_k_index import TopKIndex, row_norms
from algorithms.stored import learned, read_only


class Factorisation(Recommender, tag="factorisation"):
    """A recommender whose profile of a user is a float32 vector of factors.

    Ranking is quickest when popular items have the lowest numbers, because the search can then skip
    the blocks at the end.
    """

    user_factors_: Floats = learned()
    item_factors_: Floats = learned()

    def predict(self, users: Any, items: Any) -> Floats:
        return self._predict_pairs(self._unknown_user_factors, users, items)

    def predict_from(self, history: History, items: Ints) -> Floats:
        return self._predict_pairs(
            read_only(self._fold_in(history)), np.full(len(items), -1), items
        )

    def parameter_count(self) -> int:
        return self.user_factors_.size + self.item_factors_.size

    def verify(self) -> None:
        super().verify()
        (users, items), width = self.seen_.shape, self.item_factors_.shape[1]
        # Items that were added after the fit have vectors if their attributes give them one.
        has_items = len(self.item_factors_) in (items, self.item_count)
        if self.user_factors_.shape != (users, width) or not has_items:
            raise DamagedModelError("Its vectors do not match its users and items.")

    def _require_memory(self, width: int) -> None:
        size = 4 * width * sum(self.seen_.shape) + 40 * self.seen_.nnz
        memory.require(size, f"Learning {width} numbers a user and an item", "lower `factors`")

    def _random_factors(self, starts: Ints, width: int) -> Floats:
        """Draw small initial factors for the rows of a CSR matrix. An empty row gets zeros."""
        factors = np.random.default_rng(self.seed).random((len(starts) - 1, width), np.float32)
        factors -= 0.5
        factors[np.diff(starts) == 0] = 0
        return factors

    def _predict_pairs(self, unknown_user: Floats, users: Any, items: Any) -> Floats:
        """Do what `predict` does, giving each unknown user the factors `unknown_user`."""
        if len(users) != len(items):
            raise FitError("Users and items need one entry for each pair.")
        users, items = np.array(users, np.int64), np.array(items, np.int64)
        predict_pairs(
            *self._pair_arguments, unknown_user, users, items, values := np.empty(len(users))
        )
        return values

    def _output_scale(self) -> OutputScale:
        """Return the scale that turns a dot product into a prediction."""
        return 0.0, 1.0, 0.0, -np.inf, np.inf

    def _profile_of(self, user: int) -> Floats:
        # A copy is writable, as folded-in factors are, so one compiled kernel serves both.
        user_factors: Floats = self.user_factors_[user].copy()
        return user_factors

    def _affinities(self, users: Ints) -> Floats:
        products: Floats = self.user_factors_[users] @ self.item_factors_.T
        return products

    def _rank(self, user_factors: Floats, n: int, allowed: Array) -> Ranked:
        return Ranked(*self._ranking_index.search(user_factors, n, allowed))

    def _similar(self, item: int, n: int, allowed: Array) -> Ranked:
        index = self._similarity_index
        if not index.gain[item]:
            return EMPTY_RANKING
        query = np.zeros(index.item_factors.shape[1], np.float32)
        query[self._latent_columns] = (
            index.item_factors[item, self._latent_columns] * index.gain[item]
        )
        items, cosines = index.search(query, n, allowed)
        return Ranked(items, cosines.clip(-1, 1))

    @property
    def _latent_columns(self) -> slice:
        """The columns of the factors that similarity is measured on, which excludes biases."""
        return slice(None)

    @cached_property
    def _unknown_user_factors(self) -> Floats:
        return read_only(self._fold_in(NO_HISTORY))

    @cached_property
    def _pair_arguments(self) -> tuple[Floats, Floats, OutputScale]:
        return read_only(self.user_factors_), read_only(self.item_factors_), self._output_scale()

    @cached_property
    def _ranking_index(self) -> TopKIndex:
        return TopKIndex.of(self.item_factors_, self._terms, self._item_norms)

    @cached_property
    def _item_norms(self) -> Floats:
        return row_norms(self.item_factors_)

    @cached_property
    def _similarity_index(self) -> TopKIndex:
        """An index whose gain is 1 / ‖item factors‖, so that a unit query scores cosines."""
        norms = row_norms(self.item_factors_[:, self._latent_columns])
        gain = np.zeros(self.item_count, np.float32)
        np.divide(1, norms, out=gain[: len(norms)], where=norms > 1e-12)
        prior = np.where(gain > 0, np.float32(0), np.float32(-np.inf))
        return TopKIndex.of(self.item_factors_, ScoreTerms(gain, prior))
