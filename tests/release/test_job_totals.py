"""The migration adds up the jobs that 0.1.0 ran, so that `/metrics` goes on from where it was."""

import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from service.settings import Settings
from service.store.store import Store


def test_the_totals_start_from_the_jobs_that_had_ended(release, tmp_path):
    shutil.copytree(release / "home", home := tmp_path / "home")
    with closing(sqlite3.connect(home / "fitserve.db")) as old:
        jobs = old.execute("SELECT kind, status, finished_at - started_at FROM jobs").fetchall()
    with closing(Store(Settings(home=home), migrate=True)) as store:
        unfinished, totals = store.jobs.totals()
        assert len(store.jobs.newest(None, 10_000, None, [])) == len(jobs)

    ended = Counter((kind, status) for kind, status, _ in jobs if status not in unfinished)
    assert {(total.kind, total.status): total.jobs for total in totals} == ended
    assert unfinished["queued"] == len(jobs) - ended.total() > 0
    assert sum(total.run_seconds for total in totals) == pytest.approx(
        sum(seconds or 0 for *_, seconds in jobs)
    )
