"""`auto` for a target: an average whose every choice is stated, so that it can be made again."""

import numpy as np
import polars as pl
import pytest

from tests.frames import normal, numbers
from tests.servers import unique


def mixed(count, seed=0):
    """The log-odds are a plane, which suits a linear model, plus a step, which suits trees."""
    X = normal(count, 7, seed)
    odds = X[:, :5].sum(axis=1) + 4 * (np.abs(X[:, 5]) > 0.7) - 2
    return numbers(X, y=odds > np.random.default_rng(seed + 1).logistic(size=count))


@pytest.fixture(scope="module")
def model(server):
    return server.train_on(mixed(900), target="y", threshold={"recall": 0.95})


def test_the_leaderboard_shows_the_members_and_their_average_beats_them_all(model):
    first, *others = model["summary"]["leaderboard"]
    assert model["algorithm"] == first["algorithm"] == "averaging"
    weights = [entry["weight"] for entry in others if "weight" in entry]
    assert sorted(weights) == sorted(model["params"]["weights"])
    assert model["metrics"]["validation"]["log_loss"] == first["score"]
    importances = model["summary"]["importances"]
    assert max(importances, key=importances.get) == "x5"
    assert min(importances, key=importances.get) == "x6"


def test_it_meets_its_threshold_explains_itself_and_is_never_certain(server, model):
    fresh = mixed(500, seed=5)
    rows = fresh.drop("y").to_dicts()
    flagged = np.array(server.predict(model, rows)["predictions"])
    # About 90 positive rows chose the threshold, and 250 measure it: the standard error is 0.03.
    assert flagged[fresh["y"].to_numpy()].mean() == pytest.approx(0.95, abs=0.09)
    assert model["summary"]["threshold"] < 0.4

    answer = server.predict(model, [rows[0], dict.fromkeys(rows[0], 1e9)], explain=True)
    probabilities = np.array(answer["probabilities"])
    totals = np.add(answer["base"], [sum(row.values()) for row in answer["contributions"]])
    assert totals == pytest.approx(probabilities[:, 1], abs=1e-5)
    assert 0 < probabilities.min() < probabilities.max() < 1


def test_its_request_trains_the_same_model_with_no_portfolio(server, model):
    again = server.job("/train", **model["request"] | {"name": unique()})["model"]
    rows = mixed(20, seed=5).drop("y").to_dicts()
    first, second = (server.predict(one, rows) for one in (model["ref"], again))
    assert (first["probabilities"], first["predictions"]) == (
        second["probabilities"],
        second["predictions"],
    )
    assert "leaderboard" not in server.get(f"/models/{again}").json()["summary"]


def test_a_text_is_judged_by_word_pairs_and_spellings_and_explained_by_its_words(server):
    rng, fillers = np.random.default_rng(0), [f"item{number}" for number in range(40)]
    verdicts = {"not good": False, "very good": True, "not dreadful": True, "very dreadful": False}
    verdicts |= {"wonderful": True, "horrible": False}
    phrases = list(verdicts) * 40
    texts = [f"{' '.join(rng.choice(fillers, 4))} was {phrase}" for phrase in phrases]
    table = pl.DataFrame({"review": texts, "y": [verdicts[phrase] for phrase in phrases]})
    model = server.train_on(table, target="y")

    asked = ["it was not good", "it was not dreadful", "item3 was wonderfull", "so horribly", None]
    answer = server.predict(model, [{"review": text} for text in asked], explain=True)

    assert answer["predictions"][:4] == [False, True, True, False]
    praise, blame = (answer["words"][row][0] for row in (2, 3))
    assert (praise["column"], praise["word"], blame["word"]) == ("review", "wonderfull", "horribly")
    assert praise["effect"] > 0 > blame["effect"]
    assert answer["words"][4] == []
