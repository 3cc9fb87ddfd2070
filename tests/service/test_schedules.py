"""Schedules fire once, catch up once, and train only what is new."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

import pytest

from service.jobs.context import JobOutcome
from service.jobs.publication import publish
from service.jobs.retrain_scheduler import RetrainScheduler
from service.settings import Settings
from service.store import transfer
from service.store.aliases import AliasTarget, Canary, Cause
from service.store.jobs import Submission
from service.store.schedules import next_run
from service.store.store import Store
from tests.servers import eventually, unique
from tests.service.chores import bare_model
from tests.service.lines import line, train_line
from tests.service.scheduling import make_overdue, run_schedule, store_of

YEARLY = {"cron": "0 3 1 1 *"}


@pytest.fixture
def name(server):
    """A model that has a schedule."""
    name = train_line(server, 2)["name"]
    server.checked(server.put(f"/models/{name}/schedule", json=YEARLY), 200)
    return name


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("0 3 * * *", "2026-01-10T03:00+01:00", "2026-01-11T03:00+01:00"),
        ("0 3 * * mon", "2026-07-01T00:00+02:00", "2026-07-06T03:00+02:00"),
        # In Paris, 02:30 is skipped on 29 March 2026 and comes twice on 25 October.
        ("30 2 * * *", "2026-03-28T12:00+01:00", "2026-03-29T03:00+02:00"),
        ("30 2 * * *", "2026-10-25T02:30+02:00", "2026-10-26T02:30+01:00"),
        ("30 2 * * *", "2026-10-25T02:10+01:00", "2026-10-26T02:30+01:00"),
    ],
)
def test_a_local_time_comes_once_a_day_when_the_clocks_change(cron, after, expected):
    after, expected = (datetime.fromisoformat(time).timestamp() for time in (after, expected))
    assert next_run(cron, "Europe/Paris", after) == expected


def test_a_schedule_is_set_shown_and_removed_and_mistakes_are_explained(server, name):
    path = f"/models/{name}/schedule"
    for body, hint in [
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "61 3 * * *"}, "minute"),
        ({"cron": "0 3 30 2 *"}, "day-of-month"),
        (YEARLY | {"timezone": "Europe/Pariss"}, "Europe/Paris'"),
    ]:
        assert hint in server.checked(server.put(path, json=body), 422)["detail"]
    shown = server.get(path).json()
    assert (shown["timezone"], shown["next_run_at"][4:]) == ("UTC", "-01-01T03:00:00Z")
    assert server.put(f"/models/{unique()}/schedule", json=YEARLY).status_code == 404
    assert [server.delete(path).status_code for _ in range(2)] == [204, 404]

    server.put(path, json=YEARLY)
    server.delete(f"/models/{name}?all=true")
    assert server.get(path).status_code == 404


def test_a_run_trains_only_when_there_are_new_rows_or_feedback(server, name):
    def trained():
        run = run_schedule(server, name)
        assert run["job"] or run["reason"].startswith("Nothing is new")
        return run["job"] and server.get(f"/jobs/{run['job']}?wait=300").json()["model"]

    server.upload(line(2), name)  # The same file again.
    assert not trained()
    server.upload(line(2, rows=60), name)
    assert trained() == f"{name}:2"
    server.put(f"/models/{name}/aliases/live", json={"version": 1})
    assert not trained()  # It would undo the rollback.
    server.post("/feedback", json={"model": name, "rows": [{"x": 1, "y": 2}]})
    assert (trained(), trained()) == (f"{name}:3", None)

    server.delete(f"/datasets/{name}?all=true")
    assert "There is no dataset" in run_schedule(server, name)["reason"]


def test_many_processes_make_one_run_of_years_of_downtime(server, name):
    server.upload(line(2, rows=60), name)
    barrier = threading.Barrier(4)
    with store_of(server) as store, ThreadPoolExecutor(4) as pool:
        make_overdue(store, name)

        class Rival(RetrainScheduler):
            """Waits until all have found the run due and planned it."""

            def _plan(self, schedule):
                submission = super()._plan(schedule)
                barrier.wait()
                return submission

        overdue = store.schedules.get(name)._replace(next_run_at=0)
        list(pool.map(lambda _: Rival(store)._run(overdue), range(4)))
        assert not store.schedules.due()
        eventually(lambda: all(job.ended for job in store.jobs.newest(None, 9, None, [name])))
        assert len(store.jobs.newest(None, 9, None, [name])) == 2


def test_a_limited_keys_schedule_never_reads_another_teams_dataset(keyed, key_with):
    name = train_line(keyed, 2)["name"]
    own, path = key_with("write", models=[name]), f"/models/{name}/schedule"
    assert keyed.put(path, json=YEARLY, headers=own).status_code == 200
    private = keyed.upload(line(2))["name"]
    keyed.train(private, name=name, algorithm="linear_regression", target="y", promote=True)
    keyed.upload(line(2, rows=60), private)
    assert keyed.put(path, json=YEARLY, headers=own).status_code == 403
    assert run_schedule(keyed, name)["job"] is None
    keyed.put(path, json=YEARLY)
    assert run_schedule(keyed, name)["job"]


def test_a_backup_keeps_trials_history_and_schedules_but_no_unsent_events(store, tmp_path):
    for number in range(3):
        (file := store.settings.home / f"{number}.bin").write_text("content")
        store.jobs.submit(Submission("chore", {}))
        publish(store, store.leases.claim(), JobOutcome(model=bare_model("m", file)))
    store.models.set_alias("m", "live", target := AliasTarget(1, Canary(2, 0.25), 3), Cause("me"))
    schedule = store.schedules.put("m", "0 3 * * *", "Asia/Tokyo", "me", ["m"])
    transfer.backup(store.settings, tmp_path / "backup.tar")
    elsewhere = Settings(home=tmp_path / "restored", database_url=None)
    transfer.restore(tmp_path / "backup.tar", elsewhere)
    with closing(Store(elsewhere)) as restored:
        assert restored.models.aliases("m") == {"live": target}
        assert restored.schedules.get("m") == schedule
        changes = restored.models.alias_history("m", None, 9)
        assert (changes, len(changes)) == (store.models.alias_history("m", None, 9), 4)
        assert (store.outbox.count(), restored.outbox.count()) == (7, 0)
