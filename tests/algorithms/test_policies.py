import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from algorithms.errors import FitError
from algorithms.reinforcement.bandit import ContextualBandit
from algorithms.reinforcement.policy import Log
from algorithms.reinforcement.q_learning import QLearning
from algorithms.stored import flatten, restore

MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]
CELLS = [(row, column) for row in range(3) for column in range(4) if (row, column) != (1, 1)]
EXITS = {CELLS.index((0, 3)): 1.0, CELLS.index((1, 3)): -1.0}
OPEN = [state for state in range(len(CELLS)) if state not in EXITS]


def grid_world():
    """Every move from every open cell ten times: twice it slips, once to each side."""
    steps = []
    for state in OPEN:
        for action in range(4):
            for turn in [0] * 8 + [1, -1]:
                cell = tuple(np.add(CELLS[state], MOVES[(action + turn) % 4]))
                following = CELLS.index(cell) if cell in CELLS else state
                steps.append((state, action, EXITS.get(following, -0.04), following))
    return Log(*map(np.array, zip(*steps, strict=True)))


def value_iteration(log, discount):
    values = np.zeros(len(CELLS))
    for _ in range(1000):
        q = (log.rewards + discount * values[log.next_states]).reshape(-1, 4, 10).mean(axis=2)
        values[OPEN] = q.max(axis=1)
    return q


@pytest.mark.parametrize(("discount", "rate"), [(0.95, 1), (0.5, 0.3), (1, 1)])
def test_q_learning_finds_the_values_and_policy_of_value_iteration(discount, rate):
    log = grid_world()
    expected = value_iteration(log, discount)

    policy = restore(*flatten(QLearning(discount=discount, learning_rate=rate).fit(log)))

    assert policy.stopped_ == "converged"
    assert_allclose(policy.decide(np.array(OPEN, float)[:, None]).values, expected, atol=1e-7)
    assert policy.predict(OPEN) == expected.argmax(axis=1).tolist()
    assert policy.evaluate(log)["value"] == pytest.approx(expected.max(axis=1).mean())
    assert policy.logged_value(log) < policy.evaluate(log)["value"]


def test_an_untried_action_is_not_chosen_and_an_unseen_state_gets_the_best_on_average():
    log = Log([0, 0, 1, 1], ["a", "a", "a", "b"], [-5, -5, -3, -1], [0, 0, 1, 1], [True] * 4)

    decisions = QLearning().fit(log).decide(np.array([[0.0], [9.0]]))

    assert decisions.choices.tolist() == [0, 1]
    assert_allclose(decisions.values, [[-5, np.nan], [-4, -1]])
    assert decisions.unseen == 1


def test_fitted_q_walks_past_a_small_reward_to_a_large_one():
    rng = np.random.default_rng(0)
    positions, steps = rng.random(1500), rng.choice([-0.1, 0.1], 1500)
    reached = positions + steps
    rewards = 0.2 * (reached < 0) + 1.0 * (reached > 1)
    log = Log(positions, np.where(steps > 0, "right", "left"), rewards, reached, rewards > 0)

    policy = QLearning(discount=0.9, iterations=15, trees=4).fit(log)

    starts = np.arange(0.05, 1, 0.1)
    assert policy.clone_for_refit().method == "fitted"
    assert policy.predict(starts) == ["right"] * 10
    assert_allclose(
        policy.decide(starts[:, None]).values[:, 1], 0.9 ** np.arange(9, -1, -1), atol=0.03
    )


COEFFICIENTS = np.array([[1.0, 0.0], [-1.0, 0.5], [0.0, -1.0]])


def play(rng, contexts, actions):
    rewards = np.vecdot(contexts, COEFFICIENTS[actions]) + 0.5 * rng.standard_normal(len(contexts))
    return Log(contexts, list(actions), rewards)


def random_log(rng, count):
    return play(rng, rng.standard_normal((count, 2)), rng.integers(3, size=count).tolist())


def test_each_action_has_the_values_of_ridge_regression_whether_learned_at_once_or_online():
    log = random_log(np.random.default_rng(1), 300).checked()
    first = log.take(np.arange(200))
    bandit = restore(*flatten(ContextualBandit(l2=3).fit(first)))
    bandit.predict(log.states)

    bandit.partial_fit_rows(log.take(np.arange(200, 300)))

    design = np.insert((log.states - first.states.mean(0)) / first.states.std(0), 0, 1, axis=1)
    for action, mean in enumerate([log.rewards.mean()] * 3):
        rows = log.actions == action
        ridge = Ridge(3, fit_intercept=False).fit(design[rows], log.rewards[rows] - mean)
        assert_allclose(bandit.decide(log.states).values[:, action], ridge.predict(design) + mean)


@pytest.mark.parametrize("method", ["thompson", "linucb"])
def test_regret_flattens(method):
    rng = np.random.default_rng(2)
    bandit = ContextualBandit(method=method).fit(play(rng, rng.standard_normal((3, 2)), [0, 1, 2]))
    regrets = []
    for turn in range(100):
        contexts = rng.standard_normal((10, 2))
        actions, means = bandit.predict(contexts, seed=turn), contexts @ COEFFICIENTS.T
        regrets.append((means.max(axis=1) - means[range(10), actions]).mean())
        bandit.partial_fit_rows(play(rng, contexts, actions))

    assert np.mean(regrets[50:]) < min(0.03, np.mean(regrets[:10]) / 4)


def test_a_propensity_is_how_often_the_action_is_taken_and_a_seed_fixes_the_draw():
    bandit = ContextualBandit().fit(random_log(np.random.default_rng(3), 12))
    same = np.zeros((20_000, 2))

    decisions = bandit.decide(same, seed=1)

    shares = np.bincount(decisions.choices) / 20_000
    assert shares.max() < 0.9
    assert_allclose(decisions.propensities, shares[decisions.choices], atol=0.015)
    assert bandit.predict(same[:99], seed=1) == bandit.predict(same[:99], seed=1)
    assert bandit.predict(same[:999]) != bandit.predict(same[:999])


@pytest.mark.parametrize("recorded", [True, False])
def test_off_policy_value_is_the_true_one_although_the_log_and_the_model_are_both_biased(recorded):
    rng = np.random.default_rng(4)
    x = rng.standard_normal(20_000)
    second = 1 / (1 + np.exp(-x))
    actions = (rng.random(20_000) < second).astype(int)
    propensities = np.where(actions, second, 1 - second) if recorded else None
    log = Log(x, actions, np.where(actions, np.abs(x), 0.5), propensities=propensities)
    bandit = ContextualBandit().fit(log)

    metrics = bandit.evaluate(log)

    truth = np.where(bandit.predict(x, seed=0), np.abs(x), 0.5).mean()
    assert metrics["value"] == pytest.approx(truth, abs=0.015)
    assert 0 < metrics["standard_error"] < 0.01


def test_one_wild_row_does_not_wreck_the_bandit_and_a_new_action_is_tried():
    rng = np.random.default_rng(5)
    bandit = ContextualBandit().fit(random_log(rng, 3000))
    contexts = rng.standard_normal((500, 2))
    best = (contexts @ COEFFICIENTS.T).argmax(axis=1)

    bandit.partial_fit_rows(Log([[1e15, -1e15]], [1], [1e30]))
    assert np.mean(bandit.predict(contexts, seed=0) == best) > 0.85
    bandit.partial_fit_rows(Log([[0, 0]], [-7], [0.5]))
    assert bandit.actions_ == [-7, 0, 1, 2]
    assert -7 in bandit.predict(contexts, seed=0)


def test_without_a_context_or_any_reward_every_action_is_tried():
    bandit = ContextualBandit().fit(Log(np.empty((2, 0)), ["a", "b"], [0, 0]))

    assert_allclose(bandit.decide(np.empty((5, 0))).propensities, 0.5, atol=0.06)


def test_a_log_that_cannot_be_used_is_refused():
    with pytest.raises(FitError, match="next state"):
        QLearning().fit(Log([0], ["a"], [1]))
    with pytest.raises(FitError, match="reward"):
        ContextualBandit().fit(Log([0], ["a"], [np.nan]))


@pytest.mark.parametrize("policy", [ContextualBandit(), QLearning(method="fitted", iterations=2)])
@pytest.mark.parametrize("width", [1, 3])
def test_a_log_whose_states_have_another_width_is_refused(policy, width):
    def log(width):
        states = np.random.default_rng(0).normal(size=(40, width))
        return Log(states, ["a", "b"] * 20, states[:, 0], states[::-1])

    fitted = policy.clone().fit(log(2))

    with pytest.raises(FitError, match="Each state needs 2"):
        fitted.evaluate(log(width))
    if fitted.online:
        with pytest.raises(FitError, match="Each state needs 2"):
            fitted.partial_fit_rows(log(width))
