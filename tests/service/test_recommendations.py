from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.preprocessing import OneHotEncoder

from tests.service.shop import ALBUMS, GENRES, ask, genres_of, items_of, open_shop, ratings, seen_by
from tests.shared_data import public_file

ALGORITHMS = ["implicit_als", "item_neighbors", "collaborative_filtering", "content_based"]


@pytest.fixture(scope="module")
def shop(server):
    return open_shop(server)["name"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_beats_popularity_and_serves_each_taste(server, algorithm):
    model = open_shop(server, algorithm)
    test, baseline = model["metrics"]["test"], model["metrics"]["baseline"]
    assert test["ndcg_at_10"] > 1.5 * baseline["ndcg_at_10"]
    assert test["recall_at_10"] > baseline["recall_at_10"]
    assert ("rmse" in test) == (algorithm in ALGORITHMS[2:])
    assert test.get("rmse", 0) < 0.7 * baseline.get("rmse", 1)
    for user in range(3):
        answer = ask(server, model["name"], user=user, n=4)
        assert (answer["model"], answer["source"]) == (model["ref"], "personal")
        assert genres_of(answer) == {GENRES[user]}
        assert not seen_by(user) & set(items_of(answer))
    similar = ask(server, model["name"], "/similar", item="rock-7", n=4)
    assert genres_of(similar) == {"rock"}
    assert "rock-7" not in items_of(similar)
    rows = [{"user_id": 0, "item_id": "jazz-9"}, {"user_id": "0", "item_id": "rock-10"}]
    liked, disliked = server.predict(model["name"], rows)["predictions"]
    assert liked > disliked
    assert "warnings" not in server.checked(server.post("/predict", json=model["example"]), 200)


def test_one_return_among_quantities_does_not_make_small_purchases_dislikes(server):
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(60), 8)
    items = users % 3 + 3 * rng.random((60, 12)).argsort(axis=1)[:, :8].ravel()
    quantities = rng.geometric(0.35, len(users)).clip(1, 12)
    purchases = pl.DataFrame({"user_id": users, "item_id": items, "rating": quantities})
    refund = pl.DataFrame({"user_id": [59], "item_id": [0], "rating": [-1]})

    model = server.train_on(pl.concat([purchases, refund]), algorithm="implicit_als")

    assert (model["summary"]["rating_type"], model["summary"]["liked_from"]) == ("implicit", None)
    for user in range(6):
        items = items_of(ask(server, model["name"], user=user, n=3))
        assert {item % 3 for item in items} == {user % 3}


def test_with_no_algorithm_several_are_raced_on_validation_ndcg(server):
    summary = server.train(server.upload(ratings()), task="recommendation")["summary"]
    assert summary["metric"] == "ndcg_at_10"
    assert {entry["algorithm"] for entry in summary["leaderboard"]} == {"hybrid", *ALGORITHMS[1:3]}


def test_a_number_and_its_spelling_are_one_user_and_a_stranger_gets_what_is_popular(server, shop):
    assert ask(server, shop, user=1) == ask(server, shop, user="1") == ask(server, shop, user=1.0)
    stranger = ask(server, shop, user="nobody", n=45)
    assert stranger["source"] == "popular"
    likes = pl.DataFrame(ratings()).filter(rating=5)["item_id"].to_list()
    counts = [likes.count(item) for item in items_of(stranger)]
    assert counts == sorted(counts, reverse=True)
    answer = server.predict(shop, [{"user_id": "nobody", "item_id": "jazz-0"}])
    assert "'user_id'" in answer["warnings"][0]


@pytest.mark.parametrize("algorithm", ALGORITHMS[:3])
def test_three_items_with_two_seen_leave_one_and_a_lone_zero_is_harmless(server, algorithm):
    table = "user,item,rating\n1,007,5\n1,7,4\n2,007,3\n2,x,5\n3,7,0\n"
    name = server.train(server.upload(table), algorithm=algorithm)["name"]
    assert items_of(ask(server, name, user=1, n=3)) == ["x"]
    answer = ask(server, name, user=3)
    assert sorted(items_of(answer)) == ["007", "x"]
    assert all(isinstance(entry["score"], float) for entry in answer["recommendations"])


def test_filters_narrow_the_ranking_without_reordering_it(server, shop):
    everything = items_of(ask(server, shop, user=0, n=1000, include_seen=True))
    assert sorted(everything) == sorted(ALBUMS["item_id"])
    unseen = [item for item in everything if item not in seen_by(0)]

    def asked(**filters):
        return items_of(ask(server, shop, user=0, n=1000, **filters))

    def numbered(test):
        return [item for item in unseen if test(int(item.partition("-")[2]))]

    assert asked() == unseen
    assert asked(exclude=[unseen[0], "never heard of", 5]) == unseen[1:]
    assert asked(candidates=[*unseen[4:1:-1], "unknown", *seen_by(0)]) == unseen[2:5]
    assert asked(candidates=[]) == asked(where={"genre": "polka"}) == []
    assert asked(where={"genre": "live"}) == numbered(lambda number: number < 6)
    assert asked(where={"genre": " Live"}) == asked(where={"genre": "live"})
    both = {"genre": ["rock", "folk"], "year": "1991"}
    assert asked(where=both) == numbered(lambda number: number % 3 and number % 5 == 1)


def test_a_visitors_history_is_folded_in_and_not_kept(server, shop):
    history = [{"item": "folk-2", "rating": 5}, {"item": "folk-5"}, "folk-8", "unknown"]
    answer = ask(server, shop, user="visitor", history=history, n=4)
    assert (answer["source"], genres_of(answer)) == ("history", {"folk"})
    assert not {"folk-2", "folk-5", "folk-8"} & set(items_of(answer))
    assert ask(server, shop, user="visitor", history=["unknown"])["source"] == "popular"


def test_many_users_and_the_batch_job_give_each_users_own_answer(server, shop):
    users = [*range(30), "nobody"]
    results = ask(server, shop, users=users, n=3)["results"]
    assert [result["user"] for result in results] == users
    for result in (results[4], results[-1]):
        alone = ask(server, shop, user=result["user"], n=3)
        assert [result[key] == alone[key] for key in ("source", "recommendations")] == [True] * 2
    written = server.job("/recommend/batch", model=shop, n=3)["result"]
    rows = server.get(f"/datasets/{written['dataset']}/rows", params={"limit": 999}).json()["items"]
    assert (written["users"], len(rows)) == (90, 270)
    expected = enumerate(items_of(results[4]), 1)
    assert [(row["rank"], row["item_id"]) for row in rows if row["user_id"] == 4] == list(expected)


def test_each_users_latest_events_are_held_out_and_recency_is_used(server):
    """Everyone has the old favourites first, and last an item that only the test rows hold."""
    rng, start, rows = np.random.default_rng(0), date(2024, 1, 1), []
    for user in range(60):
        items = [*rng.permutation(6)[:5], *(10 + rng.permutation(8)[:4]), 99]
        days = [*range(5), *range(200, 205)]
        rows += [(user, int(i), start + timedelta(day)) for i, day in zip(items, days, strict=True)]
    table = pl.DataFrame(rows, ["userId", "productId", "date"], orient="row")
    table = table.sample(fraction=1, shuffle=True, seed=0)
    model = server.train(server.upload(table), algorithm="implicit_als", refit=False)
    assert model["summary"]["rows"] == {"train": 480, "validation": 60, "test": 60, "served": 480}
    assert model["metrics"]["test"]["recall_at_10"] == 0
    assert set(items_of(ask(server, model["name"], n=8))) == set(range(10, 18))


@pytest.mark.parametrize("split", [None, {"folds": 3}, {"time": "at"}, {"column": "side"}])
def test_every_kind_of_split_gives_a_model_that_can_be_evaluated(server, split):
    table = pl.DataFrame(ratings()).sample(fraction=1, shuffle=True, seed=0).with_row_index("at")
    table = table.with_columns(side=pl.Series(["train"] * 1400 + ["test"] * 220))
    dataset = server.upload(table if split == {"column": "side"} else table.drop("side"))
    model = server.train(dataset, algorithm="collaborative_filtering", split=split)
    result = server.job("/evaluate", model=model["ref"], dataset=dataset["ref"])["result"]
    if split:
        assert model["metrics"]["test"]["rmse"] < 0.7 * model["metrics"]["baseline"]["rmse"]
    assert result["rows"] == (220 if split == {"column": "side"} else 0)
    assert not result["rows"] or result["metrics"]["rmse"] < 1


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/recommend", {"user": 1, "where": {"gnre": "jazz"}}, 422, "did you mean 'genre'"),
        ("/recommend", {"user": 1, "where": {"year": "old"}}, 422, "'old' is not a finite"),
        ("/recommend", {"user": 1, "where": {"genre": {"a": 1}}}, 422, "a single value"),
        ("/recommend", {"user": 1, "n": 0}, 422, "n"),
        ("/recommend", {"user": [1]}, 422, "user"),
        ("/recommend", {"user": 1, "users": [2]}, 422, "not both"),
        ("/recommend", {"history": [{"rating": 1}]}, 422, "item"),
        ("/similar", {"item": "polka-1"}, 404, "'polka-1'"),
        ("/predict", {"rows": [{"user_id": [1], "item_id": "a"}]}, 422, "row 0, column 'user_id'"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(server, shop, path, body, status, cause):
    answer = server.checked(server.post(path, json={"model": shop, **body}), status)
    assert cause in answer["detail"]


@pytest.mark.parametrize(
    ("table", "algorithm", "cause"),
    [
        ("user,item\n1,2\n", "collaborative_filtering", "needs ratings"),
        ("user,item\n1,2\n", "content_based", "needs `items`"),
        ("who,item\n1,2\n", "implicit_als", "role 'user'"),
        ("user,item,rating\n1,2,good\n", "implicit_als", "'rating' needs numbers"),
    ],
)
def test_a_training_that_cannot_work_is_refused_at_once(server, table, algorithm, cause):
    body = {"dataset": server.upload(table)["ref"], "algorithm": algorithm}
    assert cause in server.checked(server.post("/train", json=body), 422)["detail"]


def test_an_items_dataset_may_spread_a_list_over_rows_and_say_what_is_available(server):
    items = "id,tag,available\n1,a,Yes\n1,b,Yes\n2,b,No\n3,b,\n4,c,Yes\n"
    events = server.upload("user,item\nann,1\nbob,2\n")
    name = server.train(events, algorithm="content_based", items=server.upload(items)["ref"])[
        "name"
    ]
    assert items_of(ask(server, name, user="ann")) == [3, 4]
    assert items_of(ask(server, name, where={"tag": "b"})) == [1, 3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "gain"), [("msweb_visits", 1.25), ("movietweetings_ratings", 1.1)]
)
def test_the_default_recommender_clearly_beats_popularity_on_public_data(server, name, gain):
    dataset = server.upload(public_file(f"{name}.csv.gz"))
    metrics = server.train(dataset, task="recommendation")["metrics"]
    assert metrics["test"]["ndcg_at_10"] > gain * metrics["baseline"]["ndcg_at_10"]


@pytest.mark.slow
def test_film_ratings_beat_the_best_biases_alone_and_rank_as_well_as_popularity(server):
    table = pl.read_csv(public_file("movietweetings_ratings.csv.gz"))
    is_test = np.random.default_rng(0).random(table.height) < 0.2
    dataset = server.upload(table.with_columns(split=np.where(is_test, "test", "train")))
    model = server.train(dataset, algorithm="collaborative_filtering")
    served = server.job("/evaluate", model=model["ref"], dataset=dataset["ref"])["result"]
    marks = OneHotEncoder().fit_transform(table.select("user_id", "item_id").to_numpy())
    truth = table["rating"].to_numpy()
    for l2 in (1, 2, 3, 5):
        biases = Ridge(l2).fit(marks[~is_test], truth[~is_test]).predict(marks[is_test])
        assert served["metrics"]["rmse"] < root_mean_squared_error(
            truth[is_test], biases.clip(0, 10)
        )
    test, baseline = model["metrics"]["test"], model["metrics"]["baseline"]
    assert test["ndcg_at_10"] > 0.97 * baseline["ndcg_at_10"]
