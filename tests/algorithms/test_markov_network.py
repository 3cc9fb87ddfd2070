from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from algorithms.errors import FitError, ParameterError
from algorithms.graphical.markov_network import MarkovNetwork
from algorithms.stored import flatten, restore
from tests.shared_data import public_file

TEXTBOOK = [[1, 2], [1, 3], [2, 4], [3, 5], [2, 5, 6]]
CHAIN = [[1, 2], [3, 2], [3, 4], [5, 3], [5, 6]]


def random_network(rng, cliques, low=0.05, **params):
    """The network, and its unnormalised joint table with an axis for each variable in its order."""
    sizes = {name: int(rng.integers(2, 4)) for clique in cliques for name in clique}
    tables = [rng.uniform(low, 2, [sizes[name] for name in clique]).clip(0) for clique in cliques]
    factors = [{"variables": c, "table": t.tolist()} for c, t in zip(cliques, tables, strict=True)]
    operands = [part for pair in zip(tables, cliques, strict=True) for part in pair]
    return MarkovNetwork(factors=factors, **params), np.einsum(*operands, list(sizes))


def given(joint, row):
    kept = np.zeros_like(joint)
    where = tuple(slice(None) if value < 0 else value for value in row)
    kept[where] = joint[where]
    return kept


def margin(joint, *axes):
    return np.einsum(joint, range(joint.ndim), axes) / joint.sum()


def marginals(joint):
    return np.concatenate([margin(joint, axis) for axis in range(joint.ndim)])


def frequencies(rows, shape):
    return np.bincount(np.ravel_multi_index(rows.T, shape), minlength=np.prod(shape)).reshape(
        shape
    ) / len(rows)


def joint_of(network):
    rows = np.array(list(np.ndindex(*network.sizes_)))
    return np.exp(network.infer(rows).log_probabilities).reshape(network.sizes_)


def draw(rng, joint, count):
    cells = rng.choice(joint.size, count, p=joint.ravel() / joint.sum())
    return np.column_stack(np.unravel_index(cells, joint.shape))


@pytest.mark.parametrize("seed", range(25))
def test_exact_answers_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    random = [rng.choice(8, rng.integers(1, 4), replace=False).tolist() for _ in range(8)]
    network, joint = random_network(rng, random if seed else TEXTBOOK, low=-0.1 if seed else 0.1)
    if not joint.any():
        with pytest.raises(FitError, match="no combination"):
            network.fit()
        return
    network = restore(*flatten(network.fit()))
    rows = np.where(rng.random((6, joint.ndim)) < 0.3, rng.integers(2, size=(6, joint.ndim)), -1)

    posterior, completed = network.infer(rows), network.predict(rows)

    assert network.log_partition_ == pytest.approx(np.log(joint.sum()))
    for at, row in enumerate(rows):
        rest = given(joint, row)
        assert np.exp(posterior.log_probabilities[at]) == pytest.approx(rest.sum() / joint.sum())
        if rest.any():
            assert_allclose(posterior.marginals[at], marginals(rest), atol=1e-12)
            assert rest[tuple(completed[at])] == pytest.approx(rest.max())


def test_maximal_cliques_are_found_from_their_edges():
    edges = [list(pair) for clique in TEXTBOOK for pair in combinations(clique, 2)]

    cliques = random_network(np.random.default_rng(0), edges)[0].fit().maximal_cliques()

    assert cliques == [list(map(str, clique)) for clique in sorted(TEXTBOOK)]


def read_uai(name):
    """The factors, the evidence as a row, log10 Z and the marginals."""

    def numbers(ending, skip):
        return iter(map(float, public_file(f"uai/{name}.uai{ending}").read_text().split()[skip:]))

    def counted(tokens):
        return [next(tokens) for _ in range(int(next(tokens)))]

    tokens = numbers("", 1)
    sizes = np.array(counted(tokens), int)
    scopes = [list(map(int, counted(tokens))) for _ in range(int(next(tokens)))]
    factors = [{"variables": [at], "table": [1] * size} for at, size in enumerate(sizes)]
    for scope in scopes:
        table = np.reshape(counted(tokens), sizes[scope])
        factors.append({"variables": scope, "table": table.tolist()})
    row, evidence = np.full(len(sizes), -1), np.array(list(numbers(".evid", 1)), int)
    row[evidence[::2]] = evidence[1::2]
    tokens = numbers(".MAR", 2)
    return factors, row, next(numbers(".PR", 1)), np.concatenate([counted(tokens) for _ in sizes])


@pytest.mark.parametrize(
    "name", ["CSP_12", "Grids_12", "Promedus_24", "Promedus_26", "Segmentation_11"]
)
def test_competition_networks_give_their_published_answers(name):
    factors, row, log10_partition, published = read_uai(name)

    network = MarkovNetwork(factors=factors).fit()
    posterior = network.infer([row])

    assert network.exact
    log_partition = network.log_partition_ + posterior.log_probabilities[0]
    assert log_partition / np.log(10) == pytest.approx(log10_partition, rel=5e-6)
    assert_allclose(posterior.marginals[0], published, atol=2e-6)


@pytest.mark.parametrize(("cliques", "error"), [(CHAIN, 1e-6), (TEXTBOOK, 0.02)])
def test_past_the_limit_belief_propagation_is_exact_on_a_tree_and_near_on_a_loop(cliques, error):
    network, joint = random_network(np.random.default_rng(1), cliques, max_entries=10)
    row = [-1, -1, -1, 1, -1, -1]

    posterior, rest = network.fit().infer([row]), given(joint, row)

    assert network.summary()["approximate"]
    assert posterior.converged
    assert network.log_partition_ == pytest.approx(np.log(joint.sum()), abs=error)
    assert_allclose(posterior.marginals[0], marginals(rest), atol=error)
    assert rest[tuple(network.predict([row])[0])] == pytest.approx(rest.max())


def test_a_grid_too_wide_for_a_junction_tree_is_still_answered():
    cells = np.arange(900).reshape(30, 30)
    pairs = [
        pair
        for grid in (cells, cells.T)
        for pair in zip(grid[1:].flat, grid[:-1].flat, strict=True)
    ]
    factors = [{"variables": [int(a), int(b)], "table": [[1.2, 1], [1, 1.2]]} for a, b in pairs]

    network = MarkovNetwork(factors=factors).fit()

    assert not network.exact
    assert (network.predict([[1] + [-1] * 899])[0, :2] == 1).all()
    assert network.log_partition_ == pytest.approx(900 * np.log(2) + len(pairs) * np.log(1.1))


@pytest.mark.parametrize(("method", "count"), [("auto", 10_000), ("loopy", 1500)])
def test_samples_follow_the_joint_distribution(method, count):
    network, joint = random_network(np.random.default_rng(2), TEXTBOOK, method=method)

    samples = network.fit().sample(count, seed=0)

    seen = frequencies(samples, joint.shape)
    for pair in combinations(range(6), 2):
        assert_allclose(margin(seen, *pair), margin(joint, *pair), atol=2 / np.sqrt(count))
    assert_array_equal(network.sample(5, seed=0), samples[:5])


def test_maximum_likelihood_matches_the_marginals_of_each_clique_and_no_more():
    rng = np.random.default_rng(3)
    rows = draw(rng, rng.random((2, 3, 2, 2)) ** 3, 2000)
    loop, seen = [[0, 1], [1, 2], [2, 3], [0, 3]], frequencies(rows, (2, 3, 2, 2))

    learned = joint_of(MarkovNetwork(cliques=loop, smoothing=0, tolerance=1e-12).fit(rows))

    for clique in loop:
        assert_allclose(margin(learned, *clique), margin(seen, *clique), atol=1e-7)
    odds = learned[0, :, 0] * learned[1, :, 1] / (learned[0, :, 1] * learned[1, :, 0])
    assert_allclose(odds, 1)


def test_chow_liu_finds_the_tree_and_leaves_a_noise_column_alone():
    rng = np.random.default_rng(4)
    rows = rng.integers(3, size=(3000, 6))
    for child, parent in [(3, 0), (1, 3), (4, 3), (2, 4)]:
        rows[:, child] = np.where(rng.random(3000) < 0.6, rows[:, parent], rows[:, child])
    rows[:, :5] = rows[:1000, :5].repeat(3, axis=0)
    rows[:, 5] = np.tile([0, 1, 2], 1000)

    network = MarkovNetwork().fit(rows, list("abcdef"))

    assert network.maximal_cliques() == [["a", "d"], ["b", "d"], ["c", "e"], ["d", "e"], ["f"]]
    assert network.log_partition_ == pytest.approx(0, abs=1e-9)


def test_a_refit_keeps_the_tree_and_fits_it_as_the_first_fit_did():
    rng = np.random.default_rng(4)
    rows, others = rng.integers(3, size=(2, 600, 3))
    rows[:400, 1], others[:, 2] = rows[:400, 0], others[:, 0]
    network = MarkovNetwork().fit(rows, list("abc"))
    assert network.maximal_cliques() == [["a", "b"], ["c"]]

    refit = network.clone_for_refit()

    assert_array_equal(refit.fit(rows, list("abc")).potentials_, network.potentials_)
    assert refit.fit(np.r_[rows, others], list("abc")).maximal_cliques() == [["a", "b"], ["c"]]


def test_cells_that_are_missing_for_a_visible_reason_do_not_bias_what_is_learned():
    rng, joint = np.random.default_rng(5), np.array([[0.45, 0.05], [0.1, 0.4]])
    rows = draw(rng, joint, 20_000)
    rows[(rows[:, 0] == 1) & (rng.random(20_000) < 0.7), 1] = -1

    network = MarkovNetwork(tolerance=1e-7).fit(rows)

    assert_allclose(joint_of(network), joint, atol=0.01)
    assert (np.diff(network.cost_curve_) < 1e-6).all()


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ([], "at least one"),
        ([{"variables": ["a", "b"], "table": [1, 2]}], "nested one level"),
        ([{"variables": ["a"], "table": [1, -2]}], "no negative"),
        ([{"variables": ["a"], "table": [1, "x"]}], "must be numbers"),
        ([{"variables": ["a"], "table": [1, 2]}, {"variables": ["a"], "table": [1]}], "earlier"),
    ],
)
def test_a_mistake_in_the_factors_is_named(factors, message):
    with pytest.raises(ParameterError, match=message):
        MarkovNetwork.build({"factors": factors})
