"""An erased user stays erased: on every route, in every later job, and in the database's files."""

from types import SimpleNamespace

import polars as pl
import pytest

from service.jobs.context import JobContext, RestartError
from service.jobs.kinds import KINDS
from service.jobs.publication import publish
from tests.servers import PATIENCE, unique
from tests.service.shop import ask, open_shop, ratings
from tests.service.test_feedback import FOLK, likes, retrain, store_of, tell


def erase(server, name, user, status=200):
    return server.checked(server.delete(f"/models/{name}/users/{user}"), status)


def download(server, ref):
    answer = server.get(f"/datasets/{ref}/download", params={"format": "parquet"})
    return pl.read_parquet(answer.content)


def test_an_erasure_outlives_the_model(server):
    shop = open_shop(server)
    erase(server, shop["name"], 1)
    assert server.delete(f"/models/{shop['name']}", params={"all": True}).is_success
    result, new, rows = retrain(server, shop)
    assert (result["erased_rows"], 1 in rows["user_id"]) == (18, False)
    assert ask(server, new["ref"], user=1)["source"] == "popular"


def test_an_id_in_the_wrong_letter_case_is_reported_as_unknown(server):
    table = {"user": ["Ann", "Ann", "Bob", "Bob"], "item": ["a", "b", "a", "c"]}
    name = server.train_on(table, algorithm="item_neighbors")["name"]
    assert "'ann' is unknown" in erase(server, name, "ann", 404)["detail"]
    assert ask(server, name, user="Ann")["source"] == "personal"
    erase(server, name, "Ann")
    assert ask(server, name, user="Ann")["source"] == "popular"


def test_jobs_on_an_alias_do_not_know_an_erased_user(server):
    shop = open_shop(server, "collaborative_filtering")
    name, pairs = shop["name"], likes(1, ["rock-1", "jazz-0", "folk-2"])
    personal = server.predict(name, pairs)["predictions"]
    erase(server, name, 1)
    anonymous = server.predict(name, pairs)["predictions"]
    assert anonymous != personal

    dataset = server.upload(pl.DataFrame(pairs))["ref"]
    batch = server.job("/predict/batch", model=name, dataset=dataset)["result"]
    assert download(server, batch["dataset"])["prediction"].to_list() == pytest.approx(anonymous)
    unseen = server.upload(pl.DataFrame(likes(1, ["rock-4", "rock-7", "rock-10", "rock-13"])))
    errors = [
        server.job("/evaluate", model=ref, dataset=unseen["ref"])["result"]["metrics"]["mae"]
        for ref in (shop["ref"], name)
    ]
    assert errors[1] > errors[0] + 0.5
    everyone = server.job("/recommend/batch", model=name)["result"]
    assert 1 not in download(server, everyone["dataset"])["user_id"]


def test_the_text_of_erased_rows_leaves_sqlites_files(server):
    if server.settings.get("database_url"):
        pytest.skip("Postgres keeps deleted rows until it is vacuumed.")
    name, secret = open_shop(server)["name"], unique("secret")

    def files_with_the_text():
        files = server.home.glob("fitserve.db*")
        return [file for file in files if file.is_file() and secret.encode() in file.read_bytes()]

    tell(server, name, likes("visitor", [secret]))
    assert files_with_the_text()
    erase(server, name, "visitor")
    assert not files_with_the_text()


@pytest.fixture
def idle(start_server):
    """A server with no worker, and a way to take its jobs one step at a time."""
    server = start_server(workers=0)
    store = store_of(server)

    def work():
        lease = store.leases.claim()
        job = JobContext(lease, store, store.new_scratch(), lambda *_: None)
        return lease, job.guarded(KINDS[lease.kind](job))

    yield SimpleNamespace(server=server, store=store, work=work)
    store.close()


def test_an_erasure_reaches_a_training_that_is_queued_or_running(idle):
    server, store = idle.server, idle.store
    body = {"dataset": server.upload(ratings())["name"], "algorithm": "item_neighbors"}
    name = body["dataset"]
    server.checked(server.post("/train", json=body), 202)
    publish(store, *idle.work())
    job = server.checked(server.post("/train", json=body | {"promote": True}), 202)

    erase(server, name, 1)
    lease, outcome = idle.work()
    assert outcome.result["erased_rows"] == 18
    erase(server, name, 2)
    with pytest.raises(RestartError):
        publish(store, lease, outcome)
    store.leases.release(lease)
    publish(store, *idle.work())

    job = server.get(f"/jobs/{job['id']}", params={"wait": PATIENCE}).json()
    assert (job["model"], job["result"]["erased_rows"]) == (f"{name}:2", 36)
    sources = [ask(server, job["model"], user=user)["source"] for user in (0, 1, 2)]
    assert sources == ["personal", "popular", "popular"]
    tell(server, name, likes(2, FOLK))
    assert ask(server, name, user=2)["source"] == "personal"
