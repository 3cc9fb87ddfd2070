"""Starts the imports and trainings that schedules ask for."""

import time

from service import logs
from service.errors import (
    NotFoundError,
    ServiceError,
    StorageFullError,
    TooManyRequestsError,
    UnavailableError,
)
from service.jobs.import_submission import DatasetImportPayload, import_submission
from service.jobs.payloads import TrainPayload
from service.jobs.training_submission import training_submission
from service.sources.request import DatasetImportRequest
from service.store import outbox, schedules
from service.store.jobs import Submission
from service.store.models import ModelVersion
from service.store.owners import DatasetForbiddenError
from service.store.references import feedback_dataset_name
from service.store.schedules import Schedule
from service.store.store import Store
from service.tasks.request import TrainRequest
from service.training.planning import retraining_request

_POLL_SECONDS = 1
_VERSIONS_LOOKED_AT = 100
_NOTHING_NEW = "Nothing is new: a version has been trained on these datasets and this feedback."


class RetrainScheduler:
    """Looks for runs that are due. Every API process has one.

    A run is claimed and its job queued in one transaction, so it fires once however many processes
    see it, and a crash cannot lose it.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._next_poll = 0.0

    def submit_due(self) -> None:
        """Run the schedules that are due. In an outage, or while the queue is full, they wait."""
        if time.monotonic() < self._next_poll:
            return
        self._next_poll = time.monotonic() + _POLL_SECONDS
        for schedule in self._store.schedules.due():
            try:
                self._run(schedule)
            except (UnavailableError, StorageFullError, TooManyRequestsError):
                return
            except ServiceError as error:
                self._fail(schedule, error.detail)
            except Exception as error:
                logs.failure("schedule fault", error, model=schedule.name)
                self._fail(schedule, "The training could not be planned: see the service's log.")

    def _run(self, schedule: Schedule) -> None:
        imported = self._store.jobs.get(schedule.import_job) if schedule.import_job else None
        if imported and imported.status != "succeeded":
            submission, reason = None, f"The import {imported.id} ended as {imported.status}."
        elif schedule.import_request and not imported:
            submission = self._plan_import(
                schedule, DatasetImportRequest(**schedule.import_request)
            )
            reason = None
        else:
            submission = self._plan(schedule)
            reason = None if submission else _NOTHING_NEW
        with self._store.database.exclusive() as connection:
            if schedules.claim_run(connection, schedule):
                job = self._store.jobs.enqueue(connection, submission) if submission else None
                schedules.record_run(connection, schedule.name, job, reason)
                if job and submission and submission.kind == DatasetImportPayload.kind:
                    schedules.await_import(connection, schedule.name, job)
        self._store.jobs.notifier.notify()

    def _plan_import(self, schedule: Schedule, request: DatasetImportRequest) -> Submission:
        self._store.keys.require_source(schedule.key, request.source)
        return import_submission(request, schedule.key_models, schedule.name, only_if_changed=True)

    def _fail(self, schedule: Schedule, reason: str) -> None:
        """Spend a run whose training was refused, and tell the webhook as if its job had failed."""
        with self._store.database.exclusive() as connection:
            if schedules.claim_run(connection, schedule):
                schedules.record_run(connection, schedule.name, None, reason)
                data = {"job": None, "kind": "train", "name": schedule.name}
                outbox.record(connection, "job.failed", data)
                logs.warning("scheduled training refused", model=schedule.name)

    def _plan(self, schedule: Schedule) -> Submission | None:
        """Return the job that `/retrain` would queue, or None if it would learn nothing new."""
        store, name = self._store, schedule.name
        live = next(iter(store.models.current([name])), None) or store.models.get(name)
        request = retraining_request(live, TrainRequest())
        if schedule.key_models:
            names = set(filter(None, (request.dataset, request.items)))
            if closed := names - store.owners.usable(schedule.key_models, names):
                raise DatasetForbiddenError(min(closed))
        submission = training_submission(store, request)
        payload = TrainPayload.read(submission.request)
        if schedule.key_models and payload.feedback_end:
            store.owners.require_free_or_owned(feedback_dataset_name(name), name)
        # Versions that were held back or rolled back count too, or each run would repeat them.
        for version in (live, *store.models.versions(name, None, _VERSIONS_LOOKED_AT)):
            if retraining_request(version, TrainRequest()) == request and self._has_seen(
                version, payload
            ):
                return None
        return submission

    def _has_seen(self, version: ModelVersion, payload: TrainPayload) -> bool:
        """Say whether a version was trained on all that this training would read."""
        card, train = version.card, payload.train
        return (
            card.feedback >= payload.feedback_end
            and self._is_same_table(card.request.get("dataset"), train.dataset)
            and self._is_same_table(card.request.get("items"), train.items)
        )

    def _is_same_table(self, old_ref: str | None, new_ref: str | None) -> bool:
        """Say whether two dataset versions are one, or the same file uploaded twice."""
        if old_ref == new_ref or not (old_ref and new_ref):
            return old_ref == new_ref
        try:
            old, new = map(self._store.datasets.get, (old_ref, new_ref))
        except NotFoundError:
            return False
        return (old.blob.checksum, old.bytes) == (new.blob.checksum, new.bytes)
