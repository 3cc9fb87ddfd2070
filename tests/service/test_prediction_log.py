"""Logged rows obey keys, erasure, backup and retention."""

import time
from contextlib import closing

import polars as pl
import pytest

from service.monitoring.report import report
from service.settings import Settings
from service.store import outcomes, transfer
from service.store.monitoring import DAY_SECONDS
from service.store.prediction_log import SCHEMA, LogChangedError, PredictionLog, expire
from service.store.store import Store
from tests.servers import eventually, unique
from tests.service.shop import open_shop
from tests.service.test_feedback import store_of
from tests.service.test_monitoring import get, send, trained, trips


def logged_ids(server, name):
    return sorted(row["id"] for row in get(server, name, "predictions")["items"])


def answered(moment, *ids, user=None, shadow=False):
    """Rows as a process holds them before it writes them."""
    row = {"id_is_number": False, "time": moment, "version": 1, "shadow": shadow, "user": user}
    return pl.DataFrame([row | {"id": id, "inputs": b"{}", "answer": b"{}"} for id in ids], SCHEMA)


def test_a_key_reaches_only_its_own_models_log_and_only_with_its_scope(keyed, key_with):
    own, other = trained(keyed), trained(keyed)
    for name in (own, other):
        keyed.predict(name, trips(1, 1).to_dicts(), ids=["a"])

    def statuses(name, headers):
        body = {"model": name, "ids": ["a"], "rows": [{"late": "no"}]}
        answers = [
            keyed.get(f"/models/{name}/monitor", headers=headers),
            keyed.get(f"/models/{name}/predictions", headers=headers),
            keyed.post("/feedback", json=body, headers=headers),
            keyed.delete(f"/models/{name}/predictions?id=a", headers=headers),
        ]
        return [answer.status_code for answer in answers]

    full = key_with("predict", "feedback", "write", models=[own])
    assert statuses(other, full) == [403] * 4
    assert statuses(own, key_with("predict", models=[own])) == [200, 403, 403, 403]
    assert statuses(own, key_with("feedback", models=[own])) == [200, 403, 200, 403]
    assert statuses(own, full) == [200] * 4
    assert (logged_ids(keyed, own), logged_ids(keyed, other)) == ([], ["a"])


def test_a_key_sees_nothing_of_a_dataset_that_it_may_not_read(keyed, key_with):
    name, training = unique(), keyed.upload(trips(300, 0))["name"]
    keyed.train(training, name=name, target="late", algorithm="logistic_regression")
    batch = keyed.upload(trips(2, 1).drop("late").with_columns(trip=pl.Series(["x", "y"])))["name"]
    keyed.predict(name, trips(1, 2).to_dicts(), ids=["a"])
    job = keyed.job("/predict/batch", model=name, dataset=batch, id="trip")
    assert job["status"] == "succeeded", job
    key = key_with("write", "feedback", models=[name])

    def seen():
        listed = keyed.get(f"/models/{name}/predictions?limit=1", headers=key).json()["items"]
        found = keyed.get(f"/models/{name}/predictions?id=x", headers=key).json()["items"]
        body = {"model": name, "ids": ["x"], "rows": [{"late": "no"}]}
        joined = keyed.post("/feedback", json=body, headers=key).json()
        monitor = keyed.get(f"/models/{name}/monitor", headers=key)
        assert not any(cell in monitor.text for cell in ("north", "south", "west", "2024-01"))
        is_ranked = monitor.json()["inputs"]["miles"]["importance"] is not None
        return listed[0]["id"], len(found), joined["unknown"], is_ranked

    assert seen() == ("a", 0, ["x"], False)
    for dataset in (training, batch):
        assert keyed.put(f"/datasets/{dataset}/owners/{name}").is_success
    assert seen() == ("y", 1, [], True)


def test_a_closed_datasets_rows_stay_closed_once_they_are_feedback(keyed, key_with):
    name = trained(keyed)
    batch = keyed.upload(trips(2, 1).drop("late").with_columns(trip=pl.Series(["x", "y"])))["name"]
    answers = keyed.job("/predict/batch", model=name, dataset=batch, id="trip")["result"]["dataset"]
    assert keyed.get(f"/datasets/{answers}").json()["columns"][0]["name"] == "trip"
    key = key_with("write", models=[name])
    assert keyed.get(f"/models/{name}/feedback", headers=key).status_code == 200
    send(keyed, name, ["x"], ["no"])
    assert keyed.job(f"/models/{name}/retrain")["result"]["feedback_rows"] == 1

    def statuses():
        paths = f"/models/{name}/feedback", f"/datasets/{name}-feedback/rows"
        return [keyed.get(path, headers=key).status_code for path in paths]

    assert statuses() == [403, 403]
    assert keyed.put(f"/datasets/{batch}/owners/{name}").is_success
    assert statuses() == [200, 200]


def test_erasing_a_user_erases_their_rows_and_those_still_on_their_way(server):
    name, before = open_shop(server)["name"], time.time()
    pairs = [{"user_id": user, "item_id": "jazz-0"} for user in (1, 2, 9999)]
    server.predict(name, pairs, ids=["one", "two", "stranger"])
    for user in (1, 9999):
        server.checked(server.delete(f"/models/{name}/users/{user}"), 200)
    assert logged_ids(server, name) == ["two"]
    with closing(store_of(server)) as store:
        log = PredictionLog(store, name)
        log.append(pl.concat([answered(before, f"late-{n}", user=n) for n in "12"]), 1)
        log.append(answered(time.time(), "shadow", user="1", shadow=True), 1)
    server.predict(name, pairs[:1], ids=["again"])
    assert logged_ids(server, name) == ["again", "late-2", "two"]


def test_rows_that_were_written_but_not_published_cannot_outlive_an_erasure(server):
    name, secret = trained(server), unique("secret")
    with closing(store_of(server)) as store:
        log = PredictionLog(store, name)
        new = log.apply_erasures(log.write_files(answered(time.time(), secret, "kept")))
        log.erase([secret])
        with pytest.raises(LogChangedError), store.database.write() as connection:
            log.publish(connection, new, 1)
        new = log.apply_erasures(new.segments)
        with store.database.write() as connection:
            assert log.publish(connection, new, 1)
    assert logged_ids(server, name) == ["kept"]
    files = list(server.home.glob("blobs/*/predictions/*"))
    assert files
    assert all(secret not in pl.read_parquet(file)["id"] for file in files)


def test_the_log_outlasts_a_sweep_and_a_restore_and_then_expires(start_server, tmp_path):
    server = start_server()
    name, now = trained(server), time.time()
    server.predict(name, trips(3, 1).to_dicts(), ids=["a", "b", "c"])
    send(server, name, ["a"], ["yes"])
    server.stop()

    def held(store):
        with store.database.read() as connection:
            truths = outcomes.truths(connection, name, ["a", "b"])
        rows = [(row.id, row.inputs) for row in PredictionLog(store, name).page(None, 9, None)]
        seen = report(store, name, now - DAY_SECONDS, now + DAY_SECONDS, DAY_SECONDS)
        return rows, truths, seen.rows, seen.performance, seen.inputs

    with closing(store_of(server)) as store:
        before = held(store)
        assert (len(before[0]), before[1:3]) == (3, ({"a": {"late": "yes"}}, 3))
        store.blobs.sweep(0)
        assert transfer.backup(store.settings, tmp_path / "backup.tar").faults == []
    elsewhere = Settings(home=tmp_path / "restored", database_url=None)
    transfer.restore(tmp_path / "backup.tar", elsewhere)
    with closing(Store(elsewhere)) as store:
        store.blobs.sweep(0)
        assert held(store) == before

        log = PredictionLog(store, name)
        for days in (89, 91):
            log.append(answered(now - days * DAY_SECONDS, str(days)), 1)
        assert [row.id for row in log.find(["89", "91"])] == ["89"]
        files = len(list(elsewhere.home.glob("blobs/*/predictions/*")))
        expire(store)
        assert len(list(elsewhere.home.glob("blobs/*/predictions/*"))) == files - 1
        store.monitoring.expire(days=1)
        assert held(store)[2] == 3
        store.monitoring.expire(days=0)
        assert held(store)[2] == 0


@pytest.mark.slow
def test_a_full_buffer_drops_and_counts_rows_and_fails_no_prediction(start_server):
    # A buffer this small takes one request between two flushes.
    server = start_server(monitor_buffer_mb=1e-6, monitor_flush_seconds=0.2)
    name, rows, sent = trained(server), trips(1, 1).to_dicts(), 0

    def dropped(buffer):
        return server.metric("fitserve_unrecorded_rows_total", model=name, buffer=buffer)

    def overflow():
        nonlocal sent
        for _ in range(20):
            assert server.predict(name, rows, ids=[sent := sent + 1])["predictions"]
        return dropped("log") and dropped("summaries")

    def logged():
        with closing(store_of(server)) as store:
            return len(PredictionLog(store, name).page(None, sent, None))

    eventually(overflow)
    eventually(lambda: get(server, name, "monitor")["rows"] + dropped("summaries") == sent)
    eventually(lambda: logged() + dropped("log") == sent)
