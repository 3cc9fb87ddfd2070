"""Drift, the prediction log and outcomes, through HTTP."""

from contextlib import closing

import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from sqlalchemy import select

from fitserve import Client
from service.monitoring.recorder import Recorder
from service.serving.cache import ModelCache
from service.store.schema import outbox
from service.tables.cells import RowCells
from tests.servers import eventually, fitserve, unique
from tests.service.test_feedback import store_of


def trips(count, seed, month=1):
    random = np.random.default_rng(seed)
    miles, load = random.lognormal(3, 0.5, count), random.normal(size=count)
    late = np.log(miles) - 3 + 0.3 * load + random.normal(0, 0.4, count) > 0
    days = [f"2024-{month:02}-{day:02}" for day in random.integers(1, 29, count)]
    depots = random.choice(["north", "south", "west"], count)
    columns = {"miles": miles, "load": load, "depot": depots, "day": days}
    return pl.DataFrame(columns | {"late": np.where(late, "yes", "no")})


def trained(server):
    table = trips(1500, 0)
    return server.train_on(table, target="late", algorithm="logistic_regression")["name"]


def get(server, name, what, **query):
    return server.checked(server.get(f"/models/{name}/{what}", params=query), 200)


def send(server, name, ids, labels):
    body = {"model": name, "ids": ids, "rows": [{"late": label} for label in labels]}
    return server.checked(server.post("/feedback", json=body), 200)


def test_later_dates_are_no_drift_but_a_new_unit_and_a_new_category_are(server):
    name = trained(server)
    server.predict(name, trips(500, 1, month=9).to_dicts())
    assert get(server, name, "monitor")["drifted"] == []
    changed = trips(500, 2).with_columns(pl.col("miles") * 1609, depot=pl.lit("east"))
    job = server.job("/predict/batch", model=name, dataset=server.upload(changed)["ref"])
    assert job["status"] == "succeeded", job
    report = get(server, name, "monitor")
    assert (report["rows"], report["drifted"]) == (1000, ["miles", "depot"])
    assert report["inputs"]["miles"]["change"] == "higher"
    assert report["inputs"]["depot"]["unseen"] == 0.5
    assert "Drifted: miles, depot." in server.get(f"/models/{name}/report/monitor").text
    assert sum(window["rows"] for window in report["windows"]) == 1000


def test_a_large_batch_is_counted_whole_and_judged_on_rows_from_all_of_it(server):
    name, table = trained(server), trips(60_000, 1)
    is_last_quarter = pl.int_range(pl.len()) >= 45_000
    table = table.with_columns(
        depot=pl.when(is_last_quarter).then(pl.lit("east")).otherwise("depot")
    )
    job = server.job("/predict/batch", model=name, dataset=server.upload(table)["ref"])
    assert job["status"] == "succeeded", job
    report = get(server, name, "monitor")
    assert (report["rows"], report["drifted"]) == (60_000, ["depot"])
    assert report["inputs"]["depot"]["unseen"] == pytest.approx(0.25, abs=0.001)
    # Beside other traffic, the batch weighs as much as all of its rows.
    server.predict(name, trips(2000, 2).with_columns(depot=pl.lit("east")).to_dicts())
    unseen = get(server, name, "monitor")["inputs"]["depot"]["unseen"]
    assert unseen == pytest.approx(17_000 / 62_000, abs=0.001)


def test_outcomes_give_the_metrics_of_scikit_learn_and_feed_the_next_training(server):
    name, table, ids = trained(server), trips(600, 3), list(range(600))
    answer = server.predict(name, table.drop("late").to_dicts(), ids=ids)
    send(server, name, ids, ["no"] * 600)
    truth, scores = table["late"].to_list(), np.array(answer["probabilities"])[:, 1]
    joined = send(server, name, [*ids, "absent"], [*truth, "no"])
    assert (joined["accepted"], joined["unknown"]) == (600, ["absent"])
    report = get(server, name, "monitor")
    real = report["performance"]
    assert real["rows"] == 600
    assert real["accuracy"] == pytest.approx(metrics.accuracy_score(truth, answer["predictions"]))
    balanced = metrics.balanced_accuracy_score(truth, answer["predictions"])
    assert real["balanced_accuracy"] == pytest.approx(balanced)
    assert real["log_loss"] == pytest.approx(metrics.log_loss(truth, scores))
    assert real["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, scores), abs=1e-3)
    assert report["estimated"]["accuracy"] == pytest.approx(real["accuracy"], abs=0.08)
    assert server.job(f"/models/{name}/retrain")["result"]["feedback_rows"] == 600


def test_a_corrected_outcome_leaves_no_trace_in_the_error(server):
    table = trips(300, 4).select("miles", "load")
    name = server.train_on(table, target="miles", algorithm="linear_regression")["name"]
    predicted = server.predict(name, [{"load": 0}, {"load": 1}], ids=["a", "b"])["predictions"]
    for first in (1e15, predicted[0] + 2):
        body = {
            "model": name,
            "ids": ["a", "b"],
            "rows": [{"miles": first}, {"miles": predicted[1] - 2}],
        }
        server.checked(server.post("/feedback", json=body), 200)
    assert get(server, name, "monitor")["performance"]["rmse"] == pytest.approx(2)


def test_logged_rows_are_merged_paged_erased_and_deleted_with_their_name(start_server):
    server = start_server(monitor_flush_seconds=0.05)
    name, rows, secret = trained(server), trips(20, 5).drop("late").to_dicts(), unique()
    for id, row in zip([secret, *range(19)], rows, strict=True):
        server.predict(name, [row], ids=[id])
        assert get(server, name, "predictions", id=id)["items"][0]["inputs"] == row
    batch = server.upload(trips(5, 6).with_columns(trip=pl.Series(list("vwxyz"))))["ref"]
    assert (
        server.job("/predict/batch", model=name, dataset=batch, id="trip")["status"] == "succeeded"
    )
    assert send(server, name, [secret, "x"], ["yes", "no"])["accepted"] == 2
    assert get(server, name, "predictions", id=secret)["items"][0]["outcome"] == {"late": "yes"}
    eventually(
        lambda: f'fitserve_performance{{metric="rows",model="{name}"' in server.get("/metrics").text
    )
    erased = server.delete(f"/models/{name}/predictions", params={"id": secret})
    assert server.checked(erased, 200) == {"deleted": 1}
    first = get(server, name, "predictions", limit=3)
    rest = get(server, name, "predictions", cursor=first["next"])
    assert [row["id"] for row in first["items"] + rest["items"]] == [*"zyxwv", *range(18, -1, -1)]
    assert get(server, name, "monitor")["performance"]["rows"] == 1
    files = list(server.home.glob("blobs/*/predictions/*"))
    assert files
    assert all(secret not in pl.read_parquet(file)["id"] for file in files)
    assert server.delete(f"/models/{name}", params={"all": True}).status_code == 204
    assert not list(server.home.glob("blobs/*/predictions/*"))


def test_the_client_and_the_command_line_follow_an_id(server):
    name, url = trained(server), str(server.base_url)
    with Client(url) as client:
        client.predict(name, trips(2, 7).drop("late"), ids=["a", "b"])
        assert client.feedback(name, [{"late": "no"}], ids=["b"])["unknown"] == []
        assert next(client.predictions(name, "b"))["outcome"] == {"late": "no"}
    shown = fitserve("monitor", name, url=url).stdout
    assert "answered 2 rows" in shown
    assert "performance: rows 1," in shown


@pytest.mark.slow
def test_drift_and_a_drop_in_performance_are_each_announced_once(start_server):
    server = start_server(monitor_flush_seconds=0.05)
    name = trained(server)
    for turn in (1, 2, 3):
        table, ids = trips(200, turn), [f"{turn}-{row}" for row in range(200)]
        rows = table.drop("late").with_columns(pl.col("miles") * 1609).to_dicts()
        server.predict(name, rows, ids=ids)
        send(server, name, ids, table["late"].to_list())
        eventually(
            lambda rows=200 * turn: server.metric("fitserve_performance", metric="rows") == rows
        )
    with closing(store_of(server)) as store, store.database.read() as connection:
        events = connection.execute(select(outbox.c.type, outbox.c.data)).all()
    alarms = sorted((kind, data["model"]) for kind, data in events if kind.startswith(("dr", "pe")))
    assert alarms == [("drift.detected", f"{name}:1"), ("performance.dropped", f"{name}:1")]
    assert dict(events)["drift.detected"]["changes"] == {"miles": "higher"}


def test_a_long_table_that_is_sent_in_order_is_not_taken_for_drift(server):
    name = trained(server)
    table = trips(2000, 5).drop("late").sort("miles")
    with closing(store_of(server)) as store, closing(ModelCache(store)) as cache:
        store.changes.refresh()
        served, recorder = cache.load(name), Recorder(store)
        for part in table.iter_slices(100):
            cells = RowCells(part.to_dicts() * 10)
            answer = served.model.predict(cells)
            for _ in range(20):
                recorder.observe(served, cells.count, cells, answer)
        recorder.flush()
    report = get(server, name, "monitor")
    assert (report["rows"], report["drifted"]) == (400_000, [])


def test_a_flood_of_single_rows_is_sampled_for_drift_but_counted_exactly(server):
    name = trained(server)
    rows = trips(1000, 5).drop("late").with_columns(pl.col("miles") * 1609).to_dicts()
    with closing(store_of(server)) as store, closing(ModelCache(store)) as cache:
        store.changes.refresh()
        served, recorder = cache.load(name), Recorder(store)
        for row in rows * 6:
            cells = RowCells([row])
            recorder.observe(served, 1, cells, served.model.predict(cells))
        recorder.flush()
        recorder.flush()
    report = get(server, name, "monitor")
    assert (report["rows"], report["drifted"]) == (6000, ["miles"])
