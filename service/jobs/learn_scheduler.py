"""Submits a learn job whenever a version that learns online lags behind its feedback log."""

from sqlalchemy import select

from service.jobs.payloads import LearnPayload
from service.serving.resolution import Registry, Resolution
from service.store.schema import Now, jobs
from service.store.store import Store

_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 5, 300
_JOBS_LOOKED_AT = 10


class LearnScheduler:
    """Acts on the state and not on events, so a rollback or a restart catches up like feedback.

    A name has one learn job at a time, however many calls to `/feedback` come meanwhile. After a
    failure it waits, twice as long each time, and then tries again without being prompted.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._trained_up_to: dict[str, int] = {}
        self._registry: Registry | None = None
        self._lagging: set[str] = set()

    def submit_due(self, registry: Registry) -> None:
        """Submit the jobs that are due. It makes no query while every learner is up to date."""
        if registry is not self._registry:
            self._lagging = {
                version.name
                for version in registry.online_learners()
                if (end := registry.log_ends.get(version.name)) and end > self._position(version)
            }
            self._registry = registry
        for name in self._lagging:
            if self._is_due(name):
                self._store.jobs.submit(
                    LearnPayload(name=name).submission(name, series=_series(name))
                )

    def _position(self, version: Resolution) -> int:
        """Return the last entry of the log that a version has taken in."""
        if version.feedback is not None:
            return version.feedback
        if version.ref not in self._trained_up_to:
            self._trained_up_to[version.ref] = self._store.models.get(version.ref).card.feedback
        return self._trained_up_to[version.ref]

    def _is_due(self, name: str) -> bool:
        query = select(jobs.c.status, Now() - jobs.c.finished_at).filter_by(series=_series(name))
        with self._store.database.read() as connection:
            latest = query.order_by(jobs.c.number.desc()).limit(_JOBS_LOOKED_AT)
            history = connection.execute(latest).all()
        statuses = [status for status, _ in history]
        if "queued" in statuses or "running" in statuses:
            return False
        if not (failures := [*statuses, "succeeded"].index("succeeded")):
            return True
        delay = min(_FIRST_RETRY_SECONDS * 2 ** (failures - 1), _MAX_RETRY_SECONDS)
        return bool(history[0][1] >= delay)


def _series(name: str) -> str:
    return f"learn:{name}"
