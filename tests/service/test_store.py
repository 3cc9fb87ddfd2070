"""The store's rules, on a real database built by the migrations."""

import os
import random
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from service.errors import (
    ConflictError,
    InvalidError,
    NotFoundError,
    StorageFullError,
    TooManyRequestsError,
    UnavailableError,
)
from service.jobs.context import JobOutcome
from service.jobs.publication import publish
from service.serving.resolution import Registry
from service.settings import Settings
from service.store import keys, models, schema
from service.store.aliases import AliasTarget, Cause
from service.store.blobs import DamagedBlobError
from service.store.database import Database
from service.store.idempotency import IdempotencyRecord
from service.store.jobs import Submission
from service.store.leases import Leases
from service.store.models import Promotion, Purpose
from service.store.store import Store
from tests.servers import fitserve, unique
from tests.service.chores import bare_model
from tests.service.stored_tables import add_dataset, new_dataset, rows_of, stored_files

CHORE = Submission("chore", {})


def new_file(store):
    (path := store.settings.home / f"{unique()}.bin").write_text("content")
    return path


def new_model(store, **changes):
    return replace(bare_model("m", new_file(store)), **changes)


def run(store, outcome):
    job = store.jobs.submit(CHORE)
    publish(store, store.leases.claim(), outcome)
    return store.jobs.get(job.id)


def test_the_migrations_build_the_schema_that_the_code_uses(store):
    with store.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_a_database_from_a_newer_release_is_refused(store, installation):
    with store.database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '0099'"))
    refused = fitserve("serve", "--port", 0, **installation)
    assert refused.returncode == 1
    assert "newer release" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_a_new_sqlite_file_that_another_process_is_setting_up_is_waited_for(tmp_path):
    file = tmp_path / "new.db"
    with closing(sqlite3.connect(file, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        (ending := threading.Timer(0.2, other.rollback)).start()
        with closing(Database(file)) as database, database.read() as connection:
            assert connection.scalar(text("PRAGMA journal_mode")) == "wal"
        ending.join()


def test_an_empty_store_says_how_to_make_what_was_asked_for(store):
    for stored, route in [(store.datasets, "POST /datasets"), (store.models, "POST /train")]:
        with pytest.raises(NotFoundError, match=route):
            stored.get("churn")


def test_racing_workers_never_claim_the_same_job(store):
    submitted = {store.jobs.submit(CHORE).id for _ in range(40)}
    with ThreadPoolExecutor(6) as pool:
        claims = pool.map(lambda _: list(iter(store.leases.claim, None)), range(6))
    assert sorted(lease.job for claimed in claims for lease in claimed) == sorted(submitted)


def test_only_the_latest_attempt_can_write(store):
    job = store.jobs.submit(CHORE)
    stale = Leases(store.database, seconds=-1).claim()
    assert store.leases.retry_expired()
    current = store.leases.claim()

    publish(store, stale, JobOutcome(model=new_model(store)))
    store.leases.fail(stale, "too late")
    store.leases.release(stale)
    assert not store.leases.renew(stale, 0.5, None)
    assert (store.jobs.get(job.id).status, stored_files(store)) == ("running", [])

    for _ in range(2):
        publish(store, current, JobOutcome(model=new_model(store)))
    assert list(Registry.read(store).versions) == [("m", 1)]


def test_the_files_of_a_commit_whose_answer_was_lost_outlast_a_later_refusal(store, monkeypatch):
    job, lease, exclusive = store.jobs.submit(CHORE), store.leases.claim(), store.database.exclusive

    @contextmanager
    def unanswered_and_then_full():
        if store.jobs.get(job.id).ended:
            raise StorageFullError("The disk is full.")
        with exclusive() as connection:
            yield connection
        raise UnavailableError("The connection broke.")

    monkeypatch.setattr(store.database, "exclusive", unanswered_and_then_full)
    with pytest.raises(StorageFullError):
        publish(store, lease, JobOutcome(model=new_model(store)))
    assert store.blobs.verified(store.models.get("m").blob).read_text() == "content"


def test_a_subscriber_that_fails_keeps_no_other_topic_from_its_news(store):
    tries, heard = [], []

    def unreachable():
        tries.append("models")
        raise UnavailableError("The file storage cannot be reached.")

    store.changes.subscribe(models.TOPIC, unreachable)
    store.changes.subscribe(keys.TOPIC, lambda: heard.append("keys"))
    store.keys.create("shop", ["predict"], [], None)
    store.keys.revoke("shop")
    assert (len(tries), len(heard)) == (2, 2)


def test_putting_a_job_back_spends_no_retry(store):
    job = store.jobs.submit(CHORE)
    for _ in range(6):
        store.leases.release(store.leases.claim())
    states = []
    for _ in range(4):
        store.leases.retry(store.leases.claim(), "it crashed")
        states.append(store.jobs.get(job.id).status)
    assert states == ["queued", "queued", "queued", "failed"]


def test_when_cancel_races_finish_exactly_one_wins(store):
    chance = random.Random(0)

    def cancel(job, delay):
        time.sleep(delay)
        with suppress(ConflictError):
            return store.jobs.cancel(job.id)

    with ThreadPoolExecutor(1) as pool:
        for number in range(25):
            job, lease, name = store.jobs.submit(CHORE), store.leases.claim(), f"m{number}"
            cancelling = pool.submit(cancel, job, chance.uniform(0, 0.02))
            publish(store, lease, JobOutcome(model=new_model(store, name=name)))
            cancelled = cancelling.result() is not None
            assert store.jobs.get(job.id).status == ("cancelled" if cancelled else "succeeded")
            assert (store.models.find(name) is None) == cancelled
    assert len(stored_files(store)) == len(store.models.names())


def two_leases(store):
    """Those of an earlier and of a later request."""
    for _ in range(2):
        store.jobs.submit(CHORE)
    return store.leases.claim(), store.leases.claim()


def test_an_earlier_request_that_ends_last_does_not_go_live(store):
    earlier, later = two_leases(store)
    for lease in (later, earlier):
        publish(store, lease, JobOutcome(model=new_model(store)))
    assert store.models.get("m").ref == store.jobs.get(later.job).model
    assert "a later request" in store.jobs.get(earlier.job).result["promotion"]


def test_a_rollback_stands_against_a_training_that_was_under_way(store):
    for _ in range(2):
        run(store, JobOutcome(model=new_model(store)))
    store.jobs.submit(CHORE)
    store.models.set_alias("m", "live", AliasTarget(1), Cause())
    publish(store, store.leases.claim(), JobOutcome(model=new_model(store)))
    assert store.models.get("m").version == 1
    assert run(store, JobOutcome(model=new_model(store))).result["promoted"]


def test_a_version_is_judged_again_if_live_moves_meanwhile(store):
    (earlier, later), rivals = two_leases(store), []

    def judge(live):
        rivals.append(live and live.ref)
        if live is None:
            publish(store, earlier, JobOutcome(model=new_model(store)))
        return Promotion(live is None, "")

    publish(store, later, JobOutcome(model=new_model(store, judge=judge)))
    assert (rivals, store.models.get("m").version) == ([None, "m:1"], 1)


def test_a_name_keeps_its_purpose_at_submission_and_at_publication(store):
    clustering = Submission("chore", {}, "m", trains=Purpose("clustering", None))
    store.jobs.submit(replace(clustering, trains=Purpose("regression", "y")))
    with pytest.raises(ConflictError, match="choose another"):
        store.jobs.submit(clustering)
    publish(store, store.leases.claim(), JobOutcome(model=new_model(store)))
    with pytest.raises(ConflictError, match="choose another"):
        store.jobs.submit(clustering)

    both = JobOutcome(model=new_model(store, target="z"), dataset=new_dataset(store))
    with pytest.raises(ConflictError, match="choose another"):
        run(store, both)
    assert (store.datasets.names(), len(stored_files(store))) == ([], 1)


def test_what_a_job_reads_cannot_be_deleted_until_it_ends(store):
    dataset = add_dataset(store)
    run(store, JobOutcome(model=new_model(store)))
    reader = Submission("chore", {}, datasets=[dataset], models=[store.models.get("m")])
    job = store.jobs.submit(reader)
    for stored, name in [(store.datasets, "d"), (store.models, "m")]:
        with pytest.raises(ConflictError, match=job.id):
            stored.delete(name, everything=True)
    assert store.models.get("m").aliases == ["live"]

    store.jobs.cancel(job.id)
    store.datasets.delete("d:1", everything=False)
    store.models.delete("m", everything=True)
    assert stored_files(store) == []
    with pytest.raises(NotFoundError):
        store.jobs.submit(reader)
    assert add_dataset(store).ref == "d:2"
    assert run(store, JobOutcome(model=new_model(store))).model == "m:2"


def test_a_full_queue_refuses_new_jobs_but_answers_a_retry(installation):
    with closing(Store(Settings(**installation, max_queued_jobs=2), migrate=True)) as store:
        with ThreadPoolExecutor(4) as pool:
            retries = pool.map(
                lambda _: store.jobs.submit(CHORE, IdempotencyRecord("k", "a")).id, range(8)
            )
        (first,) = set(retries)
        store.jobs.submit(CHORE)
        with pytest.raises(TooManyRequestsError):
            store.jobs.submit(CHORE)
        assert store.jobs.submit(CHORE, IdempotencyRecord("k", "a")).id == first
        with pytest.raises(InvalidError, match="another request"):
            store.jobs.submit(CHORE, IdempotencyRecord("k", "b"))


def test_jobs_of_a_series_merge_while_queued_and_run_one_at_a_time(store):
    learning = replace(CHORE, series="learn")
    assert store.jobs.submit(learning).id == store.jobs.submit(learning).id
    running = store.leases.claim()
    following = store.jobs.submit(learning)
    assert store.leases.claim() is None
    publish(store, running, JobOutcome())
    assert store.leases.claim().job == following.id


def test_the_sweep_takes_only_old_orphans_of_its_own_installation(store):
    named = store.blobs.path(add_dataset(store).blob)
    store.blobs.put(new_file(store), "models")
    with store.database.write() as connection:
        connection.execute(schema.written_files.update().values(created_at=1e9))
    young = store.blobs.path(store.blobs.put(new_file(store), "models"))
    foreign, scratch = new_file(store).rename(young.with_name("foreign.bin")), store.new_scratch()
    for path in (named, foreign, scratch):
        os.utime(path, (1e9, 1e9))
    in_use = store.new_scratch()
    store.sweep()
    assert set(stored_files(store)) == {named, young, foreign}
    assert (scratch.exists(), in_use.exists()) == (False, True)


@pytest.mark.parametrize("is_recorded", [True, False], ids=["new", "released"])
def test_a_copied_database_deletes_only_its_own_files_until_it_adopts_the_others(
    tmp_path, is_recorded
):
    def opened(home):
        return closing(Store(Settings(home=tmp_path / home, orphan_seconds=1e-9), migrate=True))

    with opened("original") as original:
        add_dataset(original, "shared", [1])
        if not is_recorded:
            with original.database.write() as connection:
                connection.execute(schema.written_files.delete())
    with opened("original"):
        pass
    for home in ("sharing", "whole"):
        shutil.copytree(tmp_path / "original", tmp_path / home)
    shutil.rmtree(tmp_path / "sharing/blobs")
    (tmp_path / "sharing/blobs").symlink_to(tmp_path / "original/blobs")

    with opened("whole") as whole:
        whole.datasets.delete("shared", everything=True)
        assert stored_files(whole) == []
    with opened("original") as original, opened("sharing") as copy:
        add_dataset(copy, "own")
        for name in ("shared", "own"):
            copy.datasets.delete(name, everything=True)
        assert len(stored_files(original)) == 1
        copy.sweep()
        assert rows_of(original, "shared") == [1]
        assert "Adopted 1 files" in fitserve("adopt", home=copy.settings.home).stdout
        copy.sweep()
        assert stored_files(original) == []


def test_a_changed_or_missing_file_is_noticed(store):
    blob = add_dataset(store).blob
    store.blobs.verified(blob).write_text("Content")
    with pytest.raises(DamagedBlobError, match="damaged"):
        store.blobs.verified(blob)
    store.blobs.path(blob).unlink()
    with pytest.raises(DamagedBlobError, match="missing"):
        store.blobs.verified(blob)


def test_a_connection_that_is_in_use_at_closing_is_closed_afterwards(store):
    with store.database.read() as connection:
        driver = connection.connection.dbapi_connection
        store.database.close()
        assert connection.scalar(text("SELECT 1")) == 1
    with pytest.raises(Exception, match="closed"):
        driver.execute("SELECT 1")
