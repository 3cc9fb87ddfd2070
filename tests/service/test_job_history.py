"""Finished jobs are counted and pruned, and their number does not slow the queue."""

from collections import Counter
from dataclasses import replace

import pytest
from sqlalchemy import Engine, event

from service.store import leases
from service.store.job_history import KEPT_PER_SERIES
from service.store.jobs import Submission
from service.store.leases import RETRIES, Leases
from tests.service.finished_jobs import add_finished_jobs

ASKED = Submission("train", {}, "m")
INTERNAL = Submission("learn", {}, "m", series="learn:m")


def succeed(store, submission):
    job = store.jobs.submit(submission)
    lease = store.leases.claim()
    with store.database.write() as connection:
        assert leases.end(connection, lease, "succeeded")
    return job.id


def counted(store):
    unfinished, ended = store.jobs.totals()
    return +Counter(unfinished | {(total.kind, total.status): total.jobs for total in ended})


def test_a_job_is_counted_once_however_it_ends(store):
    succeed(store, ASKED)
    store.jobs.submit(ASKED)
    store.leases.fail(lease := store.leases.claim(), "It failed.")
    store.leases.fail(lease, "It failed again.")
    cancelled = store.jobs.submit(ASKED)
    for _ in range(2):
        store.jobs.cancel(cancelled.id)
    store.jobs.submit(ASKED)
    for _ in range(RETRIES + 1):
        Leases(store.database, seconds=-1).claim()
        store.leases.retry_expired()
    store.jobs.submit(ASKED)

    ended = {("train", "succeeded"): 1, ("train", "failed"): 2, ("train", "cancelled"): 1}
    assert counted(store) == {"queued": 1, **ended}
    failed = store.jobs.newest(None, 10, "failed", [])
    (total,) = (total for total in store.jobs.totals()[1] if total.status == "failed")
    assert total.run_seconds == pytest.approx(sum(j.finished_at - j.started_at for j in failed))
    assert total.wait_seconds == pytest.approx(sum(j.started_at - j.created_at for j in failed))


def test_internal_jobs_are_pruned_but_still_counted_and_those_of_users_are_kept(store):
    other = succeed(store, replace(INTERNAL, series="learn:other"))
    asked, internal = [], []
    for _ in range(25):
        asked.append(succeed(store, ASKED))
        internal.append(succeed(store, INTERNAL))
    listed = {job.id for job in store.jobs.newest(None, 100, None, [])}
    assert listed == {other, *asked, *internal[-KEPT_PER_SERIES:]}
    assert counted(store) == {("train", "succeeded"): 25, ("learn", "succeeded"): 26}


def test_the_jobs_of_several_models_are_listed_newest_first(store):
    ids = [store.jobs.submit(replace(ASKED, model=name)).id for name in "abcabca"]
    page = store.jobs.newest(None, 3, None, ["a", "b"])
    assert [job.id for job in page] == [ids[6], ids[4], ids[3]]
    rest = store.jobs.newest(page[-1].number, 3, "queued", ["a", "b"])
    assert [job.id for job in rest] == [ids[1], ids[0]]


def work_of_reads(store):
    """Count SQLite's instructions, or Postgres's pages, for what metrics and listings read."""
    statements = []

    def record(connection, cursor, statement, parameters, *_):
        if statement.startswith("SELECT"):
            statements.append((statement, parameters))

    event.listen(Engine, "before_cursor_execute", record)
    try:
        store.jobs.totals()
        store.leases.claim()
        for status in (None, "succeeded", "failed", "queued"):
            for models in ([], ["rare"], ["busy", "rare", "absent"]):
                store.jobs.newest(None, 50, status, models)
    finally:
        event.remove(Engine, "before_cursor_execute", record)

    work = 0
    with store.database.read() as connection:
        driver = connection.connection.driver_connection
        for statement, parameters in statements:
            if store.database.is_sqlite:
                steps = []
                driver.set_progress_handler(lambda steps=steps: steps.append(1), 1)
                driver.execute(statement, parameters).fetchall()
                driver.set_progress_handler(None, 1)
                work += len(steps)
            else:
                explain = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}"
                plan = driver.execute(explain, parameters).fetchone()[0][0]["Plan"]
                work += plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]
    return work


@pytest.mark.parametrize("count", [20_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_metrics_and_listings_do_the_same_work_however_many_jobs_have_ended(store, count):
    add_finished_jobs(store, 1, 1000)
    few = work_of_reads(store)
    add_finished_jobs(store, 1001, count)
    assert 0 < work_of_reads(store) < 2 * few  # Indexes grow a level or two deeper.
