"""A job's last step: store its files, then add its versions and end it in one transaction."""

import time
from dataclasses import replace
from pathlib import Path

from sqlalchemy import update

from service.errors import ServiceError, UnavailableError
from service.jobs.context import JobOutcome
from service.store import datasets, leases, models, owners
from service.store.blobs import Blob
from service.store.leases import Lease
from service.store.schema import jobs
from service.store.store import Store

# A finished job waits this long for the database, which may only be restarting.
_WAIT_SECONDS = 120
# A file takes the job's whole work to make again, so it waits longer for the storage.
_STORAGE_WAIT_SECONDS = 900


def store_file(store: Store, path: Path, folder: str) -> Blob:
    """Store a job's file, waiting out an outage. After a long one the job fails with its cause."""
    deadline = time.monotonic() + _STORAGE_WAIT_SECONDS
    while True:
        try:
            return store.blobs.put(path, folder)
        except UnavailableError as error:
            if time.monotonic() > deadline:
                raise ServiceError(f"The job's result could not be stored. {error}") from error
            time.sleep(2)


def publish(store: Store, lease: Lease, outcome: JobOutcome) -> None:
    """Store and commit a job's outcome, unless its lease has been lost."""
    parts = {"datasets": outcome.dataset, "models": outcome.model}
    blobs = {folder: store_file(store, new.path, folder) for folder, new in parts.items() if new}
    keys = [blob.key for blob in blobs.values()]
    deadline, in_doubt = time.monotonic() + _WAIT_SECONDS, False
    while True:
        try:
            if not _commit(store, lease, outcome, blobs) and not in_doubt:
                store.blobs.discard(keys)
            return
        except models.LiveVersionChangedError:
            continue
        except UnavailableError:
            if time.monotonic() > deadline:
                raise
            # The commit may have happened unanswered, so only the sweep may remove the files.
            in_doubt = True
            time.sleep(0.5)
        except ServiceError:
            if not in_doubt:
                store.blobs.discard(keys)
            raise


def _commit(store: Store, lease: Lease, outcome: JobOutcome, blobs: dict[str, Blob]) -> bool:
    result, model, ref = dict(outcome.result), outcome.model, None
    live = store.models.find(model.name) if model else None
    promotion = model and model.judge(live)
    with store.database.exclusive() as connection:
        if not leases.end(connection, lease, "succeeded", progress=1.0):
            return False
        if new := outcome.dataset:
            if outcome.uploaded_by is None:
                owners.record_output(connection, new.name, lease.job, has_feedback=bool(model))
            else:
                owners.record_upload(connection, new.name, outcome.uploaded_by)
            result["dataset"] = datasets.add(connection, new, blobs["datasets"]).ref
            named = {"dataset": result["dataset"]}
            model = model and replace(model, card=model.card.model_copy(update=named))
        if model and promotion:
            added = models.add(connection, model, blobs["models"], promotion, live, lease.job)
            ref = added.ref
            result |= added.card.model_dump(include={"promoted", "promotion", "comparison"})
        if outcome.write:
            outcome.write(connection)
        connection.execute(update(jobs).filter_by(id=lease.job).values(model=ref, result=result))
    return True
