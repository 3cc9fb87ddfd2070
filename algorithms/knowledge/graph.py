"""Knowledge-graph embeddings.

ComplEx scores a triple by Re⟨h, r, t̄⟩ and TransE by −½‖h + r − t‖². Each relation has a second
vector for its reciprocal, so finding a head is finding a tail too. Training minimises the softmax
loss of the true tail, plus the N3 penalty Σ |z|³ on the coordinates of h, r and t.
"""

from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from algorithms import memory
from algorithms.arrays import Array, Floats, Ints
from algorithms.base import Algorithm, Progress, silent
from algorithms.errors import DamagedModelError, FitError
from algorithms.knowledge.facts import Facts
from algorithms.knowledge.ranking import query_chunks, ranking_metrics
from algorithms.knowledge.training import Trainer, query_vectors, score_offsets
from algorithms.numerics.top_k import top_k, top_k_rows
from algorithms.optimize.objective import downsampled
from algorithms.parallel import parallel_map, single_threaded_blas
from algorithms.parameters import param
from algorithms.stored import learned

# The default number of passes shows the model about this many facts in all.
_FACT_BUDGET = 3_000_000
_MAX_VALIDATION_FACTS = 2000
# With fewer validation facts than this, a fit would stop by chance.
_MIN_VALIDATION_FACTS = 100
_VALIDATION_CHECKS = 20
_PATIENCE = 4


class Ranking(NamedTuple):
    """The best entities for each query, in order, with their scores."""

    entities: Ints
    scores: Floats
    known: Array
    """Whether each entity completes a fact that the model was trained on."""


class KnowledgeGraph(Algorithm, tag="knowledge_graph"):
    """Learns a vector for each entity and relation from (head, relation, tail) facts, to rank
    the facts that are missing and to find similar entities.

    Triples are rows of three codes from 0; entities and relations are numbered apart.
    """

    flexibility: ClassVar[str | None] = "factors"

    method: Literal["complex", "transe"] = param(
        "complex", "ComplEx can express any kind of relation; TransE treats each as a shift."
    )
    factors: int = param(
        100, "Complex numbers, or pairs of real ones, in a vector.", ge=1, le=2000, search=(25, 100)
    )
    l3: float | None = param(
        None,
        "The weight of the cubic penalty N3. Default: more, the fewer facts an entity has.",
        ge=0,
        le=100,
        search=(0.1, 0.03, 0.01),
    )
    learning_rate: float = param(0.1, "Adagrad's first step.", gt=0, le=10)
    negatives: int = param(
        1024, "How many entities each batch of facts competes with.", ge=2, le=65_536
    )
    iterations: int | None = param(
        None,
        "Passes over the facts. Default: up to 100, fewer for many facts, and only for as long "
        "as the validation facts gain.",
        ge=1,
        le=10_000,
    )

    facts_: Facts = learned()
    entities_: Floats = learned()
    relations_: Floats = learned()
    iterations_: int = learned()
    cost_curve_: list[float] = learned()
    stopped_: str = learned()

    def fit(self, triples: Any, validation: Any = None, *, progress: Progress = silent) -> Self:
        """Learn from facts.

        Args:
            triples: Rows of head, relation and tail codes.
            validation: Held-out rows, which choose when to stop. In them, -1 is an unknown code.
            progress: Called with the share of the fit that is done, and the loss.
        """
        self._begin_fit()
        triples = _as_triples(triples)
        if not len(triples) or triples.min() < 0:
            raise FitError("There must be at least one fact, and no code below 0.")
        entities, relations = int(triples[:, ::2].max()) + 1, int(triples[:, 1].max()) + 1
        size = 24 * self.factors * (entities + 2 * relations) + 200 * len(triples)
        memory.require(size, f"Embedding {entities:,} entities", "lower `factors`")
        self.facts_ = Facts.of(triples, entities, relations)
        held_out = self._known_codes([] if validation is None or self.iterations else validation)
        held_out = held_out[(held_out >= 0).all(axis=1)]
        is_enough = len(held_out) >= _MIN_VALIDATION_FACTS
        with single_threaded_blas:
            self._train(held_out if is_enough else held_out[:0], progress)
        return self

    def predict(self, triples: Any) -> Floats:
        """Score each triple as a ranking of tails would. One with an unknown code gets NaN."""
        heads, relations, tails = (triples := self._known_codes(triples)).T
        queries = query_vectors(self._is_complex, self.entities_[heads], self.relations_[relations])
        tail_vectors = self.entities_[tails]
        scores = np.vecdot(queries, tail_vectors) + score_offsets(self._is_complex, tail_vectors)
        scores += score_offsets(self._is_complex, queries)
        return np.where((triples >= 0).all(axis=1), scores, np.nan)

    def scores(self, heads: Ints, relations: Ints) -> Floats:
        """Score every entity as the tail of each query. A reciprocal relation scores heads."""
        queries = query_vectors(self._is_complex, self.entities_[heads], self.relations_[relations])
        scores: Floats = queries @ self.entities_.T
        if not self._is_complex:
            scores += self._offsets
            scores += score_offsets(False, queries)[:, None]
        return scores

    def complete(self, triples: Any, n: int = 10) -> Ranking:
        """Rank the best `n` entities for the head or the tail, whichever is -1 in each triple."""
        heads, relations, tails = (triples := self._known_codes(triples)).T
        if (relations < 0).any() or ((heads < 0) == (tails < 0)).any():
            raise FitError("Each query needs a known relation, and a known head or tail.")
        ends, relations = np.maximum(heads, tails), relations + (heads < 0) * self.facts_.relations

        def rank(part: slice) -> tuple[Ints, Floats]:
            best = top_k_rows(scores := self.scores(ends[part], relations[part]), n)
            return best, np.take_along_axis(scores, best, axis=1)

        parts = parallel_map(rank, query_chunks(len(triples), self.facts_.entities) or [slice(0)])
        best, scores = map(np.concatenate, zip(*parts, strict=True))
        return Ranking(best, scores, self.facts_.holds(ends[:, None], relations[:, None], best))

    def similar(self, entity: int, n: int = 10) -> tuple[Ints, Floats]:
        """Return the `n` other entities with the highest cosine similarity, and those cosines."""
        cosines = self.entities_ @ (self.entities_[entity] / self._norms[entity]) / self._norms
        cosines[entity] = -np.inf
        best = top_k(cosines, n)
        return best, cosines[best]

    def evaluate(self, triples: Any, known: Facts | None = None) -> dict[str, float | None]:
        """Compute the filtered MRR and hits at k.

        A ranking skips the other true answers in `known`, which by default holds the training facts
        and `triples`.
        """
        triples = self._known_codes(triples)
        return ranking_metrics(self.scores, triples, known or self.facts_.joined(triples))

    def clone_for_refit(self) -> Self:
        return self.clone(iterations=self.iterations_, l3=self._l3)

    def parameter_count(self) -> int:
        return self.entities_.size + self.relations_.size

    def summary(self) -> dict[str, Any]:
        return {
            "entities": self.facts_.entities,
            "relations": self.facts_.relations,
            "facts": len(self.facts_),
            "iterations": self.iterations_,
            "cost_curve": self.cost_curve_,
            "stopped": self.stopped_,
        }

    def verify(self) -> None:
        counts = self.facts_.entities, 2 * self.facts_.relations
        shapes = [self.entities_.shape, self.relations_.shape]
        if shapes != [(count, 2 * self.factors) for count in counts]:
            raise DamagedModelError("Its vectors do not match its entities and relations.")

    def _train(self, validation: Ints, progress: Progress) -> None:
        facts = self.facts_
        trainer = Trainer(
            facts,
            is_complex=self._is_complex,
            width=2 * self.factors,
            negatives=self.negatives,
            penalty=self._l3,
            rate=self.learning_rate,
            seed=self.seed,
        )
        epochs = self.iterations or int(np.clip(_FACT_BUDGET // len(facts), 5, 100))
        known = facts.joined(validation) if len(validation) else facts
        rng = np.random.default_rng(self.seed)
        validation = rng.permutation(validation)[:_MAX_VALIDATION_FACTS]
        self.entities_, self.relations_ = trainer.entities, trainer.relations
        self.iterations_, self.stopped_ = epochs, "reached the iteration limit"
        curve, best_mrr, best_vectors = [], -1.0, None
        interval = max(1, epochs // _VALIDATION_CHECKS)
        for epoch in range(1, epochs + 1):
            curve.append(trainer.epoch())
            progress(epoch / epochs, curve[-1])
            if not len(validation) or (epochs - epoch) % interval:
                continue
            mrr = self.evaluate(validation, known)["mrr"] or 0.0
            self._forget_cached()
            if mrr >= best_mrr:
                best_mrr, self.iterations_ = mrr, epoch
                best_vectors = trainer.entities.copy(), trainer.relations.copy()
            elif epoch - self.iterations_ >= _PATIENCE * interval:
                self.stopped_ = "the validation facts stopped gaining"
                break
        else:
            if self.iterations_ < epochs:
                self.stopped_ = "reached the iteration limit, but an earlier pass was better"
        if best_vectors:
            self.entities_, self.relations_ = best_vectors
        self.cost_curve_ = downsampled(curve)

    def _known_codes(self, triples: Any) -> Ints:
        """Return the triples with -1 in place of each code that training did not have."""
        self._require_fitted()
        triples, facts = _as_triples(triples), self.facts_
        limits = (facts.entities, facts.relations, facts.entities)
        return np.where((triples >= 0) & (triples < limits), triples, -1)

    @property
    def _is_complex(self) -> bool:
        return self.method == "complex"

    @property
    def _l3(self) -> float:
        if self.l3 is not None:
            return self.l3
        return float(np.clip(self.facts_.entities / len(self.facts_) / 2, 0.005, 0.1))

    @cached_property
    def _offsets(self) -> Floats:
        return score_offsets(self._is_complex, self.entities_)

    @cached_property
    def _norms(self) -> Floats:
        norms: Floats = np.maximum(np.linalg.norm(self.entities_, axis=1), 1e-20)
        return norms


def _as_triples(triples: Any) -> Ints:
    array = np.asarray(triples)
    if array.size and (array.shape[1:] != (3,) or array.dtype.kind not in "iu"):
        raise FitError("Each triple needs three whole numbers: head, relation and tail.")
    return array.astype(np.int64).reshape(-1, 3)
