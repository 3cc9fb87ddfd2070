from itertools import product

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from algorithms import parallel
from algorithms.errors import FitError
from algorithms.knowledge.facts import Facts
from algorithms.knowledge.graph import KnowledgeGraph
from algorithms.knowledge.patterns import match
from algorithms.knowledge.ranking import filtered_ranks
from algorithms.knowledge.training import Trainer
from algorithms.stored import flatten, restore
from tests.shared_data import public_file


def random_triples(rng, count, entities, relations):
    return rng.integers([entities, relations, entities], size=(count, 3))


def textbook_scores(method, heads, relations, tails):
    if method == "transe":
        return -((heads + relations - tails) ** 2).sum(axis=-1) / 2
    return (as_complex(heads) * as_complex(relations) * as_complex(tails).conj()).real.sum(axis=-1)


def as_complex(vectors):
    real, imaginary = np.split(vectors, 2, axis=-1)
    return real + 1j * imaginary


@pytest.mark.parametrize("method", ["complex", "transe"])
def test_gradients_equal_finite_differences_of_the_textbook_loss(method):
    rng = np.random.default_rng(0)
    triples = random_triples(rng, 7, 5, 2)
    trainer = Trainer(
        Facts.of(triples, 5, 2),
        is_complex=method == "complex",
        width=4,
        negatives=5,
        penalty=0.3,
        rate=0.1,
        seed=0,
    )
    theta = rng.standard_normal((9, 4), np.float32)
    trainer.entities, trainer.relations = theta[:5], theta[5:]
    heads, relations, tails = triples.T + np.array([[0], [5], [0]])

    def cost(theta):
        scores = textbook_scores(method, theta[heads, None], theta[relations, None], theta[:5])
        penalty = (np.abs(as_complex(theta[[heads, relations, tails]])) ** 3).sum()
        return (logsumexp(scores, axis=1) - scores[range(7), tails]).sum() + 0.3 * penalty

    gradients = trainer.gradients(trainer.sample(np.arange(5)), triples)
    gradient = np.zeros((9, 4))
    for rows, part in zip((heads, relations, tails, range(5)), gradients[1:], strict=True):
        np.add.at(gradient, rows, part)
    nudges = 1e-6 * np.eye(36).reshape(36, 9, 4)
    numerical = [(cost(theta + nudge) - cost(theta - nudge)) / 2e-6 for nudge in nudges]
    assert_allclose(gradient.ravel(), numerical, atol=1e-4)


@pytest.mark.parametrize("method", ["complex", "transe"])
def test_scores_and_rankings_follow_the_formula_and_mark_known_facts(method):
    triples = random_triples(np.random.default_rng(1), 60, 12, 3)
    graph = restore(*flatten(KnowledgeGraph(method=method, factors=4, iterations=5).fit(triples)))
    E, R, facts = graph.entities_, graph.relations_, set(map(tuple, triples.tolist()))

    ranking = graph.complete([[2, 1, -1], [-1, 1, 2]], n=99)

    for row, relation in enumerate([1, 4]):
        expected = textbook_scores(method, E[2], R[relation], E)
        assert_array_equal(ranking.entities[row], np.argsort(-expected))
        assert_allclose(ranking.scores[row], np.sort(expected)[::-1], atol=1e-5)
    tails, heads = ranking.entities.tolist()
    assert ranking.known.tolist() == [
        [(2, 1, t) in facts for t in tails],
        [(h, 1, 2) in facts for h in heads],
    ]
    assert_allclose(
        graph.predict([[2, 1, tails[0]], [2, 1, 12]]), [ranking.scores[0, 0], np.nan], atol=1e-5
    )


def test_ranks_skip_other_true_answers_and_share_ties():
    known = Facts.of(np.array([[0, 0, 1], [0, 0, 2]]), 5, 1)

    def score(heads, relations):
        return np.tile(np.float32([1, 9, 5, 5, 7]), (len(heads), 1))

    assert filtered_ranks(score, np.array([[0, 0, 2]]), known).tolist() == [2.5, 5]


def groups(rng, entities=300, size=10):
    """Most pairs of a group are linked, and no others."""
    pairs = [(a, 0, b) for a, b in product(range(entities), repeat=2) if a // size == b // size]
    return rng.permutation(pairs)


@pytest.mark.parametrize("method", ["complex", "transe"])
def test_a_sample_of_entities_is_enough_to_learn_from(method):
    triples = groups(np.random.default_rng(2))

    graph = KnowledgeGraph(method=method, factors=16, negatives=32, iterations=8).fit(triples[200:])

    assert graph.evaluate(triples[:200])["mrr"] > 0.95
    assert sorted(graph.similar(15, 9)[0]) == [10, 11, 12, 13, 14, 16, 17, 18, 19]


def test_the_vectors_are_the_same_on_any_number_of_threads():
    triples, fits = random_triples(np.random.default_rng(3), 12_000, 200, 5), []
    for threads in (1, 3):
        with parallel.using(threads=threads):
            fits.append(KnowledgeGraph(factors=4, negatives=16, iterations=1).fit(triples))

    assert_array_equal(fits[0].entities_, fits[1].entities_)


def test_a_refit_to_the_chosen_pass_gives_the_vectors_that_validation_kept():
    triples = random_triples(np.random.default_rng(4), 220, 20, 2)

    graph = KnowledgeGraph(factors=4).fit(triples[120:], triples[:120])

    assert graph.iterations_ < 100
    assert_array_equal(graph.clone_for_refit().fit(triples[120:]).entities_, graph.entities_)


def test_a_refit_on_more_facts_keeps_the_penalty():
    triples = random_triples(np.random.default_rng(4), 600, 20, 2)
    graph = KnowledgeGraph(factors=2, iterations=1).fit(triples[:200])

    assert graph.clone_for_refit().l3 == pytest.approx(20 / len(graph.facts_) / 2)


def test_a_fit_that_runs_to_its_limit_but_keeps_an_earlier_pass_says_so(monkeypatch):
    monkeypatch.setattr("algorithms.knowledge.graph._PATIENCE", 100)
    triples = random_triples(np.random.default_rng(4), 220, 20, 2)

    graph = KnowledgeGraph(factors=4).fit(triples[120:], triples[:120])

    assert graph.iterations_ < 100
    assert graph.stopped_ == "reached the iteration limit, but an earlier pass was better"


def test_defaults_reach_a_filtered_mrr_of_ninety_percent_on_umls():
    frame = pl.read_csv(public_file("kg_umls.csv.gz"))
    ends = np.unique(frame["head", "tail"].to_numpy(), return_inverse=True)[1]
    relations = np.unique(frame["relation"], return_inverse=True)[1]
    triples, side = np.insert(ends, 1, relations, axis=1), frame["split"].to_numpy()

    graph = KnowledgeGraph().fit(triples[side == "train"], triples[side == "valid"])

    assert graph.evaluate(triples[side == "test"], graph.facts_.joined(triples))["mrr"] > 0.90


@pytest.mark.parametrize("seed", range(40))
def test_patterns_match_what_trying_every_assignment_finds(seed):
    rng = np.random.default_rng(seed)
    triples = random_triples(rng, 25, 5, 3)
    facts = set(map(tuple, triples.tolist()))
    ends, kinds = ["x", "y", "z", "x", "y", 0, 1], ["r", "s", 0, 1, 2]
    patterns = [
        (ends[rng.integers(7)], kinds[rng.integers(5)], ends[rng.integers(7)])
        for _ in range(1 + seed % 3)
    ]
    names = sorted({term for pattern in patterns for term in pattern if isinstance(term, str)})
    expected = [
        values
        for values in product(range(5), repeat=len(names))
        if (bound := dict(zip(names, values, strict=True))) is not None
        and all(tuple(bound.get(term, term) for term in pattern) in facts for pattern in patterns)
    ]

    bindings, count = match(Facts.of(triples, 5, 3), patterns)

    assert sorted(tuple(bindings[name][at] for name in names) for at in range(count)) == expected


def test_a_join_past_the_bound_is_refused_but_a_selective_pattern_goes_first():
    facts = Facts.of(groups(np.random.default_rng(5)), 300, 1)

    with pytest.raises(FitError, match="more than 10,000,000 steps"):
        match(facts, [("a", 0, "b"), ("c", 0, "d"), ("e", 0, "f")])
    assert match(facts, [("a", 0, "b"), ("b", 0, "c"), ("c", 0, 7)], max_work=10_000)[1] == 1000
