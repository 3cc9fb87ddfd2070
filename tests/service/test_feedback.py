from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import polars as pl
import pytest

from service.settings import Settings
from service.store.feedback import FeedbackLog
from service.store.store import Store
from tests.servers import eventually, unique
from tests.service.shop import ask, genres_of, items_of, open_shop, ratings

FOLK = ["folk-2", "folk-5", "folk-8"]


def store_of(server):
    """The server's database and files, opened in the test's own process."""
    return Store(Settings(**{key: value for key, value in server.settings.items() if value}))


def likes(user, items):
    return [{"user_id": user, "item_id": item, "rating": 5} for item in items]


def tell(server, model, rows, **body):
    answer = server.post("/feedback", json={"model": model, "rows": rows, **body})
    return server.checked(answer, 200)


def change(server, name, *rows):
    return server.checked(server.put(f"/models/{name}/items", json={"rows": rows}), 200)


def logged(server, name, **query):
    return server.checked(server.get(f"/models/{name}/feedback", params=query), 200)


def retrain(server, model, **request):
    """The job's result, the new model and the rows that it was trained on."""
    body = {**model["request"], "promote": True, **request}
    job = server.job("/train", **body)
    assert job["status"] == "succeeded", job["error"]
    new = server.get(f"/models/{job['model']}").json()
    content = server.get(f"/datasets/{new['dataset']}/download", params={"format": "parquet"})
    return job["result"], new, pl.read_parquet(content.content)


@pytest.fixture
def shop(server):
    return open_shop(server)


def test_feedback_changes_the_aliases_next_answer_but_never_the_versions(server, shop):
    name, pinned = shop["name"], ask(server, shop["ref"], user=0)
    best = items_of(pinned)[0]
    told = tell(server, name, likes("0", [best]) + likes("newcomer", FOLK))
    assert (told["accepted"], told["feedback"], told["applied"]) == (4, 4, "now")
    assert best not in items_of(ask(server, name, user=0))
    answer = ask(server, name, user="newcomer", n=4)
    assert (answer["source"], answer["feedback"], genres_of(answer)) == ("personal", 4, {"folk"})
    assert answer["recommendations"] == ask(server, name, history=FOLK, n=4)["recommendations"]
    rows = likes("newcomer", ["folk-11", "jazz-9"])
    liked, other = server.predict(name, rows)["predictions"]
    assert liked > other
    assert ask(server, shop["ref"], user=0) == pinned
    assert server.job("/recommend/batch", model=name, n=1)["result"]["users"] == 91


def test_a_range_can_be_listed_and_taken_back(server, shop):
    tell(server, name := shop["name"], likes("kept", FOLK))
    before = ask(server, name, user=0)["recommendations"]
    told = tell(server, name, [[0, item, 5] for item in FOLK], columns=list(ratings()))
    assert ask(server, name, user=0)["recommendations"] != before
    page = logged(server, name, limit=4)
    assert [entry["row"] for entry in page["items"]] == likes("kept", FOLK) + likes(0, FOLK[:1])
    assert [e["position"] for e in logged(server, name, cursor=page["next"])["items"]] == [5, 6]
    assert server.delete(f"/models/{name}/feedback").status_code == 422
    span = {"first": told["first"], "last": told["feedback"]}
    assert server.delete(f"/models/{name}/feedback", params=span).json() == {"deleted": 3}
    assert ask(server, name, user=0)["recommendations"] == before
    assert ask(server, name, user="kept")["source"] == "personal"


def test_one_bad_row_is_named_and_nothing_is_logged(server, shop):
    name, good = shop["name"], likes(1, FOLK[:1])[0]
    for bad, cause in [
        (good | {"rating": "high"}, "row 1, column 'rating'"),
        (good | {"rating": None}, "row 1, column 'rating'"),
        (good | {"user_id": None}, "row 1, column 'user_id'"),
        (good | {"user_id": "a\0b"}, "row 1, column 'user_id'"),
        (good | {"item_id": {}}, "row 1, column 'item_id'"),
        ({"user_id": 1, "rating": 3}, "lacks the column 'item_id'"),
        (7, "Row 1 must be an object"),
    ]:
        answer = server.post("/feedback", json={"model": name, "rows": [good, bad]})
        assert cause in server.checked(answer, 422)["detail"]
    for bad, cause in [
        ({"genre": "jazz"}, "lacks the column 'item_id'"),
        ({"item_id": "a", "availble": False}, "did you mean 'available'"),
        ({"item_id": "a", "gnre": "jazz"}, "did you mean 'genre'"),
        ({"item_id": "a", "year": "old"}, "column 'year'"),
    ]:
        answer = server.put(f"/models/{name}/items", json={"rows": [bad]})
        assert cause in server.checked(answer, 422)["detail"]
    assert logged(server, name)["items"] == []


def test_concurrent_rows_are_numbered_without_gaps_and_a_retry_adds_nothing(server, shop):
    def send(number):
        body = {"model": shop["name"], "rows": likes(number % 8, FOLK)}
        headers = {"idempotency-key": f"{shop['name']} {number % 8}"}
        return server.checked(server.post("/feedback", json=body, headers=headers), 200)

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(send, range(16)))
    assert answers[:8] == answers[8:]
    assert sorted(answer["first"] for answer in answers[:8]) == list(range(1, 25, 3))
    assert len(logged(server, shop["name"])["items"]) == 24


@pytest.mark.parametrize("algorithm", ["implicit_als", "content_based"])
def test_the_catalogue_changes_at_once_and_outlasts_a_training(server, algorithm):
    model = open_shop(server, algorithm)
    name = model["name"]
    gone, moved = items_of(ask(server, name, user=0, n=2))
    change(
        server,
        name,
        {"item_id": gone, "available": False},
        {"item_id": moved, "genre": ["swing", "jazz"]},
        {"item_id": "jazz-new", "genre": "jazz|swing"},
        {"item_id": "rock-new", "genre": "rock"},
    )
    for _ in range(2):
        ranking = items_of(ask(server, name, user=0, n=99))
        assert gone not in ranking + items_of(ask(server, name, "/similar", item=moved, n=99))
        swing = items_of(ask(server, name, user=0, where={"genre": "swing"}))
        assert set(swing) == {moved, "jazz-new"}
        if algorithm == "content_based":
            assert ranking.index("jazz-new") < 12 < ranking.index("rock-new")
        retrain(server, model)
    change(server, name, {"item_id": gone, "available": True})
    tell(server, name, likes(0, ["jazz-new"]))
    assert {gone, "jazz-new"} & set(items_of(ask(server, name, user=0, n=99))) == {gone}


def test_the_next_training_has_the_new_rows_once_and_no_erased_user(server, shop):
    name, old = shop["name"], pl.DataFrame(ratings())
    tell(server, name, likes("newcomer", FOLK) * 2 + [old.row(0, named=True)] + likes(1, FOLK))
    assert server.delete(f"/models/{name}/users/1").json()["deleted"] == 3
    assert ask(server, name, user=1)["source"] == "popular"
    assert "warnings" in server.predict(name, likes(1, FOLK))
    assert all(entry["row"].get("user_id") != 1 for entry in logged(server, name)["items"])

    result, new, rows = retrain(server, shop)
    assert (result["feedback_rows"], result["erased_rows"]) == (3, 18)
    assert rows.height == old.height + 3 - 18
    assert server.get(f"/datasets/{name}").json()["version"] == 1
    assert ask(server, new["ref"], user="newcomer", n=4)["source"] == "personal"
    assert ask(server, new["ref"], user=1)["source"] == "popular"
    assert (
        ask(server, name, user=0)["recommendations"]
        == ask(server, new["ref"], user=0)["recommendations"]
    )
    assert retrain(server, shop, dataset=new["dataset"])[0]["feedback_rows"] == 0

    result, new, _ = retrain(server, shop, feedback=False)
    assert (result["feedback_rows"], result["erased_rows"]) == (0, 18)
    tell(server, name, likes(1, FOLK))
    assert genres_of(ask(server, name, user=1, n=4)) == {"folk"}


@pytest.mark.parametrize("more", [{}, {"action": "view"}, {"rating": 1}], ids=str)
def test_repeated_events_add_up_in_the_next_training_unless_the_dataset_has_them(server, more):
    rows = [{"user": at % 20, "item": at % 7} | more for at in range(100)]
    rows += [rows[0] | {"item": 8, "rating": 9}] * ("rating" in more)
    model = server.train_on(pl.DataFrame(rows), algorithm="item_neighbors")
    events = [{"user": 50, "item": 1} | more] * 3 + [{"user": 50, "item": 2} | more]
    tell(server, model["name"], events)
    assert retrain(server, model)[0]["feedback_rows"] == 4
    server.upload(pl.DataFrame(events[1:]), model["name"], append=True)
    result, _, trained = retrain(server, model, dataset=model["name"])
    assert result["feedback_rows"] == 1
    assert sorted(trained.filter(user=50)["item"]) == [1, 1, 1, 2]


def test_an_event_with_no_time_happens_now_and_items_keep_their_type(server):
    table = "user,item,date\n1,10,2020-01-01\n2,10,2020-01-05\n2,11,2020-02-01\n"
    model = server.train(server.upload(table), algorithm="item_neighbors")
    tell(server, model["name"], [{"user": 1, "item": "12"}])
    word = server.post(
        "/feedback", json={"model": model["name"], "rows": [{"user": 1, "item": "x"}]}
    )
    assert "not a whole number" in server.checked(word, 422)["detail"]
    _, new, rows = retrain(server, model)
    assert (datetime.now(UTC).date() - rows["date"][-1]).days in (0, 1)
    assert items_of(ask(server, new["ref"], user=2)) == [12]


def test_rows_for_any_other_model_wait_for_its_next_training(server):
    sizes = [number * 1.5 for number in range(40)]
    table = {
        "size": sizes,
        "rooms": [number % 7 for number in range(40)],
        "note": ["a", "b"] * 20,
        "split": ["train"] * 30 + ["test"] * 10,
        "price": [3 * size for size in sizes],
    }
    request = {"algorithm": "decision_tree", "target": "price", "ignore": ["note"]}
    model = server.train(server.upload(table), **request)
    rows = [{"SIZE": "100", "rooms": 2.5, "note": "c", "price": 300, "extra": "dropped"}]
    assert tell(server, model["name"], rows)["applied"] == "next_training"
    untold = server.post(
        "/feedback", json={"model": model["name"], "rows": [{"size": 1, "rooms": 1}]}
    )
    assert "'price'" in server.checked(untold, 422)["detail"]
    refused = server.post("/recommend", json={"model": model["name"], "user": 1})
    assert "needs a recommender" in server.checked(refused, 422)["detail"]
    result, _, trained = retrain(server, model)
    assert result["feedback_rows"] == 1
    assert trained.row(-1) == (100, 2.5, "c", "train", 300)


def test_a_deleted_name_takes_its_log_with_it(server, shop):
    name = shop["name"]
    tell(server, name, likes("newcomer", FOLK))
    change(server, name, {"item_id": "jazz-0", "available": False})
    assert server.delete(f"/models/{name}", params={"all": True}).is_success
    assert server.get(f"/models/{name}/feedback").status_code == 404
    assert retrain(server, shop)[0]["feedback_rows"] == 0
    answer = ask(server, name, user="newcomer", n=99)
    assert (answer["source"], len(answer["recommendations"])) == ("popular", 45)


def test_feedback_reaches_another_process_and_survives_a_kill(start_server):
    first, second, user = start_server(), start_server(workers=0), unique()
    name = open_shop(first)["name"]
    assert ask(second, name, user=user)["source"] == "popular"
    tell(first, name, likes(user, FOLK))
    answer = ask(first, name, user=user)
    eventually(lambda: ask(second, name, user=user) == answer)
    best = items_of(answer)[0]
    tell(first, name, likes(user, [best]))
    first.kill()
    eventually(lambda: ask(second, name, user=user)["feedback"] == 4)
    assert best not in items_of(ask(second, name, user=user))


@pytest.mark.slow
def test_while_the_database_is_down_an_answer_says_what_it_lacks(start_server, postgres):
    server = start_server(database_url=postgres.url)
    name = open_shop(server)["name"]
    tell(server, name, likes("known", FOLK) + likes("unasked", FOLK))
    server.delete(f"/models/{name}/users/1")
    known = ask(server, name, user="known")
    postgres.crash()
    assert ask(server, name, user="known") == known
    for user in ("unasked", 1):
        answer = ask(server, name, user=user)
        assert (answer["source"], answer["feedback"]) == ("popular", 0)
    refused = server.post("/feedback", json={"model": name, "rows": likes(2, FOLK)})
    assert refused.status_code == 503


def test_items_that_are_sent_again_and_again_do_not_grow_the_log(server, shop):
    name, items = shop["name"], [f"jazz-{number}" for number in range(0, 45, 3)]
    change(server, name, {"item_id": "jazz-0", "available": False})
    for year in range(2000, 2010):
        last = change(server, name, *({"item_id": item, "year": year} for item in items))
    assert len(logged(server, name)["items"]) == 1 + 2 * len(items)

    def from_year(year):
        return set(items_of(ask(server, name, n=99, where={"year": year})))

    assert from_year(2009) == set(items[1:])
    server.delete(f"/models/{name}/feedback", params={"first": last["first"]})
    assert (from_year(2009), from_year(2008)) == (set(), set(items[1:]))


@pytest.mark.slow
def test_a_process_answers_its_first_recommendation_while_the_database_is_down(
    start_server, postgres
):
    first = start_server(database_url=postgres.url)
    name = open_shop(first)["name"]
    first.delete(f"/models/{name}/users/1")
    expected = ask(first, name, user=0)
    # Its cache is too small for it to load the model, and read the log, before it is asked.
    cold = start_server(workers=0, database_url=postgres.url, model_cache_mb=0.001)
    warm = start_server(workers=0, database_url=postgres.url)
    warm.checked(warm.get(f"/v2/models/{name}/ready"), 200)
    postgres.crash()
    assert ask(warm, name, user=0) == expected
    for server in (warm, cold):
        assert ask(server, name, user=1)["source"] == "popular"


@pytest.mark.slow
def test_on_postgres_feedback_waits_only_for_writes_to_its_own_name(start_server, postgres):
    server = start_server(database_url=postgres.url, database_seconds=2)
    busy, other = open_shop(server)["name"], open_shop(server)["name"]
    with closing(store_of(server)) as store, store.database.exclusive() as connection:
        FeedbackLog(store, busy).has_erasure_after(connection, 0)
        assert tell(server, other, likes(0, FOLK))["feedback"] == 3
        waiting = server.post("/feedback", json={"model": busy, "rows": likes(0, FOLK)})
        assert waiting.status_code == 503
