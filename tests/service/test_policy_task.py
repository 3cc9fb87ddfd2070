import numpy as np
import polars as pl
import pytest

from algorithms.base import silent
from service.tables.cells import RowCells
from service.tables.ingest import store_frame
from service.tables.rows.table import Table
from service.tasks import model_file, registry
from service.tasks.base import Candidate, TrainingContext
from service.tasks.request import TrainRequest
from tests.servers import eventually, unique


def corridor():
    """Five rooms. Leaving to the left pays 1, and to the right 10."""
    lines = ["state,action,reward,next_state"]
    for room in list(range(5)) * 20:
        lines.append(f"{room},left,{int(room == 0)},{room - 1 if room else 'out'}")
        lines.append(f"{room},right,{10 * (room == 4)},{room + 1 if room < 4 else 'out'}")
    return "\n".join(lines)


def offers(count, seed=0):
    """Phones like the coupon, and desktops the trial."""
    rng = np.random.default_rng(seed)
    device, action = rng.choice(["phone", "desktop"], count), rng.choice(["coupon", "trial"], count)
    liked = (device == "phone") == (action == "coupon")
    return {
        "device": device,
        "age": rng.integers(18, 70, count),
        "action": action,
        "reward": np.where(rng.random(count) < np.where(liked, 0.7, 0.1), "yes", "no"),
        "propensity": np.full(count, 0.5),
    }


def test_q_values_are_the_discounted_rewards(server):
    model = server.train(
        server.upload(corridor()), algorithm="q_learning", params={"discount": 0.5}
    )

    answer = server.predict(model, [{"state": state} for state in (0, "1", 4, "attic")])

    assert answer["predictions"][:3] == ["left", "right", "right"]
    assert answer["actions"] == ["left", "right"]
    assert np.array(answer["values"][:3]) == pytest.approx(
        np.array([[1, 0.625], [0.5, 1.25], [2.5, 10]])
    )
    assert "not in the log" in answer["warnings"][-1]
    assert "propensities" not in answer
    assert model["metrics"]["test"]["value"] > model["metrics"]["baseline"]["value"]


def test_a_state_of_measurements_is_found_by_its_next_columns(server):
    rng = np.random.default_rng(1)
    level, noise, push = rng.random(600), rng.random(600), rng.choice([-1, 1], 600)
    reached = level + 0.4 * push
    table = {"level": level, "noise": noise, "action": push, "reward": 1.0 * (reached > 1)}
    table |= {"next_level": reached, "nextNoise": noise[::-1], "done": abs(reached - 0.5) > 0.5}

    model = server.train(
        server.upload(table), algorithm="q_learning", params={"iterations": 5, "trees": 4}
    )

    answer = server.predict(model, [{"level": 0.3, "noise": 0.5}, {"level": 0.1, "noise": None}])
    assert model["summary"]["method"] == "fitted"
    assert answer["predictions"] == [1, 1]
    assert [values[1] for values in answer["values"]] == pytest.approx([0.95, 0.95**2], abs=0.04)


def test_auto_takes_a_bandit_where_nothing_follows_and_judges_it_off_policy(server):
    model = server.train(server.upload(offers(3000)))
    rows = [{"device": "phone", "age": 30}, {"device": "desktop", "age": None}] * 200

    answer = server.predict(model, rows, seed=3)

    assert model["algorithm"] == "contextual_bandit"
    assert model["metrics"]["test"]["value"] == pytest.approx(0.7, abs=0.06)
    assert model["metrics"]["baseline"]["value"] == pytest.approx(0.4, abs=0.06)
    usual = np.array(answer["predictions"]) == ["coupon", "trial"] * 200
    assert usual.mean() > 0.97
    assert answer["propensities"] == pytest.approx(np.where(usual, 0.995, 0.005))
    assert server.predict(model, rows, seed=3) == answer


def test_regret_flattens_as_rewards_are_sent_back(server):
    rng, tastes = np.random.default_rng(2), {"a": [1, 0], "b": [-1, 0.5], "c": [0, -1]}
    start = server.upload("x,y,action,reward\n0.5,1.5,a,0\n-1.5,0.5,b,0\n1.5,-0.5,c,0\n")
    name, regrets = server.train(start, algorithm="contextual_bandit")["name"], []

    for turn in range(6):
        contexts = rng.standard_normal((100, 2))
        rows = [{"x": x, "y": y} for x, y in contexts.tolist()]
        actions = server.predict(name, rows, seed=turn)["predictions"]
        means = np.vecdot(contexts, [tastes[action] for action in actions])
        regrets.append(np.mean((contexts @ np.array([*tastes.values()]).T).max(axis=1) - means))
        for row, action, reward in zip(rows, actions, rng.normal(means, 0.5), strict=True):
            row |= {"action": action, "reward": reward}
        sent = server.checked(server.post("/feedback", json={"model": name, "rows": rows}), 200)
        eventually(
            lambda end=sent["feedback"]: (
                server.predict(name, [{"x": 0, "y": 0}]).get("feedback") == end
            )
        )

    assert regrets[0] > 0.5
    assert np.mean(regrets[3:]) < 0.05
    assert server.get(f"/models/{name}/learning").json()["metrics"]["reward"] > 0.5


def test_a_reward_that_no_training_could_read_is_not_logged(server):
    name = server.train(server.upload(offers(20)), algorithm="contextual_bandit")["name"]
    row = {"device": "phone", "age": 30, "action": "coupon"}
    rows = [row | {"reward": "Yes"}, row | {"reward": "maybe"}]

    refusal = server.checked(server.post("/feedback", json={"model": name, "rows": rows}), 422)

    assert "row 1, column 'reward'" in refusal["detail"]
    assert server.get(f"/models/{name}/feedback").json()["items"] == []


def test_a_bandit_needs_no_context(server):
    model = server.train(server.upload("arm,reward\na,0\nb,0\n"), algorithm="contextual_bandit")

    assert set(server.predict(model, [{}] * 50, seed=0)["predictions"]) == {"a", "b"}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"algorithm": "q_learning"}, "the state before and after"),
        ({"algorithm": "contextual_bandit", "target": "device"}, "numbers, or yes and no"),
    ],
)
def test_a_log_that_does_not_suit_is_refused_at_once(server, body, message):
    body = body | {"dataset": server.upload(offers(20))["ref"], "name": unique()}

    assert message in server.checked(server.post("/train", json=body), 422)["detail"]


def test_a_loaded_bandit_learns_from_rows_of_feedback(tmp_path):
    frame = pl.DataFrame(offers(6))
    columns = store_frame(frame, tmp_path / "log.parquet").columns
    request = TrainRequest(dataset="log", algorithm="contextual_bandit", ignore=["age"])
    task = registry.plan(TrainingContext(request, columns, rows=6))
    data = task.prepare(Table(frame, columns))
    model_file.save(
        task.fit(data, Candidate(request.algorithm), data.table, None, silent),
        tmp_path / "model",
    )
    model, feedback = model_file.load(tmp_path / "model"), pl.DataFrame(offers(1000, seed=1))
    unanswered = {"device": "phone", "action": "trial", "reward": None}

    metrics = model.partial_fit_rows(RowCells([*feedback.to_dicts(), unanswered]))

    assert metrics == {"reward": pytest.approx((feedback["reward"] == "yes").mean())}
    values = model.predict(RowCells([{"device": "phone"}, {"device": "desktop"}]))["values"]
    assert values == pytest.approx(np.array([[0.7, 0.1], [0.1, 0.7]]), abs=0.07)
