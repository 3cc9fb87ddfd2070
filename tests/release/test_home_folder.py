"""What release 0.1.0 stored opens whole, answers the same, and can be built on."""

import shutil
from contextlib import ExitStack, closing

import polars as pl
import pytest

from tests.postgres import SERVER, Postgres, fresh_database
from tests.release import tables
from tests.release.exchanges import ask, differences
from tests.servers import PATIENCE, Server, eventually, fitserve

TOPICS = [
    *("cards", "predictions", "options", "aliases", "recommendations", "queries", "protocols"),
    *("datasets", "feedback", "jobs", "keys", "evaluations", "batches"),
]


@pytest.fixture(
    scope="module",
    params=[
        "sqlite",
        pytest.param("postgres", marks=pytest.mark.slow),
        pytest.param("backup", marks=pytest.mark.slow),
    ],
)
def upgraded(request, release, recorded, tmp_path_factory):
    """A server on the home folder as it was left, moved to Postgres, or restored from a backup.

    The tests of this file share it. Those that change a recorded answer come last.
    """
    settings = {"home": tmp_path_factory.mktemp("upgraded") / "home"}

    def run(*arguments):
        done = fitserve(*arguments, **settings)
        assert done.returncode == 0, done.stderr

    with ExitStack() as stack:
        if request.param == "backup":
            run("restore", release / "backup.tar")
        else:
            shutil.copytree(release / "home", settings["home"])
        if request.param == "postgres":
            postgres = SERVER or stack.enter_context(closing(Postgres())).url
            settings["database_url"] = stack.enter_context(fresh_database(postgres))
            run("move")
        server = Server(settings)
        stack.callback(server.stop)
        server.headers["authorization"] = f"Bearer {recorded['keys']['admin']}"
        yield server


def test_every_recorded_topic_is_replayed(recorded):
    assert {exchange["topic"] for exchange in recorded["exchanges"]} == set(TOPICS)


@pytest.mark.parametrize("topic", TOPICS)
def test_it_gives_the_recorded_answers(upgraded, recorded, topic):
    faults = []
    for exchange in recorded["exchanges"]:
        if exchange["topic"] != topic:
            continue
        status, answer = ask(upgraded, recorded["keys"], exchange)
        asked = f"{exchange['path']} {str(exchange['body'] or exchange['key'])[:80]}"
        if status != exchange["status"]:
            faults.append(f"{asked}: {status}, but was {exchange['status']}: {answer!s:.300}")
        elif status == 200:
            if "models" in exchange["path"] and exchange["key"] in ("churn", "two-models"):
                # A limited key no longer gets the parts of a card that quote a closed dataset.
                quoting = exchange["answer"].keys() & {"summary", "example"}
                answer |= {field: exchange["answer"][field] for field in quoting}
            faults += [f"{asked}: {line}" for line in differences(answer, exchange["answer"])][:3]
    assert not faults, "\n".join(faults[:40])


def test_the_job_that_was_left_queued_runs(upgraded, recorded):
    job = upgraded.get(f"/jobs/{recorded['queued']}", params={"wait": PATIENCE}).json()
    assert (job["status"], job["model"]) == ("succeeded", "queued:1"), job["error"]
    assert upgraded.get("/models/queued").json()["metrics"]["test"]["roc_auc"] > 0.8


def retrained(server, name):
    """A new version, from the request on the live version's card."""
    card = server.get(f"/models/{name}").json()
    model = server.train(**card["request"] | {"name": name, "promote": True})
    assert model["version"] > card["version"]
    assert (model["task"], model["target"]) == (card["task"], card["target"])
    return model


@pytest.mark.parametrize(
    "name",
    ["auto-classification", "every-step", "dates", "german", "workbook", "tagger", "offers"],
)
def test_a_cards_request_trains_a_new_version_that_takes_the_old_rows(upgraded, name):
    example = upgraded.get(f"/models/{name}").json()["example"]
    model = retrained(upgraded, name)
    assert upgraded.predict(name, example["rows"])["model"] == model["ref"]


def test_a_released_version_gets_its_reference_from_its_dataset(upgraded):
    rows = [row | {"a": row["a"] * 1000 + 5000} for row in tables.orders(300, seed=40)]
    upgraded.predict("online:1", [{"a": row["a"], "note": row["note"]} for row in rows])
    seen = upgraded.checked(upgraded.get("/models/online/monitor"), 200)["versions"]["1"]
    assert (seen["drifted"], seen["inputs"]["a"]["change"]) == (["a"], "higher")


def test_a_retraining_takes_each_logged_row_once(upgraded):
    model = upgraded.train("customers", name="churn", target="label", algorithm="decision_tree")
    assert upgraded.get(f"/datasets/{model['dataset']}").json()["rows"] == 120 + (20 - 2) + 5


def test_erased_users_and_item_changes_outlast_a_retraining(upgraded):
    retrained(upgraded, "shop")
    question = {"model": "shop", "users": [1, 2, 3, 500], "n": 200, "include_seen": True}
    results = upgraded.post("/recommend", json=question).json()["results"]
    assert [result["source"] for result in results] == ["personal", *["popular"] * 2, "personal"]
    items = {entry["item"] for entry in results[0]["recommendations"]}
    assert items >= {"jazz-90", "folk-90"}
    assert not items & {"jazz-2", "jazz-3"}


def test_an_online_model_goes_on_from_its_checkpoint(upgraded):
    rows = [{name: row[name] for name in ("a", "note", "label")} for row in tables.orders(5, 30)]
    upgraded.checked(upgraded.post("/feedback", json={"model": "online", "rows": rows}), 200, 202)
    eventually(lambda: upgraded.get("/models/online/learning").json()["feedback"] == 35)
    assert upgraded.get("/models/online/learning").json()["rows"] == 35


def test_a_dataset_can_be_appended_to(upgraded):
    before = upgraded.get("/datasets/orders/download?format=csv").text
    appended = upgraded.upload(tables.as_csv(tables.orders(5, seed=31)), "orders", append=True)
    assert (appended["ref"], appended["rows"]) == ("orders:4", 245)
    assert upgraded.get("/datasets/orders/download?format=csv").text.startswith(before)


def test_every_dataset_takes_its_own_rows_again_and_keeps_the_old_ones(upgraded):
    def download(ref):
        return upgraded.get(f"/datasets/{ref}/download?format=parquet").content

    for dataset in upgraded.get("/datasets?limit=200").json()["items"]:
        before = download(dataset["ref"])
        appended = upgraded.upload(before, dataset["name"], append=True)
        old, new = pl.read_parquet(before), pl.read_parquet(download(appended["ref"]))
        assert new.equals(pl.concat([old, old])), dataset["ref"]
