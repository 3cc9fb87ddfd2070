"""What becomes of the feedback policies, checkpoints and queued jobs of release 0.1.0."""

import json
import shutil
from contextlib import closing

import pytest
from alembic import command
from alembic.config import Config

from service.jobs import payloads
from service.store import migrations
from service.store.database import Database
from tests.release import tables
from tests.servers import Server, eventually


@pytest.fixture(scope="module")
def upgraded(release, recorded, tmp_path_factory):
    shutil.copytree(release / "home", home := tmp_path_factory.mktemp("upgraded") / "home")
    server = Server({"home": home})
    server.headers["authorization"] = f"Bearer {recorded['keys']['admin']}"
    yield server
    server.stop()


def test_a_versions_request_decides_its_policy(upgraded):
    names = "online", "offers", "shop", "learned-unasked", "churn"
    policies = [upgraded.get(f"/models/{name}").json()["feedback_policy"] for name in names]
    assert policies == ["learn_online", "learn_online", "overlay", "keep", "keep"]


def test_a_checkpoint_that_nobody_asked_for_is_served_but_learns_no_more(upgraded):
    rows = tables.orders(5, 30)
    before = upgraded.predict("learned-unasked", rows)
    for name, applied in [("learned-unasked", "next_training"), ("online-linear", "soon")]:
        told = upgraded.post("/feedback", json={"model": name, "rows": rows})
        assert upgraded.checked(told, 200)["applied"] == applied
    eventually(lambda: upgraded.predict("online-linear", rows)["feedback"] == 35, 60)
    assert upgraded.predict("learned-unasked", rows) == before
    assert before["feedback"] == 30

    upgraded.delete("/models/learned-unasked/feedback", params={"first": 30})
    assert upgraded.predict("learned-unasked", rows) == upgraded.predict("learned-unasked:1", rows)


def test_the_releases_changes_to_items_are_compacted_too(upgraded):
    for _ in range(2):
        change = {"rows": [{"item_id": "jazz-2", "available": True}]}
        upgraded.checked(upgraded.put("/models/shop/items", json=change), 200)
    entries = upgraded.get("/models/shop/feedback").json()["items"]
    changes = [entry["row"] for entry in entries if entry["row"].get("item") == "jazz-2"]
    assert [change["available"] for change in changes] == [True, True]


def test_the_payloads_that_the_release_queued_keep_their_meaning():
    options = {"explain": True, "reconstruct": False, "posteriors": False, "next": False}
    batch = {"model": "m:1", "dataset": "d:2", "keep": ["id"], "name": "out"}
    batch = payloads.BatchPayload.read(batch | {"options": options | {"n": 10, "seed": None}})
    evaluation = payloads.EvaluatePayload.read({"model": "m:1", "dataset": "d:2"})
    assert batch.model == evaluation.model == payloads.PinnedModel(ref="m:1", aliased=False)
    assert batch.options.explain

    ranking = {"model": "m:1", "name": "out", "n": 3, "include_seen": False}
    ranking |= dict.fromkeys(["exclude", "candidates", "where"])
    for end, aliased in [(None, False), (0, True), (7, True)]:
        payload = payloads.RecommendPayload.read(ranking | {"feedback_end": end})
        assert payload.model == payloads.PinnedModel(ref="m:1", aliased=aliased)
    assert payloads.LearnPayload.read({"name": "m"}).name == "m"


@pytest.mark.slow
def test_the_migration_fills_in_policies_and_item_keys_on_postgres(postgres):
    card = json.dumps({"learns_online": True, "request": {"online": True}, "dataset": None})
    with closing(Database(postgres.url)) as database:
        with database.write() as connection:
            config = Config(
                attributes={"connection": connection, "version_table": "alembic_version"}
            )
            config.set_main_option("script_location", migrations.__path__[0])
            command.upgrade(config, "0001")
            connection.exec_driver_sql(
                "INSERT INTO models"
                " (name, version, task, target, needs, card, blob, checksum, size, created_at)"
                " VALUES ('m', 1, 'regression', 'null', '[]', %s, 'b', 'c', 1, 0)",
                (card,),
            )
            connection.exec_driver_sql(
                "INSERT INTO feedback (model, position, kind, payload, created_at)"
                " VALUES ('m', 1, 'item', %s, 0)",
                ('{"item": 7, "attributes": {}}',),
            )
        database.migrate()
        with database.read() as connection:
            query = "SELECT feedback_policy, length(item_key) FROM models, feedback"
            assert connection.exec_driver_sql(query).all() == [("learn_online", 32)]
