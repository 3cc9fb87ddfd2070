"""Checks the versions that have new traffic or outcomes, for /metrics and for events."""

import time

from pydantic import BaseModel

from service.monitoring.performance import Figures
from service.monitoring.profile import Profile
from service.monitoring.report import Totals, observed
from service.store import outbox
from service.store.monitoring import DAY_SECONDS, lock
from service.store.store import Store

_PERFORMANCE_SECONDS = 7 * DAY_SECONDS


class CheckResult(BaseModel):
    """What the last check of a version found."""

    time: float = 0
    distances: dict[str, float] = {}
    drifted: list[str] = []
    performance: Figures | None = None
    estimated: Figures | None = None
    dropped: bool = False
    last_drifted: dict[str, float] = {}
    """When each input was last found to have drifted. It is announced again after a quiet day."""

    @property
    def has_recent_traffic(self) -> bool:
        return time.time() - self.time < DAY_SECONDS


def check_changed(store: Store) -> None:
    """Check each version that has changed. Only one process gets each change."""
    for name, version in store.monitoring.take_changed():
        _check(store, name, version)


def _check(store: Store, name: str, version: int) -> None:
    monitoring, now = store.monitoring, time.time()
    profile = Profile.kept(store, name, version)
    day, latest, week = Totals(profile), Totals(profile), Totals(profile)
    recent = list(monitoring.windows(name, now - DAY_SECONDS, now + 1, version))
    for window in recent:
        day.add(window)
        # A day of sound rows would hide a fault that has just begun.
        if window.start == recent[-1].start:
            latest.add(window)
    if (end := monitoring.last_outcome_window(name, version)) is not None:
        for window in monitoring.windows(name, end - _PERFORMANCE_SECONDS, end + 1, version):
            week.add(window)
    of_day, of_latest = observed([day]), observed([latest])
    inputs = of_day.inputs | {column: of_latest.inputs[column] for column in of_latest.drifted}
    status = CheckResult(
        time=now,
        distances={column: drift.distance for column, drift in inputs.items()},
        drifted=list(dict.fromkeys([*of_latest.drifted, *of_day.drifted])),
        performance=profile.scorer.metrics(week.outcomes) if profile.scorer else None,
        estimated=of_day.estimated,
        dropped=week.has_dropped(),
    )
    subject = {"name": name, "model": f"{name}:{version}"}
    with store.database.write() as connection:
        lock(connection, name)
        before = CheckResult.model_validate(monitoring.status(connection, name, version) or {})
        known = {column: at for column, at in before.last_drifted.items() if now - at < DAY_SECONDS}
        status.last_drifted = known | dict.fromkeys(status.drifted, now)
        if set(status.drifted) - known.keys():
            changes = {column: inputs[column].change for column in status.drifted}
            details = {"columns": status.drifted, "changes": changes}
            outbox.record(connection, "drift.detected", subject | details)
        if status.dropped and not before.dropped:
            figures = {"performance": status.performance, "expected": profile.expected}
            outbox.record(connection, "performance.dropped", subject | figures)
        monitoring.set_status(connection, name, version, status.model_dump())
