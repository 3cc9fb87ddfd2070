"""The schedules on which models are retrained, at most one for each name."""

from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from sqlalchemy import Connection, delete, exists, select, update

from algorithms.errors import suggestion
from service.errors import InvalidError, NotFoundError
from service.store import models
from service.store.database import Database, put
from service.store.schema import Now, jobs, schedules
from service.store.versions import UNFINISHED


class Schedule(NamedTuple):
    """When a model is retrained, and with whose rights."""

    name: str
    cron: str
    timezone: str
    key: str | None
    key_models: list[str]
    """The models that the key was limited to, which limit the datasets that a run may read."""
    next_run_at: float
    last_run: dict[str, Any] | None
    import_request: dict[str, Any] | None
    """The body for `/datasets/import` with which each run starts, if any."""
    import_job: str | None
    """The import of a run whose training has yet to be planned."""


def next_run(cron: str, timezone: str, after: float) -> float:
    """Return the first time later than `after` that a cron expression matches."""
    try:
        times = CronSim(cron, datetime.fromtimestamp(after, ZoneInfo(timezone)))
        # In the hour that repeats when the clocks go back, the first match may be in the past.
        return next(time.timestamp() for time in times if time.timestamp() > after)
    except (CronSimError, StopIteration) as error:
        raise InvalidError(
            f"`cron` cannot be used ({str(error).lower() or 'it never matches'}): give the "
            "minute, hour, day, month and weekday, as in '0 3 * * *'."
        ) from error


def claim_run(connection: Connection, schedule: Schedule) -> bool:
    """Take a run that is due, and return False if another process has, or the schedule changed.

    The next run is counted from now, so all the runs that downtime missed become this one. A run
    that imports is taken a second time when its import has ended.
    """
    if schedule.import_job:
        waiting = update(schedules).filter_by(name=schedule.name, import_job=schedule.import_job)
        return connection.execute(waiting.values(import_job=None)).rowcount == 1
    following = next_run(schedule.cron, schedule.timezone, _now(connection))
    unchanged = update(schedules).filter_by(name=schedule.name, next_run_at=schedule.next_run_at)
    return connection.execute(unchanged.values(next_run_at=following)).rowcount == 1


def record_run(connection: Connection, name: str, job: str | None, reason: str | None) -> None:
    """Note the job that a run started, or why it started none."""
    last_run = {"at": _now(connection), "job": job, "reason": reason}
    connection.execute(update(schedules).filter_by(name=name).values(last_run=last_run))


def await_import(connection: Connection, name: str, job: str) -> None:
    """Make a schedule due again when this import has ended."""
    connection.execute(update(schedules).filter_by(name=name).values(import_job=job))


class Schedules:
    """Sets, reads and removes schedules."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def put(
        self,
        name: str,
        cron: str,
        timezone: str,
        key: str | None,
        key_models: list[str],
        import_request: dict[str, Any] | None = None,
    ) -> Schedule:
        """Set or replace the schedule of a model that exists."""
        if len(cron.split()) != 5:
            raise InvalidError(
                "`cron` needs five fields: the minute, hour, day, month and weekday, as in "
                "'0 3 * * *'."
            )
        if timezone not in (known := available_timezones()):
            raise InvalidError(f"There is no time zone {timezone!r}{suggestion(timezone, known)}")
        with self._database.exclusive() as connection:
            models.require_name(connection, name)
            due_at = next_run(cron, timezone, _now(connection))
            # Sending the same schedule again, as a deployment does, keeps a run that is overdue.
            times = {"name": name, "cron": cron, "timezone": timezone}
            due_at = connection.scalar(select(schedules.c.next_run_at).filter_by(**times)) or due_at
            run = {"key": key, "key_models": key_models, "import_request": import_request}
            put(connection, schedules, next_run_at=due_at, **times, **run)
            return _get(connection, name)

    def get(self, name: str) -> Schedule:
        with self._database.read() as connection:
            return _get(connection, name)

    def delete(self, name: str) -> None:
        with self._database.exclusive() as connection:
            _get(connection, name)
            connection.execute(delete(schedules).filter_by(name=name))

    def due(self) -> list[Schedule]:
        """Return those whose time has come. A run waits for its import, and for any training."""
        training = UNFINISHED, jobs.c.model_name == schedules.c.name, jobs.c.kind == "train"
        query = select(schedules).where(
            (schedules.c.next_run_at <= Now()) | schedules.c.import_job.is_not(None),
            ~exists().where(*training),
            ~exists().where(UNFINISHED, jobs.c.id == schedules.c.import_job),
        )
        with self._database.read() as connection:
            return [Schedule(**row) for row in connection.execute(query).mappings()]


def _get(connection: Connection, name: str) -> Schedule:
    if row := connection.execute(select(schedules).filter_by(name=name)).mappings().first():
        return Schedule(**row)
    raise NotFoundError(f"The model {name!r} has no schedule: PUT one at this address.")


def _now(connection: Connection) -> float:
    return connection.execute(select(Now())).scalar_one()
