"""Ranges, boosts, kinds of events, and items that rise from feedback, on the default model."""

import json
from datetime import date

import numpy as np
import polars as pl
import pytest

from tests.servers import fitserve, unique
from tests.service.shop import ALBUMS, ask, genres_of, items_of, open_shop, ratings

WEIGHTS = {"view": 1, "Add to cart": 3, "purchase": 5, "return": -9}


@pytest.fixture(scope="module")
def shop(server):
    released = [date(2020, 1 + number % 12, 15) for number in range(45)]
    items = server.upload(ALBUMS | {"released": released})["ref"]
    dataset = server.upload(ratings(), unique("shop"))
    return server.train(dataset, algorithm="hybrid", items=items)["name"]


def scores_of(answer):
    return {entry["item"]: entry["score"] for entry in answer["recommendations"]}


def tell(server, model, rows):
    return server.checked(server.post("/feedback", json={"model": model, "rows": rows}), 200)


def visits():
    """Users buy in their own genre, and buy and return in the others."""
    table = pl.DataFrame(ratings()).with_row_index("event_id")
    returned = table.filter(rating=1).with_columns(event_type=pl.lit("Return"))
    return pl.concat([table.with_columns(event_type=pl.lit("purchase")), returned]).drop("rating")


@pytest.mark.parametrize(
    ("where", "passes"),
    [
        ({"year": {"gte": 1991, "lt": "1993"}}, lambda n: n % 5 in (1, 2)),
        ({"year": {"gt": 1991.5, "lte": 1994, "not": 1993}}, lambda n: n % 5 in (2, 4)),
        ({"genre": {"not": ["jazz", "live"]}}, lambda n: n % 3 and n >= 6),
        ({"released": {"gte": "2020-11-15"}, "genre": "rock"}, lambda n: n % 12 == 10),
    ],
)
def test_where_takes_ranges_and_negation(server, shop, where, passes):
    found = items_of(ask(server, shop, user=0, n=99, include_seen=True, where=where))
    assert set(found) == {item for n, item in enumerate(ALBUMS["item_id"]) if passes(n)}


@pytest.mark.parametrize(
    ("path", "who"), [("/recommend", {"user": 0}), ("/similar", {"item": "jazz-0"})]
)
def test_boosts_multiply_scores_before_the_best_are_chosen(server, shop, path, who):
    boost = [{"where": {"genre": "rock"}, "by": 40}, {"where": {"year": {"lt": 1993}}, "by": 0.1}]
    expected = {}
    for item, score in scores_of(ask(server, shop, path, n=99, **who)).items():
        number = int(item.partition("-")[2])
        factor = (40 if number % 3 == 1 else 1) * (0.1 if number % 5 < 3 else 1)
        expected[item] = score * factor if score > 0 else score / factor
    for n in (5, 99):
        best = sorted(expected, key=expected.get, reverse=True)[:n]
        found = scores_of(ask(server, shop, path, n=n, boost=boost, **who))
        assert list(found) == best
        assert list(found.values()) == pytest.approx([expected[item] for item in best], rel=1e-4)


def test_the_command_line_takes_ranges_and_boosts(server, shop):
    where, boost = {"year": {"gte": 1993}}, {"where": {"genre": "rock"}, "by": 50}
    options = ["--where", 'year={"gte": 1993}', "--boost", json.dumps(boost), "--json"]
    done = fitserve("recommend", shop, "0", *options, url=server.url)
    assert json.loads(done.stdout) == ask(server, shop, user=0, where=where, boost=[boost])


def test_a_batch_is_boosted_as_a_request_is(server, shop):
    boost = [{"where": {"year": 1994}, "by": 50}]
    written = server.job("/recommend/batch", model=shop, n=3, boost=boost)["result"]["dataset"]
    rows = server.get(f"/datasets/{written}/rows", params={"limit": 999}).json()["items"]
    boosted = items_of(ask(server, shop, user=4, n=3, boost=boost))
    assert [row["item_id"] for row in rows if row["user_id"] == 4] == boosted
    assert boosted != items_of(ask(server, shop, user=4, n=3))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"where": {"year": {"ge": 1991}}}, "gte"),
        ({"where": {"year": {}}}, "gte"),
        ({"where": {"year": {"gte": None}}}, "one number or date"),
        ({"where": {"genre": {"gte": "jazz"}}}, "numbers or dates"),
        ({"boost": [{"where": {"gnre": "jazz"}, "by": 2}]}, "did you mean 'genre'"),
        ({"boost": [{"where": {}, "by": 2}]}, "where"),
        ({"boost": [{"where": {"genre": "jazz"}, "by": 0}]}, "by"),
        ({"history": [{"item": "jazz-0", "event": "view"}]}, "no role `event`"),
    ],
)
def test_a_control_that_could_not_work_is_refused(server, shop, body, cause):
    answer = server.checked(server.post("/recommend", json={"model": shop, **body}), 422)
    assert cause in answer["detail"]


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"half_life": 3}, "needs times"),
        ({"liked_from": 3}, "need a `rating`"),
        ({"event_weights": {"view": 1}}, "a column of kinds"),
    ],
)
def test_a_parameter_that_the_columns_give_no_use_for_is_refused(server, params, cause):
    body = {"dataset": server.upload("user,item\n1,2\n")["ref"], "algorithm": "ease"}
    answer = server.checked(server.post("/train", json=body | {"params": params}), 422)
    assert cause in answer["detail"]


@pytest.mark.parametrize("params", [{}, {"event_weights": WEIGHTS}], ids=["usual", "given"])
def test_a_return_cancels_a_purchase_in_training_feedback_and_history(server, params):
    name = server.train(server.upload(visits()), task="recommendation", params=params)["name"]
    assert genres_of(ask(server, name, user=1, n=4)) == {"rock"}
    events = [(item, "purchase") for item in ("jazz-0", "jazz-3", "jazz-6", "folk-2", "folk-5")]
    events += [(item, "return") for item in ("jazz-0", "jazz-3", "jazz-6")]
    visitor = ask(server, name, history=[{"item": i, "event": kind} for i, kind in events], n=4)
    assert genres_of(visitor) == {"folk"}
    tell(server, name, [{"user_id": 500, "item_id": i, "event_type": kind} for i, kind in events])
    assert genres_of(ask(server, name, user=500, n=4)) == {"folk"}
    retrained = server.job(f"/models/{name}/retrain", promote=True)
    assert genres_of(ask(server, retrained["model"], user=500, n=4)) == {"folk"}


def test_a_kind_of_event_that_the_given_weights_lack_is_refused(server):
    dataset = server.upload(visits())
    body = {"dataset": dataset["ref"], "algorithm": "ease"}
    job = server.post("/train?wait=60", json=body | {"params": {"event_weights": {"purchase": 1}}})
    assert "'Return' is not among the `event_weights`" in job.text
    name = server.train(dataset, algorithm="ease", params={"event_weights": WEIGHTS})["name"]
    rows = [{"user_id": 1, "item_id": "jazz-0", "event_type": "purchse"}]
    answer = server.checked(server.post("/feedback", json={"model": name, "rows": rows}), 422)
    assert "'purchse'" in answer["detail"]


def test_new_events_may_have_the_usual_kinds_and_those_of_the_dataset_but_no_other(server):
    wished = visits().head(30).with_columns(event_type=pl.lit("Wish list"))
    name = server.train(server.upload(pl.concat([visits(), wished])), algorithm="ease")["name"]
    for kind, status in [("wishlist", 200), ("refund", 200), (None, 200), ("purchse", 422)]:
        rows = [{"user_id": 1, "item_id": "jazz-0", "event_type": kind}]
        told = server.post("/feedback", json={"model": name, "rows": rows})
        history = [{"item": "jazz-0", "event": kind}]
        asked = server.post("/recommend", json={"model": name, "history": history})
        assert (told.status_code, asked.status_code) == (status, status)
    assert "'purchse'" in told.json()["detail"]
    assert "'purchase'" in told.json()["detail"]


def test_asking_how_a_recommender_learns_does_not_advise_training_it_online(server, shop):
    detail = server.checked(server.get(f"/models/{shop}/learning"), 422)["detail"]
    assert "uses feedback at once" in detail
    assert "online" not in detail


def test_a_new_item_rises_with_its_likes_and_falls_when_they_are_erased_or_taken_back(server):
    model = open_shop(server, "hybrid")
    name, before = model["name"], ask(server, model["ref"], user=0, n=99)

    def like(users, rating=5):
        rows = [{"user_id": int(user), "item_id": "hit", "rating": rating} for user in users]
        tell(server, name, rows)

    def place(**who):
        items = items_of(ask(server, name, n=99, **who))
        return items.index("hit") if "hit" in items else None

    like([1000] * 200)
    like(range(2000, 2200), rating=1)
    assert place() is None
    like([1001, 1002])
    assert place() == 45
    server.checked(server.delete(f"/models/{name}/users/1001"), 200)
    assert place() is None
    like(np.arange(3000, 3300))
    assert place() == 0
    assert place(user=0) < 10
    assert place(user=3000) is None
    assert ask(server, model["ref"], user=0, n=99) == before
    server.checked(server.delete(f"/models/{name}/feedback?first=1&last=9999"), 200)
    assert scores_of(ask(server, name, user=0, n=99)) == scores_of(before)
