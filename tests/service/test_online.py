import numpy as np
import polars as pl
import pytest

from tests.frames import normal, numbers
from tests.servers import eventually

ORIGIN = [{"x0": 0, "x1": 0}]


def line(count, shift=0, seed=0):
    X = normal(count, 3, seed)
    return numbers(X[:, :2], y=X[:, 0] + shift + X[:, 2] / 10)


def teach(server, name, table, asked=ORIGIN):
    """Send rows, and give the alias's answer once it reflects them."""
    sent = server.checked(
        server.post("/feedback", json={"model": name, "rows": table.to_dicts()}), 200
    )
    assert sent["applied"] == "soon"
    return reflecting(server, name, sent["feedback"], asked)


def reflecting(server, name, position, asked=ORIGIN):
    eventually(lambda: server.predict(name, asked).get("feedback", 0) >= position)
    return server.predict(name, asked)


def test_an_alias_follows_feedback_while_the_exact_version_stays_as_it_was(server):
    model = server.train_on(line(100), algorithm="linear_regression", target="y", online=True)
    name, before = model["name"], server.predict(model["ref"], ORIGIN)
    assert teach(server, name, line(3000, shift=1, seed=1))["predictions"][0] > 0.7
    assert server.predict(model["ref"], ORIGIN) == before
    learning = server.get(f"/models/{name}/learning").json()
    assert (learning["rows"], learning["feedback"]) == (3000, 3000)
    assert 0.1 < learning["metrics"]["rmse"] < 1

    server.delete(f"/models/{name}/feedback", params={"all": True})
    assert reflecting(server, name, 3001)["predictions"] == before["predictions"]


@pytest.mark.parametrize("algorithm", ["logistic_regression", "naive_bayes"])
def test_an_online_classifier_learns_words_that_training_never_saw(server, algorithm):
    def messages(spam_word, seed):
        words = np.random.default_rng(seed).integers(300, size=(400, 6))
        texts = [
            " ".join([*map("w{}".format, row), ("lunch", spam_word)[at % 2]])
            for at, row in enumerate(words)
        ]
        return pl.DataFrame({"text": texts, "label": ["ham", "spam"] * 200})

    model = server.train_on(messages("prize", 0), algorithm=algorithm, target="label", online=True)
    asked = [{"text": "crypto"}]
    before = server.predict(model["ref"], asked)["probabilities"][0][1]
    after = teach(server, model["name"], messages("crypto", 1), asked)["probabilities"][0][1]
    assert after > max(before + 0.1, 0.7)


@pytest.mark.parametrize(
    ("body", "output"),
    [
        ({"algorithm": "linear_regression", "target": "y"}, "predictions"),
        ({"algorithm": "kmeans", "params": {"clusters": 1}}, "distances"),
        ({"algorithm": "gaussian_anomaly"}, "scores"),
    ],
)
def test_one_outlier_does_not_wreck_a_live_model(server, body, output):
    model, asked = server.train_on(line(500), online=True, **body), [{"x0": 1, "x1": 1, "y": 1}]
    wild = pl.DataFrame({"x0": [1e12], "x1": [-1e12], "y": [1e15]})
    before = server.predict(model["ref"], asked)[output]
    assert teach(server, model["name"], wild, asked)[output] == pytest.approx(before, abs=0.3)


def test_a_detector_learns_only_from_normal_rows(server):
    table = numbers(normal(300, 2), bad=[1] * 6 + [0] * 294)
    model = server.train_on(table, algorithm="gaussian_anomaly", target="bad", online=True)
    before = server.predict(model["ref"], ORIGIN)["scores"]
    assert (
        teach(server, model["name"], numbers(normal(300, 2) + 2, bad=[1] * 300))["scores"] == before
    )


def test_a_version_that_is_rolled_back_to_catches_up(server):
    name = server.train_on(line(100), algorithm="linear_regression", target="y", online=True)[
        "name"
    ]
    server.train(dataset=name, algorithm="random_forest", target="y", promote=True)
    rows = line(3000, shift=1, seed=1).to_dicts()
    assert (
        server.post("/feedback", json={"model": name, "rows": rows}).json()["applied"]
        == "next_training"
    )
    server.put(f"/models/{name}/aliases/live", json={"version": 1})
    assert reflecting(server, name, 3000)["predictions"][0] > 0.7


def test_the_rows_worth_labelling_lie_at_the_boundary_and_have_no_label_yet(server):
    X = normal(500, 2)
    labels = [str(x > 0) if at < 100 else None for at, x in enumerate(X[:, 0])]
    model = server.train_on(numbers(X, y=labels), algorithm="logistic_regression", target="y")
    for strategy in ("margin", "uncertainty", "committee"):
        body = {"dataset": model["dataset"], "n": 8, "strategy": strategy}
        rows = server.checked(server.post(f"/models/{model['ref']}/query-labels", json=body), 200)[
            "rows"
        ]
        assert len(set(rows)) == 8
        assert min(rows) >= 100
        assert np.abs(X[rows, 0]).max() < 0.3


@pytest.mark.parametrize("algorithm", ["self_training", "label_spreading"])
def test_unlabelled_rows_are_learned_from(server, algorithm):
    side = np.arange(400) % 2
    X = normal(400, 2) / 3 + 3 * side[:, None]
    table = numbers(X, y=[("a", "b")[s] if at < 20 else None for at, s in enumerate(side)])
    model = server.train_on(table, algorithm=algorithm, target="y")
    assert (model["summary"]["rows"]["test"], model["summary"]["rows"]["served"]) == (4, 400)
    assert server.predict(model["ref"], [*ORIGIN, {"x0": 3, "x1": 3}])["predictions"] == ["a", "b"]


def test_the_next_training_keeps_the_datasets_spellings_and_leaves_an_outlier_out(server):
    table = line(100).with_columns(side=pl.Series(["Left", "Right"] * 50))
    model = server.train_on(table, algorithm="linear_regression", target="y")
    usual = {"x0": 0.5, "x1": 0.0, "y": 0.5, "side": "LEFT"}
    rows = [usual, usual | {"x0": 1e12, "y": -1e15}]
    server.checked(server.post("/feedback", json={"model": model["name"], "rows": rows}), 200)

    again = server.train(model["dataset"], algorithm="linear_regression", target="y")

    assert again["summary"]["coefficients"]["x0"] == pytest.approx(1, abs=0.05)
    assert any("'x0' is over 10,000 times" in warning for warning in again["warnings"])
    trained = server.get(f"/datasets/{again['dataset']}/rows?limit=200").json()["items"]
    assert trained[100:] == [usual | {"side": "Left"}]


def test_a_bandit_takes_an_action_in_another_letter_case_for_the_same(server):
    log = {"action": ["Red", "Blue"] * 20, "reward": [1, 0] * 20}
    model = server.train_on(log, algorithm="contextual_bandit")
    answer = teach(server, model["name"], pl.DataFrame({"action": ["red"], "reward": [1]}), [{}])
    assert answer["actions"] == ["Blue", "Red"]
