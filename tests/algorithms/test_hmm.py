from itertools import product

import numpy as np
import polars as pl
import pytest
from hmmlearn.hmm import CategoricalHMM, GaussianHMM
from numpy.testing import assert_allclose, assert_array_equal

from algorithms import parallel
from algorithms.errors import FitError, ParameterError
from algorithms.graphical.hmm import HiddenMarkovModel
from algorithms.stored import flatten, restore
from tests.shared_data import public_file


def random_parameters(rng, states, symbols, left_to_right=False):
    transitions = rng.dirichlet(np.ones(states), states)
    if left_to_right:
        transitions = np.triu(transitions) / np.triu(transitions).sum(axis=1, keepdims=True)
    return {
        "initial": rng.dirichlet(np.ones(states)).tolist(),
        "transitions": transitions.tolist(),
        "emissions": rng.dirichlet(np.ones(symbols), states).tolist(),
    }


def oracle(parameters, kind=CategoricalHMM, **options):
    model = kind(len(parameters["initial"]), init_params="", tol=-np.inf, **options)
    model.startprob_ = np.array(parameters["initial"])
    model.transmat_ = np.array(parameters["transitions"])
    if kind is CategoricalHMM:
        model.emissionprob_ = np.array(parameters["emissions"])
    return model


def regimes(rng, steps, means, deviation=1.0):
    states = np.cumsum(rng.random(steps) < 0.05) % len(means)
    return np.array(means, float)[states] + deviation * rng.standard_normal(steps), states


@pytest.mark.parametrize("seed", range(6))
def test_every_query_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    states, length = 2 + seed % 4, 4
    parameters = random_parameters(rng, states, 3, left_to_right=seed % 2)
    initial, A, B = map(np.array, parameters.values())
    x = rng.integers(3, size=length)
    paths = np.array(list(product(range(states), repeat=length)))
    joint = (
        initial[paths[:, 0]]
        * A[paths[:, :-1], paths[:, 1:]].prod(axis=1)
        * B[paths, x].prod(axis=1)
    )
    posteriors = np.array([np.bincount(step, joint) for step in paths.T]) / joint.sum()

    model = HiddenMarkovModel(**parameters).fit()

    assert model.score(x) == pytest.approx(np.log(joint.sum()))
    assert_array_equal(model.predict(x), paths[joint.argmax()])
    assert_allclose(model.predict_proba(x), posteriors, atol=1e-12)
    assert_allclose(
        np.exp(model.log_joint(np.tile(x, len(paths)), paths, [length] * len(paths))), joint
    )
    assert model.predict_next(x, [0, length]) == [
        (initial @ B).argmax(),
        (posteriors[-1] @ A @ B).argmax(),
    ]
    with_gap = sum(np.exp(model.score([x[0], symbol, x[2]])) for symbol in range(3))
    assert np.exp(model.score([x[0], None, x[2]])) == pytest.approx(with_gap)


@pytest.mark.parametrize("left_to_right", [False, True])
def test_baum_welch_on_symbols_equals_hmmlearn(left_to_right):
    rng = np.random.default_rng(1)
    start = random_parameters(rng, 6, 7, left_to_right)
    lengths = rng.integers(1, 60, 350)
    x = rng.integers(7, size=(lengths.sum(), 1))
    theirs = oracle(start, n_iter=4, implementation="scaling").fit(x, lengths)

    ours = HiddenMarkovModel(**start, iterations=4, tolerance=0, smoothing=0).fit(x, lengths)

    assert_allclose(ours.chain_.initial, theirs.startprob_, atol=1e-10)
    assert_allclose(ours.chain_.transitions, theirs.transmat_, atol=1e-10)
    assert_allclose(ours.chain_.emissions.probabilities.T, theirs.emissionprob_, atol=1e-10)
    assert ours.score(x, lengths) == pytest.approx(theirs.score(x, lengths))
    assert_allclose(ours.predict_proba(x, lengths), theirs.predict_proba(x, lengths), atol=1e-9)
    # Paths can tie, so it is their probability that must agree.
    best = ours.log_joint(x, ours.predict(x, lengths), lengths).sum()
    assert best == pytest.approx(theirs.decode(x, lengths)[0], rel=1e-12)
    assert ours.stopped_ == "reached the iteration limit"


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_baum_welch_on_measurements_equals_hmmlearn(covariance):
    rng = np.random.default_rng(2)
    start = random_parameters(rng, 3, 1) | {"emissions": None}
    means, lengths = rng.normal(size=(3, 2)), [200, 1, 399]
    x = rng.normal(size=(600, 2)) @ [[1, 0.5], [0, 2]] + regimes(rng, 600, [0, 3])[0][:, None]
    theirs = oracle(start, GaussianHMM, covariance_type=covariance[:4], n_iter=5, covars_prior=0)
    theirs.means_ = means
    theirs.covars_ = np.ones((3, 2)) if covariance == "diagonal" else np.tile(np.eye(2), (3, 1, 1))
    theirs.fit(x, lengths)

    ours = HiddenMarkovModel(
        **start,
        means=means.tolist(),
        variances=[[1, 1]] * 3,
        covariance=covariance,
        iterations=5,
        smoothing=0,
    ).fit(x, lengths)

    assert_allclose(ours.chain_.emissions.means, theirs.means_, atol=1e-8)
    assert_allclose(ours.chain_.emissions.covariances, theirs.covars_, atol=1e-8)
    assert ours.score(x, lengths) == pytest.approx(theirs.score(x, lengths))
    assert_array_equal(ours.predict(x, lengths), theirs.predict(x, lengths))


def test_known_states_are_counted_and_a_state_seen_only_last_still_has_a_row():
    model = HiddenMarkovModel(smoothing=0).fit(list("xyzxxz"), [3, 3], list("aaeabe"))

    assert model.states_ == ["a", "b", "e"]
    assert_allclose(model.chain_.initial, [1, 0, 0])
    assert_allclose(model.chain_.transitions, [[1 / 3] * 3, [0, 0, 1], [1 / 3] * 3])
    assert_allclose(model.chain_.emissions.probabilities[:, 0], [2 / 3, 1 / 3, 0])


def test_defaults_find_how_many_regimes_there_are_and_number_them_by_mean():
    x, states = regimes(np.random.default_rng(3), 1500, [1e9, 1e9 + 5, 1e9 + 1000])

    model = HiddenMarkovModel().fit(x)

    assert model.clone_for_refit().states == 3
    assert np.mean(model.predict(x) == states) > 0.99
    assert_allclose(model.summary()["variances"], 1, rtol=0.25)
    assert (np.diff(model.cost_curve_) < 1e-6).all()


def test_restarts_recover_the_model_that_drew_the_samples():
    truth = HiddenMarkovModel(
        initial=[1, 0],
        transitions=[[0.9, 0.1], [0.3, 0.7]],
        emissions=[[0.7, 0.25, 0.05], [0.05, 0.15, 0.8]],
        symbols=["a", "b", "c"],
    ).fit()
    x, states = truth.sample(300, 40, seed=0)
    counted = HiddenMarkovModel().fit(x, [40] * 300, states)
    found = HiddenMarkovModel(states=2).fit(x, [40] * 300)

    assert_allclose(counted.chain_.transitions, truth.transitions, atol=0.02)
    assert_allclose(counted.chain_.initial, [1, 0], atol=0.001)
    assert_allclose(np.sort(found.chain_.transitions.diagonal()), [0.7, 0.9], atol=0.03)
    assert found.score(x, [40] * 300) > truth.score(x, [40] * 300) - 1


def test_a_million_steps_have_the_likelihood_of_the_closed_form():
    coin = [[0.25, 0.75]] * 2
    model = HiddenMarkovModel(
        initial=[0.5, 0.5], transitions=[[0.9, 0.1], [0.2, 0.8]], emissions=coin
    ).fit()
    x = np.random.default_rng(4).integers(2, size=1_000_000)

    assert model.score(x) == pytest.approx(np.log(np.take(coin[0], x)).sum(), rel=1e-10)
    assert_allclose(model.predict_proba(x)[500_000], [2 / 3, 1 / 3])
    assert not model.predict(x).any()


def test_a_state_that_falls_far_behind_is_not_lost():
    model = HiddenMarkovModel(
        initial=[0.5, 0.5], transitions=[[1, 0], [0, 1]], emissions=[[1, 0], [0.01, 0.99]]
    ).fit()
    x = [0] * 500 + [1]

    assert model.score(x) == pytest.approx(np.log(0.5 * 0.99) + 500 * np.log(0.01))
    assert_allclose(model.predict_proba(x)[0], [0, 1])


@pytest.mark.parametrize("wild", [1e6, 1e30, -1e300])
def test_a_wild_value_spoils_neither_learning_nor_the_steps_around_it(wild):
    x, states = regimes(np.random.default_rng(5), 600, [0, 8])
    clean = HiddenMarkovModel(states=2).fit(x)
    x[300] = wild
    learned = HiddenMarkovModel(states=3).fit(x)

    assert np.isfinite([clean.score(x), learned.score(x)]).all()
    assert_allclose(clean.predict_proba(x).sum(axis=1), 1)
    assert np.mean(clean.predict(x) == states) > 0.99
    assert np.mean(learned.predict(x) - (wild < 0) == states) > 0.99


def test_a_repeated_value_does_not_collapse_a_state():
    durations = pl.read_csv(public_file("geyser.csv"), infer_schema_length=None)["duration"]

    model = HiddenMarkovModel(states=5).fit(durations.to_numpy())

    assert np.min(model.summary()["variances"]) > 1e-3


@pytest.mark.parametrize("x", [[3.5], [2.0] * 5, ["a"], [1.0, np.nan, 2.0], [None, "a", "b"]])
def test_the_smallest_inputs_give_a_finite_model(x):
    assert np.isfinite(HiddenMarkovModel().fit(x).score(x))


def test_the_model_is_the_same_on_any_number_of_threads_and_after_saving():
    x, lengths = np.random.default_rng(6).integers(5, size=20_000), [100] * 200
    scores = []
    for threads in (1, 3):
        with parallel.using(threads=threads):
            model = HiddenMarkovModel(states=3, restarts=1, iterations=3).fit(x, lengths)
        scores += [model.score(x, lengths), restore(*flatten(model)).score(x, lengths)]

    assert len(set(scores)) == 1


def test_tagging_english_reaches_ninety_percent_with_unseen_words_told_by_their_form():
    words = pl.read_csv(public_file("pos_ud_english_ewt.csv.gz"), infer_schema=False)

    def part(name):
        rows = words.filter(pl.col("split") == name)
        lengths = rows["sequence"].rle().struct.field("len")
        return rows["word"].to_list(), lengths.to_numpy(), rows["tag"].to_list()

    model = HiddenMarkovModel().fit(*part("train"))
    x, lengths, tags = part("test")

    assert np.mean(model.predict(x, lengths) == tags) > 0.90
    invented = ["Zorblax", "glimfully", "snorbled", "4711", "florpations"]
    assert model.predict(invented).tolist() == ["PROPN", "ADV", "VERB", "NUM", "NOUN"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": None}, "also needs the parameter 'transitions'"),
        ({"transitions": [[0.5, 0.5], [0.5, 0.6]]}, "Row 1 of `transitions`"),
        ({"emissions": [[1.0], [0.5, 0.5]]}, "equal length"),
        ({"symbols": ["a", "b", "c"]}, r"shape \[2, 3\]"),
        ({"symbols": [1, "1"]}, "twice"),
        ({"states": 3}, "`initial` lists 2"),
    ],
)
def test_a_mistake_in_a_given_model_is_named(change, message):
    with pytest.raises(ParameterError, match=message):
        HiddenMarkovModel.build(random_parameters(np.random.default_rng(0), 2, 2) | change)


def test_lengths_must_cover_the_observations():
    with pytest.raises(FitError, match="add up to the 3"):
        HiddenMarkovModel().fit([1, 2, 3], [2, 2])
